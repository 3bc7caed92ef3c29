__device__ float warp_max(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, offset));
  return v;
}

// Scales each row into [-1, 1]. One warp a row.
__global__ void absmax_scale(const float* x, float* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  float peak = 0.0f;
  for (int c = lane; c < cols; c += 32) peak = fmaxf(peak, fabsf(x[start + c]));
  peak = warp_max(peak);
  for (int c = lane; c < cols; c += 32) y[start + c] = x[start + c] / peak;
}
