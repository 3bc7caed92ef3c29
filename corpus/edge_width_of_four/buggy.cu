// The sum of squares of each row. One thread a row.
__global__ void sum_squares(const float* x, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  float sum = 0.0f;
  for (int quad = 0; quad < cols / 4; ++quad) {
    for (int k = 0; k < 4; ++k) sum += x[4 * quad + k] * x[4 * quad + k];
  }
  y[row] = sum;
}
