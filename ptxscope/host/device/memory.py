"""A process's CUDA memory: what is allocated, of which kind, and which ranges lie within it."""

import bisect
import contextlib
import enum
import mmap
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ptxscope.emulator.device import Allocation, Array, untouched_zeros
from ptxscope.errors import PtxscopeError
from ptxscope.host.contents import Content
from ptxscope.host.device import poison, ranges
from ptxscope.host.device.accesses import BufferAccess
from ptxscope.host.device.errors import CudaError, Error, RangeError, require
from ptxscope.host.device.host_arrays import HostArrays
from ptxscope.host.device.ordering import Ordering
from ptxscope.host.device.process import MOST_ARENA_BYTES, RAISE_LIMITS, CudaProcess
from ptxscope.host.launches import HostRead, program_device
from ptxscope.host.session import Doubt

FIRST_DEVICE_ADDRESS = 1 << 48  # so a host that follows a device pointer crashes, as with a GPU
_GAP = 1 << 20  # between two blocks of the arena, so that an overrun lands in neither
_WIDE_GAPS = 2048  # places for tensors that get the widest gaps


class MemoryKind(enum.Enum):
    DEVICE = "device"
    PINNED = "pinned"  # in the arena
    MANAGED = "managed"  # in the arena
    REGISTERED = "registered"  # the process's own; kernels use a copy of it
    VARIABLE = "variable"  # a module's
    TENSOR = "tensor"  # in the arena, where only PyTorch's backend touches it, and says so
    PINNED_TENSOR = "pinned tensor"  # in the arena
    RESERVED = "reserved"  # in the arena, for tensors, and free for now


_ON_DEVICE = (MemoryKind.DEVICE, MemoryKind.TENSOR)


@dataclass(eq=False)
class MemoryBlock:
    allocation: Allocation
    kind: MemoryKind
    flags: int = 0
    last_fill: tuple[int, int, bytes] | None = None  # if nothing has written it since
    context: int = 0  # that it ends with, if any
    read_only: Sequence[range] = ()  # offsets
    own_pages: Array | None = None  # of registered memory: those that are safe to protect

    @property
    def address(self) -> int:
        return self.allocation.address

    @property
    def size(self) -> int:
        return int(self.allocation.data.size)

    @property
    def is_private(self) -> bool:
        """Whether the host can reach it only through calls."""
        return self.address >= FIRST_DEVICE_ADDRESS or self.kind == MemoryKind.TENSOR

    def view(self, address: int, size: int) -> Array:
        return self.allocation.data[address - self.address :][:size]


