"""`inspect`: one input's kernels, with their numbers, findings and any check by a reference."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ptxscope.compare.code import describe
from ptxscope.errors import PtxscopeError
from ptxscope.gpu.discovery import Survey
from ptxscope.inputs.arguments import Opener, Source
from ptxscope.options import Options
from ptxscope.results import Finding, Inspection, KernelInfo
from ptxscope.review import code, subjects
from ptxscope.review.diff import comparisons_of, compilers, survey_for
from ptxscope.review.subjects import Subject

if TYPE_CHECKING:
    from ptxscope.outputs.examination import Examined


def inspect(source: Source, **options: Any) -> Inspection:
    """The kernels in one input, with their numbers and findings. See docs/reference/api.md."""
    chosen, may_run = Options.of(options | {"static": True}), not options.get("static")
    survey = survey_for(chosen)
    with contextlib.closing(Opener(chosen.compiling)) as opener:
        comparisons = comparisons_of(opener, None, opener.named(source))
        found, errors, *_ = subjects.gather_some(comparisons, chosen, survey.gpus)
    referred = [each for each in found if any(pair.new.reference for pair in each.launches)]
    checked = _by_reference(referred, survey, chosen) if referred and may_run else {}
    listed = (each.new for each in found if not each.kernel.function or "sass" in chosen.show)
    with code.disassembling(listed, chosen):
        kernels = tuple(_result(each, checked.get(each), may_run, chosen) for each in found)
    compiler = compilers(each.new for each in found)
    return Inspection(input=str(source), compiler=compiler, kernels=kernels, errors=errors)


def _by_reference(
    found: Sequence[Subject], survey: Survey, options: Options
) -> dict[Subject, "Examined"]:
    """Raises unless every launch fits its kernel."""
    from ptxscope.outputs.examination import examine
    from ptxscope.review.signals import job_of

    jobs = {each: job_of(each, with_timings=False) for each in found}
    for each in (each for job in jobs.values() for each in job.unbound):
        raise PtxscopeError(each.reason)
    examined = examine(dict.fromkeys(jobs.values(), "source"), survey, options)
    return {subject: examined[job] for subject, job in jobs.items()}


def _result(
    subject: Subject, checked: "Examined | None", may_run: bool, options: Options
) -> KernelInfo:
    kernel = describe(subject.kernel, subjects.geometry(subject, True, options), options.show)
    traffic = None
    findings: tuple[Finding, ...] = ()
    if may_run and options.speed.estimate and subject.launches:
        from ptxscope.review.estimates import count_alone

        traffic, findings = count_alone(subject, options)
    return replace(
        kernel,
        input=subject.input,
        outputs=replace(checked.outputs, side=None) if checked else None,
        notes=checked.notes if checked else (),
        traffic=traffic,
        findings=(*kernel.findings, *findings),
    )
