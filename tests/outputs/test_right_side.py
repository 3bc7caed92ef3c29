"""A reference vouches for the new side only if it covers all that the two sides differ in."""

import ptxscope
from tests.support import write_pair

SOURCE = """
__global__ void mends(int* y, int* z) { *y = «1¦2»; *z = 5; }
__global__ void mends_and_breaks(int* y, int* z) { *y = «1¦2»; *z = «5¦6»; }
"""
LAUNCH = """reference = "ref.py::f"
grid = 1
block = 1
args = [{ dtype = "int32", shape = 1, output = true }, { dtype = "int32", shape = 1, output = true }]
kernels = [{ kernel = "mends" }, { kernel = "mends_and_breaks" }]
"""


def test_a_difference_that_the_reference_leaves_out_is_not_excused(tmp_path):
    (tmp_path / "ref.py").write_text("def f(): return {'y': [2]}")
    kernels = ptxscope.diff(*write_pair(tmp_path, SOURCE, LAUNCH), cpu=True, estimate=False).kernels
    assert [each.outputs.right for each in kernels] == ["new", None]
