"""Observations from two runs of a benchmark: faults, and the first and last blocks' values."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.compare import verdict
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import STRETCH, Array, Buffer
from ptxscope.launch.dtypes import is_float
from ptxscope.launch.side_run import SideRun
from ptxscope.options import RunOptions
from ptxscope.outputs import values
from ptxscope.outputs.cases import Case, Runnable, RunPair
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.execution import execute
from ptxscope.outputs.jobs import Job
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import EXACT, Observation, gap, missing
from ptxscope.recording import comparison, endings
from ptxscope.recording.bench import unknowns
from ptxscope.recording.bench.capture import edge_blocks
from ptxscope.recording.bench.recorder import BenchRecorder, Kind
from ptxscope.recording.capture import Recorded
from ptxscope.recording.commands import Recording
from ptxscope.recording.matching import Match
from ptxscope.recording.runs import Launched, Runs
from ptxscope.results import GapKind, LaunchCounts, Side
from ptxscope.support.words import show_shape

_WHOLE = "give --run with its tests, or a launch file"


def recorder_of(recording: Recording) -> BenchRecorder:
    assert isinstance(recording.recorder, BenchRecorder)
    return recording.recorder


class Pair(NamedTuple):
    """One kind of launch. A side that has none like it is left out."""

    kinds: dict[Side, Kind]
    match: Match | None = None

    def launch(self, side: Side) -> Recorded:
        found = self.kinds[side].recorded
        assert found
        return found

    @property
    def is_unchanged(self) -> bool:
        if not (match := self.match):
            return False
        old, new = (
            (e.plan.grid, e.plan.block, e.plan.shared_bytes, e.scalars) for e in match.sides
        )
        return old == new and verdict.same_bytes(match.old.kernel, match.new.kernel)


def pairs_of(launched: Launched) -> list[Pair]:
    left = {
        launch: (side, recorder_of(launched.runs.sides[side]).kinds[launch])
        for side, family in launched.families.items()
        for launch in family.launches
    }
    found = [
        Pair(dict(map(left.pop, match.sides)), match)
        for match in launched.matches
        if _is_one_problem(match)
    ]
    return found + [Pair({side: kind}) for side, kind in left.values()]


def _is_one_problem(match: Match) -> bool:
    """Whether two launches solve one problem, going by their sizes or their largest buffer.

    A change may alter the grid and any workspace.
    """
    old, new = (each.plan for each in match.sides)
    before, after = (max((each.nbytes for each in p.buffers), default=0) for p in (old, new))
    if old.shape == new.shape and old.shape:
        return True
    return before == after and (len(set(match.counts)) == 1 or not old.shape)


def of_command(runs: Runs) -> Iterator[Observation]:
    """Observes the command's ending. After a skipped launch, its own check may fail on any side."""
    assert runs.old
    is_blind = any(recorder_of(each).skipped for each in runs.sides.values())
    yield from endings.observe(runs, with_endings=not is_blind)
    if (
        is_blind
        and runs.old.run.ending != runs.new.run.ending
        and not runs.new.run.ending.is_success
    ):
        message = (
            f"the benchmark {runs.new.run.ending} on the new side alone, after skipped launches"
        )
        yield missing("command-fails", message, "turn its own checks off, or use a GPU")


def job_of(old: Kernel, new: Kernel, launched: Launched) -> Job:
    """A job for a kernel that only the benchmark launches. It has no case that runs whole."""
    sides = launched.runs.sides.items()
    counts = {side: recorder_of(own).count(launched.families.get(side)) for side, own in sides}
    pairs = [each for each in pairs_of(launched) if each.match]
    whole = sum(all(kind.is_whole for kind in each.kinds.values()) for each in pairs)
    found = LaunchCounts(old=counts["old"], new=counts["new"], distinct=len(pairs), compared=whole)
    return Job(old, new, [], "recorded", counts=found, summaries=launched.summaries)


def observe(launched: Launched, is_alone: bool, options: RunOptions) -> Iterator[Observation]:
    """`is_alone` says that nothing else runs this kernel, so its other blocks are a gap."""
    pairs = pairs_of(launched)
    for each in comparison.of_faults(launched, []):
        is_fix = each.fault and each.fault.side == "old" and not is_alone
        yield dataclasses.replace(each, values="same") if is_fix else each
    changed = [each for each in pairs if not each.is_unchanged]
    for pair in changed:
        if pair.match and not any(each.is_faulty for each in pair.match.sides):
            yield _compared(pair, pair.match, options)
    counts = {
        recorder_of(r).count(launched.families.get(s)) for s, r in launched.runs.sides.items()
    }
    if not is_alone:
        return
    if any(each.match for each in changed):
        message = "only some blocks and launches of the benchmark were compared"
        yield missing("sampled", message, _WHOLE)
    elif changed or len(counts) > 1:
        yield missing("unpaired", "the benchmark's two sides do not make the same launches", _WHOLE)
    else:
        yield Observation(reason="the code and its launches are unchanged")


