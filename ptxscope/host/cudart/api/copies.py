"""Copying and setting memory. Every range is checked before a byte moves."""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from ptxscope.host.cudart.api.devices import require_device
from ptxscope.host.cudart.arrays import CudaArray
from ptxscope.host.cudart.calls import CALLS, EntryPoint, Int, parameters_of
from ptxscope.host.cudart.structures import Copy3D, Extent, PitchedPointer
from ptxscope.host.device.errors import Error, RangeError, require
from ptxscope.host.device.memory import FIRST_DEVICE_ADDRESS, CudaMemory, MemoryBlock
from ptxscope.host.device.properties import MOST_PITCH
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime
from ptxscope.launch.spec import Triple

# `cudaMemcpyKind`
_HOST_TO_HOST, _HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE, INFERRED = range(5)
Maker = TypeVar("Maker", bound=Callable[..., QueuedWork])


def run_now(runtime: Runtime, work: QueuedWork) -> None:
    """Runs work in the default stream.

    The host waits for it, unless it touches only the device's memory.
    """
    if work.is_on_device:
        return runtime.enqueue(0, work)
    runtime.forbid_in_capture()
    runtime.wait_for_stream(0)  # so that nothing is copied after a crash
    runtime.enqueue(0, work)
    runtime.wait_for_stream(0)


def queued(name: str, ending: str = "") -> Callable[[Maker], Maker]:
    """Answers a call with the work that a function makes; and its `Async` form, given a stream."""

    def register(make: Maker) -> Maker:
        def in_stream(runtime: Runtime, *given: int) -> None:
            runtime.enqueue(given[-1], make(runtime, *given[:-1]))

        def at_once(runtime: Runtime, *given: int) -> None:
            run_now(runtime, make(runtime, *given))

        CALLS[name + ending] = EntryPoint(at_once, parameters_of(make))
        CALLS[f"{name}Async{ending}"] = EntryPoint(
            in_stream, (*parameters_of(make), ctypes.c_uint64)
        )
        return make

    return register


class CopyRegion(NamedTuple):
    """One side of a copy. Its pitches are the bytes from a row, and from a slice, to the next."""

    address: int
    row_pitch: int = 0
    slice_pitch: int = 0

    @classmethod
    def at(cls, pointer: PitchedPointer, position: Extent) -> "CopyRegion":
        slice_pitch = pointer.pitch * pointer.height
        offset = position.x + position.y * pointer.pitch + position.z * slice_pitch
        return cls(pointer.address + offset, pointer.pitch, slice_pitch)

    def span(self, extent: Triple) -> int:
        """Returns how many bytes lie from its first to its last."""
        width, height, depth = extent
        fits = height * depth == 1 or width <= self.row_pitch <= MOST_PITCH
        require(fits, Error.INVALID_PITCH_VALUE)
        return (depth - 1) * self.slice_pitch + (height - 1) * self.row_pitch + width

    def rows(self, extent: Triple) -> Iterator[int]:
        _, height, depth = extent
        for z in range(depth):
            yield from (
                self.address + z * self.slice_pitch + y * self.row_pitch for y in range(height)
            )


def _joined(extent: Triple, *regions: CopyRegion) -> Triple:
    """Makes the extent one long row, if no region has gaps."""
    size = math.prod(extent)
    return (size, 1, 1) if all(each.span(extent) == size for each in regions) else extent


def copy(
    memory: CudaMemory, target: CopyRegion, source: CopyRegion, extent: Triple, direction: int
) -> QueuedWork:
    require(_HOST_TO_HOST <= direction <= INFERRED, Error.INVALID_MEMCPY_DIRECTION)
    from_device = direction in (_DEVICE_TO_HOST, _DEVICE_TO_DEVICE)
    to_device = direction in (_HOST_TO_DEVICE, _DEVICE_TO_DEVICE)

    def run() -> None:
        if not all(extent):
            return
        total = math.prod(extent)
        origin = memory.claim(
            source.address, source.span(extent), total, "reads", from_device, source.rows(extent)
        )
        block = memory.claim(
            target.address, target.span(extent), total, "writes", to_device, target.rows(extent)
        )
        if origin is block and block:
            _check_overlap(memory, block, target, source, extent)
        own = target if origin else source
        is_registered = (origin or block) and memory.registered(own.address, own.span(extent))
        if not ((origin and block) or is_registered):
            # A copy to pageable memory waits. One from it may only be staged.
            memory.ordering.host_waits(memory.ordering.stream.clock, is_promised=not block)
        size, _, _ = rows = _joined(extent, target, source)
        if origin and origin.is_private and not (block and block.is_private):
            memory.read_back(origin, list(source.rows(rows)), size)
        for to, start in zip(target.rows(rows), source.rows(rows), strict=True):
            if block and not origin:
                memory.process.read_into(start, block.view(to, size))
                memory.mark_written(block, to, size)
            else:
                bits = memory.device.unwritten_bits(start, size) if block else None
                unwritten = bits if bits is not None and bits.any() else None
                if unwritten is not None and origin and not origin.is_private:
                    memory.doubt_copy(origin, int(np.count_nonzero(unwritten)))
                    unwritten = None
                memory.write(to, memory.read(start, size), unwritten)

    is_on_device = min(target.address, source.address) >= FIRST_DEVICE_ADDRESS
    return QueuedWork(NodeType.MEMCPY, run, is_on_device=is_on_device)


