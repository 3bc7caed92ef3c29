"""A template's instance that the command never launches, under the launch of one that it does."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from ptxscope.emulator.runs import Budget
from ptxscope.hardware.architectures import MAX_BLOCK_THREADS
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import POINTER_BYTES, Buffer
from ptxscope.launch.dtypes import RTOLS
from ptxscope.outputs import plan_edits
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.execution import execute
from ptxscope.outputs.jobs import Job
from ptxscope.outputs.labels import Label
from ptxscope.outputs.observations import Observation
from ptxscope.recording.matching import Match
from ptxscope.recording.replays import case_of
from ptxscope.recording.runs import Launched

_MOST_TRIED = 8  # launches of the other instances


def borrowed(
    old: Kernel, new: Kernel, others: Iterable[Launched], seed: int, budget: Budget
) -> Job | None:
    """The first launch under which the old side runs cleanly, and does as much as it did there."""
    for match in itertools.islice(_of_siblings(new, others), _MOST_TRIED):
        label = Label(match.old.plan.shape, match.new.caller)
        if not (lent := case_of(match, "check", label, "old", match.changed_inputs)):
            continue
        before, after = _converted(lent.old, old), _converted(lent.new, new)
        if not (before and after and (work := _shares_written(lent.old, seed, budget))):
            continue
        for case in _fitted(Case(before, after, "check", label), _differing(match, old)):
            if work == _shares_written(case.old, seed, budget):
                name = match.new.kernel.name
                note = f"the command never launches it, so it has the launch of `{name}`"
                return Job(old, new, [case], "recorded", (Observation(notes=(note,)),))
    return None


def _of_siblings(kernel: Kernel, others: Iterable[Launched]) -> Iterator[Match]:
    own = names.template_name(kernel.name), kernel.build.arch
    for match in (match for each in others for match in each.matches):
        sibling = match.new.kernel
        is_usable = match.is_fair and not match.has_pointers_in_memory
        if is_usable and (names.template_name(sibling.name), sibling.build.arch) == own:
            yield match


def _differing(match: Match, instance: Kernel) -> list[tuple[int, int]]:
    """The numbers in which two instances differ, the lender's first."""
    ours, theirs = (
        names.split_list(each.name.removeprefix(names.template_name(each.name))[1:-1])
        for each in (match.old.kernel, instance)
    )
    pairs = (
        [e.rpartition(")")[2].strip().rstrip("ul") for e in p]
        for p in zip(ours, theirs, strict=False)
    )
    return [(int(a), int(b)) for a, b in pairs if a != b and a.isdigit() and b.isdigit()]


def _fitted(case: Case, numbers: Sequence[tuple[int, int]]) -> Iterator[Case]:
    """Yields the launch as it is; then with its buffers, and its block too, following a number.

    It is a guess wherever the host might give the instance another block. That is ruled out when
    the old side has just failed with the lender's.
    """

    def labelled(old: Runnable, new: Runnable, is_guessed: bool) -> Case:
        label = dataclasses.replace(case.label, is_guessed=is_guessed)
        return Case(old, new, "check", label)

    before, after = case.plans
    blocks = {size for size in (*before.block, *after.block) if size > 1}
    yield labelled(*case.sides, any(was in blocks for was, _ in numbers))
    for was, now in ((was, now) for was, now in numbers if was > 1 and now):
        old, new = (_following(each, was, now) for each in case.sides)
        if not (old and new):
            continue
        yield labelled(old, new, True)
        if was in blocks and now <= MAX_BLOCK_THREADS:
            is_alike = (before.grid, before.block) == (after.grid, after.block)
            yield labelled(_with_block(old, was, now), _with_block(new, was, now), not is_alike)


def _following(side: Runnable, was: int, now: int) -> Runnable | None:
    """Puts one number for another in the scalars, and in each last axis that it divides."""
    kernel, plan = side

    def resized(buffer: Buffer) -> Buffer:
        if buffer.symbol or not buffer.shape or buffer.shape[-1] % was:
            return buffer
        shape = *buffer.shape[:-1], buffer.shape[-1] // was * now
        return plan_edits.reshaped(buffer, shape, is_drawn=False)

    scalars = {name: now for name, e in plan_edits.scalars_of(*side).items() if e == was}
    if not (found := plan_edits.with_scalars(kernel, plan, scalars)):
        return None
    shared, buffers = plan.shared_bytes * -(-now // was), tuple(map(resized, plan.buffers))
    return Runnable(kernel, dataclasses.replace(found, buffers=buffers, shared_bytes=shared))


def _with_block(side: Runnable, was: int, now: int) -> Runnable:
    x, y, z = (now if each == was else each for each in side.plan.block)
    return side._replace(plan=dataclasses.replace(side.plan, block=(x, y, z)))


def _converted(lent: Runnable, instance: Kernel) -> Runnable | None:
    """Converts a launch's buffers and scalars to the types that the instance takes."""
    if not (plan := plan_edits.moved(lent.plan, lent.kernel, instance, {})):
        return None
    targets, dtypes = dict(plan.pointers), dict[str, str]()
    before = plan_edits.parameters_of(lent.kernel)
    for name, each in plan_edits.parameters_of(instance).items():
        if each.offset in targets and each.dtype in RTOLS and each.dtype != before[name].dtype:
            if any(plan.arguments[each.offset : each.offset + POINTER_BYTES]):
                return None  # it is a view, whose offset is in the other type
            dtypes[targets[each.offset]] = each.dtype
    buffers = [
        dataclasses.replace(
            plan_edits.reshaped(each, each.shape, False, dtypes.get(each.name, "")),
            varies=each.is_sample,
        )
        for each in plan.buffers
    ]
    widths = (
        -(-a.nbytes // b.nbytes) for a, b in zip(buffers, plan.buffers, strict=True) if b.nbytes
    )
    shared = plan.shared_bytes * max(widths, default=1)
    return Runnable(instance, dataclasses.replace(plan, buffers=(*buffers,), shared_bytes=shared))


def _shares_written(side: Runnable, seed: int, budget: Budget) -> dict[str, Fraction]:
    """How much it writes of each buffer; none if it fails."""
    done = execute(*side, seed, budget)
    return {
        each.name: Fraction(count, each.nbytes)
        for each in side.plan.buffers
        if done.work and (count := done.distinct.get((each.name, "written")))
    }
