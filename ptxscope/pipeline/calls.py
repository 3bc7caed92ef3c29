"""What launch files ask of a pair of kernels, shape by shape. Nothing here needs NumPy."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ptxscope.compare.metrics import Geometry
from ptxscope.inputs.build import Kernel
from ptxscope.launch import spec
from ptxscope.launch.expressions import Shape
from ptxscope.launch.spec import Launch, LaunchPair

Purpose = Literal["check", "time"]


class Call(NamedTuple):
    """One side at one shape."""

    kernel: Kernel  # as compiled for this shape, which Triton specialises for
    launch: Launch
    shape: Shape
    path: Path  # of the launch file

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


def paired(old: Kernel, new: Kernel, launches: Sequence[LaunchPair]) -> Iterator[CallPair]:
    for pair in launches:
        shapes: dict[Purpose, Iterator[tuple[Shape, Shape]]] = {
            "check": zip(pair.old.check_shapes, pair.new.check_shapes, strict=True),
            "time": zip(pair.old.time_shapes, pair.new.time_shapes, strict=True),
        }
        for purpose, sides in shapes.items():
            for before, after in sides:
                yield CallPair(
                    _call(old, pair.old, before, pair.path),
                    _call(new, pair.new, after, pair.path),
                    purpose,
                )


def _call(kernel: Kernel, launch: Launch, shape: Shape, path: Path) -> Call:
    own = (each.kernel for each in kernel.variants if (each.launch, each.shape) == (launch, shape))
    return Call(next(own, kernel), launch, shape, path)
