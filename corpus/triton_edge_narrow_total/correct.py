import triton
import triton.language as tl


@triton.jit
def row_total(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + c, mask=c < cols, other=0)
    tl.store(y_ptr + row, tl.sum(x.to(tl.int64), axis=0))
