#include <cstdlib>
#include <vector>

// Finds the size of each row's fullest bin. A block stays for many rows. It counts a long row in
// one of two histograms, and meanwhile clears the other. A short row needs neither.
__global__ void fullest_bin(const float* x, const int* lengths, int* fullest, int rows, int stride) {
  __shared__ int counts[2][64];
  int t = threadIdx.x, turn = 0;
  counts[0][t] = counts[1][t] = 0;
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const float* values = x + row * stride;
    int n = lengths[row], count = 0;
    auto bin = [&](int i) { return min(max(int(values[i] * 64), 0), 63); };
    __syncthreads();
    if (n <= 256) {
      for (int i = 0; i < n; ++i) count += bin(i) == t;
    } else {
      for (int i = t; i < n; i += 64) atomicAdd(&counts[turn % 2][bin(i)], 1);
      counts[(turn + 1) % 2][t] = 0;
      __syncthreads();
      count = counts[turn % 2][t];
      ++turn;
    }
    atomicMax(fullest + row, count);
  }
}

bool passes(int shortest, int longest) {
  const int rows = 8;
  std::vector<float> x(rows * longest);
  std::vector<int> lengths(rows), fullest(rows);
  for (float& v : x) v = rand() % 4096 / 4096.0f;
  for (int& n : lengths) n = shortest + rand() % (longest - shortest + 1);
  float* d_x;
  int *d_lengths, *d_fullest;
  cudaMalloc(&d_x, 4 * x.size());
  cudaMalloc(&d_lengths, 4 * rows);
  cudaMalloc(&d_fullest, 4 * rows);
  cudaMemcpy(d_x, x.data(), 4 * x.size(), cudaMemcpyHostToDevice);
  cudaMemcpy(d_lengths, lengths.data(), 4 * rows, cudaMemcpyHostToDevice);
  cudaMemset(d_fullest, 0, 4 * rows);
  fullest_bin<<<2, 64>>>(d_x, d_lengths, d_fullest, rows, longest);
  cudaMemcpy(fullest.data(), d_fullest, 4 * rows, cudaMemcpyDeviceToHost);
  for (int r = 0; r < rows; ++r) {
    int counts[64] = {}, most = 0;
    for (int i = 0; i < lengths[r]; ++i) most = std::max(most, ++counts[int(x[r * longest + i] * 64)]);
    if (fullest[r] != most) return false;
  }
  return true;
}

int main() { return !(passes(50, 200) && passes(600, 1000)); }
