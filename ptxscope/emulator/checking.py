"""Runs a launch with every check on, and leaves its results on the device."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ptxscope.emulator import races, schedules, traffic
from ptxscope.emulator.addresses import HEAP
from ptxscope.emulator.device import Allocation, Array
from ptxscope.emulator.faults import Fault, Obstacle, fault_of, obstacle_of, overtaking_of, race_of
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.lowering.program import Op
from ptxscope.emulator.native import CoreError
from ptxscope.emulator.reports import CoreFault, FaultCode, Use, text_of
from ptxscope.emulator.runs import MOST_BLOCKS, Launch, Run, Runner, Schedule, Tally, sites_run
from ptxscope.ptx.decode import decode
from ptxscope.ptx.model import Instruction

_BAD_ACCESSES = FaultCode.OUT_OF_BOUNDS, FaultCode.READ_ONLY, FaultCode.MISALIGNED


class Counts(NamedTuple):
    """What one instruction did, summed over the threads."""

    instruction: Instruction
    executed: int
    flops_type: str
    flops: int
    bytes_requested: int  # of global memory
    bytes_distinct: int  # those that it was the first to read, or the first to write


@dataclass(frozen=True)
class CheckedRun:
    faults: Sequence[Fault] = ()  # the likeliest cause first
    obstacle: Obstacle | None = None
    is_complete: bool = False  # every block ran to its end, faults or not
    benign_races: Sequence[Fault] = ()
    depends_on_order: bool = False  # of its atomics
    variation: schedules.Variation | None = None  # if the launch asked for it
    read_clock: bool = False
    reads_heap: bool = False  # what device `malloc` gave, which is not among the `uses`
    writes_heap: bool = False
    printed: str = ""
    steps: int = 0  # of all the runs that it took
    uses: Mapping[Allocation, Use] = field(default_factory=dict)
    _ops: Sequence[Op] = ()
    _tallies: Array | None = None
    _requests: Sequence[Array] = ()

    def traffic(self) -> traffic.Counted | None:
        """Returns the counts of traffic.

        They include requests only if the launch asked for those.
        """
        if self._tallies is None:
            return None
        return traffic.Counted(self._ops, self._tallies, traffic.joined(self._requests))

    def reached(self) -> Array:
        """Says for each operation whether some thread ran it, past its guard."""
        return np.zeros(0, bool) if self._tallies is None else sites_run(self._tallies)

    def _visited(self) -> Iterator[tuple[Op, Instruction, Tally]]:
        """The operations that some thread came to."""
        rows = () if self._tallies is None else self._tallies.tolist()
        for op, row in zip(self._ops, rows, strict=True):
            if op.instruction and any(row):
                yield op, op.instruction, Tally(*row)

    def outcomes(self) -> Iterator[tuple[Instruction, tuple[bool, ...]]]:
        """Yields each instruction reached, and the ways that each observed comparison came out."""
        for op, instruction, tally in self._visited():
            if op.name == "observe":  # it counts a comparison that fails as skipped
                seen = {False: tally.skipped > 0, True: tally.skipped < tally.threads}
                yield instruction, tuple(outcome for outcome in seen if seen[outcome])
            elif op.is_counted and tally.threads:
                yield instruction, ()

    def counts(self) -> list[Counts]:
        """Returns the counts of each instruction that some thread came to."""
        found: list[Counts] = []
        for op, instruction, (threads, skipped, requested, distinct, _, flops) in self._visited():
            if decode(instruction.opcode).space in ("const", "param"):
                requested = distinct = 0
            if op.is_counted and threads:
                kind, each = op.flops or ("", 0)
                flops += each * (threads - skipped)
                found.append(Counts(instruction, threads, kind, flops, requested, distinct))
            elif requested or flops:  # a later operation of the same instruction
                last = found[-1]
                found[-1] = last._replace(
                    flops=last.flops + flops,
                    bytes_requested=last.bytes_requested + requested,
                    bytes_distinct=last.bytes_distinct + distinct,
                )
        return found


class _Examined(NamedTuple):
    runner: Runner
    kept: Run  # the one whose results count
    judged: Sequence[Run]
    verdict: races.Verdict
    variation: schedules.Variation | None = None


def check(launch: Launch, schedule: Schedule | None = None) -> CheckedRun:
    """Runs a launch under every check. With a `schedule` it runs once, and looks for no races."""
    try:
        if launch.blocks > MOST_BLOCKS:
            return CheckedRun(
                obstacle=Obstacle("steps", f"it has more than {MOST_BLOCKS:,} blocks")
            )
        with Runner(launch) as runner:
            if not schedule:
                return _outcome(_examine(runner))
            run = runner.run(schedule)
            return _outcome(_Examined(runner, run, [run], races.Verdict()))
    except (Unsupported, CoreError) as error:
        return CheckedRun(obstacle=Obstacle("unsupported", str(error)))
    except MemoryError:
        return CheckedRun(obstacle=Obstacle("memory", "this machine is out of memory"))


def _examine(runner: Runner) -> _Examined:
    first = races.watched_run(runner, races.FORWARD)
    is_stopped = first.report.stop or FaultCode.NOT_RESIDENT in first.fault_codes
    if is_stopped or not (first.report.is_synchronising or first.report.conflicts):
        return _Examined(runner, first, [first], races.Verdict())
    known = runner.racy_reads
    second = races.watched_run(runner, races.BACKWARD)
    verdict = races.judge(runner, first, second, runner.racy_reads > known)
    if not (verdict.harmful or verdict.unjudged or first.fault_codes or second.fault_codes):
        verdict, faulty, variation = schedules.explore(runner, first, second, verdict)
        return _Examined(runner, first, [first, second, *faulty], verdict, variation)
    kept = runner.run(races.FORGIVING[0]) if verdict.harmful else first
    return _Examined(runner, kept if kept.is_complete else first, [first, second], verdict)


def _distinct(launch: Launch, found: Sequence[CoreFault]) -> list[CoreFault]:
    """Keeps the first fault of each code, and for bad accesses the first on each line."""
    first: dict[Hashable, CoreFault] = {}
    for each in found:
        instruction = launch.kernel.program.ops[each.site].instruction
        line = instruction and (instruction.location or instruction.line)
        first.setdefault((each.code, line if each.code in _BAD_ACCESSES else None), each)
    return list(first.values())


def _faults(examined: _Examined) -> list[Fault]:
    launch, judged, verdict = examined.runner.launch, examined.judged, examined.verdict
    if not verdict.harmful:
        found = [each for run in judged for each in run.report.faults]
        faults = [overtaking_of(launch, *verdict.overtaken)] if verdict.overtaken else []
        faults += [fault_of(launch, each) for each in _distinct(launch, found)]
        if any(each.code == FaultCode.ASYNC_RACE for each in found):
            # One schedule may hang on what the other shows.
            faults.sort(key=lambda each: each.kind == "deadlock")
        # A bad read gives undefined bits, and where they go is no second fault.
        first = [_with_stray_reads(examined, each) for each in faults[:1]]
        return first + [each for each in faults[1:] if each.kind != "unwritten"]
    # What a race leaves unwritten, or breaks only under the other schedule, follows from it.
    own = [fault_of(launch, each) for each in _distinct(launch, judged[0].report.faults)]
    others = [each for each in own if each.kind != "unwritten"]
    race = race_of(launch, verdict.harmful)
    return [race, *others] if verdict.misleads else [*others, race]


def _with_stray_reads(examined: _Examined, fault: Fault) -> Fault:
    """Names the likely source of unwritten bits: a read outside the kernel's views."""
    allocations = examined.runner.launch.device.allocations
    strays = [allocations[use.address] for use in examined.kept.report.uses if use.leaves_views]
    if fault.kind != "unwritten" or not strays:
        return fault
    message = (
        f"it reads {strays[0].label}'s storage outside every view of it that the kernel was given, "
        f"which counts as unwritten; {fault.message}"
    )
    return replace(fault, message=message)


