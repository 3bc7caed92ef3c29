// Sorts each row by counting the values below each. One warp a row.
__global__ void rank_sort(const float* x, float* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  for (int c = lane; c < cols; c += 32) {
    float v = x[start + c];
    int rank = 0;
    for (int k = 0; k < cols; ++k) rank += x[start + k] < v;
    y[start + rank] = v;
  }
}
