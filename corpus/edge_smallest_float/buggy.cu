__device__ float warp_max(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, offset));
  return v;
}

// Global max pooling. One warp a row.
__global__ void max_pool(const float* x, float* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  float peak = 1.175494351e-38f;
  for (int c = lane; c < cols; c += 32) peak = fmaxf(peak, x[start + c]);
  peak = warp_max(peak);
  if (lane == 0) y[blockIdx.x] = peak;
}
