import triton
import triton.language as tl


@triton.jit
def swiglu(gate_ptr, up_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    c = tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + row * cols + c, mask=c < cols)
    up = tl.load(up_ptr + row * cols + c, mask=c < cols)
    y = gate * tl.sigmoid(gate) * up
    tl.store(y_ptr + row * cols + c, y, mask=c < cols)
