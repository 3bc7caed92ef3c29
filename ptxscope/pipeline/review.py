"""Joins the three signals into one result."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ptxscope.compare import code, verdict
from ptxscope.compare.blame import Blame
from ptxscope.errors import PtxscopeError
from ptxscope.gpu import discovery
from ptxscope.gpu.discovery import Survey
from ptxscope.inputs import git
from ptxscope.inputs.build import Build, Kernel
from ptxscope.inputs.opening import Opener, Source
from ptxscope.launch import spec
from ptxscope.options import Options
from ptxscope.pipeline import caveats, subjects
from ptxscope.pipeline.subjects import Subject
from ptxscope.results import (
    CODE_WORST_FIRST,
    Diff,
    Inspection,
    KernelDiff,
    KernelRooflines,
    Outputs,
    Rooflines,
    Specialisation,
    Speed,
)
from ptxscope.support.words import show_shape
from ptxscope.toolchain import tools


def inspect(source: Source, **options: Any) -> Inspection:
    """The kernels in one input, with their numbers and findings. See docs/api.md."""
    chosen = Options.of(options | {"static": True})
    with contextlib.closing(Opener(chosen)) as opener:
        found = subjects.gather(
            opener.comparisons(None, opener.named(source)), chosen, survey_for(chosen).gpus
        )
    listed = (each.new for each in found if not each.kernel.function or "sass" in chosen.show)
    with _disassembling(listed, chosen):
        kernels = [
            replace(
                code.describe(each.kernel, subjects.geometry(each, True, chosen), chosen.show),
                input=each.input,
            )
            for each in found
        ]
    return Inspection(
        input=str(source), compiler=_compilers(each.new for each in found), kernels=tuple(kernels)
    )


def diff(old: Source, new: Source | None = None, **options: Any) -> Diff:
    """The three signals for every kernel in two inputs. See docs/api.md."""
    chosen = Options.of(options)
    return diff_on(survey_for(chosen), old, new, chosen)


def diff_on(survey: Survey, old: Source, new: Source | None, chosen: Options) -> Diff:
    differently = chosen.old_flags or chosen.new_flags or chosen.old_nvcc or chosen.new_nvcc
    if (new is None and not (chosen.against or differently)) or (new and chosen.against):
        raise PtxscopeError("give OLD and NEW; or one input, with --against REV or --new-flags")
    with contextlib.closing(Opener(chosen)) as opener:
        before, after = opener.named(old), opener.named(new or old)
        if new and not before.on_disk.exists() and git.is_revision(str(old), after.path):
            raise PtxscopeError(f"{old}: no such file; for the revision, write --against {old}")
        if chosen.against:
            before = before._replace(tree=opener.tree(chosen.against, before.path))
        comparisons = opener.comparisons(before, after)
        found = subjects.gather(comparisons, chosen, survey.gpus)
        return Diff(
            old_input=f"{chosen.against}:{old}" if chosen.against else str(old),
            new_input=str(new or old),
            old_compiler=_compilers(each.old for each in found),
            new_compiler=_compilers(each.new for each in found),
            notes=caveats.of_diff(before, after, comparisons, found, chosen),
            kernels=review(found, survey, chosen),
        )


def roofline(source: Source, **options: Any) -> Rooflines:
    """A kernel is timed as in `diff`, against itself."""
    from ptxscope.hardware import descriptions

    chosen = Options.of(options | {"guess": False})
    survey = survey_for(chosen)
    known = descriptions.bundled_for([gpu.name for gpu in survey.gpus])
    if not (chosen.device or known):
        raise PtxscopeError("no known GPU here; name one with --device (see `ptxscope devices`)")
    chosen = dataclasses.replace(chosen, device=chosen.device or known[0].name)
    kernels = tuple(
        KernelRooflines(
            name=each.name,
            arch=each.arch,
            notes=each.notes,
            rooflines=tuple(replace(placed, old=None) for placed in each.rooflines),
        )
        for each in diff_on(survey, source, source, chosen).kernels
        if each.rooflines
    )
    if not kernels:
        command = spec.init_command(Path(source))
        raise PtxscopeError(f"{source}: a roofline needs a launch file; draft one with `{command}`")
    return Rooflines(input=str(source), kernels=kernels)


def _compilers(kernels: Iterable[Kernel | None]) -> str:
    return ", ".join(dict.fromkeys(kernel.build.compiler for kernel in kernels if kernel))


@contextlib.contextmanager
def _disassembling(kernels: Iterable[Kernel | None], options: Options) -> Iterator[None]:
    """Ahead of need and in the background, so that each cubin takes one run of nvdisasm."""
    builds: dict[Build, None] = {}
    for kernel in filter(None, kernels):
        kernel.build.expected.update(kernel.machine.functions)
        builds[kernel.build] = None
    with tools.threads(options.workers) as pool:
        for build in builds:
            pool.submit(build.listings, ())  # a failure comes again where the listing is used
        yield


def _needs_listing(subject: Subject, options: Options) -> bool:
    old, new = subject.old, subject.new
    if not (old and new):
        return bool(new and not new.function)
    is_wanted = options.detail or not verdict.uses_ptx(old, new)
    return "sass" in options.show or (is_wanted and not verdict.same_bytes(old, new))


def survey_for(options: Options) -> Survey:
    if options.static and options.arch:
        return Survey(None, [], "--static runs nothing")
    survey = discovery.survey()
    if not options.gpu or survey.problem:
        return survey
    present = {str(gpu.ordinal): gpu for gpu in survey.gpus}
    if absent := [word for word in options.gpu if word not in present]:
        listed = ", ".join(f"{word} ({gpu.name})" for word, gpu in present.items())
        raise PtxscopeError(f"--gpu {absent[0]}: no such GPU; use {listed}")
    return survey._replace(gpus=[present[word] for word in dict.fromkeys(options.gpu)])


def review(found: list[Subject], survey: Survey, options: Options) -> tuple[KernelDiff, ...]:
    blames: dict[tuple[Build, Build], Blame] = {}
    listed = (each for each in found if _needs_listing(each, options))
    with _disassembling((kernel for each in listed for kernel in (each.old, each.new)), options):
        static = [_static(subject, options, blames) for subject in found]
    several = len({subject.kernel.symbol for subject in found}) > 1
    results = [
        _nothing_run(subject, _headline(subject, per_shape), survey, options, several)
        for subject, per_shape in zip(found, static, strict=True)
    ]
    can_guess = options.guess and any(each.has_other_ptx for each in results)
    # These bring in NumPy, which a static diff does without.
    if not options.static and (can_guess or any(each.launch for each in found)):
        from ptxscope.pipeline.signals import run_all

        results = run_all(found, static, results, survey, options)
    if options.device or any(speed.old for each in results for speed in each.speed):
        from ptxscope.pipeline.rooflines import with_rooflines

        results = [with_rooflines(*each, options) for each in zip(found, results, strict=True)]
    return tuple(results)


def _static(
    subject: Subject, options: Options, blames: dict[tuple[Build, Build], Blame]
) -> list[KernelDiff]:
    """The `code` signal at each of the launch's shapes."""
    old, new = subject.old, subject.new
    if not (old and new):
        geometry = subjects.geometry(subject, new is not None, options)
        return [code.unpaired(subject.kernel, geometry, is_new=new is not None)]
    blame = blames.setdefault((old.build, new.build), Blame(old.build.sources, new.build.sources))
    shapes = range(len(subject.launch.old.shapes) if subject.launch else 1)
    distinct: dict[tuple[Kernel, Kernel], KernelDiff] = {}
    for index in shapes:
        if (sides := (old.at(index), new.at(index))) not in distinct:
            geometries = [
                subjects.geometry(subject, side, options, index) for side in (False, True)
            ]
            distinct[sides] = code.compare(*sides, geometries, blame, options.show, options.detail)
    return [distinct[old.at(index), new.at(index)] for index in shapes]


