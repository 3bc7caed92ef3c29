// Scales values and clamps them to the range of FP8 E4M3.
__global__ void fp8_clamp(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = fminf(fmaxf(x[i] * 16.0f, -448.0f), 448.0f);
}
