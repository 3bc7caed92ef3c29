"""Copying and setting memory."""

from ctypes import Structure, c_int, c_uint64

from ptxscope.host.cudart.api import copies
from ptxscope.host.cudart.api.copies import CopyRegion, queued
from ptxscope.host.cudart.arrays import CudaArray
from ptxscope.host.cudart.calls import CALLS, Unsigned, alike
from ptxscope.host.cudart.structures import Extent, PitchedPointer
from ptxscope.host.device.errors import require
from ptxscope.host.device.queues import QueuedWork
from ptxscope.host.device.runtime import Runtime
from ptxscope.launch.spec import Triple

_HOST, _DEVICE, _ARRAY, _UNIFIED = range(1, 5)  # `CUmemorytype`
_TO_DEVICE, _FROM_DEVICE = 1, 2  # the bits of a `cudaMemcpyKind`


def _words(names: str) -> list[tuple[str, type]]:
    return [(name, c_uint64) for name in names.split()]


class _Side2D(Structure):
    _fields_ = (*_words("x y"), ("type", c_int), *_words("host device array pitch"))
    z = height = 0


class _Side3D(Structure):
    _fields_ = (
        *_words("x y z level"),
        ("type", c_int),
        *_words("host device array _ pitch height"),
    )


class _Copy2D(Structure):
    _fields_ = (("source", _Side2D), ("target", _Side2D), *_words("width height"))
    depth = 1


class _Copy3D(Structure):
    _fields_ = (("source", _Side3D), ("target", _Side3D), *_words("width height depth"))


def _region(runtime: Runtime, side: _Side2D | _Side3D, extent: Triple, verb: str) -> CopyRegion:
    require(_HOST <= side.type <= _UNIFIED)
    if side.type == _ARRAY:
        array = runtime.find(side.array, CudaArray)
        return CopyRegion.at(array.pointer_to((side.x, side.y, side.z), extent, verb), Extent())
    address = side.host if side.type == _HOST else side.device
    pointer = PitchedPointer(address, side.pitch or extent[0], extent[0], side.height or extent[1])
    return CopyRegion.at(pointer, Extent(side.x, side.y, side.z))


def _copy_box(runtime: Runtime, given: _Copy2D | _Copy3D) -> QueuedWork:
    extent = given.width, given.height, given.depth
    source = _region(runtime, given.source, extent, "reads")
    target = _region(runtime, given.target, extent, "writes")
    direction = _TO_DEVICE * (given.target.type == _DEVICE) + _FROM_DEVICE * (
        given.source.type == _DEVICE
    )
    return copies.copy(runtime.memory, target, source, extent, direction)


@queued("cuMemcpy2D", "_v2")
def copy_2d(runtime: Runtime, parameters: int) -> QueuedWork:
    return _copy_box(runtime, runtime.process.load(parameters, _Copy2D))


@queued("cuMemcpy3D", "_v2")
def copy_3d(runtime: Runtime, parameters: int) -> QueuedWork:
    return _copy_box(runtime, runtime.process.load(parameters, _Copy3D))


alike({"cuMemcpy2DUnaligned_v2": "cuMemcpy2D_v2"})


@queued("cuMemcpy")
def copy(runtime: Runtime, target: int, source: int, size: int) -> QueuedWork:
    return copies.copy_1d(runtime, target, source, size, copies.INFERRED)


@queued("cuMemcpyHtoD", "_v2")
def copy_in(runtime: Runtime, target: int, source: int, size: int) -> QueuedWork:
    return copies.copy_1d(runtime, target, source, size, _TO_DEVICE)


@queued("cuMemcpyDtoH", "_v2")
def copy_out(runtime: Runtime, target: int, source: int, size: int) -> QueuedWork:
    return copies.copy_1d(runtime, target, source, size, _FROM_DEVICE)


@queued("cuMemcpyDtoD", "_v2")
def copy_across(runtime: Runtime, target: int, source: int, size: int) -> QueuedWork:
    return copies.copy_1d(runtime, target, source, size, _TO_DEVICE | _FROM_DEVICE)


@queued("cuMemcpyPeer")
def copy_between_contexts(
    runtime: Runtime, target: int, to: int, source: int, origin: int, size: int
) -> QueuedWork:
    return copy_across(runtime, target, source, size)


@queued("cuMemcpyHtoA", "_v2")
@queued("cuMemcpyDtoA", "_v2")
def copy_to_array(runtime: Runtime, array: int, offset: int, source: int, size: int) -> QueuedWork:
    return copy(runtime, runtime.find(array, CudaArray).texels.address + offset, source, size)


@queued("cuMemcpyAtoH", "_v2")
@queued("cuMemcpyAtoD", "_v2")
def copy_from_array(
    runtime: Runtime, target: int, array: int, offset: int, size: int
) -> QueuedWork:
    return copy(runtime, target, runtime.find(array, CudaArray).texels.address + offset, size)


def _add_fills(size: int) -> None:
    """Registers the `cuMemset` calls for elements of `size` bytes."""

    def set_2d(
        runtime: Runtime, target: int, pitch: int, value: Unsigned, width: int, height: int
    ) -> QueuedWork:
        require(target % size == pitch % size == 0)
        element, extent = value.to_bytes(4, "little")[:size], (width * size, height, 1)
        return copies.fill(runtime.memory, CopyRegion(target, pitch), extent, element)

    def set_1d(runtime: Runtime, target: int, value: Unsigned, count: int) -> QueuedWork:
        return set_2d(runtime, target, count * size, value, count, 1)

    for name, make in ((f"cuMemsetD{8 * size}", set_1d), (f"cuMemsetD2D{8 * size}", set_2d)):
        queued(name)(make)
        CALLS[f"{name}_v2"] = CALLS.pop(name)  # the first took 32-bit pointers


_add_fills(1)
_add_fills(2)
_add_fills(4)
