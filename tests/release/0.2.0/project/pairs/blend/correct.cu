__global__ void blend(const float* x, const float* tail, cudaTextureObject_t image, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] + tail[0] + tex1D<float>(image, 0.5f);
}
