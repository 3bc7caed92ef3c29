"""A block or a grid that no longer follows its size, under tests that are too small to show it."""

import pytest

import ptxscope
from tests.host.building import executable
from tests.support import write_pair

SOURCE = """#include <cstdlib>
__global__ void fixed_block(int* y, int n) { if (threadIdx.x < n) y[threadIdx.x] = n; }
__global__ void fixed_grid(int* y, int n) { if (blockIdx.x < n) y[blockIdx.x] = n + 1; }
__global__ void rounded(int* y, int n) { if (threadIdx.x < n) y[threadIdx.x] = n + 2; }
__global__ void striding(int* y, int n) { for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = i; }
int main() {
  int *y, read[64];
  cudaMalloc(&y, sizeof read), cudaMemset(y, 0, sizeof read);
  for (int n : {5, 40}) {
    fixed_block<<<1, «n¦64»>>>(y, n);
    fixed_grid<<<«n¦64», 1>>>(y, n);
    rounded<<<1, «n¦(n + 31) / 32 * 32»>>>(y, n);
    striding<<<1, «n¦64»>>>(y, n);
    cudaMemcpy(read, y, sizeof read, cudaMemcpyDeviceToHost);
  }
}"""


@pytest.fixture(scope="module")
def gaps(tmp_path_factory):
    sources = write_pair(tmp_path_factory.mktemp("extents"), SOURCE)
    programs = [executable(each, each.parent) for each in sources]
    result = ptxscope.diff(*programs, run="{}", estimate=False, search=0)
    return {each.name: [gap.kind for gap in each.outputs.gaps] for each in result.kernels}


@pytest.mark.parametrize("name", ["fixed_block", "fixed_grid"])
def test_one_that_is_now_constant_is_a_gap(gaps, name):
    assert gaps[name] == ["doubtful-demand"]


@pytest.mark.parametrize("name", ["rounded", "striding"])
def test_one_that_covers_any_size_is_none(gaps, name):
    assert gaps[name] == []
