import torch
import triton
import triton.language as tl


@triton.jit
def step_kernel(x, weights, states, slots, y, slot_stride, dim, BLOCK: tl.constexpr):
    """One step of a convolution of width 2, whose last input lies in a slot of a cache."""
    request, d = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.load(slots + request)
    state = states + slot * slot_stride + d
    last, now = tl.load(state, d < dim), tl.load(x + request * dim + d, d < dim)
    out = last * tl.load(weights + d, d < dim) + now * tl.load(weights + dim + d, d < dim)
    tl.store(y + request * dim + d, out, d < dim)
    tl.store(state, now, d < dim)


def step(x, weights, states, slots):
    requests, dim = x.shape
    y = torch.empty_like(x)
    grid = (requests, triton.cdiv(dim, 128))
    step_kernel[grid](x, weights, states, slots, y, states.stride(0), dim, 128)
    return y
