// Changes to host code that leave every value as it was, here. With a second argument, the new side
// is harmless: it waits in another way, or does as the old side does.
#include <cuda.h>

#include <algorithm>
#include <string>
#include <thread>

constexpr int N = 32, kBytes = N * sizeof(int);
bool is_broken;
int *first, *second, *shared, own[N];
volatile int seen;
cudaStream_t a, b;

__global__ void fill(int* out, int step, int value) { out[threadIdx.x * step] = value; }
__global__ void add(int* out, const int* in, int step) { out[threadIdx.x] = in[threadIdx.x * step] + 1; }
__global__ void count(int* total) { atomicAdd_system(total, 1); }

void wait() {
    if (is_broken) return;
    «cudaStreamSynchronize(a)¦cudaDeviceSynchronize()»;
}

void mapped(CUmemAccess_flags flags) {
    const size_t size = 2 << 20;
    const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE}};
    const CUmemAccessDesc access{properties.location, flags};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base;
    cuMemAddressReserve(&base, size, 0, 0, 0), cuMemCreate(&handle, size, &properties, 0);
    cuMemMap(base, size, 0, handle, 0), cuMemSetAccess(base, size, &access, 1);
    fill<<<1, N>>>((int*)base, 1, 1);
}

int main(int words, char** argv) {
    std::string part = argv[1];
    is_broken = «false¦words == 2»;
    cudaMalloc(&first, kBytes), cudaMalloc(&second, kBytes), cudaMallocManaged(&shared, 2 * kBytes);
    cudaStreamCreate(&a), cudaStreamCreate(&b);
    cudaMemset(first, 0, kBytes), cudaMemset(second, 0, kBytes);
    if (part != "unwritten" || !is_broken) std::fill_n(shared, N, 0);
    cudaDeviceSynchronize();
    if (part == "unwritten") {
        add<<<1, N>>>(second, shared, 1);
    } else if (part == "part of a page") {
        cudaMemcpyAsync(shared, first, 8, cudaMemcpyDefault, a);
        cudaStreamCreate((cudaStream_t*)(shared + N));  // a call may use the rest of the page
        wait(), seen = shared[1];
    } else if (part == "beside") {
        cudaMemcpyAsync(shared, first, 8, cudaMemcpyDefault, a);
        seen = shared[2];  // after which the page is open
        if (is_broken) cudaMemcpyAsync(shared + 4, first, 8, cudaMemcpyDefault, a);
        if (is_broken) seen = shared[3], seen = shared[4];
    } else if (part == "sparse") {
        fill<<<1, 4, 0, a>>>(shared, 8, 1);
        wait(), seen = shared[8];
    } else if (part == "signal") {
        count<<<1, N, 0, a>>>(shared);
        wait(), seen = *shared;
    } else if (part == "same values") {
        cudaMemsetAsync(first, 0, kBytes, a);
        wait(), fill<<<1, N, 0, b>>>(first, 1, 0);
    } else if (part == "columns") {
        fill<<<1, 4, 0, a>>>(first, 8, 1);
        wait(), add<<<1, 2, 0, b>>>(second, first + 8, 8);
    } else if (part == "moved column") {
        fill<<<1, 4, 0, a>>>(first, 8, 0);
        add<<<1, 2, 0, b>>>(second, first + (is_broken ? 8 : 9), 8);
    } else if (part == "callback" || part == "pageable" || part == "thread") {
        fill<<<1, N, 0, a>>>(first, 1, 1);
        if (part == "callback") cudaLaunchHostFunc(a, [](void*) {}, nullptr);
        if (part == "pageable") cudaMemcpyAsync(shared, own, kBytes, cudaMemcpyDefault, a);
        if (part == "thread") std::thread(cudaDeviceSynchronize).join();
        wait(), add<<<1, N, 0, b>>>(second, first, 1);
    } else if (part == "context") {
        CUcontext context;
        int* inside;
        cuCtxCreate(&context, nullptr, 0, 0), cudaMalloc(&inside, kBytes);
        if (is_broken) cuCtxDestroy(context);
        cudaMemset(inside, 0, kBytes);
        if (!is_broken) cuCtxDestroy(context);
    } else if (part == "read-only") {
        mapped(is_broken ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    }
    cudaDeviceSynchronize();
    add<<<1, N>>>(first, second, 1);
    return cudaMemcpy(own, first, kBytes, cudaMemcpyDeviceToHost);
}
