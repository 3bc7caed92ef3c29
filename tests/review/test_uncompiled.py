"""An edit that no kernel was compiled from is a gap; one that merely has no code of its own is none."""

import pytest

import ptxscope
from tests.support import write_pair

SOURCE = """
#if __CUDA_ARCH__ >= 900
#define STEP «3¦4» // gap
#else
#define STEP (2 «¦+ 0»)
#endif
template <class T> __device__ T twice(T v) { return v + v; }
template <> __device__ double twice(double v) { return «2¦3» * v; } // gap
template <class T> __global__ void unused(T* y) { y[0] = «1¦2»; } // gap
«¦__device__ float brand_new(float v) { return v; }»
__host__ __device__ constexpr int halves(int n) { return «n / 2¦n >> 1»; }
__host__ __device__ constexpr int thirds(int n) { return n / «3¦4»; } // gap
int on_the_host(int* y) { if (y) { y[0] = «1¦2»; } return halves(2); }

template <bool BIAS> __global__ void k(float* y, const float* b, int n) {
  int i = threadIdx.x * STEP;
  if (i >= n) {
    return«¦ (void)0»;
  }
  float v = twice(y[i]);
  if (BIAS) {
    v «+¦-»= b[i]; // gap
  }
  if constexpr (BIAS) v *= b[«0¦1»]; // gap
  float scale = 1, shift = 0;
  if (BIAS)
    scale = «2¦3»; // gap
  if (i > 4) {
    shift = 1;
  } else {
    shift = «2¦1 + 1»;
  }
  v = v * scale + shift;
#ifdef CLAMP
  v = «fminf¦fmaxf»(v, 1); // gap
#endif
#if __CUDA_ARCH__ >= 900
  «y[i + 1] = v; // lost¦»
#endif
  y[i] = v;
}
template __global__ void k<false>(float*, const float*, int);
"""


def lines_with(word):
    return {n for n, line in enumerate(SOURCE.split("\n"), 1) if word in line}


def gaps(paths, **options):
    result = ptxscope.diff(*paths, static=True, **options)
    found = (result.outputs, *(each.outputs for each in result.kernels))
    gaps = [gap for each in found if each for gap in each.gaps if gap.kind == "never-compiled"]
    return result.outcome, {gap.line for gap in gaps}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("uncompiled"), SOURCE)


def test_each_edit_that_was_dropped_is_named(paths):
    assert gaps(paths, arch="sm_80") == ("unknown", lines_with("// gap") | lines_with("// lost"))


def test_what_any_architecture_or_macro_compiles_is_no_gap(paths):
    compiled = lines_with("#define STEP «") | lines_with("fminf")
    assert gaps(paths, arch="sm_80,sm_90", define="CLAMP")[1] == lines_with("// gap") - compiled


def test_it_leaves_a_gate_on_the_code_unjudged(paths):
    assert gaps(paths, arch="sm_80", fail_on="change")[0] == "unknown"


@pytest.mark.parametrize(
    ("condition", "lines"), [("ifndef __CUDACC__", set()), ("if 0", set()), ("ifdef OTHER", {2})]
)
def test_what_nvcc_can_never_compile_is_no_gap(tmp_path, condition, lines):
    source = (
        f"#{condition}\nint __popc(«unsigned¦unsigned int» x);\n#endif\n__global__ void k() {{}}\n"
    )
    assert gaps(write_pair(tmp_path, source))[1] == lines
