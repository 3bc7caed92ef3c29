import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(x, y, cols, eps, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + col
    row = tl.load(x + at, mask=col < cols, other=0.0)
    scale = tl.rsqrt(tl.sum(row * row) / cols + eps)
    tl.store(y + at, row * scale, mask=col < cols)


def rms_norm(x, eps=1e-6):
    rows, cols = x.shape
    y = torch.empty_like(x)
    rms_norm_kernel[(rows,)](x, y, cols, eps, triton.next_power_of_2(cols))
    return y
