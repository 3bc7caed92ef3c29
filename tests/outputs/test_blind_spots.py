"""Changes that every listed input hides, each beside a harmless one that looks like it."""

import json
import re

import pytest

import ptxscope
from tests.support import commit_all, write_pair

PARAMETERS = (
    "const float* x, float* y, int n, float alpha, float eps, int offset, int stride, bool twice"
)
SOURCE = """
#include <cstdio>
#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return;

KERNEL(factor) { EACH y[i] = «alpha * ¦»x[i]; }
KERNEL(offset) { EACH y[i] = x[«offset + ¦»i]; }
KERNEL(stride) { EACH y[i] = x[i« * stride¦»]; }
KERNEL(flag) { EACH y[i] = x[i] * (1 «+¦-» twice); }
KERNEL(built_in) { EACH y[i] = x[i] + «eps¦0.125f»; }
KERNEL(moved) { EACH y[i] = «alpha * (x[offset + i * stride] + eps)¦fmaf(alpha, (x + offset)[stride * i], alpha * eps)»; }
KERNEL(prints) { EACH y[i] = x[i]; if (!i) printf("%d\\n", n «¦+ 1»); }
KERNEL(prints_alike) { EACH y[i] = x[i]; if (i < 2) printf("%d\\n", «i¦1 - i»); }
"""
LAUNCH = """
grid = ["cdiv(n, 64)"]
block = [64]
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], output = true },
  { name = "n", dtype = "int32", value = "n" },
  { name = "alpha", dtype = "float32", value = 1 },
  { name = "eps", dtype = "float32", value = 0.125 },
  { name = "offset", dtype = "int32", value = 0 },
  { name = "stride", dtype = "int32", value = 1 },
  { name = "twice", dtype = "bool", value = false },
]
check = [{ n = 100 }]
"""


def outputs(paths, launch=None, **options):
    if launch:
        paths[0].with_name("launch.toml").write_text(launch)
    (kernel,) = ptxscope.diff(*paths, estimate=False, **options).kernels
    return kernel.outputs


def kinds(found):
    return [each.kind for each in found.gaps]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    source = re.sub(r"KERNEL\((\w+)\)", rf"__global__ void \1({PARAMETERS})", SOURCE)
    return write_pair(tmp_path_factory.mktemp("scalars"), source)


def of(paths, name, launch=LAUNCH):
    return outputs(paths, f'kernel = "{name}"\n{launch}', kernel=name, search=12)


@pytest.mark.parametrize(
    ("name", "scalar"),
    [("factor", "alpha"), ("offset", "offset"), ("stride", "stride"), ("flag", "twice")],
)
def test_a_scalar_of_0_or_1_hides_nothing(paths, name, scalar):
    found = of(paths, name)
    assert found.verdict == "differ"
    assert found.witness.probe.startswith(f"{scalar} = ")


def test_a_scalar_that_is_now_built_in_is_a_demand_until_it_is_pinned(paths):
    found = of(paths, "built_in")
    assert (kinds(found), found.stricter) == (["doubtful-demand"], ("eps = 0.125",))
    assert of(paths, "built_in", LAUNCH.replace("0.125", "0.125, vary = false")).verdict == "same"


def test_scalars_may_be_used_in_another_way(paths):
    assert of(paths, "moved").verdict == "same"


def test_printed_text_is_compared_in_any_order(paths):
    assert kinds(of(paths, "prints")) == ["other-text"]
    assert of(paths, "prints_alike").verdict == "same"


ROWS = """
grid = ["rows"]
block = [32]
args = [
  { name = "x", dtype = "float32", shape = ["rows", 32] },
  { name = "y", dtype = "float32", shape = ["rows", 32], output = true },
  { name = "z", dtype = "float32", shape = ["rows"], output = true },
]
check = [{ rows = 2 }]
"""
FILLS = """
__global__ void weights(const float* x, float* y, const float* z) {
  y[blockIdx.x * 32 + threadIdx.x] += x[blockIdx.x * 32 + threadIdx.x]« * z[blockIdx.x]¦»;
}
__global__ void total(const float* x, float* y, const float* z) {
  y[blockIdx.x * 32 + threadIdx.x] «+=¦=» x[blockIdx.x * 32 + threadIdx.x] * z[blockIdx.x];
}
__global__ void twin(const float* x, float* y, const float* z) {
  y[blockIdx.x * 32 + threadIdx.x] += x[blockIdx.x * 32 + threadIdx.x] * z[«¦(int)»blockIdx.x];
}
"""


