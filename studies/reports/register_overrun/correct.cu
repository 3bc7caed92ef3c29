#include <cstdlib>
#include <vector>

struct Tensors {
  float* at[2];
};

template <int DEPTH>
__device__ void load(float held[][4], const Tensors& tensors, int start, int n) {
  for (int d = 0; d < DEPTH; ++d)
    for (int k = 0; k < 4; ++k) held[d][k] = start + k < n ? tensors.at[d][start + k] : 0;
}

// The first tensor is read, and the second is written.
__global__ void add_scalar(Tensors tensors, float scalar, int n) {
  alignas(16) float held[1][4];
  for (int start = 4 * (blockIdx.x * blockDim.x + threadIdx.x); start < n; start += 4 * gridDim.x * blockDim.x) {
    if (n % 4 == 0) {
      *(float4*)held[0] = *(float4*)(tensors.at[0] + start);
      for (int k = 0; k < 4; ++k) held[0][k] += scalar;
      *(float4*)(tensors.at[1] + start) = *(float4*)held[0];
    } else {
      load<1>(held, tensors, start, n);
      for (int k = 0; k < 4 && start + k < n; ++k) tensors.at[1][start + k] = held[0][k] + scalar;
    }
  }
}

int main() {
  const int n = 400;
  std::vector<float> x(n), y(n);
  for (float& v : x) v = 2.0f * rand() / RAND_MAX - 1;
  Tensors tensors;
  for (float*& at : tensors.at) cudaMalloc(&at, 4 * n);
  cudaMemcpy(tensors.at[0], x.data(), 4 * n, cudaMemcpyHostToDevice);
  add_scalar<<<1, 64>>>(tensors, 1.5f, n);
  cudaMemcpy(y.data(), tensors.at[1], 4 * n, cudaMemcpyDeviceToHost);
  for (int i = 0; i < n; ++i)
    if (y[i] != x[i] + 1.5f) return 1;
}
