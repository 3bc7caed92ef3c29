// The midpoint of two offsets.
__global__ void midpoint(const unsigned* a, const unsigned* b, unsigned* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = ((unsigned long long)a[i] + b[i]) / 2;
}
