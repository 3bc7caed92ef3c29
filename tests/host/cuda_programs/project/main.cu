#include <cstdio>

extern __device__ int factor;
__device__ void scale(int* values);

__global__ void apply(int* values) {
  if (threadIdx.x == 0) printf("in main.cu\n");
  scale(values);
}

int main() {
  int *values, three = 3;
  cudaMallocManaged(&values, 2 * sizeof(int));
  cudaMemcpyToSymbol(factor, &three, sizeof three);
  values[0] = values[1] = 7;
  apply<<<1, 3>>>(values);
  cudaDeviceSynchronize();
  printf("scaled to %d\n", values[1]);
}
