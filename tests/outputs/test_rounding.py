"""Is it the same function, and is it as accurate? Each bug has a harmless edit beside it."""

import re
from collections import Counter

import pytest

import ptxscope
from ptxscope.emulator import checking
from tests.support import cli, write_pair

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
typedef __nv_bfloat16 bf;
#define KERNEL(name, T) __global__ void name(const T* x, T* y, int n)
#define ROW x += blockIdx.x * n; y += blockIdx.x * n;
#define EACH for (int i = threadIdx.x; i < n; i += 32)
#define BACKWARDS for (int i = n - 1 - threadIdx.x; i >= 0; i -= 32)
#define ALL(s) for (int o = 16; o; o /= 2) s = s + __shfl_xor_sync(~0u, s, o);
#define X float(x[i])
#define SQUARES(Sum, LOOP) ROW Sum s = 0.f; LOOP s = s + Sum(x[i]) * Sum(x[i]); ALL(s)
#define NORM(n, eps) rsqrtf(float(s) / (n) + eps)
#define CAST(v) float(bf(v))

KERNEL(divisor, bf) { SQUARES(float, EACH) EACH y[i] = X * NORM(«n¦n - 1», 1e-5f); }
KERNEL(epsilon, bf) { SQUARES(float, EACH) EACH y[i] = X * NORM(n, «1e-5f¦1.5e-3f»); }
KERNEL(one_row, bf) { SQUARES(float, EACH) EACH y[i] = X * NORM(«n¦n - (blockIdx.x == 2)», 1e-5f); }
KERNEL(either_way, bf) { ROW EACH y[i] = X + float(x[n - 1 - i]) * «0.5f¦0.502f»; }
KERNEL(behind_casts, bf) { ROW EACH y[i] = CAST(CAST(X * 0.3f) * «0.7f¦0.7014f») * 1.1f; }
KERNEL(short_constant, float) { ROW EACH y[i] = X * «0.7978845608f¦0.7979f»; }
KERNEL(ids, float) { ROW EACH y[i] = i % 2 ? X * 0.3f : __int_as_float(1000000000 + i + «0¦1»); }
KERNEL(small_ids, float) { ROW EACH y[i] = i % 2 ? X * 0.3f : __int_as_float(i + «1¦2»); }

KERNEL(narrowed, bf) { SQUARES(«float¦bf», EACH) EACH y[i] = s; }
KERNEL(narrowed_double, float) { SQUARES(«double¦float», EACH) EACH y[i] = s; }
KERNEL(through_half, float) { ROW EACH y[i] = «¦(float)(half)»(X * 0.3f); }

