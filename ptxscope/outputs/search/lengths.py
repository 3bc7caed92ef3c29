"""Probes with longer sequences than a recorded launch had, so that they take several tiles.

Lengths and offsets lie in buffers, and can only grow together with the sizes that hold them.
"""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ptxscope.hardware.architectures import MAX_GRID
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.dtypes import integer_range, is_float
from ptxscope.launch.plan import Plan
from ptxscope.outputs import plan_edits
from ptxscope.outputs.guessing.candidates import names_used
from ptxscope.outputs.search import sizes
from ptxscope.outputs.search.dimensions import has_offsets, lengths_in
from ptxscope.outputs.search.probes import (
    Found,
    Prober,
    SearchProbe,
    Sides,
    old_plan,
    with_buffers,
)
from ptxscope.outputs.search.starts import Start

_MOST_BUFFERS, _MOST_HOLDERS = 3, 2
_TILES = 2  # that the longest sequence is made to pass
_LARGEST_FLOOR = 128  # under a tile that the host fits to the sequences


def probes(
    base: Sides, varied: Sequence[Buffer], start: Start, prober: Prober
) -> Iterator[SearchProbe]:
    integers = [each for each in varied if each.is_sample and not is_float(each.dtype)]
    if offsets := [each for each in integers if has_offsets(each)]:
        yield from _of_offsets(base, offsets, prober)
    bounded = [e for e in integers if e.limits and 1 < e.limits[1] < math.inf and e not in offsets]
    for each in bounded[:_MOST_BUFFERS] if start.dimensions else ():
        yield from _of_lengths(base, each, start, prober)


