import triton
import triton.language as tl


@triton.jit
def scale(x, y, n, BLOCK: tl.constexpr, KIND: tl.constexpr, MODE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n).to(KIND)
    if MODE == "double":
        values *= 2
    tl.store(y + at, values, mask=at <= n)
