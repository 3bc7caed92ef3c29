"""Gaps for an order that the new side relies on, that the old did not, and that no run can judge.

Correct code relies on such things too, so none is a fault. But a change that takes away what made
one needless may break on a GPU, however well the values agree here.
"""

import dataclasses
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ptxscope.compare import features
from ptxscope.compare.blame import located
from ptxscope.emulator import idioms, prologues
from ptxscope.emulator.faults import Fault, Obstacle
from ptxscope.emulator.idioms import Idiom
from ptxscope.emulator.runs import Budget, Launch, Schedule
from ptxscope.inputs.build import Kernel
from ptxscope.outputs import execution, values
from ptxscope.outputs.cases import Case, Runnable, RunPair
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.work import place_of

_ACCESSES = r"(ld|st|atom|red|cp|mbarrier|ldmatrix|stmatrix|wmma|wgmma|shfl)\.(?!param)"
_BARRIERS = rf"{idioms.BLOCK_BARRIERS}|bar\.warp|barrier\.cluster"
Stage = Callable[[Runnable], Launch]


class _Question(NamedTuple):
    find: Callable[[Launch], Iterable[Fault]]
    is_weakened: bool  # the change has taken a safeguard away
    why: str
    remedy: str
    is_ordered_by_hand: bool = False  # a Triton kernel had barriers in its source


def observe(
    case: Case, seed: int, budget: Budget, has_benign_races: bool, is_recorded: bool
) -> Iterator[Observation]:
    """Yields the gaps of a case whose sides agree.

    A command's own run has shown its launches' order.
    """

    def stage(side: Runnable) -> Launch:
        if isinstance(staged := execution.stage(*side, seed, budget), Obstacle):
            raise idioms.Unfinished
        return staged[0]

    new = case.new.kernel
    try:
        for question in _questions(case, has_benign_races):
            if fault := _only_new(case, stage, question):
                place = located(new.build.sources, place_of(new, fault.instruction), "new")
                what = execution.described(new, dataclasses.replace(fault, remedy=""))
                yield missing("unproven-order", f"{what}; {question.why}", question.remedy, **place)
        yield from _unfenced_tensor_memory(case)
        yield from _converged_lanes(case, seed, budget)
        if not is_recorded:
            yield from _before_the_wait(case, stage)
    except idioms.Unfinished:
        message = "a run that was to check the order of its accesses does not finish"
        yield missing("not-run", message, "use a smaller shape")


def _questions(case: Case, has_benign_races: bool) -> Iterator[_Question]:
    old, new = case.old.kernel, case.new.kernel
    if has_benign_races:
        is_weakened = not new.build.triton and _is_weakened(old, new, _BARRIERS)
        # Triton does not order a program's global accesses, which is what such a barrier is for.
        by_hand = bool(new.build.triton and features.of_ptx(old)["written-barrier"])
        find = functools.partial(idioms.steering_races, with_peeks=is_weakened or by_hand)
        why = "it reaches a branch, which other data may turn"
        remedy = "put them in order, or waive this if either value will do"
        yield _Question(find, is_weakened, why, remedy, by_hand)
    # Triton itself puts a program's threads in order, and may rightly do so in a new way.
    for idiom in [Idiom.PROGRAM_ORDER] if new.build.triton else Idiom:
        uses, safeguards, remedy = idioms.DESCRIPTIONS[idiom]
        # A rewrite with shuffles or tensor cores needs fewer barriers.
        users = (old, new) if idiom == Idiom.WARP_ORDER else (new,)
        if all(_opcodes(each, uses) for each in users) and (
            not safeguards or _is_weakened(old, new, safeguards)
        ):
            find = functools.partial(idioms.relying_on, idiom=idiom)
            why = "the PTX ISA does not promise that this works, and the old side did not need it"
            yield _Question(find, bool(safeguards), why, remedy)


def _opcodes(kernel: Kernel, pattern: str) -> list[str]:
    matches = functools.cache(re.compile(pattern).match)
    return [each.opcode for each in kernel.ptx if matches(each.opcode)]


def _is_weakened(old: Kernel, new: Kernel, safeguards: str) -> bool:
    """Whether a safeguard is gone, is of another kind, has another guard or count, or has moved."""

    def steps(kernel: Kernel, pattern: str) -> list[tuple[str, bool, list[int]]]:
        wanted = {*_opcodes(kernel, pattern)}
        return [
            (e.opcode, bool(e.guard), [n for n in e.operands if isinstance(n, int)])
            for e in kernel.ptx
            if e.opcode in wanted
        ]

    if not (before := steps(old, safeguards)):
        return False
    if Counter(map(str, before)) - Counter(map(str, steps(new, safeguards))):
        return True
    first, second = (_opcodes(each, f"{safeguards}|{_ACCESSES}") for each in (old, new))
    return first != second and sorted(first) == sorted(second)


