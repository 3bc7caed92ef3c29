// Edits whose effect on speed is plain. Each is marked «old¦new».
#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, int n)
#define COLUMN (blockIdx.x * 32 + threadIdx.x)
#define ROW (blockIdx.y * blockDim.y + threadIdx.y)

KERNEL(lost_coalescing) {
  int at = «ROW * n + COLUMN¦COLUMN * n + ROW»;
  y[at] = 2 * x[at];
}

KERNEL(lost_padding) {
  __shared__ float tile[32][«33¦32»];
  for (int r = threadIdx.y; r < 32; r += 8) tile[r][threadIdx.x] = x[(blockIdx.y / 4 * 32 + r) * n + COLUMN];
  __syncthreads();
  float sum = 0;
  for (int c = 0; c < 32; ++c) sum += tile[threadIdx.x][(c + threadIdx.y) % 32];
  y[ROW * n + COLUMN] = sum;
}

KERNEL(one_stray_access) {
  float sum = x[«ROW * n + COLUMN¦COLUMN * n + ROW»];
  for (int k = 0; k < 256; ++k) sum += x[k * n + COLUMN] * x[ROW * n + k];
  y[ROW * n + COLUMN] = sum;
}

KERNEL(more_arithmetic_behind_dram) {
  float value = x[ROW * n + COLUMN];
  y[ROW * n + COLUMN] = «value + 1¦(value * value + 3) * value + 1»;
}

KERNEL(more_special_functions) {
  float value = x[ROW * n + COLUMN];
  for (int k = 0; k < 64; ++k) value = «value * 0.5f + 1¦__sinf(value)»;
  y[ROW * n + COLUMN] = value;
}

KERNEL(one_hot_address) {
  atomicAdd(y + «ROW * n + COLUMN¦0», x[ROW * n + COLUMN]);
}

// Each block takes shared memory that halves the occupancy, and reads far less for it.
KERNEL(tiled) {
  float sum = 0;
#if «0¦1»
  __shared__ float columns[320][32];
  for (int k = threadIdx.y; k < 320; k += 8) columns[k][threadIdx.x] = __sinf(x[k * n + COLUMN]);
  __syncthreads();
  for (int k = 0; k < 320; ++k) sum += columns[k][threadIdx.x];
#else
  for (int k = 0; k < 320; ++k) sum += __sinf(x[k * n + COLUMN]);
#endif
  y[ROW * n + COLUMN] = sum;
}

KERNEL(unchanged) { y[ROW * n + COLUMN] = x[ROW * n + COLUMN]; }

// One block does it all, and then there are no idle ones beside it.
KERNEL(idle_blocks) {
  if («blockIdx.x + blockIdx.y¦false») return;
  float value = x[threadIdx.x];
  for (int k = 0; k < n; ++k) value = __sinf(value);
  if (threadIdx.y == 0) y[threadIdx.x] = value;
}
