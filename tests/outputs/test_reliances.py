"""Changes that break an order which no values show, each beside a harmless twin."""

import re

import pytest

import ptxscope
from tests.support import write_pair

SOURCE = r"""
#include <cuda.h>
#define K(name, ...) extern "C" __global__ void __VA_ARGS__ name(int* x, int* w, int* y)
#define T threadIdx.x
#define B blockIdx.x
#define SHARED(p) (unsigned)__cvta_generic_to_shared(p)
#define DO(text, ...) asm volatile(text ";" :: __VA_ARGS__ : "memory")
#define WAIT(scope, bar) DO("{.reg .pred p; L: mbarrier.try_wait.parity" scope \
                            ".shared.b64 p, [%0], 0; @!p bra L;}//", "r"(SHARED(bar)))
#define MEET(how) DO("barrier.cluster.arrive" how "; barrier.cluster.wait")
#define PAIRS __cluster_dims__(2)
__device__ int peek(int* p) {
  int v;
  asm volatile("ld.relaxed.gpu.b32 %0, [%1];" : "=r"(v) : "l"(p) : "memory");
  return v;
}
__device__ unsigned in_rank(const void* p, int rank) {
  unsigned there;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(SHARED(p)), "r"(rank));
  return there;
}

template <bool waits, int step> __device__ void outliers(int* x, int* y) {
  __shared__ int s[64];
  s[T] = 0;
  __syncthreads();
  s[T] = x[T];
  if (waits) __syncthreads();
  y[B * 64 + T] = 2;
  if (s[T ^ step] > 1000) y[B * 64 + T] = 1, __nanosleep(1);
}
K(unturned_branch) { outliers<«true¦false», 32>(x, y); }
K(unturned_branch_twin) { outliers<«true¦false», 0>(x, y); }
K(unturned_by_index) { outliers<false, «0¦32»>(x, y); }
// One barrier orders either of two exchanges, and the edit moves it to the other.
K(barrier_swapped) {
  __shared__ int s[128];
  s[T] = s[64 + T] = 0;
  __syncthreads();
  y[B * 64 + T] = 2;
  s[T] = x[T];
  «__syncthreads();¦»
  if (s[T ^ 32] > 1000) y[B * 64 + T] = 1, __nanosleep(1);
  s[64 + T] = x[T];
  «¦__syncthreads();»
  if (s[64 + (T ^ 32)] > 2000) y[B * 64 + T] = 3, __nanosleep(2);
}
K(racy_branch_renamed_twin) {
  __shared__ int «s¦seen»[64];
  «s¦seen»[T] = 0;
  __syncthreads();
  «s¦seen»[T] = x[T];
  y[B * 64 + T] = «2¦2 + (T > 64)»;
  if («s¦seen»[T ^ 32] > 1000) y[B * 64 + T] = 1, __nanosleep(1);
}
K(active_mask) {
  int v = x[T];
  if (v > 50) w[B * 64 + T] = v, __nanosleep(1);
  y[B * 64 + T] = __shfl_xor_sync(«~0u¦__activemask()», v, 1);
}
K(active_mask_twin) {
  «y[atomicAdd(w, 1)] = B * 64 + T;¦
  unsigned mask = __activemask(), rank = __popc(mask & (1u << T % 32) - 1), first = 0;
  if (!rank) first = atomicAdd(w, __popc(mask));
  y[__shfl_sync(mask, first, __ffs(mask) - 1) + rank] = B * 64 + T;»
}
K(peek_twin) { «¦if (x[T] > w[0])» atomicMax(w, x[T]); }
K(flag_twin) { «¦if (!w[0])» w[0] = 1; }

template <int fence> __device__ void sum(int* x, int* w, int* y) {
  if (T) return;
  atomicAdd(w + 1, x[B]);
  if (fence == 1) __threadfence();
  if (fence == 2) DO("fence.acq_rel.gpu");
  if (atomicAdd(w, 1) == gridDim.x - 1) y[0] = atomicAdd(w + 1, 0);
}
K(atomics_unfenced) { sum<«1¦0»>(x, w, y); }
K(atomics_unfenced_twin) { sum<«1¦2»>(x, w, y); }
K(histogram_twin) { atomicAdd(w, 1); «__threadfence();¦» y[B * 64 + T] = atomicAdd(w + 1 + B * 64 + T, 1); }

// At least one of the two blocks must see the other's flag.
K(dekker) {
  if (T) return;
  atomicExch(w + B, 1);
  DO("fence.«sc¦acq_rel».gpu");
  if (peek(w + 1 - B)) atomicOr(w + 2, 1);
}
template <bool sc> __device__ void locked(int* w) {
  if (T) return;
  while (atomicCAS(w, 0, 1)) {}
  if (sc) DO("fence.sc.gpu"); else DO("fence.acq_rel.gpu");
  atomicExch(w + 1, peek(w + 1) + 1);
  if (sc) DO("fence.sc.gpu"); else DO("fence.acq_rel.gpu");
  atomicExch(w, 0);
}
K(dekker_twin) { locked<«true¦false»>(w); }

template <bool fences, class Int> __device__ void last(Int* x, int* w, int* y) {
  if (T) return;
  x[B] += 1;
  __threadfence();
  if (atomicAdd(w, 1) != gridDim.x - 1) return;
  if (fences) __threadfence();
  y[0] = x[0] + x[1];
}
K(stale_after_ticket) { last<«true¦false»>(x, w, y); }
K(stale_after_ticket_twin) { last<«true¦false»>((volatile int*)x, w, y); }

template <bool syncs, int step> __device__ void shifted(int* x, int* y) {
  __shared__ int s[64];
  s[T] = x[T];
  __syncwarp();
  int next = s[T ^ step], first = __shfl_sync(~0u, T, 0);
  if (syncs) __syncwarp();
  s[T] = first;
  __syncwarp();
  y[B * 64 + T] = next + s[T ^ 2];
}
K(shuffle_for_syncwarp) { shifted<«true¦false», 1>(x, y); }
K(shuffle_for_syncwarp_twin) { shifted<«true¦false», 0>(x, y); }

template <bool wide, bool passes> __device__ void hand_over(int* x, int* w, int* y) {
  __shared__ long bar;
  if (!T) DO("mbarrier.init.shared.b64 [%0], 1", "r"(SHARED(&bar)));
  MEET("");
  if (T) return;
  if (B) {
    w[0] = 7;
    if (wide) DO("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0]", "r"(in_rank(&bar, 0)));
    else DO("mbarrier.arrive.shared::cluster.b64 _, [%0]", "r"(in_rank(&bar, 0)));
    return;
  }
  WAIT(".acquire.cluster", &bar);
  y[0] = passes ? w[0] : 1;
}
K(narrow_arrival, PAIRS) { hand_over<«true¦false», true>(x, w, y); }
K(narrow_arrival_twin, PAIRS) { hand_over<«true¦false», false>(x, w, y); }

template <int step> __device__ void exchange(int* x, int* w, int* y) {
  w[B * 64 + T] = x[T];
  DO("fence.mbarrier_init.release.cluster");
  MEET("«¦.relaxed»");
  y[B * 64 + T] = *(volatile int*)&x[T] + __ldcg(w + (B ^ step) * 64 + T);
}
K(relaxed_meeting, PAIRS) { exchange<1>(x, w, y); }
K(relaxed_meeting_twin, PAIRS) { exchange<0>(x, w, y); }

template <int read> __device__ void refill(int* x, int* y) {
  __shared__ __align__(16) int s[8];
  __shared__ long bar;
  if (T) return;
  DO("mbarrier.init.shared.b64 [%0], 1", "r"(SHARED(&bar)));
  for (int n = 0; n < 8; ++n) ((volatile int*)s)[n] = n;
  DO("fence.proxy.async");
  y[B] = s[read];
  «DO("fence.proxy.async");¦»
  DO("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16", "r"(SHARED(&bar)));
  DO("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2]",
     "r"(SHARED(s)), "l"(x), "r"(SHARED(&bar)));
  WAIT("", &bar);
  y[2 + B] = s[1];
}
K(refill_unfenced) { refill<0>(x, y); }
K(refill_unfenced_twin) { refill<4>(x, y); }

__device__ void store(int* y) {
  __shared__ __align__(16) int s[4];
  for (int n = 0; n < 4; ++n) s[n] = n;
  DO("fence.proxy.async");
  DO("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16", "l"(y + 4 * B), "r"(SHARED(s)));
  DO("cp.async.bulk.commit_group");
}
K(store_unawaited) { if (!T) { store(y); «DO("cp.async.bulk.wait_group 0");¦» } }
K(store_unawaited_twin) { if (!T) { store(y); DO("cp.async.bulk.wait_group«¦.read» 0"); } }

__device__ void fetch(const void* map, int* y) {
  __shared__ __align__(128) int s[4];
  __shared__ long bar;
  DO("mbarrier.init.shared.b64 [%0], 1", "r"(SHARED(&bar)));
  DO("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16", "r"(SHARED(&bar)));
  DO("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0}], [%2]",
     "r"(SHARED(s)), "l"(map), "r"(SHARED(&bar)));
  WAIT("", &bar);
  y[B] = s[1];
}
#define ACQUIRE(scope) DO("fence.proxy.tensormap::generic.acquire" scope " [%0], 128", "l"(x))
#define M(name) extern "C" __global__ void name(const CUtensorMap* x, int* w, int* y)
M(map_unacquired) { if (!T) { «ACQUIRE(".sys");¦» fetch(x, y); } }
M(map_unacquired_twin) { if (!T) { ACQUIRE(".«sys¦gpu»"); fetch(x, y); } }

#define GRID DO("griddepcontrol.wait")
K(grid_wait_removed) { «GRID;¦» y[B * 64 + T] = x[T]; }
K(grid_wait_moved) { «GRID;¦» int v = x[T]; «¦GRID;» y[B * 64 + T] = v; }
K(grid_wait_twin) { int v = x[T]; GRID; y[B * 64 + T] = «v + v + v¦v * 2 + v + (T > 64)»; }

K(reordered) {
  int at = «B * 64 + T¦atomicAdd(w + 1, 1)»;
  y[at] = B * 64 + T;
  «if (!at) w[1] = 128;¦»
  if (!T && atomicAdd(w, 1) == gridDim.x - 1) w[2] = 1;
}
K(reordered_twin) { y[atomicAdd(w, 1)] = «B * 64 + T¦T * 2 + B»; }

// The loser stores the winner's number, which it has read.
K(any_winner) { if (!T) if (int winner = atomicCAS(w, 0, B + 1)) y[0] = «winner¦B»; }
K(any_winner_twin) { if (!T) if (int winner = atomicCAS(w, 0, B + 1)) y[0] = «winner¦3 - (B + 1)»; }

// Four places for 128 threads. Either side's winners could be the other's.
template <int flip, int count> __device__ void overflow(int* w, int* y) {
  int at = atomicAdd(w, 1);
  if (at < 4) y[at] = T ^ flip;
  y[4] = count;
}
K(other_winners) { overflow<«0¦1», 4>(w, y); }
K(no_winners) { overflow<«0¦1024», 4>(w, y); }
K(other_winners_and_count) { overflow<«0¦1», «4¦5»>(w, y); }

template <int buckets, bool is_right> __device__ void scatter(int* w, int* y) {
  int i = «B * 64 + T¦T * 2 + B», size = 128 / buckets, at = atomicAdd(w + i % buckets, 1);
  y[i % buckets * size + at] = 1000 + i;
  w[128 + i] = is_right ? at : size - 1 - at;
}
K(tickets) { scatter<1, «true¦false»>(w, y); }
K(tickets_twin) { scatter<1, true>(w, y); }
K(ranks) { scatter<4, «true¦false»>(w, y); }
K(ranks_twin) { scatter<4, true>(w, y); }
K(tickets_by_luck) { int i = B * 64 + T, at = atomicAdd(w, 1); y[at] = 1000 + i; w[128 + i] = «at¦i»; }
#define BYTES(name, ticket) K(name) { \
  int i = B * 64 + T, at = atomicAdd(w, 1); y[at] = 1000 + i; w[128 + i] = ticket; }
BYTES(byte_offsets, 16 + 4 * «at¦(127 - at)»)
BYTES(byte_offsets_twin, 16 + «4 * at¦4 * at + (T > 64)»)
K(two_queues_twin) {
  int i = «B * 64 + T¦T * 2 + B»;
  if (i & 2) y[atomicAdd(w, 1)] = i; else w[128 + atomicAdd(w + 1, 1)] = i;
}

K(last_member) {
  __shared__ int4 s[64];
  s[T].x = s[T].y = s[T].z = T;
  «s[T].w = 0;¦»
  __syncthreads();
  if (T < 8) ((int4*)y)[B * 8 + T] = s[63 - T];
}
"""
# Words from the gap of each that is broken, or else None if it fails.
BROKEN = {
    "unturned_branch": "reaches a branch",
    "unturned_by_index": "reaches a branch",
    "active_mask": "__activemask",
    "barrier_swapped": "reaches a branch",
    "atomics_unfenced": "no fence puts it after the write",
    "dekker": "fence.sc",
    "stale_after_ticket": "L1",
    "shuffle_for_syncwarp": "__syncwarp",
    "narrow_arrival": "`.cluster`",
    "relaxed_meeting": "`.relaxed`",
    "refill_unfenced": "fence.proxy.async",
    "store_unawaited": "when its block ends",
    "map_unacquired": "has not acquired",
    "grid_wait_removed": "with no `griddepcontrol.wait`",
    "grid_wait_moved": "reads `x` before its",
    "reordered": "now comes in any order",
    "any_winner": "gave in none",
    "other_winners": "gave in none",
    "other_winners_and_count": None,
    "no_winners": None,
    "tickets": None,
    "ranks": None,
    "tickets_by_luck": None,
    "byte_offsets": "still match",
    "last_member": None,
}
NAMES = re.findall(r"(?m)^[A-Z]+\((\w+)", SOURCE)
ENTRY = """[[kernels]]
kernel = "{name}"
args = [
  {{ name = "x", dtype = "int32", shape = [64], low = 0, high = 100 {x} }},
  {{ name = "w", dtype = "int32", shape = [256], fill = "zeros" }},
  {{ name = "y", dtype = "int32", shape = [128], fill = "zeros" {y} }},
]
"""


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    launch = "grid = 2\nblock = 64\n" + "".join(
        ENTRY.format(
            name=name,
            x=", tensor_map = { box = [4] }" * name.startswith("map"),
            y=", padded = true" * (name == "last_member"),
        )
        for name in NAMES
    )
    paths = write_pair(tmp_path_factory.mktemp("reliances"), SOURCE, launch)
    result = ptxscope.diff(*paths, arch="sm_90", cpu=True, estimate=False, search=0)
    return {kernel.name: kernel.outputs for kernel in result.kernels}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_change_does_not_pass(outputs, name):
    found, words = outputs[name], BROKEN[name]
    assert found.outcome == ("unknown" if words else "failed"), found
    gaps = [
        f"{each.message}; {each.remedy}" for each in found.gaps if each.kind == "unproven-order"
    ]
    assert not words or any(words in each for each in gaps), found


