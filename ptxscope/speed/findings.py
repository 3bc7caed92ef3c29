"""`uncoalesced` and `bank-conflicts`: accesses that waste enough to slow the kernel down."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ptxscope.emulator.traffic import LINE_BYTES, SECTOR_BYTES
from ptxscope.results import Counters, Finding, LineCounters, Located, Traffic
from ptxscope.speed.demand import Demand
from ptxscope.speed.machine import SpaceAccess

WASTEFUL = 1.5  # times the ideal, and times the old side's. A misaligned row takes 1.25
_LEAST_COST = 0.2  # of the busiest unit's load: the least that the waste must add to some unit's
_GAIN = 0.9  # of the old side's load: a kernel below it has gained by its edit


class _Rule(NamedTuple):
    name: str
    space: str
    unit: str

    def used(self, counters: Counters) -> int:
        return counters.sectors if self.space == "global" else counters.wavefronts

    def ideal(self, counters: Counters) -> int:
        is_global = self.space == "global"
        return counters.global_ideal_sectors if is_global else counters.shared_ideal_wavefronts

    def ratio(self, counters: Counters) -> float:
        return self.used(counters) / self.ideal(counters) if self.ideal(counters) else 1

    def requests(self, counters: Counters) -> int:
        return counters.global_requests if self.space == "global" else counters.shared_requests


_RULES = (
    _Rule("uncoalesced", "global", "sectors"),
    _Rule("bank-conflicts", "shared", "wavefronts"),
)


class _Load(NamedTuple):
    busiest: float  # cycles
    waste: float  # the most that one space's waste costs a unit


class Before(NamedTuple):
    """The old side's demand and counters, which the new side is held to."""

    demand: Demand
    counters: Counters
    lines: Mapping[tuple[str | None, int | None], Counters]  # by the new side's path and line


def findings(demand: Demand, traffic: Traffic, old: Before | None) -> Iterator[Finding]:
    """Finds wasteful accesses. Given an old side, only those that got worse with no gain."""
    for rule in _RULES:
        worse = [each for each in traffic.lines if _is_worse(rule, each, old)]
        if not worse or not demand.sample.has_line_table:
            continue
        new = _load(demand, rule.space)
        was = _load(old.demand, rule.space) if old else _Load(0, 0)
        if (
            new.waste - was.waste >= _LEAST_COST * new.busiest
            and new.busiest >= _GAIN * was.busiest
        ):
            line = max(worse, key=lambda each: rule.used(each.counters) - rule.ideal(each.counters))
            yield _finding(rule, line, old, traffic.launch == "guessed")


def _former(rule: _Rule, line: LineCounters, old: Before) -> Counters:
    """A line that had no such access is held to the old kernel as a whole."""
    own = old.lines.get((line.path, line.line))
    return own if own and rule.ideal(own) else old.counters


def _is_worse(rule: _Rule, line: LineCounters, old: Before | None) -> bool:
    was = rule.ratio(_former(rule, line, old)) if old else 1
    return rule.ratio(line.counters) >= WASTEFUL * was


def _load(demand: Demand, space: str) -> _Load:
    busy, ideal = demand.busy, _busy_at_best(demand, space)
    return _Load(max(busy.values()), max(busy[unit] - ideal[unit] for unit in busy))


def _busy_at_best(demand: Demand, space: str) -> dict[str, float]:
    def ideal(access: SpaceAccess) -> SpaceAccess:
        if access.space != space:
            return access
        lines = access.ideal_sectors * SECTOR_BYTES / LINE_BYTES
        return access._replace(wavefronts=access.ideal_wavefronts, lines=lines)

    sample, speeds = demand.sample, demand.speeds
    listing = [each._replace(accesses=tuple(map(ideal, each.accesses))) for each in sample.listing]
    busy = demand.busy_with(listing)
    if space == "global":
        # Sectors that one access wastes, another may use. So only the sum can be capped.
        asked = [line.spaces[space] for line in sample.lines.values() if space in line.spaces]
        needed = sum(each.ideal_sectors for each in asked) * SECTOR_BYTES
        for unit, rate in (("L2", speeds.model.L2_bytes_per_SM_cycle), ("DRAM", speeds.dram_bytes)):
            busy[unit] = min(busy.get(unit, 0), needed / rate)
    return busy


def _finding(rule: _Rule, line: LineCounters, old: Before | None, is_guessed: bool) -> Finding:
    own = line.counters
    requests = max(rule.requests(own), 1)
    message = f"a request takes {rule.used(own) / requests:.3g} {rule.unit}"
    was = _former(rule, line, old) if old else Counters()
    if rule.requests(was) and rule.used(was) * requests < rule.used(own) * rule.requests(was):
        message += f", up from {rule.used(was) / rule.requests(was):.3g}"
    else:
        message += f" where {rule.ideal(own) / requests:.3g} would do"
    pattern = line.global_pattern if rule.space == "global" else line.shared_pattern
    place = {name: getattr(line, name) for name in Located.__struct_fields__}
    message = ": ".join(filter(None, (message, pattern)))
    return Finding(rule=rule.name, message=message, guessed=is_guessed, **place)
