"""Makes a job of each kernel, wherever its launches come from, and has the engines examine it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ptxscope.errors import PtxscopeError
from ptxscope.gpu.discovery import Survey
from ptxscope.launch import tuning
from ptxscope.options import Options
from ptxscope.outputs.engines import emulator, gpu
from ptxscope.outputs.examination import Difference, Examined, examine
from ptxscope.outputs.guessing import cases as guesses
from ptxscope.outputs.guessing.guesser import Guesser
from ptxscope.outputs.jobs import Job, Unbound, prepare_some
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, SideFault, missing
from ptxscope.results import Executed, Finding, Outputs, Speed
from ptxscope.review import static_signals
from ptxscope.review.code import Code
from ptxscope.review.subjects import Subject
from ptxscope.speed.statistics import agreement
from ptxscope.support.words import first_few, show_shape

# `recording` brings in all of the CUDA runtime, so it is imported only where there is a command.
if TYPE_CHECKING:
    from ptxscope.recording.comparison import Compared
    from ptxscope.recording.runs import Runs


class Signals(NamedTuple):
    job: Job
    outputs: Outputs
    findings: tuple[Finding, ...]
    speed: tuple[Speed, ...]
    executed: Executed | None
    notes: tuple[str, ...]


def run_all(
    codes: Mapping[Subject, Code],
    known: Mapping[Subject, Sequence[Observation]],
    commands: Mapping["Runs", "Compared"],
    survey: Survey,
    options: Options,
) -> dict[Subject, Signals]:
    """Examines each kernel, under its own launches or a guessed one."""
    if commands or any(each.recorded or each.benched for each in codes):
        from ptxscope.recording import comparison, instances
        from ptxscope.recording.bench import comparison as bench
    guesser, jobs = Guesser(options.running.seed), {}
    for subject in codes:
        old, new = subject.old or subject.kernel, subject.kernel
        is_only_benched = subject.recorded is subject.benched and not subject.launches
        if subject.benched and is_only_benched:
            job = bench.job_of(old, new, subject.benched)
        elif launched := subject.recorded:
            job = comparison.job_of(old, new, launched, commands[launched.runs])
        elif subject.launches:
            job = job_of(
                subject, bool(options.speed.timing or options.speed.estimate or options.device)
            )
        else:
            others = (each for own in commands.values() for each in own.pairs)
            budget = emulator.budget(options.running)
            lent = instances.borrowed(old, new, others, guesser.seed, budget) if commands else None
            job = lent or guesses.job_of(
                old, new, guesser, *static_signals.no_launch(subject, options)
            )
        if subject.benched:  # its launches are timed in place of the others
            seen = bench.observe(subject.benched, is_only_benched, options.running)
            job = dataclasses.replace(job, cases=job.checks, known=(*job.known, *seen))
        jobs[subject] = dataclasses.replace(job, known=(*job.known, *known[subject]))
    if jobs and all(job.unbound and not job.cases for job in jobs.values()):
        raise PtxscopeError(next(iter(jobs.values())).unbound[0].reason)
    differences = {job: _difference(each, codes[each], job) for each, job in jobs.items()}
    examined = examine(differences, survey, options)
    return {
        subject: Signals(
            job,
            examined[job].outputs,
            examined[job].findings,
            tuple(_speeds(subject, codes[subject], job, examined[job], survey, options)),
            examined[job].executed,
            (
                *examined[job].notes,
                *_advice(examined[job].outputs, subject, codes[subject], options),
            ),
        )
        for subject, job in jobs.items()
    }


def job_of(subject: Subject, with_timings: bool) -> Job:
    """Makes a job of a kernel's launch files, or else of the recorded launch to be timed."""
    old, new = subject.old or subject.kernel, subject.kernel
    if subject.recorded:
        from ptxscope.recording import comparison

        return Job(old, new, comparison.to_time(subject.recorded), "recorded")
    job = prepare_some(old, new, (e for e in subject.calls if with_timings or e.purpose == "check"))
    refused = [each for each in job.unbound if each.is_refused and each.purpose == "check"]
    unbound = tuple(each for each in job.unbound if each not in refused)
    lacks = [
        f"{show_shape(each.shape)}: {each.reason}" if each.shape else each.reason
        for each in unbound
        if each.purpose == "check"
    ]
    lacks += ["Triton cannot compile it at every shape"] * bool(subject.failures)
    known = tuple(missing("not-run", each, "mend the launch file") for each in lacks)
    return dataclasses.replace(job, known=(*known, *map(_of_refusal, refused)), unbound=unbound)


