// C = A B, one thread for each element of C.
__global__ void matmul(const float* a, const float* b, float* c, int M, int N, int K) {
  size_t row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= M || col >= N) return;
  float sum = 0.0f;
  for (size_t first = 0; first < K; first += 8) {
    float part = 0.0f;
    for (size_t k = first; k < first + 8 && k < K; ++k) part += a[row * K + k] * b[k * N + col];
    sum += part;
  }
  c[row * N + col] = sum;
}
