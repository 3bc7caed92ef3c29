#include "gain.h"

struct Window { int first; double bias; };
struct Cell { float value; char tag; };
__constant__ float taps[3];

__global__ void filter(const float* x, float* y, Window w, float2 gain, int n) {
  extern __shared__ float tile[];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = i < n ? x[i] : 0;
  __syncthreads();
  if (i < n) y[i] = tile[threadIdx.x] * taps[w.first] * gain.y * GAIN - (float)w.bias;
}

__global__ void gather(const int* at, const float* table, Cell* cells, int* count) {
  cells[threadIdx.x].value = 1.0f + *(table + at[threadIdx.x]);
  atomicAdd(count, 1);
}
