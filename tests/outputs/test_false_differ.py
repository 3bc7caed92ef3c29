"""Right rewrites that a careless search or judge would blame, and what it reports of them."""

import dataclasses
import re

import pytest

import ptxscope
from ptxscope.launch.buffers import Buffer
from ptxscope.outputs.search.contents import HARSH
from tests.support import CORPUS, write_pair

SOURCE = """
#include <cuda_fp16.h>
#define EACH int i = blockIdx.x * 64 + threadIdx.x; if (i >= n) return;
#define KERNEL(name, In, Out) __global__ void name(const In* x, Out* y, unsigned n)
#define STRIDED for (long i = blockIdx.x * 64 + threadIdx.x; i < n; i += gridDim.x * 64)
#define CHUNKED long per = (n + gridDim.x * 64l - 1) / (gridDim.x * 64) * 64; \\
  for (long i = blockIdx.x * per + threadIdx.x; i < n && i < (blockIdx.x + 1) * per; i += 64)

KERNEL(chunks, float, float) { «STRIDED¦CHUNKED» y[i] = x[i]; }
KERNEL(chunk_sums, float, float) { float s = 0; «STRIDED¦CHUNKED» s += x[i] * x[i]; atomicAdd(y, s); }
KERNEL(exact_sum, float, float) { EACH y[i] = «(x[i] + x[0]) + x[n - 1]¦x[i] + (x[0] + x[n - 1])»; }
KERNEL(flattened, float, float) { EACH y[i] = «fmaxf(x[i], 0)¦x[i] > 0 ? x[i] : 0»; }
KERNEL(narrowed, «long¦int», float) { EACH y[i] = x[i] % 7; }
KERNEL(bins, half, float) {
  __shared__ float table[64];
  table[threadIdx.x] = 1;
  __syncthreads();
  EACH int bin = float(x[i]) * 64;
  y[i] = table[«min(63, bin)¦bin»];
}
KERNEL(bytes, float, unsigned char) { EACH y[i] = «¦1 + »i % 255; }
KERNEL(unused_name, float, float) { EACH y[i] = «x[i] * 3¦x[i] + 2 * x[i]»; }
KERNEL(mended, float, float) { EACH y[i] = «logf(9 - x[i])¦logf(fabsf(9 - x[i]))»; }
KERNEL(widened, float, «short¦int») { EACH if (i % 2) y[i] = i % 100; }
KERNEL(drifts, float, float) { EACH y[i] = x[i] * («1¦1 + (n == 100 ? 1.2e-6f : 1e-7f)»); }

KERNEL(in_a_range, float, float) { EACH y[i] = «x[i]¦x[i] > 45 && x[i] == x[(i + 1) % n] ? 0 : x[i]»; }
KERNEL(unstable, float, float) { EACH y[i] = sqrtf(fmaf(x[i], x[i], 0) - __fmul_rn(x[i], x[i])) + «1¦2»; }
"""
FLOATS = 'dtype = "float32", shape = "n"'
INTEGERS = 'dtype = "int%d", shape = "n", output = true'
CAPPED = 'grid = "min(cdiv(n, 64), 8)"\ntime = [{ n = 1000 }, { n = 30000000 }]'


def args(x=FLOATS, y=f"{FLOATS}, output = true"):
    return f'args = [{{ name = "x", {x} }}, {{ name = "y", {y} }}, {{ dtype = "uint32", value = "n" }}]\n'


REWRITES = {
    "chunks": args() + CAPPED,
    "chunk_sums": args(y='dtype = "float32", shape = 1, fill = "zeros"') + CAPPED,
    "exact_sum": args(f'{FLOATS}, fill = "integers"') + "rtol = 0",
    "flattened": args('dtype = "float32", shape = ["n / 4", 4]') + "new." + args(),
    "narrowed": args('dtype = "int64", shape = "n"')
    + "new."
    + args('dtype = "int32", shape = "n"'),
    "bins": args('dtype = "float16", shape = "n", fill = "uniform"') + "check = [{ n = 20000 }]",
    "bytes": args(y='dtype = "uint8", shape = "n", output = true, atol = 1'),
    "unused_name": args() + "check = [{ n = 256, k = 1 }, { n = 100 }]",
    "mended": args(y=f'{FLOATS}, output = true, compare = "sorted"'),
    "widened": args(y=INTEGERS % 16) + "new." + args(y=INTEGERS % 32),
    "drifts": args(),
}
WRONG = {"in_a_range": args(f"{FLOATS}, low = 40, high = 50"), "unstable": args()}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    launch = 'grid = "cdiv(n, 64)"\nblock = 64\ncheck = [{ n = 256 }, { n = 100 }]\n'
    for name, keys in (REWRITES | WRONG).items():
        launch += f'[[kernels]]\nkernel = "{name}"\n{keys}\n'
    paths = write_pair(tmp_path_factory.mktemp("differ"), SOURCE, launch)
    result = ptxscope.diff(*paths, arch="sm_80", cpu=True, estimate=False, search=40)
    return {each.name: each.outputs for each in result.kernels}


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_is_the_same(outputs, name):
    assert outputs[name].verdict == "same" and outputs[name].tried > 2, outputs[name]


def test_the_largest_error_is_that_of_any_shape(outputs):
    assert float(outputs["drifts"].reason.split()[4].rstrip(",")) > 1.2e-6


def test_unwritten_elements_of_two_types_are_no_error(outputs):
    assert outputs["widened"].reason.startswith("off by at most 0,")


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int64", 0, 2**63 - 1),
        ("int64", 2**62, 2**62 + 99),
        ("uint64", 1, 2**64 - 1),
        ("int8", -5, 5),
    ],
)
def test_harsh_integers_keep_to_their_range(dtype, low, high):
    plain = Buffer("x", dtype, (500,), "integers", low, high + 1, limits=(low, high))
    for kind in HARSH:
        for pattern in kind.patterns_for([plain]).values():
            values = dataclasses.replace(plain, pattern=pattern).initial(0).tolist()
            assert low <= min(values) <= max(values) <= high, kind.words


def test_the_value_that_is_blamed_is_one_that_was_run(outputs):
    witness = outputs["in_a_range"].witness
    assert float(witness.probe.removeprefix("x = ")) == pytest.approx(witness.old)


def test_noise_that_reaches_nan_does_not_excuse_any_difference(outputs):
    found = outputs["unstable"]
    assert found.verdict == "not_run" and "rounding alone can make NaN" in found.reason


def test_triton_s_replicas_of_a_sum_may_round_apart(tmp_path):
    source = (CORPUS / "triton_flash_attention/correct.py").read_text()
    launch = (CORPUS / "triton_flash_attention/launch.toml").read_text()
    launch = re.sub(r'name = "[qk]",', r'\g<0> fill = "uniform", low = -100, high = 100,', launch)
    launch = launch.replace("M = 5", "M = 200")
    pair = write_pair(tmp_path, source, launch, ".py")
    assert ptxscope.diff(*pair, estimate=False).outcome == "passed"
