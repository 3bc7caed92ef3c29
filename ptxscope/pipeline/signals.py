"""Chooses where each kernel runs, and adds what came of it to the static result."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ptxscope.cpu import guess
from ptxscope.cpu.guess import Guesser
from ptxscope.cpu.run import Budget
from ptxscope.gpu.discovery import Survey
from ptxscope.launch.spec import LaunchPair
from ptxscope.options import Options
from ptxscope.outputs import judging
from ptxscope.outputs.witness import save as save_witness
from ptxscope.pipeline import on_cpu, on_gpu
from ptxscope.pipeline.jobs import Checked, Job, prepare
from ptxscope.pipeline.on_gpu import Measured
from ptxscope.pipeline.subjects import Subject
from ptxscope.results import KernelDiff, Outputs, Speed
from ptxscope.stats import agreement

_CODEGEN = "the CPU runs PTX, which is the same on both sides; only a GPU can tell them apart"


def run_all(
    found: list[Subject],
    per_shape: list[list[KernelDiff]],
    results: list[KernelDiff],
    survey: Survey,
    options: Options,
) -> list[KernelDiff]:
    """`results` with whatever could be run filled in."""
    jobs = [
        prepare(each.old, each.new, each.launch) if each.old and each.new and each.launch else None
        for each in found
    ]
    if not options.timing:
        jobs = [job and dataclasses.replace(job, timings=[]) for job in jobs]
    measured = on_gpu.measure([job for job in jobs if job], survey, options)
    guesser, witness, done = Guesser(options.seed), None, []
    for subject, job, static, result in zip(found, jobs, per_shape, results, strict=True):
        if job:
            checked = _outputs(job, measured[job], result, options)
            speeds = tuple(_speeds(measured[job], static[len(job.checks) :]))
            result = replace(result, speed=speeds or (_untimed(job, survey, options),))
        elif subject.launch:
            checked = _alone(subject, subject.launch, result, options)
        else:
            checked = _guessed(subject, result, guesser if options.guess else None)
        if checked.outputs.verdict in ("differ", "fault"):
            witness = witness or checked.trial
        done.append(_with(result, checked))
    if options.save_witness and witness:
        save_witness(witness, options.save_witness)
    return done


def _outputs(job: Job, measured: list[Measured], result: KernelDiff, options: Options) -> Checked:
    if on_gpus := [each.checked for each in measured if each.checked]:
        # A GPU cannot count what ran, so the CPU does, if it can do so quickly.
        first = dataclasses.replace(job, checks=job.checks[:1])
        counted = on_cpu.check(first, options.seed, Budget(guess.STEPS // 4, 256))
        worst = min(on_gpus, key=lambda each: judging.severity(each.outputs))
        return worst._replace(executed=counted.executed)
    is_one_launch = all(a == dataclasses.replace(b, symbol=a.symbol) for a, b in job.checks)
    if result.code == "codegen" and is_one_launch:
        return Checked(Outputs(verdict="not_run", launch="file", reason=_CODEGEN))
    return on_cpu.check(job, options.seed, on_cpu.budget(options))


def _speeds(measured: list[Measured], static: Sequence[KernelDiff]) -> Iterator[Speed]:
    """Each timing goes with the counts of the code that was timed."""
    for each in measured:
        for speed, own in zip(each.speeds, static, strict=False):
            speed = replace(speed, delta=own.delta)
            yield replace(speed, agreement=agreement.sentence(speed))


def _untimed(job: Job, survey: Survey, options: Options) -> Speed:
    reason = "the launch file has no `time` shape; add one" if options.timing else "timing is off"
    return Speed(verdict="not_measured", reason=on_gpu.obstacle(job, survey, survey.gpus) or reason)


def _alone(subject: Subject, launch: LaunchPair, result: KernelDiff, options: Options) -> Checked:
    """A new kernel has nothing to be compared with, but it can still fault."""
    if not subject.new:
        return Checked(result.outputs)
    job = prepare(subject.new, subject.new, dataclasses.replace(launch, old=launch.new))
    found, trial, _ = on_cpu.check(job, options.seed, on_cpu.budget(options))
    if found.verdict == "fault":
        return Checked(replace(found, side="new"), trial)
    how = "it runs with no fault" if found.verdict == "same" else found.reason
    return Checked(replace(found, verdict="not_run", reason=f"the kernel is new; alone, {how}"))


def _guessed(subject: Subject, result: KernelDiff, guesser: Guesser | None) -> Checked:
    """`result` already says how to write a launch."""
    if not (guesser and subject.old and subject.new and result.has_other_ptx):
        return Checked(result.outputs)
    checked = on_cpu.check_guessed(subject.old, subject.new, guesser)
    if isinstance(checked, str):
        reason = f"{result.outputs.reason}. A guess failed: {checked}"
        return Checked(replace(result.outputs, reason=reason))
    return checked


def _with(result: KernelDiff, checked: Checked) -> KernelDiff:
    notes, delta = list(result.notes), result.delta
    if checked.outputs.guess and result.outputs.reason:
        notes.append(result.outputs.reason)
    if checked.outputs.side == "both":
        notes.append("both sides fault, so check the launch as well as the kernel")
    elif checked.outputs.side == "new" and result.delta.get("shared_bytes"):
        notes.append("if the new side takes another block or grid, give it in a [new] table")
    if checked.executed:
        before, after = checked.executed.old.totals, checked.executed.new.totals
        delta = delta | {name: after[name] - before[name] for name in before}
    return replace(
        result, outputs=checked.outputs, executed=checked.executed, notes=tuple(notes), delta=delta
    )