def _of_refusal(launch: Unbound) -> Observation:
    at = f"{show_shape(launch.shape)}: " if launch.shape else ""
    fault = SideFault("new", "refused", f"{at}it cannot be launched: {launch.reason}")
    return Observation(label=Label(launch.shape), device=CPU, fault=fault)


def _difference(subject: Subject, code: Code, job: Job) -> Difference:
    if job.is_alone or code.headline.code in ("semantic", "structural"):
        return "source"
    is_one_launch = subject.has_same_launches or (
        not subject.recorded and all(case.old.plan.is_like(case.new.plan) for case in job.checks)
    )
    # Triton compiles for each shape, so an edit may show in none of those that are listed.
    if not is_one_launch or (subject.kernel.jit.variants and code.headline.unseen_edits):
        return "launch"
    return "machine code" if code.headline.code == "codegen" else "nothing"


def _speeds(
    subject: Subject, code: Code, job: Job, examined: Examined, survey: Survey, options: Options
) -> Iterator[Speed]:
    """Yields each timing, with the counts of the code that was timed."""
    if job.is_alone or not subject.origin:
        yield static_signals.speed(subject, survey, options)
        return
    for case, speed in examined.speeds:
        speed = replace(speed, delta=code.compared[case.old.kernel, case.new.kernel].delta)
        yield replace(speed, agreement=agreement.sentence(speed))
    unbound = [each for each in job.unbound if each.purpose == "time" and options.speed.timing]
    yield from (Speed(verdict="not_measured", reason=e.reason, shape=e.shape) for e in unbound)
    if not (examined.speeds or unbound):
        lack = "the launch file has no `time` shape; add one"
        lack = "no pair of its launches was kept" if subject.recorded else lack
        reason = lack if options.speed.timing else "timing is off"
        yield Speed(verdict="not_measured", reason=gpu.obstacle(job, survey, survey.gpus) or reason)


def _advice(outputs: Outputs, subject: Subject, code: Code, options: Options) -> Iterator[str]:
    if outputs.guess:
        lack, remedy = static_signals.no_launch(subject, options)
        yield from [lack] * bool(options.program.run) + [remedy] * (outputs.outcome != "passed")
    if not subject.launches:
        return
    if empty := [show_shape(each.shape) for each in subject.all_calls if each.is_empty]:
        yield f"nothing is launched at {first_few([*dict.fromkeys(empty)], 3)}: the grid is empty"
    if outputs.verdict in ("differ", "fault") and _has_fixed_grid(subject):
        yield "all configurations ran on one grid; if that is wrong, name the tuned value in `grid`"
    if outputs.side == "both" and outputs.fault_kind != "race":
        yield "both sides fault, so check the launch as well as the kernel"
    elif outputs.side == "new" and code.headline.delta.get("shared_bytes"):
        yield "if the new side takes another block or grid, give it in a [new] table"


def _has_fixed_grid(subject: Subject) -> bool:
    """Whether several configurations are run on a grid that names none of their values."""
    calls = subject.calls
    launches = [(each.new, each.new.kernel.build.triton) for each in calls if each.new.tuned]
    is_varied = any(each.old.tuned != each.new.tuned for each in calls)
    return is_varied and any(
        variant and not tuning.follows(call.launch, call.tuned, variant.names)
        for call, variant in launches
    )
