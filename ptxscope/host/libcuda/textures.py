"""Arrays, and texture and surface objects. The driver describes them in other structures."""

import struct
from ctypes import Structure, c_int, c_uint, c_uint64

from ptxscope.host.cudart.api import arrays, textures
from ptxscope.host.cudart.arrays import ChannelFormat, CudaArray
from ptxscope.host.cudart.calls import alike, call, lacking
from ptxscope.host.cudart.structures import Extent
from ptxscope.host.device.errors import require
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.libcuda import contexts

_SIGNED, _UNSIGNED, _FLOAT = range(3)  # `cudaChannelFormatKind`
_FORMATS = {  # by `CUarray_format`: a channel's bits, and its kind
    0x01: (8, _UNSIGNED),
    0x02: (16, _UNSIGNED),
    0x03: (32, _UNSIGNED),
    0x08: (8, _SIGNED),
    0x09: (16, _SIGNED),
    0x0A: (32, _SIGNED),
    0x10: (16, _FLOAT),
    0x20: (32, _FLOAT),
}
_AS_INTEGER, _NORMALIZED_COORDINATES, _SRGB = 0x01, 0x02, 0x10  # a texture's flags
_ARRAY_2D, _ARRAY_3D = struct.Struct("2Q2I"), struct.Struct("3Q3I")


class _Resource(Structure):
    """A `CUDA_RESOURCE_DESC`.

    For an array, `address` is its handle. For linear memory, `width` is in bytes.
    """

    _fields_ = (
        ("type", c_int),
        ("address", c_uint64),
        ("format", c_int),
        ("channels", c_uint),
        *((name, c_uint64) for name in ("width", "height", "pitch")),
    )


class _Sampling(Structure):
    _fields_ = (
        ("address_modes", c_uint * 3),
        ("filter_mode", c_int),
        ("flags", c_uint),
        ("for_mipmaps", c_int * 5),
        ("border", c_uint * 4),
    )


alike(
    {
        "cuArrayDestroy": "cudaFreeArray",
        "cuSurfObjectDestroy": "cudaDestroySurfaceObject",
        "cuTexObjectDestroy": "cudaDestroyTextureObject",
    }
)


def _channels(number: int, count: int) -> ChannelFormat:
    if number not in _FORMATS:
        raise lacking(f"arrays of format {number:#x}")
    require(count in (1, 2, 4))
    bits, kind = _FORMATS[number]
    return ChannelFormat((bits,) * count, kind)


@call("cuArrayCreate_v2", "cuArray3DCreate_v2")
def create_array(runtime: Runtime, result: int, description: int) -> None:
    contexts.current(runtime)
    form = _ARRAY_3D if "3D" in runtime.call_name else _ARRAY_2D
    fields = form.unpack(runtime.process.read(description, form.size))
    *sizes, number, count, flags = fields if form is _ARRAY_3D else (*fields, 0)
    arrays.create(runtime, result, _channels(number, count), Extent(*sizes), flags)


@call("cuArrayGetDescriptor_v2", "cuArray3DGetDescriptor_v2")
def describe_array(runtime: Runtime, result: int, handle: int) -> None:
    array = runtime.find(handle, CudaArray)
    own, size = (array.format.bits[0], array.format.kind), array.extent
    channels = next(n for n, each in _FORMATS.items() if each == own), array.texels.channels
    if "3D" in runtime.call_name:
        runtime.process.write(
            result, _ARRAY_3D.pack(size.x, size.y, size.z, *channels, array.flags)
        )
    else:
        runtime.process.write(result, _ARRAY_2D.pack(size.x, size.y, *channels))


def _resource(runtime: Runtime, address: int) -> textures.Resource:
    given = runtime.process.load(address, _Resource)
    is_array = given.type == textures.ARRAY
    channels = (
        runtime.find(given.address, CudaArray).format
        if is_array
        else _channels(given.format, given.channels)
    )
    memory = given.address, channels, given.width, given.height, given.pitch
    return textures.Resource(given.type, memory)


@call("cuTexObjectCreate")
def create_texture(runtime: Runtime, result: int, resource: int, sampling: int, view: int) -> None:
    if view:
        raise lacking("resource views")
    given, source = runtime.process.load(sampling, _Sampling), _resource(runtime, resource)
    channels = source.memory.format
    can_normalize = channels.kind != _FLOAT and channels.bits[0] < 32
    converted = textures.Sampling(
        given.address_modes,
        given.filter_mode,
        can_normalize and not given.flags & _AS_INTEGER,
        given.flags & _SRGB,
        given.border,
        given.flags & _NORMALIZED_COORDINATES,
    )
    textures.create(runtime, result, source, converted)


@call("cuSurfObjectCreate")
def create_surface(runtime: Runtime, result: int, resource: int) -> None:
    require((given := _resource(runtime, resource)).type == textures.ARRAY)
    textures.create(runtime, result, given, None)
