// n evenly spaced values from 2 to 5.
__global__ void linspace(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float step = 3.0f / max(n - 1, 1);
  y[i] = 2.0f + i * step;
}
