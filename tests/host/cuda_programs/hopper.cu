// Tensor maps, clusters and programmatic launches, for sm_90a.
#include <cuda.h>

#include "expect.h"

#ifndef FACTOR
#define FACTOR 2
#endif

constexpr int kRows = 8, kColumns = 32, kTile = 4 * kColumns;

// Each block fetches four rows with a tensor copy, and scales them.
__device__ void scale_tile(const CUtensorMap* map, float* out) {
  __shared__ alignas(128) float tile[kTile];
  __shared__ unsigned long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), bar = __cvta_generic_to_shared(&barrier);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(bar));
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(bar), "n"(4 * kTile));
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(map), "r"(0), "r"(4 * blockIdx.x), "r"(bar));
  }
  __syncthreads();
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }" ::
          "r"(bar)
      : "memory");
  out[blockIdx.x * kTile + threadIdx.x] = FACTOR * tile[threadIdx.x];
}

__global__ void by_value(const __grid_constant__ CUtensorMap map, float* out) {
  scale_tile(&map, out);
}

__global__ void by_address(const CUtensorMap* map, float* out) { scale_tile(map, out); }

__device__ void sync_cluster() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}

__device__ void pass_rank(int* out) {
  __shared__ int rank;
  rank = FACTOR * __clusterRelativeBlockRank();
  sync_cluster();
  const int next = (__clusterRelativeBlockRank() + 1) % __clusterSizeInBlocks();
  out[blockIdx.x] = *(int*)__cluster_map_shared_rank(&rank, next);
  sync_cluster();
}

__global__ void ring(int* out) { pass_rank(out); }
__global__ void __cluster_dims__(2) pair(int* out) { pass_rank(out); }

__global__ void set(int* value) { *value = 1; }
__global__ void hasty(int* value) { *value += 1; }
__global__ void late(const int* value, int* out) {
  const int seen = *(const volatile int*)value;
  cudaGridDependencySynchronize();
  *out = seen;
}
// One thread waits for all, and only what the kernel before does not write is loaded early.
__global__ void delegating(const int* weight, const int* value, int* out) {
  const int early = *(const volatile int*)weight;
  if (threadIdx.x == 32) cudaGridDependencySynchronize();
  __syncthreads();
  out[threadIdx.x] = early * *value;
}
__global__ void patient(int* value) {
  cudaGridDependencySynchronize();
  *value += 1;
}

template <class T>
T* allocated(int count) {
  T* data;
  OK(cudaMalloc(&data, count * sizeof(T)));
  return data;
}

float* counting_from(float first) {
  float values[kRows * kColumns], *data = allocated<float>(kRows * kColumns);
  for (float& each : values) each = first++;
  OK(cudaMemcpy(data, values, sizeof values, cudaMemcpyDefault));
  return data;
}

CUresult encode(decltype(cuTensorMapEncodeTiled)* call, CUtensorMap* map, cuuint64_t pitch) {
  const cuuint64_t sizes[] = {kColumns, kRows};
  const cuuint32_t box[] = {kColumns, 4}, steps[] = {1, 1};
  return call(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, counting_from(0), sizes, &pitch, box, steps,
              CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
              CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

void maps() {
  CUtensorMap map, *stored = allocated<CUtensorMap>(1);
  float* out = allocated<float>(kRows * kColumns);
  OK(encode(cuTensorMapEncodeTiled, &map, 4 * kColumns));
  by_value<<<2, kTile>>>(map, out);
  EXPECT(fetch(out + 200) == FACTOR * 200);

  OK(cuTensorMapReplaceAddress(&map, counting_from(1000)));
  OK(cudaMemcpy(stored, &map, sizeof map, cudaMemcpyDefault));
  by_address<<<2, kTile>>>(stored, out);
  EXPECT(fetch(out + 200) == FACTOR * 1200);
}

void lookups() {
  void *found, *again;
  cudaDriverEntryPointQueryResult status;
  OK(cudaGetDriverEntryPointByVersion("cuNoSuchCall", &found, 12000, 0, &status));
  EXPECT(!found && status == cudaDriverEntryPointSymbolNotFound);
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, 0, &status));
  OK(status || cuGetProcAddress("cuTensorMapEncodeTiled", &again, 12000, 0, nullptr));
  EXPECT(found == again);

  CUtensorMap map;
  const char* name;
  OK(cuGetErrorName(encode((decltype(cuTensorMapEncodeTiled)*)found, &map, 132), &name));
  EXPECT(!strcmp(name, "CUDA_ERROR_INVALID_VALUE") && cudaGetLastError() == cudaSuccess);
}

