// Thrust and CUB, which ask the runtime about the device and their own kernels before each launch.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>
#include <numeric>

#include "expect.h"

struct IsSmall {
  __host__ __device__ bool operator()(int value) const { return value < 100; }
};

// CUB is asked how much scratch it needs, and then given it.
template <class Algorithm>
void with_scratch(Algorithm algorithm) {
  size_t bytes = 0;
  void* scratch = nullptr;
  OK(algorithm(scratch, bytes) || cudaMalloc(&scratch, bytes) || algorithm(scratch, bytes));
}

int main() {
  const int count = 20000;  // several tiles
  std::vector<int> values(count);
  for (int& each : values) each = rand() % 1000;
  thrust::device_vector<int> device(values);
  const int sum = std::accumulate(values.begin(), values.end(), 0);
  EXPECT(thrust::reduce(device.begin(), device.end()) == sum);

  thrust::sort(device.begin(), device.end());
  std::vector<int> sorted(values.size());
  thrust::copy(device.begin(), device.end(), sorted.begin());
  std::sort(values.begin(), values.end());
  EXPECT(sorted == values);

  int *data = device.data().get(), *results;
  OK(cudaMalloc(&results, (count + 1) * sizeof(int)));
  with_scratch([&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, data, results, count);
  });
  EXPECT(fetch(results + count - 1) == sum);

  const int small = std::count_if(values.begin(), values.end(), IsSmall());
  with_scratch([&](void* scratch, size_t& bytes) {
    return cub::DeviceSelect::If(scratch, bytes, data, results + 1, results, count, IsSmall());
  });
  EXPECT(fetch(results) == small && fetch(results + small) == values[small - 1]);

  with_scratch([&](void* scratch, size_t& bytes) {
    return cub::DeviceHistogram::HistogramEven(scratch, bytes, data, results, 11, 0, 1000, count);
  });
  EXPECT(fetch(results) == small);
}
