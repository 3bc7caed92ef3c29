"""Finds the host using memory that it shares before it has waited for the device's work on it.

The pages that such work touches are protected in the process. Its client reports the first touch of
a page, is told which bytes are closed, and from then steps over each touch of the others.

A page that registered memory shares with the rest of the process may hold a lock or a stack, so it
stays open. The work's bytes there are copied, and must be unchanged at the next call.
"""

import mmap
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Allocation, Array
from ptxscope.host.device import ranges
from ptxscope.host.device.accesses import BufferAccess, StreamStep
from ptxscope.host.device.memory import CudaMemory, MemoryBlock, MemoryKind
from ptxscope.host.device.ordering import WEAK_WAITS

_OPEN, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0
_PAGE = mmap.PAGESIZE
_MOST_STRETCHES = 256  # of one access's pages, since Linux limits a process's mappings
_SYNCHRONISE = "synchronise before the host uses that memory"
_OWN_PAGES = "use `cudaMallocHost`, or register whole pages"
_SHARED = MemoryKind.PINNED, MemoryKind.PINNED_TENSOR, MemoryKind.MANAGED, MemoryKind.REGISTERED


class HostTouch(NamedTuple):
    address: int
    least: int  # bytes
    most: int
    writes: bool
    caller: Callable[[], str]


class _Work(NamedTuple):
    block: MemoryBlock
    access: BufferAccess
    step: StreamStep

    @property
    def addresses(self) -> Array:
        return self.access.bounds + self.block.address

    @property
    def pages(self) -> Array:
        """Those to protect."""
        start, end = self.block.address + self.access.start, self.block.address + self.access.end
        pages = ranges.of(start & -_PAGE, end + -end % _PAGE)
        if self.access.stretches:
            bounds = self.addresses
            own = ranges.covering(bounds[::2] & -_PAGE, bounds[1::2] + _PAGE - 1 & -_PAGE)
            pages = own if own.size <= 2 * _MOST_STRETCHES else pages
        return pages if self.block.own_pages is None else ranges.common(pages, self.block.own_pages)

    def __str__(self) -> str:
        return f"{self.step.name} ({self.step.caller()}) {self.access.verb}"


class _Pages(NamedTuple):
    unwritable: Array = ranges.NONE
    unreadable: Array = ranges.NONE  # some of those

    def without(self, pages: Array) -> "_Pages":
        return _Pages(*(ranges.without(each, pages) for each in self))


