"""Runs `--run`'s command for each side, and makes subjects of the kernels that it launches."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ptxscope.compare.pairing import pair_kernels
from ptxscope.errors import PtxscopeError
from ptxscope.gpu.discovery import Survey
from ptxscope.gpu.messages import Gpu
from ptxscope.hardware import descriptions
from ptxscope.hardware.architectures import DEFAULT_ARCH, normalise
from ptxscope.inputs.arguments import Comparison, Named, Opener
from ptxscope.inputs.build import Kernel
from ptxscope.options import Options, ProgramOptions
from ptxscope.recording import commands
from ptxscope.recording.bench import gpu
from ptxscope.recording.bench.comparison import recorder_of
from ptxscope.recording.bench.recorder import BenchRecorder
from ptxscope.recording.commands import Recording
from ptxscope.recording.recorder import Family, Recorder
from ptxscope.recording.runs import Launched, Runs
from ptxscope.recording.store import Store
from ptxscope.review import scopes, subjects
from ptxscope.review.scopes import SideScope
from ptxscope.review.subjects import Gathered, Subject
from ptxscope.support import scratch
from ptxscope.support.redaction import redacted
from ptxscope.support.words import first_few


@contextlib.contextmanager
def gather(
    old: SideScope | None,
    new: SideScope,
    comparisons: Sequence[Comparison],
    options: Options,
    survey: Survey,
) -> Iterator[Gathered]:
    """The subjects can be run until this is closed. `comparisons` are the scopes' files."""
    with scratch.folder() as folder:
        found: list[Subject] = []
        notes: list[str] = []
        launched: dict[Runs, list[Launched]] = {}
        benchmarks: list[Runs] = []
        for arch in architectures(options, survey.gpus):
            own, chosen = [], options.replace(arch=(arch,))
            if options.program.run:
                runs = _run_both(old, new, chosen, folder, notes)
                own = list(_subjects(runs, old, new))
                launched[runs] = [each.recorded for each in own if each.recorded]
                notes += _notes(runs)
            if options.program.bench:
                benchmarks.append(runs := _bench_both(old, new, chosen, survey, folder, notes))
                own = _with_benched(own, list(_subjects(runs, old, new)))
                notes += _notes(runs)
            found += own
        for subject in found:
            subject.input = scopes.name_of(subject, comparisons)
        rest = scopes.remainder(found, comparisons, options, survey.gpus)
        yield rest._replace(
            subjects=subjects.chosen(rest.subjects, options.kernel, [new.named.path]),
            notes=(*dict.fromkeys(notes), *rest.notes),
            commands=launched,
            benchmarks=benchmarks,
            comparisons=comparisons,
        )


def architectures(options: Options, gpus: Sequence[Gpu]) -> list[str]:
    """A local GPU's comes first, since only its own code can be timed on it."""
    described = descriptions.find(options.device).arch if options.device else None
    given = options.arch or [gpu.arch for gpu in gpus] or [described or DEFAULT_ARCH]
    return list(dict.fromkeys(map(normalise, given)))


def scopes_of(
    opener: Opener, old: Named | None, new: Named, options: ProgramOptions
) -> tuple[SideScope | None, SideScope]:
    """Each side's scope. Raises unless every command would tell the two sides apart."""
    given = {"--run": options.run, "--bench": options.bench}
    flags = {flag: command for flag, command in given.items() if command}
    if opener.options.old_nvcc or opener.options.new_nvcc:
        raise PtxscopeError(
            f"{next(iter(flags))} leaves the compiler to the command; drop --old-nvcc, --new-nvcc"
        )
    before, after = old and SideScope.of(opener, old, "old"), SideScope.of(opener, new, "new")
    if not (new.on_disk.exists() or (old and old.on_disk.exists())):
        raise PtxscopeError(f"{new.path}: no such file or folder; check the path")
    if not (old and before):
        return None, after
    for flag, command in flags.items():
        program = commands.words_of(command.replace(commands.PLACEHOLDER, new.path.name), flag)[0]
        by_flags = before.flags != after.flags and program.lower().endswith(".cu")
        by_input = old.on_disk != new.on_disk and commands.PLACEHOLDER in command
        if not (old.tree or new.tree or by_flags or by_input):
            raise PtxscopeError(
                f"{flag} {redacted(command)}: would be the same for both sides; "
                f"write {commands.PLACEHOLDER} where each side's input goes"
            )
    return before, after


def record(
    scope: SideScope, options: Options, folder: Path, label: str = "", other: Recorder | None = None
) -> Recording:
    if options.progress:
        options.progress(0, 1, redacted(f"{label}: {options.program.run}").removeprefix(": "))
    return commands.record(scope.side, options, Store(folder, options.program.max_recorded), other)


