"""Launches in which an integer that Triton compiled away, as it was 1, is 2."""

import dataclasses
from collections.abc import Iterator, Mapping

from ptxscope.compare.verdict import same_bytes
from ptxscope.inputs.build import Kernel
from ptxscope.launch.plan import Plan
from ptxscope.outputs import plan_edits
from ptxscope.outputs.search.probes import SearchProbe, Sides

_STRIDE = 2


def probes(sides: Sides) -> Iterator[SearchProbe]:
    """Doubles each such integer alone, and then with the other strides, so that no rows overlap."""
    (old, before), (new, after) = sides
    if same_bytes(old.general, new.general):
        return
    theirs = plan_edits.parameters_of(new.general)
    own = plan_edits.scalars_of(old, before)
    doubled = {name: _STRIDE * value for name, value in own.items() if "stride" in name.lower()}
    is_alike = doubled.keys() <= theirs.keys() and own == plan_edits.scalars_of(new, after)
    for name in (each for each in old.ones if each in theirs):
        for others in [{}, doubled] if doubled and is_alike else [{}]:
            values = {**others, name: _STRIDE}
            first, second = _strided(old, before, values), _strided(new, after, values)
            if first and second:
                strided = (old.general, first), (new.general, second)
                yield SearchProbe(strided, f"{name} = {_STRIDE}", stride=name)


def _strided(kernel: Kernel, plan: Plan, values: Mapping[str, int | float]) -> Plan | None:
    if not (found := plan_edits.generalised(kernel, plan, values)):
        return None
    return dataclasses.replace(found, buffers=tuple(map(plan_edits.doubled, found.buffers)))
