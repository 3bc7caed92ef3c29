// The gradient of the L1 loss.
__global__ void l1_backward(const float* x, const float* target, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float error = x[i] - target[i];
  y[i] = error < 0.0f ? -1.0f : 1.0f;
}
