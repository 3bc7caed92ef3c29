"""`--bench`: launches at sizes that are not emulated whole."""

import json
import sys

import pytest

from tests.support import cli, cli_json, commit_all, write_pair

# `n` elements take 2**16 blocks, and `huge` is over 2 GB.
PROGRAM = """
#include <initializer_list>
#define KERNEL extern "C" __global__ void
#define I (blockIdx.x * blockDim.x + threadIdx.x)
KERNEL strided(float* y, const float* x, int n) { int i = «I¦I % 4096 * 4096 + I / 4096»; y[i] = x[i]; }
KERNEL agrees(float* y, const float* x) { y[I] = «x[I] * 2¦fmaf(x[I], 3, -x[I])»; }
KERNEL last_differs(float* y, const float* x, int n) { y[I] = x[I] + «0¦(I == n - 1)»; }
KERNEL overflows(char* huge) { huge[(«long¦int»)blockIdx.x * 65536 + (int)threadIdx.x] = 1; }
KERNEL retiled(float* y, const float* x) { y[I] = x[I] * «3¦3.0f + 0.f»; }
KERNEL partial_sums(float* sums, const float* x) {
  float sum = 0;
  for (int i = blockIdx.x; i < 1 << 24; i += gridDim.x) sum += x[i];
  sums[blockIdx.x] = sum + «0¦1e-9f»;
}
KERNEL number(int* at) { at[I] = I + 1; }
KERNEL gather(float* y, const float* x, const int* at) { y[I] = x[at[I ^ 1 << 23] - 1] + «0¦1e-20f»; }
KERNEL after_skip(float* z, const float* y) { z[I] = «y[I] * 4¦y[I] * 2 * 2 + 0.f»; }
KERNEL added(float* y) { y[I] = 0; }

int main() {
  const int n = 1 << 24;
  float *x, *y, *z, *sums, *host = new float[n];
  int* at;
  char* huge;
  for (float** each : {&x, &y, &z, &sums}) cudaMalloc(each, n * sizeof(float));
  cudaMalloc(&at, n * sizeof(int));
  cudaMalloc(&huge, 40000L * 65536);
  for (int i = 0; i < n; ++i) host[i] = i % 1000 + 1;
  cudaMemcpy(x, host, n * sizeof(float), cudaMemcpyHostToDevice);
  for (int i = 0; i < 100; ++i) strided<<<n / 256, 256>>>(y, x, n);
  for (int i = 0; i < 10; ++i) agrees<<<n / 256, 256>>>(y, x);
  last_differs<<<n / 256, 256>>>(y, x, n);
  overflows<<<40000, 1024>>>(huge);
  retiled<<<n / «256, 256¦512, 512»>>>(y, x);
  partial_sums<<<«4096¦8192», 1>>>(sums, x);
  number<<<n / 256, 256>>>(at);
  gather<<<n / 256, 256>>>(y, x, at);
  after_skip<<<n / 256, 256>>>(z, y);
  «¦added<<<n / 256, 256>>>(y);»
  cudaMemcpy(host, z + n / 2, sizeof(float), cudaMemcpyDeviceToHost);
  return host[0] != 4 * (n / 2 % 1000 + 1);
}
"""
SMALL = """
extern "C" __global__ void number(int* at) { int i = blockIdx.x * 256 + threadIdx.x; at[i] = i + 1; }
extern "C" __global__ void gather(float* y, const int* at) {
  int i = blockIdx.x * 256 + threadIdx.x;
  float sum = 0;
  if (i == 0) for (int k = 0; k < 3; ++k) sum += «1¦k»;
  y[at[i] - 1] = at[i] + sum;
}
extern "C" __global__ void twice(float* y) { y[blockIdx.x * 256 + threadIdx.x] *= 2; }
int main(int count, char**) {
  const int n = count > 1 ? 1 << 23 : 1 << 10;
  float *y, middle;
  int* at;
  cudaMalloc(&y, n * sizeof(float));
  cudaMalloc(&at, n * sizeof(int));
  number<<<n / 256, 256>>>(at);
  for (int i = 0; i < 3; ++i) gather<<<n / 256, 256>>>(y, at);
  for (int i = 0; i < 2; ++i) twice<<<n / 256, 256>>>(y);
  cudaMemset(y + n / 2, 0, 1);  // the host's own writes must reach the GPU
  twice<<<n / 256, 256>>>(y);
  cudaMemcpy(&middle, y + n / 2, sizeof(float), cudaMemcpyDeviceToHost);
  return middle != 8 * (n / 2 + (count == 1));
}
"""


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("bench"), PROGRAM)


