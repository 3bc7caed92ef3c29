// The place of each row's first maximum. One thread a row.
__global__ void argmax(const float* x, int* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  int best = 0;
  float peak = -INFINITY;
  for (int c = 0; c < cols; ++c) {
    if (x[c] >= peak) {
      peak = x[c];
      best = c;
    }
  }
  y[row] = best;
}
