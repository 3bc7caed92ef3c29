"""Finds the host using pinned or managed memory before it has waited for the device's work on it.

The pages of such work are protected in the process, whose client reports the first touch. A page
is protected only if the work takes in all of its bytes, so a correct program never meets one.
"""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

from ptxscope.emulator.device import Allocation
from ptxscope.host.device.memory import CudaMemory, MemoryKind
from ptxscope.host.device.ordering import BufferAccess, StreamStep

_GUARDED = MemoryKind.PINNED, MemoryKind.PINNED_TENSOR, MemoryKind.MANAGED
_OPEN, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0


class _Pages(NamedTuple):
    protection: int
    start: int  # in their allocation
    end: int


class HostGuard:
    def __init__(self, memory: CudaMemory) -> None:
        self._memory, self._ordering = memory, memory.ordering
        self._protected: dict[Allocation, set[_Pages]] = {}
        self._lifts = 0

    def lift(self, change: int) -> None:
        """1 before PyTorch's backend copies pinned memory on the device's behalf, and -1 after."""
        self._lifts += change
        self._ordering.touched.update(self._protected)

    def update(self) -> None:
        """Before the host's own code runs again."""
        protect = self._memory.process.protect
        for allocation in {*self._protected, *self._ordering.touched}:
            old = self._protected.pop(allocation, set())
            new = {pages for pages, _, _ in self._unfinished(allocation) if not self._lifts}
            if new:
                self._protected[allocation] = new
            if new == old:
                continue
            if old:
                protect(allocation.address, allocation.data.size, _OPEN)
            for protection, start, end in sorted(new, reverse=True):  # the strictest last
                protect(allocation.address + start, end - start, protection)
        if not self._lifts:
            self._ordering.touched.clear()

    def _unfinished(
        self, allocation: Allocation
    ) -> Iterator[tuple[_Pages, BufferAccess, StreamStep]]:
        block = self._memory.holder(allocation.address)
        if not (block and block.allocation is allocation and block.kind in _GUARDED):
            return
        for access, step in self._ordering.unfinished(allocation):
            start = access.start + -access.start % mmap.PAGESIZE
            end = access.end if access.end == block.size else access.end & -mmap.PAGESIZE
            if start < end and access.size == access.end - access.start:
                protection = mmap.PROT_READ if access.verb == "reads" else _CLOSED
                yield _Pages(protection, start, end), access, step

    def report(self, address: int, caller: str) -> None:
        """The host has touched a protected page. It goes on as if it had waited."""
        if not (block := self._memory.holder(address)):
            return
        offset, unfinished = address - block.address, self._unfinished(block.allocation)
        if not (found := [each for each in unfinished if each[0].start <= offset < each[0].end]):
            return
        _, access, step = min(found, key=lambda each: each[0].protection)
        verb = "writes" if access.verb == "reads" else "uses"
        words = (
            f"race: the host {verb} byte {offset} of {block.allocation.label}, which {step.name} "
            f"({step.caller()}) {access.verb}, and has not waited for that"
        )
        self._ordering.session.fault("race", words, caller)
        for _, _, each in found:
            self._ordering.host_waits({each.stream: each.number})
