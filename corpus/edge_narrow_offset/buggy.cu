// Multiplies each row by its own gain. One block a row.
__global__ void scale_rows(const float* x, const float* gain, float* y, int cols) {
  int row = blockIdx.x;
  long long start = row * cols;
  for (int c = threadIdx.x; c < cols; c += blockDim.x) y[start + c] = x[start + c] * gain[row];
}
