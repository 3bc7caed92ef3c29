"""What launch files ask of a pair of kernels, shape by shape. Nothing here needs NumPy."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ptxscope.compare.metrics import Geometry
from ptxscope.inputs.build import Kernel, Specialised
from ptxscope.launch import spec
from ptxscope.launch.expressions import Shape
from ptxscope.launch.spec import LaunchPair, LaunchSpec

Purpose = Literal["check", "time"]


class Call(NamedTuple):
    """One side at one shape."""

    kernel: Kernel  # as compiled for this shape, which Triton specialises for
    launch: LaunchSpec
    shape: Shape
    path: Path  # of the launch file
    tuned: Shape  # what an autotuner or heuristics chose
    configuration: str = ""  # as Triton's compiler is asked for it

    @property
    def geometry(self) -> Geometry:
        if variant := self.kernel.build.triton:
            return Geometry(variant.threads, "launch file", variant.shared_bytes)
        where = self.launch, self.shape, str(self.path)
        threads = math.prod(spec.block_of(*where))
        return Geometry(threads, "launch file", spec.shared_bytes_of(*where))


class CallPair(NamedTuple):
    old: Call
    new: Call
    purpose: Purpose
    label: Shape  # tells it from the others at its shape

    @property
    def is_empty(self) -> bool:
        """Whether neither side has a block to run, as with no elements."""
        sides = (self.old, self.new)
        return all(spec.is_empty(each.launch, each.shape | each.tuned) for each in sides)

    @property
    def shape(self) -> Shape:
        return self.old.shape | self.label


def paired(old: Kernel, new: Kernel, launches: Sequence[LaunchPair]) -> Iterator[CallPair]:
    for number, pair in enumerate(launches, 1):
        which: Shape = {"launch": number} if len(launches) > 1 else {}
        shapes: dict[Purpose, Iterator[tuple[Shape, Shape]]] = {
            "check": zip(pair.old.check_shapes, pair.new.check_shapes, strict=True),
            "time": zip(pair.old.time_shapes, pair.new.time_shapes, strict=True),
        }
        for purpose, sides in shapes.items():
            for old_shape, new_shape in sides:
                before = _compiled(old, pair.old, old_shape)
                after = _compiled(new, pair.new, new_shape)
                matched = _matched(before, after) if before and after else []
                # The autotuner takes the fastest, so a slow configuration is no regression.
                for *own, label in matched[:1] if purpose == "time" else matched:
                    a, b = (
                        Call(s.kernel, s.launch, s.shape, pair.path, s.tuned, s.configuration)
                        for s in own
                    )
                    yield CallPair(a, b, purpose, which | label)


def _compiled(kernel: Kernel, launch: LaunchSpec, shape: Shape) -> list[Specialised]:
    """Returns the kernel at each configuration, but for those that Triton could not compile."""
    if not kernel.jit.variants:
        return [Specialised(launch, shape, kernel, "", {})]
    return [each for each in kernel.jit.variants if (each.launch, each.shape) == (launch, shape)]


def _matched(
    old: list[Specialised], new: list[Specialised]
) -> list[tuple[Specialised, Specialised, Shape]]:
    """Pairs each configuration with the same one on the other side, or else that side's first."""
    before, after = ({each.configuration: each for each in side} for side in (old, new))
    tuned = [each.tuned for each in old + new]
    varying = {n for own in tuned for n in own if len({t[n] for t in tuned if n in t}) > 1}
    distinct: dict[object, tuple[Specialised, Specialised, Shape]] = {}
    for key in after | before:
        own = after.get(key) or before[key]
        a, b = before.get(key, old[0]), after.get(key, new[0])
        label = {name: value for name, value in own.tuned.items() if name in varying}
        distinct.setdefault((_identity(a), _identity(b)), (a, b, label))
    return list(distinct.values())


def _identity(each: Specialised) -> tuple[object, ...]:
    parameters = each.kernel.build.triton.names if each.kernel.build.triton else []
    return each.kernel, *map(each.tuned.get, parameters)
