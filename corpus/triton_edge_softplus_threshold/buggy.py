import triton
import triton.language as tl


@triton.jit
def softplus(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    y = tl.log(1.0 + tl.exp(x))
    tl.store(y_ptr + offsets, y, mask=mask)
