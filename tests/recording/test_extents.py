"""Launches and kernels that no longer follow a value, under tests that never vary it enough."""

import pytest

import ptxscope
from tests.support import write_pair

SOURCE = """#include <cstdlib>
__global__ void fixed_block(int* y, int n) { if (threadIdx.x < n) y[threadIdx.x] = n; }
__global__ void fixed_grid(int* y, int n) { if (blockIdx.x < n) y[blockIdx.x] = n + 1; }
__global__ void rounded(int* y, int n) { if (threadIdx.x < n) y[threadIdx.x] = n + 2; }
__global__ void striding(int* y, int n) { for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = i; }
__global__ void hard_coded(int* y, int first) { y[first] = 7; }
__global__ void inlined(int* y, int first) { y[first] = 8; }
__global__ void epsilon(const int* x, int* y, float eps) {
  y[threadIdx.x] = 100 / (x[threadIdx.x] % 4 + 1.3f + «eps¦1e-6f»);
}
__global__ void epsilon_twin(const int* x, int* y, float eps) {
  y[threadIdx.x] = 100 / (x[threadIdx.x] % 4 + «(1.3f + eps)¦1.3f + eps»);
}
__global__ void clamped(const int* x, int* y, int count) {
  for (int i = 0; i < «count¦min(count, 100)»; ++i) y[0] += x[i] + 1;
}
__global__ void first_slot(const int* slots, int* y) {
  if (int slot = slots[threadIdx.x]; slot «>=¦>» 0) y[slot] = threadIdx.x + 1;
}
constexpr int FIRST = 0;
int main(int count, char**) {
  int *x, slots[64];
  for (int i = 0; i < 64; ++i) slots[i] = 9 + i * 37 % 55;
  cudaMalloc(&x, sizeof slots), cudaMemcpy(x, slots, sizeof slots, cudaMemcpyHostToDevice);
  int *y, read[64];
  cudaMalloc(&y, sizeof read), cudaMemset(y, 0, sizeof read);
  for (int n : {5, 40}) {
    fixed_block<<<1, «n¦64»>>>(y, n);
    fixed_grid<<<«n¦64», 1>>>(y, n);
    rounded<<<1, «n¦(n + 31) / 32 * 32»>>>(y, n);
    striding<<<1, «n¦64»>>>(y, n);
    cudaMemcpy(read, y, sizeof read, cudaMemcpyDeviceToHost);
  }
  hard_coded<<<1, 1>>>(y, «count - 1¦0»);
  inlined<<<1, 1>>>(y, «FIRST¦0»);
  epsilon<<<1, 64>>>(x, y, 1e-6f);
  epsilon_twin<<<1, 64>>>(x, y, 1e-6f);
  clamped<<<1, 1>>>(x, y, 7);
  first_slot<<<1, 48>>>(x, y);
  cudaMemcpy(read, y, sizeof read, cudaMemcpyDeviceToHost);
}"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    sources = write_pair(tmp_path_factory.mktemp("extents"), SOURCE)
    result = ptxscope.diff(*sources, run="{}", estimate=False, cpu=True, search=24)
    return {each.name: each.outputs for each in result.kernels}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("fixed_block", "n <= 64"),
        ("fixed_grid", "n <= 64"),
        ("hard_coded", "`count - 1`"),
        ("epsilon", "eps = 1e-06"),
        ("clamped", "count <= 100"),
    ],
)
def test_a_value_that_is_no_longer_followed_is_a_gap(found, name, words):
    messages = [each.message for each in found[name].gaps if each.kind == "doubtful-demand"]
    assert found[name].outcome != "passed" and any(words in each for each in messages), found[name]


def test_an_index_of_zero_among_indices_that_must_not_repeat(found):
    outputs = found["first_slot"]
    assert outputs.witness and outputs.witness.element == "y[0]", outputs


@pytest.mark.parametrize("name", ["rounded", "striding", "inlined", "epsilon_twin"])
def test_a_harmless_twin_passes(found, name):
    assert found[name].outcome == "passed", found[name]
