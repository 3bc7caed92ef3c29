"""Small correct kernels, which the programs beside this file launch."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, y, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) * factor, at < n)


def scaled(x, factor=2.0, y=None):
    assert x.is_cuda
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device) if y is None else y
    scale[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), factor, 128)
    return y


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return scaled(x, 3.0)

    @staticmethod
    def backward(context, gradient):
        return scaled(gradient.contiguous(), 3.0)
