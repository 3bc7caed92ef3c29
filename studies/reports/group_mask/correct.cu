#include <cmath>
#include <cstdlib>
#include <vector>

// Each group of `width` lanes, a power of two up to 32, sums one row.
__global__ void row_sums(const float* x, float* y, int rows, int cols, int width) {
  __shared__ float sums[128];
  int t = threadIdx.x, row = (blockIdx.x * blockDim.x + t) / width;
  if (row >= rows) return;
  unsigned mask = width == 32 ? ~0u : ((1u << width) - 1) << t % 32 / width * width;
  float sum = 0;
  for (int c = t % width; c < cols; c += width) sum += x[row * cols + c];
  sums[t] = sum;
  for (int step = width / 2; step; step /= 2) {
    __syncwarp(mask);
    if (t % width < step) sums[t] += sums[t + step];
  }
  if (t % width == 0) y[row] = sums[t];
}

int main() {
  const int rows = 12, cols = 200, width = 32;
  std::vector<float> x(rows * cols), y(rows);
  for (float& v : x) v = 2.0f * rand() / RAND_MAX - 1;
  float *d_x, *d_y;
  cudaMalloc(&d_x, 4 * x.size());
  cudaMalloc(&d_y, 4 * rows);
  cudaMemcpy(d_x, x.data(), 4 * x.size(), cudaMemcpyHostToDevice);
  row_sums<<<(rows * width + 127) / 128, 128>>>(d_x, d_y, rows, cols, width);
  cudaMemcpy(y.data(), d_y, 4 * rows, cudaMemcpyDeviceToHost);
  for (int r = 0; r < rows; ++r) {
    double sum = 0;
    for (int c = 0; c < cols; ++c) sum += x[r * cols + c];
    if (!(fabs(y[r] - sum) < 1e-3)) return 1;
  }
}
