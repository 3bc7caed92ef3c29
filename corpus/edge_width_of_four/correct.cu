// The sum of squares of each row. One thread a row.
__global__ void sum_squares(const float* x, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  float sum = 0.0f;
  for (int c = 0; c < cols; ++c) sum += x[c] * x[c];
  y[row] = sum;
}
