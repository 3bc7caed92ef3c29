"""Which failure a review opens with."""

import ptxscope
from tests.support import write_pair

SOURCE = """
__global__ void already(int* y) { y[threadIdx.x + 1] = «1¦1 + (threadIdx.x > 99)»; }
__global__ void introduced(int* y) { y[threadIdx.x] = «1¦2»; }
"""
ENTRY = """[[kernels]]
kernel = "{}"
args = [{{ dtype = "int32", shape = 32, fill = "zeros" }}]
"""


def test_what_the_change_broke_comes_before_a_fault_that_both_sides_have(tmp_path):
    launch = "grid = 1\nblock = 32\n" + ENTRY.format("already") + ENTRY.format("introduced")
    result = ptxscope.diff(*write_pair(tmp_path, SOURCE, launch), estimate=False, search=0)
    assert [each.outputs.outcome for each in result.kernels] == ["failed", "failed"]
    assert result.deciding_kernel == "introduced"