@pytest.mark.parametrize(
    ("name", "stricter"),
    [("weights", ("z to hold only 1",)), ("total", ("y to hold only 0",)), ("twin", ())],
)
def test_a_fill_of_one_value_hides_nothing_until_it_is_pinned(tmp_path, name, stricter):
    paths = write_pair(tmp_path, FILLS)
    launch = ROWS.replace("output = true", 'fill = "zeros"', 1).replace("output = true", "fill = 1")
    found = of(paths, name, launch)
    assert (found.stricter, kinds(found)) == (stricter, ["doubtful-demand"] * len(stricter))
    assert of(paths, name, launch.replace("fill =", "vary = false, fill =")).verdict == "same"


TWO_OUTPUTS = """
__global__ void k(const float* x, float* y«, float* z¦») {
  int i = blockIdx.x * 32 + threadIdx.x;
  y[i] = 2 * x[i];
  «if (!threadIdx.x) z[blockIdx.x] = x[i];¦»
}
"""


def test_an_output_that_went_is_a_gap(tmp_path):
    paths = write_pair(tmp_path, TWO_OUTPUTS)
    args = ROWS[ROWS.index("args") : ROWS.index('  { name = "z"')]
    launch = f"{ROWS}[new]\n{args}]\n"
    assert kinds(outputs(paths, launch, search=0)) == ["unpaired"]
    scratch = launch.replace('["rows"], output = true', '["rows"], compare = "none"')
    assert outputs(paths, scratch, search=0).verdict == "same"


LAUNCHER = """
#define THREADS 64
__global__ void k(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 1;
}
int launch(float* y, int n) {
  int calls = 1;
  int blocks = (n + THREADS - 1) / THREADS;
  k<<<blocks, THREADS>>>(y, n);
  return calls;
}
"""


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ("(n + THREADS - 1)", "n", "unknown"),
        ("THREADS 64", "THREADS 2048", "unknown"),
        ("(y, n);", "(y, n - 1);", "unknown"),
        ("calls = 1", "calls = 2", "passed"),
    ],
)
def test_an_edit_that_bears_on_a_launch_needs_a_command(tmp_path, old, new, outcome):
    paths = write_pair(tmp_path, LAUNCHER.replace(old, f"«{old}¦{new}»"))
    assert ptxscope.diff(*paths).outcome == outcome


OFFSETS = """
__global__ void narrowed(const float* x, float* y, int cols) {
  y[«(size_t)¦»blockIdx.x * cols + threadIdx.x] = x[blockIdx.x];
}
__global__ void hashed(const float* x, float* y, int cols) {
  y[blockIdx.x * cols + threadIdx.x] = x[blockIdx.x] + («(size_t)¦»threadIdx.x * cols & 7);
}
"""


@pytest.mark.parametrize(("name", "gaps"), [("narrowed", ["doubtful-demand"]), ("hashed", [])])
def test_a_narrowed_offset_that_cannot_be_tried_is_a_gap(tmp_path, name, gaps):
    launch = f"""
    kernel = "{name}"
    grid = [2]
    block = [32]
    args = [
      {{ name = "x", dtype = "float32", shape = [2] }},
      {{ name = "y", dtype = "float32", shape = [2, 32], output = true }},
      {{ name = "cols", dtype = "int32", value = 32 }},
    ]
    """
    assert kinds(outputs(write_pair(tmp_path, OFFSETS), launch, kernel=name, search=8)) == gaps


CAPPED = """
__global__ void k(float* y, int n) {
  int each = (n + gridDim.x - 1) / gridDim.x, first = blockIdx.x * each;
  for (int i = first + threadIdx.x; i < min(first + each, n); i += blockDim.x)
    y[i] = i % 3 «¦+ (i > 1 << 24)»;
}
"""


def test_blocks_that_differ_in_a_launch_too_large_to_run_are_a_gap(tmp_path):
    launch = """
    grid = ["min(cdiv(n, 64), 4096)"]
    block = [64]
    args = [
      { name = "y", dtype = "float32", shape = ["n"], output = true },
      { name = "n", dtype = "int32", value = "n" },
    ]
    check = [{ n = 1000 }]
    time = [{ n = 40_000_000 }]
    """
    assert kinds(outputs(write_pair(tmp_path, CAPPED), launch, search=1)) == ["sampled"]


def test_a_byte_that_looks_unwritten_must_still_be_written(tmp_path):
    source = "__global__ void k(unsigned char* y) { «¦if (threadIdx.x)» y[threadIdx.x] = 0xA5; }"
    launch = 'grid = 1\nblock = 32\nargs = [{ dtype = "uint8", shape = 32, output = true }]'
    assert kinds(outputs(write_pair(tmp_path, source), launch)) == ["no-result"]


