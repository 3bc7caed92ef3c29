"""Tightens a guessed launch to what the kernel did under it."""

import itertools
import math
import re

from msgspec.structs import replace

from ptxscope.launch.expressions import Expression, Shape
from ptxscope.launch.spec import Argument, LaunchSpec
from ptxscope.launch.target import Target
from ptxscope.outputs.execution import EmulatedRun

OVERSIZED = 1 << 17  # the elements in a buffer whose size is not known yet
_BLOCKS, _SHORT_BY = 4, 23  # the second shape leaves the last block part full


def with_tables(launch: LaunchSpec, target: Target, done: EmulatedRun) -> LaunchSpec:
    """Fills the blank `__device__` variables that are only read, as the host would."""
    tables = sorted(target.blank.keys() & done.run.read - done.run.written)
    dtypes = {name: target.variables[name].dtype.replace("int32", "float32") for name in tables}
    fills = {name: Argument(dtype=dtype) for name, dtype in dtypes.items()}
    return replace(launch, globals=launch.globals | fills)


def fitted(launch: LaunchSpec, runs: list[EmulatedRun]) -> LaunchSpec:
    """Cuts each buffer that is still oversized to what the kernel touched."""

    def fit(argument: Argument) -> Argument:
        if argument.shape != [OVERSIZED]:
            return argument
        extents = [run.extents.get(argument.name, 0) for run in runs]
        is_written = argument.name in runs[0].run.written
        if is_written and len(set(extents)) == 1:
            argument = replace(argument, shape=[extents[0]])
        else:
            argument = replace(argument, shape=_shape_for(extents, launch) or argument.shape)
        if is_written and not any(argument.name in each.run.read for each in runs):
            return replace(argument, output=True, fill=None, high=None)
        return argument

    return replace(launch, args=[fit(each) for each in launch.args])


def _shape_for(extents: list[int], launch: LaunchSpec) -> list[Expression] | None:
    """Fits extents as the fewest sizes times a constant, or as one size plus a halo."""
    shapes = launch.check_shapes
    for count in (1, 2, 3):
        for factors in itertools.combinations(list(shapes[0])[:8], count):
            products = [math.prod(shape[name] for name in factors) for shape in shapes]
            ratios = {extent / product for extent, product in zip(extents, products, strict=True)}
            if len(ratios) == 1 and (ratio := ratios.pop()).is_integer() and ratio:
                return [*factors, int(ratio)] if ratio > 1 else [*factors]
    for name in shapes[0]:
        halos = {extent - shape[name] for extent, shape in zip(extents, shapes, strict=True)}
        if len(halos) == 1 and (halo := halos.pop()) > 0:
            return [f"{name} + {halo}"]
    return None


def grid_from_size(launch: LaunchSpec, passes: int) -> LaunchSpec | None:
    """Makes the grid follow the size that bounds the threads, and span several blocks."""
    names = list(launch.check_shapes[0])
    if launch.grid != ["blocks"] or not isinstance(launch.block, list) or len(names) != 2:
        return None
    size = names[1]
    words = re.findall(r"\w+", str([each.shape for each in launch.args]))
    if "blocks" in words or size not in words:
        return None
    span = passes * int(launch.block[0])
    check: list[Shape] = [{size: _BLOCKS * span}, {size: _BLOCKS * span - _SHORT_BY}]
    return replace(launch, grid=[f"cdiv({size}, {span})"], check=check)


def is_covered(launch: LaunchSpec, done: EmulatedRun) -> bool:
    """Whether the grid reaches the end of a buffer, and so is large enough."""
    return max(done.extents.values(), default=0) >= max(launch.check_shapes[0].values())
