import triton
import triton.language as tl


@triton.jit
def variance(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    mean = 0.0
    squares = 0.0
    for first in range(0, cols, BLOCK):
        mask = first + c < cols
        x = tl.load(x_ptr + row * cols + first + c, mask=mask, other=0.0)
        mean += tl.sum(x, axis=0)
    mean /= cols
    for first in range(0, cols, BLOCK):
        mask = first + c < cols
        x = tl.load(x_ptr + row * cols + first + c, mask=mask, other=0.0)
        centred = tl.where(mask, x - mean, 0.0)
        squares += tl.sum(centred * centred, axis=0)
    tl.store(y_ptr + row, squares / cols)
