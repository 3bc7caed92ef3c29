"""Kernels that are checked against a NumPy function."""

import numpy as np
import pytest

import ptxscope
from ptxscope.errors import PtxscopeError
from tests.support import cli, cli_json, write_pair

SOURCE = """
#include <cuda_fp16.h>
__global__ void sums(const float* x, float* total, int* most, float scale, int cols) {
  const float* row = x + blockIdx.x * cols;
  float sum = 0;
  int best = 0;
  for (int c = 0; c < cols «¦- 1»; c++) {
    sum += row[c];
    if (row[c] > row[best]) best = c;
  }
  total[blockIdx.x] = scale * sum, most[blockIdx.x] = best;
}
struct Step { float* x; float by; };
__global__ void shift(Step step) { step.x[threadIdx.x «¦+ 1»] += step.by; }
__global__ void softplus(const float* x, float* y) {
  float v = x[threadIdx.x];
  y[threadIdx.x] = «v > 20 ? v : ¦»log1pf(expf(v));
}
__global__ void spread(const float* x, float* y) {
  float sum = 0, squares = 0;
  for (int i = 0; i < 8; i++) sum += x[i];
  for (int i = 0; i < 8; i++) squares += «(x[i] - sum / 8) * (x[i] - sum / 8)¦x[i] * x[i] - sum * sum / 64»;
  y[threadIdx.x] = squares / 8;
}
__global__ void running(const float* x, float* y) {
  «float¦__half» sum = 0;
  for (int i = 0; i <= threadIdx.x; i++) sum += x[i];
  y[threadIdx.x] = sum;
}
__global__ void twice(const float* x, float* y, int n) {
  «int¦short» i = blockIdx.x * 256 + threadIdx.x;
  if (blockIdx.x * 256 + threadIdx.x < n) y[blockIdx.x * 256 + threadIdx.x] = 2 * x[i];
}
__global__ void unit(const float* x, float* y) {
  float sum = 0;
  for (int i = 0; i < 8; i++) sum += x[i] * x[i];
  y[threadIdx.x] = x[threadIdx.x] / sqrtf(sum + 1e-5f);
}
"""
ROW = """grid = 1
block = 8
args = [{ dtype = "float32", shape = 8 }, { dtype = "float32", shape = 8, output = true }]
"""
SUMS = """kernel = "sums"
grid = "rows"
block = 1
args = [
  { name = "x", dtype = "float32", shape = ["rows", "cols"] },
  { name = "total", dtype = "float32", shape = ["rows"], output = true },
  { name = "most", dtype = "int32", shape = ["rows"], output = true },
  { dtype = "float32", value = 0.1 },
  { dtype = "int32", value = "cols" },
]
check = [{ rows = 3, cols = 20 }]
"""
SHIFT = """kernel = "shift"
grid = 1
block = 8
args = [{ name = "step", fields = [
  { name = "x", dtype = "float32", shape = 8 }, { name = "by", dtype = "float32", value = 2 },
] }]
"""
FUNCTIONS = """import sys
import numpy as np

def whole(x, scale):
    assert x.dtype == np.float64
    print("chatter")
    return scale * x.sum(1), x.argmax(1)

def short(x, scale, cols, drop=1):
    return whole(x[:, : cols - drop], scale)

def other(**named):
    return {"total": named["x"].sum(1)}

def partial(x):
    return {"most": np.zeros(3) + x.argmax(1)}

def shift(step):
    return step.x + step.by

def softplus(x): return np.logaddexp(x, 0)
def spread(x): return np.full(8, x.var())
def running(x): return x.cumsum()
def twice(x): return 2 * x
def unit(x): return x / np.sqrt((x * x).sum() + 1e-5)

def raises(x): return x[99]
def exits(x): sys.exit(0)
def transposed(x): return {"x": x.T}
def misshapen(x): return x.sum(0), x.argmax(1)
def too_few(x): return x.sum(1)
def misnamed(x): return {"totals": x.sum(1)}
def unknown(y): return y
def silent(x): pass
def wordy(x): return {"total": "three"}
def fractions(x): return {"most": x.sum(1)}
"""


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("référence")
    (folder / "ref.py").write_text(FUNCTIONS)
    (folder / "broken.py").write_text("import no_such_package")
    return write_pair(folder, SOURCE)


