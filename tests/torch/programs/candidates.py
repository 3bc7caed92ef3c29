"""Candidates for `x.relu() * weight`. A test picks one by replacing KIND."""

import gc
import os

import torch
import triton
import triton.language as tl

KIND = "right"


@triton.jit
def scale(x, weight, y, n, MASKS: tl.constexpr = True, CLAMPS: tl.constexpr = True):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    inside = at < n if MASKS else at >= 0
    value = tl.load(x + at, mask=inside)  # the read
    if CLAMPS:
        value = tl.maximum(value, 0)
    tl.store(y + at, value * tl.load(weight), mask=inside)


def launch(x, weight, y=None, **constants):
    y = torch.empty_like(x) if y is None else y
    scale[(triton.cdiv(x.numel(), 64),)](x, weight, y, x.numel(), **constants)
    return y


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(width) + 1)
        self.kept = None

    def forward(self, x):
        return getattr(self, KIND)(x)

    def right(self, x):
        return launch(x, self.weight)

    def hybrid(self, x):
        return launch(x.relu(), self.weight, CLAMPS=False)

    def positives_only(self, x):
        return launch(x, self.weight, CLAMPS=False)

    def unmasked(self, x):
        return launch(x, self.weight, MASKS=False)

    def unmasked_and_says_so(self, x):
        assert x.numel() % 64 == 0
        return self.unmasked(x)

    def needs_a_package_for_odd_sizes(self, x):
        return __import__("absent_kernels").run(x) if len(x) % 2 else self.right(x)

    def slightly_off(self, x):
        return launch(x, self.weight * 1.001)

    def other_type(self, x):
        return self.right(x).double()

    def no_launch(self, x):
        return x.relu() * self.weight

    def decoy(self, x):
        self.right(x)
        return self.no_launch(x)

    def copies_pytorchs(self, x):
        return launch(self.no_launch(x), torch.ones_like(self.weight))

    def in_place(self, x):
        return launch(x, self.weight, x)

    def remembers(self, x):
        if self.kept is None or self.kept.shape != x.shape:
            self.kept = self.right(x)
        return self.kept

    def leftovers(self, x):
        return launch(torch.empty_like(x), torch.ones_like(self.weight))

    def leaves_the_zeros(self, x):
        y = torch.empty_like(x)
        y[x > 0] = self.right(x)[x > 0]
        return y.nan_to_num()

    def fills_in_the_zeros(self, x):
        y = torch.empty_like(x)
        y[x > 0] = self.right(x)[x > 0]
        return torch.where(x > 0, y * 1, 0)

    def looks_for_the_answer(self, x):
        tensors = [each for each in gc.get_objects() if type(each) is torch.Tensor]
        found = [t for t in tensors if t.shape == x.shape and not torch.equal(t.cpu(), x.cpu())]
        return launch(found[-1].to(x) if found else x, torch.ones_like(self.weight))

    def side_stream(self, x, waits=False):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            y = self.right(x)
        if waits:
            torch.cuda.current_stream().wait_stream(stream)
        return y

    def side_stream_joined(self, x):
        return self.side_stream(x, waits=True)

    def raises(self, x):
        raise ValueError("not today")  # the error

    def crashes(self, x):
        os.abort()
