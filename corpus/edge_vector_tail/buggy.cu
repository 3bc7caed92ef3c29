// Squares a vector, four values a thread.
__global__ void square(const float* x, float* y, int n) {
  int first = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (first + 4 <= n) {
    for (int k = 0; k < 4; ++k) y[first + k] = x[first + k] * x[first + k];
  } else if (first < n) {
    y[first] = x[first] * x[first];
  }
}