GUARDS = """
#include <initializer_list>
#define INDEX int i = blockIdx.x * 32 + threadIdx.x
__global__ void ascending(const int* x, int* y, int n) {
  INDEX;
  «if (i < n)¦» y[i] = x[i];
}
__global__ void view(const int* x, int* y, int n) {
  INDEX;
  «if (i < n)¦» y[i] = x[i];
}
__global__ void offsets(const int* x, int* y, int n) {
  INDEX;
  «if (i < n)¦» y[x[i]] = i;
}
__global__ void view_twin(const int* x, int* y, int n) {
  INDEX;
  if («i < n¦(unsigned)i < n») y[i] = x[i];
}
int main() {
  int host[128], *x, *y;
  for (int i = 0; i < 128; ++i) host[i] = i;
  cudaMalloc(&x, sizeof host), cudaMalloc(&y, sizeof host);
  cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
  ascending<<<4, 32>>>(x, y, 128);
  offsets<<<4, 32>>>(x, y, 128);
  view<<<2, 32>>>(x + 32, y, 64);
  for (int n : {32, 64, 96, 90}) view_twin<<<(n + 31) / 32, 32>>>(x + 32, y, n);
}
"""


def test_a_guard_that_no_launch_needs_may_not_go_unseen(tmp_path):
    result = ptxscope.diff(*write_pair(tmp_path, GUARDS), run="{}", estimate=False)
    found = {each.name: each.outputs for each in result.kernels}
    assert found["ascending"].stricter == ("n % 32 == 0",)
    assert kinds(found["ascending"]) == ["doubtful-demand"]
    assert found["view"].stricter == ("n % 32 == 0",)
    assert kinds(found["offsets"]) == ["never-ran"]
    assert found["view_twin"].verdict == "same"


@pytest.mark.parametrize(
    ("edit", "outcome"), [("other.cu  # one more", "passed"), ("-DSCALE=3", "unknown")]
)
def test_an_edit_to_the_build_is_a_gap_unless_it_only_lists_sources(tmp_path, edit, outcome):
    (source := tmp_path / "k.cu").write_text("__global__ void k(int* y) { *y = SCALE; }")
    (build := tmp_path / "Makefile").write_text("all:\n\tnvcc k.cu\n")
    commit_all(tmp_path)
    build.write_text(f"all:\n\tnvcc k.cu {edit}\n")
    entry = {"directory": str(tmp_path), "file": "k.cu", "command": "nvcc -DSCALE=3 -c k.cu"}
    (database := tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    assert ptxscope.diff(source, against="HEAD", compile_commands=database).outcome == outcome


RARE = """
#define K(name) __global__ void name(const float* x, float* y, int n)
#define EACH int i = blockIdx.x * 64 + threadIdx.x; if (i < n)
K(infinite) { EACH y[i] = «isfinite(x[i])¦x[i] > -INFINITY» ? x[i] : 0; }
K(infinite_twin) { EACH y[i] = «isfinite(x[i])¦fabsf(x[i]) <= 3.4028235e38f» ? x[i] : 0; }
K(float_index) { EACH y[i] = x[«i / 3¦int(i / 3.f)»]; }
K(float_index_twin) { EACH y[i] = x[«i / 3¦int(i / 3.0)»]; }
K(grid_stride_twin) {
  «EACH¦for (int i = blockIdx.x * 64 + threadIdx.x; i < n; i += gridDim.x * 64)» y[i] = x[i];
}
template <int most> __device__ int run_from(const float* x, int i, int n) {
  int end = i;
  while (end + 1 < n && x[end + 1] > x[end] && end - i < most) ++end;
  return end;
}
K(long_run) { EACH y[i] = run_from<«1 << 30¦20»>(x, i, n); }
"""


def test_infinite_sorted_and_very_long_inputs_are_tried(tmp_path):
    names = re.findall(r"(?m)^K\((\w+)", RARE)
    entry = """grid = "cdiv(n, 64)"
block = 64
check = [{ n = 256 }]
args = [
  { dtype = "float32", shape = "n" },
  { dtype = "float32", shape = "n", output = true },
  { dtype = "int32", value = "n" },
]
"""
    launch = "".join(f'[[kernels]]\nkernel = "{name}"\n{entry}' for name in names)
    result = ptxscope.diff(*write_pair(tmp_path, RARE, launch), estimate=False)
    found = {each.name: each.outputs.verdict for each in result.kernels}
    assert found == {name: "same" if name.endswith("twin") else "differ" for name in names}
