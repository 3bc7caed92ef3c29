// Caps logits softly at 30.
__global__ void soft_cap(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float z = x[i] / 30.0f;
  y[i] = 30.0f * tanhf(z);
}
