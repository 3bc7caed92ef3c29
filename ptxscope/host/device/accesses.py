"""The bytes of an allocation that one piece of work touched, and a log of such accesses."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.host.device import ranges
from ptxscope.host.device.queues import Clock, CudaStream

_FEW = 16  # accesses, which a loop searches faster than NumPy
_MOST_BOUNDS_BYTES = 64 << 20  # in one log


class BufferAccess(NamedTuple):
    """An access to some or all of the bytes between two offsets of an allocation."""

    start: int
    end: int
    size: int  # in distinct bytes
    verb: str  # "reads", "writes", "allocates" or "frees"
    is_atomic: bool = False  # or volatile; two such accesses need no order
    is_fenced: bool = False  # so it may pass a flag from one kernel to another
    has_exact_ends: bool = True  # its first byte and its last are among them
    is_done: bool = False  # before it was told of, so what it overwrote is unknown
    may_signal: bool = False  # the host, which may poll these bytes
    protocol: int = 0  # a hash of the code that decides when its kernel sets or tests a flag
    stretches: bytes = b""  # its bounds, if it has gaps and they are known

    @classmethod
    def of(cls, bounds: Array, verb: str, **details: Any) -> "BufferAccess":
        stretches = bounds.tobytes() if bounds.size > 2 else b""
        start, end = int(bounds[0]), int(bounds[-1])
        return cls(start, end, ranges.size(bounds), verb, stretches=stretches, **details)

    @property
    def is_exact(self) -> bool:
        return self.size == self.end - self.start or bool(self.stretches)

    @property
    def bounds(self) -> Array:
        """Of all the bytes that it may touch."""
        if self.stretches:
            return np.frombuffer(self.stretches, np.int64)
        return ranges.of(self.start, self.end)

    def may_conflict_with(self, other: "BufferAccess") -> bool:
        is_free = self.verb == other.verb == "reads" or (self.is_atomic and other.is_atomic)
        return not is_free and self.may_overlap(other)

    def conflicts_with(self, other: "BufferAccess") -> bool:
        return self.may_conflict_with(other) and self.surely_overlaps(other)

    def may_overlap(self, other: "BufferAccess") -> bool:
        if self.start >= other.end or other.start >= self.end:
            return False
        is_sparse = self.stretches or other.stretches
        return not is_sparse or ranges.common(self.bounds, other.bounds).size > 0

    def surely_overlaps(self, other: "BufferAccess") -> bool:
        """Of two that may: whether they share an end, or more than unknown gaps could hide."""
        if self.is_exact and other.is_exact:
            return True
        shares_end = self.start == other.start or self.end == other.end
        if shares_end and all(each.size and each.has_exact_ends for each in (self, other)):
            return True
        gaps = sum(ranges.size(each.bounds) - each.size for each in (self, other))
        return ranges.size(ranges.common(self.bounds, other.bounds)) > gaps


class StreamStep(NamedTuple):
    stream: CudaStream
    number: int
    name: str  # of the kernel or call
    caller: Callable[[], str]
    overtaken: range  # the numbers of the earlier kernels of its stream that it may overlap
    clock: Clock  # what is over once it is


Entry = tuple[BufferAccess, StreamStep]


class AccessLog:
    """The distinct accesses of one stream or thread to one allocation, each with its last step."""

    def __init__(self) -> None:
        self.latest = 0  # the number of a step
        self.copied = 0  # likewise: up to it, the ordering has copied what was written
        self._entries: list[Entry] = []
        self._rows: dict[BufferAccess, int] = {}
        self._table = np.zeros((0, 3), np.int64)  # starts, ends and numbers, once there are many
        self._bounds_bytes = 0

    def add(self, access: BufferAccess, step: StreamStep, settled: int = 0) -> None:
        """Steps up to `settled` may be forgotten."""
        self.latest = max(self.latest, step.number)
        row = self._rows.setdefault(access, len(self._entries))
        self._bounds_bytes += len(access.stretches) if row == len(self._entries) else 0
        self._entries[row : row + 1] = [(access, step)]
        is_full = len(self._entries) > max(_FEW, len(self._table))
        if is_full or self._bounds_bytes > _MOST_BOUNDS_BYTES:
            self._rebuild(settled)
        elif len(self._table):
            self._table[row] = access.start, access.end, step.number

    def _rebuild(self, settled: int) -> None:
        """Makes room. The oldest sparse accesses may lose their gaps, but none is dropped."""
        kept, self._bounds_bytes = dict[BufferAccess, StreamStep](), 0
        for access, step in _latest_first(e for e in self._entries if e[1].number > settled):
            fits = self._bounds_bytes + len(access.stretches) <= _MOST_BOUNDS_BYTES // 2
            self._bounds_bytes += len(access.stretches) if fits else 0
            kept.setdefault(access if fits else access._replace(stretches=b""), step)
        self._entries, self._rows = [*kept.items()], {each: n for n, each in enumerate(kept)}
        rows = [(access.start, access.end, step.number) for access, step in self._entries]
        self._table = np.array(rows + [(0, 0, 0)] * (len(rows) + _FEW), np.int64)

    def since(self, number: int, start: int = 0, end: int = 2**63 - 1) -> Iterator[Entry]:
        """The accesses of later steps whose spans meet a span, the latest first."""
        if self.latest <= number:
            return iter(())
        near = self._entries
        if len(near) > _FEW:
            starts, ends, numbers = self._table[: len(near)].T
            rows = np.flatnonzero((numbers > number) & (starts < end) & (ends > start))
            near = [near[row] for row in rows.tolist()]
        return _latest_first(
            (a, s) for a, s in near if s.number > number and a.start < end and a.end > start
        )


def _latest_first(entries: Iterable[Entry]) -> Iterator[Entry]:
    return iter(sorted(entries, key=lambda each: -each[1].number))
