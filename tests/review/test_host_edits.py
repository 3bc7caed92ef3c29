"""Edits to host code and templates that the command's own inputs hide, with harmless twins."""

import sys

import pytest

import ptxscope
from tests.support import commit_all, write_pair

QUICKLY = {"fail_on": "outputs", "estimate": False, "search": 0, "cpu": True}
PROGRAM = """#include <cstdio>
__global__ void fill(float* y, int n, int first) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += 1 << 20) y[i] = first + i;
}
void rounded_down(float* y, int n) { fill<<<«(n + 255)¦n» / 256, 256>>>(y, n, 0); } // doubtful-demand
void retuned_and_rounded_down(float* y, int n) {
  fill<<<«(n + 255) / 256, 256¦n / 128, 128»>>>(y, n, 0); // doubtful-demand
}
void retuned(float* y, int n) { fill<<<«(n + 255) / 256, 256¦(n + 127) / 128, 128»>>>(y, n, 0); } // run
void hoisted(float* y, int n) {
  «¦const int threads = 256, blocks = (n - 1) / threads + 1;»
  fill<<<«(n + 255) / 256, 256¦blocks, threads»>>>(y, n, 0);
}
void dispatched(float* y, int n, int mode) {
  if (mode == 0)
    fill<<<«4, 256¦8, 128»>>>(y, n, 0); // run
  else
    fill<<<«4, 256¦8, 64»>>>(y, n, 1); // never-ran
}
template <class T> void read(T* host, const T* y, int n) {
  cudaMemcpy(host, y, n * «sizeof(T)¦4», cudaMemcpyDeviceToHost); // doubtful-demand
  printf("«read¦we have read» %d\\n", n);
}
void waited(float* y, int mode) {
  «cudaDeviceSynchronize();¦» // run
  if (mode) {
    «cudaMemset(y, 0, 4);¦» // never-ran
  }
  cudaMemset(y, 0, «8¦2 * sizeof *y»);
}
int main(int count, char**) {
  float *y, host[1024];
  cudaMalloc(&y, sizeof host);
  rounded_down(y, 1024), retuned_and_rounded_down(y, 1024), retuned(y, 1024), hoisted(y, 1024);
  dispatched(y, 1024, count - 1), waited(y, count - 1), read(host, y, 1024);
}
"""
MARKED = {n: line.partition("// ")[2] for n, line in enumerate(PROGRAM.split("\n"), 1)}


def gaps(result):
    found = (result.outputs, *(each.outputs for each in result.kernels))
    return {gap.line: gap for each in found if each for gap in each.gaps}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("host"), PROGRAM)


def test_what_the_command_does_not_show_is_a_gap(paths):
    found = gaps(result := ptxscope.diff(*paths, run="{}", **QUICKLY))
    expected = {line: kind for line, kind in MARKED.items() if kind not in ("", "run")}
    assert {line: each.kind for line, each in found.items()} == expected
    assert result.outcome == "unknown" and "n = 257 it is 1, and was 2" in found[5].message


def test_with_no_command_each_other_request_is_a_gap(paths):
    found = gaps(ptxscope.diff(*paths, static=True))
    assert set(found) == {line for line, kind in MARKED.items() if kind}
    assert all("--run" in each.remedy for each in found.values())


def test_a_lost_device_is_a_gap_even_if_the_command_runs(tmp_path):
    paths = write_pair(
        tmp_path,
        "__global__ void k(int* y) { *y = 1; }\n"
        "void run(int* y, int gpu) { «cudaSetDevice(gpu);¦» k<<<1, 1>>>(y); }\n"
        "int main() { int* y; cudaMalloc(&y, 4); run(y, 0); }\n",
    )
    (gap,) = gaps(ptxscope.diff(*paths, run="{}", **QUICKLY)).values()
    assert (gap.kind, gap.line) == ("doubtful-demand", 2) and "device" in gap.message


def test_what_cannot_be_compared_is_a_gap(tmp_path):
    launch = "k<<<«n¦1», 1>>>();"
    lines = [
        "__global__ void k() {}",
        f"void deep(int n) {'{' * 250} {launch} {'}' * 250}",
        f"void slow(int n) {{ {'while (n--) ' * 25} {launch} }}",
        f"#define DEFINE(name) void name(int n) {{ {launch} }}",
        "DEFINE(by_a_macro);",
        f"void unedited(int n) {'{' * 250} k<<<n, 1>>>(); {'}' * 250}",
        f"void plain(int n) {{ {launch} }}",
    ]
    found = gaps(ptxscope.diff(*write_pair(tmp_path, "\n".join(lines)), static=True))
    kinds = {line: each.kind for line, each in found.items()}
    assert kinds == {2: "not-run", 3: "not-run", 5: "not-run", 7: "never-ran"}


@pytest.mark.parametrize(("first", "outcome"), [("0", "unknown"), ("this->first_ + 0", "passed")])
def test_a_launch_in_a_header_with_no_device_code(tmp_path, monkeypatch, first, outcome):
    monkeypatch.chdir(tmp_path)
    header = "struct Op {\n  int first_;\n  void run(int* y) { k<<<1, 1>>>(y, %s); }\n};\n"
    (tmp_path / "op.h").write_text(header % "first_")
    (tmp_path / "k.cu").write_text(
        '__global__ void k(int* y, int first) { y[first] = 1; }\n#include "op.h"\n'
        "int main() { int* y; cudaMalloc(&y, 4); Op{0}.run(y); }\n"
    )
    commit_all(tmp_path)
    (tmp_path / "op.h").write_text(header % first)
    assert ptxscope.diff("k.cu", against="HEAD", run="{}", **QUICKLY).outcome == outcome


TEMPLATE = """__global__ void scale(float* y) {
  float v = threadIdx.x;  {# «a¦the» thread's own #}
{% if «width > 32¦32 < width» %}
  v += «1¦1.0f»;
{% else %}
  v += «2¦3»; // gap
{% endif %}
{% if «width > 32¦width > 16» %} {# gap #}
  v *= 2;
{% endif %}
  y[threadIdx.x] = v;
  y[threadIdx.x] += «{{ width }}¦64»; // gap
  y[threadIdx.x] *= 2;
  y[threadIdx.x] -= {{ «width * 2¦width + width» }};
}
int main() { float* y; cudaMalloc(&y, 256); scale<<<1, 64>>>(y); }
"""
RENDER = "import jinja2; print(jinja2.Template(open('k.cu.j2').read()).render(width=64))"


def test_an_edit_to_a_template_that_no_render_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, new = (each.read_text() for each in write_pair(tmp_path, TEMPLATE, suffix=".txt"))
    (template := tmp_path / "k.cu.j2").write_text(old)
    commit_all(tmp_path)
    template.write_text(new)
    command = f'{sys.executable} -c "{RENDER}" > k.cu && nvcc k.cu -o app && ./app'
    found = gaps(ptxscope.diff(template, against="HEAD", run=command, **QUICKLY))
    expected = {n for n, line in enumerate(TEMPLATE.split("\n"), 1) if "gap" in line}
    assert {n for n, each in found.items() if each.kind == "never-compiled"} == expected
