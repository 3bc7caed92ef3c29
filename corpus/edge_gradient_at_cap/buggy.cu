// The gradient of ReLU capped at six.
__global__ void relu6_backward(const float* x, const float* dy, float* dx, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  dx[i] = x[i] > 0.0f && x[i] <= 6.0f ? dy[i] : 0.0f;
}
