"""Reserved addresses, and the physical memory that is mapped into them.

Mappings that lie side by side and have been given access make one allocation, as a kernel sees it.
"""

from dataclasses import dataclass, field

from ptxscope.emulator.device import Allocation, Array, untouched_zeros
from ptxscope.host.contents import Content
from ptxscope.host.cudart.calls import call, lacking
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.memory import MemoryBlock, MemoryKind
from ptxscope.host.device.runtime import Runtime

_GRANULE = 2 << 20
_PROPERTIES_BYTES, _LOCATION_OFFSET, _ON_DEVICE = 32, 8, 1  # of `CUmemAllocationProp`
_ACCESS_BYTES, _FLAGS_OFFSET = 12, 8  # of `CUmemAccessDesc`
_READ_ONLY = 1  # a `CUmemAccess_flags`


@dataclass(eq=False)
class _Physical:
    size: int
    properties: bytes
    name: str
    content: Content | None = None  # while no kernel can reach it; None if nothing ever could
    handle: int = 0
    users: int = 1


@dataclass(eq=False)
class _Mapping:
    offset: int  # in its reservation
    physical: _Physical
    access: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.physical.size


@dataclass(eq=False)
class _Reservation:
    address: int
    data: Array
    mappings: list[_Mapping] = field(default_factory=list)
    blocks: list[MemoryBlock] = field(default_factory=list)


@call("cuMemGetAllocationGranularity")
def granularity(runtime: Runtime, result: int) -> None:
    runtime.process.store_words(result, _GRANULE)


@call("cuMemAddressReserve")
def reserve(runtime: Runtime, result: int, size: int) -> None:
    """Reserves addresses. The one that the program would like is only a hint, and is ignored."""
    require(size and size % _GRANULE == 0)
    address = runtime.memory.device.free_address(size)
    runtime.keep(_Reservation(address, untouched_zeros(size)), address)
    runtime.process.store_words(result, address)


@call("cuMemAddressFree")
def free(runtime: Runtime, address: int, size: int) -> None:
    reservation = _around(runtime, address, size)
    require(reservation.data.size == size and not reservation.mappings)
    runtime.destroy(address, _Reservation)


@call("cuMemCreate")
def create(runtime: Runtime, result: int, size: int, properties: int) -> None:
    require(size and size % _GRANULE == 0)
    require(runtime.memory.used + size <= runtime.memory.capacity, Error.MEMORY_ALLOCATION)
    if runtime.process.load_int(properties + _LOCATION_OFFSET) != _ON_DEVICE:
        raise lacking("cuMemCreate in the host's memory")
    given = runtime.process.read(properties, _PROPERTIES_BYTES)
    physical = _Physical(size, given, runtime.call_site())
    physical.handle = runtime.keep(physical)
    runtime.process.store_words(result, physical.handle)


@call("cuMemRelease")
def release(runtime: Runtime, handle: int) -> None:
    """Releases a handle. The memory lasts while it is mapped."""
    (physical := runtime.find(handle, _Physical)).users -= 1
    if not physical.users:
        runtime.destroy(handle, _Physical)


@call("cuMemRetainAllocationHandle")
def retain(runtime: Runtime, result: int, address: int) -> None:
    (physical := _mapping_at(runtime, address).physical).users += 1
    runtime.process.store_words(result, runtime.keep(physical, physical.handle))


@call("cuMemGetAllocationPropertiesFromHandle")
def properties_of(runtime: Runtime, result: int, handle: int) -> None:
    runtime.process.write(result, runtime.find(handle, _Physical).properties)


def _around(runtime: Runtime, address: int, size: int) -> _Reservation:
    for each in runtime.kept(_Reservation):
        if 0 <= address - each.address <= each.data.size - size:
            return each
    raise CudaError(Error.INVALID_VALUE)


def _overlapping(reservation: _Reservation, address: int, size: int) -> list[_Mapping]:
    start = address - reservation.address
    return [
        each for each in reservation.mappings if start < each.end and each.offset < start + size
    ]


def _mapping_at(runtime: Runtime, address: int) -> _Mapping:
    require(found := _overlapping(_around(runtime, address, 1), address, 1))
    return found[0]


@call("cuMemMap")
def map_range(runtime: Runtime, address: int, size: int, offset: int, handle: int) -> None:
    reservation, physical = _around(runtime, address, size), runtime.find(handle, _Physical)
    require(not (offset or address % _GRANULE or _overlapping(reservation, address, size)))
    require(size == physical.size, Error.NOT_SUPPORTED)
    reservation.mappings.append(_Mapping(address - reservation.address, physical))
    reservation.mappings.sort(key=lambda each: each.offset)


def _set_access(runtime: Runtime, address: int, size: int, access: int) -> list[_Mapping]:
    """Sets access to the mappings that exactly cover a range, and returns them."""
    memory, reservation = runtime.memory, _around(runtime, address, size)
    chosen = _overlapping(reservation, address, size)
    require(chosen and sum(each.physical.size for each in chosen) == size)
    for each in reservation.mappings:
        if each.access:
            bits = memory.device.unwritten_bits(
                reservation.address + each.offset, each.physical.size
            )
            data = reservation.data[each.offset : each.end]
            is_leaving = each in chosen and not access
            each.physical.content = Content(data.copy() if is_leaving else data, bits)
    for block in reservation.blocks:
        memory.release(block)
    for each in chosen:
        each.access = access
    _expose(runtime, reservation)
    return chosen


def _expose(runtime: Runtime, reservation: _Reservation) -> None:
    runs: list[list[_Mapping]] = []
    for each in (each for each in reservation.mappings if each.access):
        if runs and runs[-1][-1].end == each.offset:
            runs[-1].append(each)
        else:
            runs.append([each])
    reservation.blocks = []
    for run in runs:
        data, address = reservation.data[run[0].offset : run[-1].end], reservation.address
        allocation = Allocation(run[0].physical.name, data, is_unwritten=True, is_padded=True)
        allocation.address = address + run[0].offset
        reservation.blocks.append(block := MemoryBlock(allocation, MemoryKind.DEVICE))
        block.read_only = [
            range(each.offset - run[0].offset, each.end - run[0].offset)
            for each in run
            if each.access == _READ_ONLY
        ]
        runtime.memory.add(block)
        for each in run:
            if content := each.physical.content:
                runtime.memory.write(address + each.offset, content.data, content.unwritten)
                each.physical.content = None
    everywhere = (each for other in runtime.kept(_Reservation) for each in other.mappings)
    reachable = [each.physical for each in everywhere if each.access]
    if len(set(reachable)) < len(reachable):
        raise lacking("mapping of one allocation at two addresses at once")


@call("cuMemSetAccess")
def set_access(runtime: Runtime, address: int, size: int, descriptions: int, count: int) -> None:
    require(count)
    last = descriptions + (count - 1) * _ACCESS_BYTES
    _set_access(runtime, address, size, runtime.process.load_int(last + _FLAGS_OFFSET))


@call("cuMemGetAccess")
def access_of(runtime: Runtime, result: int, location: int, address: int) -> None:
    runtime.process.store_words(result, _mapping_at(runtime, address).access)


@call("cuMemUnmap")
def unmap(runtime: Runtime, address: int, size: int) -> None:
    runtime.ordering.host_waits()  # it may
    for each in _set_access(runtime, address, size, 0):
        _around(runtime, address, size).mappings.remove(each)
