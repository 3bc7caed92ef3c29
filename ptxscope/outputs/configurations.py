"""Checks of an autotuned kernel under a launch file, which need no old side."""

import dataclasses
from collections.abc import Collection, Iterator

from ptxscope.inputs.targets import target_of
from ptxscope.launch.buffers import Buffer, Snapshot
from ptxscope.options import RunOptions
from ptxscope.outputs.calls import paired
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.execution import execute
from ptxscope.outputs.jobs import Job, prepare_some
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, SideFault
from ptxscope.results import Witness
from ptxscope.support import scratch
from ptxscope.support.words import show_shape


def disagreements(job: Job, options: RunOptions) -> Iterator[Observation]:
    """Any configuration may win, so each must match the first."""
    for pair in job.launches if job.new.jit.variants else ():
        firsts: dict[str, Case] = {}
        for call in (e for e in paired(job.new, job.new, [pair]) if e.purpose == "check"):
            for case in prepare_some(job.new, job.new, [call]).cases:
                if (first := firsts.setdefault(show_shape(call.new.shape), case)) is not case:
                    yield from _of_pair(Case(first.new, case.new, "check", case.label), options)


def _of_pair(case: Case, options: RunOptions) -> Iterator[Observation]:
    seen = emulator.observe(case, options.seed, emulator.budget(options)).observation
    if (witness := seen.witness) and not seen.fault:
        first, other = (show_shape(plan.shape) for plan in case.plans)
        message = (
            f"the autotuner's configurations disagree: {witness.element} is {witness.old} at "
            f"{first}, and {witness.new} at {other}; correct the kernel, or prune the configuration"
        )
        yield Observation(label=case.label, device=CPU, fault=SideFault("new", "tuning", message))


def traces(job: Job, options: RunOptions) -> Iterator[Observation]:
    """Yields a fault if the autotuner's trials would change what the real launch gives."""
    for case in job.checks[:1]:
        if message := _trace(case.new, job.new.jit.unrestored, options):
            is_old = not job.is_alone and _trace(case.old, job.old.jit.unrestored, options)
            fault = SideFault("both" if is_old else "new", "tuning", message)
            yield Observation(label=case.label, device=CPU, fault=fault)


def _trace(side: Runnable, unrestored: Collection[str], options: RunOptions) -> str | None:
    """Runs a launch again on what it left, and describes any other result."""
    if not unrestored:
        return None
    kernel, plan = side
    budget, pointers = emulator.budget(options), dict(plan.pointers)
    run = execute(kernel, plan, options.seed, budget).run
    exposed = (each for each in target_of(kernel).parameters if each.name in unrestored)
    altered = {pointers.get(each.offset): each.name for each in exposed}
    with scratch.folder() as folder:

        def as_left(buffer: Buffer) -> Buffer:
            is_updated = buffer.name in run.read & run.written and buffer.fill != "poison"
            if buffer.name not in altered or buffer.is_large or not is_updated:
                return buffer
            run.buffers[buffer.name].tofile(path := folder / str(altered[buffer.name]))
            return dataclasses.replace(buffer, fill=Snapshot(path))

        again = dataclasses.replace(plan, buffers=tuple(map(as_left, plan.buffers)))
        names = [altered[each.name] for each in again.buffers if each not in plan.buffers]
        if run.fault or not names:
            return None
        case = Case(side, Runnable(kernel, again), "check", Label())
        witness = emulator.observe(case, options.seed, budget).observation.witness
    return of_traces(str(names[0]), witness) if witness else None


def of_traces(name: str, witness: Witness) -> str:
    return (
        f"the autotuner's trials alter `{name}`, which the launch then reads, so "
        f"{witness.element} goes from {witness.old} to {witness.new}; "
        "name it in `restore_value` or `reset_to_zero`"
    )
