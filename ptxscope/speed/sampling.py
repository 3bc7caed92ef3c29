"""Runs a few blocks of a launch, one at a time, and scales what they did to the whole grid.

Where blocks come in clusters, a block here is a whole cluster.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptxscope.emulator import traffic
from ptxscope.emulator.device import Array
from ptxscope.emulator.faults import Obstacle, fault_of, obstacle_of
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.native import CoreError
from ptxscope.emulator.races import FORWARD
from ptxscope.emulator.reports import FaultCode
from ptxscope.emulator.runs import Budget, Launch, Runner
from ptxscope.emulator.traffic import LINE_BYTES, Counted
from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import MULTIPROCESSORS, capability
from ptxscope.hardware.descriptions import nearest
from ptxscope.hardware.occupancy import occupancy
from ptxscope.hardware.rates import rates_of
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import STRETCH, Buffer
from ptxscope.launch.dtypes import is_float, numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.launch.spec import Triple
from ptxscope.outputs.execution import obstacle_in_words, stage
from ptxscope.speed import strata
from ptxscope.speed.machine import MachineStep, steps_of
from ptxscope.speed.ptx_lines import PtxLine, ptx_lines

_MOST_BLOCK_STEPS = 2 * 10**9
_SPARE_STEPS = 4 * 10**7  # for blocks beyond those that are needed: about a tenth of a second
_MOST_BLOCKS = 64
# Where blocks differ, the sample grows until its standard error is this small, or it is this large.
_WANTED_ERROR, _MOST_UNEVEN_STEPS, _MOST_BATCHES = 0.005, 2 * 10**8, 5
# Such accesses are not made, and so not counted. Other faults may come of running a block alone.
_NOT_MADE = (FaultCode.OUT_OF_BOUNDS, FaultCode.MISALIGNED)
_LEAST_L1_KB = 16  # that shared memory leaves


class SampledBlock(NamedTuple):
    counted: Counted
    lines: Array  # of traffic.LINE
    steps: int  # that the emulator took, as a measure of its work


class Sample(NamedTuple):
    kernel: Kernel
    plan: Plan
    resident_blocks: int
    lines: dict[int, PtxLine]  # for the whole grid
    listing: list[MachineStep]  # empty if the machine code has no line table
    grid: Triple  # in clusters
    cluster_blocks: int
    blocks: dict[Triple, SampledBlock]
    weights: dict[Triple, float]  # how many of the grid's blocks each stands for
    neighbours: list[Triple | None]  # by axis, the block after `first_block`
    buffers: dict[int, int]  # sizes, by address
    error: float  # the standard error of its work, as a share
    l1_bytes: int  # that shared memory leaves

    @property
    def has_line_table(self) -> bool:
        return bool(self.listing)

    @property
    def first_block(self) -> SampledBlock:
        """The one near the middle, whose `neighbours` were run too."""
        return next(iter(self.blocks.values()))

    @property
    def imbalance(self) -> float:
        """The busiest block's work, over the average."""
        steps = [each.steps for each in self.blocks.values()]
        return max(steps) / max(float(np.average(steps, weights=[*self.weights.values()])), 1)


class _Tiled(Buffer):
    """Every stretch is its first. Drawing a whole matrix takes longer than running a block."""

    def stretch(self, seed: int, number: int) -> Array:
        return _first_stretch(self, seed)[: math.prod(self.shape) - number * STRETCH]


@functools.lru_cache(maxsize=16)
def _first_stretch(buffer: Buffer, seed: int) -> Array:
    return Buffer.stretch(buffer, seed, 0)


def _quick_to_fill(buffer: Buffer) -> Buffer:
    """Lets a data buffer repeat its start. Indices may not, as repeats would pass for reuse."""
    is_data = is_float(buffer.dtype) or numpy_type(buffer.dtype).itemsize < 4
    return _Tiled(**vars(buffer)) if is_data and buffer.fill != "arange" else buffer


class NoSample(PtxscopeError):
    """The launch's blocks could not be run one at a time. The message says why."""


def sample(kernel: Kernel, plan: Plan, seed: int, budget: Budget) -> Sample:
    """Fills the plan's buffers and runs a few blocks. Raises NoSample."""
    quick = dataclasses.replace(plan, buffers=tuple(map(_quick_to_fill, plan.buffers)))
    if isinstance(staged := stage(kernel, quick, seed, budget), Obstacle):
        raise NoSample(obstacle_in_words(kernel, staged))
    return sample_in_place(kernel, plan, staged[0])


