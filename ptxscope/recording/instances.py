"""A template's instance that the command never launches, under the launch of one that it does."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from ptxscope.emulator.runs import Budget
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import POINTER_BYTES
from ptxscope.launch.dtypes import RTOLS, numpy_type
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
        label = Label(match.old.plan.shape, match.new.caller, is_guessed=_sets_block(match, old))
        if not (lent := case_of(match, "check", label, "old", match.changed_inputs)):
            continue
        before, after = _converted(lent.old, old), _converted(lent.new, new)
        work = _elements_used(lent.old, seed, budget)
        if before and after and work and work == _elements_used(before, seed, budget):
            note = (
                f"the command never launches it, so it has the launch of `{match.new.kernel.name}`"
            )
            case = Case(before, after, "check", label)
            return Job(old, new, [case], "recorded", (Observation(notes=(note,)),))
    return None


def _of_siblings(kernel: Kernel, others: Iterable[Launched]) -> Iterator[Match]:
    own = names.template_name(kernel.name), kernel.build.arch
    for match in (match for each in others for match in each.matches):
        sibling = match.new.kernel
        is_usable = match.is_fair and not match.has_pointers_in_memory
        if is_usable and (names.template_name(sibling.name), sibling.build.arch) == own:
            yield match


def _sets_block(match: Match, instance: Kernel) -> bool:
    """Whether the two differ in what may be the size of a block, which the host would change."""
    ours, theirs = (
        names.split_list(each.name.removeprefix(names.template_name(each.name))[1:-1])
        for each in (match.old.kernel, instance)
    )
    sizes = {str(size) for side in match.sides for size in side.plan.block if size > 1}
    differing = (a for a, b in itertools.zip_longest(ours, theirs, fillvalue="") if a != b)
    return any(each.rpartition(")")[2].strip().rstrip("ul") in sizes for each in differing)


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


def _elements_used(side: Runnable, seed: int, budget: Budget) -> dict[str, int]:
    """How many it writes of each buffer; none if it fails."""
    done = execute(*side, seed, budget)
    return {
        each.name: count // numpy_type(each.dtype).itemsize
        for each in side.plan.buffers
        if done.work and (count := done.distinct.get((each.name, "written")))
    }