def _only_new(case: Case, stage: Stage, question: _Question) -> Fault | None:
    """Finds a reliance that only the new side has.

    Lines move and names change, so each of the old side's excuses one that has the same text, or
    else the same threads and address.
    """

    def found(side: Runnable) -> list[Fault]:
        return _distinct(side.kernel, question.find(stage(side)), question)

    if not (after := found(case.new)):
        return None
    before = found(case.old)
    for key in (_as_written, _as_run):
        unmatched = defaultdict(list)
        for each in before:
            unmatched[key(case.old.kernel, each)].append(each)
        for each in list(after):
            if partners := unmatched[key(case.new.kernel, each)]:
                before.remove(partners.pop())
                after.remove(each)
    return next(iter(after), None)


def _distinct(kernel: Kernel, faults: Iterable[Fault], question: _Question) -> list[Fault]:
    """Keeps one fault for each memory and pair of places.

    A place is an instruction if a safeguard is gone, and otherwise a source line, which unrolling
    keeps.
    """
    firsts: dict[object, Fault] = {}
    for each in faults:
        is_left_to_triton = kernel.build.triton and not question.is_ordered_by_hand
        if is_left_to_triton and each.other_block == each.block:
            continue
        pair = filter(None, (each.instruction, each.other))
        places = frozenset(e.line if question.is_weakened else e.location or e.line for e in pair)
        firsts.setdefault((each.label, places), each)
    return list(firsts.values())


def _as_written(kernel: Kernel, fault: Fault) -> object:
    places = (place_of(kernel, each) for each in (fault.instruction, fault.other))
    texts = frozenset(text for each in places if each and (text := kernel.build.sources.text(each)))
    return (fault.label, texts) if texts else _as_run(kernel, fault)


def _as_run(_: Kernel, fault: Fault) -> object:
    return fault.address, fault.thread, fault.block, fault.other_block


def _unfenced_tensor_memory(case: Case) -> Iterator[Observation]:
    """The emulator lets a barrier alone order `tcgen05`, as Triton's code needs."""
    old, new = case.old.kernel, case.new.kernel
    if _opcodes(new, r"tcgen05\.(mma|cp|ld|st)") and _is_weakened(old, new, r"tcgen05\.fence"):
        message = "a `tcgen05.fence` is gone or has moved, and no run can show that it is needless"
        yield missing("unproven-order", message, "put it back, or waive this")


def _converged_lanes(case: Case, seed: int, budget: Budget) -> Iterator[Observation]:
    """Gives a gap if a new `activemask` must find other lanes there, which nothing promises."""
    before, after = (_opcodes(each.kernel, "activemask") for each in case.sides)
    if len(after) <= len(before):
        return
    old = execution.execute(*case.old, seed, budget).run
    parted = execution.execute(*case.new, seed, budget, schedule=Schedule("thread")).run
    if values.observe(RunPair(case.plans, (old, parted), seed)).shows_failure:
        message = "it is wrong if `__activemask()` finds its lanes apart, as a GPU may leave them"
        yield missing("unproven-order", message, "take the mask from `__ballot_sync`")


def _before_the_wait(case: Case, stage: Stage) -> Iterator[Observation]:
    """Gives a gap for a new access before `griddepcontrol.wait`.

    A launch file does not say what the kernel ahead touches.
    """

    def touched(side: Runnable) -> set[tuple[str, str]]:
        return {
            (verb, allocation.label)
            for allocation, use in prologues.uses(prologues.stalled(stage(side), side.kernel))
            for verb, size in (("reads", use.read), ("writes", use.written))
            if size and allocation.space == "global"
        }

    old_waits, new_waits = (prologues.waits(each.kernel) for each in case.sides)
    if not (old_waits or new_waits) or not (early := touched(case.new)):
        return
    for verb, label in sorted(early - touched(case.old) if old_waits else early)[:1]:
        when = "before its" if new_waits else "with no"
        message = f"it now {verb} {label} {when} `{prologues.WAIT}`, while the kernel ahead may run"
        remedy = "review it with --run, which has that kernel, or waive this"
        yield missing("unproven-order", message, remedy)
