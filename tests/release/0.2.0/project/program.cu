__global__ void fill(float* y) { y[threadIdx.x + 1] = 1; }

int main() {
  float* y;
  cudaMalloc(&y, 32 * sizeof(float));
  fill<<<1, 32>>>(y);
  cudaDeviceSynchronize();
}