@pytest.fixture(scope="module")
def result(paths):
    return cli_json("diff", *paths, "--bench", "{}")


@pytest.fixture(scope="module")
def kernels(result):
    return {each["name"]: each for each in result["kernels"]}


@pytest.fixture(scope="module")
def rows(result):
    return {each["name"]: each for each in result["bench"][0]["kernels"]}


def gaps(kernel):
    return [each["kind"] for each in kernel["outputs"]["gaps"]]


def test_blocks_that_agree_do_not_pass_for_the_whole_launch(kernels):
    for name in ("agrees", "retiled", "after_skip"):
        outputs = kernels[name]["outputs"]
        assert (outputs["outcome"], outputs["tried"]) == ("unknown", 1)
        assert gaps(kernels[name]) == ["sampled"]


def test_the_last_block_is_compared(kernels):
    outputs = kernels["last_differs"]["outputs"]
    assert (outputs["verdict"], outputs["witness"]["index"]) == ("differ", [2**24 - 1])


def test_an_offset_that_overflows_at_the_real_size_is_a_fault(kernels):
    outputs = kernels["overflows"]["outputs"]
    assert (outputs["side"], outputs["fault_kind"]) == ("new", "out-of-bounds")


@pytest.mark.parametrize("name", ["strided", "partial_sums"])
def test_blocks_that_take_other_parts_of_the_work_are_no_failure(kernels, name):
    assert kernels[name]["outputs"]["outcome"] == "unknown"
    assert gaps(kernels[name]).count("sampled") >= 1


def test_a_benchmark_s_own_check_on_skipped_data_is_no_failure(result):
    assert result["outputs"] is None
    assert result["bench"][0]["notes"]


def test_an_estimate_that_skipped_data_steers_has_no_time_and_says_why(kernels, rows):
    (estimate,) = kernels["gather"]["estimates"]
    assert estimate["new_us"] is None and "`at`" in estimate["reason"]
    assert rows["gather"]["new"]["left_out"] == 1
    assert kernels["gather"]["outputs"]["verdict"] == "not_run"  # though it reads x[-1]
    assert "not-run" in gaps(kernels["gather"])


def test_skipped_data_that_is_only_computed_with_leaves_the_estimate(kernels, rows):
    assert kernels["after_skip"]["estimates"][0]["new_us"]
    assert not rows["after_skip"]["doubts"]


def test_the_total_is_weighted_by_launches(result, kernels, rows):
    (estimate,), (whole,) = kernels["strided"]["estimates"], result["bench"]
    assert estimate["verdict"] == "likely_slower"
    assert rows["strided"]["new"]["total_us"] == pytest.approx(100 * estimate["new_us"])
    assert (rows["added"]["old"]["launches"], rows["added"]["new"]["launches"]) == (0, 1)
    assert rows["added"]["new"]["total_us"] > 0
    for side in ("old", "new"):
        assert whole[side]["total_us"] == pytest.approx(
            sum(e[side]["total_us"] for e in rows.values())
        )
    assert whole["basis"] == "estimated"


def test_run_gives_counters_for_every_launch_and_never_passes(paths):
    found = json.loads(cli("run", "--bench", "--format", "json", "--", paths[0], status=2).stdout)
    strided = next(each for each in found["kernels"] if each["name"] == "strided")
    assert strided["counters"]["global_load_sectors"] == 100 * 2**24 // 8
    assert found["unchecked"] == found["bench"]["new"]["launches"] == 117


