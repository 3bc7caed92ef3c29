// The running total of each row. One warp a row.
__global__ void cumsum(const int* x, int* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  int carry = 0;
  for (int first = 0; first < cols; first += 32) {
    int c = first + lane;
    int sum = c < cols ? x[start + c] : 0;
    for (int offset = 1; offset < 32; offset *= 2) {
      int other = __shfl_up_sync(0xffffffff, sum, offset);
      if (lane >= offset) sum += other;
    }
    if (c < cols) y[start + c] = carry + sum;
    carry += __shfl_sync(0xffffffff, sum, 31);
  }
}
