"""Decides, by their effect, which of a launch's conflicts matter. The core has found them all.

A racy read matters if its value reaches a result or an address, even where today's data hides it.
Any other conflict matters if the launch ends otherwise under an adversarial schedule.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxscope.emulator import endings
from ptxscope.emulator.addresses import HEAP, is_shared
from ptxscope.emulator.lowering.copies import reduces_in_bulk
from ptxscope.emulator.reports import Access, Conflict, ConflictKind, FaultCode, RunReport, text_of
from ptxscope.emulator.runs import Launch, Run, Runner, Schedule

FORWARD = Schedule()
BACKWARD = Schedule(is_reversed=True, is_adversarial=True)
# In the order in which a racy kernel's results are most likely those that its author meant.
FORGIVING = (Schedule("lockstep"), Schedule("thread"), Schedule("thread", is_reversed=True))
_MOST_REPEATS = 4  # a run under an adversarial schedule may stray onto new words each time
_DATA = frozenset((FaultCode.UNDEFINED_RESULT, FaultCode.UNDEFINED_ADDRESS))


class Verdict(NamedTuple):
    harmful: Conflict | None = None
    misleads: bool = False  # its value reaches an address, and so may explain another fault
    benign: Sequence[Conflict] = ()
    depends_on_order: bool = False  # with no race: the order of its atomics shows in the results
    unjudged: Conflict | None = None  # a race that was shown neither to matter nor not to
    stopped: RunReport | None = None  # of the run that could not finish, if that is why
    overtaken: tuple[Access, str] | None = None  # an access that must not be late; what changes
    unexplored: RunReport | None = None  # of a run under another schedule that could not finish


def name_of(conflict: Conflict) -> tuple[ConflictKind, frozenset[int]]:
    """Returns a conflict's key, which is the same whichever access came first."""
    return conflict.kind, frozenset((conflict.earlier.site, conflict.later.site))


def watched_run(runner: Runner, schedule: Schedule) -> Run:
    """Runs a schedule again until every word that needs a history has one."""
    run = runner.run(schedule, may_stop=True)
    for _ in range(_MOST_REPEATS):
        if not run.report.has_suspects or run.report.stop:
            break
        del run  # its memory
        run = runner.run(schedule)
    return run


def judge(runner: Runner, first: Run, second: Run, is_second_new: bool) -> Verdict:
    """Decides which conflicts matter.

    `is_second_new` says that the second schedule had racy reads which the first did not.
    """
    found = {name_of(c): c for run in (second, first) for c in run.report.conflicts}
    conflicts = sorted(found.values(), key=lambda c: (c.kind, c.later.site, c.earlier.site))
    reads, overwrites, _, volatiles = (
        [c for c in conflicts if c.kind == kind] for kind in ConflictKind
    )
    overwrites = [each for each in overwrites if not _stores_replicas(runner.launch, each)]
    schedules = [FORWARD, Schedule(is_reversed=True)] if is_second_new else [FORWARD]
    tracer = _Tracer(runner, schedules)
    reached = tracer.reached(reads)
    if reached & _DATA:
        return Verdict(tracer.culprit(reads), FaultCode.UNDEFINED_ADDRESS in reached)
    # A run that ran out of steps shows nothing, since only its schedule may have been slow.
    ends_otherwise = not second.report.stop and _outcomes_differ(first, second, may_permute=False)
    # An atomic that hands out places may rightly put the same values in another order.
    differs = ends_otherwise and (
        not first.report.used_atomic_result or _outcomes_differ(first, second, may_permute=True)
    )
    if differs and not (reads or overwrites) and first.fault_codes == second.fault_codes:
        # Sums that blocks hand on, as in a look-back, are rightly added in another order.
        differs = any(
            not endings.agree(first, second, each, may_permute=False)
            if each.rtol
            else endings.are_far_apart(first, second, each)
            for each in {*first.written, *second.written}
        )
    if (reads or overwrites) and _print_otherwise(first.report, second.report):
        return Verdict([*reads, *overwrites][0])
    if differs and tracer.reached(volatiles) & _DATA:
        return Verdict(tracer.culprit(volatiles))
    suspects = [*(reads if reached else ()), *overwrites, *volatiles]
    if differs and suspects:
        return Verdict(suspects[0])
    racy = [c for c in conflicts if c not in volatiles]
    # What a run leaves on the device's heap cannot be compared, since its addresses vary.
    writes_heap = any(use.written and use.address in HEAP for use in first.report.uses)
    stopped = second.report if second.report.stop else tracer.stopped
    if racy and (stopped or (writes_heap and (overwrites or reached))):
        return Verdict(unjudged=racy[0], stopped=stopped)
    depends_on_order = ends_otherwise and _ran_atomics(first)
    return Verdict(benign=racy, depends_on_order=depends_on_order, unexplored=stopped)


def _stores_replicas(launch: Launch, conflict: Conflict) -> bool:
    """Triton keeps one element in several threads, which may round it apart and all store it."""
    is_one_store = conflict.earlier.site == conflict.later.site
    return launch.is_triton and is_one_store and is_shared(conflict.address)


def racy_read_that_matters(
    runner: Runner, schedule: Schedule, reads: Sequence[Conflict]
) -> Verdict | None:
    tracer = _Tracer(runner, [schedule])
    reached = tracer.reached(reads)
    if not reached & _DATA:
        return None
    return Verdict(tracer.culprit(reads), FaultCode.UNDEFINED_ADDRESS in reached)


def reaches_branch(runner: Runner, schedules: Sequence[Schedule], read: Conflict) -> bool:
    return FaultCode.UNDEFINED_BRANCH in _Tracer(runner, schedules).reached([read])


def _ran_atomics(run: Run) -> bool:
    return any(op.name.startswith("atom.") or reduces_in_bulk(op) for op in run.ops.values())


@dataclass
class _Tracer:
    runner: Runner
    schedules: Sequence[Schedule]
    stopped: RunReport | None = None  # of a run that could not finish

    def reached(self, conflicts: Sequence[Conflict]) -> set[FaultCode]:
        """Says whether these conflicts' reads reach results, addresses or branches."""
        sites = {access.site for each in conflicts for access in (each.earlier, each.later)}
        reports = [self.runner.run(schedule, sites).report for schedule in self.schedules if sites]
        self.stopped = next((each for each in reports if each.stop), self.stopped)
        codes = {each.code for report in reports for each in report.faults}
        return codes & {*_DATA, FaultCode.UNDEFINED_BRANCH}

    def culprit(self, conflicts: Sequence[Conflict]) -> Conflict:
        while len(conflicts) > 1:
            half = len(conflicts) // 2
            front, back = conflicts[:half], conflicts[half:]
            conflicts = front if self.reached(front) & _DATA else back
        return conflicts[0]


def _print_otherwise(first: RunReport, second: RunReport) -> bool:
    """Whether two runs print other text.

    Threads print in any order, and a ticket or a time rightly varies.
    """
    if second.stop or first.used_atomic_result or first.read_clock:
        return False
    return sorted(text_of(first.printed)) != sorted(text_of(second.printed))


def _outcomes_differ(first: Run, second: Run, may_permute: bool) -> bool:
    return first.fault_codes != second.fault_codes or not all(
        endings.agree(first, second, each, may_permute)
        for each in {*first.written, *second.written}
    )
