"""The lines that `run` names, and a program whose results come in any order."""

import pytest

import ptxscope
from ptxscope.host import command_runs
from ptxscope.options import Options

FAULTY = """__device__ __forceinline__ void put(float* y, int i, float v) { y[i] = v; }
__global__ void overrun(float* y, int n) {
  y[n] = 1;
  y[n + 2] = 2;
  put(y, n + 4, 3);
  put(y, n + 6, 4);
}
__global__ void moved(float* y, float a, int n) {
  float squared = a * a;
  if (n < 0) {
    y[0] = squared;
  }
}
int main() {
  float* y;
  cudaMalloc(&y, 16);
  moved<<<1, 1>>>(y, 2, 4);
  overrun<<<1, 1>>>(y, 4);
}"""


def test_each_bad_line_and_call_is_named_and_a_moved_line_is_not(tmp_path):
    (source := tmp_path / "p.cu").write_text(FAULTY)
    kernels = {
        each.name: each
        for each in command_runs.run([str(source)], Options(), command_runs.Streams()).kernels
    }
    faults = sorted(kernels["overrun"].faults, key=lambda each: (each.line, each.message))
    assert [each.line for each in faults] == [1, 1, 3, 4]
    assert {5 in [call.line for call in each.calls] for each in faults[:2]} == {True, False}
    assert {6 in [call.line for call in each.calls] for each in faults[:2]} == {True, False}
    assert [each.line for each in kernels["moved"].never_ran] == [11]


COMPACTION = """#include <cstdlib>
__global__ void keep(int* kept, int* count) {
  for (int i = blockIdx.x * 64 + threadIdx.x; i < 900; i += gridDim.x * 64)
    if (i % 3 == 0) kept[atomicAdd(count, 1)] = i;
}
__global__ void halve(const int* kept, float* y) { y[threadIdx.x] = kept[threadIdx.x] / 2.0f; }
int main() {
  int *kept, *count;
  float *y, read[300];
  cudaMalloc(&kept, 3600), cudaMalloc(&count, 4), cudaMalloc(&y, 1200);
  cudaMemset(count, 0, 4);
  keep<<<8, 64>>>(kept, count);
  halve<<<1, 300>>>(kept, y);
  cudaMemcpy(read, kept, 1200, cudaMemcpyDeviceToHost);
  cudaMemcpy(read, y, 1200, cudaMemcpyDeviceToHost);
}"""


@pytest.mark.parametrize(("kept", "outcome"), [("== 0", "passed"), ("== 1", "failed")])
def test_the_host_may_read_a_compaction_in_another_order(tmp_path, kept, outcome):
    (old := tmp_path / "old.cu").write_text(COMPACTION)
    (new := tmp_path / "new.cu").write_text(COMPACTION.replace("<8", "<2").replace("== 0", kept))
    result = ptxscope.diff(old, new, run="{}", fail_on="outputs", estimate=False, search=0)
    assert result.outcome == outcome, result.reason