@pytest.mark.parametrize("name", [each for each in NAMES if each not in BROKEN])
def test_its_twin_passes(outputs, name):
    assert (outputs[name].verdict, outputs[name].outcome) == ("same", "passed"), outputs[name]


TENSOR_MEMORY = r"""
__global__ void k(unsigned* y) {
  __shared__ unsigned columns;
  unsigned v, at = __cvta_generic_to_shared(&columns);
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" :: "r"(at) : "memory");
  __syncthreads();
  asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1}; tcgen05.wait::st.sync.aligned;" :: "r"(columns), "r"(threadIdx.x));
  __syncthreads();
  asm volatile("tcgen05.fence::after_thread_sync;");
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1]; tcgen05.wait::ld.sync.aligned;" : "=r"(v) : "r"(columns));
  y[threadIdx.x] = v * 2;
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;" :: "r"(columns));
}
"""


@pytest.mark.parametrize(
    ("old", "new", "gaps"),
    [("tcgen05.fence::after_thread_sync;", "", ["unproven-order"]), ("v * 2", "v % 32 * 2", [])],
)
def test_a_fence_of_tensor_memory_that_went(tmp_path, old, new, gaps):
    launch = 'grid = 1\nblock = 32\nargs = [{ dtype = "uint32", shape = 32, output = true }]'
    paths = write_pair(tmp_path, TENSOR_MEMORY.replace(old, f"«{old}¦{new}»"), launch)
    (kernel,) = ptxscope.diff(*paths, arch="sm_100a", estimate=False, search=0).kernels
    assert [each.kind for each in kernel.outputs.gaps] == gaps


