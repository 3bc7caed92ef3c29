// A matrix times a vector. One thread a row.
__global__ void matvec(const float* x, const float* w, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  float sums[4] = {};
  int c = 0;
  for (; c + 4 <= cols; c += 4) {
    for (int k = 0; k < 4; ++k) sums[k] += x[c + k] * w[c + k];
  }
  for (; c < cols; ++c) sums[0] += x[c] * w[c];
  y[row] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
