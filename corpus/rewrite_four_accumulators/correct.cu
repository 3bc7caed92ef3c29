// A matrix times a vector. One thread a row.
__global__ void matvec(const float* x, const float* w, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  float sum = 0.0f;
  for (int c = 0; c < cols; ++c) sum += x[c] * w[c];
  y[row] = sum;
}
