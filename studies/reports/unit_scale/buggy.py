import torch
import triton
import triton.language as tl


@triton.jit
def backward_kernel(q, k, v, do, dq, dk, scale, length, D: tl.constexpr, T: tl.constexpr):
    """The gradients of causal linear attention, o = tril(scale * q k^T) v, for q and k."""
    t = tl.arange(0, T)
    at = (tl.program_id(0) * length + t[:, None]) * D + tl.arange(0, D)[None, :]
    live = t[:, None] < length
    ds = tl.dot(tl.load(do + at, live, 0.0), tl.trans(tl.load(v + at, live, 0.0)))
    ds = tl.where(t[:, None] >= t[None, :], ds, 0.0)
    tl.store(dq + at, tl.dot(ds, tl.load(k + at, live, 0.0)) * scale, live)
    tl.store(dk + at, tl.dot(tl.trans(ds), tl.load(q + at, live, 0.0)), live)


def backward(q, k, v, do, scale):
    heads, length, width = q.shape
    dq, dk = torch.empty_like(q), torch.empty_like(k)
    tile = max(16, triton.next_power_of_2(length))
    backward_kernel[(heads,)](q, k, v, do, dq, dk, scale, length, width, tile)
    return dq, dk
