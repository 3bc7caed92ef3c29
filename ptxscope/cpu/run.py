"""Runs one kernel at one shape, and says what it wrote, what went wrong and what it did."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.compare.blame import located
from ptxscope.cpu.formats import Array
from ptxscope.cpu.launch import Launch
from ptxscope.cpu.memory import Region
from ptxscope.cpu.scheduler import Scheduler
from ptxscope.cpu.stops import CannotRun, Fault
from ptxscope.cpu.threads import block_width, coordinates
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.dtypes import numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.outputs.judging import Run
from ptxscope.ptx.model import Instruction
from ptxscope.results import LineWork, Work

BATCH_THREADS = 16384  # keeps a register within the processor's cache


class Budget(NamedTuple):
    steps: int = 10**9
    megabytes: int = 2048


class Execution(NamedTuple):
    run: Run
    work: Work | None  # None unless it ran to its end
    steps: int
    extents: Mapping[str, int] = {}  # how many elements of each buffer it reached into
    distinct: Mapping[tuple[str, str], int] = {}  # bytes, by region and "read" or "written"


def execute(
    kernel: Kernel,
    plan: Plan,
    seed: int,
    budget: Budget,
    sample: Sequence[int] | None = None,
    rough: bool = False,
) -> Execution:
    """With `sample`, runs only those blocks, and looks for no races.

    With `rough`, the coarser `.approx` functions err by as much as the PTX ISA allows.
    """
    if kernel.function is None:
        reason = "the CPU runs PTX, and this input has none for its target"
        return Execution(Run(skipped=reason), None, 0)
    blocks = range(math.prod(plan.grid)) if sample is None else sample

    def attempt(replicated: frozenset[str]) -> tuple[Execution, str | None]:
        launch = Launch(
            kernel, plan, len(blocks), budget.steps, budget.megabytes << 20, sample is None
        )
        launch.rough, launch.memory.replicated = rough, replicated
        try:
            return _run(kernel, launch, blocks, seed, is_sample=sample is not None), None
        except Fault as fault:
            run = _faulted(kernel, launch, blocks, fault)
            return Execution(run, None, launch.steps), fault.racy_buffer

    # Triton has spare threads load copies of a small tile and drop them. To tell that from a race,
    # the run is repeated with those loads giving poison.
    replicated: frozenset[str] = frozenset()
    first, racy = attempt(replicated)
    done = first
    while racy and racy not in replicated:
        replicated |= {racy}
        done, racy = attempt(replicated)
    return done if done.work else first


def _run(
    kernel: Kernel, launch: Launch, blocks: Sequence[int], seed: int, is_sample: bool
) -> Execution:
    plan = launch.plan
    per_batch = max(BATCH_THREADS // block_width(plan), 1)
    try:
        if len(blocks) * block_width(plan) > min(launch.max_steps, 2**31):
            raise CannotRun(
                "it has more threads than steps; use a smaller shape, or raise --max-steps"
            )
        with np.errstate(all="ignore"):
            launch.fill(seed, is_sample)
            for start in range(0, len(blocks), per_batch):
                Scheduler(launch, launch.begin(np.array(blocks[start : start + per_batch]))).run()
        _check_results(launch)
    except CannotRun as reason:
        place = _place(kernel, launch.current)
        at = f" ({kernel.build.sources.short_name(place.path)}:{place.line})" if place else ""
        return Execution(Run(skipped=f"{reason}{at}"), None, launch.steps)
    except MemoryError:
        return Execution(Run(skipped="this machine is out of memory; use a smaller shape"), None, 0)
    regions = [each for each in launch.memory.regions.values() if each.space == "global"]
    run = Run(
        buffers={each.name: _content(launch.buffers[each.name], each) for each in plan.buffers},
        written={each.name for each in regions if each.was_stored},
        read={each.name for each in regions if "read" in each.touched},
    )
    extents = {each.name: _extent(each) for each in regions if each.touched and not is_sample}
    distinct = {
        (region.name, use): int(np.count_nonzero(sites)) * region.cell
        for region in regions
        for use, sites in region.touched.items()
    }
    return Execution(run, _work(kernel, launch), launch.steps, extents, distinct)


def _content(region: Region, buffer: Buffer) -> Array:
    return region.data[: buffer.nbytes].view(numpy_type(buffer.dtype)).reshape(buffer.shape)


def _extent(region: Region) -> int:
    cells = int(np.flatnonzero(sum(region.touched.values()))[-1]) + 1
    return cells * region.cell // region.element


def _check_results(launch: Launch) -> None:
    for buffer in launch.plan.buffers:
        region = launch.buffers[buffer.name]
        if buffer.padded and region.poison is not None:
            region.data[region.poison != 0] = buffer.poison_byte
            continue
        for offsets, threads, site in region.spoiled:
            assert region.poison is not None
            reach = np.minimum(offsets[:, None] + np.arange(region.element), region.poison.size - 1)
            if (still := region.poison[reach].any(axis=1)).any():
                first = np.argmax(still)
                launch.current = launch.tallies[site].instruction
                element = f"element {offsets[first] // region.element} of {region.label}"
                message = f"unwritten memory reaches a result: {{thread}} stores it to {element}"
                if not region.poison[reach[first]].all():
                    message += " (for a struct's padding, set `padded = true`)"
                raise Fault(message, threads[first] - launch.memory.order.first)


def _place(kernel: Kernel, instruction: Instruction | None) -> Place | None:
    places = kernel.build.sources.places(kernel.build.where(instruction)) if instruction else []
    return places[0] if places else None


def _faulted(kernel: Kernel, launch: Launch, blocks: Sequence[int], fault: Fault) -> Run:
    plan = launch.plan

    def spelt(number: int, sizes: tuple[int, int, int]) -> str:
        used = max((axis + 1 for axis, size in enumerate(sizes) if size > 1), default=1)
        parts: Sequence[Array] = coordinates(number, sizes)[:used]
        return str(parts[0]) if used == 1 else f"({','.join(map(str, parts))})"

    def thread(number: int) -> str:
        block, within = divmod(number, block_width(plan))
        return f"thread {spelt(within, plan.block)} of block {spelt(blocks[block], plan.grid)}"

    message = str(fault).replace("{thread}", thread(fault.thread + launch.memory.order.first))
    if fault.other:
        place = _place(kernel, launch.tallies[launch.history[fault.other[1]]].instruction)
        message = message.replace("{other}", thread(fault.other[0]))
        message += f" on line {place.line}" if place else ""
    return Run(fault=message, place=located(kernel.build.sources, _place(kernel, launch.current)))


def _work(kernel: Kernel, launch: Launch) -> Work:
    """A byte that several lines touch is distinct on the last of them."""
    distinct = np.zeros(len(launch.tallies) + 1, np.int64)
    for region in launch.memory.regions.values():
        for sites in region.touched.values():
            distinct += region.cell * np.bincount(sites[sites != 0], minlength=distinct.size)
    totals: dict[Place | None, Counter[str]] = defaultdict(Counter)
    flops: dict[Place | None, Counter[str]] = defaultdict(Counter)
    for tally, own in zip(launch.tallies, distinct[1:].tolist(), strict=True):
        place = _place(kernel, tally.instruction)
        totals[place].update(
            instructions=tally.threads, bytes_requested=tally.requested, bytes_distinct=own
        )
        flops[place].update(tally.flops)
    lines = tuple(
        LineWork(
            file=place and kernel.build.sources.short_name(place.path),
            line=place and place.line,
            flops=dict(flops[place]),
            **totals[place],
        )
        for place in sorted(totals, key=lambda place: place or ("", 0))
    )
    return Work(
        shape=launch.plan.shape,
        instructions=sum(line.instructions for line in lines),
        flops=dict(sum(flops.values(), Counter())),
        bytes_requested=sum(line.bytes_requested for line in lines),
        bytes_distinct=sum(line.bytes_distinct for line in lines),
        lines=lines,
    )
