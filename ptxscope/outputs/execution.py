"""Runs one bound launch on the emulator: what it wrote, what went wrong and what it did."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptxscope.compare.blame import located
from ptxscope.emulator import checking, races, residency
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation, Device, untouched_zeros
from ptxscope.emulator.faults import Fault, Obstacle
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.clusters import reaches_cluster
from ptxscope.emulator.lowering.emitter import LoweringMode
from ptxscope.emulator.lowering.kernels import PLAIN, Lowered, lower
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.runs import Budget, Launch, Schedule
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import STRETCH, Array, Buffer, link
from ptxscope.launch.dtypes import RTOLS, numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.launch.side_run import NOISY_RUNS, SideRun, Variation
from ptxscope.outputs.work import calls_of, place_of, work_of
from ptxscope.ptx.model import Instruction
from ptxscope.results import Located, Work
from ptxscope.support import collector

NOISY_COST = 2  # of a run under random rounding, in plain ones
_MOST_NOISY_STEPS = 4  # for each plain one
# Past these runs, more only sharpen a measurement, so they stop after about a second's steps.
_SURE_RUNS, _STEPS_TO_SHARPEN = 16, 5 * 10**8
_ATOMICS = "atom.", "red.", "cp.reduce."
_REMEDIES = {
    "steps": "use a smaller shape, or raise --max-steps",
    "memory": "use a smaller shape, or raise --max-memory",
    "unsupported": "run it on a GPU",
}
_lowered: weakref.WeakKeyDictionary[Kernel, dict[LoweringMode, Lowered]] = (
    weakref.WeakKeyDictionary()
)


class EmulatedRun(NamedTuple):
    run: SideRun
    count_work: Callable[[], Work] | None  # None unless it ran cleanly to its end
    steps: int
    extents: Mapping[str, int] = {}  # how many elements of each buffer it reached into
    distinct: Mapping[tuple[str, str], int] = {}  # bytes, by buffer and "read" or "written"
    reached: Callable[[], Iterable[tuple[Instruction, tuple[bool, ...]]]] = tuple
    blocks: int = 0  # that it was to run; a sample takes in whole clusters
    has_benign_races: bool = False

    @property
    def work(self) -> Work | None:
        """Summed when it is asked for, since that takes as long as a small run."""
        return self.count_work() if self.count_work else None


def lowered(kernel: Kernel, variant: LoweringMode = PLAIN) -> Lowered:
    """Raises Unsupported."""
    if not (kernel.build.module and kernel.function):
        raise Unsupported("the CPU runs PTX, and this input has none for its target")
    known = _lowered.setdefault(kernel, {})
    if variant not in known:
        mode = variant._replace(fuses=kernel.build.cubin.allows_fusion)
        with collector.paused():
            program = lower(kernel.build.module, kernel.function, mode, kernel.build.arch)
        known[variant] = program._replace(
            given=kernel.machine.parameters, frames=kernel.build.cubin.frames(kernel.symbol)
        )
    return known[variant]


def stage(
    kernel: Kernel, plan: Plan, seed: int, budget: Budget, variant: LoweringMode = PLAIN
) -> tuple[Launch, dict[str, "PlacedBuffer"]] | Obstacle:
    """Puts a plan's buffers on a device of their own."""
    try:
        program = lowered(kernel, variant)
        _require_cluster_size(plan, program)
        module = LoadedModule(Device(), program.layout.module)
        if sum(each.nbytes for each in plan.buffers if not each.is_large) > budget.megabytes << 20:
            return Obstacle("memory", f"it needs more than {budget.megabytes} MB")
        buffers = {each.name: PlacedBuffer(module, each, seed) for each in plan.buffers}
    except Unsupported as error:
        return Obstacle("unsupported", str(error))
    except MemoryError:
        return Obstacle("memory", "this machine is out of memory")
    addresses = {name: each.allocation.address for name, each in buffers.items()}
    for each in buffers.values():
        link(each.allocation.data, each.buffer.pointers, addresses)
    parameters = plan.packed(addresses)
    launch = Launch(
        module,
        program,
        plan.grid,
        plan.block,
        parameters,
        plan.shared_bytes,
        budget=budget,
        cluster=plan.cluster,
        residency=residency.of(kernel, plan.block, plan.shared_bytes, budget.device),
        is_triton=bool(kernel.build.triton),
    )
    return launch, buffers