def _check_overlap(
    memory: CudaMemory, block: MemoryBlock, target: CopyRegion, source: CopyRegion, extent: Triple
) -> None:
    """Reports a copy onto its own source.

    A GPU copies many bytes at once, so the result is undefined unless nothing moves.
    """
    width, _, _ = rows = _joined(extent, target, source)
    starts = sorted((row, side) for side in {target, source} for row in side.rows(rows))
    if any(b - a < width and one != other for (a, one), (b, other) in itertools.pairwise(starts)):
        words = f"race: a copy within {block.allocation.label} writes bytes that it also reads"
        memory.ordering.session.fault("race", words, memory.ordering.caller())


@queued("cudaMemcpy3D")
def copy_3d(runtime: Runtime, parameters: int) -> QueuedWork:
    given = runtime.process.load(parameters, Copy3D)
    handles = given.source_array, given.target_array
    arrays = [runtime.find(each, CudaArray) if each else None for each in handles]
    # With an array on either side, the width is in texels.
    unit, *others = {each.texels.texel_bytes for each in arrays if each} or {1}
    require(not others)
    extent = given.extent.x * unit, given.extent.y, given.extent.z

    def side(array: CudaArray | None, pointer: PitchedPointer, at: Extent, verb: str) -> CopyRegion:
        require(not (array and pointer.address))
        if array:
            pointer, at = array.pointer_to((at.x * unit, at.y, at.z), extent, verb), Extent()
        return CopyRegion.at(pointer, at)

    source = side(arrays[0], given.source, given.source_position, "reads")
    target = side(arrays[1], given.target, given.target_position, "writes")
    return copy(runtime.memory, target, source, extent, given.direction)


def fill(memory: CudaMemory, target: CopyRegion, extent: Triple, element: bytes) -> QueuedWork:
    def run() -> None:
        if not all(extent):
            return
        memory.claim(
            target.address,
            target.span(extent),
            math.prod(extent),
            "writes",
            True,
            target.rows(extent),
        )
        size, _, _ = rows = _joined(extent, target)
        for row in target.rows(rows):
            memory.fill(row, size, element)

    return QueuedWork(NodeType.MEMSET, run, is_on_device=target.address >= FIRST_DEVICE_ADDRESS)


@queued("cudaMemcpy")
def copy_1d(runtime: Runtime, target: int, source: int, size: int, direction: Int) -> QueuedWork:
    return copy(runtime.memory, CopyRegion(target), CopyRegion(source), (size, 1, 1), direction)


@queued("cudaMemcpyPeer")
def copy_peer(
    runtime: Runtime, target: int, to: Int, source: int, origin: Int, size: int
) -> QueuedWork:
    require_device(to or origin)
    return copy_1d(runtime, target, source, size, _DEVICE_TO_DEVICE)


@queued("cudaMemcpy2D")
def copy_2d(
    runtime: Runtime, target: int, target_pitch: int, source: int, source_pitch: int,
    width: int, height: int, direction: Int,
) -> QueuedWork:  # fmt: skip
    regions = CopyRegion(target, target_pitch), CopyRegion(source, source_pitch)
    return copy(runtime.memory, *regions, (width, height, 1), direction)


def _in_variable(runtime: Runtime, symbol: int, offset: int, size: int, verb: str) -> int:
    variable = runtime.modules.variable(symbol)
    if offset + size > variable.data.size:
        raise RangeError.outside(verb, variable, offset, size)
    return variable.address + offset


@queued("cudaMemcpyToSymbol")
def copy_to_variable(
    runtime: Runtime, symbol: int, source: int, size: int, offset: int, direction: Int
) -> QueuedWork:
    require(direction not in (_HOST_TO_HOST, _DEVICE_TO_HOST), Error.INVALID_MEMCPY_DIRECTION)
    target = _in_variable(runtime, symbol, offset, size, "writes")
    return copy_1d(runtime, target, source, size, direction)


@queued("cudaMemcpyFromSymbol")
def copy_from_variable(
    runtime: Runtime, target: int, symbol: int, size: int, offset: int, direction: Int
) -> QueuedWork:
    require(direction not in (_HOST_TO_HOST, _HOST_TO_DEVICE), Error.INVALID_MEMCPY_DIRECTION)
    source = _in_variable(runtime, symbol, offset, size, "reads")
    return copy_1d(runtime, target, source, size, direction)


@queued("cudaMemset")
def set_1d(runtime: Runtime, target: int, value: Int, size: int) -> QueuedWork:
    return set_2d(runtime, target, size, value, size, 1)


@queued("cudaMemset2D")
def set_2d(
    runtime: Runtime, target: int, pitch: int, value: Int, width: int, height: int
) -> QueuedWork:
    pointer = PitchedPointer(target, pitch, width, height)
    return set_3d(runtime, pointer, value, Extent(width, height, 1))


@queued("cudaMemset3D")
def set_3d(runtime: Runtime, target: PitchedPointer, value: Int, extent: Extent) -> QueuedWork:
    sizes = extent.x, extent.y, extent.z
    return fill(runtime.memory, CopyRegion.at(target, Extent()), sizes, bytes([value % 256]))
