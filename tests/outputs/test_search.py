"""Bugs that need a particular input, rewrites that only look like them, and what is legal."""

import re

import numpy as np
import pytest

import ptxscope
from tests.support import cli, write_pair

SOURCE = """
#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return;
#define KERNEL(name) __global__ void name(const float* x, float* y, int n)

KERNEL(softplus) { EACH y[i] = «x[i] > 20 ? x[i] : ¦»log1pf(expf(x[i])); }
KERNEL(threshold) { EACH y[i] = x[i] «>¦>=» 2.75f ? 1 : 0; }
KERNEL(tie) { EACH y[i] = x[i] «>¦>=» x[n - 1 - i]; }
KERNEL(all_negative) {
  if (threadIdx.x || blockIdx.x) return;
  float most = «-INFINITY¦0»;
  for (int i = 0; i < n; i++) most = fmaxf(most, x[i]);
  y[0] = most;
}
KERNEL(variance) {
  if (threadIdx.x || blockIdx.x) return;
  float mean = 0, total = 0;
  for (int i = 0; i < n; i++) mean += x[i] / n;
  for (int i = 0; i < n; i++) total += «(x[i] - mean) * (x[i] - mean)¦x[i] * x[i] - mean * mean»;
  y[0] = total / n;
}
KERNEL(short_index) {
  «int¦unsigned short» i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i];
}
KERNEL(narrow_index) {
  «long¦int» i = «(long)¦»blockIdx.x * blockDim.x + threadIdx.x;
  if (i < (unsigned)n) y[i] = x[i];
}
KERNEL(one_element) { EACH y[i] = x[i] / («max(n - 1, 1)¦n - 1»); }
KERNEL(lost_digits) { EACH y[i] = «expm1f(x[i])¦expf(x[i]) - 1»; }
KERNEL(far_branch) { EACH
  y[i] = x[i];
  if (x[i] == 12345.0f)
    y[i] = «sqrtf¦cbrtf»(x[i]);
}

KERNEL(reversed_sum) {
  if (threadIdx.x || blockIdx.x) return;
  float total = 0;
  for (int i = 0; i < n; i++) total += x[«i¦n - 1 - i»];
  y[0] = total;
}
KERNEL(atomic_sum) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float v = i < n ? x[i] * x[i] : 0;
  «¦for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d); if (threadIdx.x % 32) return;»
  atomicAdd(y, v);
}
KERNEL(expanded) { EACH y[i] = «(x[i] - 1) * (x[i] + 1)¦x[i] * x[i] - 1»; }
KERNEL(old_is_nan) { EACH y[i] = «sqrtf(x[i] + 9)¦sqrtf(fabsf(x[i] + 9))»; }
KERNEL(pairs) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  «if (i < n) y[i] = x[i];¦if (i < n / 2) ((float2*)y)[i] = ((const float2*)x)[i];»
}
"""
OTHERS = """
#include <cuda_fp16.h>
__global__ void dot(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float total = 0;
  for (int k = 0; k < n; k++) total += __half2float(__float2half(x[(i + k) % n] * x[k]));
  y[i] = total + «0¦0.025f»;
}
__global__ void scatter(const int* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) «atomicAdd(y + x[i], 1)¦y[x[i]] += 1»;
}
__global__ void planes(const float* x, float* y, int n) {
  «int¦unsigned» i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
#pragma unroll
  for (int plane = 0; plane < 16; ++plane) y[plane * n + i] = x[plane * n + i];
}
__global__ void «¦__launch_bounds__(64)» bounded(const float* x, float* y, int n) {
  y[threadIdx.x] = x[threadIdx.x];
}
__global__ void order(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[«i¦n - 1 - i»] = x[i];
}
__global__ void wrong(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[«i¦n - 1 - i»] = x[«i¦i / 2»];
}
"""
LAUNCH = """
grid = ["cdiv(n, 64)"]
block = [64]
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], output = true },
  { name = "n", dtype = "uint32", value = "n" },
]
check = [{ n = 128 }, { n = 100 }]
"""
NAMES = re.findall(r"^KERNEL\((\w+)\)", SOURCE, re.MULTILINE)
BUGS = NAMES[: NAMES.index("reversed_sum")]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("search"), SOURCE)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("others"), OTHERS)


