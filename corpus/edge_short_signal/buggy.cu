// The mean of five neighbours, reflected at the ends.
__global__ void box_filter(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float sum = 0.0f;
  for (int t = -2; t <= 2; ++t) {
    int at = i + t < 0 ? -(i + t) : i + t;
    if (at >= n) at = 2 * (n - 1) - at;
    sum += x[at];
  }
  y[i] = sum / 5.0f;
}
