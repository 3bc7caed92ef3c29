"""What the command itself did on each side: how it ended, and its host code's faults."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from ptxscope.host.session import Doubt
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, SideFault, gap, missing
from ptxscope.recording.commands import Recording
from ptxscope.recording.runs import Runs
from ptxscope.results import FaultSide, ProgramFault
from ptxscope.support.words import cut, first_few

_LONGEST_REASON = 240  # characters
_MEND = "mend that, or leave it out of the command"


def passed_on_both_sides(runs: Runs) -> list[str]:
    """The tests, and "" for whatever runs outside any."""
    assert runs.old
    sides = runs.old, runs.new
    names = dict.fromkeys(test for each in sides for test in ("", *each.recorder.readbacks))
    return [name for name in names if all(each.has_passed(name) for each in sides)]


def observe(runs: Runs, with_endings: bool = True) -> Iterator[Observation]:
    assert runs.old
    for side, recording in runs.sides.items():
        for path in recording.stale:
            message = f"the {side} side ran code that was compiled before {path} was last edited"
            yield missing("stale-build", message, "build afresh, as with `make -B`", path=path)
        for each in recording.run.not_run:
            lack = gap("not-run", f"on the {side} side, {each.message}", "run it on a GPU")
            yield Observation(label=Label(caller=each.caller or ""), gap=lack)
    yield from _of_endings(runs.old, runs.new) if with_endings else ()
    yield from _of_faults(runs.old.run.faults, runs.new.run.faults)
    yield from _of_doubts(runs.old, runs.new)


def _of_endings(old: Recording, new: Recording) -> Iterator[Observation]:
    broken = [test for test in new.failures if test not in old.failures and test in old.tests]
    # A file that the old side could not collect is listed as a test, where the new has its tests.
    ran = {name for test in new.tests for name in (test, test.partition("::")[0])}
    if skipped := [test for test in old.tests if test not in ran and not new.failures]:
        message = f"only the old side ran {first_few(skipped, 3)}"
        yield missing("unpaired", message, "if it was removed or renamed, waive it in `check`")
    if new.run.ending.is_success and not new.failures:
        if not old.run.ending.is_success:
            yield _fault("old", f"the command {_how_failed(old, [*old.failures])}")
    # What ptxscope itself could not run, or cut short, is no fault of the program's.
    elif new.run.all_not_run or new.run.ending.how == "timed_out":
        message = f"on the new side, the command {_how_failed(new, [*new.failures])}"
        yield missing("command-fails", message, "try it with `ptxscope run`")
    elif broken or (old.run.ending.is_success and not old.failures):
        yield _fault("new", f"the command {_how_failed(new, broken or [*new.failures])}")
    else:
        message = f"on both sides, the command {_how_failed(new, [*new.failures])}"
        yield missing("command-fails", message, _MEND)


def _how_failed(recording: Recording, tests: list[str]) -> str:
    why = recording.tail.rpartition("\n")[2]
    if tests:
        why = f"{tests[0]} fails with {recording.failures[tests[0]]}"
        why += f" (1 of {len(tests):,} that fail)" * (len(tests) > 1)
    return (
        f"{recording.run.ending}: {cut(why, _LONGEST_REASON)}" if why else str(recording.run.ending)
    )


def _fault(side: FaultSide, message: str, problem: ProgramFault | None = None) -> Observation:
    """Observes a fault of the command. If only the old side has it, it does not withhold `same`."""
    return Observation(
        label=Label(caller=(problem and problem.caller) or ""),
        device=CPU,
        fault=SideFault(side, problem.kind if problem else "command", message),
        values="same" if side == "old" else None,
    )


def _key(problem: ProgramFault) -> str:
    return _unplaced(problem.message)


def _unplaced(words: str) -> str:
    """Drops the places and numbers that an edit elsewhere would move."""
    return re.sub(r"\S+:\d+|\d+", "", words)


def _of_doubts(old: Recording, new: Recording) -> Iterator[Observation]:
    """Yields a gap for each that is new, or that rests on host code which has been edited."""

    def key(doubt: Doubt) -> tuple[str, Hashable]:
        return _unplaced(doubt.topic or doubt.message), doubt.shape

    before, after = (Counter(map(key, side.doubts)) for side in (old, new))
    is_edited, gaps = old.host_code != new.host_code, {}
    for each in new.doubts:
        if not before[key(each)] or (not each.topic and after[key(each)] > before[key(each)]):
            gaps[key(each)[0]] = each, f"on the new side, {each.message}"
        elif each.topic and is_edited:
            gaps.setdefault(key(each)[0], (each, f"the host's code is edited, and {each.message}"))
    for each, message in gaps.values():
        lack = gap(each.kind, message, f"{each.remedy}; if it is safe, waive it in `check`")
        yield Observation(label=Label(caller=each.caller), gap=lack)


def _of_faults(
    old: tuple[ProgramFault, ...], new: tuple[ProgramFault, ...]
) -> Iterator[Observation]:
    before, after = (Counter(_key(e) for e in side for _ in range(e.count)) for side in (old, new))
    for each in new:
        if after[_key(each)] > before[_key(each)]:
            yield _fault("new", each.message, each)
        else:
            lack = gap("command-fails", f"on both sides, {each.message}", _MEND)
            yield Observation(label=Label(caller=each.caller or ""), gap=lack)
    yield from (_fault("old", each.message, each) for each in old if not after[_key(each)])
