"""Probes of the scalars that a launch holds fixed, such as a factor of 1 or an offset of 0."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from ptxscope.outputs import plan_edits
from ptxscope.outputs.execution import EmulatedRun
from ptxscope.outputs.plan_edits import Number
from ptxscope.outputs.search.probes import Found, Prober, SearchProbe, Sides, new_plan, old_plan
from ptxscope.outputs.search.settings import assigned, is_a_size, is_alike, least_step, with_scalar

_MOST_SCALARS = 8
# These leave no trace in a product or a sum, so a side that ignores one agrees by accident.
_NEUTRAL = (0, 1)
FRACTION = 0.75  # which keeps a float's sign and size, and keeps a probability one
_TINY = 1e-2  # a change to a smaller float, such as an epsilon, may be lost in rounding
_LARGEST_BOUND, _MOST_DOUBLINGS = 1 << 16, 4


def probes(base: Sides, listed: Sequence[Sides], prober: Prober) -> Iterator[SearchProbe]:
    """Yields only the probes that fail, so the rest do not count against the search's inputs."""
    fixed = sorted(_fixed(base, listed).items(), key=lambda each: each[1] not in _NEUTRAL)
    if not fixed:
        return
    before, after = (prober.execute(side, SearchProbe(base)) for side in ("old", "new"))
    for name, value in fixed[:_MOST_SCALARS]:
        for other in _other_values(base, value):
            is_flag = isinstance(value, int) and {value, other} == {0, 1}
            is_flag = is_flag and _is_flag(base, name, prober)
            probe = _legal(base, name, other, before, prober, is_flag)
            if not probe or prober.run(probe).found != Found.FAILS:
                continue
            done = prober.execute("new", probe)
            if isinstance(value, int) and not is_flag and not _does_as_much(after, done):
                continue  # it is a size, which the old side takes from its grid
            # The new side may work it out, or have it built in, as every caller passes the same.
            if value not in _NEUTRAL and is_alike(after, done):
                probe = dataclasses.replace(probe, demand=assigned(name, value), is_doubtful=True)
            yield probe
            break
        else:
            yield from _far_off(base, name, value, before, after, prober)


def _is_flag(base: Sides, name: str, prober: Prober) -> bool:
    """Whether it is a `bool`, or an integer that the old side only tests for 0."""
    one, two = (with_scalar(base, name, value) for value in (1, 2))
    return not (one and two) or is_alike(prober.execute("old", one), prober.execute("old", two))


def _far_off(
    base: Sides, name: str, value: Number, before: EmulatedRun, after: EmulatedRun, prober: Prober
) -> Iterator[SearchProbe]:
    """Tries a value that no caller may pass, so a failure is only a doubtful demand."""
    probe, demand = None, assigned(name, value)
    if isinstance(value, float) and 0 < abs(value) < _TINY:
        probe = _legal(base, name, math.copysign(FRACTION, value), before, prober)
        if probe and not is_alike(after, prober.execute("new", probe)):
            return  # the new side heeds it too, and may rightly take it to be small
    elif isinstance(value, int) and value > 1:
        bounds = (each for each in prober.goals.new_bounds if value < each <= _LARGEST_BOUND)
        if bound := next(bounds, None):
            probe, demand = _with_room(base, name, 2 * bound, prober), f"{name} <= {bound}"
    if probe and prober.run(probe).found == Found.FAILS:
        yield dataclasses.replace(probe, demand=demand, is_doubtful=True)


def _with_room(base: Sides, name: str, value: int, prober: Prober) -> SearchProbe | None:
    """Raises a count, and enlarges the buffers until the old side stays within them."""
    probe = None if old_plan(base).tensor_maps else with_scalar(base, name, value)
    for _ in range(_MOST_DOUBLINGS):
        if not probe or prober.execute("old", probe).run.fault_kind != "out-of-bounds":
            return probe
        probe = roomy(probe)
    return None


def _fixed(base: Sides, listed: Sequence[Sides]) -> dict[str, Number]:
    """Returns the scalars with one value on both sides and at every shape, except sizes."""
    values = [plan_edits.scalars_of(*side) for sides in (base, *listed) for side in sides]
    found = plan_edits.free_scalars(base[1][0], new_plan(base))
    return {
        name: value
        for name, value in found.items()
        if math.isfinite(value) and all(each.get(name) == value for each in values)
        if isinstance(value, float) or value <= 1 or not is_a_size(base, value)
    }


def _other_values(base: Sides, value: Number) -> list[Number]:
    if isinstance(value, float):
        return [FRACTION * (value or 1)]
    step = least_step(base, value)
    return [value + step, *([value - step] if value >= step else [])]


def _legal(
    base: Sides, name: str, value: Number, usual: EmulatedRun, prober: Prober, is_flag: bool = False
) -> SearchProbe | None:
    """Makes a probe if the old side heeds the value and does as much work.

    A flag may choose less work. A stride or an offset is given room.
    """
    if not (probe := with_scalar(base, name, value)):
        return None
    done = prober.execute("old", probe)
    if done.run.fault_kind == "out-of-bounds" and not old_plan(base).tensor_maps:
        probe = roomy(probe)
        done = prober.execute("old", probe)
    is_legal = bool(done.work) if is_flag else _does_as_much(usual, done)
    return probe if is_legal and not is_alike(usual, done) else None


def roomy(probe: SearchProbe) -> SearchProbe:
    old, new = (
        (kernel, dataclasses.replace(plan, buffers=tuple(map(plan_edits.doubled, plan.buffers))))
        for kernel, plan in probe.sides
    )
    return dataclasses.replace(probe, sides=(old, new))


def _does_as_much(first: EmulatedRun, second: EmulatedRun) -> bool:
    """Whether a second run does as much work on the buffers that both use."""
    pairs = ((count, second.distinct.get(key, 0)) for key, count in first.distinct.items())
    is_idle = not (second.work and second.run.written)
    return not is_idle and all(a == b for a, b in pairs if a and b)
