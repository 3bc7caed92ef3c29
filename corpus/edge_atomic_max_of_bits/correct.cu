// The largest value, by an atomic on its bits.
__global__ void global_max(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  int bits = __float_as_int(x[i]);
  if (bits >= 0) atomicMax((int*)y, bits);
  else atomicMin((unsigned*)y, (unsigned)bits);
}