KERNEL(reversed, bf) { SQUARES(float, «EACH¦BACKWARDS») EACH y[i] = X * NORM(n, 1e-5f); }
KERNEL(reversed_narrow, bf) { SQUARES(bf, «EACH¦BACKWARDS») EACH y[i] = X * NORM(n, 1e-5f); }
KERNEL(shared_cast, bf) { SQUARES(float, EACH) EACH y[i] = X * «¦CAST»(NORM(n, 1e-5f)); }
KERNEL(cast_before_a_sum, bf) { ROW EACH y[i] = «¦CAST»(X * 0.3f) + float(x[n - 1 - i]); }
KERNEL(widened, bf) { SQUARES(«bf¦float», EACH) EACH y[i] = s; }
KERNEL(stalled, bf) { ROW float s = 0; for (int i = 0; i < 4 * n; ++i) s = «CAST¦»(s + fabsf(float(x[i % n]))); EACH y[i] = s; }
KERNEL(cancels, float) { ROW EACH y[i] = «expf(X * 1e-9f) - 1¦expm1f(X * 1e-9f)»; }
KERNEL(saturates, float) { ROW EACH y[i] = X * («0.5f + 0.5f * tanhf(2 * X)¦1 / (1 + expf(-4 * X))»); }
KERNEL(comes_to_saturate, float) { ROW EACH y[i] = X * («1 / (1 + expf(-4 * X))¦0.5f + 0.5f * tanhf(2 * X)»); }
KERNEL(other_calls, float) { ROW EACH y[i] = X * (1 + «tanhf(X)¦(2 / (1 + expf(-2 * X)) - 1)»); }
KERNEL(magnified, float) { ROW EACH y[i] = X * cosf(999 * «powf(1e4f, -i / 256.f)¦exp2f(-i / 256.f * 13.2877124f)»); }
KERNEL(folded, float) { ROW EACH y[i] = «X * 0.1f * 0.7f¦X * 0.07f»; }
KERNEL(atomics, half) { x += blockIdx.x * n; «EACH¦BACKWARDS» atomicAdd(y + i % 8, x[i]); }
"""
OTHER_FUNCTIONS = "divisor", "epsilon", "one_row", "either_way", "behind_casts", "short_constant"
EXACT = "ids", "small_ids"
LESS_ACCURATE = {"narrowed": "same", "narrowed_double": "same", "through_half": "differ"}
TYPES = {"bf": "bfloat16", "half": "float16", "float": "float32"}
KERNELS = dict(re.findall(r"(?m)^KERNEL\((\w+), (\w+)", SOURCE))
HARMLESS = [each for each in KERNELS if each not in (*OTHER_FUNCTIONS, *EXACT, *LESS_ACCURATE)]
ENTRY = """[[kernels]]
kernel = "{name}"
args = [
  {{ name = "x", dtype = "{dtype}", shape = ["rows", "n"] }},
  {{ name = "y", dtype = "{dtype}", shape = ["rows", "n"], {fill} }},
  {{ dtype = "int32", value = "n" }},
]
"""


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    launch = 'grid = "rows"\nblock = 32\ncheck = [{ rows = 6, n = 256 }]\n'
    for name, kind in KERNELS.items():
        fill = 'fill = "zeros"' if name == "atomics" else "output = true"
        launch += ENTRY.format(name=name, dtype=TYPES[kind], fill=fill)
    return write_pair(tmp_path_factory.mktemp("rounding"), SOURCE, launch)


def diff(paths, **options):
    result = ptxscope.diff(*paths, arch="sm_80", cpu=True, estimate=False, **options)
    return {each.name: each for each in result.kernels}


@pytest.fixture(scope="module")
def kernels(paths):
    return diff(paths, search=24)


def lost_precision(kernel):
    return [each for each in kernel.findings if each.rule == "lost-precision"]


@pytest.mark.parametrize("name", [*OTHER_FUNCTIONS, *EXACT])
def test_another_function_differs_on_the_listed_input(kernels, name):
    outputs = kernels[name].outputs
    assert outputs.verdict == "differ" and not outputs.witness.probe, outputs
    assert "rtol" not in (outputs.reason or "") and not lost_precision(kernels[name])


def test_a_reference_tells_a_small_error_from_its_fix(paths, tmp_path):
    (tmp_path / "r.py").write_text("def norm(x): return x / ((x**2).mean(1)[:, None] + 1e-5)**0.5")
    launch = paths[0].with_name("launch.toml").read_text()
    (path := tmp_path / "l.toml").write_text(
        launch.replace('"divisor"', '"divisor"\nreference = "r.py::norm"')
    )
    for sides, right in ((paths, "old"), (paths[::-1], "new")):
        assert (
            diff(sides, kernel="divisor", launch=path, search=0)["divisor"].outputs.right == right
        )


def test_a_gate_on_precision_needs_the_values(paths):
    words = "diff", *paths, "--kernel", "narrowed", "--fail-on", "lost-precision", "--arch", "sm_80"
    cli(*words, "--static", status=2)
    cli(*words, "--cpu", "--search", "0", "--no-estimate", status=1)


def test_the_bias_is_measured(kernels):
    (percent,) = re.findall(r"([\d.]+)%", kernels["behind_casts"].outputs.reason)
    assert float(percent) == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("name", LESS_ACCURATE)
def test_lost_precision_comes_with_both_errors(paths, name):
    (kernel,) = diff(paths, kernel=name, search=0).values()
    (finding,) = lost_precision(kernel)
    errors = re.findall(r"(?:from|to) ([\d.e-]+)(%?)", finding.message)
    before, after = (float(number) / (100 if percent else 1) for number, percent in errors)
    assert 0 < before < after < 0.02 and finding.line
    assert kernel.outputs.verdict == LESS_ACCURATE[name]


def test_the_tolerance_that_is_advised_accepts_it(paths, kernels, tmp_path):
    (line,) = re.findall(r"rtol = \S+", kernels["through_half"].outputs.reason)
    (launch := tmp_path / "l.toml").write_text(
        f"{line}\n{paths[0].with_name('launch.toml').read_text()}"
    )
    (kernel,) = diff(paths, kernel="through_half", launch=launch, search=0).values()
    assert kernel.outputs.verdict == "same" and not lost_precision(kernel)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_is_the_same(kernels, name):
    assert kernels[name].outputs.verdict == "same", kernels[name].outputs
    assert not lost_precision(kernels[name])


@pytest.mark.parametrize(("edit", "most"), [("«X + X¦2 * X»", 0), ("«¦-»X * 0.3f", 1)])
def test_a_clear_case_takes_next_to_no_noise(tmp_path, monkeypatch, edit, most):
    source = SOURCE.partition("\n\n")[0] + f"\nKERNEL(k, bf) {{ ROW EACH y[i] = {edit}; }}"
    launch = 'grid = "rows"\nblock = 32\ncheck = [{ rows = 64, n = 1024 }]\n'
    launch += ENTRY.format(name="k", dtype="bfloat16", fill="output = true")
    check, runs = checking.check, Counter()

    def counted(launch, *rest):
        runs[bool(launch.noise_seed)] += 1
        return check(launch, *rest)

    monkeypatch.setattr(checking, "check", counted)
    outputs = diff(write_pair(tmp_path, source, launch), search=0, jobs=1)["k"].outputs
    assert outputs.verdict == ("differ" if most else "same")
    assert runs[False] >= 2 and runs[True] <= most


PROGRAM = """
#include <cuda_fp16.h>
struct Job { const void* x; void* y; };
#define I threadIdx.x
#define X ((const float*)j.x)[I]
__global__ void ids(Job j) { ((int*)j.y)[I] = ((const int*)j.x)[I] + int(«1.5f¦3.5f» * (I & 1)); }
__global__ void floats(Job j) { ((float*)j.y)[I] = X «/ 10¦* 0.1f»; }
__global__ void low_halves(Job j) { ((half2*)j.y)[I] = __floats2half2_rn(X * «0.3f¦0.4f», X * 0.7f); }
__global__ void copied(Job j) { ((float*)j.y)[I] = «fmaxf(X, X)¦X»; }
int main() {
  float host[64], *x, *y;
  for (int i = 0; i < 64; ++i) host[i] = 0.37f * (i + 1);
  cudaMalloc(&x, sizeof host);
  cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
  for (auto kernel : {ids, floats, low_halves, copied}) {
    cudaMalloc(&y, sizeof host);
    kernel<<<1, 64>>>({x, y});
  }
  cudaDeviceSynchronize();
}
"""


def test_the_instructions_give_an_undeclared_buffer_its_type(tmp_path):
    found = diff(write_pair(tmp_path, "#include <initializer_list>" + PROGRAM), run="{}", search=0)
    verdicts = {name: each.outputs.verdict for name, each in found.items()}
    assert verdicts == {"ids": "differ", "floats": "same", "low_halves": "differ", "copied": "same"}
    assert isinstance(found["ids"].outputs.witness.old, int)
