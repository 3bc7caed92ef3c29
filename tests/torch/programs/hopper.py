"""For sm_90. After one plain launch it tries what the emulator lacks, and hides the errors."""

import contextlib

import torch
import triton
import triton.language as tl
from kernels import scaled
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def clear(descriptor):
    descriptor.store([0, 0], tl.zeros([16, 16], tl.float32))


@triton.jit
def describe(x):
    clear(tl.make_tensor_descriptor(x, [16, 16], [16, 1], [16, 16]))


def allocate(size, alignment, stream):
    print("scratch of", size)
    return torch.empty(size, dtype=torch.int8, device="cuda")


x = torch.ones(16, 16, device="cuda")
print(torch.cuda.get_device_name(), torch.cuda.get_device_capability())
print(scaled(x).sum().item())
triton.set_allocator(allocate)
with contextlib.suppress(RuntimeError):
    torch.cuda.CUDAGraph()
with contextlib.suppress(RuntimeError):
    clear[(1,)](TensorDescriptor.from_tensor(x, [16, 16]))
with contextlib.suppress(RuntimeError):
    describe[(1,)](x)