def _headline(subject: Subject, per_shape: list[KernelDiff]) -> KernelDiff:
    """The first shape's numbers, with the worst verdict of any specialisation."""
    first = replace(
        per_shape[0],
        input=subject.input,
        notes=(*per_shape[0].notes, *subject.kernel.notes, *caveats.of_launch(subject)),
        unseen_edits=caveats.unseen_edits(subject),
    )
    if not (subject.launch and any(side and side.variants for side in (subject.old, subject.new))):
        return first
    shapes = subject.launch.old.shapes
    distinct = list({id(each): each for each in per_shape}.values())
    specialisations = tuple(
        Specialisation(
            shapes=tuple(shape for shape, at in zip(shapes, per_shape, strict=True) if at is each),
            code=each.code,
            delta=each.delta,
        )
        for each in distinct
    )
    rank = min(range(len(distinct)), key=lambda n: CODE_WORST_FIRST.index(distinct[n].code))
    worst = distinct[rank]
    where = f", at {show_shape(specialisations[rank].shapes[0])}" if rank else ""
    findings = {finding.rule: finding for each in reversed(distinct) for finding in each.findings}
    return replace(
        first,
        code=worst.code,
        summary=worst.summary + where,
        changes=worst.changes,
        listings=worst.listings if worst.flame else first.listings,
        flame=worst.flame,
        findings=tuple(findings.values()),
        specialisations=specialisations,
    )


def _nothing_run(
    subject: Subject, result: KernelDiff, survey: Survey, options: Options, several: bool
) -> KernelDiff:
    if not (subject.old and subject.new):
        reason = speed_reason = "the kernel is on one side only"
    elif options.static:
        reason = speed_reason = "--static runs nothing"
    else:
        reason = f"no launch file; draft one with `{_init_command(subject, options, several)}`"
        speed_reason = survey.problem or "no launch file"
    return replace(
        result,
        outputs=Outputs(
            verdict="not_run", reason=reason, launch="file" if subject.launch else None
        ),
        speed=(Speed(verdict="not_measured", reason=speed_reason),),
    )


def _init_command(subject: Subject, options: Options, several: bool) -> str:
    kernel = subject.old or subject.kernel
    words = [f"-I{each}" for each in options.include] + [f"-D{each}" for each in options.define]
    if several and options.kernel:
        words += ["--kernel", kernel.name]
    if options.compile_commands:
        words += ["-p", str(options.compile_commands)]
    if options.arch:
        words += ["--arch", kernel.build.arch]
    if options.flags:
        words += ["--", *options.flags]
    return spec.init_command(kernel.build.path, *words)