class HostGuard:
    def __init__(self, memory: CudaMemory) -> None:
        self._memory, self._ordering = memory, memory.ordering
        self._in_use: dict[Allocation, MemoryBlock] = {}
        self._wanted = self._protected = self._none = _Pages()
        self._view: object = None  # what decided the pages that are wanted
        self._exposed: list[tuple[Array, _Work]] = []  # addresses on pages that stay open
        self._copies: list[tuple[Array, Array, _Work]] = []  # of those, with their bytes
        # Steps whose memory a thread has rightly used. They stay guarded from the other threads.
        self._passed: dict[Allocation, set[int]] = {}
        self._abandoned: set[Allocation] = set()
        self._lifts = 0

    @property
    def is_up(self) -> bool:
        return self._protected.unwritable.size > 0

    def lift(self, change: int) -> None:
        """Lifts the guard with 1, for a system call or a copy of PyTorch's. -1 restores it."""
        self._lifts += change

    def update(self) -> None:
        """Guards the memory of unfinished work, before the host's own code runs again."""
        ordering = self._ordering
        added = [
            _Work(block, *entry)
            for allocation, entry in ordering.touched
            if (block := self._shared(allocation))
        ]
        ordering.touched.clear()
        if not (added or self._in_use):
            return
        view = ordering.waits, ordering.threads.current
        is_stale = view != self._view or not all(map(self._shared, self._in_use))
        self._in_use |= {each.block.allocation: each.block for each in added}
        if is_stale:
            self._view, self._wanted, self._exposed = view, self._none, []
            added = [work for each in list(self._in_use) for work in self._still_guarded(each)]
        self._add([each for each in added if each.block.allocation not in self._abandoned])
        self._protect(self._none if self._lifts else self._wanted)
        if not self._lifts:
            self._copies = [(each, self._read(each), work) for each, work in self._exposed]

    def _shared(self, allocation: Allocation) -> MemoryBlock | None:
        block = self._memory.starting_at(allocation.address)
        return block if block and block.allocation is allocation and block.kind in _SHARED else None

    def _still_guarded(self, allocation: Allocation) -> Iterator[_Work]:
        block, passed = self._shared(allocation), self._passed.get(allocation, ())
        if not (block and (entries := list(self._ordering.guarded(allocation)))):
            del self._in_use[allocation]
            self._passed.pop(allocation, None)
            self._abandoned.discard(allocation)
            return
        for access, step in entries:
            if not (step.number in passed and self._ordering.is_known(step)):
                yield _Work(block, access, step)

    def _add(self, works: list[_Work]) -> None:
        if not works:
            return
        pages = [(each.pages, each.access.verb != "reads") for each in works]
        self._wanted = _Pages(
            ranges.union([self._wanted.unwritable, *(each for each, _ in pages)]),
            ranges.union([self._wanted.unreadable, *(each for each, writes in pages if writes)]),
        )
        for work in works:
            if work.block.own_pages is not None and not self._ordering.is_known(work.step):
                self._expose(ranges.without(work.addresses, work.block.own_pages), work)

    def _expose(self, addresses: Array, work: _Work) -> None:
        if not addresses.size:
            return
        if work.access.verb != "reads" or work.access.may_signal:
            words = f"the host cannot be kept from the bytes of {work.block.allocation.label} that"
            self._doubt(f"{words} {work}", work, work.step.caller(), _OWN_PAGES)
        if work.access.may_signal:
            self._ordering.host_waits({work.step.stream: work.step.number}, is_promised=False)
        elif work.access.is_exact:
            self._exposed = [e for e in self._exposed if e[1][:2] != work[:2]] + [(addresses, work)]

    def suspend(self) -> None:
        """Checks for writes once the host's code has run.

        It also opens registered memory, which our copies need.
        """
        if own := [e.own_pages for e in self._in_use.values() if e.own_pages is not None]:
            self._protect(self._protected.without(ranges.union(own)))
        for addresses, before, work in self._copies:
            if (changed := np.flatnonzero(self._read(addresses) != before)).size:
                address = int(np.r_[ranges.index(addresses)][changed[0]])
                self._race(work, "writes", address, work.step.caller())
        self._copies = []

    def _read(self, addresses: Array) -> Array:
        """Those on at most two pages, the first and last of a block."""
        start = int(addresses[0])
        first = ranges.common(addresses, ranges.of(start, start + _PAGE))
        parts = [each for each in (first, ranges.without(addresses, first)) if each.size]
        spans = (self._memory.read(int(e[0]), int(e[-1] - e[0])) for e in parts)
        return np.concatenate(
            [s[ranges.index(e - e[0])] for s, e in zip(spans, parts, strict=True)]
        )

    def _protect(self, new: _Pages) -> None:
        old, self._protected = self._protected, new
        if new is old:
            return
        readable = [ranges.without(*each) for each in (new, old)]
        for protection, pages in (
            (_CLOSED, ranges.without(new.unreadable, old.unreadable)),
            (mmap.PROT_READ, ranges.without(*readable)),
            (_OPEN, ranges.without(old.unwritable, new.unwritable)),
        ):
            for start, end in ranges.pairs(pages):
                self._memory.process.protect(start, end - start, protection)

    def _on(self, start: int, end: int) -> Iterator[_Work]:
        """The guarded work whose spans meet these addresses."""
        for allocation, block in self._in_use.items():
            if start < block.address + block.size and allocation not in self._abandoned:
                span = start - block.address, end - block.address
                yield from (_Work(block, *e) for e in self._ordering.guarded(allocation, *span))

    def report(self, touch: HostTouch) -> None:
        """The host has touched a protected page. After a race or a poll, it counts as waiting."""
        ordering, address, end = self._ordering, touch.address, touch.address + touch.most
        nearby = list(self._on(address & -_PAGE, end + -end % _PAGE))
        for work in sorted(nearby, key=lambda each: not each.access.may_signal):
            if ordering.is_known(work.step) or (work.access.verb == "reads" and not touch.writes):
                continue
            if (met := ranges.common(work.addresses, ranges.of(address, end))).size:
                self._judge(work, touch, int(met[0]), touch.caller())
        for work in nearby:
            if ordering.is_known(work.step):
                self._passed.setdefault(work.block.allocation, set()).add(work.step.number)
                self._view = None

    def _judge(self, work: _Work, touch: HostTouch, address: int, caller: str) -> None:
        words = (
            f"the host uses bytes of {work.block.allocation.label} that {work}, and has not waited"
        )
        if address >= touch.address + touch.least:
            return self._doubt(words.replace("uses", "may use", 1), work, caller)
        if work.access.may_signal:
            self._doubt(f"{words}; it may be polling a flag", work, caller)
        else:
            self._race(work, "writes" if touch.writes else "uses", address, caller)
        self._ordering.host_waits(work.step.clock)

    def _race(self, work: _Work, verb: str, address: int, caller: str) -> None:
        block, access, step = work
        words = f"the host {verb} byte {address - block.address} of {block.allocation.label}"
        if self._ordering.is_over(step):
            self._doubt(f"{words}, which {work}, and only {WEAK_WAITS} is between", work, caller)
        elif not access.is_exact:
            self._doubt(f"{words}, near which {work}, and has not waited for that", work, caller)
        else:
            words = f"race: {words}, which {work}, and has not waited for that"
            self._ordering.session.fault("race", words, caller)

    def _doubt(self, words: str, work: _Work, caller: str, remedy: str = _SYNCHRONISE) -> None:
        protocol = work.access.protocol if work.access.may_signal else 0
        self._ordering.doubt_of_host(words, remedy, caller, work.block.allocation, protocol)

    def _abandon(self, page: int, caller: str) -> None:
        """Stops guarding a block whose open bytes the host uses too often to step over each use."""
        for work in {each.block: each for each in self._on(page, page + _PAGE)}.values():
            label = work.block.allocation.label
            words = f"the host makes too many uses of {label} to check, beside bytes that {work}"
            self._doubt(words, work, caller)
            self._abandoned.add(work.block.allocation)
        self._view = None

    def _closed_bytes(self, page: int) -> Array:
        """Says of each byte of a page whether it is closed to writes (1), or to reads too (2)."""
        closed = np.zeros(_PAGE, np.uint8)
        for work in self._on(page, page + _PAGE):
            if not self._ordering.is_known(work.step):
                held = ranges.holds(work.addresses, np.arange(page, page + _PAGE))
                np.maximum(closed, 1 if work.access.verb == "reads" else 2, out=closed, where=held)
        return closed

    def answer(self, touch: HostTouch, is_tired: bool) -> tuple[int, Array]:
        """Judges an instruction's touch. Returns its page's protection, and its closed bytes."""
        page = touch.address & -_PAGE
        self.report(touch)
        if (closed := self._closed_bytes(page)).any() and is_tired:
            self._abandon(page, touch.caller())
            closed[:] = 0
        self.update()
        if not closed.any():
            self._wanted = self._wanted.without(ranges.of(page, page + _PAGE))
            self.update()
        unwritable, unreadable = (ranges.holds(each, np.array(page)) for each in self._protected)
        return _CLOSED if unreadable else mmap.PROT_READ if unwritable else _OPEN, closed
