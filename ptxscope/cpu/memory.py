"""One address space for every kind of memory, with a wide gap round each variable.

Shared variables lie below 2**32 and all else above it, so a generic address needs no conversion,
and an access out of bounds always lands in a gap.
"""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxscope.cpu.formats import UNSIGNED, Array
from ptxscope.cpu.ordering import Ordering
from ptxscope.cpu.races import Shadow
from ptxscope.cpu.stops import CannotRun, Fault
from ptxscope.cpu.threads import Threads

_SHARED_SHIFT, _OTHER_SHIFT = 22, 40
_BYTES_PER_BYTE = {"global": 14, "shared": 12}  # with the records of poison, use and races
_PAD = 32


@dataclass(eq=False)
class Region:
    """A buffer or variable. Shared ones have a copy for each block, local ones for each thread."""

    name: str
    space: str
    size: int
    base: int
    data: Array
    poison: Array | None  # a set bit is one that nothing has written
    element: int = 1
    cell: int = 0  # the bytes that races and use are tracked in; 0 before the first access
    shadow: Shadow | None = None
    touched: dict[str, Array] = field(default_factory=dict)  # "read" or "written" -> site by cell
    was_stored: bool = False
    is_sparse: bool = False  # zeros that take no memory until they are written
    spoiled: list[tuple[Array, Array, int]] = field(default_factory=list)  # bytes, threads, site

    @property
    def stride(self) -> int:
        return -(-max(self.size, 1) // _PAD) * _PAD

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.space == "global" else f"{self.space} `{self.name}`"


@dataclass
class Part:
    """The threads of an access that fall in one region."""

    region: Region
    at: Array | slice  # their positions in the access
    threads: Array
    offsets: Array  # into `region.data`, in bytes


class Memory:
    def __init__(self, order: Ordering, budget: int, check_races: bool) -> None:
        self.order, self.budget, self.check_races = order, budget, check_races
        self.regions: dict[int, Region] = {}  # by the start of their slot of addresses
        self.used = 0
        self.costs = _BYTES_PER_BYTE if check_races else {}
        self.replicated: frozenset[str] = frozenset()  # where only a block's first load counts
        self.slots = {"shared": 0, "other": 0}

    def begin(self, threads: Threads) -> None:
        """Drops the last batch's shared and local memory."""
        self.threads = threads
        self.regions = {k: r for k, r in self.regions.items() if r.space not in ("shared", "local")}
        dense = (each for each in self.regions.values() if not each.is_sparse)
        self.used = sum(each.data.size * self.costs.get(each.space, 2) for each in dense)
        self.slots["shared"] = 0

    def reserve(self, size: int, space: str) -> None:
        self.used += size * self.costs.get(space, 2)
        if self.used > self.budget:
            raise CannotRun(
                f"it needs more than {self.budget >> 20} MB; "
                "use a smaller shape, or raise --max-memory"
            )

    def allocate(
        self, name: str, space: str, size: int, element: int = 1, is_sparse: bool = False
    ) -> Region:
        """Its content starts unwritten, unless it is sparse."""
        copies = 1
        if space in ("shared", "local"):
            copies = len(self.threads.blocks) if space == "shared" else self.threads.count
        kind, shift = ("shared", _SHARED_SHIFT) if space == "shared" else ("other", _OTHER_SHIFT)
        self.slots[kind] += 1
        if space == "shared" and (self.slots[kind] >> 32 - shift - 1 or size >> shift - 1):
            raise CannotRun("it has too many shared variables")
        start = self.slots[kind] << shift
        region = Region(name, space, size, start + (1 << shift - 1), np.empty(0), None, element)
        if is_sparse:
            region.data = _sparse_zeros(region.stride, np.uint8)
            region.is_sparse = True
        else:
            self.reserve(copies * region.stride, space)
            region.data = np.zeros(copies * region.stride, np.uint8)
            region.poison = np.full(copies * region.stride, 0xFF, np.uint8)
        self.regions[start] = region
        return region

    def region_at(self, address: int) -> Region | None:
        return self.regions.get(_slot(address))

    def space_at(self, address: int) -> str | None:
        return region.space if (region := self.region_at(address)) else None

    def locate(
        self, addresses: Array, threads: Array, size: int, space: str | None, verb: str
    ) -> Iterator[Part]:
        """Checks bounds, alignment and memory space. `space` is None for a generic address."""
        addresses = addresses.astype(np.int64, copy=False)
        low, high = int(addresses.min()), int(addresses.max())
        groups: list[tuple[Array | slice, int]] = [(slice(None), _slot(low))]
        if _slot(low) != _slot(high):
            slots = np.where(
                addresses >> 32 == 0,
                _slot_of(addresses, _SHARED_SHIFT),
                _slot_of(addresses, _OTHER_SHIFT),
            )
            groups = [(np.flatnonzero(slots == slot), int(slot)) for slot in np.unique(slots)]
        for at, slot in groups:
            own = addresses[at]
            who = threads[at]
            region = self.regions.get(slot)
            if region is None:
                place = f"address {int(own[0]) % 2**64:#x}, in no buffer"
                raise Fault(f"out of bounds: {{thread}} {verb} {place}", who[0])
            if space and space != region.space and (space, region.space) != ("param", "local"):
                raise Fault(
                    f"{{thread}} {verb} {region.label} as if it were {space} memory", who[0]
                )
            offsets = own - region.base
            if len(groups) > 1 or low < region.base or high + size > region.base + region.size:
                _check_bounds(region, offsets, who, size, verb)
            if int(np.bitwise_or.reduce(offsets)) & size - 1:
                first = np.argmax(offsets & size - 1 != 0)
                place = f"{size} bytes at byte {offsets[first]} of {region.label}"
                raise Fault(f"misaligned: {{thread}} {verb} {place}", who[first])
            if region.space in ("shared", "local"):
                offsets += (
                    self.threads.block[who] if region.space == "shared" else who
                ) * region.stride
            yield Part(region, at, who, offsets)

    def track(
        self, part: Part, size: int, uses: tuple[str, ...], site: int
    ) -> tuple[Array, Array] | None:
        """Notes the use of global memory. Gives each cell and its thread, where races matter."""
        region = part.region
        if region.space not in ("global", "shared"):
            return None
        if not region.cell:
            region.cell = min(size, 4)
            if self.check_races:
                cells = region.data.size // region.cell
                region.shadow = Shadow(region.label, cells, self.order, region.space == "shared")
        elif size < region.cell:
            factor, region.cell = region.cell // size, size
            region.touched = {
                use: np.repeat(sites, factor) for use, sites in region.touched.items()
            }
            if region.shadow:
                region.shadow.split(factor)
        cells = part.offsets >> region.cell.bit_length() - 1
        threads = part.threads
        if (count := size // region.cell) > 1:
            cells = (cells[:, None] + np.arange(count)).ravel()
            threads = np.repeat(threads, count)
        for use in uses if region.space == "global" else ():
            if use not in region.touched:
                zeros = _sparse_zeros if region.is_sparse else np.zeros
                region.touched[use] = zeros(region.data.size // region.cell, np.int32)
            region.touched[use][cells] = site + 1
        return (cells, threads) if region.shadow else None


def _sparse_zeros(count: int, dtype: type[np.integer]) -> Array:
    """NumPy's own zeros use huge pages, which a few scattered writes would all bring in."""
    try:
        pages = mmap.mmap(-1, count * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    return np.frombuffer(pages, dtype)


def cells_of(array: Array, size: int) -> Array:
    return array.view(UNSIGNED[size])


def _slot(address: int) -> int:
    shift = _SHARED_SHIFT if address >> 32 == 0 else _OTHER_SHIFT
    return address >> shift << shift


def _slot_of(addresses: Array, shift: int) -> Array:
    return addresses >> shift << shift


def _check_bounds(region: Region, offsets: Array, threads: Array, size: int, verb: str) -> None:
    if (outside := (offsets < 0) | (offsets + size > region.size)).any():
        first = np.argmax(outside)
        offset, unit = int(offsets[first]), region.element
        index = (max(offset, region.size) if offset >= 0 else offset) // unit
        word = "element" if unit > 1 else "byte"
        place = f"{word} {index} of {region.label}, which has {region.size // unit}"
        raise Fault(f"out of bounds: {{thread}} {verb} {place}", threads[first])
