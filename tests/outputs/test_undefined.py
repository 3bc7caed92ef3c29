"""Undefined source that compiles to correct code, beside harmless edits to the same variables."""

import re

import pytest

import ptxscope
from ptxscope.inputs.load import Input
from tests.support import write_pair

SOURCE = """
#define K(name) extern "C" __global__ void name(const float* x, float* y)
#define T threadIdx.x
constexpr int kTaps = «4¦3», kRoom = «4¦5»;
K(short_array) {
  float a[kTaps];
  for (int i = 0; i < 4; ++i) a[i] = x[i];
  y[T] = a[0] + a[3];
}
K(short_array_twin) {
  float a[kRoom];
  for (int i = 0; i < 4; ++i) a[i] = x[i];
  y[T] = a[0] + a[3];
}
K(long_loop) {
  float a[4];
  for (int i = 0; i «<¦<=» 4; ++i)
    a[i] = x[i];
  y[T] = a[0] + a[3] «¦+ (T > 64)»;
}
K(never_set) {
  float sum, unit;
  «unit = 1;¦»
  if (T) unit = 1;
  sum = x[T] * unit;
  y[T] = sum;
}
K(never_set_twin) {
  float sum, unit;
  «unit = 1;¦»
  unit = 1;
  sum = x[T] * unit;
  y[T] = sum;
}
K(undefined_before_twin) {
  float a[3];
  for (int i = 0; i < 4; ++i) a[i] = x[«i¦i + 0»];
  y[T] = a[0] + a[2];
}
"""
LAUNCH = """grid = 1
block = 32
args = [
  { name = "x", dtype = "float32", shape = 32 },
  { name = "y", dtype = "float32", shape = 32, output = true },
]
"""
FAULTS = {"short_array": "out-of-bounds", "long_loop": "out-of-bounds", "never_set": "unwritten"}


def test_the_optimiser_hides_no_undefined_edit(tmp_path):
    names = re.findall(r"(?m)^K\((\w+)", SOURCE)
    launch = "".join(f'[[kernels]]\nkernel = "{name}"\n{LAUNCH}' for name in names)
    result = ptxscope.diff(*write_pair(tmp_path, SOURCE, launch), estimate=False, search=0)
    found = {each.name: (each.outputs.outcome, each.outputs.fault_kind) for each in result.kernels}
    assert found == {n: ("failed" if n in FAULTS else "passed", FAULTS.get(n)) for n in names}
    assert {each.name: each.code for each in result.kernels}["short_array"] == "identical"


def test_an_edit_beside_the_array_costs_no_second_compile(tmp_path, monkeypatch):
    source = """__global__ void k(const float* x, float* y) {
  float a[4];
  for (int i = 0; i < 4; ++i) a[i] = x[i];
  float sum = a[0] + a[3];
  y[threadIdx.x] = «sum * 2¦sum + sum»;
}"""
    monkeypatch.setattr(Input, "_for_debugging", lambda *_: pytest.fail("it was built with -G"))
    assert ptxscope.diff(*write_pair(tmp_path, source, LAUNCH), search=0).outcome == "passed"
