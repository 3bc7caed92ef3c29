__device__ float warp_sum(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_xor_sync(0xffffffff, v, offset);
  return v;
}

// Divides each row by its root mean square. One warp a row.
__global__ void rmsnorm(const float* x, float* y, int cols) {
  size_t start = (size_t)blockIdx.x * cols;
  int lane = threadIdx.x;
  float squares = 0.0f;
  for (int c = lane; c < cols; c += 32) squares += x[start + c] * x[start + c];
  float root = sqrtf(warp_sum(squares) / cols + 1e-5f);
  for (int c = lane; c < cols; c += 32) y[start + c] = x[start + c] / root;
}
