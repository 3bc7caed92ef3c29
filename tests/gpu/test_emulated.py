"""The GPU runner with real kernels: the real PyCUDA, on the emulator's driver.

Timing needs a kernel that waits for the host, and a clock, so its tests use the stand-in.
"""

import json
import sys

import pytest

from tests.support import cli, nvcc, write_pair

SOURCE = """
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>
namespace cg = cooperative_groups;
struct Bias { char on; double amount; const float* table; };
__constant__ float gain[2];
#define KERNEL extern "C" __global__ void
#define Y y[blockIdx.x * 32 + threadIdx.x]
KERNEL arguments(float* y, char tag, half h, Bias bias, int n) {
  Y = «0¦1» + tag + float(h) + bias.on * bias.amount + bias.table[3] + gain[1] * n;
}
KERNEL agrees(float* y) { Y = «threadIdx.x * 2.f¦threadIdx.x << 1»; }
KERNEL overruns(float* y) { y[blockIdx.x * 32 + threadIdx.x + «0¦1»] = 1; }
KERNEL idle(float* y) { if (threadIdx.x > «40¦50») Y = 1; }
KERNEL syncs(float* y) { Y = 1; cg::this_grid().sync(); Y += «0¦1»; }
KERNEL ranked(float* y) { Y = cg::this_cluster().num_blocks() + «0¦1»; }
KERNEL __cluster_dims__(16) compiled_in(float* y) { Y = cg::this_cluster().num_blocks() + «0¦1»; }
KERNEL __cluster_dims__() explicit_cluster(float* y) { Y = cg::this_cluster().num_blocks() + «0¦1»; }

__device__ float corner(const CUtensorMap* map) {
  __shared__ alignas(128) float tile[4][8];
  __shared__ alignas(8) long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), on = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;"
               "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%1], [%2, {8, 4}], [%0];"
               "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }"
               :: "r"(on), "r"(to), "l"(map) : "memory");
  return tile[3][7];
}
KERNEL by_value(float* y, const __grid_constant__ CUtensorMap x) { *y = corner(&x) + «0¦1»; }
KERNEL by_pointer(float* y, const CUtensorMap* x) { *y = corner(x) + «0¦1»; }
"""
OUTPUT = '{ name = "y", dtype = "float32", shape = [512], output = true }'
PLAIN = f"grid = 16\nblock = 32\nshared_bytes = 60000\nargs = [{OUTPUT}]\n"
ARGUMENTS = """, { name = "tag", dtype = "int8", value = -2 },
  { name = "h", dtype = "float16", value = 1.5 },
  { name = "bias", fields = [
    { name = "on", dtype = "bool", value = true },
    { name = "amount", dtype = "float64", value = 0.125 },
    { name = "table", dtype = "float32", shape = [4], fill = 7 },
  ] },
  { name = "n", dtype = "int32", value = 64 }]
globals = { gain = { dtype = "float32", value = [0.5, 2] } }
"""
MAPPED = """grid = 1
block = 1
args = [
  { name = "y", dtype = "float32", shape = [1], output = true },
  { name = "x", dtype = "float32", shape = [8, 16], fill = 5, tensor_map = { box = [4, 8] } },
]
"""
# For each kernel: its launch, and what its old side writes if the two differ.
CASES = {
    "arguments": (PLAIN.removesuffix("]\n") + ARGUMENTS, -2 + 1.5 + 0.125 + 7 + 2 * 64),
    "syncs": (PLAIN, 1),
    "ranked": (PLAIN + "cluster = [4]", 4),
    "compiled_in": (PLAIN, 16),
    "explicit_cluster": (PLAIN + "cluster = [2]", 2),
    "by_value": (MAPPED, 5),
    "by_pointer": (MAPPED, 5),
    "agrees": (PLAIN, None),
    "overruns": (PLAIN, None),
    "idle": (PLAIN, None),
}
GPU = "H100 SXM5 (emulated)"


@pytest.fixture(scope="module")
def review(tmp_path_factory, standin):
    """Each kernel's `outputs` from the GPU runner, and what the emulator saw of that."""
    folder = tmp_path_factory.mktemp("emulated")
    launches = "".join(f'[[kernels]]\nkernel = "{n}"\n{text}\n' for n, (text, _) in CASES.items())
    # A review runs no cubin on the CPU, so every result is the runner's.
    paths = [each.with_suffix(".cubin") for each in write_pair(folder, SOURCE, launches)]
    for path in paths:
        nvcc("-cubin", "-arch=sm_90", "-lineinfo", path.with_suffix(".cu"), "-o", path)
    inner, outer = folder / "diff.json", folder / "run.json"
    flags = (
        "--gpu",
        0,
        "--search",
        0,
        "--no-estimate",
        "--launch",
        folder / "launch.toml",
        "-o",
        inner,
    )
    command = sys.executable, "-m", "ptxscope", "diff", *paths, *flags
    env = {"PYTHONPATH": standin["PYTHONPATH"]}
    cli("run", "--device", "h100-sxm5", "-o", outer, "--", *command, env=env)
    kernels = json.loads(inner.read_text())["kernels"]
    return {each["name"]: each["outputs"] for each in kernels}, json.loads(outer.read_text())


@pytest.mark.parametrize("name", [name for name, (_, old) in CASES.items() if old])
def test_each_kind_of_launch_and_argument_reaches_the_kernel(review, name):
    outputs, old = review[0][name], CASES[name][1]
    assert (outputs["verdict"], outputs["device"]) == ("differ", GPU)
    assert (outputs["witness"]["old"], outputs["witness"]["new"]) == (old, old + 1)


def test_agreement_on_a_gpu_alone_leaves_a_gap(review):
    agrees, idle = review[0]["agrees"], review[0]["idle"]
    assert ([each["kind"] for each in agrees["gaps"]], agrees["inputs"]) == (["not-run"], {GPU: 1})
    assert "no-result" in {each["kind"] for each in idle["gaps"]}


def test_a_store_past_the_end_is_a_fault(review):
    outputs = review[0]["overruns"]
    assert (outputs["verdict"], outputs["side"]) == ("fault", "new")
    assert "element 512 of `y`" in outputs["reason"]


def test_the_runner_s_own_calls_have_no_fault_and_it_launches_every_kernel(review):
    assert review[1]["outcome"] == "passed"
    assert {each["name"] for each in review[1]["kernels"]} >= CASES.keys()
