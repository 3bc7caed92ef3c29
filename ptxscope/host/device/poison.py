"""Finds the unwritten bytes of pinned and managed memory, which the host writes unseen.

They start as a pattern that is a NaN in every float type, and are unwritten while they hold it.
"""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from ptxscope.emulator.device import Allocation, Array, Device

_PATTERN = 0x7FFD_7FE5
_MOST_BYTES = 64 << 20  # of one allocation, since a vast one takes no memory until it is written


def _words(allocation: Allocation) -> Array:
    return allocation.data[: min(allocation.data.size, _MOST_BYTES) & -4].view(np.uint32)


class Poison:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.holders: set[Allocation] = set()  # that may still have some

    def fill(self, allocation: Allocation) -> None:
        _words(allocation).fill(_PATTERN)
        self.holders.add(allocation)

    @contextlib.contextmanager
    def marked(self, allocations: Iterable[Allocation]) -> Iterator[None]:
        """Round a launch. Afterwards the host may write any of those bytes."""
        sizes = {}
        for each in self.holders.intersection(allocations):
            found = _words(each) == _PATTERN
            # One word alone among written ones is likelier to be data that matches by chance.
            if np.count_nonzero(found) > 1 or found[:1].any() or found[-1:].any():
                bits = (found * np.uint32(0xFFFF_FFFF)).view(np.uint8)
                self._device.mark_written(each.address, bits.size, bits)
                sizes[each.address] = bits.size
            else:
                self.holders.remove(each)
        try:
            yield
        finally:
            for address, size in sizes.items():
                self._device.mark_written(address, size)
