"""A gap for a block or a grid that followed a size, and that the new host code may have fixed.

`<<<1, n>>>` and `<<<1, 256>>>` agree on every test with a small `n`. So does `n` rounded up to
256, and only a larger test tells those two apart.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ptxscope.emulator.runs import Budget
from ptxscope.outputs import plan_edits
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.observations import Observation, missing


def observe(cases: Sequence[Case], seed: int, budget: Budget) -> Iterator[Observation]:
    """`cases` are all the recorded launches of one kernel, on which the sides agree."""
    for part, axis in itertools.product(("block", "grid"), range(3)):
        before, after = (
            [getattr(case.plans[side], part)[axis] for case in cases] for side in (0, 1)
        )
        if before == after or len({*after}) > 1 or max(before) < 2:
            continue
        sizes = [plan_edits.scalars_of(*each.old) for each in cases]
        names = (name for name in sizes[0] if [each.get(name) for each in sizes] == before)
        if not (name := next(names, None)):
            continue
        # A kernel that strides over its work does the same with fewer threads or blocks.
        case = cases[before.index(max(before))]
        extent = [*getattr(case.new.plan, part)]
        extent[axis] = max(before) - 1
        change: dict[str, Any] = {part: tuple(extent)}
        fewer = Runnable(case.new.kernel, dataclasses.replace(case.new.plan, **change))
        seen = emulator.observe(dataclasses.replace(case, new=fewer), seed, budget).observation
        if not seen.agrees:
            message = (
                f"its {part} followed `{name}` and is now {after[0]} in every launch, "
                f"so it may need {name} <= {after[0]}"
            )
            yield missing("doubtful-demand", message, f"add a test with a larger {name}")
