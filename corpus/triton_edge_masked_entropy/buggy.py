import triton
import triton.language as tl


@triton.jit
def entropy(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + c, mask=c < cols, other=-float("inf"))
    x -= tl.max(x, axis=0)
    log_p = x - tl.log(tl.sum(tl.exp(x), axis=0))
    p = tl.exp(log_p)
    tl.store(y_ptr + row, -tl.sum(tl.where(c < cols, p * log_p, 0.0), axis=0))
