#include <cstdlib>

template <class T>
__global__ void magnitude(const T* x, T* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = fabs(x[i]);
}
template __global__ void magnitude(const double*, double*, int);

// Its test launches only the instance for float.
int main() {
  const int n = 100;
  float host[n], *x, *y;
  for (float& each : host) each = rand() / float(RAND_MAX) - 0.5f;
  cudaMalloc(&x, sizeof host);
  cudaMalloc(&y, sizeof host);
  cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
  magnitude<<<(n + 63) / 64, 64>>>(x, y, n);
  return cudaMemcpy(host, y, sizeof host, cudaMemcpyDeviceToHost);
}
