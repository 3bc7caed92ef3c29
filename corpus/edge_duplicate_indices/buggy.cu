// Adds each value to the place that its index names.
__global__ void scatter_add(const float* x, const int* index, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[index[i]] += x[i];
}
