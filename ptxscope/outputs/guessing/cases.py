"""The cases of a changed kernel that has no launch, under a guess that is fair to both sides."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from ptxscope.emulator.runs import Budget
from ptxscope.inputs.build import Kernel
from ptxscope.launch import draft
from ptxscope.launch.expressions import Expression, Shape
from ptxscope.launch.spec import LaunchPair, LaunchSpec, conditions
from ptxscope.outputs import values, verdict
from ptxscope.outputs.calls import paired
from ptxscope.outputs.cases import RunPair
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.engines.emulator import Emulated
from ptxscope.outputs.guessing.candidates import likely_blocks, names_used
from ptxscope.outputs.guessing.guesser import NAME, STEPS, TOO_LONG, Guesser, plans_of
from ptxscope.outputs.jobs import Job, prepare
from ptxscope.outputs.observations import Observation, missing
from ptxscope.support.toml_writer import assignment

_LEAST_STEPS = STEPS // 20  # with fewer left, no guess is begun
_STEPS_FOR_A_KERNEL = STEPS // 50  # what comparing one is taken to cost, besides its runs
_VECTOR_WIDTHS = (2, 4, 8, 16)  # in elements


def job_of(old: Kernel, new: Kernel, guesser: Guesser, lack: str, remedy: str) -> Job:
    """Makes a job under a guessed launch.

    `lack` says why there is no launch, and `remedy` how to give one.
    """

    def failed(why: str) -> Job:
        known = missing("no-launch", f"{lack}, and a guess failed: {why}", remedy)
        return Job(old, new, [], None, (known,))

    if guesser.steps_left <= _LEAST_STEPS:
        return failed("the time for guessing went to other kernels; pick this one with --kernel")
    if not (launch := guesser.guess(old, new)):
        return failed(guesser.obstacle)
    job, runs = _tried(old, new, launch, guesser)
    fault = verdict.worst([each.observation for each in runs]).fault
    known: tuple[Observation, ...] = ()
    is_misaligned = fault and (fault.side, fault.kind) == ("new", "misaligned")
    if is_misaligned and (aligned := _with_aligned_sizes(new, launch, guesser)):
        launch, known = aligned, tuple(Observation(demand=each) for each in conditions(aligned))
        job, runs = _tried(old, new, launch, guesser)
    if any(run.is_over_budget for each in runs for run in (each.old.run, each.new.run)):
        return failed(TOO_LONG)
    job = dataclasses.replace(job, known=known, guess=draft.to_toml([launch]))
    is_wrong = any(each.observation.shows_failure for each in runs)
    if is_wrong and (own := _geometry_that_agrees(job, launch, runs, guesser)):
        message = f"the sides agree if the new one has {own}"
        found = missing("guess-differs", message, "write a launch file that says so")
        return dataclasses.replace(job, cases=[], known=(found,))
    return job


def _tried(
    old: Kernel, new: Kernel, launch: LaunchSpec, guesser: Guesser
) -> tuple[Job, list[Emulated]]:
    job = prepare(old, new, paired(old, new, [LaunchPair(NAME, launch, launch)]), "guessed")
    budget = Budget(max(guesser.steps_left, STEPS // 2) // 2)
    guesser.steps_left -= _STEPS_FOR_A_KERNEL + 2 * guesser.last_cost
    return job, [emulator.observe(case, guesser.seed, budget) for case in job.checks]


def _with_aligned_sizes(kernel: Kernel, launch: LaunchSpec, guesser: Guesser) -> LaunchSpec | None:
    """Rounds the guessed sizes until wider loads are aligned.

    The odd sizes were our guess, so giving them up is a demand and not a fault.
    """
    *others, ragged = launch.check_shapes

    def runs_at(*shapes: Shape) -> bool:
        plans = plans_of(kernel, replace(launch, check=list(shapes)))
        runs = (guesser.run(kernel, plan).run for plan in plans)
        return bool(plans) and not any(run.fault_kind == "misaligned" for run in runs)

    def rounded(width: int, names: Collection[str]) -> Shape:
        return ragged | {name: ragged[name] - ragged[name] % width for name in names}

    if not (others and runs_at(*others)):
        return None
    for width in _VECTOR_WIDTHS:
        needed = [name for name, size in ragged.items() if size > width and size % width]
        if runs_at(rounded(width, needed)):
            for name in reversed(needed):
                fewer = [each for each in needed if each != name]
                needed = fewer if runs_at(rounded(width, fewer)) else needed
            demands = [f"{name} % {width} == 0" for name in needed]
            return replace(launch, check=[*others, rounded(width, needed)], require=demands)
    return None


def _geometry_that_agrees(
    job: Job, launch: LaunchSpec, runs: Sequence[Emulated], guesser: Guesser
) -> str | None:
    """Describes a launch under which the new side agrees.

    A rewrite may share the work out anew, and so be wrong only under the old side's launch.
    """
    works = ((old.work, new.work) for _, old, new in runs)
    does_less = next((b.bytes_distinct < a.bytes_distinct for a, b in works if a and b), False)
    others = _other_geometries(job, launch, does_less)
    wanted = [(case.old.plan, each.old.run) for case, each in zip(job.checks, runs, strict=True)]
    for words, other in others:
        if guesser.steps_left > 0 and (plans := plans_of(job.new, other)):
            pairs = (
                RunPair((before, after), (run, guesser.run(job.new, after).run), guesser.seed)
                for (before, run), after in zip(wanted, plans, strict=True)
            )
            if all(values.observe(each).agrees for each in pairs):
                return words
    return None


def _other_geometries(
    job: Job, launch: LaunchSpec, does_less: bool
) -> Iterator[tuple[str, LaunchSpec]]:
    """Yields only the launches that the new code suggests, since any other could hide a bug."""
    assert isinstance(launch.grid, list)
    before, after = names_used(job.old), names_used(job.new)
    blocks = likely_blocks(job.new)
    if blocks == likely_blocks(job.old) and "%ntid.x" not in before - after:
        blocks = []
    threads = math.prod(job.checks[0].old.plan.block)
    for block in (each for each in blocks[:3] if [*each] != launch.block):
        covering = [f"cdiv({launch.grid[0]} * {threads}, {math.prod(block)})", *launch.grid[1:]]
        for grid in (launch.grid, covering):
            words = f"{assignment('block', [*block])} and {assignment('grid', grid)}"
            yield words, replace(launch, block=[*block], grid=grid)
    # A kernel that reads the size of the grid should be right under any.
    if does_less and "%nctaid.x" not in after:
        factors = (2, 4, 8, 32, threads) if len(launch.grid) == 1 else (2, 4, 8)
        grids: list[list[Expression]] = [[f"{n} * {k}" for n in launch.grid] for k in factors]
        grids += [[size] for size in list(launch.check_shapes[0])[:4] if size != "blocks"]
        yield from ((assignment("grid", grid), replace(launch, grid=grid)) for grid in grids)
