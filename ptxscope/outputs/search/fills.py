"""Probes of the buffers that hold one value throughout, such as weights of 1 or offsets of 0."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from ptxscope.launch.buffers import UNBOUNDED, Buffer
from ptxscope.launch.dtypes import is_float
from ptxscope.launch.patterns import Among, Normal, Pattern
from ptxscope.outputs.execution import has_atomics
from ptxscope.outputs.search.probes import (
    Found,
    Prober,
    SearchProbe,
    Sides,
    new_plan,
    old_plan,
    with_limits,
)
from ptxscope.outputs.search.scalars import FRACTION, roomy

_MOST_BUFFERS = 4
_SPREAD = 0.05
_SHARE = 0.5  # of each row of integers, that is changed


def probes(base: Sides, prober: Prober) -> Iterator[SearchProbe]:
    """Yields only the probes that fail. Callers may always pass that value, so each is a demand."""
    kept = (e for e in old_plan(base).buffers if not (e.limits or e.is_pinned or e.symbol))
    kept = (each for each in kept if each in new_plan(base).buffers and each.compare != "none")
    found = [each for each in kept if _matters(each, base, prober) and _is_uniform(each)]
    for buffer in found[:_MOST_BUFFERS]:
        value = float(buffer.initial(0).flat[0])
        sides = with_limits(base, {buffer.name: UNBOUNDED})
        probe = SearchProbe(sides, patterns={buffer.name: _near(buffer, value)})
        if prober.execute("old", probe).run.fault_kind == "out-of-bounds":
            probe = roomy(probe)
        if prober.run(probe).found == Found.FAILS:
            demand = f"{buffer.name} to hold only {value:g}"
            yield dataclasses.replace(probe, demand=demand, is_doubtful=True, pin=buffer.name)


def _matters(buffer: Buffer, base: Sides, prober: Prober) -> bool:
    """Whether its first contents are an input, and no counter, lock or total of atomics."""
    if buffer.name not in prober.written:
        return buffer.name in prober.read
    if not is_float(buffer.dtype) or any(has_atomics(kernel) for kernel, _ in base):
        return False
    return buffer.name in prober.read | prober.written_less


def _is_uniform(buffer: Buffer) -> bool:
    if buffer.fill == "poison" or buffer.pointers or buffer.is_large or not buffer.nbytes:
        return False
    values = buffer.initial(0).reshape(-1).astype(np.float64)
    return bool((values == values[0]).all())


def _near(buffer: Buffer, value: float) -> Pattern:
    if not is_float(buffer.dtype):
        other = int(value) - 1 if value > 0 else int(value) + 1
        return Among((other,), _SHARE if buffer.shape[-1:] > (1,) else 1, "trailing")
    centre = FRACTION * (value if value and math.isfinite(value) else 1)
    return Normal(_SPREAD * abs(centre), centre)
