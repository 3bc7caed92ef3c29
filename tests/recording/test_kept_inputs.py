"""Edits that hide behind a flag, a fill, a view or short sequences. Each `_twin` is harmless."""

import re

import pytest

import ptxscope
from tests.support import write_pair

PARAMETERS = {
    "BOOL": "const int* x, int* y, bool each",
    "INT": "const int* x, int* y, int each",
    "RAGGED": "const int* x, int* y, const int* starts",
    "PADDED": "const int* x, int* y, const int* lengths, int cols",
    "PLAIN": "const int* x, int* y, int n",
    "MAPPED": "Texture x, float* y, int n",
}
SOURCE = """#include <cstdlib>
#include <initializer_list>
#define LANE int t = threadIdx.x, b = blockIdx.x
#define INDEX int i = blockIdx.x * 32 + threadIdx.x
using Texture = cudaTextureObject_t;

BOOL(flag) { y[threadIdx.x] = x[«each ? threadIdx.x : 0¦threadIdx.x»]; }
INT(int_flag) { y[threadIdx.x] = x[«each ? threadIdx.x : 0¦threadIdx.x»] + 1; }
BOOL(flag_twin) { y[threadIdx.x] = x[«each ? threadIdx.x : 0¦each * threadIdx.x»] + 2; }
RAGGED(offsets) {
  LANE;
  for (int j = starts[b] + t; j < starts[b + 1]; j += 256) y[j] = x[«j¦starts[b] + t»];
}
RAGGED(offsets_twin) {
  LANE;
  for (int j = starts[b] + t; j < starts[b + 1]; j += 256) y[j] = «-x[j]¦~x[j] + (j >= 0)»;
}
RAGGED(fitted) {
  LANE;
  for (int j = starts[b] + t; j < starts[b + 1]; j += blockDim.x) y[j] = x[«j¦starts[b] + t»];
}
PADDED(lengths) {
  LANE;
  for (int j = t; j < lengths[b]; j += 256) y[b * cols + j] = x[b * cols + «j¦t»];
}
PADDED(lengths_twin) {
  LANE;
  for (int j = t; j < lengths[b]; j += 256) y[b * cols + j] = x[«b * cols + j¦(long)b * cols + j»];
}
RAGGED(zeros) { y[0] = x[«starts[0] + ¦»1]; }
RAGGED(zeros_twin) { y[0] = x[«¦(unsigned)»starts[0] + 1]; }
PLAIN(view) { INDEX; if (i < n) y[i] = x[«i¦i % 4096»]; }
PLAIN(view_twin) { INDEX; if (i < n) y[i] = x[«i¦i % n»]; }
__global__ void mean(const int* x, int* y, int n, float share) {
  INDEX;
  if (i < n) y[i] = x[«i¦i % 4096»] * share;
}
__global__ void mean_twin(const int* x, int* y, int n, float share) {
  INDEX;
  if (i < n) y[i] = x[«i¦i % n»] * share;
}
MAPPED(one_trip) {
  float sum = 0;
#pragma unroll 1
  for (int j = threadIdx.x; j < n; j += 32)
    sum «+=¦=» tex1Dfetch<float>(x, j);
  y[threadIdx.x] = sum;
}
MAPPED(two_trips_twin) {
  float sum = 0;
  for (int j = threadIdx.x; j < n; j += 32)
    sum «+=¦-=» tex1Dfetch<float>(x, j)«¦ * (n < 0 ? 1 : -1)»;
  y[threadIdx.x] = sum;
}
template <int N> __global__ void instance(const int* x, int* y) {
  LANE;
  y[b * N + t] = x[b * N + «(t + 1) % N¦(t + 1 & N - 1)»];
}
template <int N> __global__ void instance_twin(const int* x, int* y) {
  LANE;
  y[b * N + t] = x[b * N + «(t + 1) % N¦(t + 1) * (t < N - 1)»];
}

int* of(int n, const int* given = nullptr) {
  int host[512], *device;
  for (int i = 0; i < n; ++i) host[i] = given ? given[i] : rand() % 2001 - 1000;
  cudaMalloc(&device, 4 * n), cudaMemcpy(device, host, 4 * n, cudaMemcpyHostToDevice);
  return device;
}
int main(int count, char**) {
  const int starts[] = {0, 5, 16, 23}, counts[] = {20, 7, 13}, none[] = {0};
  for (auto k : {flag, flag_twin}) k<<<1, 32>>>(of(32), of(32), true);
  int_flag<<<1, 32>>>(of(32), of(32), 1);
  for (auto k : {offsets, offsets_twin}) k<<<3, 256>>>(of(23), of(23), of(4, starts));
  fitted<<<3, 32>>>(of(23), of(23), of(4, starts));
  for (auto k : {lengths, lengths_twin}) k<<<3, 256>>>(of(66), of(66), of(3, counts), 22);
  for (auto k : {zeros, zeros_twin}) k<<<1, 1>>>(of(2), of(1), of(1, none));
  for (auto k : {view, view_twin}) { int* all = of(300); k<<<2, 32>>>(all + 20, all + 200, 50); }
  for (auto k : {mean, mean_twin}) k<<<2, 32>>>(of(50), of(50), 50, 1.0f / 50);
  instance<64><<<3, 64>>>(of(192), of(192));
  instance_twin<64><<<3, 64>>>(of(192), of(192));
  if (count > 1) instance<96><<<1, 96>>>(0, 0), instance_twin<96><<<1, 96>>>(0, 0);

  float values[64];
  for (float& each : values) each = rand() % 100;
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {of(64, (int*)values), cudaCreateChannelDesc<float>(), sizeof values};
  cudaTextureDesc description = {};
  Texture texture;
  cudaCreateTextureObject(&texture, &resource, &description, nullptr);
  one_trip<<<1, 32>>>(texture, (float*)of(32), 32);
  two_trips_twin<<<1, 32>>>(texture, (float*)of(32), 64);
  cudaDeviceSynchronize();
}"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    source = re.sub(
        r"(?m)^([A-Z]+)\((\w+)\)", lambda m: f"__global__ void {m[2]}({PARAMETERS[m[1]]})", SOURCE
    )
    sources = write_pair(tmp_path_factory.mktemp("kept"), source)
    result = ptxscope.diff(*sources, run="{}", estimate=False, cpu=True, search=60)
    return {each.name: each for each in result.kernels}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("flag", "each = 0"),
        ("int_flag", "each = 0"),
        ("offsets", "`starts`"),
        ("lengths", "`lengths`"),
    ],
)
def test_a_flag_is_turned_and_sequences_grow(found, name, words):
    outputs = found[name].outputs
    assert outputs.outcome == "failed" and words in outputs.witness.probe, outputs


@pytest.mark.parametrize("name", ["view", "mean"])
def test_a_size_grows_under_a_view_or_with_its_reciprocal(found, name):
    outputs = found[name].outputs
    assert outputs.outcome == "failed" and outputs.witness.shape["n"] > 4096, outputs


def test_an_instance_gets_the_block_and_buffers_that_its_number_asks_for(found):
    assert [found[f"instance<{n}>"].outputs.outcome for n in (64, 96)] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("fitted", "doubtful-demand"), ("zeros", "doubtful-demand"), ("one_trip", "never-ran")],
)
def test_what_cannot_be_settled_is_a_gap(found, name, kind):
    outputs = found[name].outputs
    assert (outputs.outcome, [each.kind for each in outputs.gaps]) == ("unknown", [kind]), outputs


def test_the_twins_pass(found):
    twins = {name: each for name, each in found.items() if "_twin" in name}
    assert len(twins) == 9 and not [n for n, each in twins.items() if each.code == "identical"]
    for each in twins.values():
        assert (each.outputs.verdict, each.outputs.stricter) == ("same", ()), (
            each.name,
            each.outputs.reason,
        )
