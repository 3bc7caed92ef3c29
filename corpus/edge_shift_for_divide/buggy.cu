// Drops three fraction bits, rounding toward zero.
__global__ void rescale(const int* x, int* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = x[i] >> 3;
}
