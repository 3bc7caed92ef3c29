"""What the order of atomics means for a comparison.

The new side may do whatever the old one could. So where the old side hands out places in any order,
any order agrees; and where it gives one result, the new side must give that under every schedule.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.launch.side_run import SideRun
from ptxscope.outputs import pools, tickets
from ptxscope.outputs.cases import RunPair
from ptxscope.outputs.labels import CPU
from ptxscope.outputs.observations import EXACT, Observation, gap
from ptxscope.ptx.value_flow import stores_a_ticket
from ptxscope.results import Finding, Gap
from ptxscope.support.words import first_few


def observe(pair: RunPair, compare: Callable[[RunPair], Observation]) -> Observation:
    """Compares two faultless runs, allowing for order.

    `compare` takes their values place by place.
    """
    old, new = pair.runs
    if not (old.variation.contents or new.variation.contents):
        return compare(pair)
    bits = _under_each_schedule(pair)
    tables = list(pools.tables(bits))
    pooled = [name for each in tables for name in each.widths]

    def compared(run: SideRun, like: SideRun = old) -> Observation:
        runs = _arranged(like, like, tables), _arranged(run, like, tables)
        return compare(dataclasses.replace(pair, runs=runs))

    seen = compared(new)
    if any(old.buffers[name].tobytes() != new.buffers[name].tobytes() for name in pooled):
        reason = seen.reason or (EXACT if seen.values == "same" else "compared")
        seen = dataclasses.replace(seen, reason=f"{reason}, with {_listed(pooled)} in any order")
    seen = dataclasses.replace(seen, is_unordered=bool(pooled))
    links = list(tickets.links(bits, tables)) if seen.agrees else []

    def misplaced(run: SideRun) -> Observation | None:
        runs = old, _followed(run, old, links, tables)
        if (found := compare(dataclasses.replace(pair, runs=runs))).values != "differ":
            return None
        reason = f"at the places that the tickets in `{links[0].tickets}` name"
        return dataclasses.replace(found, reason=reason)

    # In one schedule a thread's number may happen to be its ticket.
    for run in (new, *_other_results(new, frozenset())) if links else ():
        if found := misplaced(run):
            return found
    arbitrary = old.variation.beyond_rounding - {*pooled}
    # No schedule is the same one on both sides once a barrier or a thread's share has changed.
    contested = {name: bits[name] for name in sorted(arbitrary & bits.keys())}
    if seen.values == "differ" and contested and compared(_conceded(pair, contested)).agrees:
        return Observation(gap=_unmatched_gap([*contested]))
    # A searched input may be so small or so even that the old side has no choice of order.
    if not seen.agrees or pair.label.is_searched or pair.device != CPU:
        return seen
    for other in map(compared, _other_results(new, arbitrary)):
        if other.values == "differ":
            seen = dataclasses.replace(other, reason="in another order of the new side's atomics")
            break
    doubt = (
        _unshown_order(pair, pooled)
        or _unfollowed_tickets(pair, bits, tables, links)
        or _unmatched(pair, arbitrary, compared)
    )
    findings = *seen.findings, *_findings(pair)
    return dataclasses.replace(seen, gap=doubt if seen.agrees else None, findings=findings)


def _followed(
    run: SideRun, like: SideRun, links: Sequence[tickets.Link], tables: Sequence[pools.Table]
) -> SideRun:
    """Moves each row of a run to where the ticket of `like` points."""
    buffers = dict(_arranged(run, like, tables).buffers)
    for link in links:
        buffers |= link.followed(run.buffers, like.buffers, buffers)
    return dataclasses.replace(run, buffers=buffers)


def _unfollowed_tickets(
    pair: RunPair,
    bits: Mapping[str, pools.Sides],
    tables: Sequence[pools.Table],
    links: Sequence[tickets.Link],
) -> Gap | None:
    """Gives a gap for a new order of what may be tickets in another form, such as byte offsets."""
    linked = {name for each in links for name in (each.tickets, *each.table.widths)}
    pooled = [name for each in tables for name in each.widths]
    # The first two schedules, forward and backward, are the same on both sides.
    names = [n for n in pooled if n not in linked and not np.array_equal(*(e[:2] for e in bits[n]))]
    functions = pair.case.old.kernel.functions if pair.case and names and len(tables) > 1 else ()
    if not any(map(stores_a_ticket, functions)):
        return None
    message = (
        f"the order of {_listed(names)} has changed, and nothing shows that the tickets which "
        "the kernel stores still match their places"
    )
    return gap("unproven-order", message, "store each as an index, or waive this")


def _unshown_order(pair: RunPair, pooled: Sequence[str]) -> Gap | None:
    """Gives a gap for a buffer that only the new side reorders.

    The old side's atomics may have nothing to do with it.
    """
    old = pair.runs[0].variation
    if old.may_vary_unseen or not (names := [each for each in pooled if each not in old.contents]):
        return None
    message = (
        f"{_listed(names)} now comes in any order, and the old side kept one in every schedule"
    )
    return gap("unproven-order", message, 'if any order will do, set `compare = "sorted"`')


def _unmatched(
    pair: RunPair, arbitrary: frozenset[str], compared: Callable[[SideRun, SideRun], Observation]
) -> Gap | None:
    """Gives a gap unless each result of the new side is one that a varying old side also gave."""
    old, new = pair.runs
    names = sorted(arbitrary & {*_compared_by_place(pair)})
    rest = frozenset({*old.variation.contents, *new.variation.contents} - {*names})
    known = [old, *_other_results(old, rest)]
    for each in _other_results(new, rest):
        is_equal = (
            all(each.buffers[name].tobytes() == other.buffers[name].tobytes() for name in names)
            for other in known
        )
        if not (any(is_equal) or any(compared(each, other).agrees for other in known)):
            return _unmatched_gap(names)
    return None


def _unmatched_gap(names: Sequence[str]) -> Gap:
    message = (
        f"{_listed(names)} varies with the schedule on both sides, and the new side gives "
        "a result that the old side gave in none"
    )
    return gap("unproven-order", message, 'if it is a workspace, set `compare = "none"`')


def _conceded(pair: RunPair, contested: Mapping[str, pools.Sides]) -> SideRun:
    """The new side, with the old side's values where another schedule might have put its own.

    Those are places that vary, and values that the old side stores or could copy from an input.
    """
    old, new = pair.runs
    buffers = dict(new.buffers)
    for name, (before, after) in contested.items():
        inputs = (e for e in pair.plans[0].buffers if e.name in old.read and not e.is_large)
        is_known = np.isin(after[0], before)
        for data in (each.initial(pair.seed).reshape(-1) for each in inputs):
            if data.dtype == old.buffers[name].dtype:
                is_known |= np.isin(after[0], data.view(after.dtype))
        places = np.flatnonzero(is_known & (pools.moves(before) | pools.moves(after)))
        buffers[name] = buffers[name].copy()
        buffers[name].reshape(-1)[places] = old.buffers[name].reshape(-1)[places]
    return dataclasses.replace(new, buffers=buffers)


def _listed(names: Sequence[str]) -> str:
    return first_few([f"`{name}`" for name in names], 2)


def _compared_by_place(pair: RunPair) -> list[str]:
    old, new = ({e.name: e for e in plan.buffers if e.compare == "elements"} for plan in pair.plans)
    return [name for name in new if name in old and old[name].nbytes == new[name].nbytes]


def _under_each_schedule(pair: RunPair) -> dict[str, pools.Sides]:
    """The bits of the buffers in which the old side may hand out places."""
    old, new = pair.runs
    found = {}
    for name in _compared_by_place(pair) if old.variation.uses_atomic_results else ():
        kept = [run.variation.contents.get(name) for run in pair.runs]
        size = max((each.shape[1] for each in kept if each is not None), default=0)
        if size and old.buffers[name].dtype == new.buffers[name].dtype:
            found[name] = _bits(old, name, size), _bits(new, name, size)
    return found


def _bits(run: SideRun, name: str, size: int) -> Array:
    """Returns a buffer's first `size` bytes as integers, with a row for each schedule."""
    values, kept = run.buffers[name].reshape(-1), run.variation.contents.get(name)
    rows = np.tile(values.view(np.uint8)[:size], (1 if kept is None else len(kept), 1))
    if kept is not None:
        rows[:, : kept.shape[1]] = kept[:, : rows.shape[1]]
    return rows.view(f"u{values.itemsize}")


