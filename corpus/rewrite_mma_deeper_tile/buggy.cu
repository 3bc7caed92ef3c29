// Two neighbouring halves of a matrix in one register, with zeros past its edges.
__device__ unsigned two(const unsigned short* m, int row, int rows, int k, int K) {
  unsigned low = row < rows && k < K ? m[(size_t)row * K + k] : 0;
  unsigned high = row < rows && k + 1 < K ? m[(size_t)row * K + k + 1] : 0;
  return low | high << 16;
}

// C = A B^T on tensor cores. One warp a 16 x 8 tile.
__global__ void matmul_nt(const unsigned short* a, const unsigned short* b, float* c, int M, int N,
                          int K) {
  int group = threadIdx.x / 4, pair = threadIdx.x % 4 * 2;
  int row = blockIdx.y * 16 + group, left = blockIdx.x * 8;
  float d[4] = {};
  for (int first = 0; first < K; first += 16) {
    int k = first + pair;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(two(a, row, M, k, K)), "r"(two(a, row + 8, M, k, K)),
          "r"(two(a, row, M, k + 8, K)), "r"(two(a, row + 8, M, k + 8, K)),
          "r"(two(b, left + group, N, k, K)), "r"(two(b, left + group, N, k + 8, K)));
  }
  for (int e = 0; e < 4; ++e) {
    int r = row + e / 2 * 8, col = left + pair + e % 2;
    if (r < M && col < N) c[(size_t)r * N + col] = d[e];
  }
}
