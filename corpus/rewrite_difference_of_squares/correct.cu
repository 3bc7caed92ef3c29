// The real part of the square of a + ib.
__global__ void real_square(const float* a, const float* b, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = a[i] * a[i] - b[i] * b[i];
}
