"""What is known of a kernel without running it. Nothing here needs NumPy."""

from collections.abc import Iterator, Mapping, Sequence

from ptxscope.compare.blame import located
from ptxscope.gpu.discovery import Survey
from ptxscope.launch import spec
from ptxscope.options import Options
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.verdict import verdict
from ptxscope.results import CodeVerdict, Outputs, Speed
from ptxscope.review import cuda_edits, triton_edits
from ptxscope.review.code import Code
from ptxscope.review.cuda_edits import Uncompiled
from ptxscope.review.subjects import Subject

_ONE_SIDE = "the kernel is on one side only"
_STATIC = "--static runs nothing"


def uncompiled_edits(
    codes: Mapping[Subject, Code], options: Options
) -> dict[Subject | None, list[Uncompiled]]:
    """Uncompiled edits by kernel. None holds those of no kernel, unless the user chose some."""
    found: dict[Subject | None, list[Uncompiled]] = {None: []}
    edits = {each: list(triton_edits.uncompiled(each)) for each in codes}
    for each, own in edits.items():  # what one architecture compiles is no gap on another
        name = each.input, each.kernel.name
        alike = [edits[e] for e in codes if (e.input, e.kernel.name) == name] if own else []
        found[each] = [edit for edit in own if all(edit in other for other in alike)]
    has_no_effect = all(each.headline.code == "identical" for each in codes.values())
    compiling = options.compiling
    macros = [f"-D{each}" for each in compiling.define]
    macros += (each for each in compiling.flags if each.startswith("-D") and each[2:])
    for subject, edit in cuda_edits.find(list(codes), has_no_effect, macros):
        found[subject] += [edit] if subject or not options.kernel else []
    return found


def of_edits(edits: Sequence[Uncompiled]) -> Iterator[Observation]:
    for what, remedy, place in edits:
        yield missing("never-compiled", f"edited but not compiled: {what}", remedy, **place)


def of_replacement(subject: Subject, found: Sequence[Subject]) -> Iterator[Observation]:
    """Yields a gap if one kernel went and another came, since that may be a rewrite.

    Under a command, its results decide.
    """
    if (subject.old and subject.new) or subject.recorded:
        return
    opposite = (each for each in found if not (each.new if subject.new else each.old))
    if any(e.input == subject.input or (e.origin and subject.origin) for e in opposite):
        remedy = "if one replaces another, name it in a launch file's [new] table"
        yield missing("unpaired", _ONE_SIDE, remedy)


def outputs(
    subject: Subject, code: CodeVerdict, known: Sequence[Observation], options: Options
) -> Outputs:
    lack, remedy = no_launch(subject, options)
    is_unchanged = code == "identical" and (not subject.origin or subject.has_same_launches)
    if not (subject.old and subject.new):
        own = Observation(reason=_ONE_SIDE)
    elif is_unchanged:
        own = Observation(reason=_STATIC if options.static else lack)
    elif options.static:
        own = missing("not-run", _STATIC, "leave out --static to compare outputs")
    else:
        own = missing("no-launch", lack, remedy)
    home = located(subject.kernel.build.sources, subject.kernel.place)
    return verdict([own, *known], subject.origin, home)


def speed(subject: Subject, survey: Survey, options: Options) -> Speed:
    reason = _STATIC if options.static else survey.problem or no_launch(subject, options)[0]
    return Speed(
        verdict="not_measured", reason=reason if subject.old and subject.new else _ONE_SIDE
    )


def no_launch(subject: Subject, options: Options) -> tuple[str, str]:
    """Why it has none, and how to give one."""
    kernel, compiling = subject.old or subject.kernel, options.compiling
    words = [f"-I{each}" for each in compiling.include] + [f"-D{each}" for each in compiling.define]
    if subject.is_one_of_several and options.kernel:
        words += ["--kernel", kernel.name]
    if compiling.compile_commands:
        words += ["-p", str(compiling.compile_commands)]
    if options.arch:
        words += ["--arch", kernel.build.arch]
    if compiling.flags:
        words += ["--", *compiling.flags]
    lack = "the command never launches it" if options.program.run else "no launch file"
    if not (kernel.function and subject.kernel.function):
        target = kernel.build.arch.replace("sm_", "compute_")
        return "the CPU runs PTX, and this binary has none for its target", (
            f"compare the sources, or also build with `-gencode arch={target},code={target}`"
        )
    return lack, f"draft a launch file with `{spec.init_command(kernel.build.path, *words)}`"
