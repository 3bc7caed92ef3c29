import re

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import ptxscope
from ptxscope.emulator.runs import Budget
from tests.emulator.running import compiled, launch, results
from tests.support import KERNELS, cli, cli_json, pair, write_pair

FAULTS, TENSOR = ((KERNELS / name).read_text() for name in ("faults.cu", "tensor.cu"))
CASES = {name: rest for *rest, name in re.findall(r"// ([\w ]+): (.*)\nKERNEL\((\w+)\)", FAULTS)}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    arrays = np.arange(128, dtype=np.int32), ("int32", 128)
    run = launch(compiled(FAULTS)[name], *arrays, grid=2, block=64, budget=Budget(10**7)).run
    kind, words = CASES[name]
    if kind == "values":
        assert (run.fault, run.skipped) == (None, None)
        assert run.buffers["b"][: len(words.split())].tolist() == list(map(int, words.split()))
    elif kind == "fault":
        assert words in (run.fault or run.skipped or "no fault")
        assert run.place["source"].startswith(f"KERNEL({name})")
    else:
        assert words in (run.skipped or run.fault or "it ran")


def test_the_memory_budget():
    arrays = ("int32", 2**20), ("int32", 64)
    run = launch(compiled(FAULTS)["one_value"], *arrays, budget=Budget(megabytes=2)).run
    assert "--max-memory" in run.skipped


@pytest.mark.parametrize("name", ["16, 16, 16>", "8, 32, 16>", "32, 8, 16>", "16, 16, 8>"])
def test_wmma(name):
    kernel = next(kernel for full, kernel in compiled(TENSOR).items() if full.endswith(name))
    m, n, k = map(int, re.findall(r"\d+", name))
    dtype = np.float32 if k == 8 else ml_dtypes.bfloat16 if m == 32 else np.float16
    a, b, c = (
        np.random.default_rng(x).integers(-9, 9, s) / 4
        for x, s in enumerate([(m, k), (n, k), (m, n)])
    )
    done = launch(kernel, a.astype(dtype), b.astype(dtype), c.astype(np.float32))
    assert np.array_equal(done.run.buffers["c"], 2 * (a @ b.T + c))
    assert max(done.work.flops.values()) == 2 * m * n * k


@pytest.mark.parametrize(
    ("name", "dtype"), [("__half2", np.float16), ("__nv_bfloat162", ml_dtypes.bfloat16)]
)
def test_packed_pairs(name, dtype):
    x = np.random.default_rng(0).standard_normal((32, 2)).astype(dtype)
    _, y = results(compiled(TENSOR)[f"packed<{name}>"], x, x)
    wide = x.astype(np.float64)
    assert np.array_equal(y, np.maximum(wide * wide + wide[:, ::-1], -wide).astype(dtype))


def test_the_math_library():
    x = np.random.default_rng(0).standard_normal(256).astype(np.float32)
    _, y = results(compiled(TENSOR)["library"], x, x, block=256)
    w, huge = x.astype(np.float64), (x * np.float32(1e6)).astype(np.float64)
    expected = (
        np.sin(huge)
        + scipy.special.erf(w)
        + np.abs(w) ** 1.5
        + np.tanh(w)
        + np.exp(w) * np.cos(3 * w)
    )
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=2e-6)


def test_cubs_block_reduce_scan_and_radix_sort():
    keys = np.random.default_rng(0).integers(-(10**6), 10**6, (3, 512), np.int32)
    outputs = ("int32", 3), ("int32", keys.size), ("int32", keys.size)
    _, total, prefix, ordered = results(
        compiled(TENSOR)["block_algorithms"], keys, *outputs, grid=3, block=128
    )
    assert np.array_equal(total, keys.sum(axis=1))
    assert np.array_equal(prefix, keys.cumsum(axis=1).ravel())
    assert np.array_equal(ordered, np.sort(keys).ravel())


DOT = """import triton
import triton.language as tl
@triton.jit
def dot(a, b, c, K, T: tl.constexpr):
    at = tl.arange(0, T)
    acc = tl.zeros((T, T), tl.float32)
    for k in range(0, K, T):
        x = tl.load(a + at[:, None] * K + k + at[None, :])
        w = tl.load(b + (k + at[:, None]) * T + at[None, :])
        acc «+=¦-=» tl.dot(x, w)
    tl.store(c + at[:, None] * T + at[None, :], acc)
"""
DOT_LAUNCH = """grid = [1]
num_warps = 4
args = [
  { name = "a", dtype = "TYPE", shape = [64, 192], fill = "integers", low = -8, high = 8 },
  { name = "b", dtype = "TYPE", shape = [192, 64], fill = "integers", low = -8, high = 8 },
  { name = "c", dtype = "float32", shape = [64, 64], output = true },
  { name = "K", dtype = "int32", value = 192 },
  { name = "T", value = 64, constexpr = true },
]"""


@pytest.mark.parametrize(
    ("dtype", "arch"), [("float16", "sm_80"), ("bfloat16", "sm_120"), ("float32", "sm_86")]
)
def test_tritons_dot_with_cp_async_ldmatrix_and_mma(tmp_path, dtype, arch):
    paths = write_pair(tmp_path, DOT, DOT_LAUNCH.replace("TYPE", dtype), ".py")
    (kernel,) = ptxscope.diff(
        *paths, arch=arch, cpu=True, show="ptx", save_witness=tmp_path / "w.npz"
    ).kernels
    text = " ".join(row.old or "" for row in kernel.listings["ptx"])
    assert all(word in text for word in ("cp.async", "ldmatrix", "mma.sync"))
    assert kernel.outputs.verdict == "differ", kernel.outputs
    saved = np.load(tmp_path / "w.npz")
    assert np.array_equal(
        saved["old_c"], saved["input_a"].astype(float) @ saved["input_b"].astype(float)
    )
    assert np.array_equal(saved["new_c"], -saved["old_c"])


