// The magnitude of complex numbers.
__global__ void magnitude(const float* re, const float* im, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = hypotf(re[i], im[i]);
}