def execute(
    kernel: Kernel,
    plan: Plan,
    seed: int,
    budget: Budget,
    sample: Sequence[int] | None = None,
    variant: LoweringMode = PLAIN,
    schedule: Schedule | None = None,
    noise_seed: int = 0,
) -> EmulatedRun:
    """Runs a plan on the emulator.

    With `sample`, only those blocks run. With `schedule`, it looks for no races.
    """
    if isinstance(staged := stage(kernel, plan, seed, budget, variant), Obstacle):
        return _not_run(kernel, staged)
    launch, buffers = staged
    launch = dataclasses.replace(launch, sample=sample, noise_seed=noise_seed, keeps_variation=True)
    outcome = checking.check(launch, schedule)
    if outcome.obstacle and not outcome.faults:
        return _not_run(kernel, outcome.obstacle, outcome.steps)

    def under_other_schedules() -> Iterator[SideRun]:
        for each in races.FORGIVING[1:]:
            yield execute(kernel, plan, seed, budget, sample, variant, each).run

    run = _run(kernel, outcome, buffers)
    if any(each.kind == "race" for each in outcome.faults):
        run.alternatives = under_other_schedules
    names = {each.allocation: name for name, each in buffers.items()}
    uses = {
        names.get(each, each.name): (each, use)
        for each, use in outcome.uses.items()
        if each.space == "global"
    }
    run.written = {name for name, (_, use) in uses.items() if use.written}
    run.read = {name for name, (_, use) in uses.items() if use.read}
    if not variant.is_noisy:
        # Under a given schedule, a race would not have been seen.
        is_settled = schedule is None and not (
            has_atomics(kernel) or outcome.faults or outcome.benign_races
        )
        plain = dataclasses.replace(run) if is_settled else None
        run.noisy = noisy_runs(kernel, plan, seed, budget, sample, plain)
    return EmulatedRun(
        run,
        None if outcome.faults else functools.partial(work_of, kernel, outcome, plan.shape),
        outcome.steps,
        {
            name: use.end // (each.dtype.itemsize if each.dtype else 1)
            for name, (each, use) in uses.items()
        },
        {(name, "read"): use.read for name, (_, use) in uses.items()}
        | {(name, "written"): use.written for name, (_, use) in uses.items()},
        outcome.outcomes,
        launch.blocks,
        bool(outcome.benign_races),
    )


def has_atomics(kernel: Kernel) -> bool:
    return any(each.opcode.startswith(_ATOMICS) for each in kernel.ptx)


def noisy_runs(
    kernel: Kernel,
    plan: Plan,
    seed: int,
    budget: Budget,
    sample: Sequence[int] | None = None,
    plain: SideRun | None = None,
) -> Callable[[int], SideRun | None]:
    """Makes `SideRun.noisy`. All its runs take one schedule, so only rounding sets them apart.

    `plain` is an ordinary run, if its results are the same under any schedule.
    """
    larger = dataclasses.replace(budget, steps=budget.steps * _MOST_NOISY_STEPS)
    schedule = races.FORWARD if plain else races.FORGIVING[0]  # the first is faster
    spent: list[int] = []

    @functools.cache
    def run(number: int) -> SideRun | None:
        if plain and not number:
            return plain
        if number in NOISY_RUNS[_SURE_RUNS:] and sum(spent) > _STEPS_TO_SHARPEN:
            return None
        variant = LoweringMode(is_noisy=number > 0)
        done = execute(kernel, plan, seed, larger, sample, variant, schedule, number)
        spent.append(done.steps)
        return None if done.run.fault or done.run.skipped else done.run

    return run


def _require_cluster_size(plan: Plan, program: Lowered) -> None:
    """Refuses a cluster kernel with no cluster size.

    In clusters of one, it would seem to be wrong.
    """
    instructions = (op.instruction for op in program.program.ops if op.is_counted)
    if not (plan.cluster or program.cluster) and any(
        each and reaches_cluster(each) for each in instructions
    ):
        raise Unsupported(
            "the kernel works in clusters whose size is set at launch; "
            "give it in a launch file, as in `cluster = [2]`, or [1] for none"
        )


class PlacedBuffer:
    """A buffer on the device. A large one is filled a stretch at a time, as it is touched."""

    def __init__(self, module: LoadedModule, buffer: Buffer, seed: int) -> None:
        self.device, self.buffer = module.device, buffer
        self.stretches: set[int] | None = None
        dtype = numpy_type(buffer.dtype)
        rtol = max(RTOLS[buffer.dtype], buffer.rtol or 0)
        if buffer.symbol:
            self.allocation = module.variable(buffer.symbol)
            self.allocation.dtype, self.allocation.rtol = dtype, rtol
            self.allocation.data[: buffer.nbytes] = _bytes(buffer.initial(seed))
            return
        filler = None
        if buffer.is_large:
            self.stretches = set()
            filler = functools.partial(_fill_stretch, buffer, seed, self.stretches)
        data = untouched_zeros(buffer.nbytes) if filler else _bytes(buffer.initial(seed))
        is_unwritten = buffer.fill == "poison"
        self.allocation = self.device.add(
            Allocation(
                buffer.name,
                data,
                dtype,
                rtol,
                is_unwritten=is_unwritten,
                is_padded=buffer.padded,
                filler=filler,
            )
        )
        if (bits := buffer.unwritten_bits()) is not None:
            self.device.mark_written(self.allocation.address, bits.size, bits)

    def unwritten_bytes(self) -> Array:
        return np.asarray(
            self.device.unwritten_bits(self.allocation.address, self.buffer.nbytes) != 0
        )

    def values(self) -> Array:
        data = self.allocation.data[: self.buffer.nbytes]
        if self.buffer.padded and self.stretches is None:
            data[self.unwritten_bytes()] = self.buffer.poison_byte
        return data.view(numpy_type(self.buffer.dtype)).reshape(self.buffer.shape)


