"""Finds the host using memory that it shares before it has waited for the device's work on it.

The pages of such work are protected in the process, whose client reports the first touch. A page
is protected only if the work takes in all of its bytes, so a correct program never meets one. The
work's bytes on other pages are copied instead, and must be unchanged at the next call.
"""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Allocation, Array
from ptxscope.host.device.memory import CudaMemory, MemoryBlock, MemoryKind
from ptxscope.host.device.ordering import BufferAccess, StreamStep

_OPEN, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0
_SHARED = MemoryKind.PINNED, MemoryKind.PINNED_TENSOR, MemoryKind.MANAGED, MemoryKind.REGISTERED


class _Pages(NamedTuple):
    protection: int
    start: int  # an address, as the end is
    end: int


class _Unfinished(NamedTuple):
    block: MemoryBlock
    access: BufferAccess
    step: StreamStep

    @property
    def pages(self) -> _Pages:
        """Those that it covers whole. In the arena, a block has its last page to itself."""
        start, end = self.block.address + self.access.start, self.block.address + self.access.end
        if self.access.end == self.block.size and self.block.kind != MemoryKind.REGISTERED:
            end += -end % mmap.PAGESIZE
        protection = mmap.PROT_READ if self.access.verb == "reads" else _CLOSED
        return _Pages(protection, start + -start % mmap.PAGESIZE, end & -mmap.PAGESIZE)

    @property
    def ends(self) -> list[range]:
        """Its addresses outside those pages."""
        start, end = self.block.address + self.access.start, self.block.address + self.access.end
        _, first, last = self.pages
        ends = [range(start, first), range(last, end)] if first < last else [range(start, end)]
        return [each for each in ends if each]


class HostGuard:
    def __init__(self, memory: CudaMemory) -> None:
        self._memory, self._ordering = memory, memory.ordering
        self._in_use: dict[Allocation, list[_Unfinished]] = {}
        self._protected: dict[Allocation, set[_Pages]] = {}
        self._copies: dict[range, tuple[Array, _Unfinished]] = {}
        self._lifts = 0

    def lift(self, change: int) -> None:
        """1 before PyTorch's backend copies pinned memory on the device's behalf, and -1 after."""
        self._lifts += change

    def update(self) -> None:
        """Before the host's own code runs again."""
        for allocation in {*self._in_use, *self._ordering.touched}:
            self._in_use[allocation] = unfinished = list(self._unfinished(allocation))
            guarded = [] if self._lifts else unfinished
            for end, work in {end: each for each in guarded for end in each.ends}.items():
                self._copies[end] = self._read(end), work
            pages = {each.pages for each in guarded}
            self._protect(allocation, {each for each in pages if each.start < each.end})
            if not unfinished:
                del self._in_use[allocation]
        self._ordering.touched.clear()

    def suspend(self) -> None:
        """Once the host's own code has run. Our copies of registered memory need its pages."""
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
        for access, step in self._ordering.unfinished(allocation):
            if access.size == access.end - access.start:
                yield _Unfinished(block, access, step)

    def report(self, address: int, caller: str) -> None:
        """The host has touched a protected page. It goes on as if it had waited."""
        if not (block := self._memory.holder(address)):
            return
        unfinished = self._unfinished(block.allocation)
        if not (found := [e for e in unfinished if e.pages.start <= address < e.pages.end]):
            return
        first = min(found, key=lambda each: each.pages.protection)
        self._fault(first, "writes" if first.access.verb == "reads" else "uses", address, caller)
        for each in found:
            self._ordering.host_waits({each.step.stream: each.step.number})

    def _fault(self, work: _Unfinished, verb: str, address: int, caller: str) -> None:
        block, access, step = work
        words = (
            f"race: the host {verb} byte {address - block.address} of {block.allocation.label}, "
            f"which {step.name} ({step.caller()}) {access.verb}, and has not waited for that"
        )
        self._ordering.session.fault("race", words, caller)
