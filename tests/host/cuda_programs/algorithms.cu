// Thrust and CUB, which ask the runtime about the device and their own kernels before each launch.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/device/device_scan.cuh>
#include <numeric>

#include "expect.h"

int main() {
  std::vector<int> values(20000);
  for (int& each : values) each = rand() % 1000;
  thrust::device_vector<int> device(values);
  const int sum = std::accumulate(values.begin(), values.end(), 0);
  EXPECT(thrust::reduce(device.begin(), device.end()) == sum);

  thrust::sort(device.begin(), device.end());
  std::vector<int> sorted(values.size());
  thrust::copy(device.begin(), device.end(), sorted.begin());
  std::sort(values.begin(), values.end());
  EXPECT(sorted == values);

  int* data = device.data().get();
  size_t bytes = 0;
  void* scratch = nullptr;
  OK(cub::DeviceScan::InclusiveSum(scratch, bytes, data, data, 20000));
  OK(cudaMalloc(&scratch, bytes));
  OK(cub::DeviceScan::InclusiveSum(scratch, bytes, data, data, 20000));
  EXPECT(device.back() == sum);  // the last line
}