def _bytes(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)


def _fill_stretch(buffer: Buffer, seed: int, filled: set[int], data: Array, offset: int) -> range:
    width = STRETCH * numpy_type(buffer.dtype).itemsize
    number = offset // width
    content = _bytes(buffer.stretch(seed, number))
    data[number * width : number * width + content.size] = content
    filled.add(number)
    return range(number * width, number * width + content.size)


def _run(kernel: Kernel, outcome: CheckedRun, buffers: dict[str, PlacedBuffer]) -> SideRun:
    run = SideRun(is_complete=outcome.is_complete, notes=list(notes_on(kernel, outcome)))
    run.buffers = {name: each.values() for name, each in buffers.items()}
    run.stretches = {
        name: each.stretches for name, each in buffers.items() if each.stretches is not None
    }
    run.read_clock, run.depends_on_order = outcome.read_clock, outcome.depends_on_order
    run.printed = outcome.printed
    run.variation = _variation(kernel, outcome, buffers)
    if outcome.faults:
        fault = outcome.faults[0]
        run.fault, run.fault_kind = described(kernel, fault), fault.kind
        if fault.is_partial:
            run.fault += " (for a struct's padding, set `padded = true`)"
        run.place = whereabouts(kernel, fault)
    if any(each.kind != "race" for each in outcome.faults):
        run.undefined = {
            name: each.unwritten_bytes().reshape(-1, run.buffers[name].itemsize).any(axis=1)
            for name, each in buffers.items()
            if each.stretches is None
        }
    return run


def _variation(kernel: Kernel, outcome: CheckedRun, buffers: dict[str, PlacedBuffer]) -> Variation:
    if not (found := outcome.variation):
        return Variation()
    own = {name: e.allocation for name, e in buffers.items() if e.allocation in found.contents}
    return Variation(
        {name: found.contents[each] for name, each in own.items()},
        frozenset(name for name, each in own.items() if each in found.beyond_rounding),
        found.uses_atomic_results,
        found.may_vary_unseen,
        located(kernel.build.sources, place_of(kernel, found.cause), "new"),
    )


def _at(kernel: Kernel, instruction: Instruction | None) -> str:
    place = place_of(kernel, instruction)
    return f" ({kernel.build.sources.short_name(place.path)}:{place.line})" if place else ""


def described(kernel: Kernel, fault: Fault) -> str:
    message, own = fault.message, place_of(kernel, fault.instruction)
    if other := place_of(kernel, fault.other):
        message += f" on line {other.line}"
        if own and own.path != other.path:
            message += f" of {kernel.build.sources.short_name(other.path)}"
    return f"{message}; {fault.remedy}" if fault.remedy else message


def whereabouts(kernel: Kernel, fault: Fault) -> dict[str, Any]:
    """Returns a fault's place as the fields of Located, and `calls`."""
    sources = kernel.build.sources
    calls = tuple(Located(**located(sources, each)) for each in calls_of(kernel, fault.instruction))
    return {**located(sources, place_of(kernel, fault.instruction)), "calls": calls}


def obstacle_in_words(kernel: Kernel, obstacle: Obstacle) -> str:
    return obstacle.message + _at(kernel, obstacle.instruction)


def notes_on(kernel: Kernel, outcome: CheckedRun) -> Iterator[str]:
    # Within one of its programs, the threads and shared memory are Triton's and not the author's.
    is_triton = bool(kernel.build.triton)
    own = [each for each in outcome.benign_races if not is_triton or each.other_block != each.block]
    if own:
        first, *rest = own
        more = f", and {len(rest)} more like it" if rest else ""
        at = _at(kernel, first.instruction)
        yield f"a benign race on {first.label}{at}{more}: it changes no result"
    if outcome.depends_on_order:
        yield "its results depend on the order in which its atomics run"


def _not_run(kernel: Kernel, obstacle: Obstacle, steps: int = 0) -> EmulatedRun:
    run = SideRun(
        skipped=obstacle_in_words(kernel, obstacle),
        remedy=_REMEDIES[obstacle.kind],
        is_over_budget=obstacle.kind != "unsupported",
    )
    return EmulatedRun(run, None, steps)
