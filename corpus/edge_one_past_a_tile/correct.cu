__device__ float warp_sum(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_xor_sync(0xffffffff, v, offset);
  return v;
}

// The L1 norm of each row. One warp a row.
__global__ void l1_norm(const float* x, float* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  float sum = 0.0f;
  for (int first = 0; first < cols; first += 32) {
    if (first + lane < cols) sum += fabsf(x[start + first + lane]);
  }
  sum = warp_sum(sum);
  if (lane == 0) y[blockIdx.x] = sum;
}
