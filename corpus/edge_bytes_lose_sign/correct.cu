// Turns int8 weights back into floats.
__global__ void dequantize(const signed char* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int q = x[i];
  y[i] = q * 0.125f;
}