def _obstacle(examined: _Examined, faults: Sequence[Fault]) -> Obstacle | None:
    launch, verdict = examined.runner.launch, examined.verdict
    if examined.kept.report.stop:
        return obstacle_of(launch, examined.kept.report)
    if verdict.unexplored and not faults:
        why = obstacle_of(launch, verdict.unexplored)
        if why.kind == "steps":
            why = Obstacle("unsupported", "it takes too many steps to finish", why.instruction)
        return Obstacle(
            why.kind, f"in another order of its threads, {why.message}", why.instruction
        )
    if faults or not verdict.unjudged:
        return None
    race = race_of(launch, verdict.unjudged)
    why = Obstacle("unsupported", "what it leaves on the heap cannot be compared")
    why = obstacle_of(launch, verdict.stopped) if verdict.stopped else why
    words = f"{race.message}; its effect is unknown, as in another order of its threads "
    return Obstacle(why.kind, words + why.message, race.instruction)


def _outcome(examined: _Examined) -> CheckedRun:
    runner, kept, verdict = examined.runner, examined.kept, examined.verdict
    launch, report, faults = runner.launch, kept.report, _faults(examined)
    kept.commit()
    allocations = launch.device.allocations
    heap = [use for use in report.uses if use.address in HEAP]
    return CheckedRun(
        faults=faults,
        obstacle=_obstacle(examined, faults),
        is_complete=kept.is_complete,
        benign_races=[race_of(launch, each) for each in verdict.benign],
        depends_on_order=verdict.depends_on_order
        and not any(each.kind in ("race", "deadlock") for each in faults),
        variation=examined.variation,
        read_clock=bool(report.read_clock),
        reads_heap=any(use.read for use in heap),
        writes_heap=any(use.written for use in heap),
        printed=text_of(report.printed),
        steps=runner.steps,
        uses={
            allocations[use.address]: use
            for use in kept.uses()
            if use.address in allocations and not runner.is_own(use.address)
        },
        _ops=launch.kernel.program.ops,
        _tallies=kept.tallies(),
        _requests=[kept.requests()],
    )
