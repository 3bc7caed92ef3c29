"""Finds the host using memory that it shares before it has waited for the device's work on it.

The pages that such work covers are protected in the process, whose client reports the first touch.
The work's bytes on other pages are copied, and must be unchanged at the next call.

A small or sparse write, or a signal, may cover no page, so the pages that it lies on are watched:
they are protected too, until the host touches them. Other work's ends are not, since a correct
program may hand the bytes beside them to a system call, which would fail.
"""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Allocation, Array
from ptxscope.host.device.memory import CudaMemory, MemoryBlock, MemoryKind
from ptxscope.host.device.ordering import BufferAccess, StreamStep

_OPEN, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0
_SYNCHRONISE = "synchronise before the host uses that memory"
_SHARED = MemoryKind.PINNED, MemoryKind.PINNED_TENSOR, MemoryKind.MANAGED, MemoryKind.REGISTERED


class _Pages(NamedTuple):
    protection: int
    start: int  # an address, as the end is
    end: int


class _Unfinished(NamedTuple):
    block: MemoryBlock
    access: BufferAccess
    step: StreamStep
    is_watched: bool

    @property
    def addresses(self) -> range:
        return range(self.block.address + self.access.start, self.block.address + self.access.end)

    @property
    def is_certain(self) -> bool:
        """Whether the host must keep off each of those."""
        return self.access.size == len(self.addresses) and not self.access.may_signal

    @property
    def pages(self) -> _Pages:
        """The pages to protect."""
        start, end = self.addresses.start, self.addresses.stop
        if self.is_watched:
            start, end = start & -mmap.PAGESIZE, end + -end % mmap.PAGESIZE
        else:
            start, end = self._covered
        return _Pages(mmap.PROT_READ if self.access.verb == "reads" else _CLOSED, start, end)

    @property
    def _covered(self) -> tuple[int, int]:
        """Whole pages. In the arena, a block has its last page to itself."""
        start, end = self.addresses.start, self.addresses.stop
        if self.access.end == self.block.size and self.block.kind != MemoryKind.REGISTERED:
            end += -end % mmap.PAGESIZE
        return start + -start % mmap.PAGESIZE, end & -mmap.PAGESIZE

    @property
    def ends(self) -> list[range]:
        """Its addresses outside the pages that it covers."""
        if not self.is_certain:
            return []
        start, end = self.addresses.start, self.addresses.stop
        first, last = self._covered
        ends = [range(start, first), range(last, end)] if first < last else [range(start, end)]
        return [each for each in ends if each]


class HostGuard:
    def __init__(self, memory: CudaMemory) -> None:
        self._memory, self._ordering = memory, memory.ordering
        self._in_use: dict[Allocation, list[_Unfinished]] = {}
        self._protected: dict[Allocation, set[_Pages]] = {}
        self._copies: dict[range, tuple[Array, _Unfinished]] = {}
        self._unwatched: dict[Allocation, set[int]] = {}  # the numbers of steps
        self._lifts = 0

    def lift(self, change: int) -> None:
        """Lifts the guard with 1, while PyTorch's backend copies pinned memory. -1 restores it."""
        self._lifts += change

    def update(self) -> None:
        """Guards the memory of unfinished work, before the host's own code runs again."""
        for allocation in {*self._in_use, *self._ordering.touched}:
            self._in_use[allocation] = unfinished = list(self._unfinished(allocation))
            guarded = [] if self._lifts else unfinished
            for end, work in {end: each for each in guarded for end in each.ends}.items():
                self._copies[end] = self._read(end), work
            pages = {each.pages for each in guarded}
            self._protect(allocation, {each for each in pages if each.start < each.end})
            if not unfinished:
                del self._in_use[allocation]
                self._unwatched.pop(allocation, None)
        self._ordering.touched.clear()

    def suspend(self) -> None:
        """Checks for writes once the host's code has run.

        It also opens registered memory, which our copies need.
        """
        for allocation, unfinished in self._in_use.items():
            if unfinished[0].block.kind == MemoryKind.REGISTERED:
                self._protect(allocation, set())
        for end, (before, each) in self._copies.items():
            if (changed := np.flatnonzero(self._read(end) != before)).size:
                self._fault(each, "writes", end[changed[0]], each.step.caller())
        self._copies = {}

    def _read(self, addresses: range) -> Array:
        return self._memory.read(addresses.start, len(addresses)).copy()

    def _protect(self, allocation: Allocation, new: set[_Pages]) -> None:
        protect, old = self._memory.process.protect, self._protected.pop(allocation, set())
        if new:
            self._protected[allocation] = new
        if new == old:
            return
        if old:
            first = min(each.start for each in old)
            protect(first, max(each.end for each in old) - first, _OPEN)
        for protection, start, end in sorted(new, reverse=True):  # the strictest last
            protect(start, end - start, protection)

    def _unfinished(self, allocation: Allocation) -> Iterator[_Unfinished]:
        block = self._memory.holder(allocation.address)
        if not (block and block.allocation is allocation and block.kind in _SHARED):
            return
        # The process's own pages may hold its stack, or the client's data.
        may_watch, unwatched = block.kind != MemoryKind.REGISTERED, self._unwatched.get(allocation)
        for access, step in self._ordering.unfinished(allocation):
            is_dense = access.size == access.end - access.start
            is_slight = access.verb == "writes" and (not is_dense or access.size < mmap.PAGESIZE)
            is_wanted = access.may_signal or (is_slight and step.number not in (unwatched or ()))
            work = _Unfinished(block, access, step, may_watch and is_wanted)
            if work.is_watched or work.is_certain:
                yield work

    def report(self, address: int, caller: str) -> None:
        """The host has touched a protected page. After a race or a poll, it counts as waiting."""
        if not (block := self._memory.holder(address)):
            return
        unfinished = self._unfinished(block.allocation)
        if not (found := [e for e in unfinished if e.pages.start <= address < e.pages.end]):
            return
        # On a closed page the touch may be a read, which does not race with work that reads.
        strictest = min(each.pages.protection for each in found)
        racing = [
            each
            for each in found
            if each.is_certain and address in each.addresses and each.pages.protection == strictest
        ]
        signals = [each for each in found if each.access.may_signal]
        if racing and not signals:
            self._fault(racing[0], "uses" if strictest == _CLOSED else "writes", address, caller)
        else:
            self._doubt((signals or found)[-1], caller)
        self._unwatched.setdefault(block.allocation, set()).update(e.step.number for e in found)
        for each in signals or (found if racing else ()):
            self._ordering.host_waits({each.step.stream: each.step.number})

    def _doubt(self, work: _Unfinished, caller: str) -> None:
        block, access, step, _ = work
        words = (
            f"the host uses a page of {block.allocation.label} on which {step.name} "
            f"({step.caller()}) {access.verb}, and has not waited for that"
        )
        self._ordering.session.doubt(words, _SYNCHRONISE, caller)

    def _fault(self, work: _Unfinished, verb: str, address: int, caller: str) -> None:
        block, access, step, _ = work
        words = (
            f"race: the host {verb} byte {address - block.address} of {block.allocation.label}, "
            f"which {step.name} ({step.caller()}) {access.verb}, and has not waited for that"
        )
        self._ordering.session.fault("race", words, caller)
