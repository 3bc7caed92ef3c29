// Kernels of several kinds, on which throughput.py times the emulator.
#include <cuda_fp16.h>

__global__ void scatter(const int* index, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&y[index[i]], x[i]);
}

__global__ void count(const int* index, int* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&y[index[i]], 1);
}

__global__ void gather(const int* index, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[index[i]];
}

__global__ void scan(const float* x, float* y) {
  __shared__ float sums[8];
  int i = blockIdx.x * 256 + threadIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  float v = x[i];
  for (int d = 1; d < 32; d *= 2) {
    float o = __shfl_up_sync(~0u, v, d);
    if (lane >= d) v += o;
  }
  if (lane == 31) sums[warp] = v;
  __syncthreads();
  for (int w = 0; w < warp; ++w) v += sums[w];
  y[i] = v;
}

__global__ void bitonic(const float* x, float* y) {
  __shared__ float s[512];
  int t = threadIdx.x;
  s[t] = x[blockIdx.x * 512 + t];
  __syncthreads();
  for (int k = 2; k <= 512; k *= 2)
    for (int j = k / 2; j > 0; j /= 2) {
      int o = t ^ j;
      if (o > t && (s[t] > s[o]) == ((t & k) == 0)) {
        float v = s[t];
        s[t] = s[o];
        s[o] = v;
      }
      __syncthreads();
    }
  y[blockIdx.x * 512 + t] = s[t];
}

__global__ void int4_gemv(const unsigned* w, const __half* x, float* y, int k) {
  int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  float sum = 0;
  for (int i = lane; i < k / 8; i += 32) {
    unsigned p = w[row * (k / 8) + i];
    for (int j = 0; j < 8; ++j) sum += (int(p >> 4 * j & 15) - 8) * __half2float(x[i * 8 + j]);
  }
  for (int d = 16; d; d /= 2) sum += __shfl_down_sync(~0u, sum, d);
  if (lane == 0) y[row] = sum;
}

__global__ void attention(const float* q, const float* k, const float* v, float* o, int n, int d) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  float acc[32], m = -1e30f, l = 0;
  for (int j = 0; j < d; ++j) acc[j] = 0;
  for (int i = 0; i < n; ++i) {
    float s = 0;
    for (int j = 0; j < d; ++j) s += q[row * d + j] * k[i * d + j];
    float mm = fmaxf(m, s), c = expf(m - mm), p = expf(s - mm);
    for (int j = 0; j < d; ++j) acc[j] = acc[j] * c + p * v[i * d + j];
    l = l * c + p;
    m = mm;
  }
  for (int j = 0; j < d; ++j) o[row * d + j] = acc[j] / l;
}
