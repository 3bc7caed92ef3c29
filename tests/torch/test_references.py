"""A Triton kernel that is checked against a PyTorch function. `make test-torch` runs this."""

import ptxscope
from tests.support import write_pair

SOURCE = """import triton
import triton.language as tl

@triton.jit
def softmax(x, y, cols, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * cols + at
    values = tl.load(x + row, mask=at < cols, other=«0.0¦-float("inf")»).to(tl.float32)
    powers = tl.exp(values - tl.max(values))
    tl.store(y + row, powers / tl.sum(powers), mask=at < cols)
"""
LAUNCH = """reference = "ref.py::softmax"
grid = "rows"
args = [
  { name = "x", dtype = "bfloat16", shape = ["rows", "cols"] },
  { name = "y", dtype = "bfloat16", shape = ["rows", "cols"], output = true },
  { dtype = "int32", value = "cols" },
  { name = "BLOCK", value = 128, constexpr = true },
]
check = [{ rows = 2, cols = 100 }]
"""
REFERENCE = """import torch.nn.functional as F

def softmax(x, BLOCK):
    assert str(x.dtype) == "torch.float64" and BLOCK == 128
    return F.softmax(x.requires_grad_(), dim=-1)
"""


def test_a_reference_that_imports_pytorch_gets_tensors(tmp_path):
    paths = write_pair(tmp_path, SOURCE, LAUNCH, ".py")
    (tmp_path / "ref.py").write_text(REFERENCE)
    outputs = ptxscope.diff(*paths, cpu=True).kernels[0].outputs
    assert (outputs.verdict, outputs.right) == ("differ", "new")
    assert ptxscope.inspect(paths[1], search=0).kernels[0].outputs.verdict == "same"
