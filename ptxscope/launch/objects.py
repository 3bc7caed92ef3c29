"""The tensor maps, textures and surfaces that a launch file makes of its buffers.

Everything here raises ValueError with a message for the user.
"""

import dataclasses
import math
import struct
from typing import NamedTuple

from ptxscope.launch import textures
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.dtypes import dtype_name, is_float, numpy_type
from ptxscope.launch.expressions import Expression, Shape, evaluate, whole
from ptxscope.launch.spec import Argument, SurfaceKeys, TensorMapKeys, TextureKeys
from ptxscope.launch.target import Descriptor
from ptxscope.launch.tensor_maps import TYPES, TensorMap
from ptxscope.launch.textures import CHANNEL_COUNTS, CHANNEL_TYPES, Sampler, Texels

BASE_ALIGNMENT = 16  # bytes: the least that any of them asks of its memory
_SWIZZLES = {0: "none", 32: "32B", 64: "64B", 128: "128B"}


class MappedTensor(NamedTuple):
    """What a tensor map covers, in elements. The innermost dimension is last, as in NumPy."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        return 1 + sum((size - 1) * step for size, step in zip(*self, strict=True))


def _sizes(
    given: list[Expression] | Expression | None, shape: Shape, least: int
) -> tuple[int, ...]:
    items = given if isinstance(given, list) else [given]
    return tuple(whole(each, shape, least) for each in items if each is not None)


def tensor_of(argument: Argument, keys: TensorMapKeys, shape: Shape) -> MappedTensor:
    """A smaller `shape` keeps the buffer's strides, and so has padded rows."""
    stored = _sizes(argument.shape, shape, 1)
    sizes = _sizes(keys.shape, shape, 1) or stored
    rows = stored if len(stored) == len(sizes) else sizes
    dense = tuple(math.prod(rows[axis + 1 :]) for axis in range(len(rows)))
    tensor = MappedTensor(sizes, _sizes(keys.strides, shape, 0) or dense)
    for key, items in (("box", keys.box), ("strides", tensor.strides)):
        if len(items) != len(sizes):
            raise ValueError(f"`{key}` needs {len(sizes)} numbers, one for each of {list(sizes)}")
    if tensor.strides[-1] != 1:
        raise ValueError("the last of `strides` must be 1; put the innermost dimension last")
    itemsize = numpy_type(dtype_name(argument.dtype)).itemsize
    for step in (step for step in tensor.strides[:-1] if step * itemsize % BASE_ALIGNMENT):
        raise ValueError(
            f"a stride of {step} elements is no multiple of {BASE_ALIGNMENT} bytes; "
            "use such a size, or pad the buffer's rows and give the map a `shape` of its own"
        )
    if (end := whole(argument.start, shape, 0) + tensor.span) > math.prod(stored):
        raise ValueError(f"it spans {end} elements, and its buffer has {math.prod(stored)}")
    if keys.padding == "nan" and not is_float(dtype_name(argument.dtype)):
        raise ValueError('padding = "nan" is for floats; remove it')
    return tensor


def tensor_map(
    argument: Argument, keys: TensorMapKeys, shape: Shape, compiled: Descriptor | None = None
) -> TensorMap:
    """Makes a tensor map whose address is an offset into its buffer.

    For Triton, `compiled` gives the box and swizzle.
    """
    tensor, dtype = tensor_of(argument, keys, shape), dtype_name(argument.dtype)
    itemsize = numpy_type(dtype).itemsize
    box = compiled.box if compiled else _sizes(keys.box, shape, 1)
    swizzle = compiled.swizzle_bytes if compiled else whole(keys.swizzle, shape, 0)
    if swizzle not in _SWIZZLES:
        raise ValueError(f"`swizzle` is {swizzle}; give 0, 32, 64 or 128, in bytes")
    return TensorMap(
        dtype if dtype in TYPES else f"uint{8 * itemsize}",
        whole(argument.start, shape, 0) * itemsize,
        tensor.shape[::-1],
        tuple(itemsize * step for step in reversed(tensor.strides[:-1])),
        box[::-1],
        swizzle=_SWIZZLES[swizzle],
        fills_nan=keys.padding == "nan",
    )


def texture_or_surface(argument: Argument, buffer: Buffer, shape: Shape) -> bytes:
    if argument.start:
        raise ValueError("it covers its whole buffer; remove `start`")
    if argument.surface:
        layout = argument.surface if isinstance(argument.surface, SurfaceKeys) else SurfaceKeys()
        return textures.encode(_texels(buffer, layout), None)
    keys = argument.texture if isinstance(argument.texture, TextureKeys) else TextureKeys()
    return textures.encode(_texels(buffer, keys), _sampler(keys, buffer.dtype, shape))


def _texels(buffer: Buffer, keys: SurfaceKeys) -> Texels:
    if buffer.dtype not in CHANNEL_TYPES:
        raise ValueError(f"it cannot hold {buffer.dtype}; use one of {', '.join(CHANNEL_TYPES)}")
    if keys.channels not in CHANNEL_COUNTS:
        raise ValueError(f"`channels` is {keys.channels}; give 1, 2 or 4")
    sizes = list(buffer.shape)
    if keys.channels > 1 and (not sizes or sizes.pop() != keys.channels):
        raise ValueError(f"it has {keys.channels} channels, so end its `shape` with that")
    layers = sizes.pop(0) if keys.layered and sizes else 1
    if not 1 <= len(sizes) <= (2 if keys.layered else 3):
        wanted = "its layers and one or two" if keys.layered else "one to three"
        raise ValueError(f"its `shape` must have {wanted} axes, before any channels")
    most = textures.MOST_TEXELS[len(sizes)] if sizes[1:] else (textures.MOST_LINEAR_TEXELS,)
    if not layers or not all(0 < n <= limit for n, limit in zip(sizes[::-1], most, strict=True)):
        raise ValueError(f"it must be from 1 to {list(most[::-1])} texels, not {sizes}")
    width, height, depth = [*reversed(sizes), 1, 1][:3]
    return Texels(0, buffer.dtype, keys.channels, (width, height, depth * layers))


def _sampler(keys: TextureKeys, dtype: str, shape: Shape) -> Sampler:
    modes = keys.address if isinstance(keys.address, list) else [keys.address] * 3
    if not keys.normalized and {"wrap", "mirror"} & set(modes):
        raise ValueError("only normalized coordinates wrap or mirror; add `normalized = true`")
    x, y, z = [*reversed(modes), "clamp", "clamp"][:3]
    sampler = Sampler(
        (x, y, z), keys.filter == "linear", keys.normalized, keys.read == "normalized"
    )
    gives_floats = sampler.gives_floats(dtype)
    if keys.read == "normalized" and not gives_floats:
        raise ValueError(f'read = "normalized" is for 8 and 16 bits, and it holds {dtype}')
    if sampler.filters and not gives_floats:
        raise ValueError('integers cannot be filtered; add read = "normalized", or use floats')
    colour = [*keys.border, 0, 0, 0, 0][:4]
    try:
        border = (
            struct.pack("<4f", *(evaluate(each, shape) for each in colour))
            if gives_floats
            else struct.pack("<4I", *(whole(each, shape, None) % 2**32 for each in colour))
        )
    except (OverflowError, struct.error):
        raise ValueError("`border` does not fit in float32; use smaller numbers") from None
    return dataclasses.replace(sampler, border=border)
