__device__ float warp_sum(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_xor_sync(0xffffffff, v, offset);
  return v;
}

__device__ float warp_max(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, offset));
  return v;
}

// Softmax of each row. One warp a row.
__global__ void softmax(const float* x, float* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  float peak = -INFINITY, total = 0.0f;
  for (int c = lane; c < cols; c += 32) peak = fmaxf(peak, x[start + c]);
  peak = warp_max(peak);
  for (int c = lane; c < cols; c += 32) total += expf(x[start + c] - peak);
  total = warp_sum(total);
  for (int c = lane; c < cols; c += 32) y[start + c] = expf(x[start + c] - peak) / total;
}