def _arranged(run: SideRun, like: SideRun, tables: Sequence[pools.Table]) -> SideRun:
    """Puts a run's pools in the order of `like`.

    Its runs under random rounding take an order of their own, so they are arranged too.
    """

    def noisy(number: int) -> SideRun | None:
        other = run.noisy(number)
        return other and _arranged(other, like, tables)

    if not tables:
        return run
    buffers = dict(run.buffers)
    for table in tables:
        buffers |= table.arranged(run.buffers, like.buffers)
    return dataclasses.replace(run, buffers=buffers, noisy=noisy)


def _other_results(run: SideRun, left_out: frozenset[str]) -> Iterator[SideRun]:
    """Yields a run's results under each other schedule, unless only their rounding changes."""
    variation = run.variation
    kept: Mapping[str, Array] = {
        name: rows
        for name, rows in variation.contents.items()
        if rows.size and name not in left_out
    }
    if not variation.beyond_rounding & kept.keys():
        return
    for number in range(1, len(next(iter(kept.values())))):
        buffers = dict(run.buffers)
        for name, rows in kept.items():
            buffers[name] = buffers[name].copy()
            data = buffers[name].reshape(-1).view(np.uint8)
            data[: rows.shape[1]] = rows[number, : data.size]
        yield dataclasses.replace(run, buffers=buffers)


def _findings(pair: RunPair) -> Iterator[Finding]:
    old, new = (run.variation for run in pair.runs)
    names = [n for n in _compared_by_place(pair) if n in new.contents and n not in old.contents]
    if names and not old.may_vary_unseen:
        what = "values" if new.beyond_rounding & {*names} else "last bits"
        message = (
            f"the {what} of {_listed(names)} now depend on the order in which atomics run, "
            "and so may change from run to run"
        )
        yield Finding(rule="nondeterministic", message=message, **new.place)