def _run_both(
    old: SideScope | None, new: SideScope, options: Options, folder: Path, notes: list[str]
) -> Runs:
    if old and old.named.tree and not new.named.tree:
        old = dataclasses.replace(old, has_todays_tests=True)
    before = record(old, options, folder, "old side") if old else None
    label = "new side" if old else ""
    after = record(new, options, folder, label, before.recorder if before else None)
    # That a command which worked now fails before its first launch is a result, not bad input.
    has_broken = after.run.outcome == "failed" and not after.run.kernels
    if not (has_broken and before and before.recorder.families and before.run.ending.is_success):
        new.refuse_if_unused(after, label)
    # Today's tests may call what the revision lacks, and then its own can do better.
    if old and before and before.todays_tests and (missed := _missed(old, before, after)):
        own = dataclasses.replace(old, has_todays_tests=False)
        again = record(own, options, folder, "old side, with its own tests", after.recorder)
        if _missed(own, again, after) < missed:
            old, before = own, again
            notes.append("today's tests fail early on the old side, so each side ran its own")
    # A change that only adds kernels, with their test, leaves the old side nothing to launch.
    launched = [each.kernel for each in after.recorder.families]
    if old and before and (not launched or any(map(old.may_define, launched))):
        old.refuse_if_unused(before, "old side")

    def new_again() -> Recorder:
        return commands.record(new.side, options, Store(folder, 0)).recorder

    return Runs(before, after, functools.cache(new_again))


def _bench_both(
    old: SideScope | None,
    new: SideScope,
    options: Options,
    survey: Survey,
    folder: Path,
    notes: list[str],
) -> Runs:
    with gpu.opened(survey, options.arch[0], options.running) as real:
        recorder = functools.partial(BenchRecorder, options, real)
        old = old and dataclasses.replace(old, recorder=recorder)
        new = dataclasses.replace(new, recorder=recorder)
        runs = _run_both(old, new, options.replace(run=options.program.bench), folder, notes)

    def amended(side: Recording) -> Recording:
        return dataclasses.replace(side, run=recorder_of(side).amended(side.run))

    return dataclasses.replace(runs, old=runs.old and amended(runs.old), new=amended(runs.new))


def _with_benched(found: Sequence[Subject], benched: Sequence[Subject]) -> list[Subject]:
    """A kernel that `--run` launches keeps those launches, which are run whole."""
    by_name = {(each.kernel.symbol, each.kernel.name): each for each in found}
    joined = dict.fromkeys(found)
    for each in benched:
        each.benched = each.recorded
        known = by_name.pop((each.kernel.symbol, each.kernel.name), None)
        if known and (known.recorded or not each.benched):
            known.benched = each.benched
        else:
            joined = {e: None for e in joined if e is not known} | {each: None}
    return list(joined)


def _missed(old: SideScope, before: Recording, after: Recording) -> int:
    """How many of the old side's kernels only the new side launches."""
    launched = {each.kernel.name for each in before.recorder.families}
    kernels = (each.kernel for each in after.recorder.families)
    return sum(each.name not in launched and old.may_define(each) for each in kernels)


def _subjects(runs: Runs, old: SideScope | None, new: SideScope) -> Iterator[Subject]:
    before = _kernels(runs.old, old) if runs.old and old else {}
    after = _kernels(runs.new, new)
    for a, b in pair_kernels(list(before), list(after)):
        families = before[a] if a else None, after[b] if b else None
        yield Subject(a, b, recorded=Launched(runs, *families) if any(families) else None)


def _kernels(recording: Recording, scope: SideScope) -> dict[Kernel, Family | None]:
    """The launched kernels, followed by the others that were compiled with them."""
    found: dict[Kernel, Family | None] = {each.kernel: each for each in recording.recorder.families}
    symbols = {kernel.symbol for kernel in found}
    for build in dict.fromkeys(kernel.build for kernel in found):
        scope.adopt(build)
        idle = [each for each in build.kernels if each.symbol not in symbols and each.function]
        symbols.update(each.symbol for each in idle)
        found |= dict.fromkeys(idle)
    return found


def _notes(runs: Runs) -> Iterator[str]:
    for side, recording in runs.sides.items():
        run, other = recording.run, runs.old if side == "new" else runs.new
        if other:
            own = (each for each in run.notes if each not in other.run.notes)
            yield from (f"on the {side} side, {each}" for each in own)
        if used := [
            each.name for each in recording.todays_tests if str(each) in recording.imported
        ]:
            yield f"both sides ran today's {first_few(used, 10)}"
        if recording.borrowed:
            yield (
                f"the {side} side took these from the working tree, as its revision does not hold "
                f"them: {first_few(recording.borrowed, 10)}"
            )
