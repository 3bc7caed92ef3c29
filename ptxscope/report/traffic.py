"""Requests, sectors and wavefronts by source line, as a table and as heat."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxscope.report.document import Block, Cell, Note, Span, Table
from ptxscope.results import LineCounters, Located, Traffic, TrafficDiff
from ptxscope.support.words import plural, show_shape

TOTALS = {
    "warp_instructions": "warp instructions",
    "active_lanes": "active lanes",
    "global_requests": "global requests",
    "global_sectors": "global sectors",
    "sectors_per_request": "sectors per request",
    "sectors_per_ideal": "sectors over the ideal",
    "shared_requests": "shared requests",
    "shared_wavefronts": "shared wavefronts",
    "wavefronts_per_ideal": "wavefronts over the ideal",
    "atomic_collisions": "atomic collisions",
    "bulk_sectors": "bulk sectors",
    "bulk_wavefronts": "bulk wavefronts",
}
_COLUMNS = ["by line", "access", "requests", "per request", "ideal", "lanes"]
_NOTABLE = 0.02  # the least change in a counter that is shown, as counters come from a sample
_MOST_CHANGED = 3
_MOST_LINES = 6
_WASTEFUL = 1.5  # times the ideal; from there an access is drawn as a warning


class _Access(NamedTuple):
    """All of one line's requests to one kind of memory."""

    requests: int
    taken: int
    ideal: int
    unit: str

    @property
    def is_wasteful(self) -> bool:
        return self.taken > 0 and self.taken >= _WASTEFUL * max(self.ideal, self.requests)

    @property
    def taken_each(self) -> float:
        return self.taken / self.requests

    @property
    def ideal_each(self) -> float:
        return self.ideal / self.requests


class Heat(NamedTuple):
    share: float  # of the hottest line's sectors and wavefronts
    label: str
    detail: str
    is_wasteful: bool


def amount(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def _accesses(line: LineCounters | Traffic | None) -> dict[str, _Access]:
    if not line:
        return {}
    counters = line.counters
    found = {
        "global": _Access(
            counters.global_requests, counters.sectors, counters.global_ideal_sectors, "sectors"
        ),
        "shared": _Access(
            counters.shared_requests,
            counters.wavefronts,
            counters.shared_ideal_wavefronts,
            "wavefronts",
        ),
        "atomic": _Access(counters.atomic_requests, counters.atomic_collisions, 0, "collisions"),
    }
    return {space: access for space, access in found.items() if access.requests}


def _weight(line: LineCounters) -> int:
    return sum(access.taken for access in _accesses(line).values())


def _row(place: Located, space: str, sides: Sequence[LineCounters | None]) -> list[Cell]:
    """Makes a line's row.

    A figure is given once where the sides agree, or where only one has the access.
    """
    known = [(side, own) for side in sides if side and (own := _accesses(side).get(space))]
    figures = [
        (own.requests, own.taken_each, own.ideal_each, side.counters.totals.get("active_lanes"))
        for side, own in known
    ]
    requests, taken, ideal, lanes = (
        " -> ".join(dict.fromkeys(map(amount, column))) for column in zip(*figures, strict=True)
    )
    last, access = known[-1]
    state = "" if len(known) == len(sides) else ", added" if last is sides[-1] else ", removed"
    is_wasteful = last is sides[-1] and access.is_wasteful
    where = f"{place.file}:{place.line}" if place.line else "no line"
    return [
        f"{where} (old)" if place.side == "old" else where,
        space + state,
        requests,
        Span(f"{taken} {access.unit}", "warn" if is_wasteful else None),
        ideal,
        lanes,
    ]


def of_lines(lines: Sequence[LineCounters], everything: bool) -> Iterator[Block]:
    """The lines that take the most, in the order of the source."""
    busy = [line for line in lines if _accesses(line)]
    shown = sorted(busy, key=_weight, reverse=True)[: None if everything else _MOST_LINES]
    shown.sort(key=lambda line: (line.file or "", line.line or 0))
    rows = [_row(line, space, [line]) for line in shown for space in _accesses(line)]
    if rows:
        yield Table(rows, _COLUMNS, left=2)
    for line in wasteful(shown):
        patterns = dict.fromkeys(filter(None, (line.global_pattern, line.shared_pattern)))
        yield from (Note(Span(f"{line.file}:{line.line}: {each}", "quiet")) for each in patterns)
    if rest := len(busy) - len(shown):
        yield Note(Span(f"... and {plural(rest, 'lighter line')}; --all lists them", "quiet"))


def wasteful(lines: Sequence[LineCounters]) -> list[LineCounters]:
    return [line for line in lines if any(a.is_wasteful for a in _accesses(line).values())]


def of_diff(traffic: TrafficDiff, everything: bool) -> Iterator[Block]:
    """Shows the accesses that changed.

    One that only moved to another line leaves the totals as they were, and is left out.
    """
    totals = _accesses(traffic.old), _accesses(traffic.new)
    rows: list[list[Cell]] = []
    for change in traffic.lines:
        sides = _accesses(change.old), _accesses(change.new)
        for space in sides[0] | sides[1]:
            is_paired = all(space in side for side in sides)
            if _differs(sides, space) and (everything or is_paired or _differs(totals, space)):
                rows.append(_row(change, space, [change.old, change.new]))
    if shown := rows if everything else rows[:_MOST_CHANGED]:
        yield Table(shown, _COLUMNS, left=2)
    if rest := len(rows) - len(shown):
        yield Note(Span(f"... and {plural(rest, 'smaller change')}; --all lists them", "quiet"))


def _differs(sides: Sequence[dict[str, _Access]], space: str) -> bool:
    old, new = (side.get(space, _Access(0, 0, 0, "")) for side in sides)
    return is_notable(old.requests, new.requests) or is_notable(old.taken, new.taken)


def is_notable(old: float | None, new: float | None) -> bool:
    return not math.isclose(old or 0, new or 0, rel_tol=_NOTABLE)


def basis_text(traffic: Traffic) -> str:
    blocks, shape = math.prod(traffic.grid), show_shape(traffic.shape)
    parts = [f"counted at {shape}" if shape else "counted on the emulator"]
    if traffic.launch == "guessed":
        parts.append("a guessed launch")
    if traffic.sampled_blocks < blocks:
        parts.append(f"scaled up from {traffic.sampled_blocks:,} of {blocks:,} blocks")
    if traffic.basis == "ptx":
        parts.append("from PTX")
    return ", ".join(parts)


def heat(sides: Sequence[Sequence[LineCounters]]) -> list[dict[int | None, Heat]]:
    """Returns each side's heat by line, all on one scale."""
    hottest = max((_weight(line) for lines in sides for line in lines), default=0) or 1
    return [
        {line.line: _heat(line, hottest) for line in lines if _accesses(line)} for lines in sides
    ]


def _heat(line: LineCounters, hottest: int) -> Heat:
    accesses = _accesses(line)
    worst = max(accesses.values(), key=lambda each: (each.is_wasteful, each.taken))
    details = [
        f"{each.requests:,} {space} requests, each of {amount(each.taken_each)} {each.unit} "
        f"(ideal {amount(each.ideal_each)})"
        for space, each in accesses.items()
    ]
    return Heat(
        _weight(line) / hottest,
        f"{round(worst.taken_each, 1):g} {worst.unit}",
        "; ".join(filter(None, [*details, line.global_pattern, line.shared_pattern])),
        worst.is_wasteful,
    )
