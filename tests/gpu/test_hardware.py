"""These run wherever there is a real GPU: `make gpu`, then `pytest -m gpu`."""

import pytest

import ptxscope
from ptxscope.gpu import discovery
from tests.support import pair, write_pair

pytestmark = pytest.mark.gpu

SOURCE = """
__global__ void work(float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float v = y[i];
  for (int k = 0; k < «1000¦2000»; ++k) v = v * 0.999f + 0.5f;
  y[i] = v;
}
"""
LAUNCH = """
grid = ["n / 256"]
block = [256]
args = [{ name = "y", dtype = "float32", shape = ["n"] }]
check = [{ n = 512 }]
time = [{ n = 1048576 }]
"""
QUICK = {"max_time": 1, "search": 0, "estimate": False}


@pytest.fixture(scope="module", autouse=True)
def needs_a_gpu():
    if problem := discovery.survey().problem:
        pytest.skip(problem)


@pytest.mark.parametrize("l2", ["cold", "warm"])
def test_a_kernel_against_itself_is_never_faster_or_slower(tmp_path, l2):
    old, _ = write_pair(tmp_path, SOURCE, LAUNCH)
    for kernel in ptxscope.diff(old, old, l2=l2, time_identical=True).kernels:
        assert kernel.outputs.verdict == "same"
        assert {speed.verdict for speed in kernel.speed} <= {"unchanged", "inconclusive"}


def is_confirmed(kernel):
    return any(f"{name} confirms this failure" in kernel.notes for name in kernel.outputs.inputs)


def test_doubled_work_is_slower(tmp_path):
    for kernel in ptxscope.diff(*write_pair(tmp_path, SOURCE, LAUNCH)).kernels:
        assert all(speed.verdict == "slower" and speed.delta_pct > 50 for speed in kernel.speed)


def test_a_slow_kernel_is_judged_within_a_short_time(tmp_path):
    source = SOURCE.replace("«1000¦2000»", "«1000000¦30000»")
    for kernel in ptxscope.diff(*write_pair(tmp_path, source, LAUNCH), **QUICK).kernels:
        assert {speed.verdict for speed in kernel.speed} == {"faster"}


def test_a_grid_barrier_is_launched_cooperatively(tmp_path):
    source = """
#include <cooperative_groups.h>
__global__ void work(float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float far = y[(i + 256) % (gridDim.x * blockDim.x)];
  cooperative_groups::this_grid().sync();
  y[i] = far * «2¦3»;
}"""
    paths = write_pair(tmp_path, source, LAUNCH.replace("1048576", "4096"))
    for kernel in ptxscope.diff(*paths, **QUICK).kernels:
        assert kernel.outputs.verdict == "differ" and is_confirmed(kernel)
        assert all(speed.new for speed in kernel.speed)


def test_the_softmax_bug_shows_at_the_ragged_shape():
    for kernel in ptxscope.diff(*pair("softmax"), max_time=1).kernels:
        assert is_confirmed(kernel) and kernel.outputs.witness.shape["cols"] == 100
