"""Protocols between warps and blocks: the right ones pass under every schedule, the rest fail."""

import numpy as np
import pytest

import ptxscope
from ptxscope.emulator.checking import check
from ptxscope.emulator.runs import Budget
from ptxscope.outputs.execution import stage
from tests.emulator.running import compiled, launch, plan_of
from tests.support import write_pair

SOURCE = r"""
#include <cuda/atomic>
#define KERNEL(name) extern "C" __global__ void name(int* w, float* y)
#define T threadIdx.x
#define B blockIdx.x
#define V(x) (*(volatile int*)&(x))
using Word = cuda::atomic_ref<int, cuda::thread_scope_device>;
constexpr auto relaxed = cuda::memory_order_relaxed;

template <bool right> __device__ void message(int* w, float* y, bool sends, bool receives) {
  Word flag(w[0]), data(w[1]);
  if (sends && right) data.store(7, relaxed);
  if (sends) flag.store(1, cuda::memory_order_release);
  if (sends && !right) data.store(7, relaxed);
  if (!receives) return;
  while (!flag.load(cuda::memory_order_acquire)) {}
  *y = data.load(relaxed);
}
KERNEL(right_message) { message<true>(w, y, !T && !B, !T && B == gridDim.x - 1); }
KERNEL(wrong_message) { message<false>(w, y, !T && !B, !T && B == gridDim.x - 1); }
KERNEL(right_message_in_a_block) { message<true>(w, y, !B && T == 32, !B && !T); }
KERNEL(wrong_message_in_a_block) { message<false>(w, y, !B && T == 32, !B && !T); }
KERNEL(right_message_in_a_warp) { message<true>(w, y, !B && T == 1, !B && !T); }
KERNEL(wrong_message_in_a_warp) { message<false>(w, y, !B && T == 1, !B && !T); }

template <bool right> __device__ void last_block(int* w, float* y) {
  if (T) return;
  if (right) atomicAdd(y + 1, 1.0f / (B + 1));
  __threadfence();
  bool is_last = atomicAdd(w, 1) == gridDim.x - 1;
  if (!right) atomicAdd(y + 1, 1.0f / (B + 1));
  __threadfence();
  if (is_last) *y = atomicAdd(y + 1, 0.0f);
}
KERNEL(right_last_block) { last_block<true>(w, y); }
KERNEL(wrong_last_block) { last_block<false>(w, y); }

template <bool right> __device__ void locked(int* w, float* y) {
  if (T % 16) return;
  while (atomicCAS(w, 0, 1)) {}
  __threadfence();
  int seen = atomicAdd(w + 1, 0);
  if (!right) atomicExch(w, 0);
  if (T % 32 == 0) atomicExch(w + 1, seen + 1);
  __threadfence();
  if (right) atomicExch(w, 0);
}
KERNEL(right_lock) { locked<true>(w, y); }
KERNEL(wrong_lock) { locked<false>(w, y); }

template <bool right> __device__ void meet(int* w, float* y) {
  if (right && !T) atomicAdd(w + 1, B + 1);
  __syncthreads();
  if (!T) {
    __threadfence();
    atomicAdd(w, 1);
    if (!right) atomicAdd(w + 1, B + 1);
    while (V(w[0]) < gridDim.x) {}
    __threadfence();
  }
  __syncthreads();
  if (!T) y[B] = atomicAdd(w + 1, 0);
}
KERNEL(right_grid_barrier) { meet<true>(w, y); }
KERNEL(wrong_grid_barrier) { meet<false>(w, y); }

// Decoupled look-back, with a status and a float in one word of a buffer of integers.
KERNEL(right_look_back) {
  if (T) return;
  int tile = atomicAdd(w, 1);
  auto* words = (volatile unsigned long long*)(w + 2);
  float own = 1.0f / (tile + 3), before = 0;
  words[tile] = 1ull << 32 | __float_as_uint(own);
  for (int at = tile - 1; at >= 0; --at) {
    unsigned long long word;
    while (!(word = words[at])) {}
    before += __uint_as_float(word);
    if (word >> 32 == 2) break;
  }
  words[tile] = 2ull << 32 | __float_as_uint(before + own);
  y[tile] = before;
}

// The status and the sums lie apart.
template <bool right> __device__ void look_back(int* w, float* y) {
  if (T) return;
  int *status = w, *own = w + 512, *inclusive = w + 1024, before = 0;
  if (right) atomicExch(own + B, B + 1);
  __threadfence();
  atomicExch(status + B, 1);
  if (!right) atomicExch(own + B, B + 1);
  for (int at = B - 1, seen = 0; at >= 0 && seen != 2; --at) {
    while (!(seen = V(status[at]))) {}
    __threadfence();
    before += atomicAdd((seen == 2 ? inclusive : own) + at, 0);
  }
  atomicExch(inclusive + B, before + B + 1);
  __threadfence();
  atomicExch(status + B, 2);
  y[B] = before;
}
KERNEL(right_split_look_back) { look_back<true>(w, y); }
KERNEL(wrong_split_look_back) { look_back<false>(w, y); }

KERNEL(right_maximum) {
  int own = (B * 64 + T) * 37 % 1001;
  for (int seen = V(w[0]), was = -1; seen < own && seen != was;) seen = atomicCAS(w, was = seen, own);
}
KERNEL(wrong_maximum) { if (!T && Word(w[0]).load(relaxed) < B + 1) Word(w[0]).store(B + 1, relaxed); }

KERNEL(right_work_queue) {
  __shared__ int item;
  for (;; __syncthreads()) {
    if (!T) item = atomicAdd(w, 1);
    __syncthreads();
    if (item >= 100) return;
    if (!T) y[item] = item, ++w[1 + B];
  }
}
KERNEL(right_hash_table) {
  int key = B * 64 + T + 1;
  if (key < 900) for (int at = key * 7 % 300; atomicCAS(w + at, 0, key); ++at) {}
}
KERNEL(right_middle_winner) { if (!T && atomicAdd(w, 1) == 1) y[0] = B != 1 && B != gridDim.x - 2; }
"""
NAMES = [
    line.partition("(")[2].partition(")")[0] for line in SOURCE.split("\n") if line[:6] == "KERNEL"
]


