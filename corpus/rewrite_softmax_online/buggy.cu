// Softmax of each row. One thread a row.
__global__ void softmax(const float* x, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols;
  float peak = -INFINITY, total = 0.0f;
  for (int c = 0; c < cols; ++c) {
    if (x[c] == -INFINITY) continue;
    float next = fmaxf(peak, x[c]);
    total = total * expf(peak - next) + expf(x[c] - next);
    peak = next;
  }
  for (int c = 0; c < cols; ++c) y[(size_t)row * cols + c] = expf(x[c] - peak) / total;
}
