"""Probes of the scalars that a launch holds fixed, such as a factor of 1 or an offset of 0."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from ptxscope.launch.plan import TRITON_ALIGNMENT, Plan
from ptxscope.outputs import plan_edits
from ptxscope.outputs.execution import EmulatedRun
from ptxscope.outputs.plan_edits import Number
from ptxscope.outputs.search.probes import Found, Prober, SearchProbe, Sides, new_plan, old_plan
from ptxscope.outputs.search.settings import assigned, is_alike, with_scalar

_MOST_SCALARS = 8
# These leave no trace in a product or a sum, so a side that ignores one agrees by accident.
_NEUTRAL = (0, 1)
_FRACTION = 0.75  # which keeps a float's sign and size, and keeps a probability one


def probes(base: Sides, listed: Sequence[Sides], prober: Prober) -> Iterator[SearchProbe]:
    """Yields only the probes that fail, so the rest do not count against the search's inputs."""
    fixed = sorted(_fixed(base, listed).items(), key=lambda each: each[1] not in _NEUTRAL)
    if not fixed:
        return
    before, after = (prober.execute(side, SearchProbe(base)) for side in ("old", "new"))
    for name, value in fixed[:_MOST_SCALARS]:
        for other in _other_values(value, bool(base[0][0].build.triton)):
            probe = _legal(base, name, other, before, prober)
            if not probe or prober.run(probe).found != Found.FAILS:
                continue
            done = prober.execute("new", probe)
            if isinstance(value, int) and not _does_as_much(after, done):
                continue  # it is a size, which the old side takes from its grid
            # The new side may work it out, or have it built in, as every caller passes the same.
            if value not in _NEUTRAL and is_alike(after, done):
                probe = dataclasses.replace(probe, demand=assigned(name, value), is_doubtful=True)
            yield probe
            break


def _fixed(base: Sides, listed: Sequence[Sides]) -> dict[str, Number]:
    """Returns the scalars with one value on both sides and at every shape, except sizes."""
    values = [plan_edits.scalars_of(*side) for sides in (base, *listed) for side in sides]
    counts = [math.prod(each.shape) for each in old_plan(base).buffers]
    found = plan_edits.free_scalars(base[1][0], new_plan(base))
    return {
        name: value
        for name, value in found.items()
        if math.isfinite(value) and all(each.get(name) == value for each in values)
        if isinstance(value, float) or value <= 1 or all(n % value for n in counts if n)
    }


def _other_values(value: Number, is_triton: bool) -> list[Number]:
    if isinstance(value, float):
        return [_FRACTION * (value or 1)]
    step = TRITON_ALIGNMENT if is_triton and value % TRITON_ALIGNMENT == 0 else 1
    return [value + step, *([value - step] if value >= step else [])]


def _legal(
    base: Sides, name: str, value: Number, usual: EmulatedRun, prober: Prober
) -> SearchProbe | None:
    """Makes a probe if the old side heeds the value and does as much work.

    A stride or an offset is given room.
    """
    if not (probe := with_scalar(base, name, value)):
        return None
    done = prober.execute("old", probe)
    if done.run.fault_kind == "out-of-bounds" and not old_plan(base).tensor_maps:
        (old, before), (new, after) = probe.sides
        probe = dataclasses.replace(probe, sides=((old, _roomy(before)), (new, _roomy(after))))
        done = prober.execute("old", probe)
    return probe if _does_as_much(usual, done) and not is_alike(usual, done) else None


def _roomy(plan: Plan) -> Plan:
    return dataclasses.replace(plan, buffers=tuple(map(plan_edits.doubled, plan.buffers)))


def _does_as_much(first: EmulatedRun, second: EmulatedRun) -> bool:
    """Whether a second run does as much work.

    A flag may choose which buffers are used, but not how much of one.
    """
    pairs = ((count, second.distinct.get(key, 0)) for key, count in first.distinct.items())
    is_idle = not (second.work and second.run.written)
    return not is_idle and all(a == b for a, b in pairs if a and b)
