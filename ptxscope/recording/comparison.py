"""The command as an engine: observations from two recordings, for each kernel and for the whole.

What a program computes is what leaves the device. Pairs of launches say where a difference began,
and give the cases from which the search finds what the program's own inputs hide.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from msgspec.structs import asdict

from ptxscope.compare.verdict import same_bytes
from ptxscope.host import session
from ptxscope.inputs.build import Kernel
from ptxscope.options import Options
from ptxscope.outputs.cases import Case
from ptxscope.outputs.jobs import Job
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, SideFault, gap, missing
from ptxscope.recording import endings, readbacks
from ptxscope.recording.capture import Recorded
from ptxscope.recording.recorder import Recorder
from ptxscope.recording.replays import Replay, Replayed, case_of, label_of
from ptxscope.recording.runs import Launched, Runs
from ptxscope.recording.writers import Writers
from ptxscope.results import FaultSide, LaunchCounts, Side

_FEWEST_CASES = 2  # of one kernel, that are searched from and that a GPU compares too
_PLACE = "file", "line", "path", "source", "calls"
_ANSWERED_BY_READS = ("unpaired", "other-inputs", "no-result")


class Compared(NamedTuple):
    pairs: dict[Launched, list[Replayed]]
    vouched: Set[Recorded]  # the launches whose results were read back, and agree
    observations: list[Observation]  # of the command as a whole


def compare(runs: Runs, kernels: Sequence[Launched], options: Options) -> Compared:
    families = (family for each in kernels for family in each.families.values())
    writers = Writers(launch for family in families for launch in family.launches)
    pairs: dict[Launched, list[Replayed]] = {each: [] for each in kernels}
    matches = sorted(((m, k) for k in kernels for m in k.matches), key=lambda p: p[0].new.number)
    budget, cases, failed = session.budget(options), dict[object, int](), set[Launched]()
    for number, (match, kernel) in enumerate(matches):
        if options.progress:
            options.progress(number, len(matches), match.new.kernel.name)
        if kernel in failed:
            writers.blame(match, "reported")
            continue
        label, code = label_of(match), (match.old.kernel, match.new.kernel)
        is_wanted = label.is_affected or not match.is_alike
        replay = Replay(match, label, runs, writers, options.running.seed, budget)
        found = replay.judged(is_wanted and cases.get(code, 0) < _FEWEST_CASES)
        cases[code] = cases.get(code, 0) + bool(found.case)
        pairs[kernel].append(found if is_wanted else found._replace(case=None))
        if found.observation.witness and not found.observation.fault:
            failed.add(kernel)
    inexact = {match.test for match, _ in matches if not match.has_equal_outputs}
    inexact |= {test for each in kernels for _, test, _ in _unpaired(each)}
    reads = readbacks.compare(runs, writers, endings.passed_on_both_sides(runs), inexact)
    vouched = {
        launch
        for recording in runs.sides.values()
        for test, sources in reads.agreeing.items()
        for launch in _behind(sources, recording.recorder, test)
    }
    return Compared(pairs, vouched, [*endings.observe(runs), *reads.observations])


def _behind(read: Set[str], recorder: Recorder, test: str) -> Iterator[Recorded]:
    """The launches that those buffers came from, less any with a result that could leave unseen."""
    series = (family.series[test] for family in recorder.families if test in family.series)
    launches = {launch for each in series for launch in each.entries if launch}
    needed = set(read)
    for launch in sorted(launches, key=lambda each: -each.number):
        if not needed.isdisjoint(launch.outputs.values()):
            needed.update(launch.inputs.values())
            if all(launch.outputs[name] in read for name in launch.exposed):
                yield launch


def job_of(old: Kernel, new: Kernel, launched: Launched, compared: Compared) -> Job:
    """Makes a job with a few cases to search from, and the largest launch to time."""
    pairs = compared.pairs[launched]
    seen = [_in_the_light_of_reads(each, launched, compared) for each in pairs]
    seen += of_faults(launched, pairs)
    seen += _of_launches_left_out(launched, compared)
    if not any(each.values or each.gap or each.fault for each in seen):
        seen.append(_of_nothing_compared(old, new, launched, compared))
    trials = sum(each.test in launched.new.trials for each in launched.matches if launched.new)
    counts = LaunchCounts(
        old=launched.old.count + trials if launched.old else 0,
        new=launched.new.count + trials if launched.new else 0,
        distinct=len(launched.matches),
        compared=sum(bool(each.observation.values or each.observation.fault) for each in pairs),
    )
    cases = [*_to_check(pairs), *to_time(launched)]
    known = (*seen, Observation(notes=_notes(launched)))
    job = Job(old, new, cases, "recorded", known, counts=counts, summaries=launched.summaries)
    return dataclasses.replace(job, other_shapes=lambda: _at_each_shape(launched))


def _at_each_shape(launched: Launched) -> Iterator[Case]:
    """The smallest first."""
    matches = {
        (e.old.kernel, *e.old.plan.shape.values(), e.old.nbytes): e for e in launched.matches
    }
    by_size = sorted(matches.values(), key=lambda each: each.old.nbytes)
    return filter(None, (case_of(each, "check", label_of(each)) for each in by_size))


def to_time(launched: Launched) -> list[Case]:
    by_size = sorted(launched.matches, key=lambda each: -each.old.nbytes)
    cases = (case_of(each, "time", label_of(each)) for each in by_size)
    return list(itertools.islice(filter(None, cases), 1))


def _to_check(pairs: Sequence[Replayed]) -> list[Case]:
    """Picks a case for each changed specialisation, and further launches if those are few."""
    cases = [each.case for each in pairs if each.case]
    cases = [each for each in cases if each.label.is_affected] or cases
    firsts = {(each.old.kernel, each.new.kernel): each for each in reversed(cases)}.values()
    ordered = sorted(cases, key=lambda each: each not in firsts)
    return ordered[: max(len(firsts), _FEWEST_CASES)]


def _in_the_light_of_reads(found: Replayed, launched: Launched, compared: Compared) -> Observation:
    seen, match = found.observation, found.match
    if seen.fault or not all(each in compared.vouched for each in match.sides):
        return seen
    agreement = Observation(
        label=seen.label, device=CPU, values="same", reason="the same as the host reads it back"
    )
    is_edited = seen.label.is_affected
    if seen.gap and seen.gap.kind in _ANSWERED_BY_READS:
        # With other inputs alone to account for, the kernel itself was compared.
        return seen if is_edited and seen.gap.kind != "other-inputs" else agreement
    if not (witness := seen.witness):
        return seen
    # Only its launch changed, and a later one turned this buffer into the same results.
    families = launched.runs.new.recorder.families
    later = (each for family in families for each in family.launches)
    if not is_edited and any(each.data & {*match.new.outputs.values()} for each in later):
        return agreement
    message = f"{witness.element} goes from {witness.old} to {witness.new}, but all that the host "
    remedy = "if it is a workspace, waive it in `check`; if not, let the command read it back"
    return Observation(
        label=seen.label, device=CPU, gap=gap("unread", f"{message}reads agrees", remedy)
    )


def of_faults(launched: Launched, pairs: Sequence[Replayed]) -> Iterator[Observation]:
    """Yields the faults seen as the command ran, even in launches that were not paired or kept."""
    summaries = launched.summaries
    faults = {side: {each.kind: each for each in run.faults} for side, run in summaries.items()}
    old, new = faults.get("old", {}), faults.get("new", {})
    shown = {(fault.side, fault.kind) for each in pairs if (fault := each.observation.fault)}
    is_spoilt = any(each.is_spoilt for each in pairs)
    has_values = any(each.observation.values for each in pairs)
    for kind, each in (old | new).items():
        side: FaultSide = "old" if kind not in new else "both" if kind in old else "new"
        if (side, kind) not in shown and not (is_spoilt and side == "new"):
            place = {key: value for key, value in asdict(each).items() if key in _PLACE}
            yield Observation(
                label=Label(caller=each.caller or ""),
                device=CPU,
                fault=SideFault(side, kind, each.message, place),
                values="same" if has_values or not launched.new else None,
            )
    for run in summaries.values():
        for each in run.not_run:
            lack = gap("not-run", each.message, "or run it on a GPU")
            yield Observation(label=Label(caller=each.caller or ""), gap=lack)


def _unpaired(launched: Launched) -> Iterator[tuple[Side, str, Recorded]]:
    """The launches with no partner, less those that wrote only what a paired one did."""
    covered = {each.test for each in launched.matches if each.ends_alike}
    for side, family in launched.families.items():
        paired = [getattr(each, side) for each in launched.matches]
        written = {digest for each in paired for digest in each.outputs.values()}
        for test, series in family.series.items():
            for each in filter(None, series.entries) if test not in covered else ():
                if not written.issuperset(each.outputs.values()):
                    yield side, test, each


def _of_launches_left_out(launched: Launched, compared: Compared) -> Iterator[Observation]:
    before = launched.runs.old
    assert before
    for side, test, launch in _unpaired(launched):
        # A test that the old side lacks, or fails, has no result that could have changed.
        if before.has_passed(test) and launch not in compared.vouched:
            message = f"a launch on the {side} side has no partner"
            remedy = "let the command read the final results back, or waive it in `check`"
            yield Observation(
                label=Label(caller=launch.caller), gap=gap("unpaired", message, remedy)
            )
            break
    is_edited = any(label_of(each).is_affected for each in launched.matches)
    for family in launched.families.values() if is_edited else ():
        if any(None in series.entries for series in family.series.values()):
            message = f"only its first {family.noted:,} distinct launches were compared"
            yield missing("not-kept", message, "give a shorter command")
            break


def _of_nothing_compared(
    old: Kernel, new: Kernel, launched: Launched, compared: Compared
) -> Observation:
    launches = (each for family in launched.families.values() for each in family.launches)
    # It may have taken another kernel's place, or given up its own.
    is_replaced = all(each in compared.vouched for each in launches) and same_bytes(old, new)
    if old is new or (is_replaced and len(launched.families) == 1):
        return Observation(reason=f"only the {next(iter(launched.families))} side launches it")
    if launched.matches:
        return missing("no-result", "its launches wrote nothing, or only NaN", "check the command")
    if launched.old and launched.new:
        return missing("unpaired", "no test launches it on both sides", "add one that does")
    side: Side = "new" if launched.old else "old"
    message = f"the command never launches it on the {side} side"
    if not launched.runs.sides[side].run.ending.is_success:
        message = f"the command fails on the {side} side, without launching it"
    return missing("unpaired", message, "give a command that does, or a launch file")


def _notes(launched: Launched) -> tuple[str, ...]:
    """The new side's notes. If it has none, the old side's show what the change cleared up."""
    old, new = launched.summaries.get("old"), launched.summaries.get("new")
    if launched.matches and not any(label_of(each).is_affected for each in launched.matches):
        return ()
    if old and new and not (new.notes or new.faults):
        return tuple(f"only on the old side: {each}" for each in old.notes)
    return new.notes if new else ()