cudaLaunchAttribute attribute;

cudaLaunchConfig_t in_clusters(unsigned blocks, unsigned size) {
  attribute = {cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {size, 1, 1};
  return {blocks, 1, 0, nullptr, &attribute, 1};
}

void clusters() {
  int *out = allocated<int>(16), number;
  pair<<<4, 1>>>(out);
  EXPECT(fetch(out + 2) == FACTOR && fetch(out + 3) == 0);
  auto config = in_clusters(8, 4);
  OK(cudaLaunchKernelEx(&config, ring, out));
  EXPECT(fetch(out + 6) == 3 * FACTOR && fetch(out + 7) == 0);
  FAILS(cudaLaunchKernelEx(&config, pair, out), cudaErrorInvalidClusterSize);
  pair<<<3, 1>>>(out);
  EXPECT(cudaGetLastError() == cudaErrorInvalidClusterSize);

  OK(cudaOccupancyMaxActiveClusters(&number, ring, &config));
  EXPECT(number == 132 * 32 / 4);
  OK(cudaOccupancyMaxPotentialClusterSize(&number, ring, &config));
  EXPECT(number == 8);
  config = in_clusters(16, 16);
  FAILS(cudaLaunchKernelEx(&config, ring, out), cudaErrorInvalidClusterSize);
  OK(cudaFuncSetAttribute(ring, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  OK(cudaLaunchKernelEx(&config, ring, out));
  EXPECT(fetch(out + 14) == 15 * FACTOR);
}

// These attributes are newer than some of the headers that this is built with.
void portability() {
  const int cluster_mode = 17, shared_mode = 18, required = 1, waived = 2;
  int* out = allocated<int>(16);
  cudaLaunchConfig_t config = in_clusters(16, 16);
  cudaLaunchAttribute all[] = {attribute, {cudaLaunchAttributeID(cluster_mode)}};
  int& mode = all[1].val.cooperative;
  config.attrs = all, config.numAttrs = 2, mode = waived;
  OK(cudaLaunchKernelEx(&config, ring, out));
  OK(cudaFuncSetAttribute(ring, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  mode = required;
  FAILS(cudaLaunchKernelEx(&config, ring, out), cudaErrorInvalidClusterSize);

  config = {1, 1, 100000, nullptr, all + 1, 1};
  all[1].id = cudaLaunchAttributeID(shared_mode), mode = waived;
  OK(cudaLaunchKernelEx(&config, set, out));
  OK(cudaFuncSetAttribute(set, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
  mode = required;
  FAILS(cudaLaunchKernelEx(&config, set, out), cudaErrorInvalidValue);
}

template <bool releases_first>
__global__ void between() {
  if (releases_first) cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  if (!releases_first) cudaTriggerProgrammaticLaunchCompletion();
}

void dependents() {
  int* value = allocated<int>(1);
  attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {1, 1, 0, nullptr, &attribute, 1};
  set<<<1, 1>>>(value);
  OK(cudaLaunchKernelEx(&config, patient, value));
  OK(cudaLaunchKernelEx(&config, hasty, value));  // too early
  EXPECT(fetch(value) == 3);

  int *weight = allocated<int>(1), *out = allocated<int>(64);
  set<<<1, 1>>>(weight);
  set<<<1, 1>>>(value);
  const cudaLaunchConfig_t wide = {1, 64, 0, nullptr, &attribute, 1};
  OK(cudaLaunchKernelEx(&wide, delegating, weight, value, out));
  set<<<1, 1>>>(value);
  OK(cudaLaunchKernelEx(&config, late, value, out));  // waits too late

  set<<<1, 1>>>(value);
  OK(cudaLaunchKernelEx(&config, between<false>));
  OK(cudaLaunchKernelEx(&config, late, value, out));
  set<<<1, 1>>>(value);
  OK(cudaLaunchKernelEx(&config, between<true>));
  OK(cudaLaunchKernelEx(&config, late, value, out));  // overtakes two
}

void compared() {
  maps();
  clusters();
}

int main(int, char** argv) {
  PART(maps) PART(lookups) PART(clusters) PART(portability) PART(dependents) PART(compared)
}
