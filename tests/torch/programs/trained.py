"""Candidates with a backward, for `x.relu() * weight`. A test picks one by replacing KIND."""

import torch
import triton
import triton.language as tl

KIND = "right"


@triton.jit
def forward_kernel(x, weight, y, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + at, tl.maximum(tl.load(x + at, at < n), 0) * tl.load(weight), at < n)


@triton.jit
def backward_kernel(x, weight, dy, dx, n, KIND: tl.constexpr):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    value, given = tl.load(x + at, at < n), tl.load(dy + at, at < n)
    if KIND == "other_subgradient":
        given = tl.where(value >= 0, given, 0)
    elif KIND != "positives_only":
        given = tl.where(value > 0, given, 0)
    tl.store(dx + at, given if KIND == "no_weight" else given * tl.load(weight), at < n)


def forward(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    forward_kernel[(triton.cdiv(x.numel(), 64),)](x, weight, y := torch.empty_like(x), x.numel())
    return y


def backward(ctx, dy):
    x, weight = ctx.saved_tensors
    dy, dx = dy if KIND == "dense_only" else dy.contiguous(), torch.empty_like(x)
    backward_kernel[(triton.cdiv(x.numel(), 64),)](x, weight, dy, dx, x.numel(), KIND)
    if KIND == "first_layer":
        dx = None
    return dx, None if KIND == "frozen" else (dy * x.relu()).sum().view(1)


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


class Inference(torch.autograd.Function):
    forward, setup_context = staticmethod(forward), staticmethod(save)


class Stub(Inference):
    @staticmethod
    def backward(ctx, dy):
        return None, None


class Declines(Inference):
    @staticmethod
    def backward(ctx, dy):
        raise RuntimeError("for inference")


class Trained(Inference):
    backward = staticmethod(backward)


FUNCTION = Trained.apply


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(width) + 1)

    def forward(self, x):
        return FUNCTION(x, self.gain)
