// Work in several streams: with each kind of wait, on separate bytes, and with a wait missing.
#include "expect.h"

constexpr int kCount = 64, kBytes = kCount * sizeof(int);

__global__ void produce(int* out) { out[threadIdx.x] = threadIdx.x; }
__global__ void consume(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x] + 1; }
__global__ void count(int* total) { atomicAdd(total, 1); }
__global__ void count_and_produce(int* total, int* out) {
  atomicAdd(total, 1);
  out[threadIdx.x] = 1;
}
__global__ void count_and_consume(int* total, const int* in) { atomicAdd(total, in[threadIdx.x]); }
__global__ void publish(volatile int* flag, int* out) { *out = 1, __threadfence(), *flag = 1; }
__global__ void receive(volatile int* flag, int* in) {
  while (!*flag) {
  }
  __threadfence(), ++*in;
}
__global__ void every_other(int* data, int first) { data[2 * threadIdx.x + first] += 1; }

__global__ void spread(const int* in, int* out) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = in[threadIdx.x % (kCount / 2)];
}

int *first, *second, *pinned;
cudaStream_t a, b, loose;
cudaEvent_t done;

void start() {
  OK(cudaMalloc(&first, kBytes) || cudaMalloc(&second, kBytes) || cudaMallocHost(&pinned, kBytes));
  OK(cudaStreamCreate(&a) || cudaStreamCreate(&b) || cudaEventCreate(&done));
  OK(cudaStreamCreateWithFlags(&loose, cudaStreamNonBlocking));
  OK(cudaMemset(first, 0, kBytes) || cudaDeviceSynchronize());
}

// Produces in one stream and consumes in another, with `wait` between them.
template <class Wait>
void hand_over(cudaStream_t from, cudaStream_t to, Wait wait) {
  produce<<<1, kCount, 0, from>>>(first);
  OK(cudaEventRecord(done, from) || wait());
  consume<<<1, kCount, 0, to>>>(first, second);
  OK(cudaDeviceSynchronize());
}

void ordered() {
  hand_over(a, b, [] { return cudaStreamWaitEvent(b, done); });
  hand_over(a, b, [] { return cudaEventSynchronize(done); });
  hand_over(a, b, [] { return cudaStreamQuery(a); });
  hand_over(a, b, [] { return cudaMemsetAsync(second, 0, kBytes, 0); });  // by the legacy stream
  hand_over(a, 0, [] { return 0; });
  hand_over(0, a, [] { return 0; });
  hand_over(a, loose, [] { return cudaMemcpy(pinned, first, 4, cudaMemcpyDefault); });
  hand_over(loose, a, [] { return cudaLaunchHostFunc(loose, [](void*) {}, nullptr); });
  hand_over(loose, a, [] {
    int pageable;
    return cudaMemcpyAsync(&pageable, first, 4, cudaMemcpyDeviceToHost, loose);
  });
  hand_over(a, b, [] {
    int* managed;
    return cudaMallocManaged(&managed, 4) ||
           cudaMemPrefetchAsync(managed, 4, {cudaMemLocationTypeDevice}, 0, 0);
  });
  OK(cudaMemset(pinned, 0, kBytes));  // the host waits, since the memory is its own
  consume<<<1, kCount, 0, loose>>>(pinned, second);
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(first, pinned, kBytes, cudaMemcpyDefault));
  consume<<<1, kCount, 0, loose>>>(first, second);
}

void flags() {
  publish<<<1, 1, 0, a>>>(first, second);
  receive<<<1, 1, 0, b>>>(first, second);
  OK(cudaDeviceSynchronize());
  *pinned = 0;
  publish<<<1, 1, 0, a>>>(pinned, pinned + 1);
  while (!*(volatile int*)pinned) {
  }
  EXPECT(pinned[1] == 1);
}