def diff(paths, name, launch=LAUNCH, **options):
    file = paths[0].with_name("given.toml")
    file.write_text(f'kernel = "{name}"\n{launch}')
    (kernel,) = ptxscope.diff(*paths, launch=file, kernel=name, estimate=False, **options).kernels
    return kernel


def diff_all(paths, launch=LAUNCH, names=NAMES, **options):
    """In one run, so that nvdisasm runs once for them all."""
    file = paths[0].with_name("all.toml")
    file.write_text(launch + "".join(f'[[kernels]]\nkernel = "{name}"\n' for name in names))
    result = ptxscope.diff(*paths, launch=file, kernel=names, estimate=False, **options)
    return {kernel.name: kernel for kernel in result.kernels}


@pytest.fixture(scope="module")
def listed(paths):
    return diff_all(paths, search=0)


@pytest.fixture(scope="module")
def searched(paths):
    return diff_all(paths)


def on_x(keys):
    return LAUNCH.replace('name = "x",', f'name = "x", {keys},')


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_that_the_listed_inputs_miss(listed, searched, name):
    assert not listed[name].outputs.is_wrong
    kernel = searched[name]
    assert kernel.outputs.is_wrong
    assert any("if that input cannot occur" in note for note in kernel.notes)


@pytest.mark.parametrize("name", ["reversed_sum", "expanded", "old_is_nan"])
def test_a_rewrite_is_the_same_on_harsh_data(searched, name):
    outputs = searched[name].outputs
    assert (outputs.verdict, outputs.stricter) == ("same", ())
    assert outputs.tried > 30 and f"{outputs.tried} inputs tried" in outputs.reason


def test_atomics_have_rounding_noise_too(paths):
    launch = LAUNCH.replace("output = true", 'fill = "zeros"')
    assert diff(paths, "atomic_sum", launch).outputs.verdict == "same"


def test_the_noise_of_halves_does_not_excuse_an_error_in_every_value(others):
    assert diff(others, "dot", search=0).outputs.verdict == "differ"


def test_it_says_what_a_change_fixed(searched):
    assert any("fixes" in note and "NaN" in note for note in searched["old_is_nan"].notes)


def test_the_witness_is_small_and_plain_and_replays(paths, tmp_path):
    first = diff(paths, "softplus", save_witness=tmp_path / "w.npz", jobs=1).outputs
    assert first == diff(paths, "softplus", jobs=4).outputs
    value = float(re.fullmatch(r"x = (\S+) gives inf", first.witness.probe)[1])
    assert 88 < value < 100 and first.witness.shape["n"] < 100

    saved = np.load(tmp_path / "w.npz")
    x, y = saved["input_x"], np.zeros_like(saved["input_x"])
    ptxscope.execute(paths[1], "softplus", 1, 64, [x, y, x.size])
    assert np.isinf(y).all() and np.array_equal(y, saved["new_y"])


def test_the_lines_to_paste_work(paths, searched):
    pasted = {
        name: re.search(r"cannot occur, add `(.*?)`", " ".join(searched[name].notes))[1]
        for name in ("softplus", "one_element")
    }
    assert diff(paths, "softplus", on_x(pasted["softplus"])).outputs.verdict == "same"
    assert diff(paths, "one_element", LAUNCH + pasted["one_element"]).outputs.verdict == "same"


def test_a_demand_that_every_listed_shape_meets_is_only_stricter(paths, searched):
    outputs = searched["pairs"].outputs
    assert outputs.verdict == "same"
    assert set(outputs.stricter) == {"n % 2 == 0", "x aligned to 8 bytes", "y aligned to 8 bytes"}
    words = "diff", *paths, "--kernel", "pairs", "--launch", paths[0].with_name("all.toml")
    assert "n % 2 == 0" in cli(*words, "--no-estimate", "--fail-on", "stricter", status=1).stdout

    accepted = LAUNCH.replace('shape = ["n"]', 'shape = ["n"], align = 8')
    outputs = diff(paths, "pairs", accepted + 'require = ["n % 2 == 0"]').outputs
    assert (outputs.verdict, outputs.stricter) == ("same", ())


