"""Remembers who last touched each cell of a region, to find conflicting accesses."""

import numpy as np

from ptxscope.cpu.formats import Array
from ptxscope.cpu.ordering import Ordering, step_of, thread_of
from ptxscope.cpu.stops import Fault
from ptxscope.cpu.threads import WARP

_MOST_PENDING = 1 << 22


class _Crowd:
    """For accesses that many threads may make at once: the latest, and the furthest before it."""

    def __init__(self, cells: int) -> None:
        self.latest, self.other = np.zeros((2, cells), np.int64)

    def add(self, cells: Array, stamps: Array, order: Ordering) -> None:
        before = self.latest[cells]
        self.latest[cells] = stamps
        now = thread_of(self.latest[cells])
        for candidates in (before, stamps):
            at = np.flatnonzero((candidates != 0) & (thread_of(candidates) != now))[::-1]
            held = self.other[cells[at]]
            # One from another warp stays while it is unordered, as __syncwarp cannot settle it.
            is_near = thread_of(candidates[at]) // WARP == now[at] // WARP
            stays = np.zeros(at.size, bool)
            stays[order.unordered(held, (now[at] - order.first) % order.size)] = True
            at = at[~(stays & is_near & (thread_of(held) // WARP != now[at] // WARP))]
            self.other[cells[at]] = candidates[at]


class Shadow:
    """Atomics and flags are `strong`: they race with plain accesses but not with each other."""

    def __init__(self, label: str, cells: int, order: Ordering, is_shared: bool) -> None:
        self.label, self.cells, self.order, self.is_shared = label, cells, order, is_shared
        self.written: Array | None = None
        self.last_write = 0
        self.crowds: dict[str, _Crowd] = {}  # "read", "strong" and "block"
        # Reads wait here until a write needs them. Most are settled by a barrier first.
        self.pending: list[tuple[int, Array, Array]] = []
        self.pending_size = 0
        self.repeats: list[tuple[int, Array, Array]] = []  # stores of the value already there

    def split(self, factor: int) -> None:
        """A narrower access has come, so each cell becomes several."""
        self._enter_reads()
        self.cells *= factor
        self.written = None if self.written is None else np.repeat(self.written, factor)
        for crowd in self.crowds.values():
            crowd.latest = np.repeat(crowd.latest, factor)
            crowd.other = np.repeat(crowd.other, factor)
        self.repeats = [
            (step, (cells[:, None] * factor + np.arange(factor)).ravel(), np.repeat(who, factor))
            for step, cells, who in self.repeats
        ]

    def read(self, cells: Array, threads: Array) -> None:
        if self.last_write and not self._is_settled(self.last_write):
            self._check_written("reads", cells, threads)
            self._check_crowd("strong", "reads", cells, threads)
        self._note_read(cells, threads)

    def write(self, cells: Array, threads: Array, changes: Array, clashes: Array) -> None:
        """`changes`: the store alters the cell. `clashes`: it lost to another value just now."""
        stamps = self.order.stamps(threads)
        if clashes.any():
            loser = np.argmax(clashes)
            rivals = (cells == cells[loser]) & ~clashes
            self._race(
                "writes", "writes another value to", threads[loser], stamps[np.argmax(rivals)]
            )
        changed, writers = cells[changes], threads[changes]
        self._enter_reads()
        self._check_written("writes", changed, writers, excuse=False)
        self._check_crowd("read", "writes", changed, writers)
        self._check_crowd("strong", "writes", changed, writers)
        if self.written is None:
            self.written = np.zeros(self.cells, np.int64)
        self.written[changed] = stamps[changes]
        self.last_write = self.order.now
        # Storing the value that is there conflicts with just what reading it would.
        if (again := self.written[cells] != stamps).any():
            self._note_read(cells[again], threads[again])
            self.repeats = [each for each in self.repeats[-64:] if not self._is_settled(each[0])]
            self.repeats.append((self.order.now, cells[again], stamps[again]))

    def strong(self, cells: Array, threads: Array, changes: Array | None) -> None:
        """`changes` is None for a load."""
        self._check_written("reads" if changes is None else "updates", cells, threads)
        if changes is not None:
            self._enter_reads()
            self._check_crowd("read", "updates", cells[changes], threads[changes])
            self._crowd("strong").add(cells, self.order.stamps(threads), self.order)
            self.last_write = self.order.now

    def atomic_in_block(self, cells: Array, threads: Array) -> None:
        """An update that is atomic only among the threads of one block."""
        crowd, width = self._crowd("block"), self.order.width
        before = crowd.latest[cells]
        crowd.latest[cells] = self.order.stamps(threads)
        for stamps in (before, crowd.latest[cells]):
            is_foreign = thread_of(stamps) // width != (threads + self.order.first) // width
            if (suspects := self.order.unordered(stamps * is_foreign, threads)).size:
                verb = "updates, with a block's own atomic,"
                self._race(verb, "updated", threads[suspects[0]], stamps[suspects[0]])

    def _is_settled(self, step: int) -> bool:
        return self.is_shared and step < self.order.settled

    def _crowd(self, name: str) -> _Crowd:
        if name not in self.crowds:
            self.crowds[name] = _Crowd(self.cells)
        return self.crowds[name]

    def _note_read(self, cells: Array, threads: Array) -> None:
        self.pending.append((self.order.now, cells, self.order.stamps(threads)))
        self.pending_size += cells.size
        if self.pending_size > _MOST_PENDING:
            self._enter_reads()

    def _enter_reads(self) -> None:
        for step, cells, stamps in self.pending:
            if not self._is_settled(step):
                self._crowd("read").add(cells, stamps, self.order)
        self.pending, self.pending_size = [], 0

    def _check_written(self, verb: str, cells: Array, threads: Array, excuse: bool = True) -> None:
        if self.written is None:
            return
        stamps = self.written[cells]
        suspects = self.order.unordered(stamps, threads)
        if excuse and suspects.size and self.repeats:
            suspects = suspects[
                ~self._stored_too(cells[suspects], threads[suspects], stamps[suspects])
            ]
        if suspects.size:
            self._race(verb, "wrote", threads[suspects[0]], stamps[suspects[0]])

    def _stored_too(self, cells: Array, threads: Array, writes: Array) -> Array:
        """Whether the thread stored the same value, or is ordered after another that did."""
        excused = np.zeros(cells.size, bool)
        for step, stored, stamps in self.repeats:
            is_current = step >= step_of(writes)
            keys = stored << 32 | thread_of(stamps)
            excused |= is_current & np.isin(cells << 32 | threads + self.order.first, keys)
            # Among those in the thread's own block, one stands for the rest.
            by_block = stored << 32 | thread_of(stamps) // self.order.width
            wanted = cells << 32 | (threads + self.order.first) // self.order.width
            ranked = np.argsort(by_block, kind="stable")
            found = ranked[np.minimum(np.searchsorted(by_block[ranked], wanted), ranked.size - 1)]
            follows = is_current & (by_block[found] == wanted)
            follows[self.order.unordered(stamps[found], threads)] = False
            excused |= follows
        return excused

    def _check_crowd(self, name: str, verb: str, cells: Array, threads: Array) -> None:
        if not (crowd := self.crowds.get(name)):
            return
        latest, other = crowd.latest[cells], crowd.other[cells]
        if name == "strong" and verb == "writes":
            # The last to update a counter has seen all the other updates, and may reset it.
            other = other * (thread_of(latest) != threads + self.order.first)
        for stamps in (latest, other):
            suspects = self.order.unordered(stamps, threads)
            if suspects.size and (suspects := suspects[~self.order.is_peek(stamps[suspects])]).size:
                did = "used" if name == "read" else "updated"
                self._race(verb, did, threads[suspects[0]], stamps[suspects[0]])

    def _race(self, verb: str, did: str, thread: int, stamp: Array) -> None:
        message = f"race on {self.label}: {{thread}} {verb} an element that {{other}} {did}"
        fault = Fault(message, thread, (int(thread_of(stamp)), int(step_of(stamp))))
        if not self.is_shared and (verb == "reads" or did == "used"):
            fault.racy_buffer = self.label
        raise fault
