// Adds the sum of squares of a vector to y.
__global__ void energy(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float v = i < n ? x[i] * x[i] : 0.0f;
  atomicAdd(y, v);
}
