#include <cstdio>

__device__ int factor;

__device__ void scale(int* values) {
  if (threadIdx.x == 0) printf("in scale.cu\n");
  values[threadIdx.x] = 7 * factor;  // the overrun
}