class CudaMemory:
    def __init__(self, process: CudaProcess, capacity: int, ordering: Ordering) -> None:
        self.process, self.capacity, self.ordering = process, capacity, ordering
        self.device = program_device()
        self._arrays = HostArrays(process)
        self.used = 0  # of the capacity
        self._registered: list[MemoryBlock] = []
        self._blocks: list[MemoryBlock] = []  # by address
        self._starts: dict[int, MemoryBlock] = {}
        self._arena_cursor = process.blocks.start
        self._writes: weakref.WeakKeyDictionary[Allocation, int] = weakref.WeakKeyDictionary()
        self._launches = 0  # rises with each that writes
        self._digests = weakref.WeakKeyDictionary[Allocation, tuple[object, str]]()

    def allocate(self, kind: MemoryKind, size: int, name: str, flags: int = 0) -> MemoryBlock:
        if kind == MemoryKind.DEVICE:
            require(self.used + size <= self.capacity, Error.MEMORY_ALLOCATION)
            allocation = Allocation(name, untouched_zeros(size), is_unwritten=True)
        else:
            allocation = self.in_arena(self._arena_address(size, _GAP), size, name)
        allocation.is_padded = True  # until a kernel's parameter says that it holds plain numbers
        return self.add(MemoryBlock(allocation, kind, flags))

    def in_arena(self, address: int, size: int, name: str) -> Allocation:
        data = self.process.arena[address - self.process.arena_address :][:size]
        return Allocation(name, data, address=address)

    def reserve(self, size: int) -> int:
        """A place for tensors. The gaps round it narrow as places grow many, so that all fit."""
        gap = _whole_pages(self.process.arena.size // 8 // max(len(self._blocks), _WIDE_GAPS))
        address = self._arena_address(size, gap)
        self.replace(MemoryBlock(self.in_arena(address, size, ""), MemoryKind.RESERVED))
        return address

    def replace(self, block: MemoryBlock) -> MemoryBlock:
        """Adds a block in place of any that starts at its address, and leaves the bytes."""
        if earlier := self.starting_at(block.address):
            self._remove(earlier)
        return self.add(block)

    def register(self, address: int, size: int, name: str, flags: int) -> None:
        before = self._before(address + size - 1)
        overlaps = before and before.address + before.size > address
        require(not overlaps, Error.HOST_MEMORY_ALREADY_REGISTERED)
        allocation = Allocation(name, untouched_zeros(size), address=address, is_padded=True)
        own = self._arrays.own_pages(address, size)
        self.add(MemoryBlock(allocation, MemoryKind.REGISTERED, flags, own_pages=own))

    def add(self, block: MemoryBlock) -> MemoryBlock:
        if block.kind in (MemoryKind.PINNED, MemoryKind.MANAGED):
            poison.fill(block.allocation)
        if block.kind != MemoryKind.RESERVED:
            self.device.add(block.allocation)
        self._count_write(block)  # a graph's block comes back unwritten
        bisect.insort(self._blocks, block, key=_address)
        self._starts[block.address] = block
        if block.kind in _ON_DEVICE:
            self.used += block.size
        elif block.kind == MemoryKind.REGISTERED:
            self._registered.append(block)
        return block

    def _remove(self, block: MemoryBlock) -> None:
        if block.kind != MemoryKind.RESERVED:
            self.device.remove(block.allocation)
        del self._blocks[bisect.bisect_left(self._blocks, block.address, key=_address)]
        self._starts.pop(block.address, None)
        if block.kind in _ON_DEVICE:
            self.used -= block.size
        elif block.kind == MemoryKind.REGISTERED:
            self._registered.remove(block)

    def release(self, block: MemoryBlock) -> None:
        self._remove(block)
        if (offset := block.address - self.process.arena_address) in self.process.blocks:
            self.process.discard(offset, block.size)

    def release_all(self, context: int | None = None) -> None:
        for block in self._blocks[::-1]:
            if context in (None, block.context):
                self.release(block)

    def _arena_address(self, size: int, gap: int) -> int:
        """Finds the first room after the last that was given, so freed memory is reused late."""
        base, room = self.process.arena_address, self.process.arena.size
        for start in (self._arena_cursor, self.process.blocks.start):
            while (end := start + gap + size + gap) <= room:
                last = self._before(base + end)
                if not last or (taken := last.address + last.size - base) <= start:
                    self._arena_cursor = _whole_pages(start + gap + size)
                    return base + start + gap
                start = _whole_pages(taken)
        if room < MOST_ARENA_BYTES and size < MOST_ARENA_BYTES:  # a GPU's host might have had it
            raise PtxscopeError(
                f"the program's tensors, pinned and managed memory pass {room >> 20:,} MB; "
                + RAISE_LIMITS
            )
        raise CudaError(Error.MEMORY_ALLOCATION)

    def _before(self, address: int) -> MemoryBlock | None:
        place = bisect.bisect_right(self._blocks, address, key=_address)
        return self._blocks[place - 1] if place else None

    def starting_at(self, address: int) -> MemoryBlock | None:
        return self._starts.get(address)

    def holder(self, address: int) -> MemoryBlock | None:
        """Returns the allocated or registered block that holds an address."""
        block = self._starts.get(address) or self._before(address)
        if not block or block.kind is MemoryKind.RESERVED:
            return None
        allocation = block.allocation
        return block if address < allocation.address + allocation.data.size else None

    def nearest(self, address: int) -> MemoryBlock | None:
        """Returns the block that an address lies in or strayed from; None for host memory."""
        if block := self.holder(address):
            return block
        if self._is_ours(address) and (allocation := self.device.nearest(address)):
            return self.holder(allocation.address) or MemoryBlock(allocation, MemoryKind.VARIABLE)
        return None

    def _is_ours(self, address: int) -> bool:
        is_in_arena = int(address) - self.process.arena_address in self.process.blocks
        return is_in_arena or address >= FIRST_DEVICE_ADDRESS

    def checked(
        self, address: int, size: int, verb: str, on_device: bool = False
    ) -> MemoryBlock | None:
        """The block that holds all of a range; None if the bytes are the process's own."""
        block = self.nearest(address)
        if block and block.kind == MemoryKind.REGISTERED:
            return None
        if block and 0 <= (offset := address - block.address) <= block.size - size:
            return block
        if block and (
            block.kind == MemoryKind.DEVICE or -_GAP // 2 < offset < block.size + _GAP // 2
        ):
            raise RangeError.outside(verb, block.allocation, offset, size)
        if self._is_ours(address):
            raise RangeError(f"{verb} {size} bytes of memory that was freed, or never allocated")
        if on_device:
            raise RangeError(f"{verb} {size} bytes at a pointer that is not the device's")
        return None

    def claim(
        self,
        address: int,
        span: int,
        size: int,
        verb: str,
        on_device: bool,
        rows: Iterable[int] = (),
    ) -> MemoryBlock | None:
        """Checks a span as `checked` does, and records that queued work uses `size` bytes of it.

        If it has gaps, `rows` are the addresses of its stretches, which are of one length.
        """
        if not (block := self.checked(address, span, verb, on_device)):
            self._arrays.check(address, span, verb)
        if holder := block or self.registered(address, span):
            start = address - holder.address
            access = BufferAccess(start, start + span, size, verb)
            if size < span and (starts := np.fromiter(rows, np.int64) - holder.address).size:
                access = BufferAccess.of(
                    ranges.covering(starts, starts + size // starts.size), verb
                )
            self.touch(holder.allocation, access)
            if holder.read_only and verb == "writes":
                self._check_writable(holder, access)
        return block

    def touch(self, allocation: Allocation, access: BufferAccess) -> None:
        """Records an access by the current step."""
        self.ordering.touch(allocation, access)
        if self.ordering.session.observer and poison.may_hide(allocation, access):
            words = (
                f"zeros are read past the first {poison.MOST_BYTES >> 20} MB of "
                f"{allocation.label}, where they cannot be told from unwritten memory"
            )
            remedy, caller = "run it at a smaller size", self.ordering.caller()
            self.ordering.session.doubt(Doubt(words, remedy, caller, (), words, "not-run"))

    def doubt_copy(self, origin: MemoryBlock, unwritten: int) -> None:
        """Records a copy of the host's unwritten bytes. It is no fault, as they may be padding."""
        words = f"unwritten bytes of {origin.allocation.label} are copied"
        remedy, caller = "write them first", self.ordering.caller()
        self.ordering.session.doubt(Doubt(words, remedy, caller, unwritten, kind="unwritten-read"))

    def _check_writable(self, block: MemoryBlock, access: BufferAccess) -> None:
        session, words = self.ordering.session, f"the read-only part of {block.allocation.label}"
        for each in block.read_only:
            closed = BufferAccess(each.start, each.stop, len(each), "reads")
            if access.conflicts_with(closed):
                message = f"out of bounds: a write to {words}"
                session.fault("out-of-bounds", message, self.ordering.caller())
            elif access.may_conflict_with(closed):
                remedy = "map that part at an address of its own"
                session.doubt(Doubt(f"a write may reach {words}", remedy, self.ordering.caller()))

    def registered(self, address: int, size: int) -> MemoryBlock | None:
        """The registered block that holds all of a range."""
        block = self.holder(address)
        if block and block.kind == MemoryKind.REGISTERED:
            return block if address + size <= block.address + block.size else None
        return None

    def sharing_registered(self) -> contextlib.AbstractContextManager[None]:
        """Copies registered memory in for a launch, and back after it.

        Only the bytes that it changed go back, since other threads may write too.
        """
        return self._sharing() if self._registered else contextlib.nullcontext()

    @contextlib.contextmanager
    def _sharing(self) -> Iterator[None]:
        for block in self._registered:
            self.process.read_into(block.address, block.allocation.data)
        before = [block.allocation.data.copy() for block in self._registered]
        yield
        for block, old in zip(self._registered, before, strict=True):
            new = block.allocation.data
            if (changed := new != old).any():
                self.process.read_into(block.address, old)
                self.process.write(block.address, np.where(changed, new, old))

    def read(self, address: int, size: int) -> Array:
        """Reads a range, as a view if the bytes are in this process already."""
        if block := self.checked(address, size, "reads"):
            return block.view(address, size)
        self.process.read_into(address, data := np.empty(size, np.uint8))
        return data

    def read_back(self, block: MemoryBlock, rows: Sequence[int], size: int) -> None:
        """Tells any observer that these rows, each of `size` bytes, go to the host."""
        if not (observer := self.ordering.session.observer):
            return
        allocation, state = block.allocation, (self._writes.get(block.allocation), self._launches)
        if self._digests.get(allocation, (None, ""))[0] != state:
            self._digests[allocation] = state, Content.of(self.device, allocation).digest()
        data = np.concatenate([block.view(row, size) for row in rows])
        bits = np.concatenate([self.device.unwritten_bits(row, size) for row in rows])
        read = HostRead(
            allocation.name,
            Content(data, bits if bits.any() else None),
            source=self._digests[allocation][1],
            start=rows[0] - block.address,
            dtype=allocation.dtype.name if allocation.dtype else None,
            caller=self.ordering.caller(),
            test=self.process.test,
        )
        observer.read_back(read)

    def write(self, address: int, data: Array, unwritten: Array | None = None) -> None:
        if block := self.checked(address, data.size, "writes"):
            block.view(address, data.size)[:] = data
            self.mark_written(block, address, data.size, unwritten)
        else:
            self.process.write(address, data)

    def mark_written(
        self, block: MemoryBlock, address: int, size: int, unwritten: Array | None = None
    ) -> None:
        """Records a write. Call it after each write to a block's view."""
        self.device.mark_written(address, size, unwritten if block.is_private else None)
        self._count_write(block)

    def _count_write(self, block: MemoryBlock) -> None:
        block.last_fill = None
        self._writes[block.allocation] = self._writes.get(block.allocation, 0) + 1

    def fill(self, address: int, size: int, element: bytes) -> None:
        """Fills a range.

        A repeat is free, since timing loops flush the cache by filling a large buffer again and
        again.
        """
        if not (block := self.checked(address, size, "writes")):
            self.process.write(address, element * (size // len(element)))
        elif block.last_fill != (address, size, element):
            kind = f"u{len(element)}"
            block.view(address, size).view(kind).fill(np.frombuffer(element, kind)[0])
            self.mark_written(block, address, size)
            block.last_fill = (address, size, element) if block.is_private else None

    def kernel_wrote(self, allocation: Allocation, access: BufferAccess) -> None:
        self._launches += 1
        if block := self.holder(allocation.address):
            block.last_fill = None
            if block.read_only:
                self._check_writable(block, access)

    def host_writes(self, allocation: Allocation) -> int | None:
        """Counts the host's writes to an allocation; None if it may write there unseen."""
        block = self.holder(allocation.address)
        return None if block and not block.is_private else self._writes.get(allocation, 0)


def _address(block: MemoryBlock) -> int:
    return block.address


def _whole_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE
