// The Hamming distance of 64-bit hashes.
__global__ void hamming(const size_t* a, const size_t* b, int* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = __popcll(a[i] ^ b[i]);
}
