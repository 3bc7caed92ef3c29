"""One kernel's requests, sectors and wavefronts, summed over a program's launches of it."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace

from ptxscope.emulator.traffic import Counted, merged
from ptxscope.inputs.build import Kernel
from ptxscope.results import Counters, LineCounters
from ptxscope.speed.counters import by_line

_MOST_PENDING = 32  # specialisations, each of which keeps its build alive
# Of each one's launches, since a merge costs as much as a small launch.
_MOST_UNMERGED, _MOST_UNMERGED_BYTES = 32, 1 << 18


class TrafficTally:
    """Sums one kernel's counts.

    They are put to the machine code as late as may be, since that takes a disassembly.
    """

    def __init__(self) -> None:
        self._pending: dict[Kernel, list[Counted]] = {}
        self._lines: dict[tuple[str | None, int | None], LineCounters] = {}

    def add(self, kernel: Kernel, counted: Counted) -> None:
        parts = self._pending[kernel] = self._pending.pop(kernel, [])
        parts.append(counted)
        size = counted.tallies.nbytes + counted.requests.nbytes
        if len(parts) > min(_MOST_UNMERGED, _MOST_UNMERGED_BYTES // size):
            parts[:] = [merged(parts)]
        if len(self._pending) > _MOST_PENDING:
            self._settle(next(iter(self._pending)))

    def result(self) -> tuple[Counters | None, tuple[LineCounters, ...]]:
        for kernel in list(self._pending):
            self._settle(kernel)
        lines = sorted(self._lines.values(), key=lambda each: (each.path or "", each.line or 0))
        return _sum(each.counters for each in lines) if lines else None, tuple(lines)

    def _settle(self, kernel: Kernel) -> None:
        self.add_lines(by_line(kernel, [merged(self._pending.pop(kernel))])[1])

    def add_lines(self, lines: Iterable[LineCounters], launches: int = 1) -> None:
        for line in lines:
            line = replace(line, counters=_sum([line.counters], launches))
            if earlier := self._lines.get(place := (line.path, line.line)):
                line = replace(
                    line,
                    counters=_sum([earlier.counters, line.counters]),
                    global_pattern=earlier.global_pattern or line.global_pattern,
                    shared_pattern=earlier.shared_pattern or line.shared_pattern,
                )
            self._lines[place] = line


def _sum(parts: Iterable[Counters], times: int = 1) -> Counters:
    totals = (times * sum(each) for each in zip(*map(astuple, parts), strict=True))
    return Counters(**dict(zip(Counters.__struct_fields__, totals, strict=True)))