def test_a_guessed_launch_is_searched(paths):
    (kernel,) = ptxscope.diff(*paths, kernel="softplus", estimate=False).kernels
    assert (kernel.outputs.verdict, kernel.outputs.launch) == ("differ", "guessed")


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (LAUNCH + 'require = ["n % 64 == 0"]', "n=100 breaks `n % 64 == 0`"),
        (LAUNCH + 'require = ["n % 4"]', "compares nothing"),
        (LAUNCH + 'require = ["m > 0"]', "`m` is not in the shape"),
        (LAUNCH + 'require = ["n.real > 0"]', "is not a condition"),
        (on_x("align = 12"), "a power of two"),
        (on_x('compare = "set"'), 'use one of "elements", "none"'),
        (on_x('texture = { filter = "cubic" }'), 'use one of "linear", "point"'),
        (on_x("low = 2, high = 1"), "must be below"),
    ],
)
def test_bad_keys(paths, launch, message):
    with pytest.raises(ptxscope.PtxscopeError, match=re.escape(message)):
        diff(paths, "tie", launch)


def test_a_size_at_which_the_old_source_overflows_is_not_legal(others):
    launch = LAUNCH.replace('["n"]', '[16, "n"]')
    assert diff(others, "planes", launch).outputs.verdict == "same"


@pytest.mark.parametrize("listed", [32, 128])
def test_a_shape_that_only_the_new_side_cannot_launch_fails(others, listed):
    launch = LAUNCH.replace("[64]", '["n"]').replace('"cdiv(n, 64)"', "1").partition("check")[0]
    outputs = diff(others, "bounded", f"{launch}check = [{{ n = {listed} }}, {{ n = 31 }}]").outputs
    assert (outputs.outcome, outputs.fault_kind, outputs.side) == ("failed", "refused", "new")


def test_indices_are_repeated(others):
    launch = LAUNCH.replace('"x", dtype = "float32"', '"x", dtype = "int32", fill = "arange"')
    launch = launch.replace("output = true", 'fill = "zeros"')
    outputs = diff(others, "scatter", launch).outputs
    assert outputs.fault_kind == "race" and "repeated" in outputs.reason


@pytest.mark.parametrize("how", ["sorted", "sum"])
def test_compare_sets_order_aside_and_not_values(others, how):
    names, launch = ["order", "wrong"], LAUNCH.replace("true", f'true, compare = "{how}"')
    assert diff_all(others, LAUNCH, names)["order"].outputs.verdict == "differ"
    found = diff_all(others, launch, names)
    assert [found[name].outputs.verdict for name in names] == ["same", "differ"]


def test_a_narrower_offset_that_cannot_be_tried_is_a_gap_until_it_is_ruled_out(tmp_path):
    source = """
    __global__ void k(const float* x, float* y, int n, int step) {
      for (int i = threadIdx.x; i < n; i += 32) y[«(long)¦»i * step] = x[«(long)¦»i * step];
    }"""
    launch = """grid = [1]
block = [32]
args = [{ name = "x", dtype = "float32", shape = ["n"] },
        { name = "y", dtype = "float32", shape = ["n"], output = true },
        { name = "n", dtype = "int32", value = "n" }, { name = "step", dtype = "int32", value = 1 }]
check = [{ n = 100 }]
"""
    paths = write_pair(tmp_path, source)
    for more, kinds in (("", ["doubtful-demand"]), ('require = ["n < 100000"]', [])):
        (tmp_path / "launch.toml").write_text(launch + more)
        (kernel,) = ptxscope.diff(*paths, estimate=False, cpu=True).kernels
        assert [each.kind for each in kernel.outputs.gaps] == kinds