def _factor(base: Sides, longest: int, prober: Prober) -> int:
    """An odd one, which leaves ragged lengths ragged."""
    constants = (*old_plan(base).constants, *prober.goals.constants, *prober.goals.other_constants)
    tiles = (e for e in constants if isinstance(e, int) and e <= sizes.LARGEST_TILE)
    tile = max([math.prod(old_plan(base).block), *tiles])
    return max(_TILES * tile // longest + 1, _TILES) | 1


def _scaled(sides: Sides, names: Collection[str], factor: int) -> Sides | None:
    """Multiplies the values of some buffers, if their types can hold that."""
    fields = {}
    for each in (each for each in old_plan(sides).buffers if each.name in names):
        assert each.limits
        most, values = int(each.limits[1]) * factor, each.initial(0)
        if most > integer_range(each.dtype)[1]:
            return None
        fill = np.where(values > 0, values * factor, values).tobytes()  # a marker stays
        fields[each.name] = {"fill": fill, "varies": True, "limits": (0, most)}
    return with_buffers(sides, fields)


def _probe(base: Sides, sides: Sides, names: Sequence[str], longest: int, k: int) -> SearchProbe:
    """A failure is only a demand if the host may fit the new side's launch to the sequences."""
    (old, before), (new, after) = base
    words = f"`{'`, `'.join(names)}` multiplied by {k}"
    probe = SearchProbe(sides, words, is_stretched=True)
    room = after.constants if new.build.triton else after.block[:1]
    tile = max(room, default=0)
    is_fitted = longest <= tile and (tile < 2 * longest or tile <= _LARGEST_FLOOR)
    is_fitted |= bool(after.shared_bytes) and not new.build.triton
    is_as_before = (before.constants, before.block) == (after.constants, after.block)
    if is_as_before and not is_fitted and _given(new, after) <= _given(old, before):
        return probe
    demand = f"sequences in {names[0]} as short as the command's"
    return dataclasses.replace(probe, demand=demand, is_doubtful=True)


def _given(kernel: Kernel, plan: Plan) -> set[object]:
    """The scalars that a kernel reads."""
    places = zip(
        kernel.function.parameters if kernel.function else (),
        plan_edits.parameters_of(kernel),
        strict=False,
    )
    used = names_used(kernel)
    read = {name for variable, name in places if variable.name in used}
    return {e for e in plan_edits.scalars_of(kernel, plan).items() if e[0] in read}


def _of_lengths(base: Sides, buffer: Buffer, start: Start, prober: Prober) -> Iterator[SearchProbe]:
    """Grows lengths or indices together with each of the least sizes that hold them."""
    assert buffer.limits and start.resize
    shape, longest = start.shape_of(base), int(buffer.limits[1])
    factor = _factor(base, longest, prober)
    holders = sorted((name for name in shape if shape[name] >= longest), key=shape.__getitem__)
    for name in holders[:_MOST_HOLDERS]:
        (grown,) = start.resize([shape | {name: shape[name] * factor}])
        if not grown or buffer not in old_plan(grown).buffers:
            continue
        if not (sides := _scaled(grown, [buffer.name], factor)):
            continue
        probe = _probe(base, sides, [buffer.name], longest, factor)
        short, long = (prober.execute("old", each) for each in (SearchProbe(grown), probe))
        # It reaches no further for labels, which may have a bound that only the callers know.
        if long.work and short.work and long.extents != short.extents:
            if prober.run(SearchProbe(grown)).found == Found.SAME:
                yield probe
            return


def _of_offsets(base: Sides, offsets: Sequence[Buffer], prober: Prober) -> Iterator[SearchProbe]:
    """Grows every sequence, the buffers that they lie in, and a grid's axis if that is needed."""
    names = [each.name for each in offsets]
    totals, longests = ({*each} for each in zip(*map(lengths_in, offsets), strict=True))
    factor = _factor(base, max(longests), prober)
    if not (scaled := _scaled(base, names, factor)):
        return
    before, after = (_with_room(*side, names, totals, longests, factor) for side in scaled)
    if not (before and after) or before.buffers == old_plan(scaled).buffers:
        return
    (old, _), (new, _) = base
    for plan in _on_each_grid(old, before, factor):
        tried = []
        for other in sorted(_on_each_grid(new, after, factor), key=lambda e: e.grid != plan.grid):
            probe = _probe(base, ((old, plan), (new, other)), names, max(longests), factor)
            if (found := prober.run(probe).found) in (Found.ILLEGAL, Found.SAME):
                break
            tried.append(probe)
        if found == Found.SAME or tried:
            yield probe if found == Found.SAME else tried[0]
            return


def _with_room(
    kernel: Kernel,
    plan: Plan,
    offsets: Collection[str],
    totals: set[int],
    longests: set[int],
    k: int,
) -> Plan | None:
    """Grows each axis that holds all the sequences, and the scalars that follow from it."""
    buffers, grown = [], totals | longests
    for each in plan.buffers:
        is_flat = len(each.shape) == 1
        axes = (
            axis
            for (axis, size), total in itertools.product(enumerate(each.shape), totals)
            if size == total or (is_flat and size % total == 0)
        )
        if each.symbol or each.name in offsets or (axis := next(axes, None)) is None:
            buffers.append(each)
            continue
        shape = (*each.shape[:axis], each.shape[axis] * k, *each.shape[axis + 1 :])
        buffers.append(plan_edits.reshaped(each, shape, is_drawn=False))
        grown |= {math.prod(each.shape[first:]) for first in range(axis + 1)}
    given = plan_edits.free_scalars(kernel, plan).items()
    scalars = {n: v * k for n, v in given if isinstance(v, int) and v > 1 and v in grown}
    if plan_edits.has_addresses(kernel, plan) or plan.cooperative:
        return None
    found = plan_edits.with_scalars(kernel, plan, scalars)
    shown = {name: scalars.get(name, value) for name, value in plan.shape.items()}
    return found and dataclasses.replace(found, shape=shown, buffers=tuple(buffers))


def _on_each_grid(kernel: Kernel, plan: Plan, factor: int) -> Iterator[Plan]:
    """Yields the launch on its own grid, and then with each axis that it reads grown."""
    yield plan
    for axis, letter in enumerate("xyz"):
        x, y, z = grid = [n * factor if at == axis else n for at, n in enumerate(plan.grid)]
        if f"%ctaid.{letter}" in names_used(kernel) and grid[axis] <= MAX_GRID[axis]:
            yield dataclasses.replace(plan, grid=(x, y, z))
