import triton
import triton.language as tl


@triton.jit
def row_sum(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    total = 0.0
    for first in range(0, cols, BLOCK):
        mask = first + c < cols
        x = tl.load(x_ptr + row * cols + first + c, mask=mask, other=0.0)
        total += tl.sum(x, axis=0)
    tl.store(y_ptr + row, total)
