"""Runs a launch with every check on, and leaves its results on the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxscope.emulator import races
from ptxscope.emulator.device import Allocation, Array
from ptxscope.emulator.faults import Fault, Obstacle, fault_of, obstacle_of, race_of
from ptxscope.emulator.modifiers import Unsupported
from ptxscope.emulator.native import CoreError
from ptxscope.emulator.program import Op
from ptxscope.emulator.reports import Incident, Trouble, Use, text_of
from ptxscope.emulator.runs import MOST_BLOCKS, Launch, Run, Runner, Schedule
from ptxscope.ptx.model import Instruction


class Counts(NamedTuple):
    """What one instruction did, summed over the threads."""

    instruction: Instruction
    executed: int
    flops_type: str
    flops: int
    bytes_requested: int  # of global memory
    bytes_distinct: int  # those that it was the first to read, or the first to write


@dataclass(frozen=True)
class Outcome:
    faults: Sequence[Fault] = ()  # the likeliest cause first
    obstacle: Obstacle | None = None
    is_complete: bool = False  # every block ran to its end, faults or not
    benign_races: Sequence[Fault] = ()
    depends_on_order: bool = False  # of its atomics
    read_clock: bool = False
    printed: str = ""
    steps: int = 0  # of all the runs that it took
    uses: Mapping[Allocation, Use] = field(default_factory=dict)
    _ops: Sequence[Op] = ()
    _tallies: Array | None = None

    def counts(self) -> list[Counts]:
        """For each instruction that some thread came to."""
        found: list[Counts] = []
        for op, row in zip(
            self._ops, () if self._tallies is None else self._tallies.tolist(), strict=True
        ):
            threads, skipped, requested, distinct = row
            if op.is_counted and op.instruction and threads:
                kind, each = op.flops or ("", 0)
                found.append(
                    Counts(
                        op.instruction,
                        threads,
                        kind,
                        each * (threads - skipped),
                        requested,
                        distinct,
                    )
                )
            elif requested:
                last = found[-1]
                found[-1] = last._replace(
                    bytes_requested=last.bytes_requested + requested,
                    bytes_distinct=last.bytes_distinct + distinct,
                )
        return found


def check(launch: Launch, schedule: Schedule | None = None) -> Outcome:
    """With a `schedule`, it runs just that once, and looks for no races."""
    if launch.blocks > MOST_BLOCKS:
        return Outcome(obstacle=Obstacle("steps", f"it has more than {MOST_BLOCKS:,} blocks"))
    try:
        with Runner(launch) as runner:
            if schedule:
                return _outcome(runner, run := runner.run(schedule), [run], races.Verdict())
            return _checked(runner)
    except (Unsupported, CoreError) as error:
        return Outcome(obstacle=Obstacle("unsupported", str(error)))
    except MemoryError:
        return Outcome(obstacle=Obstacle("memory", "this machine is out of memory"))


def _checked(runner: Runner) -> Outcome:
    first = races.watched_run(runner, races.FORWARD)
    if first.report.stop or not (first.report.is_synchronising or first.report.conflicts):
        return _outcome(runner, first, [first], races.Verdict())
    known = runner.racy_reads
    second = races.watched_run(runner, races.BACKWARD)
    verdict = races.judge(runner, first, second, runner.racy_reads > known)
    kept = runner.run(races.FORGIVING[0]) if verdict.harmful else first
    return _outcome(runner, kept if kept.is_complete else first, [first, second], verdict)


def _outcome(runner: Runner, kept: Run, judged: Sequence[Run], verdict: races.Verdict) -> Outcome:
    launch, report = runner.launch, kept.report
    incidents: dict[Trouble, Incident] = {}
    for incident in (each for run in judged for each in run.report.incidents):
        incidents.setdefault(incident.trouble, incident)
    faults = [fault_of(launch, each) for each in incidents.values()]
    if verdict.harmful:
        # What a race leaves unwritten, or breaks only under the other schedule, follows from it.
        own = [fault_of(launch, each) for each in judged[0].report.incidents]
        others = [each for each in own if each.kind != "unwritten"]
        race = race_of(launch, verdict.harmful)
        faults = [race, *others] if verdict.misleads else [*others, race]
    kept.commit()
    allocations = launch.device.allocations
    return Outcome(
        faults=faults,
        obstacle=obstacle_of(launch, report) if report.stop else None,
        is_complete=kept.is_complete,
        benign_races=[race_of(launch, each) for each in verdict.benign],
        depends_on_order=verdict.depends_on_order,
        read_clock=bool(report.read_clock),
        printed=text_of(report.printed),
        steps=runner.steps,
        uses={
            allocations[use.address]: use
            for use in report.uses
            if use.address in allocations and not runner.is_own(use.address)
        },
        _ops=launch.kernel.program.ops,
        _tallies=kept.tallies(),
    )
