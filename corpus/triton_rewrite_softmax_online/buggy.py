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
        new_peak = tl.maximum(peak, tl.max(x, axis=0))
        shift = tl.where(new_peak == -float("inf"), 0.0, new_peak)
        total = total * tl.exp(peak - shift) + tl.sum(tl.exp(x - shift), axis=0)
        peak = new_peak
    for first in range(0, cols, BLOCK):
        mask = first + c < cols
        x = tl.load(x_ptr + row * cols + first + c, mask=mask, other=-float("inf"))
        tl.store(y_ptr + row * cols + first + c, tl.exp(x - peak) / total, mask=mask)
