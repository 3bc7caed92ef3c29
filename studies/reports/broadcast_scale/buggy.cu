#include <cstdlib>
#include <vector>

// `scale` holds a value for each column, or else one for the whole tensor.
__global__ void dequantize(const int* sums, const float* scale, bool per_column, float* y, int cols) {
  for (int c = threadIdx.x; c < cols; c += blockDim.x) {
    float s = scale != nullptr ? scale[c] : scale[0];
    y[blockIdx.x * cols + c] = s * sums[blockIdx.x * cols + c];
  }
}

int main() {
  const int rows = 6, cols = 160;
  std::vector<int> sums(rows * cols);
  std::vector<float> scale(cols), y(rows * cols);
  for (int& v : sums) v = rand() % 20001 - 10000;
  for (float& v : scale) v = 0.1f * rand() / RAND_MAX;
  int* d_sums;
  float *d_scale, *d_y;
  cudaMalloc(&d_sums, 4 * sums.size());
  cudaMalloc(&d_scale, 4 * scale.size());
  cudaMalloc(&d_y, 4 * y.size());
  cudaMemcpy(d_sums, sums.data(), 4 * sums.size(), cudaMemcpyHostToDevice);
  cudaMemcpy(d_scale, scale.data(), 4 * scale.size(), cudaMemcpyHostToDevice);
  dequantize<<<rows, 64>>>(d_sums, d_scale, scale.size() > 1, d_y, cols);
  cudaMemcpy(y.data(), d_y, 4 * y.size(), cudaMemcpyDeviceToHost);
  for (int i = 0; i < rows * cols; ++i)
    if (y[i] != scale[i % cols] * sums[i]) return 1;
}