def run_of(name, grid, device=None):
    arrays = np.zeros(2048, np.int32), np.zeros(1024, np.float32)
    kernel, budget = compiled(SOURCE)[name], Budget(device=device)
    return launch(kernel, *arrays, grid=grid, block=64, budget=budget).run


@pytest.mark.parametrize("grid", [2, 5, 40])
@pytest.mark.parametrize("name", NAMES)
def test_protocol(name, grid):
    run = run_of(name, grid)
    assert (run.fault_kind, run.skipped) == ("race" if "wrong" in name else None, None), run.fault


def test_the_late_access_is_named():
    assert "if (!right) atomicAdd(y" in run_of("wrong_last_block", 5).place["source"]


CROWD = """
template <bool right> __device__ void crowd(int* w) {
  asm volatile("st.relaxed.gpu.b32 [%0], %1;" :: "l"(w + 1), "r"(blockIdx.x) : "memory");
  if (right || blockIdx.x != 100) __threadfence();
  if (atomicAdd(w, 1) == gridDim.x - 1) w[2] = w[1];
}
extern "C" __global__ void right(int* w) { crowd<true>(w); }
extern "C" __global__ void wrong(int* w) { crowd<false>(w); }
"""


@pytest.mark.parametrize(("name", "kind"), [("right", None), ("wrong", "race")])
def test_one_unfenced_store_is_found_among_hundreds(name, kind):
    run = launch(compiled(CROWD)[name], np.zeros(4, np.int32), grid=400, block=1).run
    assert (run.fault_kind, run.skipped) == (kind, None)


def test_a_barrier_needs_all_its_blocks_resident():
    """This GPU has 28 multiprocessors, each with room for 32 such blocks of sm_80's code."""
    assert run_of("right_grid_barrier", 28 * 32, "rtx-3060").fault is None
    run = run_of("right_grid_barrier", 28 * 32 + 1, "rtx-3060")
    assert run.fault_kind == "deadlock" and "896 of the 897" in run.fault
    assert run_of("right_grid_barrier", 28 * 32 + 1).fault is None


def test_blocks_that_wait_for_earlier_ones_need_not_all_be_resident():
    assert run_of("right_look_back", 1000, "rtx-3060").fault is None