void host_waits() {
  const int page = 4096 / sizeof(int);
  int* managed;
  OK(cudaMallocManaged(&managed, 3 * 4096));
  produce<<<1, page, 0, a>>>(managed + page / 2);
  managed[0] = managed[2 * page - 1] = 1;  // beside what it writes
  OK(cudaMemcpyAsync(first, pinned, kBytes, cudaMemcpyDefault, a));
  managed[1] = pinned[0];  // both only read it
  OK(cudaMemcpyAsync(pinned, first, kBytes, cudaMemcpyDefault, a));
  OK(cudaLaunchHostFunc(a, [](void*) { pinned[0] = 5; }, nullptr) || cudaStreamSynchronize(a));
  EXPECT(pinned[0] == 5 && managed[page] == page / 2);
  OK(cudaMemcpy2D(first, 8, first + 1, 8, 4, 8, cudaMemcpyDefault));  // interleaved rows
}

void host_races() {
  int* managed;
  OK(cudaMallocManaged(&managed, kBytes));
  produce<<<1, kCount, 0, a>>>(managed);
  EXPECT(managed[3] == 3);  // managed
  OK(cudaMemcpyAsync(pinned, first, kBytes, cudaMemcpyDefault, a));
  EXPECT(pinned[3] == 0);  // not yet copied
  OK(cudaMemcpyAsync(first, pinned, kBytes, cudaMemcpyDefault, a));
  pinned[3] = 1;  // reused
}

void apart() {
  const cudaStream_t streams[] = {a, b};
  OK(cudaMemset(pinned, 0, kBytes));
  for (int n = 0; n < 2; ++n) {
    const int at = n * kCount / 2;
    OK(cudaMemcpyAsync(first + at, pinned + at, kBytes / 2, cudaMemcpyDefault, streams[n]));
    consume<<<1, kCount / 2, 0, streams[n]>>>(first + at, second + at);
  }
  OK(cudaDeviceSynchronize());
  for (int n = 0; n < 2; ++n) every_other<<<1, kCount / 2, 0, streams[n]>>>(first, n);
  for (int n = 0; n < 2; ++n) count<<<1, 1, 0, streams[n]>>>(second);

  // It is long enough to be split among cores, and each of those reads the same half.
  const int blocks = 2048, threads = 256;
  int* many;
  OK(cudaDeviceSynchronize() || cudaMalloc(&many, blocks * threads * sizeof(int)));
  spread<<<blocks, threads, 0, a>>>(first, many);
  produce<<<1, kCount / 2, 0, b>>>(first + kCount / 2);
}

void unordered() {
  produce<<<1, kCount, 0, a>>>(first);
  consume<<<1, kCount, 0, b>>>(first, second);  // no wait
  OK(cudaDeviceSynchronize());

  OK(cudaEventRecord(done, a));
  produce<<<1, kCount, 0, a>>>(first);
  OK(cudaStreamWaitEvent(b, done));
  consume<<<1, kCount, 0, b>>>(first, second);  // recorded too soon
  OK(cudaDeviceSynchronize());

  produce<<<1, kCount, 0, loose>>>(first);
  OK(cudaMemcpy(pinned, first, kBytes, cudaMemcpyDefault));  // non-blocking
  OK(cudaDeviceSynchronize());

  consume<<<1, kCount / 2, 0, a>>>(first + kCount / 2, second);
  OK(cudaMemcpyAsync(first + kCount - 1, pinned, 4, cudaMemcpyDefault, b));  // still being read
  OK(cudaDeviceSynchronize());

  OK(cudaMemsetAsync(second, 0, 4, a));
  count<<<1, 1, 0, b>>>(second);  // not yet cleared
  OK(cudaDeviceSynchronize());

  count_and_produce<<<1, kCount, 0, a>>>(second, first);
  count_and_consume<<<1, kCount, 0, b>>>(second, first);  // both count
  OK(cudaDeviceSynchronize());

  OK(cudaMemcpy(first, second, kBytes, cudaMemcpyDeviceToDevice));
  count_and_consume<<<1, kCount, 0, loose>>>(pinned, first);  // within the device
  OK(cudaDeviceSynchronize());

  cudaLaunchAttribute begun{cudaLaunchAttributeLaunchCompletionEvent};
  begun.val.launchCompletionEvent.event = done;
  const cudaLaunchConfig_t configuration{1, kCount, 0, a, &begun, 1};
  OK(cudaLaunchKernelEx(&configuration, produce, first) || cudaStreamWaitEvent(b, done));
  consume<<<1, kCount, 0, b>>>(first, second);  // only begun
  OK(cudaDeviceSynchronize());

  int* pooled;
  OK(cudaMallocAsync(&pooled, kBytes, a));
  produce<<<1, kCount, 0, b>>>(pooled);  // not yet allocated
  OK(cudaFreeAsync(pooled, a));          // still in use
  OK(cudaDeviceSynchronize());

  OK(cudaMemcpy(first, first + 1, 8, cudaMemcpyDefault));  // overlapping
}

