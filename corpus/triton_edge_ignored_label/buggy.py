import triton
import triton.language as tl


@triton.jit
def mask_loss(x_ptr, labels_ptr, y_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    labels = tl.load(labels_ptr + offsets, mask=mask)
    y = tl.where(labels == -1, 0.0, x)
    tl.store(y_ptr + offsets, y, mask=mask)
