"""Probes of what a recorded launch holds fixed: its limits, its markers and its block."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ptxscope.hardware.architectures import WARP_SIZE
from ptxscope.launch.buffers import Array, Buffer
from ptxscope.launch.patterns import Among
from ptxscope.launch.plan import TRITON_ALIGNMENT
from ptxscope.outputs import plan_edits
from ptxscope.outputs.execution import EmulatedRun
from ptxscope.outputs.guessing.candidates import names_used
from ptxscope.outputs.plan_edits import Number
from ptxscope.outputs.search.probes import Prober, SearchProbe, Sides, old_plan, with_limits

_MOST_LIMITS, _MOST_VALUES = 4, 3
_MARKER = -1


def lowered_limits(base: Sides, prober: Prober) -> Iterator[SearchProbe]:
    """Lowers a window or capacity that the launch never reaches, until the old side heeds it."""
    own, theirs = (plan_edits.free_scalars(*side) for side in base)
    integers = {name: value for name, value in own.items() if isinstance(value, int) and value > 1}
    axes = {size for each in old_plan(base).buffers for size in each.shape}
    names = [name for name, value in integers.items() if theirs.get(name) == value]
    names = [name for name in names if not is_a_size(base, integers[name])]
    for name in sorted(names, key=lambda each: -own[each])[:_MOST_LIMITS]:
        value, usual = integers[name], prober.execute("old", SearchProbe(base))
        raised = with_scalar(base, name, 2 * value)
        if not (raised and is_alike(usual, prober.execute("old", raised))):
            continue
        unit = least_step(base, value)
        halves = {size // 2 // unit * unit for size in (*axes, *integers.values()) if size < value}
        for lower in sorted(halves - {0}, reverse=True)[:_MOST_VALUES]:
            probe = with_scalar(base, name, lower)
            done = prober.execute("old", probe) if probe else None
            if probe and done and _writes_as_much(usual, done) and not is_alike(usual, done):
                # One that the new side ignores may be a bound that every caller's data keeps to.
                if is_alike(*(prober.execute("new", each) for each in (SearchProbe(base), probe))):
                    demand = f"data that never reaches {name}"
                    probe = dataclasses.replace(probe, demand=demand, is_doubtful=True)
                yield probe
                break


def is_a_size(sides: Sides, value: int) -> bool:
    """Whether a positive integer divides a buffer, as a size or a stride does."""
    counts = (math.prod(each.shape) for each in old_plan(sides).buffers)
    return any(count % value == 0 for count in counts if count)


def least_step(sides: Sides, value: int) -> int:
    """Returns what an integer may move by. Triton compiles in that one is a multiple of 16."""
    return TRITON_ALIGNMENT if sides[0][0].build.triton and value % TRITON_ALIGNMENT == 0 else 1


def with_scalar(sides: Sides, name: str, value: Number) -> SearchProbe | None:
    before, after = (plan_edits.with_scalars(*side, {name: value}) for side in sides)
    if not (before and after):
        return None
    shape = {key: each for key, each in before.shape.items() if key != name}
    before, after = (dataclasses.replace(each, shape=shape) for each in (before, after))
    return SearchProbe(
        ((sides[0][0], before), (sides[1][0], after)), assigned(name, value), scalar=name
    )


def assigned(name: str, value: Number) -> str:
    return f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}"


def _writes_as_much(first: EmulatedRun, second: EmulatedRun) -> bool:
    written = (key for key in first.distinct if key[1] == "written")
    return bool(second.work) and all(first.distinct[e] == second.distinct.get(e) for e in written)


def is_alike(first: EmulatedRun, second: EmulatedRun) -> bool:
    return bool(first.work and second.work) and all(
        np.array_equal(*_common(first.run.buffers[name], second.run.buffers[name]), equal_nan=True)
        for name in first.run.written | second.run.written
    )


def _common(first: Array, second: Array) -> tuple[Array, Array]:
    """Returns the elements that both have, since the second may have been given more room."""
    return first.reshape(-1), second.reshape(-1)[: first.size]


def markers(base: Sides, varied: Sequence[Buffer], prober: Prober) -> Iterator[SearchProbe]:
    """Puts -1 among indices, if an edited comparison of the old side treats it specially."""
    for each in varied if prober.goals.edits_an_old_comparison else ():
        if each.dtype.startswith("int") and each.limits and each.limits[0] == 0 and not each.order:
            sides = with_limits(base, {each.name: (_MARKER, each.limits[1])})
            marked, *others = (
                SearchProbe(
                    sides, f"with {_MARKER} for padding", {each.name: Among((value,), share)}
                )
                for value, share in ((_MARKER, 0.5), (0, 0.5), (0, 0))
            )
            turns = [
                prober.goals.turns(base[0][0], prober.execute("old", e)) for e in (marked, *others)
            ]
            if turns[0] - turns[1] - turns[2]:
                yield marked


def smaller_blocks(base: Sides) -> Iterator[SearchProbe]:
    """Tries smaller blocks where both sides read the block's size, as a host may fit it."""
    (old, before), (new, after) = base
    is_adaptive = all("%ntid.x" in names_used(each) for each in (old, new))
    if old.build.triton or before.block != after.block or not is_adaptive:
        return
    if all(each < before.block[0] for each in plan_edits.scalars_of(old, before).values()):
        return  # it is larger than the input already
    halves = (before.block[0] >> n for n in itertools.count(1))
    for threads in itertools.takewhile(lambda each: each and each % WARP_SIZE == 0, halves):
        block = threads, *before.block[1:]
        first, second = (dataclasses.replace(each, block=block) for each in (before, after))
        yield SearchProbe(((old, first), (new, second)), demand="blocks as large as the command's")