def sample_in_place(kernel: Kernel, plan: Plan, launch: Launch) -> Sample:
    """Samples a launch whose data is already on its device, and leaves that data unchanged."""
    machine, arch = kernel.machine, kernel.build.arch
    shared = machine.shared_bytes + plan.shared_bytes
    resident = occupancy(arch, math.prod(plan.block), machine.registers, shared, machine.barriers)
    if not resident:
        raise NoSample(f"the model does not know {arch}")
    if not resident.blocks:
        raise NoSample("it cannot launch")
    budget = dataclasses.replace(launch.budget, steps=min(launch.budget.steps, _MOST_BLOCK_STEPS))
    l1_bytes = _l1_bytes(arch, resident.blocks * shared)
    sharers = min(resident.blocks, math.ceil(math.prod(plan.grid) / nearest(arch).multiprocessors))
    cached = l1_bytes // LINE_BYTES // max(sharers, 1) * launch.cluster_blocks
    launch = dataclasses.replace(launch, budget=budget, counts_traffic=True, cached_lines=cached)
    x, y, z = (math.ceil(n / unit) for n, unit in zip(plan.grid, launch.cluster_shape, strict=True))
    grid = x, y, z
    try:
        blocks, drawn = _run_some(grid, functools.partial(_run, kernel, launch))
    except (Unsupported, CoreError) as error:
        raise NoSample(str(error)) from None
    weights, sampling_error = strata.weights(grid, drawn)
    weights = dict.fromkeys(blocks, 0.0) | weights
    lines = ptx_lines(
        traffic.merged([each.counted for each in blocks.values()], [*weights.values()])
    )
    allocations = launch.device.allocations.values()
    return Sample(
        kernel=kernel,
        plan=plan,
        resident_blocks=resident.blocks,
        lines=lines,
        listing=steps_of(kernel, lines),
        grid=grid,
        cluster_blocks=launch.cluster_blocks,
        blocks=blocks,
        weights=weights,
        neighbours=strata.neighbours(next(iter(blocks)), grid),
        buffers={each.address: each.data.size for each in allocations if each.space == "global"},
        error=sampling_error,
        l1_bytes=l1_bytes,
    )


def _run_some(
    grid: Triple, run: Callable[[Triple], SampledBlock]
) -> tuple[dict[Triple, SampledBlock], dict[Triple, int]]:
    """Runs a block of each box, the first one's neighbours, and more while cheap or uneven.

    Also gives the work of those that stand for the grid. Neighbours are too much alike for that.
    """
    boxes = strata.boxes(grid)
    first, *edges = (next(strata.spread(each)) for each in boxes)
    needed = dict.fromkeys([first, *filter(None, strata.neighbours(first, grid)), *edges])
    blocks = {place: run(place) for place in needed}
    drawn = {place: blocks[place].steps for place in (first, *edges)}
    batch = min(_SPARE_STEPS // max(*drawn.values(), 1), _MOST_BLOCKS)
    if math.prod(grid) <= max(batch, len(blocks)):
        further, batch = strata.every_block(grid), math.prod(grid)
    else:
        further = strata.interleaved(boxes)
    for _ in range(_MOST_BATCHES):
        for place in itertools.islice(further, batch):
            blocks[place] = blocks.get(place) or run(place)
            drawn[place] = blocks[place].steps
        spent = max(sum(drawn.values()), 1)
        batch = min(len(drawn), (_MOST_UNEVEN_STEPS - spent) * len(drawn) // spent)
        if batch <= 0 or strata.weights(grid, drawn)[1] < _WANTED_ERROR:
            break
    return blocks, drawn


def _l1_bytes(arch: str, shared_bytes: int) -> int:
    shared = min(shared_bytes, MULTIPROCESSORS[capability(arch)].shared_kb << 10)
    return max((rates_of(arch).l1_kb << 10) - shared, _LEAST_L1_KB << 10)


def _run(kernel: Kernel, launch: Launch, place: Triple) -> SampledBlock:
    x, y, z = (at * unit for at, unit in zip(place, launch.cluster_shape, strict=True))
    width, height, _ = launch.grid
    launch = dataclasses.replace(launch, sample=[x + width * (y + height * z)])
    with Runner(launch) as runner:
        run = runner.run(FORWARD)
    if run.report.stop:
        obstacle = obstacle_of(launch, run.report)
        raise NoSample(f"block {place}, run alone: {obstacle_in_words(kernel, obstacle)}")
    for each in run.report.faults:
        if each.code in _NOT_MADE:
            raise NoSample(fault_of(launch, each).message)
    if not run.is_complete:
        raise NoSample(f"run alone, {fault_of(launch, run.report.faults[-1]).message}")
    counted = Counted(launch.kernel.program.ops, run.tallies(), run.requests())
    return SampledBlock(counted, run.lines(), run.report.steps)
