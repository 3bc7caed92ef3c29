"""Changes are shown under the edits that led to them. One build holds every CUDA case."""

import msgspec
import pytest

import ptxscope
from ptxscope.compare.blame import Blame
from ptxscope.compare.outline import Outline
from ptxscope.inputs.sources import Place, Sources
from ptxscope.report import html, markdown, reviews, text
from ptxscope.report.kernels import outputs_text, outputs_word
from ptxscope.results import Outputs, Witness
from tests.support import write_pair

HEADER = """#define BIAS «0.5f¦(0.5f * 3)»
#define TWICE_BIAS (2 * BIAS)
typedef «float¦double» total_t;
constexpr int kUnused = «1¦2»;
"""
SOURCE = """#include "config.h"
__global__ void macro(float* y) {
  y[threadIdx.x] += TWICE_BIAS;
}
__global__ void alias(float* y) {
  total_t sum = y[1];
  y[0] = sum * y[2] / y[3];
}
__global__ void widened(const float* x, float* y, int n, int stride) {
  «int¦long» i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float a = x[i * stride];
  float b = x[i * stride + n];
  y[i / stride] = a + b;
}
__global__ void widened_and_wrong(const float* x, float* y, int n, int m) {
  «int¦long» row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row «<¦<=» n) {
    y[row * m] = x[row + m];
  }
}
__global__ void two_edits(float* y) {
  const float gain = «2.5f¦2.5f + 1»;
  const float floor = «0.25f¦0.25f * 3»;
  y[0] = y[2] * gain;
  y[1] = fmaxf(y[3], floor);
}
__device__ float scaled(float value, float by) {
  return value * by;
}
__global__ void through_call(float* y) {
  const float factor = «5.0f¦5.0f + 2»;
  y[4] = scaled(y[5], factor);
}
template <int N> __global__ void instance(int* y) {
  y[threadIdx.x] ^= N;
}
void launch(int* y) {
  constexpr int kMask = «21¦21 + 64»;
  instance<kMask><<<1, 1>>>(y);
}
__global__ void moved(float* y) {
  __shared__ float s[64];
  s[threadIdx.x] = y[threadIdx.x];
  «__syncthreads();¦»
  float other = s[63 - threadIdx.x];
  «¦__syncthreads();»
  y[threadIdx.x] = other;
}
__global__ void rewritten(const float* a, const float* b, float* c, int n) {
  int row = blockIdx.y * 16 + threadIdx.y, col = blockIdx.x * 16 + threadIdx.x;
  float sum = 0;
«  for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + col];
¦  __shared__ float left[16][16], right[16][16];
  for (int tile = 0; tile < n; tile += 16) {
    left[threadIdx.y][threadIdx.x] = a[row * n + tile + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(tile + threadIdx.y) * n + col];
    __syncthreads();
    for (int k = 0; k < 16; ++k) {
      float product = left[threadIdx.y][k] * right[k][threadIdx.x];
      sum += product;
    }
    __syncthreads();
  }
»  c[row * n + col] = sum;
}
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folders = [tmp_path_factory.mktemp(side) for side in ("old", "new")]
    for name, marked in (("config.h", HEADER), ("k.cu", SOURCE)):
        sides = write_pair(tmp_path_factory.mktemp("pair"), marked)
        for folder, path in zip(folders, sides, strict=True):
            path.rename(folder / name)
    return ptxscope.diff(*(folder / "k.cu" for folder in folders), static=True, arch="sm_80")


@pytest.fixture(scope="module")
def kernels(result):
    return {kernel.name.partition("<")[0]: kernel for kernel in result.kernels}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("macro", {"#define BIAS": "3"}),
        ("two_edits", {"const float gain": "3.5", "const float floor": "0.75"}),
        ("through_call", {"const float factor": "7"}),
        ("instance", {"constexpr int kMask": "85"}),
    ],
)
def test_a_constant_goes_under_the_edit_that_set_it(kernels, name, expected):
    kernel = kernels[name]
    assert not kernel.untraced
    for edit, (start, value) in zip(kernel.edits, expected.items(), strict=True):
        assert edit.source.startswith(start) and edit.old_source != edit.source
        assert [(effect.kind, effect.new) for effect in edit.effects] == [("constant", value)]


def test_the_change_itself_points_at_an_edited_macro(kernels):
    assert [(each.file, each.line) for each in kernels["macro"].changes] == [("config.h", 1)]


def test_a_type_in_a_header_takes_its_finding_along(kernels):
    (edit,) = kernels["alias"].edits
    assert (edit.file, edit.line, edit.state) == ("config.h", 3, "changed")
    assert edit.effects and [finding.rule for finding in edit.findings] == ["fp64"]


def test_a_wider_index_is_one_change(kernels):
    kernel = kernels["widened"]
    (edit,) = kernel.edits
    (effect,) = edit.effects
    assert effect.kind == "indexing" and effect.delta["64-bit divisions"] == 1
    assert effect.lines > 2 and len(kernel.changes) > 4 and not kernel.untraced
    assert kernel.summary.endswith("1 indexing change")


def test_another_bound_is_never_folded(kernels):
    index, bound = kernels["widened_and_wrong"].edits
    assert [effect.kind for effect in index.effects] == ["indexing"]
    assert "comparison" in [effect.kind for effect in bound.effects]


def test_a_moved_line_is_one_edit(kernels):
    (edit,) = kernels["moved"].edits
    assert edit.state == "moved" and [effect.kind for effect in edit.effects] == ["order"]


def test_a_rewrite_gives_the_mix_and_not_the_lines(result, kernels):
    assert [name for name, kernel in kernels.items() if kernel.rewrite] == ["rewritten"]
    kernel = kernels["rewritten"]
    assert kernel.rewrite.mix["barriers"][0] == 0 < kernel.rewrite.mix["barriers"][1]
    assert sum(new for _, new in kernel.rewrite.mix.values()) == kernel.new.ptx_instructions
    alone = msgspec.structs.replace(result, kernels=(kernel,))
    for render in (text.render, markdown.render):
        shown = render(reviews.of_diff(alone))
        assert "a rewrite" in shown and "shared loads" in shown and "bar.sync" not in shown
        assert "bar.sync" in render(reviews.of_diff(alone, everything=True))
    page, _, unfolded = html.of_diff(alone).partition('<details class="unfolded">')
    assert "shared loads" in page and "bar.sync" not in page and "bar.sync" in unfolded


def test_results_with_no_edits_still_show_their_changes(result, kernels):
    stored = msgspec.structs.replace(kernels["macro"], edits=())
    shown = text.render(reviews.of_diff(msgspec.structs.replace(result, kernels=(stored,))))
    assert "constant  1 -> 3" in shown


def test_python_indentation_is_an_edit_and_other_spacing_is_not():
    old = Sources({"k.py": "for i in r:\n    a += 1\n    b = a\nc=1\n"})
    new = Sources({"k.py": "for i in r:\n    a += 1\nb = a\nc = 1\n"})
    assert list(Blame(old, new).edited) == [Place("k.py", 3)]


def test_a_python_outline():
    source = '@jit\ndef f(p,\n      n):\n    """x = 1"""\n    a, b = load(p, mask=n)\nSIZE = 4\n'
    sources = Sources({"k.py": source})
    outline = Outline("k.py", sources.lines["k.py"], sources.code_lines["k.py"])
    header, body = outline.globals["f"]
    assert [place.line for place in header.places] == [1, 2, 3]
    assert body.sets == {"a", "b"} and outline.globals.keys() == {"f", "SIZE"}


def test_a_fault_says_what_became_of_the_values(result):
    def race(side, values, witness=None):
        fields = {"side": side, "values": values, "witness": witness}
        return Outputs(verdict="fault", fault_kind="race", reason="why", **fields)

    fix = race("old", "same")
    assert outputs_word(fix) == "fixed"
    assert outputs_text(fix) == "only the old side, why; the values agree"
    assert outputs_text(race("both", "same")) == "both sides, why; the values agree"
    assert outputs_text(race("old", None)) == "only the old side, why"
    witness = Witness(shape={}, seed=0, buffer="y", index=(3,), old=1, new=2, differing=1, values=8)
    other = race("old", "differ", witness)
    assert outputs_word(other) == "fault"
    assert outputs_text(other) == (
        "only the old side, why; the values differ: y[3] 1 -> 2, 1 of 8 values"
    )
    entries = [msgspec.structs.replace(result.kernels[0], outputs=each) for each in (fix, other)]
    assert "1 with other outputs; 1 fixed" in reviews.total(entries).text
