#include <cmath>
#include <cstdlib>
#include <vector>

__device__ float warp_sum(float v) {
  for (int step = 16; step; step /= 2) v += __shfl_xor_sync(~0u, v, step);
  return v;
}

// One block to a row, and four columns to a thread.
__global__ void matvec(const float4* matrix, const float4* x, float* y, int cols) {
  __shared__ float sums[32];
  int t = threadIdx.x;
  float sum = 0;
  if (t < cols / 4) {
    float4 a = matrix[blockIdx.x * (cols / 4) + t], b = x[t];
    sum = a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  }
  sum = warp_sum(sum);
  if (t % 32 == 0) sums[t / 32] = sum;
  __syncthreads();
  if (t < 32) sum = warp_sum(t < blockDim.x / 32 ? sums[t] : 0);
  if (t == 0) y[blockIdx.x] = sum;
}

void launch(const float* matrix, const float* x, float* y, int rows, int cols) {
  int threads = cols / 4;
  matvec<<<rows, threads>>>((const float4*)matrix, (const float4*)x, y, cols);
}

int main() {
  const int rows = 8, cols = 512;
  std::vector<float> matrix(rows * cols), x(cols), y(rows);
  for (float& v : matrix) v = 2.0f * rand() / RAND_MAX - 1;
  for (float& v : x) v = 2.0f * rand() / RAND_MAX - 1;
  float *d_matrix, *d_x, *d_y;
  cudaMalloc(&d_matrix, 4 * matrix.size());
  cudaMalloc(&d_x, 4 * cols);
  cudaMalloc(&d_y, 4 * rows);
  cudaMemcpy(d_matrix, matrix.data(), 4 * matrix.size(), cudaMemcpyHostToDevice);
  cudaMemcpy(d_x, x.data(), 4 * cols, cudaMemcpyHostToDevice);
  launch(d_matrix, d_x, d_y, rows, cols);
  cudaMemcpy(y.data(), d_y, 4 * rows, cudaMemcpyDeviceToHost);
  for (int r = 0; r < rows; ++r) {
    double sum = 0;
    for (int c = 0; c < cols; ++c) sum += matrix[r * cols + c] * x[c];
    if (!(fabs(y[r] - sum) < 1e-3)) return 1;
  }
}
