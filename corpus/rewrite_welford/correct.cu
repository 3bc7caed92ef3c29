// The variance of each row. One thread a row.
__global__ void variance(const float* x, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  float sum = 0.0f;
  for (int c = 0; c < cols; ++c) sum += x[c];
  float mean = sum / cols, squares = 0.0f;
  for (int c = 0; c < cols; ++c) squares += (x[c] - mean) * (x[c] - mean);
  y[row] = squares / cols;
}
