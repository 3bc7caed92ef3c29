// Runs a CUDA kernel's source on the host, as ground truth that owes nothing to nvcc or ptxscope.
// Each thread is a coroutine that yields at barriers and shuffles. Built with AddressSanitizer.
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __constant__
#define __shared__ static __attribute__((section("shared")))
#define __launch_bounds__(...)

#include "narrow.h"

struct Dim { unsigned x, y, z; };
struct alignas(16) float4 { float x, y, z, w; };
static Dim threadIdx, blockIdx, blockDim, gridDim;
extern char __start_shared[] __attribute__((weak)), __stop_shared[] __attribute__((weak));

enum Wait { READY, AT_BARRIER, AT_WARP, DONE };
typedef void* Place[5];
static struct Thread { Place place; Wait wait; double offered; } threads[1024];
static Place scheduler;
static unsigned self, count;

// swapcontext would make a system call at every switch.
#define UNCHECKED __attribute__((no_sanitize_address, noinline))
UNCHECKED static void jump(Place to) { __builtin_longjmp(to, 1); }
UNCHECKED static void swap(Place from, Place to) { if (!__builtin_setjmp(from)) jump(to); }
static void yield(Wait wait) { threads[self].wait = wait; swap(threads[self].place, scheduler); }
static void __syncthreads() { yield(AT_BARRIER); }
static void __syncwarp() { yield(AT_WARP); }
template <class T> T exchange(unsigned mask, T value, int lane) {
  if (mask != 0xffffffff) abort();  // the corpus only ever names the whole warp
  threads[self].offered = value;
  yield(AT_WARP);
  if (lane >= 0 && lane < 32) value = threads[self / 32 * 32 + lane].offered;
  yield(AT_WARP);
  return value;
}
template <class T> T __shfl_sync(unsigned mask, T v, int lane) { return exchange(mask, v, lane & 31); }
template <class T> T __shfl_xor_sync(unsigned mask, T v, int n) { return exchange(mask, v, (self ^ n) & 31); }
template <class T> T __shfl_up_sync(unsigned mask, T v, int n) { return exchange(mask, v, self % 32 - (n & 31)); }
template <class T> T atomicAdd(T* at, T v) { T old = *at; *at += v; return old; }
template <class T> void atomicMax(T* at, T v) { if (v > *at) *at = v; }
template <class T> void atomicMin(T* at, T v) { if (v < *at) *at = v; }
static int __float_as_int(float x) { int bits; memcpy(&bits, &x, 4); return bits; }
static int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
// As in CUDA, an int beside an unsigned is taken as unsigned.
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static int __float2int_rn(float x) { return x != x ? 0 : rint(fmin(fmax(x, -2147483648.0), 2147483647.0)); }
static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

static struct Argument { unsigned is_buffer, shift, size; char* data; } arguments[16], *argument;
template <class T> T next() {
  T value;
  memcpy(&value, argument->is_buffer ? (char*)&argument->data : argument->data, sizeof value);
  ++argument;
  return value;
}
template <class... A> struct Call { Call(void (*kernel)(A...), A... values) { kernel(values...); } };
template <class... A> void call(void (*kernel)(A...)) { argument = arguments; Call<A...>{kernel, next<A>()...}; }

static struct Entry* entries;
struct Entry {
  const char* key;
  void (*enter)();
  Entry* next;
  Entry(const char* key, void (*enter)()) : key(key), enter(enter), next(entries) { entries = this; }
};

// Leaves the thread waiting to enter the chosen kernel, once for each block.
UNCHECKED static void start_thread() {
  static char stacks[1024][1 << 15];
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[self], 0, sizeof stacks[self]};
  makecontext(&context, [] { for (;;) yield(DONE), entries->enter(); }, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Wakes threads [first, last) if all that have not finished wait in this way.
static bool wake(unsigned first, unsigned last, Wait wait) {
  bool any = false;
  for (unsigned n = first; n < last; ++n)
    if (threads[n].wait == wait) any = true; else if (threads[n].wait != DONE) return false;
  for (unsigned n = first; n < last; ++n) if (threads[n].wait == wait) threads[n].wait = READY;
  return any;
}

static void run_block(bool backwards) {
  // So that unwritten values show: as NaN, or as a large number, which a maximum does not drop.
  memset(__start_shared, backwards ? 0x7f : 0xff, __stop_shared - __start_shared);
  for (self = 0; self < count; ++self) {
    if (!threads[self].place[0]) start_thread();
    threads[self].wait = READY;
  }
  for (bool moved = true; moved;) {
    for (unsigned n = 0; n < count; ++n) {
      self = backwards ? count - 1 - n : n;
      threadIdx = {self % blockDim.x, self / blockDim.x % blockDim.y, self / blockDim.x / blockDim.y};
      if (threads[self].wait == READY) swap(scheduler, threads[self].place);
    }
    moved = wake(0, count, AT_BARRIER);
    for (unsigned n = 0; n < count; n += 32) moved |= wake(n, min(n + 32, count), AT_WARP);
  }
  for (unsigned n = 0; n < count; ++n) if (threads[n].wait != DONE) abort();  // a deadlock
}

// Reads launches of the named kernel from standard input, and writes out each one's buffers.
int main(int, char** words) {
  while (strcmp(entries->key, words[1])) entries = entries->next;
  const int roundings[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD};
  struct { Dim grid, block; unsigned backwards, rounding, arguments; } job;
  while (fread(&job, sizeof job, 1, stdin) == 1) {
    gridDim = job.grid, blockDim = job.block, count = blockDim.x * blockDim.y * blockDim.z;
    for (auto* a = arguments; a < arguments + job.arguments; ++a) {
      fread(a, 4, 3, stdin);
      fread(a->data = (char*)malloc(a->shift + a->size) + a->shift, 1, a->size, stdin);
    }
    itimerval limit = {{}, {0, 500000}};  // of processor time, which a busy machine does not use up
    setitimer(ITIMER_VIRTUAL, &limit, nullptr);
    fesetround(roundings[job.rounding]);
    for (unsigned n = 0, all = gridDim.x * gridDim.y; n < all; ++n) {
      unsigned at = job.backwards ? all - 1 - n : n;
      blockIdx = {at % gridDim.x, at / gridDim.x, 0};
      run_block(job.backwards);
    }
    for (auto* a = arguments; a < arguments + job.arguments; ++a)
      if (a->is_buffer) fwrite(a->data, 1, a->size, stdout);
    putchar('\n');
    fflush(stdout);
  }
}