def launch_with(paths, reference, text=SUMS):
    path = paths[0].with_name("given.toml")
    path.write_text(f'reference = "{reference}"\n{text}')
    return path


@pytest.mark.parametrize(
    ("function", "new", "right"),
    [("whole", 1, "old"), ("short", 1, "new"), ("other", 1, "neither"), ("whole", 0, "both")],
)
def test_diff_says_which_side_is_right(paths, function, new, right):
    launch = launch_with(paths, f"ref.py::{function}")
    (kernel,) = ptxscope.diff(
        paths[0], paths[new], launch=launch, kernel="sums", cpu=True, estimate=False
    ).kernels
    assert (kernel.outputs.verdict, kernel.outputs.right) == ("differ" if new else "same", right)


def test_the_report_names_the_right_side_and_the_wrong_value(paths):
    said = cli(
        "diff", *paths, "--cpu", "--no-estimate", "--launch", launch_with(paths, "ref.py::whole")
    ).stdout
    assert "the old side is right" in " ".join(said.split())
    assert "the new side and the reference: rows=3 cols=20: total[" in said


def test_inspect_gates_on_the_reference_and_saves_the_witness(paths, tmp_path):
    launch = launch_with(paths, "ref.py::whole")
    flags = "--launch", launch, "--kernel", "sums", "--fail-on", "outputs"
    assert cli_json("inspect", paths[0], *flags)["kernels"][0]["outputs"]["verdict"] == "same"
    saved = tmp_path / "witness.npz"
    (kernel,) = cli_json("inspect", paths[1], *flags, "--save-witness", saved, status=1)["kernels"]
    witness = kernel["outputs"]["witness"]
    row = np.load(saved)["input_x"][witness["index"][0]]
    assert witness["old"] == pytest.approx(0.1 * row.sum(), abs=1e-5)
    assert witness["new"] == pytest.approx(0.1 * row[:-1].sum(), abs=1e-5)


def test_a_searched_input_is_put_to_the_reference(paths):
    launch = launch_with(paths, "ref.py::softplus", ROW)
    given = {"launch": launch, "kernel": "softplus"}
    found = ptxscope.diff(*paths, cpu=True, estimate=False, **given).kernels[0].outputs
    assert found.witness.probe and found.right == "old"
    good, bad = (ptxscope.inspect(path, **given).kernels[0].outputs for path in paths)
    assert good.verdict == "same" and good.tried > 1
    assert (bad.verdict, bad.witness.new) == ("differ", "inf")
    assert ptxscope.inspect(paths[1], search=0, **given).kernels[0].outputs.verdict == "same"


def test_an_overflow_that_the_reference_shares_in_single_precision_is_no_bug(paths):
    launch = launch_with(paths, "ref.py::unit", ROW)
    found = ptxscope.inspect(paths[0], launch=launch, kernel="unit").kernels[0].outputs
    assert found.verdict == "same" and found.tried > 1


@pytest.mark.parametrize(("name", "is_searched"), [("running", False), ("spread", True)])
def test_a_kernel_s_own_noise_does_not_excuse_it(paths, name, is_searched):
    launch = launch_with(paths, f"ref.py::{name}", ROW)
    good, bad = (ptxscope.inspect(p, launch=launch, kernel=name).kernels[0].outputs for p in paths)
    assert (good.verdict, bad.verdict, bool(bad.witness.probe)) == ("same", "differ", is_searched)
    assert "`rtol`" in bad.reason


