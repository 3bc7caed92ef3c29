"""Texture and surface objects. Each handle is the address of a small block that describes it."""

from ctypes import Structure, c_int, c_uint, c_uint64
from dataclasses import dataclass
from typing import get_args

import numpy as np

from ptxscope.host.cudart.arrays import ChannelFormat, CudaArray
from ptxscope.host.cudart.calls import call, lacking
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.memory import MemoryBlock, MemoryKind
from ptxscope.host.device.properties import PITCH_ALIGNMENT
from ptxscope.host.device.runtime import Runtime
from ptxscope.launch import textures
from ptxscope.launch.dtypes import numpy_type
from ptxscope.launch.textures import MOST_LINEAR_TEXELS, ROW_ALIGNMENT, AddressMode, Sampler, Texels

ARRAY, _MIPMAPPED_ARRAY, _LINEAR, _PITCHED = range(4)  # `cudaResourceType`


class _Memory(Structure):
    """A resource's memory.

    For an array, `address` is its handle. For linear memory, `width` is in bytes.
    """

    _fields_ = (
        ("address", c_uint64),
        ("format", ChannelFormat),
        *((name, c_uint64) for name in ("width", "height", "pitch")),
    )


class Resource(Structure):
    """`cudaResourceDesc`, as far as CUDA 12's goes. CUDA 13 adds only what is reserved."""

    _fields_ = (("type", c_int), ("memory", _Memory))


class Sampling(Structure):
    """`cudaTextureDesc`. The rest is for mipmaps and cubemaps."""

    _fields_ = (
        ("address_modes", c_uint * 3),
        *((name, c_int) for name in ("filter_mode", "read_mode", "is_srgb")),
        ("border", c_uint * 4),
        ("has_normalized_coordinates", c_int),
        ("rest", c_int * 7),
    )


@dataclass(frozen=True)
class _Object:
    block: MemoryBlock
    resource: Resource
    sampling: Sampling | None  # None for a surface


def _texels(runtime: Runtime, resource: Resource) -> Texels:
    given = resource.memory
    if resource.type == ARRAY:
        return runtime.find(given.address, CudaArray).texels
    require(resource.type in (_LINEAR, _PITCHED))
    dtype, channels = given.format.decoded()
    texel_bytes = channels * numpy_type(dtype).itemsize
    if resource.type == _LINEAR:
        width = given.width // texel_bytes
        require(0 < width <= MOST_LINEAR_TEXELS)
        texels = Texels(given.address, dtype, channels, (width, 1, 1), is_linear=True)
    else:
        sizes = given.width, given.height, 1
        limits = zip(sizes, textures.MOST_TEXELS[2], strict=False)
        require(all(0 < size <= most for size, most in limits))
        require(given.pitch % ROW_ALIGNMENT == 0 and given.pitch >= given.width * texel_bytes)
        texels = Texels(given.address, dtype, channels, sizes, given.pitch)
    require(given.address and given.address % PITCH_ALIGNMENT == 0)
    # CUDA takes a size past the end of the memory, and only a fetch from there is a fault.
    runtime.memory.checked(given.address, 1, "takes", on_device=True)
    return texels


def _sampler(given: Sampling, texels: Texels) -> Sampler:
    modes = get_args(AddressMode)
    require(all(each < len(modes) for each in given.address_modes))
    if given.is_srgb:
        raise lacking("sRGB textures")
    x, y, z = (modes[each] for each in given.address_modes)
    sampler = Sampler(
        (x, y, z),
        filters=bool(given.filter_mode) and not texels.is_linear,
        has_normalized_coordinates=bool(given.has_normalized_coordinates),
        has_normalized_values=bool(given.read_mode),
        border=bytes(16) if texels.is_linear else bytes(given.border),
    )
    require(sampler.gives_floats(texels.dtype) or not sampler.filters, Error.INVALID_FILTER_SETTING)
    return sampler


def create(runtime: Runtime, result: int, resource: Resource, sampling: Sampling | None) -> None:
    texels = _texels(runtime, resource)
    encoded = textures.encode(texels, _sampler(sampling, texels) if sampling else None)
    block = runtime.memory.allocate(MemoryKind.DEVICE, len(encoded), runtime.call_site())
    runtime.memory.write(block.address, np.frombuffer(encoded, np.uint8))
    runtime.process.store_words(
        result, runtime.keep(_Object(block, resource, sampling), block.address)
    )


@call("cudaCreateTextureObject")
def create_texture(runtime: Runtime, result: int, resource: int, sampling: int, view: int) -> None:
    if view:
        raise lacking("resource views")
    load = runtime.process.load
    create(runtime, result, load(resource, Resource), load(sampling, Sampling))


@call("cudaCreateSurfaceObject")
def create_surface(runtime: Runtime, result: int, resource: int) -> None:
    given = runtime.process.load(resource, Resource)
    require(given.type == ARRAY)
    create(runtime, result, given, None)


def _find(runtime: Runtime, handle: int) -> _Object:
    try:
        return runtime.find(handle, _Object)
    except CudaError:
        raise CudaError(Error.INVALID_VALUE) from None


@call("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
def destroy(runtime: Runtime, handle: int) -> None:
    if handle:
        runtime.memory.release(_find(runtime, handle).block)
        runtime.destroy(handle, _Object)


@call("cudaGetTextureObjectResourceDesc", "cudaGetSurfaceObjectResourceDesc")
def resource_of(runtime: Runtime, result: int, handle: int) -> None:
    runtime.process.write(result, bytes(_find(runtime, handle).resource))


@call("cudaGetTextureObjectTextureDesc")
def sampling_of(runtime: Runtime, result: int, handle: int) -> None:
    if not (sampling := _find(runtime, handle).sampling):
        raise CudaError(Error.INVALID_VALUE)
    runtime.process.write(result, bytes(sampling))


@call("cudaDeviceGetTexture1DLinearMaxWidth")
def widest_linear(runtime: Runtime, result: int) -> None:
    runtime.process.store_words(result, MOST_LINEAR_TEXELS)
