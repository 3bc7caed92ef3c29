"""Finds where a launch relies on more than the PTX ISA promises.

Real code relies on each of these idioms, so an ordinary run accepts them. A run that refuses one
shows the accesses that only it puts in order.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ptxscope.emulator import races
from ptxscope.emulator.faults import Fault, fault_of, race_of
from ptxscope.emulator.lowering.program import Op, Program, Register
from ptxscope.emulator.reports import Conflict, ConflictKind, FaultCode
from ptxscope.emulator.runs import Launch, Run, Runner, Schedule
from ptxscope.support.core_interface import CoreEnum

BLOCK_BARRIERS = r"(bar|barrier)(\.cta)?\.(sync|red|arrive)"
_FENCES = r"(fence|membar)\.(?!proxy|mbarrier_init)"
_ORDERED = rf"{_FENCES}|(ld|st|atom|red)\..*(acquire|release|acq_rel)"
_PAST_L1 = ("volatile", "cg", "cv", "relaxed", "acquire")


class Idiom(CoreEnum):
    """A way of relying on more than the ISA promises. The core has a switch for each."""


class Description(NamedTuple):
    uses: str  # a pattern for the opcodes that can rely on it
    safeguards: str  # likewise, for those that make it needless
    remedy: str


DESCRIPTIONS = {
    Idiom.PROGRAM_ORDER: Description(
        r"atom\.|ld\..*(volatile|relaxed|acquire)",
        _ORDERED,
        "keep the fence, since a GPU may reorder atomics to different places",
    ),
    Idiom.TICKETS: Description(
        r"atom\.",
        rf"{_ORDERED}|ld\..*\.({'|'.join(_PAST_L1)})\b|ld\.volatile",
        "put a fence after the atomic, or read past L1, which may be stale",
    ),
    Idiom.WARP_ORDER: Description(
        r"shfl|vote|match|redux|elect|ldmatrix|stmatrix|wmma|wgmma|tcgen05",
        rf"bar\.warp|{BLOCK_BARRIERS}",
        "put `__syncwarp()` between them",
    ),
    Idiom.MBARRIER_SCOPE: Description(
        r"mbarrier\.arrive",
        rf"mbarrier\..*\.cluster\b|barrier\.cluster|{_FENCES}",
        "arrive and wait at the scope `.cluster`",
    ),
    Idiom.RESTRICTED_FENCES: Description(
        r"fence\..*(mbarrier_init|sync_restrict)",
        rf"barrier\.cluster\.arrive(?!.*relaxed)|mbarrier\.arrive(?!.*relaxed)|{_FENCES}",
        "release with a full fence, or with an arrival that is not `.relaxed`",
    ),
    Idiom.UNFENCED_PROXIES: Description(
        r"cp\..*bulk|wgmma|tcgen05", r"fence\.proxy\.async", "keep the `fence.proxy.async`"
    ),
    Idiom.UNACQUIRED_MAPS: Description(
        r"cp\..*bulk\.tensor",
        "",  # where the map lies decides, which the code does not show
        "acquire it with `fence.proxy.tensormap::generic` in each block",
    ),
    Idiom.UNAWAITED_STORES: Description(
        r"cp\..*bulk.*bulk_group",
        r"cp\.async\.bulk\.(wait|commit)_group",
        "wait for it with `cp.async.bulk.wait_group.read`",
    ),
}


class Unfinished(Exception):
    """A run that was to show a launch's reliances did not end."""


def _finished(runner: Runner, schedule: Schedule) -> Run:
    run = races.watched_run(runner, schedule)
    if run.report.stop:
        raise Unfinished
    return run


def relying_on(launch: Launch, idiom: Idiom) -> Iterator[Fault]:
    """Yields the races that a faultless launch has once this idiom is refused."""
    with Runner(launch) as runner:
        report = _finished(runner, Schedule(refused_idioms=1 << idiom)).report
        for found in report.faults:
            if found.code == FaultCode.ASYNC_RACE:
                yield fault_of(launch, found)
        conflicts = [each for each in report.conflicts if _counts(launch, each, idiom)]
        anyway = _finished(runner, races.FORWARD).report.conflicts if conflicts else []
        known = {races.name_of(each) for each in anyway}
        yield from (race_of(launch, each) for each in conflicts if races.name_of(each) not in known)


def _counts(launch: Launch, conflict: Conflict, idiom: Idiom) -> bool:
    if idiom == Idiom.TICKETS:  # all that a fence after it adds on a GPU is to empty L1
        later = launch.kernel.program.ops[conflict.later.site].instruction
        words = later.opcode.split(".") if later else [""]
        is_cached = words[0] == "ld" and not {*words} & {"shared", *_PAST_L1}
        return is_cached and conflict.kind == ConflictKind.READ
    return conflict.kind in (ConflictKind.READ, ConflictKind.OVERWRITE)


def steering_races(launch: Launch, with_peeks: bool) -> Iterator[Fault]:
    """Yields the racy reads that reach a branch.

    A peek is a read of a flag, or of what atomics update.
    """
    program, schedules = launch.kernel.program, [races.FORWARD, Schedule(is_reversed=True)]
    with Runner(launch) as runner:
        runs = (_finished(runner, each) for each in schedules)
        found = {races.name_of(each): each for run in runs for each in run.report.conflicts}
        for each in found.values():
            ops = [program.ops[access.site] for access in (each.earlier, each.later)]
            is_peek = any(op.name.startswith("atom.") or _sets_flag(program, op) for op in ops)
            is_wanted = each.kind == ConflictKind.READ and (with_peeks or not is_peek)
            if is_wanted and races.reaches_branch(runner, schedules, each):
                yield race_of(launch, each)


def _sets_flag(program: Program, store: Op) -> bool:
    """Whether a store's value is the same in every thread of the launch."""

    def is_fixed(register: Register, seen: frozenset[Register]) -> bool:
        if register in program.uniform_registers:
            return True
        makers = [op for op in program.ops if register in op.results]
        if len(makers) != 1 or register in seen or makers[0].name.startswith(("ld.", "atom.")):
            return False
        return all(is_fixed(each, seen | {register}) for each in makers[0].sources)

    return store.name.startswith("st.") and all(is_fixed(e, frozenset()) for e in store.sources[1:])
