"""A fault speaks in the user's names, and advice can be followed."""

import json
from xml.etree import ElementTree

import pytest

import ptxscope
from tests.support import cli, nvcc, write_pair

SOURCE = """struct Params { int n; const float* in; float* out; };
__device__ void put(float* to, int at, float value) {
  to[at] = value;
}
__device__ void step(const Params& p, int i) {
  put(p.out, i«¦ + 1», p.in[i]);
}
#define KERNEL(name) __global__ void name(Params params)
KERNEL(copy) {
  if (threadIdx.x < params.n) step(params, threadIdx.x);
}
__global__ void scale(Params p, float* sums) {
  p.out[threadIdx.x] = sums[threadIdx.x] * «2¦3»;
}
int main() {
  float *a, *b;
  cudaMalloc(&a, 128), cudaMalloc(&b, 128), cudaMemset(a, 0, 128);
  copy<<<1, 32>>>({32, a, b});
  return cudaDeviceSynchronize();
}
"""


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("names"), SOURCE)


def test_a_programs_fault_has_its_calls_and_its_field(sides):
    tests = sides[1].with_name("junit.xml")
    done = cli("run", "--format", "json", "--junit", tests, sides[1], status=1)
    (kernel,) = json.loads(done.stdout)["kernels"]
    assert "new.cu:6" in ElementTree.parse(tests).find("*/testcase[@name='copy']/failure").text
    (fault,) = kernel["faults"]
    assert "`Params.out`" in fault["message"]
    assert [fault["line"], *(each["line"] for each in fault["calls"])] == [3, 6, 10]


def test_recorded_and_guessed_launches_name_fields(sides):
    copy, scale = (k.outputs for k in ptxscope.diff(*sides, run="{}", search=0).kernels)
    assert copy.launch == "recorded" and "`Params.out`" in copy.reason
    assert [each.line for each in copy.calls] == [6, 10]
    assert scale.launch == "guessed" and scale.witness.buffer == "p.out"


def built(sides, code):
    for each in sides:
        nvcc(
            "-fatbin",
            "-lineinfo",
            f"-gencode=arch=compute_80,code={code}",
            each,
            "-o",
            f"{each}.fatbin",
        )
    return ptxscope.diff(*(f"{each}.fatbin" for each in sides), kernel="scale", search=0).kernels[0]


def test_a_binary_without_ptx_is_told_how_to_get_some(sides):
    (gap,) = built(sides, "sm_80").outputs.gaps
    assert "ptxscope init" not in gap.remedy and "code=compute_80" in gap.remedy
    assert built(sides, "[sm_80,compute_80]").outputs.witness.buffer == "p.out"


def test_a_fault_names_its_input_unless_every_input_shows_it(tmp_path):
    source = """__global__ void k(float* y, int n) {
      if (threadIdx.x «<¦<=» n) y[threadIdx.x] = 1;
    }"""
    launch = """grid = [1]\nblock = [32]\ncheck = [{n = 7}, {n = %d}]
    args = [{name = "y", dtype = "float32", shape = ["n"], output = true}, {dtype = "int32", value = "n"}]"""
    for other, is_named in ((9, False), (32, True)):
        (kernel,) = ptxscope.diff(*write_pair(tmp_path, source, launch % other)).kernels
        assert kernel.outputs.verdict == "fault" and ("n=7" in kernel.outputs.reason) == is_named
