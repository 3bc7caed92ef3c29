import triton
import triton.language as tl


@triton.jit
def cosine(a_ptr, b_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    a = tl.load(a_ptr + row * cols + c, mask=c < cols, other=0.0)
    b = tl.load(b_ptr + row * cols + c, mask=c < cols, other=0.0)
    norms = tl.sqrt(tl.sum(a * a, axis=0)) * tl.sqrt(tl.sum(b * b, axis=0))
    tl.store(y_ptr + row, tl.sum(a * b, axis=0) / norms)
