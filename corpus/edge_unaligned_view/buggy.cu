// Negates a vector, four values at once where the pointers allow.
__global__ void negate(const float* x, float* y, int n) {
  int first = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  bool aligned = (size_t)x % 16 == 0;
  if (aligned && first + 4 <= n) {
    float4 v = *(const float4*)(x + first);
    *(float4*)(y + first) = make_float4(-v.x, -v.y, -v.z, -v.w);
  } else {
    for (int i = first; i < min(first + 4, n); ++i) y[i] = -x[i];
  }
}
