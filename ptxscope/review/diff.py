"""`diff`: two inputs to the three signals of each of their kernels."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.gpu import discovery
from ptxscope.gpu.discovery import Survey
from ptxscope.inputs import git
from ptxscope.inputs.arguments import Comparison, Named, Opener, Source, triton_files
from ptxscope.inputs.build import Kernel
from ptxscope.launch import spec
from ptxscope.options import Options
from ptxscope.results import Diff, Rooflines
from ptxscope.review import caveats, subjects
from ptxscope.review.kernels import review
from ptxscope.support import collector


@collector.relaxed()
def diff_on(survey: Survey, old: Source, new: Source | None, chosen: Options) -> Diff:
    """Reviews two inputs. The gate gives the result its outcome afterwards."""
    compiling, against = chosen.compiling, chosen.compiling.against
    differently = any(
        (compiling.old_flags, compiling.new_flags, compiling.old_nvcc, compiling.new_nvcc)
    )
    if (new is None and not (against or differently)) or (new and against):
        raise PtxscopeError("give OLD and NEW; or one input, with --against REV or --new-flags")
    exports = []
    if chosen.speed.profiles:
        from ptxscope.speed.profiles.summary import Export

        exports = [Export(path) for path in chosen.speed.profiles]
    with contextlib.closing(Opener(compiling)) as opener, contextlib.ExitStack() as stack:
        before, after = opener.named(old), opener.named(new or old)
        if new and not before.on_disk.exists() and git.is_revision(str(old), after.path):
            raise PtxscopeError(f"{old}: no such file; for the revision, write --against {old}")
        if against:
            before = before._replace(tree=opener.tree(against, before.path))
        if chosen.program.run or chosen.program.bench:
            from ptxscope.review import commands, scopes

            sides = commands.scopes_of(opener, before, after, chosen.program)
            comparisons = scopes.comparisons(opener, before, after)
            gathered = stack.enter_context(commands.gather(*sides, comparisons, chosen, survey))
            notes = (*gathered.notes, *caveats.of_revision(before.tree))
        else:
            comparisons = list(comparisons_of(opener, before, after))
            gathered = subjects.gather_some(comparisons, chosen, survey.gpus)
            gathered = gathered._replace(
                unlaunched=caveats.skipped_files(before, after, comparisons),
                unseen=tuple(caveats.gaps(before, comparisons, gathered.subjects, chosen)),
            )
            notes = caveats.of_diff(before, gathered.subjects, chosen)
        found = gathered.subjects
        kernels, outputs, errors, bench = review(gathered, survey, chosen)
        if exports:
            from ptxscope.review.profiles import with_profiles

            kernels = tuple(with_profiles(kernels, found, exports))
        return Diff(
            old_input=f"{against}:{old}" if against else str(old),
            new_input=str(new or old),
            old_compiler=compilers(each.old for each in found),
            new_compiler=compilers(each.new for each in found),
            notes=notes,
            kernels=kernels,
            errors=errors,
            unlaunched=gathered.unlaunched,
            outputs=outputs,
            bench=bench,
        )


def roofline(source: Source, **options: Any) -> Rooflines:
    """Where each kernel that has a launch stands on a device's roofline."""
    from ptxscope.hardware import descriptions
    from ptxscope.review import rooflines

    chosen = Options.of(options)
    survey = survey_for(chosen)
    known = descriptions.bundled_for([gpu.name for gpu in survey.gpus])
    if not (chosen.device or known):
        raise PtxscopeError("no known GPU here; name one with --device (see `ptxscope devices`)")
    chosen = Options.of(options | {"device": chosen.device or known[0].name})
    with contextlib.closing(Opener(chosen.compiling)) as opener:
        named = opener.named(source)
        found = subjects.gather(comparisons_of(opener, None, named), chosen, survey.gpus)
        kernels = rooflines.of_kernels([each for each in found if each.launches], survey, chosen)
    if not kernels:
        command = spec.init_command(named.path)
        raise PtxscopeError(f"{source}: a roofline needs a launch file; draft one with `{command}`")
    return Rooflines(input=str(source), kernels=kernels)


def comparisons_of(opener: Opener, old: Named | None, new: Named) -> Sequence[Comparison]:
    comparisons = opener.comparisons(old, new)
    for side in () if comparisons else filter(None, (old, new)):
        for name in sorted(triton_files(side.on_disk)):
            raise PtxscopeError(
                f"{side.path}: its Triton files have no launch files, which give their argument "
                f"types; draft one with `{spec.init_command(side.path / name)}`"
            )
    return comparisons


def compilers(kernels: Iterable[Kernel | None]) -> str:
    return ", ".join(dict.fromkeys(kernel.build.compiler for kernel in kernels if kernel))


def survey_for(options: Options) -> Survey:
    if options.static and options.arch:
        return Survey(None, [], "--static runs nothing")
    survey = discovery.survey()
    if not options.running.gpu or survey.problem:
        return survey
    present = {str(gpu.ordinal): gpu for gpu in survey.gpus}
    if absent := [word for word in options.running.gpu if word not in present]:
        listed = ", ".join(f"{word} ({gpu.name})" for word, gpu in present.items())
        raise PtxscopeError(f"--gpu {absent[0]}: no such GPU; use {listed}")
    return survey._replace(gpus=[present[word] for word in dict.fromkeys(options.running.gpu)])
