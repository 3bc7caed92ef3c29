// Each marked line makes one request a warp. Its comment gives the count, worked out on paper.
#define LANE (threadIdx.x % 32)
#define OUT y[threadIdx.x]

extern "C" __global__ void global_loads(const float* x, float* y) {
  float sum = 0;
  sum += x[LANE];                     // 4 sectors of 4
  sum += x[1024 + 2 * LANE];          // 8 sectors of 4: lanes are 8 bytes apart
  sum += x[2048 + 8 * LANE];          // 32 sectors of 4: lanes are 32 bytes apart
  sum += x[4096 + 1024 * LANE];       // 32 sectors of 4: lanes are 4,096 bytes apart
  sum += x[512];                      // 1 sectors of 1
  sum += x[641 + LANE];               // 5 sectors of 4: the first lane is 4 bytes into a sector
  sum += x[3072 + LANE / 4 * 64 + LANE % 4];  // 8 sectors of 4: groups of 4 lanes are 256 bytes apart
  float2 two = ((const float2*)x)[384 + LANE];   // 8 sectors of 8
  float4 four = ((const float4*)x)[320 + LANE];  // 16 sectors of 16
  OUT = sum + two.x * two.y + four.x * four.y * four.z * four.w;  // 4 sectors of 4
}

__device__ void fill(float* tile, const float* x) {
  for (int n = threadIdx.x; n < 4096; n += blockDim.x) tile[n] = x[n];
  __syncthreads();
}

extern "C" __global__ void shared_loads(const float* x, float* y) {
  __shared__ __align__(128) float tile[4096];
  fill(tile, x);
  float sum = 0;
  sum += tile[LANE];                          // 1 wavefronts of 1
  sum += tile[64 + 2 * LANE];                 // 2 wavefronts of 1: lanes are 8 bytes apart
  sum += tile[1024 + 32 * LANE];              // 32 wavefronts of 1: lanes are 128 bytes apart
  sum += tile[2048 + 33 * LANE];              // 1 wavefronts of 1
  sum += tile[1024 + 32 * LANE + (5 ^ LANE)]; // 1 wavefronts of 1
  sum += tile[200];                           // 1 wavefronts of 1
  sum += tile[256 + LANE / 8 * 32];           // 4 wavefronts of 1: groups of 8 lanes are 128 bytes apart
  float2 a = ((float2*)tile)[256 + LANE];     // 2 wavefronts of 2
  float2 b = ((float2*)tile)[320 + 2 * LANE]; // 4 wavefronts of 2: lanes are 16 bytes apart
  float2 c = ((float2*)tile)[400 + LANE / 2]; // 1 wavefronts of 1
  float4 d = ((float4*)tile)[224 + LANE];     // 4 wavefronts of 4
  float4 e = ((float4*)tile)[768 + 8 * LANE]; // 32 wavefronts of 4: lanes are 128 bytes apart
  float4 f = ((float4*)tile)[220];            // 2 wavefronts of 2
  sum += a.x * a.y + b.x * b.y + c.x * c.y;
  OUT = sum + d.x * d.y * d.z * d.w + e.x * e.y * e.z * e.w + f.x * f.y * f.z * f.w;
}

#define MATRICES(row, column)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"    \
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)                               \
               : "r"((unsigned)__cvta_generic_to_shared(tile + (row) + (column)))); \
  sum += a * b + c * d

extern "C" __global__ void matrix_loads(const float* x, float* y) {
  __shared__ __align__(128) float tile[4096];
  fill(tile, x);
  unsigned a, b, c, d, sum = 0;
  MATRICES(4 * LANE, 0);                // 4 wavefronts of 4
  MATRICES(32 * LANE, 1024);            // 32 wavefronts of 4: lanes are 128 bytes apart
  MATRICES(36 * LANE, 2048);            // 4 wavefronts of 4
  MATRICES(32 * LANE, 4 * (LANE % 8));  // 4 wavefronts of 4
  OUT = sum;
}

// The PTX has four loads, each with a four-way conflict. ptxas makes one of them, with none.
extern "C" __global__ void merged_loads(const float* x, float* y) {
  __shared__ float tile[4096];
  fill(tile, x);
  const float* own = tile + 4 * LANE;
  float product = own[0] * own[1] * own[2] * own[3];  // 4 wavefronts of 4
  OUT = product;
}

extern "C" __global__ void atomics(const float* x, float* y) {
  atomicAdd(y + LANE / 4, x[LANE]);
}

extern "C" __global__ void half_a_warp(const float* x, float* y) {
  if (LANE >= 16) return;
  float value = x[LANE];
  for (int n = 0; n < 200; ++n) value = value * value + x[n];
  OUT = value;
}

extern "C" __global__ void ragged(const float* x, float* y) {
  int row = blockIdx.y * 4 + threadIdx.y, at = row * 32000 + blockIdx.x * 32 + threadIdx.x;
  if (row < 13) y[at] = x[at];
}

// ptxas turns these branches into guards, so every warp issues what only some trips need.
extern "C" __global__ void folded_branches(const float* x, float* y) {
  float a = x[LANE], b = x[LANE + 32], sum = 0;
#pragma unroll 1
  for (int n = 0; n < 100; ++n) {
    float limit = x[n];
    asm volatile(
        "{.reg .pred p; setp.lt.f32 p, %1, 0f7F000000; @p bra SKIP;\n"
        "fma.rn.f32 %0, %0, %2, %1;\nfma.rn.f32 %0, %0, %3, %1;\nSKIP:}"
        : "+f"(sum)
        : "f"(limit), "f"(a), "f"(b));
  }
  OUT = sum;
}
