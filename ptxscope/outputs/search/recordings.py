"""What the search may put in a buffer that holds one caller's data, where no file gives a range."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from ptxscope.launch.buffers import UNBOUNDED, Array, Buffer, Order
from ptxscope.launch.dtypes import is_float
from ptxscope.launch.plan import Plan
from ptxscope.outputs.search.probes import Sides, old_plan, with_buffers

_FEWEST_SORTED = 8  # floats; fewer may be in order by chance
_FEWEST_SETTINGS = 3  # distinct values; a long buffer with fewer is a mask


def opened(sides: Sides, written: Collection[str]) -> Sides:
    """Sets the limits of each sampled buffer.

    `written` has the buffers that the old side writes.
    """
    samples = (e for e in old_plan(sides).buffers if e.is_sample and not (e.pointers or e.symbol))
    return with_buffers(sides, {e.name: _freedom(e, e.name in written) for e in samples})


def may_be_data(buffer: Buffer, plan: Plan) -> bool:
    """Whether integers are too many and too large to be the lengths or labels of another's rows."""
    if not (buffer.is_sample and buffer.limits) or is_float(buffer.dtype):
        return False
    most = buffer.limits[1]
    largest = max(math.prod(each.shape) for each in plan.buffers)
    return 1 < most < math.inf and most * math.prod(buffer.shape) > largest


def _freedom(buffer: Buffer, is_written: bool) -> dict[str, object]:
    with np.errstate(invalid="ignore"):
        values = buffer.initial(0).reshape(-1).astype(np.float64)
    if (bits := buffer.unwritten_bits()) is not None:
        values = values[~bits.reshape(values.size, -1).any(axis=1)]
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    # What starts at one value and is then written is an accumulator, a counter or a lock.
    if not distinct.size or (is_written and distinct.size == 1):
        return {}
    if np.isin(distinct, (0, 1)).all() and (is_float(buffer.dtype) or distinct.size > 1):
        return {"limits": (0, 1), "is_whole": True}
    is_real = is_float(buffer.dtype)
    limits = _of_floats(buffer, distinct, values.size) if is_real else _of_integers(distinct)
    is_whole = distinct.size > 1 and bool((distinct == np.round(distinct)).all())
    return {"limits": limits, "is_whole": is_whole, "order": _order(buffer, values)}


def _of_floats(buffer: Buffer, distinct: Array, count: int) -> tuple[float, float] | None:
    """Returns floats' limits.

    An earlier kernel's results keep their sign, and probabilities their range.
    """
    if 1 < distinct.size < min(_FEWEST_SETTINGS, count):
        return None
    least, most = float(distinct[0]), float(distinct[-1])
    if not buffer.is_computed:
        return UNBOUNDED
    if least >= 0 and most <= 1:
        return 0, 1
    return 0 if least >= 0 else -math.inf, 0 if most <= 0 else math.inf


def _of_integers(distinct: Array) -> tuple[float, float] | None:
    """Returns integers' limits.

    Lengths and indices may be anything from 0 to the largest. One negative value is a marker.
    """
    if (distinct < 0).sum() > 1:
        return UNBOUNDED
    return (0, int(distinct[-1])) if distinct[-1] > 0 else None


def _order(buffer: Buffer, values: Array) -> Order | None:
    fewest = _FEWEST_SORTED if is_float(buffer.dtype) else 2
    if values.size < fewest or values[0] == values[-1] or (values[1:] < values[:-1]).any():
        return None
    return "offsets" if values[0] == 0 and not is_float(buffer.dtype) else "sorted"


def as_computed(plan: Plan, names: Collection[str]) -> Plan:
    """Marks the buffers that an earlier kernel wrote."""
    buffers = (dataclasses.replace(e, is_computed=e.name in names) for e in plan.buffers)
    return dataclasses.replace(plan, buffers=tuple(buffers))
