// Halves each element and adds a bias.
__global__ void scale(const float* x, float* y, float bias, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 0.5f * x[i] + bias;
}
