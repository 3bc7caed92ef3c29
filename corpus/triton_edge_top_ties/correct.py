import triton
import triton.language as tl


@triton.jit
def one_hot_max(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + c, mask=c < cols, other=-float("inf"))
    is_peak = x == tl.max(x, axis=0)
    chosen = c == tl.min(tl.where(is_peak, c, BLOCK), axis=0)
    y = tl.where(chosen, 1.0, 0.0)
    tl.store(y_ptr + row * cols + c, y, mask=c < cols)
