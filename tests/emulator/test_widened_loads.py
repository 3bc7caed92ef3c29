"""The elements of a vector load that nothing uses count for alignment and traffic alone."""

import numpy as np
import pytest

from ptxscope.emulator.runs import Runner, Schedule, Tally
from tests.emulator.running import compiled, launch, ptx_kernel, ptx_launch

SOURCE = r"""
// Adds the elements that kUsed has a bit for.
template <int kUsed> __device__ int sum(const int* at) {
  int v[4], total = 0;
  asm volatile("ld.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "l"(at) : "memory");
  for (int n = 0; n < 4; ++n) if (kUsed >> n & 1) total += v[n];
  return total;
}
#define TWINS(name, used, ...) \
  extern "C" __global__ void name(int* a, int* b) { constexpr int k = used; __VA_ARGS__; } \
  extern "C" __global__ void name##_used(int* a, int* b) { constexpr int k = 15; __VA_ARGS__; }

TWINS(global_end, 7, if (threadIdx.x == 0) *b = sum<k>(a + 4))
TWINS(shared_end, 7,
  __shared__ __align__(16) int s[7];
  if (threadIdx.x < 7) s[threadIdx.x] = a[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) *b = sum<k>(s + 4))
TWINS(race, 13,
  if (threadIdx.x == 32) a[1] = 9;
  if (threadIdx.x == 0) *b = sum<k>(a))
TWINS(unwritten, 11,
  __shared__ __align__(16) int s[4];
  if (threadIdx.x < 4 && threadIdx.x != 2) s[threadIdx.x] = a[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) *b = sum<k>(s))
TWINS(misaligned, 1, if (threadIdx.x == 0) *b = sum<k>(a + 1))
"""


def run_of(name, size=7):
    kernel = compiled(SOURCE)[name]
    return launch(kernel, np.arange(1, size + 1, dtype=np.int32), ("int32", 1), block=64).run


@pytest.mark.parametrize(
    ("name", "total", "kind"),
    [
        ("global_end", 5 + 6 + 7, "out-of-bounds"),
        ("shared_end", 5 + 6 + 7, "out-of-bounds"),
        ("race", 1 + 3 + 4, "race"),
        ("unwritten", 1 + 2 + 4, "unwritten"),
    ],
)
def test_only_an_element_that_is_used_can_be_a_fault(name, total, kind):
    run = run_of(name)
    assert (run.fault, run.skipped) == (None, None)
    assert run.buffers["b"].view(np.int32)[0] == total
    assert run_of(f"{name}_used").fault_kind == kind


def test_a_used_element_before_the_unused_one_still_overruns():
    assert run_of("global_end", size=6).fault_kind == "out-of-bounds"


@pytest.mark.parametrize(("used", "is_fault"), [("r2", False), ("r3", True)])
def test_the_end_of_a_local_array(used, is_fault):
    module = ptx_kernel(f""".reg .b32 r<5>; .local .align 16 .b8 own[28];
ld.local.v4.b32 {{r0, r1, r2, r3}}, [own+16]; mov.b32 r4, {used};""")
    with Runner(ptx_launch(module, np.ones(1, np.int32))) as runner:
        assert bool(runner.run(Schedule()).fault_codes) == is_fault


def test_the_whole_vector_must_be_aligned():
    assert run_of("misaligned").fault_kind == "misaligned"


def test_the_traffic_is_that_of_the_whole_vector():
    def counters(use):
        module = ptx_kernel(f".reg .b32 r<4>;\nld.global.v4.b32 {{r0, r1, r2, r3}}, [p];\n{use}")
        with Runner(ptx_launch(module, np.ones(4, np.int32), counts_traffic=True)) as runner:
            run = runner.run(Schedule())
        total = Tally(*run.tallies().sum(axis=0))
        return total.requested, total.distinct, run.requests().tobytes()

    one = counters("add.s32 r0, r1, r1;")
    assert one == counters("lop3.b32 r0, r0, r1, r2, 1; add.s32 r0, r0, r3;")
    assert one[:2] == (32 * 16, 16) and one[2]
