"""Each launch here is wrong, though on a GPU only the last of these tests would fail."""

import torch
import triton
import triton.language as tl


@triton.jit
def unmasked(x):
    tl.store(x + tl.arange(0, 128), 1.0)  # overruns


@triton.jit
def accumulate(total):
    at = tl.arange(0, 128)
    tl.store(total + at, tl.load(total + at) + 1)  # reads what is there


@triton.jit
def shift(source, target):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(target + at, tl.load(source + at))  # races


@triton.jit(debug=True)
def insist(n):
    tl.device_assert(n < 0, "n is negative")  # fails


def test_overrun():
    unmasked[(1,)](torch.zeros(100, device="cuda"))


def test_unwritten():
    accumulate[(1,)](torch.empty(128, device="cuda"))


def test_overlap():
    x = torch.arange(384.0, device="cuda")
    shift[(2,)](x[:256], x[128:])


def test_assert():
    insist[(1,)](7)
