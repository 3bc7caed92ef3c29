// Adds a bias to each row. One warp a row.
__global__ void add_bias(const float* x, const float* bias, float* y, int cols) {
  unsigned row = blockIdx.x;
  size_t start = (size_t)row * cols;
  for (int c = threadIdx.x; c < cols; c += 32) y[start + c] = x[start + c] + bias[c];
}
