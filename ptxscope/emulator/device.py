"""A device whose memory outlives its launches, and the modules that are loaded on it."""

import contextlib
import itertools
import mmap
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxscope.emulator import native
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

Array: TypeAlias = NDArray[Any]
# It is given the allocation's bytes and an offset, fills a stretch round that, and says which.
Filler: TypeAlias = Callable[[Array, int], range]

# Each allocation starts in the middle of a slot of its own, so an overrun lands in no other.
_SLOT_BITS = 40
_SLOTS = range(1 << 8, 1 << 18)  # above the host's own addresses, and below the device heap


@dataclass(eq=False)
class Allocation:
    name: str
    data: Array  # its bytes, which the host may read and write between launches
    dtype: np.dtype[Any] | None = None  # of its elements, if that is known
    rtol: float = 0  # within which two schedules' floats are the same result
    space: str = "global"  # "const" and "param" are read-only
    is_unwritten: bool = False  # at the start
    is_padded: bool = False  # it may hold structs, whose padding may stay unwritten
    filler: Filler | None = None  # for one that is filled on first touch
    lead: int = 0  # bytes at the start of `data` that only set its alignment, and are out of bounds
    address: int = 0
    is_poisoned: bool = False  # its bytes are unwritten while they hold the core's `kPoison`
    _filled: set[int] = field(default_factory=set)  # pages

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.space == "global" else f"{self.space} `{self.name}`"

    def fill_page(self, offset: int) -> int:
        """Fills the page at this offset if it is still empty, and returns the bytes filled."""
        if not self.filler or offset // native.PAGE_BYTES in self._filled:
            return 0
        filled = self.filler(self.data, offset)
        self._filled.update(
            range(filled.start // native.PAGE_BYTES, -(-filled.stop // native.PAGE_BYTES))
        )
        return len(filled)


def untouched_zeros(size: int) -> Array:
    """Returns zeros that take no memory until written.

    NumPy's own use huge pages, which one write brings in.
    """
    if size <= mmap.PAGESIZE * 256:
        return np.zeros(size, np.uint8)
    no_reserve = 0x4000  # Linux's MAP_NORESERVE, which Python names only from 3.13
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve)
    except OSError:
        raise MemoryError from None
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class Device:
    """A GPU's memory, for one thread at a time. Separate devices run side by side."""

    def __init__(self, skipped_slots: int = 0) -> None:
        """Devices that skip different numbers of slots give their allocations other addresses."""
        self.allocations: dict[int, Allocation] = {}  # by address
        self.heap_bytes = 8 << 20  # for device `malloc`; CUDA's default
        self.stack_bytes = 1 << 31  # of a thread; only a program sets a real limit
        self.filler_error: BaseException | None = None
        self._slots = itertools.islice(itertools.cycle(_SLOTS), skipped_slots, None)
        fill = weakref.WeakMethod(self._fill)
        filler = core_interface.c_type("Filler")(lambda address: fill()(address))  # type: ignore[misc]
        self.handle = native.CoreHandle("device", filler)

    def add(self, allocation: Allocation) -> Allocation:
        """Maps an allocation without copying it.

        One with no address is given one, aligned as CUDA's are.
        """
        size = allocation.data.size
        if not allocation.address:
            allocation.address = self.free_address(size)
        flags = {
            CORE.kReadOnly: allocation.space != "global" or not allocation.data.flags.writeable,
            CORE.kUndefined: allocation.is_unwritten,
            CORE.kLazy: allocation.filler is not None,
            CORE.kPadded: allocation.is_padded,
            CORE.kPoisoned: allocation.is_poisoned,
        }
        native.call(
            "device_map",
            self.handle,
            allocation.address,
            allocation.data.ctypes.data,
            size,
            allocation.lead,
            sum(flag for flag, holds in flags.items() if holds),
        )
        self.allocations[allocation.address] = allocation
        return allocation

    def free_address(self, size: int) -> int:
        for slot in itertools.islice(self._slots, len(_SLOTS)):
            if (address := (2 * slot + 1) << _SLOT_BITS - 1) not in self.allocations:
                for _ in range(size >> _SLOT_BITS - 1):
                    next(self._slots)
                return address
        raise MemoryError

    def set_padded(self, allocation: Allocation, is_padded: bool) -> None:
        if is_padded != allocation.is_padded:
            native.call("device_set_padded", self.handle, allocation.address, is_padded)
        allocation.is_padded = is_padded

    @contextlib.contextmanager
    def viewing(self, allocation: Allocation, viewed: Array) -> Iterator[None]:
        """Within the `with`, a byte that has a 0 in `viewed` is unwritten, and must stay so."""
        native.call("device_set_viewed", self.handle, allocation.address, viewed.ctypes.data)
        try:
            yield
        finally:
            native.call("device_set_viewed", self.handle, allocation.address, None)

    def remove(self, allocation: Allocation) -> None:
        native.call("device_unmap", self.handle, allocation.address)
        del self.allocations[allocation.address]

    def nearest(self, address: int) -> Allocation | None:
        """Returns the allocation that an address lies in, or most likely strayed from."""

        def distance(each: Allocation) -> int:
            return max(each.address - address, address - each.address - each.data.size + 1, 0)

        found = min(self.allocations.values(), key=distance, default=None)
        return found if found and distance(found) < 1 << _SLOT_BITS - 1 else None

    def unwritten_bits(self, address: int, size: int) -> Array:
        """Returns the mask of unwritten bits of each byte, for a range in one allocation."""
        bits = np.zeros(size, np.uint8)
        if size:
            native.call("device_read_undefined", self.handle, address, size, bits.ctypes.data)
        return bits

    def mark_written(self, address: int, size: int, unwritten: Array | None = None) -> None:
        """Records that the host wrote a range.

        A copy within the device passes its source's masks.
        """
        assert unwritten is None or unwritten.nbytes == size
        if size:
            bits = None if unwritten is None else np.ascontiguousarray(unwritten)
            start = None if bits is None else bits.ctypes.data
            native.call("device_write_undefined", self.handle, address, size, start)

    def _fill(self, address: int) -> int:
        try:
            allocation = self.nearest(address)
            assert allocation
            return allocation.fill_page(address - allocation.address)
        except BaseException as error:  # Ctrl-C too: nothing can be raised through the core
            self.filler_error = error
            return -1
