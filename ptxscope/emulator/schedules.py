"""Tries seeded schedules on a launch whose warps talk through atomics or volatile memory.

The forward and the backward run let each warp go on until it must wait. A seeded one holds warps up
between two such accesses. A result that only this changes rests on nobody coming in between.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.emulator import addresses, endings, native, races
from ptxscope.emulator.device import Allocation, Array
from ptxscope.emulator.lowering.copies import reduces_in_bulk
from ptxscope.emulator.lowering.program import Op
from ptxscope.emulator.races import Verdict, name_of
from ptxscope.emulator.reports import Access, ConflictKind
from ptxscope.emulator.runs import Run, Runner, Schedule, Tally
from ptxscope.ptx.model import Instruction

_STEPS = 1 << 26  # for all the seeded runs of a launch, which has at least the fewest
_FEWEST, _USUAL, _MOST = 2, 4, 16
# Warps that wait for one that is held up take steps too, so a run may be this much longer.
_GROWTH, _SPARE_STEPS = 16, 1 << 24
_MOST_KEPT_PAGES = 1 << 14  # of one buffer under one schedule
_FLOAT_SUMS = ("atom.add.f", "atom.add.bf")


class Variation(NamedTuple):
    """What other schedules leave in each allocation. `launch/side_run.py` has the same by name."""

    contents: Mapping[Allocation, Array]
    beyond_rounding: frozenset[Allocation]
    uses_atomic_results: bool
    may_vary_unseen: bool
    cause: Instruction | None


class Explored(NamedTuple):
    verdict: Verdict
    faulty: Sequence[Run] = ()
    variation: Variation | None = None


def explore(runner: Runner, first: Run, second: Run, verdict: Verdict) -> Explored:
    """Tries seeded schedules, once the forward and the backward run have found no fault."""
    launch, sites = runner.launch, _talking_sites(first)
    varying = [second] if launch.keeps_variation and _varies(first, second) else []
    # A single sum has the same bits in reverse fairly often.
    is_lucky = launch.keeps_variation and not varying and _sums_in_any_order(first)
    if sites or is_lucky:
        # What the order of whole warps decides, such as who got which place, may rightly vary.
        steady = [each for each in first.written if not _changes(first, second, [each])]
        known = {name_of(each) for run in (first, second) for each in run.report.conflicts}
        for schedule in _schedules(sites, first, second):
            run = races.watched_run(runner, schedule)
            if run.report.stop:
                verdict = verdict._replace(unexplored=run.report)
                continue  # another may still show a fault
            conflicts = [each for each in run.report.conflicts if name_of(each) not in known]
            known.update(map(name_of, conflicts))
            reads = [each for each in conflicts if each.kind == ConflictKind.READ]
            if found := races.racy_read_that_matters(runner, schedule, reads):
                return Explored(found)
            overtaken = _overtaken(runner, schedule, first, run, steady)
            if overtaken or run.fault_codes:
                return Explored(Verdict(overtaken=overtaken), [run])
            if launch.keeps_variation and _varies(first, run):
                varying.append(run)
    if not launch.keeps_variation or first.report.read_clock:
        return Explored(verdict)
    return Explored(verdict, (), _variation(first, varying))


def _strong_accesses(run: Run) -> dict[int, Op]:
    return {
        site: op
        for site, op in run.ops.items()
        if op.order != "weak"
        and op.space != "local"
        and op.name.startswith(("ld.", "st.", "atom."))
    }


def _talking_sites(run: Run) -> list[int]:
    """Returns the sites of strong accesses, if one of them writes and the value of one is used."""
    ops = _strong_accesses(run)
    writes = any(not op.name.startswith("ld.") for op in ops.values())
    return list(ops) if writes and any(op.results for op in ops.values()) else []


def _schedules(sites: Sequence[int], first: Run, second: Run) -> Iterator[Schedule]:
    """Yields schedules that delay each site at least twice.

    The fewer sites that share a schedule, the surer its test.
    """
    affordable = _STEPS // max(first.report.steps, 1)
    count = max(min(affordable, max(2 * len(sites), _USUAL), _MOST) // 2 * 2, _FEWEST)
    groups = max(min(len(sites), count // 2), 1)
    steps = _GROWTH * max(first.report.steps, second.report.steps) + _SPARE_STEPS
    for seed in range(count):
        delayed = tuple(sites[seed // 2 % groups :: groups])
        yield Schedule("seeded", seed=seed, delayed=delayed, most_steps=steps)


def _changes(first: Run, other: Run, buffers: Sequence[Allocation]) -> list[Allocation]:
    """Returns the buffers that `other` leaves far from `first`, or [] if it did not finish."""
    return [e for e in buffers if other.is_complete and endings.are_far_apart(first, other, e)]


def _overtaken(
    runner: Runner, schedule: Schedule, first: Run, run: Run, steady: Sequence[Allocation]
) -> tuple[Access, str] | None:
    """The access that must not come late, and the buffer that shows it, if any."""
    changed = _changes(first, run, steady) if not first.report.read_clock else []
    if not (run.report.held and run.is_complete and (changed or run.fault_codes)):
        return None
    for seed in range(_USUAL):  # the order alone may do the same, with no warp held up
        control = runner.run(schedule._replace(seed=schedule.seed + seed, delayed=()))
        changed = [each for each in changed if not _changes(first, control, [each])]
        if control.fault_codes or not (changed or run.fault_codes):
            return None
    held = run.report.held[0]
    for each in run.report.held if len(run.report.held) > 1 else ():
        alone = runner.run(schedule._replace(delayed=(each.site,)))
        if alone.report.held and (alone.fault_codes or _changes(first, alone, changed)):
            held = alone.report.held[0]
            break
    return held, addresses.named(runner.launch, changed[0].address).label if changed else ""


def _varies(first: Run, other: Run) -> bool:
    buffers = {*first.written, *other.written}
    return other.is_complete and not all(endings.are_equal(first, other, e) for e in buffers)


def _sums_in_any_order(run: Run) -> bool:
    """Whether some place may get more than two atomic sums.

    Two terms give one sum in either order. Shared memory has no count of its places.
    """
    tallies = run.tallies()
    sums = {
        op: Tally(*tallies[site].tolist())
        for site, op in run.ops.items()
        if op.name.startswith(_FLOAT_SUMS) or reduces_in_bulk(op)
    }
    if any(not each.requested for each in sums.values()):
        return True
    return sum(each.requested - 2 * each.distinct for each in sums.values()) > 0


def _draws_with_no_rival(run: Run) -> bool:
    """Whether it uses the results of atomics, but makes only one at each place."""
    tallies = run.tallies()
    draws = [
        Tally(*tallies[site].tolist())
        for site, op in run.ops.items()
        if op.name.startswith("atom.") and op.results
    ]
    return bool(draws) and all(0 < each.requested == each.distinct for each in draws)


def _variation(first: Run, others: Sequence[Run]) -> Variation | None:
    ops = [*_strong_accesses(first).values(), *filter(reduces_in_bulk, first.ops.values())]
    if not ops:
        return None  # the addresses that `malloc` gives vary too, and are no result
    runs, contents, beyond_rounding = [first, *others], {}, set()
    for each in dict.fromkeys(each for run in runs for each in run.written):
        if all(endings.are_equal(first, other, each) for other in others):
            continue
        end = max(int(run.written_pages(each).max(initial=0)) for run in runs) + 1
        pages = np.arange(end if end <= _MOST_KEPT_PAGES else 0, dtype=np.uint64)
        size = min(pages.size * native.PAGE_BYTES, each.data.size)
        contents[each] = np.stack([run.read_pages(each, pages)[:size] for run in runs])
        if not all(endings.agree(first, other, each, may_permute=False) for other in others):
            beyond_rounding.add(each)

    def likelihood(op: Op) -> tuple[bool, bool]:
        is_apt = bool(op.results) if beyond_rounding else op.name.startswith(_FLOAT_SUMS)
        return is_apt, not op.name.startswith(("ld.", "st."))

    return Variation(
        contents,
        frozenset(beyond_rounding),
        bool(first.report.used_atomic_result),
        _sums_in_any_order(first) or _draws_with_no_rival(first),
        max(ops, key=likelihood).instruction,
    )
