"""Holds a launch to the views of each storage that it is given."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ptxscope.emulator.device import Array, untouched_zeros
from ptxscope.host.device.memory import CudaMemory, MemoryBlock

_MOST_TAKEN = 256


class View(NamedTuple):
    address: int
    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    @property
    def sizes(self) -> list[int]:
        """Its shape, with 1 along each axis that it is expanded on."""
        return [size if step else 1 for size, step in zip(self.shape, self.strides, strict=True)]

    @property
    def end(self) -> int:
        last = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return self.address + (last + 1) * self.element_bytes

    def holds(self, address: int) -> bool:
        """Whether an element lies there. Another view's may lie between its own."""
        rest = address - self.address
        for step, size in sorted(zip(self.strides, self.sizes, strict=True), reverse=True):
            if step and rest > 0:
                rest -= (
                    min(rest // (step * self.element_bytes), size - 1) * step * self.element_bytes
                )
        return 0 <= rest < self.element_bytes


class TakenViews:
    """The tensors whose addresses an extension has taken, since its kernels get only those.

    They count for the line of Python that called it. An address that it keeps for longer has no
    bounds but the storage's.
    """

    def __init__(self) -> None:
        self._caller = ""
        self._earlier: list[View] = []  # than the last launch
        self._latest: list[View] = []

    def add(self, views: Sequence[View], caller: str) -> None:
        if caller != self._caller:
            self._caller, self._earlier, self._latest = caller, [], []
        self._latest += views

    def given(self, memory: CudaMemory, parameters: bytes) -> tuple[View, ...]:
        """Returns the views that a launch is given.

        It leaves out each storage that has a pointer into it and into no view.
        """
        latest, known = self._latest, list(dict.fromkeys([*self._earlier, *self._latest]))
        self._earlier, self._latest = known[-_MOST_TAKEN:], []
        if not known:
            return ()
        found, unbounded = dict.fromkeys(latest), set()  # the latest may be passed in a table
        for word in np.frombuffer(parameters, np.uint64, len(parameters) // 8).tolist():
            holders = [
                each for each in known if each.address <= word < each.end and each.holds(word)
            ]
            found |= dict.fromkeys(holders)
            if not holders:
                unbounded.add(memory.holder(word))
        return tuple(each for each in found if memory.holder(each.address) not in unbounded)


@contextlib.contextmanager
def held_to(memory: CudaMemory, views: Iterable[View]) -> Iterator[None]:
    """Within the `with`, these views' storages are out of bounds outside the views.

    A write there is a fault. A read is one if its value counts, as for unwritten memory.
    """
    by_block: dict[MemoryBlock, list[View]] = {}
    for each in views:
        if block := memory.holder(each.address):
            by_block.setdefault(block, []).append(each)
    with contextlib.ExitStack() as stack:
        for block, own in by_block.items():
            if (viewed := _viewed_bytes(block, own)) is not None:
                stack.enter_context(memory.device.viewing(block.allocation, viewed))
        yield


def _viewed_bytes(block: MemoryBlock, views: Sequence[View]) -> Array | None:
    """Marks the bytes that are in a view with 1.

    Returns None if the storage's own bounds suffice.
    """
    if any(math.prod(each.sizes) * each.element_bytes >= block.size for each in views):
        return None
    if any(each.end > block.address + block.size for each in views):
        return None  # its storage has been shrunk, and the storage's own bounds hold
    viewed = untouched_zeros(block.size)
    for view in views:
        rest, unit = viewed[view.address - block.address :], view.element_bytes
        as_strided(rest, (*view.sizes, unit), (*(each * unit for each in view.strides), 1))[...] = 1
    return viewed
