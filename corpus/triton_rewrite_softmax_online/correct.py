import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    peak = -float("inf")
    total = 0.0
    for first in range(0, cols, BLOCK):
        mask = first + c < cols
        x = tl.load(x_ptr + row * cols + first + c, mask=mask, other=-float("inf"))
        peak = tl.maximum(peak, tl.max(x, axis=0))
    for first in range(0, cols, BLOCK):
        mask = first + c < cols
        x = tl.load(x_ptr + row * cols + first + c, mask=mask, other=-float("inf"))
        total += tl.sum(tl.exp(x - peak), axis=0)
    for first in range(0, cols, BLOCK):
        mask = first + c < cols
        x = tl.load(x_ptr + row * cols + first + c, mask=mask, other=-float("inf"))
        tl.store(y_ptr + row * cols + first + c, tl.exp(x - peak) / total, mask=mask)
