"""What a program's launches add up to, in memory that does not grow with their number."""

import weakref
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from ptxscope.compare.blame import located
from ptxscope.compare.outline import Outlines
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Array
from ptxscope.emulator.faults import Fault
from ptxscope.emulator.lowering.program import Op
from ptxscope.host.launches import HostLaunch
from ptxscope.host.traffic import TrafficTally
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place, Sources
from ptxscope.outputs import execution
from ptxscope.outputs.work import place_of
from ptxscope.results import FaultKind, KernelRun, Located, ProgramFault

_MOST_PROBLEMS = 100  # of one kernel, or of the host
_MOST_NOTES = 10
_REMEDIES = {"steps": "; raise --max-steps", "memory": "; raise --max-memory", "unsupported": ""}


class FaultTally:
    """Keeps the first fault under each key, and counts the rest."""

    def __init__(self) -> None:
        self._first: dict[Hashable, ProgramFault] = {}

    def add(self, key: Hashable, problem: ProgramFault) -> None:
        if first := self._first.get(key):
            self._first[key] = replace(first, count=first.count + 1)
        elif len(self._first) < _MOST_PROBLEMS:
            self._first[key] = problem

    def all(self) -> tuple[ProgramFault, ...]:
        return tuple(self._first.values())


def _problem_of(launch: HostLaunch, fault: Fault) -> ProgramFault:
    kernel = launch.kernel
    return ProgramFault(
        kind=fault.kind,
        message=execution.described(kernel, fault),
        thread=fault.thread,
        block=fault.block,
        caller=launch.caller or None,
        **execution.whereabouts(kernel, fault),
    )


@dataclass
class KernelTally:
    """One kernel's totals, over all its specialisations and every process."""

    name: str
    sources: Sources
    place: Place | None
    launches: int = 0
    repeats: int = 0
    faults: FaultTally = field(default_factory=FaultTally)
    not_run: FaultTally = field(default_factory=FaultTally)
    notes: dict[str, None] = field(default_factory=dict)
    compiled: dict[Place, Located] = field(default_factory=dict)
    ran: set[Place] = field(default_factory=set)
    traffic: TrafficTally = field(default_factory=TrafficTally)
    # For each operation of each specialisation, whether it has run.
    _reached: weakref.WeakKeyDictionary[Kernel, Array] = field(
        default_factory=weakref.WeakKeyDictionary
    )

    def add(self, launch: HostLaunch, outcome: CheckedRun, is_repeat: bool) -> None:
        kernel = launch.kernel
        self.launches += 1
        faults: dict[Hashable, ProgramFault] = {}  # each counts once for a launch
        for fault in outcome.faults:
            problem = _problem_of(launch, fault)
            faults.setdefault((fault.kind, problem.path, problem.line, problem.calls), problem)
        for key, problem in faults.items():
            self.faults.add(key, problem)
        if obstacle := outcome.obstacle:
            problem = ProgramFault(
                message=obstacle.message + _REMEDIES[obstacle.kind],
                caller=launch.caller or None,
                **located(kernel.build.sources, place_of(kernel, obstacle.instruction)),
            )
            self.not_run.add(obstacle.message, problem)
        if len(self.notes) < _MOST_NOTES:
            self.notes |= dict.fromkeys(execution.notes_on(kernel, outcome))
        if is_repeat:
            self.repeats += 1
        else:
            self._cover(kernel, outcome)
            if (counted := outcome.traffic()) and counted.requests.size and not outcome.obstacle:
                self.traffic.add(kernel, counted)

    def add_of_tuning(self, launch: HostLaunch, message: str, is_fault: bool) -> None:
        at = located(self.sources, self.place)
        kind: FaultKind | None = "tuning" if is_fault else None
        problem = ProgramFault(kind=kind, message=message, caller=launch.caller or None, **at)
        (self.faults if is_fault else self.not_run).add(("tuning", launch.is_trial), problem)

    def _cover(self, kernel: Kernel, outcome: CheckedRun) -> None:
        if not (reached := outcome.reached()).size:
            return
        ops, sources = execution.lowered(kernel).program.ops, kernel.build.sources
        if kernel not in self._reached:
            self._reached[kernel] = np.zeros(len(ops), bool)
            places = _own_places(kernel, ops)
            self.compiled |= {place: Located(**located(sources, place)) for place in places}
        if new := [ops[site] for site in (reached > self._reached[kernel]).nonzero()[0].tolist()]:
            # Those that are not counted only tidy up, as round a branch.
            self.ran |= _own_places(kernel, (op for op in new if op.is_counted))
            self._reached[kernel] |= reached

    def _never_ran(self) -> list[Place]:
        """Returns the lines that never ran.

        It spares a line that others were reached through, since the compiler may move its only
        instruction into a branch that was not taken.
        """
        outlines = Outlines(self.sources)
        return [
            each
            for each in sorted(self.compiled.keys() - self.ran)
            if self.ran.isdisjoint(outlines.of(each.path).reached_only_through(each.line))
        ]

    def result(self, with_counters: bool) -> KernelRun:
        counters, counted_lines = self.traffic.result() if with_counters else (None, ())
        return KernelRun(
            name=self.name,
            launches=self.launches,
            repeats=self.repeats,
            faults=self.faults.all(),
            not_run=self.not_run.all(),
            notes=tuple(self.notes),
            lines=len(self.compiled),
            never_ran=tuple(self.compiled[each] for each in self._never_ran()),
            counters=counters,
            counted_lines=counted_lines,
            **located(self.sources, self.place),
        )


def _own_places(kernel: Kernel, ops: Iterable[Op]) -> set[Place]:
    build, instructions = kernel.build, filter(None, (op.instruction for op in ops))
    places = map(build.sources.places, set(map(build.where, instructions)))
    return {place for own in places for place in own if place.path in build.sources.texts}
