"""What an allocation holds at one moment: its bytes, and which of them were never written."""

import hashlib
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Allocation, Array, Device


class Content(NamedTuple):
    data: Array
    unwritten: Array | None  # a mask of bits for each byte; None if all are written

    @classmethod
    def of(cls, device: Device, allocation: Allocation) -> "Content":
        """Takes an allocation's content, which shares its bytes until it is copied."""
        bits = device.unwritten_bits(allocation.address, allocation.data.size)
        return cls(allocation.data, bits if np.count_nonzero(bits) else None)

    @property
    def nbytes(self) -> int:
        return self.data.size * (1 if self.unwritten is None else 2)

    def copy(self) -> "Content":
        return self._replace(data=self.data.copy())

    def digest(self) -> str:
        found = hashlib.sha256(self.data)
        if self.unwritten is not None:
            found.update(self.unwritten)
        return f"{self.data.size:x}-{found.hexdigest()[:32]}"

    def restore(self, device: Device, allocation: Allocation) -> None:
        allocation.data[:] = self.data
        device.mark_written(allocation.address, self.data.size, self.unwritten)
