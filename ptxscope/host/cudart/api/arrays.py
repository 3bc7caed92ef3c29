"""Making CUDA arrays, and copying to and from them."""

import dataclasses

from ptxscope.host.cudart.api.copies import CopyRegion, copy, copy_1d, queued
from ptxscope.host.cudart.arrays import ChannelFormat, CudaArray
from ptxscope.host.cudart.calls import Int, call, lacking
from ptxscope.host.cudart.structures import Extent
from ptxscope.host.device.errors import require
from ptxscope.host.device.memory import MemoryKind
from ptxscope.host.device.queues import QueuedWork
from ptxscope.host.device.runtime import Runtime
from ptxscope.launch.dtypes import RTOLS, numpy_type
from ptxscope.launch.textures import MOST_TEXELS, Texels

_LAYERED = 0x01
_LACKING = {0x04: "cudaArrayCubemap", 0x40: "cudaArraySparse", 0x80: "cudaArrayDeferredMapping"}


@call("cudaMalloc3DArray")
def allocate_3d(runtime: Runtime, result: int, channels: int, extent: Extent, flags: Int) -> None:
    create(runtime, result, runtime.process.load(channels, ChannelFormat), extent, flags)


def create(runtime: Runtime, result: int, given: ChannelFormat, extent: Extent, flags: int) -> None:
    runtime.forbid_in_capture()
    for flag, feature in _LACKING.items():
        if flags & flag:
            raise lacking(feature)
    axes = [extent.x, extent.y, 0 if flags & _LAYERED else extent.z]
    most = MOST_TEXELS[3 if axes[2] else 2 if axes[1] else 1]
    require(all(0 < size <= limit for size, limit in zip(axes, most, strict=False)))
    texels = Texels(0, *given.decoded(), (extent.x, extent.y or 1, extent.z or 1))
    block = runtime.memory.allocate(MemoryKind.DEVICE, texels.span, runtime.call_site())
    block.allocation.dtype, block.allocation.rtol = numpy_type(texels.dtype), RTOLS[texels.dtype]
    runtime.memory.device.set_padded(block.allocation, False)
    texels = dataclasses.replace(texels, address=block.address)
    runtime.create(result, CudaArray(block, texels, given, extent, flags))


@call("cudaMallocArray")
def allocate(
    runtime: Runtime, result: int, channels: int, width: int, height: int, flags: Int
) -> None:
    allocate_3d(runtime, result, channels, Extent(width, height, 0), flags)


@call("cudaFreeArray")
def free(runtime: Runtime, array: int) -> None:
    runtime.forbid_in_capture()
    runtime.wait()
    if array:
        runtime.memory.release(runtime.destroy(array, CudaArray).block)


@call("cudaArrayGetInfo")
def describe(runtime: Runtime, channels: int, extent: int, flags: int, array: int) -> None:
    found = runtime.find(array, CudaArray)
    parts = bytes(found.format), bytes(found.extent), found.flags.to_bytes(4, "little")
    for address, part in zip((channels, extent, flags), parts, strict=True):
        if address:
            runtime.process.write(address, part)


@call("cudaGetChannelDesc")
def channels_of(runtime: Runtime, result: int, array: int) -> None:
    runtime.process.write(result, bytes(runtime.find(array, CudaArray).format))


def _box(
    runtime: Runtime, array: int, x: int, y: int, size: tuple[int, int], verb: str
) -> CopyRegion:
    pointer = runtime.find(array, CudaArray).pointer_to((x, y, 0), (*size, 1), verb)
    return CopyRegion(pointer.address, pointer.pitch)


def _address(runtime: Runtime, array: int, x: int, y: int) -> int:
    """Returns where a flat copy starts in an array.

    Such a copy runs on from one row into the next.
    """
    texels = runtime.find(array, CudaArray).texels
    return texels.address + y * texels.row_pitch + x


# The signatures are CUDA's, and are easier to check against it in rows.
# fmt: off
@queued("cudaMemcpy2DToArray")
def copy_2d_to(
    runtime: Runtime, array: int, x: int, y: int, source: int, pitch: int,
    width: int, height: int, direction: Int,
) -> QueuedWork:
    target = _box(runtime, array, x, y, (width, height), "writes")
    return copy(runtime.memory, target, CopyRegion(source, pitch), (width, height, 1), direction)


@queued("cudaMemcpy2DFromArray")
def copy_2d_from(
    runtime: Runtime, target: int, pitch: int, array: int, x: int, y: int,
    width: int, height: int, direction: Int,
) -> QueuedWork:
    source = _box(runtime, array, x, y, (width, height), "reads")
    return copy(runtime.memory, CopyRegion(target, pitch), source, (width, height, 1), direction)


@queued("cudaMemcpy2DArrayToArray")
def copy_2d_between(
    runtime: Runtime, target: int, target_x: int, target_y: int, source: int, x: int, y: int,
    width: int, height: int, direction: Int,
) -> QueuedWork:
    to = _box(runtime, target, target_x, target_y, (width, height), "writes")
    return copy_2d_from(runtime, to.address, to.row_pitch, source, x, y, width, height, direction)


@queued("cudaMemcpyToArray")
def copy_to(
    runtime: Runtime, array: int, x: int, y: int, source: int, size: int, direction: Int
) -> QueuedWork:
    return copy_1d(runtime, _address(runtime, array, x, y), source, size, direction)


@queued("cudaMemcpyFromArray")
def copy_from(
    runtime: Runtime, target: int, array: int, x: int, y: int, size: int, direction: Int
) -> QueuedWork:
    return copy_1d(runtime, target, _address(runtime, array, x, y), size, direction)


@queued("cudaMemcpyArrayToArray")
def copy_between(
    runtime: Runtime, target: int, target_x: int, target_y: int, source: int, x: int, y: int,
    size: int, direction: Int,
) -> QueuedWork:
    to = _address(runtime, target, target_x, target_y)
    return copy_from(runtime, to, source, x, y, size, direction)
# fmt: on
