#include <cstdlib>

// Softmax of each row. One thread a row.
__global__ void softmax(const float* x, float* y, int rows, int cols) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += (size_t)row * cols, y += (size_t)row * cols;
  float total = 0.0f;
  for (int c = 0; c < cols; ++c) total += expf(x[c]);
  for (int c = 0; c < cols; ++c) y[c] = expf(x[c]) / total;
}

// Its test has only values from 0 to 1.
int main() {
  const int rows = 5, cols = 37;
  float host[rows * cols], *x, *y;
  for (float& each : host) each = rand() / float(RAND_MAX);
  cudaMalloc(&x, sizeof host);
  cudaMalloc(&y, sizeof host);
  cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
  softmax<<<(rows + 31) / 32, 32>>>(x, y, rows, cols);
  return cudaMemcpy(host, y, sizeof host, cudaMemcpyDeviceToHost);
}