__global__ void fill(int* out, int value) { out[threadIdx.x] = value; }

// Two kernels in a graph, beside a third that shares no bytes with them.
void graph(bool has_edge) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaEvent_t forked, joined;
  OK(cudaEventCreate(&forked) || cudaEventCreate(&joined));
  OK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
  OK(cudaEventRecord(forked, a) || cudaStreamWaitEvent(b, forked));
  produce<<<1, kCount, 0, a>>>(first);
  OK(cudaEventRecord(done, a) || (has_edge && cudaStreamWaitEvent(b, done)));
  consume<<<1, kCount, 0, b>>>(first, second);
  produce<<<1, kCount, 0, a>>>(pinned);
  OK(cudaEventRecord(joined, b) || cudaStreamWaitEvent(a, joined));
  OK(cudaStreamEndCapture(a, &graph) || cudaGraphInstantiate(&executable, graph));
  for (int n = 0; n < 2; ++n) OK(cudaGraphLaunch(executable, a));  // no edge
  consume<<<1, kCount, 0, a>>>(second, first);
  OK(cudaDeviceSynchronize());
}

void overwrites(int value) {
  OK(cudaMemsetAsync(first, 0, kBytes, a));
  fill<<<1, kCount, 0, b>>>(first, value);  // over a fill
  OK(cudaDeviceSynchronize());
  fill<<<1, kCount, 0, b>>>(first, value);
  OK(cudaMemsetAsync(first, 0, kBytes, a));  // over a kernel
  OK(cudaDeviceSynchronize());
}

__global__ void column(int* data, int* out) {
  if (out)
    out[threadIdx.x] = data[8 * threadIdx.x];
  else
    data[8 * threadIdx.x] = 1;
}

void columns(int other) {
  column<<<1, 4, 0, a>>>(first, nullptr);
  column<<<1, 4, 0, b>>>(first + other, second);  // one column
  OK(cudaDeviceSynchronize());
}

void host_memory(bool waits) {
  const int page = 4096 / sizeof(int), bytes = 3 * 4096;
  alignas(4096) static int own[4 * page];
  int *registered = own + 8, *device;
  OK(cudaMalloc(&device, bytes) || cudaHostRegister(registered, bytes, 0));
  OK(cudaMemcpyAsync(device, registered, bytes, cudaMemcpyDefault, a));
  OK(waits && cudaStreamSynchronize(a));
  own[0] = ++registered[0];  // part of a page
  OK(cudaStreamSynchronize(a));
  produce<<<1, page, 0, a>>>(device + page);
  OK(cudaMemcpyAsync(registered, device, bytes, cudaMemcpyDefault, a));
  own[1] = own[4 * page - 1] = 1;
  OK(cudaMemcpyAsync(registered, device, bytes, cudaMemcpyDefault, a));
  OK(waits && cudaStreamSynchronize(a));
  EXPECT(registered[page + 3] == 3);                                // registered
  OK(cudaMemcpyAsync(first, pinned + 4, 8, cudaMemcpyDefault, a));
  ++pinned[waits ? 6 : 5];  // a few bytes
  int few[2]{};
  OK(cudaHostRegister(few, sizeof few, 0));
  OK(cudaMemcpyAsync(first, few, sizeof few, cudaMemcpyDefault, a));  // on the stack
  OK(waits && cudaStreamSynchronize(a));
  ++*(volatile int*)&few[1];
  OK(cudaHostUnregister(few));
}

void subtly_ordered() { graph(true), overwrites(0), columns(1), host_memory(true); }
void subtly_unordered() { graph(false), overwrites(1), columns(0), host_memory(false); }

int main(int, char** argv) {
  start();
  PART(ordered)
  PART(apart) PART(flags) PART(host_waits) PART(host_races) PART(unordered) PART(subtly_ordered)
      PART(subtly_unordered)
}
