// Moves a three tenths of the way to b.
__global__ void blend(const float* a, const float* b, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = a[i] + 0.3f * (b[i] - a[i]);
}
