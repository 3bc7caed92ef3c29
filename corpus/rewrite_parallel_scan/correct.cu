// The running total of each row. One warp a row.
__global__ void cumsum(const float* x, float* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  if (lane > 0) return;
  float sum = 0.0f;
  for (int c = 0; c < cols; ++c) {
    sum += x[start + c];
    y[start + c] = sum;
  }
}