def test_counts_equal_those_worked_out_by_hand():
    (saxpy,) = ptxscope.diff(*pair("control_comment"), cpu=True, arch="sm_80").kernels
    work = saxpy.executed.old
    assert (work.flops, work.bytes_requested, work.bytes_distinct) == (
        {"f32": 2048},
        12 * 1024,
        12 * 1024,
    )
    assert [line.line for line in work.lines if line.flops] == [4]
    (matmul,) = ptxscope.diff(*pair("matmul"), cpu=True, arch="sm_80").kernels
    work, (m, k, n) = matmul.executed.old, (7, 16, 15)
    assert work.flops == {"f32": 2 * m * n * k}
    assert (work.bytes_requested, work.bytes_distinct) == (
        4 * m * n * (2 * k + 1),
        4 * (m * k + k * n + m * n),
    )
    assert matmul.delta["executed_flops"] == matmul.executed.lines[0].flops < 0


def test_a_guess_finds_the_softmax_bug_but_trips_no_gate(tmp_path):
    text = pair("softmax")[0].read_text().replace("-INFINITY", "«-INFINITY¦0.0f»")
    paths = write_pair(tmp_path, text)
    outputs = cli_json("diff", *paths, "--fail-on", "outputs", status=2)["kernels"][0]["outputs"]
    assert (outputs["verdict"], outputs["launch"], outputs["witness"]["shape"]["cols"]) == (
        "differ",
        "guessed",
        100,
    )
    assert 'guessed launch: grid = ["blocks"]; block = [128]' in cli("diff", *paths).stdout
    cli("init", paths[0], "-o", tmp_path / "launch.toml")
    cli("diff", *paths, "--cpu", "--fail-on", "outputs", status=1)


def test_a_guess_fills_a_struct_and_ranks_threads_in_a_flat_block(tmp_path):
    source = """#include <cooperative_groups.h>
struct Job { const float* x; float* y; int n; float bias; char unused[16]; };
__global__ void k(Job job) {
  int i = cooperative_groups::this_thread_block().thread_rank() + blockIdx.x * blockDim.x;
  if (i < job.n) job.y[i] = job.x[i] «+¦-» job.bias * (blockDim.x / 32);
}"""
    outputs = ptxscope.diff(*write_pair(tmp_path, source), cpu=True).kernels[0].outputs
    assert (outputs.verdict, outputs.witness.buffer) == ("differ", "job.job_8")


def test_no_guess_is_kept_that_the_old_kernel_fails_under(tmp_path):
    paths = write_pair(
        tmp_path, "__global__ void k(float** rows) { rows[0][threadIdx.x] = «1¦2»; }"
    )
    (kernel,) = ptxscope.diff(*paths).kernels
    assert (kernel.outputs.verdict, kernel.outputs.launch) == ("not_run", None)
    assert any("ptxscope init" in note for note in kernel.notes)


def test_a_guarded_instruction_leaves_the_other_threads_registers_alone():
    source = """__global__ void k(short* x, short* y) {
  short v;
  asm volatile("{.reg .pred p; setp.lt.u32 p, %2, 5; mov.b16 %0, 7; @p ld.global.b16 %0, [%1]; @!p add.s16 %0, %0, 1;}"
               : "=h"(v) : "l"(x + threadIdx.x), "r"(threadIdx.x));
  y[threadIdx.x] = v;
}"""
    x = np.arange(100, 132, dtype=np.int16)
    _, y = results(compiled(source)["k"], x, ("int16", 32))
    assert np.array_equal(y, np.where(np.arange(32) < 5, x, 8))


HARD_TO_GUESS = """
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


def test_a_guess_spans_tiles_repeats_loops_and_fills_tables(tmp_path):
    kernels = ptxscope.diff(*write_pair(tmp_path, HARD_TO_GUESS), cpu=True).kernels
    assert {k.name: k.outputs.verdict for k in kernels} == {
        "tiles": "fault",
        "strided": "differ",
        "halo": "fault",
        "table": "differ",
    }


def test_mixed_precision_sums():
    source = """__global__ void k(unsigned short* x, float* y) {
  float a = 0.3f;
  asm("sub.rn.f32.bf16 %0, %1, %0; fma.rn.f32.bf16 %0, %1, %1, %0;" : "+f"(a) : "h"(x[threadIdx.x]));
  y[threadIdx.x] = a;
}"""
    x = np.linspace(-3, 3, 32).astype(ml_dtypes.bfloat16)
    _, y = results(compiled(source, arch="sm_100")["k"], x, ("float32", 32))
    wide = x.astype(np.float32)
    assert np.array_equal(y, wide * wide + (wide - np.float32(0.3)))


def test_a_structs_padding_can_be_excused(tmp_path):
    source = """struct __align__(8) Pair { float v; short i; };
__global__ void k(Pair* y) {
  __shared__ Pair s[32];
  s[threadIdx.x].v = 1, s[threadIdx.x].i = «2¦3»;
  __syncthreads();
  y[threadIdx.x] = s[31 - threadIdx.x];
}"""
    for padded, words in (("false", "`padded = true`"), ("true", "32 of 64 values")):
        launch = f'grid = 1\nblock = 32\nargs = [{{ dtype = "int32", shape = 64, output = true, padded = {padded} }}]'
        assert words in cli("diff", *write_pair(tmp_path, source, launch), "--cpu").stdout
