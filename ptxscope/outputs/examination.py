"""Puts each job's cases to every engine, searches beyond them, and gives the verdict."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ptxscope.compare.blame import located
from ptxscope.gpu.discovery import Survey
from ptxscope.options import Options, RunOptions
from ptxscope.outputs import (
    configurations,
    extents,
    reliances,
    undefined,
    values,
    verdict,
    witness,
    work,
)
from ptxscope.outputs.cases import Case
from ptxscope.outputs.engines import emulator, gpu, reference
from ptxscope.outputs.execution import execute
from ptxscope.outputs.jobs import Job
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.search.goals import Goals
from ptxscope.outputs.search.probes import Prober
from ptxscope.outputs.search.reference_probes import ReferenceProber
from ptxscope.outputs.search.searcher import search
from ptxscope.results import Executed, Finding, Outputs, Speed

# The furthest-reaching thing in which the sides of a job differ.
Difference = Literal["nothing", "machine code", "launch", "source"]
_NEVER_ENDS = ("deadlock", "endless")
_CLOSED_BY_A_GPU = ("not-run", "needs-gpu")


class Examined(NamedTuple):
    outputs: Outputs
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    executed: Executed | None
    speeds: Sequence[tuple[Case, Speed]]


class _OnCpu(NamedTuple):
    observations: list[Observation]
    executed: Executed | None
    for_gpus: gpu.Request


def examine(
    jobs: Mapping[Job, Difference], survey: Survey, options: Options
) -> dict[Job, Examined]:
    on_cpu = {job: _on_cpu(job, difference, options) for job, difference in jobs.items()}
    on_gpus = gpu.observe([each.for_gpus for each in on_cpu.values()], survey, options)
    done, failures = {}, []
    for (job, (seen, executed, _)), (more, speeds) in zip(on_cpu.items(), on_gpus, strict=True):
        seen = [*_past_gpus(seen, more, jobs[job]), *more]
        home = located(job.new.build.sources, job.new.place)
        unit = "launch" if job.counts else "shape"
        outputs = verdict.verdict(seen, job.origin, home, job.guess, job.counts, unit)
        notes = dict.fromkeys(note for each in seen for note in each.notes)
        done[job] = Examined(outputs, verdict.findings(seen, home), tuple(notes), executed, speeds)
        failures.append(verdict.worst(seen).pair)
    if options.running.save_witness and (pair := next(filter(None, failures), None)):
        witness.save(pair, options.running.save_witness)
    return done


def _on_cpu(job: Job, difference: Difference, options: Options) -> _OnCpu:
    running, goals = options.running, Goals(job.old, job.new, job.summaries)
    seen, executed = list(job.known), None
    emulated: dict[Case, Observation] = {}
    for case in job.checks:
        if job.is_alone:
            found = _alone(case, job, running)
        else:
            budget = emulator.budget(running)
            found, old, new = emulator.observe(case, running.seed, budget)
            may_pass = found.agrees or (found.shows_failure and _agrees_despite_a_race(found))
            if may_pass and difference in ("launch", "source") and case.label.is_affected:
                races, is_recorded = new.has_benign_races, job.origin == "recorded"
                seen += reliances.observe(case, running.seed, budget, races, is_recorded)
            goals.note("old", case.old.kernel, old)
            goals.note("new", case.new.kernel, new)
            if old.work and new.work and not executed:
                executed = work.executed(old.work, new.work, goals.blame)
            found = reference.ruled(found, running.max_memory)
        if difference == "nothing" and found.gap and not (found.fault or found.right):
            found = Observation(device=found.device, reason=found.gap.message)  # it hides nothing
        emulated[case] = found = found.without_runs() if found.agrees else found
        seen.append(found)
    seen += configurations.traces(job, running)
    if job.is_alone:
        seen += configurations.disagreements(job, running)
    elif all(each.agrees for each in emulated.values()):
        seen += undefined.observe(job.checks, goals.blame, running.seed, emulator.budget(running))
    if job.launches and not (job.checks or job.unbound or job.known):
        seen.append(missing("no-launch", "the launch file has no `check` shape", "add one"))
    if (
        difference == "launch"
        and job.origin == "recorded"
        and all(e.agrees for e in emulated.values())
    ):
        seen += extents.observe([*job.other_shapes()], running.seed, emulator.budget(running))
    has_other_bounds = job.old.machine.attributes != job.new.machine.attributes
    if running.search and (difference in ("launch", "source") or has_other_bounds):
        seen += _searched(job, seen, goals, running)
    has_run = any(each.device and each.values == "same" for each in seen)
    if (
        difference == "source"
        and has_run
        and not job.is_alone
        and not any(each.witness for each in seen)
    ):
        seen += goals.unreached(job.origin)
    return _OnCpu(seen, executed, _for_gpus(job, difference, emulated, seen, options))


def _alone(case: Case, job: Job, options: RunOptions) -> Observation:
    """Runs a kernel with no old side, which can still fault or disagree with its reference."""
    plan, seed = case.new.plan, options.seed
    run = execute(*case.new, seed, emulator.budget(options)).run
    if plan.reference:
        return reference.observe(plan, run, run.written, seed, case.label, options.max_memory)
    seen = values.observe_alone(plan, run, seed, case.label)
    if any(each.new.plan.reference for each in job.checks) and not (seen.fault or seen.gap):
        return missing("no-result", "only some of its launches have a `reference`", "give each one")
    return seen


def _searched(
    job: Job, listed: Sequence[Observation], goals: Goals, options: RunOptions
) -> list[Observation]:
    """Searches against the old side, or against the reference if that side is absent or wrong."""
    # A fix, or a race that a gate may waive, must not shelter another bug.
    if any(each.shows_failure and not _agrees_despite_a_race(each) for each in listed):
        return []
    seen: list[Observation] = []
    usable = (e for e in listed if e.right or not e.fault or _agrees_despite_a_race(e))
    agreed = {each.label for each in usable if each.values and not each.gap}
    if not (job.is_alone or any(each.right == "new" for each in listed)):
        found = search(job, agreed, goals, options, Prober)
        seen = [reference.ruled(each, options.max_memory) for each in found]
        if not any(each.right == "new" for each in seen):
            return seen
    return seen + search(job, agreed, goals, options, ReferenceProber)


def _agrees_despite_a_race(seen: Observation) -> bool:
    fault = seen.fault
    return bool(fault and fault.kind == "race" and fault.side != "new" and seen.values == "same")


def _for_gpus(
    job: Job,
    difference: Difference,
    emulated: Mapping[Case, Observation],
    seen: Sequence[Observation],
    options: Options,
) -> gpu.Request:
    """Chooses what the GPUs run.

    A kernel that is known not to end would only hold one until it timed out.
    """
    hang = next((e.fault for e in seen if e.fault and e.fault.kind in _NEVER_ENDS), None)
    if job.is_alone or job.origin == "guessed":
        return gpu.Request(job, {}, [])
    checks, first = dict(emulated), verdict.worst(seen)
    if first.pair and first.pair.case and first.pair.is_whole:
        checks.setdefault(first.pair.case, first)
    timings = job.timings if options.speed.timing else []
    hazard = f"it does not end: {hang.message}" if hang else None
    is_same_code = difference == "nothing" and not options.speed.time_identical
    alike = [each for each in timings if is_same_code and each.old.plan.is_like(each.new.plan)]
    return gpu.Request(job, {} if options.running.cpu else checks, timings, hazard, alike)


def _past_gpus(
    on_cpu: Sequence[Observation], on_gpus: Sequence[Observation], difference: Difference
) -> Iterator[Observation]:
    """Yields the CPU's observations, less the gaps that a GPU's run of the same case closed.

    A GPU finds no race and tries no other input, so changed code must also have run on the CPU.
    """
    judged = {each.label for each in on_gpus if each.values}
    is_checked = difference == "machine code" or any(each.values for each in on_cpu)
    for each in on_cpu:
        if (lack := each.gap) and lack.kind in _CLOSED_BY_A_GPU and each.label in judged:
            why = f"only a GPU could judge it, as on the CPU {lack.message}"
            if is_checked:
                each = dataclasses.replace(each, gap=None, notes=(*each.notes, why))
            else:
                message = f"{why}, so no race or other input was looked for"
                each = dataclasses.replace(each, device=None, gap=replace(lack, message=message))
        yield each
    if difference == "machine code" and not judged:
        message = "only the machine code changed, and the CPU runs PTX"
        yield missing("needs-gpu", message, "only a GPU can tell the sides apart")