SCATTER = """
struct Pair { int key, value; };
__global__ void k(const int* x, int* count, int* y, int* z, int n) {
  int i = %s;
  if (i < n) { %s; }
}"""
LAUNCH = """grid = [4]
block = [64]
args = [{ name = "x", dtype = "int32", shape = ["n"], low = 0, high = 1000 },
        { name = "count", dtype = "int32", shape = [4], fill = "zeros" },
        { name = "y", dtype = "int32", shape = [1024], fill = "zeros" },
        { name = "z", dtype = "int32", shape = [1024], fill = "zeros" },
        { name = "n", dtype = "int32", value = "n" }]
check = [{ n = 256 }]
"""
TAKE = "int at = atomicAdd(count + %s, 1);"
# What the old side does, and a mistake that leaves the same values in each buffer if it can.
POOLS = {
    "filter": (
        "if (x[i] % 3) y[atomicAdd(count, 1)] = x[i]",
        "= x[i]",
        "= x[i] + (i == 9 || i == 10)",
    ),
    "buckets": (f"{TAKE % '(i & 3)'} y[(i & 3) * 64 + at] = x[i]", "(i & 3) *", "(~i & 3) *"),
    "interleaved": (f"{TAKE % '(i & 3)'} y[at * 4 + (i & 3)] = x[i]", "4 + (i", "4 + (~i"),
    "structs": (f"{TAKE % 0} ((Pair*)y)[at] = {{x[i], i}}", "x[i], i", "x[i], i ^ 1"),
    "two buffers": (f"{TAKE % 0} y[at] = x[i]; z[at] = i", "z[at] = i", "z[at] = i ^ 1"),
    "tickets": ("y[i] = atomicAdd(count, 1)", "1)", "1) / 2"),
}


def reviewed(folder, old, new, **options):
    """The new side shares the work out in another way."""
    places = "blockIdx.x * 64 + threadIdx.x", "threadIdx.x * 4 + blockIdx.x"
    for name, place, body in zip(("old.cu", "new.cu"), places, (old, new), strict=True):
        (folder / name).write_text(SCATTER % (place, body))
    (folder / "launch.toml").write_text(LAUNCH)
    files = folder / "old.cu", folder / "new.cu"
    (kernel,) = ptxscope.diff(*files, cpu=True, arch="sm_80", estimate=False, **options).kernels
    return kernel.outputs.verdict, [each.rule for each in kernel.findings if "determ" in each.rule]


@pytest.mark.parametrize("name", POOLS)
def test_places_that_an_atomic_hands_out_agree_in_any_order(tmp_path, name):
    body, *mistake = POOLS[name]
    assert reviewed(tmp_path, body, body, search=100 * (name == "buckets")) == ("same", [])
    assert reviewed(tmp_path, body, body.replace(*mistake), search=0) == ("differ", [])


def test_an_order_that_was_fixed_must_stay_so(tmp_path):
    """In the first schedule, the new side happens to keep it."""
    old = "y[i % 4 * 64 + i / 4] = x[i]; if (!i) *count = n"
    new = "y[atomicAdd(count, 1)] = x[i]"
    assert reviewed(tmp_path, old, new, search=0) == ("differ", ["nondeterministic"])


def test_a_schedule_that_cannot_finish_is_a_gap(tmp_path):
    source = """
    __global__ void k(int* w, float* y) {
      if (!blockIdx.x) atomicExch(w, 1), atomicExch(w + 1, 1);
      else if (atomicAdd(w, 0) > atomicAdd(w + 1, 0))
        for (int i = 0; i < 10000000; i++) y[1] = y[1] * y[1];
      if (!blockIdx.x) y[0] = «y[0] * 3¦2 * y[0] + y[0]»;
    }"""
    (tmp_path / "launch.toml").write_text("""grid = [8]
block = [1]
args = [{ name = "w", dtype = "int32", shape = [2], fill = "zeros" },
        { name = "y", dtype = "float32", shape = [2], fill = "ones" }]
""")
    result = ptxscope.diff(*write_pair(tmp_path, source), search=0, estimate=False, cpu=True)
    assert [each.kind for each in result.kernels[0].outputs.gaps] == ["not-run"]
    (kernel,) = compiled((tmp_path / "new.cu").read_text()).values()
    staged, _ = stage(
        kernel,
        plan_of(kernel, np.zeros(2, np.int32), np.ones(2, np.float32), grid=8, block=1),
        0,
        Budget(),
    )
    assert "too many steps" in check(staged).obstacle.message  # as `run` checks it