FLAGS = """
import triton
import triton.language as tl


@triton.jit
def k(flags, y):
    i = tl.arange(0, 128)
    «¦BEFORE»
    tl.store(flags + i, 1)
    «tl.debug_barrier()¦AFTER»
    if tl.load(flags + 100) == 7:
        tl.atomic_add(y + i, 1)
"""


@pytest.mark.parametrize(
    ("before", "after", "gaps"),
    [
        ("tl.debug_barrier()", "", ["unproven-order"]),
        ("tl.debug_barrier()", "tl.debug_barrier()", []),
    ],
)
def test_a_barrier_that_moved_in_triton(tmp_path, before, after, gaps):
    launch = """grid = 1
num_warps = 4
args = [
  { name = "flags", dtype = "int32", shape = 128, fill = "zeros" },
  { name = "y", dtype = "int32", shape = 128, fill = "zeros" },
]"""
    source = FLAGS.replace("BEFORE", before).replace("AFTER", after)
    paths = write_pair(tmp_path, source, launch, ".py")
    (kernel,) = ptxscope.diff(*paths, cpu=True, estimate=False, search=0).kernels
    assert [each.kind for each in kernel.outputs.gaps] == gaps


def test_nans_that_come_in_another_order_are_no_new_demand(tmp_path):
    source = """__global__ void k(const float* x, int* count, float* y) {
  y[atomicAdd(count, 1)] = x[«blockIdx.x * 32 + threadIdx.x¦threadIdx.x * 2 + blockIdx.x»];
}"""
    launch = """grid = 2
block = 32
args = [
  { name = "x", dtype = "float32", shape = 64 },
  { name = "count", dtype = "int32", shape = 1, fill = "zeros" },
  { name = "y", dtype = "float32", shape = 64, output = true },
]"""
    (kernel,) = ptxscope.diff(*write_pair(tmp_path, source, launch), estimate=False).kernels
    assert (kernel.outputs.verdict, kernel.outputs.stricter) == ("same", ())


RACY = """
__global__ void k(int* w, int* y) {
  __shared__ int s[64];
  s[threadIdx.x] = 1;
  y[1 + blockIdx.x * 64 + threadIdx.x] = s[threadIdx.x ^ 32];
  if (threadIdx.x) return;
  atomicAdd(w + 1, 3);
  «__threadfence();¦»
  if (atomicAdd(w, 1) == gridDim.x - 1) y[0] = atomicAdd(w + 1, 0);
}
"""


def test_a_race_that_may_be_waived_shelters_no_other_change_of_order(tmp_path):
    args = '{ dtype = "int32", shape = 2, fill = 0 }, { dtype = "int32", shape = 129, fill = 0 }'
    paths = write_pair(tmp_path, RACY, f"grid = 2\nblock = 64\nargs = [{args}]")
    (kernel,) = ptxscope.diff(*paths, estimate=False, search=0).kernels
    assert (kernel.outputs.side, kernel.outputs.fault_kind) == ("both", "race")
    assert [each.kind for each in kernel.outputs.gaps] == ["unproven-order"]
