// Changes to host code that leave every value as it was, here. With a second argument, the new side
// is harmless: it waits in another way, or does as the old side does.
#include <cuda.h>

#include <unistd.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

constexpr int N = 32, kBytes = N * sizeof(int);
bool is_broken;
constexpr int kPage = 1024;  // elements
int *first, *second, *shared, *pages, own[N];
volatile int seen;
cudaStream_t a, b;

__global__ void fill(int* out, int step, int value) { out[threadIdx.x * step] = value; }
__global__ void add(int* out, const int* in, int step) { out[threadIdx.x] = in[threadIdx.x * step] + 1; }
__global__ void count(int* total) { atomicAdd_system(total, 1); }

void wait() {
    if (is_broken) return;
    «cudaStreamSynchronize(a)¦cudaDeviceSynchronize()»;
}

// Nothing but luck has the other thread's wait end first.
void wait_elsewhere() {
    static volatile bool has_waited;
    std::thread([] { cudaDeviceSynchronize(), has_waited = true; }).detach();
    while (!has_waited) usleep(100);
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

void round_trip(cudaStream_t stream) {
    fill<<<1, N, 0, stream>>>(first, 1, 1);
    add<<<1, N, 0, stream>>>(second, first, 1);
    cudaStreamSynchronize(stream);
}

// The host is busy with the bytes beside a copy's, and then reads one of those.
void read_at(int* target, int index) {
    int* source;
    cudaMalloc(&source, 8 * kPage), cudaMemset(source, 0, 8 * kPage);
    cudaMemcpyAsync(target + 8, source, 8 * kPage, cudaMemcpyDefault, a);
    seen = 8, memset(target + 6, 0, seen);
    for (int n = 0; n < 8; ++n) seen = target[n] = target[8 + 2 * kPage + n] = n;
    wait(), seen = target[8 + index];
    cudaDeviceSynchronize();
}

void read_to_stack() {
    int values[N - 4];
    cudaMemcpy(values, first, sizeof values + 12 * is_broken, cudaMemcpyDefault);
}

int main(int words, char** argv) {
    std::string part = argv[1];
    is_broken = «false¦words == 2»;
    cudaMalloc(&first, kBytes), cudaMalloc(&second, kBytes), cudaMallocManaged(&shared, 2 * kBytes);
    cudaStreamCreate(&a), cudaStreamCreate(&b);
    cudaMemset(first, 0, kBytes), cudaMemset(second, 0, kBytes);
    if (part != "unwritten" || !is_broken) std::fill_n(shared, N, 0);
    cudaMallocHost(&pages, 12 * kPage), std::fill_n(pages, 3 * kPage, 0);
    cudaDeviceSynchronize();
    if (part == "unwritten") {
        add<<<1, N>>>(second, shared, 1);
    } else if (part == "part of a page") {
        cudaMemcpyAsync(shared, first, 8, cudaMemcpyDefault, a);
        cudaStreamCreate((cudaStream_t*)(shared + N));  // a call may use the rest of the page
        wait(), seen = shared[1];
    } else if (part == "beside") {
        cudaMemcpyAsync(shared, first, 8, cudaMemcpyDefault, a);
        seen = shared[2];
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
    } else if (part == "first page" || part == "last page") {
        read_at(pages, part == "first page" ? 0 : 2 * kPage - 1);
    } else if (part == "registered") {
        std::vector<int> values(3 * kPage);
        cudaHostRegister(values.data(), 12 * kPage, 0), read_at(values.data(), 0);
        cudaHostUnregister(values.data());
    } else if (part == "registered static") {
        if (is_broken) cudaHostRegister(own, kBytes, 0);
        cudaMemcpyAsync(own, first, kBytes, cudaMemcpyDefault, a), seen = own[0];
    } else if (part == "wide read") {
        cudaMemcpyAsync(shared + 3, first, 4, cudaMemcpyDefault, a);
        wait(), seen = *(volatile long*)(shared + 2);
    } else if (part == "sparse reads") {
        add<<<1, 4, 0, a>>>(second, shared, 8);
        shared[9] = 0;
        wait(), shared[8] = 0;
    } else if (part == "system call") {
        int ends[2];
        cudaMemcpyAsync(shared, first, 8, cudaMemcpyDefault, a);
        if (pipe(ends) || write(ends[1], shared + 2, 8) != 8 || read(ends[0], shared + 4, 8) != 8) return 1;
        wait(), seen = write(ends[1], shared, 16);
    } else if (part == "in a callback") {
        cudaMemcpyAsync(shared, first, 8, cudaMemcpyDefault, a);
        cudaLaunchHostFunc(a, [](void*) { seen = shared[0]; }, nullptr);
        cudaMemcpyAsync(shared, first, 8, cudaMemcpyDefault, a);
        wait(), cudaLaunchHostFunc(b, [](void*) { seen = shared[0]; }, nullptr);
    } else if (part.rfind("host after ", 0) == 0) {
        fill<<<1, N, 0, a>>>(shared, 1, 1);
        if (part == "host after callback") cudaLaunchHostFunc(a, [](void*) { seen = *shared; }, nullptr);
        if (part == "host after pageable") cudaMemcpyAsync(first, own, kBytes, cudaMemcpyDefault, a);
        if (part == "host after thread") wait_elsewhere();
        wait(), seen = *shared;
    } else if (part == "two threads" || part == "one stream") {
        std::thread one(round_trip, a);
        is_broken ? void(usleep(300000)) : one.join();
        std::thread(round_trip, part == "one stream" ? a : b).join();
        if (is_broken) one.join();
    } else if (part == "joined") {
        fill<<<1, N, 0, a>>>(shared, 1, 1);
        std::thread waiter([] { cudaStreamSynchronize(a); });
        is_broken ? void(usleep(300000)) : waiter.join();
        seen = *shared;
        if (is_broken) waiter.join();
    } else if (part == "busy") {
        fill<<<1, 512, 0, a>>>(pages, 2, 1);
        wait();
        for (int n = 0; n < 80000; ++n) seen = pages[1];
        seen = pages[2];
    } else if (part == "long ago") {
        int* many;
        cudaMalloc(&many, 100 * kBytes);
        for (int n = 0; n < 100; ++n) cudaMemsetAsync(many + n * N, 0, kBytes, a);
        wait(), add<<<1, N, 0, b>>>(second, many, 1);
    } else if (part == "heap") {
        std::vector<int> values(is_broken ? N - 1 : N);
        cudaMemcpy(first, values.data() + 1, kBytes - 4, cudaMemcpyDefault);
    } else if (part == "stack") {
        read_to_stack();
    } else if (part == "static") {
        static int values[N];
        cudaMemcpy(values + is_broken, first, kBytes, cudaMemcpyDefault);
    } else if (part == "unwritten copy" || part == "unwritten far" || part == "unwritten half") {
        int* fresh;
        const int skipped = part == "unwritten far" ? 20 << 20 : 0;
        cudaMallocHost(&fresh, 4 * skipped + kBytes);
        std::fill_n((short*)(fresh + skipped), !is_broken ? 2 * N : part == "unwritten half" ? 2 * N - 1 : 0, 0);
        cudaMemcpy(first, fresh + skipped, kBytes, cudaMemcpyDefault), add<<<1, N>>>(second, first, 1);
    } else if (part == "callback" || part == "pageable" || part == "thread") {
        fill<<<1, N, 0, a>>>(first, 1, 1);
        if (part == "callback") cudaLaunchHostFunc(a, [](void*) {}, nullptr);
        if (part == "pageable") cudaMemcpyAsync(shared, own, kBytes, cudaMemcpyDefault, a);
        if (part == "thread") wait_elsewhere();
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
