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
        count = tl.minimum(cols - first, BLOCK)
        own_mean = tl.sum(x, axis=0) / count
        centred = tl.where(mask, x - own_mean, 0.0)
        delta, share = own_mean - mean, count / (first + count)
        squares += tl.sum(centred * centred, axis=0) + delta * (delta * (share * first))
        mean += delta * share
    tl.store(y_ptr + row, squares / cols)
