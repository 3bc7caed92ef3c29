"""Launches that are guessed, for kernels that the plainest guess gets wrong."""

import pytest

import ptxscope
from tests.support import cli, cli_json, pair, write_pair

QUICKLY = {"arch": "sm_80", "cpu": True, "estimate": False}
SOURCE = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void vectors(float* y, int2 size, float2 scale) {
  if (I < size.y) y[I] = size.x * scale.«x¦y»;
}
__global__ void keywords(float* y, int from, int blocks) { if (I < blocks) y[I] = from «+¦-» 1; }
__global__ void one_block(float* y) { y[threadIdx.x] += «1¦2»; }
__global__ void «¦__launch_bounds__(256)» bounded(const float* x, float* y) {
  __shared__ float tile[1024];
  tile[threadIdx.x] = x[I];
  __syncthreads();
  y[I] = tile[threadIdx.x ^ «1¦2»];
}
__global__ void mended(const float* x, float* y) {
  __shared__ float tile[128];
  tile[threadIdx.x] = x[I];
  __syncthreads();
  float other = tile[blockDim.x - 1 - threadIdx.x];
  «__syncwarp()¦__syncthreads()»;
  tile[threadIdx.x] = other + 1;
  __syncthreads();
  y[I] = tile[threadIdx.x ^ 1];
}
__global__ void regridded(const float* x, float* y, int n) {
  int i = «I¦blockIdx.x»;
  if (i < n «¦&& threadIdx.x == 0») y[i] = 2 * x[i];
}
__global__ void reblocked(const float* x, float* y, int n) {
  int i = blockIdx.x * «blockDim.x¦256» + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
__global__ void cut_short(const float* x, float* y, int n) { if (I < n «¦- 1») y[I] = x[I]; }
__global__ void long_strides(const float* x, float* y, int n) {
  for (int i = I; i < n; i += «1¦2» * gridDim.x * blockDim.x) y[i] = x[i];
}
__global__ void widened(const float* x, float* y, int rows, int cols, int bias) {
  if (I >= rows) return;
  const float* row = x + I * cols;
  «float2 pair = {row[0], row[1]}¦float2 pair = *(const float2*)row»;
  y[I] = pair.x - pair.y + bias;
}
__global__ void askew(const float* x, float* y, int n) {
  const float* from = x + 2 * I + 1;
  if (I >= n) return;
  «float2 pair = {from[0], from[1]}¦float2 pair = *(const float2*)from»;
  y[I] = pair.x - pair.y;
}
__global__ void hopeless(float** rows) { rows[0][threadIdx.x] = «1¦2»; }
struct Job { const float* x; float* y; int n; float bias; char unused[16]; };
__global__ void ranked(Job job) {
  int rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int i = rank + blockIdx.x * blockDim.x;
  if (i < job.n) job.y[i] = job.x[i] «+¦-» job.bias * (blockDim.x / 32);
}
__global__ void tiles(float* out, const float* in, int width, int height) {
  __shared__ float tile[32][33];
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8)
    if (x < width && y + j < height) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * width + x];
  __syncthreads();
  x = blockIdx.«y¦x» * 32 + threadIdx.x, y = blockIdx.«x¦y» * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8)
    if (x < height && y + j < width) out[(y + j) * height + x] = tile[threadIdx.x][threadIdx.y + j];
}
__global__ void strided(const float* in, float* out, int n) {
  float v = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) v «+=¦=» in[i];
  atomicAdd(out, v);
}
__global__ void halo(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = in[i] + in[i + «2¦3»];
}
__device__ float weights[4];
__global__ void table(float* y) { y[blockIdx.x * blockDim.x + threadIdx.x] *= weights[«0¦1»]; }
"""


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("guesses"), SOURCE)


@pytest.fixture(scope="module")
def outputs(paths):
    return lambda name: ptxscope.diff(*paths, **QUICKLY, kernel=name, search=0).kernels[0].outputs


@pytest.mark.parametrize("name", ["vectors", "keywords", "one_block", "bounded"])
def test_a_launch_is_found_that_shows_the_edit(outputs, name):
    found = outputs(name)
    assert (found.verdict, found.launch) == ("differ", "guessed")


def test_a_wider_load_is_not_accused_for_an_odd_size_that_was_only_guessed(outputs):
    found = outputs("widened")
    assert (found.verdict, found.stricter) == ("same", ("cols % 2 == 0",))
    assert outputs("askew").fault_kind == "misaligned"  # at every size


def test_a_race_that_the_edit_removes_is_not_guessed_away(outputs):
    found = outputs("mended")
    assert (found.verdict, found.side, found.fault_kind) == ("fault", "old", "race")


@pytest.mark.parametrize(("name", "words"), [("regridded", "grid = ["), ("reblocked", "[256]")])
def test_a_kernel_that_is_right_under_its_own_launch_is_not_accused(outputs, name, words):
    found = outputs(name)
    assert found.verdict == "not_run" and words in found.reason


@pytest.mark.parametrize("name", ["cut_short", "long_strides"])
def test_work_that_is_left_out_is_not_blamed_on_the_grid(outputs, name):
    assert outputs(name).verdict == "differ"


def test_a_guess_fills_a_struct_and_ranks_threads_in_a_flat_block(outputs):
    found = outputs("ranked")
    assert (found.verdict, found.witness.buffer) == ("differ", "job.y")


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("tiles", "fault"), ("strided", "differ"), ("halo", "fault"), ("table", "differ")],
)
def test_a_guess_spans_tiles_repeats_loops_and_fills_tables(outputs, name, verdict):
    assert outputs(name).verdict == verdict


def test_no_guess_is_kept_that_the_old_kernel_fails_under(paths):
    (kernel,) = ptxscope.diff(*paths, **QUICKLY, kernel="hopeless").kernels
    assert (kernel.outputs.verdict, kernel.outputs.launch) == ("not_run", None)
    (gap,) = kernel.outputs.gaps
    assert (
        "ptxscope init" in gap.remedy and "out-of-bounds" in gap.message and len(gap.message) < 100
    )


def test_the_draft_for_a_kernel_of_one_block_runs(paths, tmp_path):
    launch = tmp_path / "one.toml"
    cli("init", paths[0], "--kernel", "one_block", "--arch", "sm_80", "-o", launch)
    (kernel,) = ptxscope.diff(*paths, **QUICKLY, kernel="one_block", launch=launch).kernels
    assert (kernel.outputs.verdict, kernel.outputs.launch) == ("differ", "file")


def test_a_guess_finds_the_softmax_bug_but_trips_no_gate(tmp_path):
    text = pair("softmax")[0].read_text().replace("-INFINITY", "«-INFINITY¦0.0f»")
    paths = write_pair(tmp_path, text)
    outputs = cli_json("diff", *paths, "--no-estimate", "--fail-on", "outputs", status=2)[
        "kernels"
    ][0]["outputs"]
    assert (outputs["verdict"], outputs["launch"], outputs["witness"]["shape"]["cols"]) == (
        "differ",
        "guessed",
        100,
    )
    assert (
        'guessed launch: grid = ["blocks"]; block = [128]'
        in cli("diff", *paths, "--no-estimate").stdout
    )
    cli("init", paths[0], "-o", tmp_path / "launch.toml")
    cli("diff", *paths, "--cpu", "--no-estimate", "--fail-on", "outputs", status=1)
