"""Gives each view of a recorded buffer a buffer of its own, so that its sizes can be inferred."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from ptxscope.launch.buffers import POINTER_BYTES, Buffer
from ptxscope.launch.dtypes import numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.outputs import plan_edits
from ptxscope.outputs.execution import EmulatedRun
from ptxscope.outputs.search.probes import Found, Prober, SearchProbe, Sides, old_plan

View = tuple[str, int]  # a buffer's name, and a byte of it that an argument points to
_MOST_BYTES = 32 << 20  # of copies


def separated(sides: Sides, prober: Prober) -> Sides:
    """Returns the launch as it was if its views depend on one another, or cannot be told apart."""
    plan = old_plan(sides)
    sources = {each.name: each for each in plan.buffers}
    shared = {name for name, start in _views(plan).values() if start}
    is_recorded = any(each.is_sample for each in plan.buffers) and not plan.reference
    if not (shared and is_recorded) or any(plan_edits.has_addresses(*side) for side in sides):
        return sides
    views, theirs = (sorted({e for e in _views(p).values() if e[0] in shared}) for _, p in sides)
    is_alike = views == theirs and all(sources[name] in sides[1][1].buffers for name in shared)
    if not is_alike or sum(sources[name].nbytes for name, _ in views) > _MOST_BYTES:
        return sides
    if any(
        sources[n].symbol or start % numpy_type(sources[n].dtype).itemsize for n, start in views
    ):
        return sides
    whole = {view: _copy(sources[view[0]], view[1]) for view in views}
    probe = SearchProbe(_with_own_buffers(sides, whole))
    old, new = prober.execute("old", probe), prober.execute("new", probe)
    usual = prober.execute("old", SearchProbe(sides))
    if old.run.fault or _bytes_written(old) != _bytes_written(usual):
        return sides
    cut = {view: _cut(sources[view[0]], view[1], each, old, new) for view, each in whole.items()}
    found = _with_own_buffers(sides, cut)
    return found if prober.run(SearchProbe(found)).found == Found.SAME else sides


def _views(plan: Plan) -> dict[int, View]:
    """By the place of each pointer among the arguments."""
    return {
        at: (name, int.from_bytes(plan.arguments[at : at + POINTER_BYTES], "little"))
        for at, name in plan.pointers
    }


def _bytes_written(done: EmulatedRun) -> int:
    return sum(count for (_, use), count in done.distinct.items() if use == "written")


def _copy(source: Buffer, start: int, shape: tuple[int, ...] | None = None) -> Buffer:
    """Copies a buffer from one of its bytes on, and round to its start."""
    first = start // numpy_type(source.dtype).itemsize
    name = f"{source.name}[{first}:]" if first else source.name
    copy = dataclasses.replace(source, name=name, shape=shape or source.shape)
    bits = source.unwritten_bits()
    if source.fill == "poison" or (bits is not None and bits[start : start + copy.nbytes].all()):
        return dataclasses.replace(copy, fill="poison")
    values = np.roll(source.initial(0).reshape(-1), -first)[: math.prod(copy.shape)]
    return dataclasses.replace(copy, fill=values.tobytes(), varies=source.is_sample)


def _cut(source: Buffer, start: int, whole: Buffer, old: EmulatedRun, new: EmulatedRun) -> Buffer:
    """Cuts a view to what is used of it. One with a stride keeps the size that this divides."""
    count = max(1, *(each.extents.get(whole.name, 0) for each in (old, new)))
    used = max(old.distinct.get((whole.name, use), 0) for use in ("read", "written"))
    is_strided = 0 < used < count * numpy_type(whole.dtype).itemsize
    return whole if is_strided else _copy(source, start, (count,))


def _with_own_buffers(sides: Sides, own: Mapping[View, Buffer]) -> Sides:
    def rebound(plan: Plan) -> Plan:
        arguments, pointers = bytearray(plan.arguments), dict(plan.pointers)
        for at, view in _views(plan).items():
            if view in own:
                arguments[at : at + POINTER_BYTES] = bytes(POINTER_BYTES)
                pointers[at] = own[view].name
        kept = (each for each in plan.buffers if all(each.name != name for name, _ in own))
        return dataclasses.replace(
            plan,
            arguments=bytes(arguments),
            pointers=tuple(pointers.items()),
            buffers=(*kept, *own.values()),
        )

    (old, before), (new, after) = sides
    return (old, rebound(before)), (new, rebound(after))
