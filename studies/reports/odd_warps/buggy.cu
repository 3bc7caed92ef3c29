#include <cmath>
#include <cstdlib>
#include <vector>

template <int LANES>
__device__ float warp_sum(float v) {
  for (int step = LANES / 2; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);
  return v;
}

template <int COLS>
__global__ void rms_norm(const float* x, float* y) {
  constexpr int WARPS = COLS / 32;
  __shared__ float sums[WARPS];
  int lane = threadIdx.x % 32, at = blockIdx.x * COLS + threadIdx.x;
  float sum = warp_sum<32>(x[at] * x[at]);
  if (lane == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warp_sum<WARPS>(lane < WARPS ? sums[lane] : 0);
  y[at] = x[at] * rsqrtf(__shfl_sync(~0u, sum, 0) / COLS + 1e-5f);
}

void launch(const float* x, float* y, int rows, int cols) {
  if (cols == 128) rms_norm<128><<<rows, cols>>>(x, y);
  if (cols == 256) rms_norm<256><<<rows, cols>>>(x, y);
  if (cols == 768) rms_norm<768><<<rows, cols>>>(x, y);
}

int main() {
  const int rows = 4, cols = 256;
  std::vector<float> x(rows * cols), y(rows * cols);
  for (float& v : x) v = 2.0f * rand() / RAND_MAX - 1;
  float *d_x, *d_y;
  cudaMalloc(&d_x, 4 * x.size());
  cudaMalloc(&d_y, 4 * y.size());
  cudaMemcpy(d_x, x.data(), 4 * x.size(), cudaMemcpyHostToDevice);
  launch(d_x, d_y, rows, cols);
  cudaMemcpy(y.data(), d_y, 4 * y.size(), cudaMemcpyDeviceToHost);
  for (int r = 0; r < rows; ++r) {
    double sum = 0;
    for (int i = r * cols; i < (r + 1) * cols; ++i) sum += x[i] * x[i];
    for (int i = r * cols; i < (r + 1) * cols; ++i)
      if (!(fabs(y[i] - x[i] / sqrt(sum / cols + 1e-5)) < 1e-4)) return 1;
  }
}
