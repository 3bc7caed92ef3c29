"""Triton files that use the real PyTorch. `make test-torch` runs these."""

import torch

import ptxscope
from tests.support import write_pair

SOURCE = """import torch
import triton
import triton.language as tl

LIMIT = tl.constexpr(float(torch.iinfo(torch.int8).max))

if torch.cuda.is_available() and torch.cuda.get_device_properties(0).major == 8:
    WORKSPACE = torch.empty(16, device="cuda")

    @triton.heuristics({"IS_HALF": lambda args: args["y"].dtype == torch.float16})
    @triton.jit
    def fill(y, IS_HALF: tl.constexpr):
        tl.store(y, «LIMIT¦-LIMIT» if IS_HALF else 0.0)
else:

    @triton.jit
    def fill(y):
        tl.store(y, 0.0)
"""
LAUNCH = 'grid = 1\nargs = [{ name = "y", dtype = "float16", shape = 1, output = true }]'


def test_a_file_sees_the_real_pytorch_and_the_gpu_that_it_is_compiled_for(tmp_path):
    paths = write_pair(tmp_path, SOURCE, LAUNCH, ".py")
    (kernel,) = ptxscope.diff(*paths, cpu=True, arch="sm_80").kernels
    limit = torch.iinfo(torch.int8).max
    assert (kernel.outputs.witness.old, kernel.outputs.witness.new) == (limit, -limit)