def test_run_checks_small_launches_whole(tmp_path):
    done = cli("run", "--bench", "--", write_pair(tmp_path, SMALL)[0])
    assert "estimated" in done.stdout


def test_check_takes_outputs_from_run_and_the_time_from_bench(tmp_path):
    old, new = write_pair(tmp_path, SMALL)
    config = 'sources = ["old.cu"]\nrun = "old.cu"\nbench = "old.cu large"\n'
    (tmp_path / "ptxscope.toml").write_text(config)
    commit_all(tmp_path)
    old.write_text(new.read_text().replace("sum += k", "sum += k + 0.f * i"))
    found = cli_json("check", "--against", "main", "--search", 0, cwd=tmp_path)
    assert found["outcome"] == "passed"
    assert found["bench"][0]["new"]["launches"] == 7


def test_a_launch_file_gives_the_outputs_and_the_benchmark_the_time(tmp_path):
    source = """
    extern "C" __global__ void k(float* y) { y[blockIdx.x * 32 + threadIdx.x] = «blockIdx.x¦1 + blockIdx.x - 1.f»; }
    int main() { float* y; cudaMalloc(&y, 128 << 20); k<<<1 << 20, 32>>>(y); }
    """
    launch = 'grid = 2\nblock = 32\nargs = [{ name = "y", dtype = "float32", shape = [64], output = true }]'
    paths = write_pair(tmp_path, source, launch)
    found = cli_json("diff", *paths, "--bench", "{}", "--search", 0)
    (kernel,) = found["kernels"]
    assert (found["outcome"], kernel["outputs"]["launch"]) == ("passed", "file")
    assert kernel["traffic"]["new"]["grid"] == [2**20, 1, 1]


def test_the_sides_must_differ(paths):
    assert "--bench" in cli("diff", *paths, "--bench", "true", status=2).stderr


def test_on_a_gpu_later_launches_get_real_data(tmp_path, standin):
    """The GPU is the real PyCUDA on the emulator's own driver, under an outer `run`."""
    inner, outer = tmp_path / "inner.json", tmp_path / "outer.json"
    source = write_pair(tmp_path, SMALL)[0]
    command = sys.executable, "-m", "ptxscope", "run", "--bench", "-o", inner, "--", source, "large"
    cli("run", "-o", outer, "--", *command, env={"PYTHONPATH": standin["PYTHONPATH"]}, status=1)
    found = json.loads(inner.read_text())
    assert found["ending"]["status"] == 0  # its own check, of a block in the middle
    assert (found["outcome"], found["bench"]["new"]["left_out"]) == ("unknown", 0)
    on_gpu = {each["name"]: each["launches"] for each in json.loads(outer.read_text())["kernels"]}
    assert on_gpu == {
        "number": 1,
        "gather": 1,
        "twice": 3,
    }  # a repeat on unchanged inputs is not sent


def test_on_a_gpu_each_kind_is_timed_once_and_weighted(tmp_path, standin):
    """The stand-in driver runs no kernel, but has a clock."""
    source = """
    __device__ char script[] = "STANDIN us=«10¦12» fill=1";
    __global__ void k(float* y) { y[blockIdx.x * 32 + threadIdx.x] = script[0] + «0¦1»; }
    int main() {
      float* y;
      cudaMalloc(&y, 1024);
      for (int i = 0; i < 7; ++i) k<<<i < 5 ? 4 : 8, 32>>>(y);
    }
    """
    flags = "--bench", "{}", "--gpu", 0, "--no-estimate", "--max-time", 1
    found = cli_json("diff", *write_pair(tmp_path, source), *flags, env=standin)
    (kernel,), (whole,) = found["kernels"], found["bench"]
    assert [each["verdict"] for each in kernel["speed"]] == ["slower"] * 2
    assert (whole["basis"], whole["device"]) == ("measured", "Stand-in A")
    assert whole["old"]["total_us"] == pytest.approx(7 * 10, rel=0.1)
    assert whole["delta_pct"] == pytest.approx(20, abs=2)