def case_of(match: Match, is_lent: bool = False) -> Case:
    """Makes a case to time. With `is_lent`, both sides get the old side's inputs."""
    lent = [name for name in match.changed_inputs if is_lent and match.can_lend(name)]
    old, new = match.plans("old", lent)
    label = Label(old.shape, match.new.caller)
    return Case(Runnable(match.old.kernel, old), Runnable(match.new.kernel, new), "time", label)


def _compared(pair: Pair, match: Match, options: RunOptions) -> Observation:
    case, seed, budget = case_of(match, is_lent=True), options.seed, emulator.budget(options)
    is_whole = all(each.is_whole for each in pair.kinds.values())
    old, new = (
        execute(*side, seed, budget, None if is_whole else edge_blocks(side.plan.grid)).run
        for side in case.sides
    )
    is_one_grid = len({(each.grid, each.block) for each in case.plans}) == 1
    is_summed = not is_whole and any(each.shares_results for each in pair.kinds.values())
    # The blocks' own faults were found as the command ran, on the data that it gave them.
    if old.fault or new.fault or (is_summed and not is_one_grid):
        return Observation(label=case.label, reason="its blocks cannot be compared on their own")
    run_pair = RunPair(case.plans, (old, new), seed, case.label, case=case, is_whole=is_whole)
    seen = values.observe(run_pair)

    def lacking(kind: GapKind, why: str, remedy: str, seen: Observation) -> Observation:
        witness = seen.witness
        assert witness
        at = f"{show_shape(case.label.shape)}: " if case.label.shape else ""
        message = f"{at}{witness.element} goes from {witness.old} to {witness.new}, but {why}"
        return Observation(label=case.label, device=CPU, gap=gap(kind, message, remedy))

    if seen.witness and not is_whole:
        first, has_overlap = seen, _keep_what_both_wrote(run_pair)
        seen = values.observe(run_pair)
        if is_one_grid and not seen.witness:
            why = "that may be because its blocks now take other parts of the work"
            return lacking("sampled", why, "if they do, waive it in `check`", first)
        if not has_overlap:
            return Observation(label=case.label, reason="its blocks write other places")
    if not seen.witness:
        if seen.gap and seen.gap.kind == "no-result":  # as made-up inputs may give
            return Observation(label=case.label, reason=seen.gap.message)
        where = "" if is_whole else " in the first and last blocks"
        return dataclasses.replace(seen.without_runs(), reason=(seen.reason or EXACT) + where)
    if doubt := _doubtful_input(pair):
        return lacking("other-inputs", f"it reads {doubt}", "or give --run with its tests", seen)
    if match.changed_scalars or match.rearranged_outputs or _has_other_inputs(match):
        remedy = "seed the benchmark's data, or give --run with its tests"
        return lacking("other-inputs", "the two sides were given other inputs", remedy, seen)
    if not is_whole and (is_summed or not is_one_grid):
        return lacking("sampled", "its blocks may now share the work in another way", _WHOLE, seen)
    return seen


def _has_other_inputs(match: Match) -> bool:
    """Whether an input differed. Lending it does not help if the host now lays it out anew."""
    return any(name in match.old.read for name in match.changed_inputs)


def _doubtful_input(pair: Pair) -> str | None:
    """Names an input whose contents are in doubt. Floats that were cut and repeated are not."""
    launch = pair.launch("old")
    floats = {each.name for each in launch.plan.buffers if is_float(each.dtype)}
    for name, doubt in pair.kinds["old"].doubts.items():
        if name in launch.read and not (doubt == "cut" and name in floats):
            return unknowns.in_words(name, doubt)
    return None


def _keep_what_both_wrote(run_pair: RunPair) -> bool:
    """Undoes each write that only one side made. Gives whether any is left."""
    has_overlap = False
    before, after = ({each.name: each for each in plan.buffers} for plan in run_pair.plans)
    for name in (
        (run_pair.runs[0].written | run_pair.runs[1].written) & before.keys() & after.keys()
    ):
        if (before[name].dtype, before[name].nbytes) != (after[name].dtype, after[name].nbytes):
            continue
        old, new = (
            dict(_stretches(run, buffers[name], run_pair.seed))
            for run, buffers in zip(run_pair.runs, (before, after), strict=True)
        )
        for number in old.keys() | new.keys():
            own = [side[number] for side in (old, new) if number in side]
            by_both = np.logical_and.reduce([now != was for now, was in own]) & (len(own) == 2)
            has_overlap |= bool(by_both.any())
            for now, was in own:
                np.copyto(now, was, where=~by_both)
    return has_overlap


def _stretches(
    run: SideRun, buffer: Buffer, seed: int
) -> Iterator[tuple[int, tuple[Array, Array]]]:
    """Yields each stretch that the run touched, with its bits now and at the start."""
    now = run.buffers[buffer.name].reshape(-1)
    bits = f"u{now.itemsize}"
    if not buffer.is_large:
        yield 0, (now.view(bits), buffer.initial(seed).reshape(-1).view(bits))
    for number in run.stretches.get(buffer.name, ()):
        part = now[number * STRETCH : (number + 1) * STRETCH]
        yield number, (part.view(bits), buffer.stretch(seed, number).view(bits))