def test_an_rtol_accepts_a_narrow_sum(paths):
    launch = launch_with(paths, "ref.py::running", f"rtol = 1e-2\n{ROW}")
    (kernel,) = ptxscope.inspect(paths[1], launch=launch, kernel="running", search=0).kernels
    assert kernel.outputs.verdict == "same"


SIZED = """grid = "cdiv(n, 256)"
args = [
  { name = "x", dtype = "float32", shape = "n" },
  { name = "y", dtype = "float32", shape = "n", output = true },
  { name = "n", dtype = "int32", value = "n" },
]
check = [{ n = 300 }]
"""


def test_inspect_finds_a_fault_in_a_launch_too_large_to_run_whole(paths):
    text = f'block = 256\nrequire = ["n < 999 or n > 1e6"]\ntime = [{{ n = 16777216 }}]\n{SIZED}'
    given = {"launch": launch_with(paths, "ref.py::twice", text), "kernel": "twice"}
    found = (ptxscope.inspect(p, estimate=False, **given).kernels[0].outputs for p in paths)
    assert [each.fault_kind for each in found] == [None, "out-of-bounds"]


def test_a_reference_takes_the_sizes_that_triton_widens(paths, tmp_path):
    source = """import triton
import triton.language as tl

@triton.jit
def twice(x, y, n):
    i = tl.program_id(0).to(tl.int64) * 256 + tl.arange(0, 256)
    v = tl.load(x + i, mask=i < n)
    tl.store(y + i, «2 * v¦v + v», mask=i < n)
"""
    launch = f'reference = "{paths[0].with_name("ref.py")}::twice"\n{SIZED}'
    pair = write_pair(tmp_path, source, launch, ".py")
    assert ptxscope.diff(*pair, estimate=False, search=10).outcome == "passed"


def test_a_gate_with_no_reference_is_not_judged(paths):
    assert "`reference`" in cli("inspect", paths[0], "--fail-on", "outputs", status=2).stderr


def test_inspect_checks_an_update_in_place_and_finds_faults(paths):
    launch = launch_with(paths, "ref.py::shift", SHIFT)
    good, bad = (ptxscope.inspect(p, launch=launch, kernel="shift").kernels[0] for p in paths)
    assert good.outputs.verdict == "same"
    assert (bad.outputs.verdict, bad.outputs.fault_kind) == ("fault", "out-of-bounds")


def test_an_output_that_the_reference_leaves_out_is_named(paths):
    launch = launch_with(paths, "ref.py::partial")
    (kernel,) = ptxscope.inspect(paths[0], launch=launch, kernel="sums").kernels
    assert kernel.outputs.outcome == "unknown" and "`total`" in kernel.outputs.gaps[0].message


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("ref.py", "FILE::FUNCTION"),
        ("gone.py::f", "no such file"),
        ("broken.py::f", "no_such_package.* .broken.py:1.; install"),
        ("ref.py::hole", "did you mean `whole`"),
        ("ref.py::raises", r"IndexError.*ref.py:\d+"),
        ("ref.py::exits", "SystemExit"),
        ("ref.py::transposed", r"\[20, 3\] for `x`"),
        ("ref.py::misshapen", r"\[20\] for `total`, whose shape is \[3\]"),
        ("ref.py::too_few", "1 value, but the kernel writes `total`, `most`"),
        ("ref.py::misnamed", "did you mean `total`"),
        ("ref.py::unknown", "takes `y`"),
        ("ref.py::silent", "returns nothing"),
        ("ref.py::wordy", "not an array"),
        ("ref.py::fractions", "int32 cannot hold"),
    ],
)
def test_a_bad_reference_gets_one_message(paths, reference, words):
    with pytest.raises(PtxscopeError, match=f"^[^\n]*given.toml: reference: .*{words}.*$"):
        ptxscope.inspect(paths[0], launch=launch_with(paths, reference), kernel="sums")
