import triton
import triton.language as tl


@triton.jit
def layernorm(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + c, mask=c < cols, other=0.0)
    mean = tl.sum(x, axis=0) / cols
    centred = tl.where(c < cols, x - mean, 0.0)
    variance = tl.sum(x * x, axis=0) / cols - mean * mean
    y = centred / tl.sqrt(variance + 1e-5)
    tl.store(y_ptr + row * cols + c, y, mask=c < cols)
