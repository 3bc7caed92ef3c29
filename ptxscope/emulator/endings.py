"""Whether two runs of one launch, under different schedules, leave a buffer alike."""

import numpy as np

from ptxscope.emulator.device import Allocation, Array
from ptxscope.emulator.lowering.copies import adds_in_bulk
from ptxscope.emulator.runs import Run
from ptxscope.launch.dtypes import numpy_type

# How far apart two schedules may round, in a kernel that computes in these types.
_ROUNDING = {"f64": 1e-12, "f32": 5e-5, "f16": 2e-3, "bf16": 1.6e-2}
_TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_MARGIN = 16  # between rounding and what is surely more


def _contents(first: Run, second: Run, allocation: Allocation) -> tuple[Array, Array]:
    pages = np.union1d(first.written_pages(allocation), second.written_pages(allocation))
    return first.read_pages(allocation, pages), second.read_pages(allocation, pages)


def are_equal(first: Run, second: Run, allocation: Allocation) -> bool:
    return np.array_equal(*_contents(first, second, allocation))


def are_far_apart(first: Run, second: Run, allocation: Allocation) -> bool:
    """Whether two runs left a buffer further apart than rounding explains.

    A float may lie in a buffer of any type, as beside a flag in one word.
    """
    a, b = _contents(first, second, allocation)
    if np.array_equal(a, b):
        return False
    kinds = {op.flops[0] for op in first.ops.values() if op.flops} & _TYPES.keys()
    kinds |= {"f32"} if any(map(adds_in_bulk, first.ops.values())) else set()
    rtol = _MARGIN * max([allocation.rtol or 0, *(_ROUNDING[each] for each in kinds)])
    if allocation.rtol:
        return not _are_close(a.view(allocation.dtype), b.view(allocation.dtype), rtol)
    # Too many integers look like 16-bit floats.
    types = (numpy_type(_TYPES[e]) for e in kinds if allocation.dtype is None or "16" not in e)
    return not any(_differ_by_rounding(a.view(each), b.view(each), rtol) for each in types)


def _differ_by_rounding(a: Array, b: Array, rtol: float) -> bool:
    """Whether both look like floats and are close.

    An integer that is taken for a float is mostly tiny, or NaN if it is negative.
    """
    with np.errstate(all="ignore"):
        sizes = np.abs(a.astype(np.float64))
    bits = f"u{a.itemsize}"
    sizes = sizes[(a.view(bits) != b.view(bits)) & (sizes != 0)]
    least = 2.0**-100 if a.itemsize < 8 else 2.0**-900
    return bool((sizes >= least).all()) and _are_close(a, b, rtol)


def agree(first: Run, second: Run, allocation: Allocation, may_permute: bool) -> bool:
    a, b = _contents(first, second, allocation)
    if np.array_equal(a, b):
        return True
    dtype, rtol, ops = allocation.dtype, allocation.rtol, first.launch.kernel.program.ops
    if dtype is None:  # sums of floats come out differently in another order
        adds_floats = any(op.name == "atom.add.f32" or adds_in_bulk(op) for op in ops)
        dtype = np.dtype(np.float32 if adds_floats else np.uint32)
        rtol = _ROUNDING["f32"] if adds_floats else 0
    if rtol:
        rtol = max([rtol, *(_ROUNDING.get(op.flops[0], 0) for op in ops if op.flops)])
    a, b = a.view(dtype), b.view(dtype)
    return _are_close(a, b, rtol) or (may_permute and _are_close(_sorted(a), _sorted(b), rtol))


def _sorted(values: Array) -> Array:
    return np.sort(values if values.dtype.kind in "iub" else values.astype(np.float64))


def _are_close(a: Array, b: Array, rtol: float) -> bool:
    """Whether floats agree within `rtol` of themselves and of their median.

    The median allows for sums that cancel.
    """
    bits = f"u{a.itemsize}"
    unequal = a.view(bits) != b.view(bits)
    if not rtol or not unequal.any():
        return not unequal.any()
    with np.errstate(all="ignore"):
        x, y = a[unequal].astype(np.float64), b[unequal].astype(np.float64)
        sizes = np.abs(x[np.isfinite(x)])
        allowed = rtol * (np.abs(x) + (np.median(sizes) if sizes.size else 0))
        return bool(((np.abs(x - y) <= allowed) | (np.isnan(x) & np.isnan(y))).all())
