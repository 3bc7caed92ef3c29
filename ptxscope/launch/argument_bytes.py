"""One argument of a launch file, as the bytes that a kernel takes and the buffers behind them.

Everything here raises ValueError with a message for the user.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ptxscope.launch import buffers, objects, tensor_maps
from ptxscope.launch.buffers import POINTER_BYTES, Buffer
from ptxscope.launch.dtypes import dtype_name, is_float, numpy_type
from ptxscope.launch.expressions import Shape, whole
from ptxscope.launch.spec import Argument
from ptxscope.launch.target import Descriptor, Parameter
from ptxscope.launch.tensor_maps import TensorMap

_NEEDED = {
    "tensor_map": "`tensor_map = { box = [...] }`",
    "texture": "`texture = true`",
    "surface": "`surface = true`",
}


class PlacedMap(NamedTuple):
    """A tensor map in a launch, which a GPU's driver must encode anew."""

    holder: str | None  # the buffer that it lies in; None for the parameters
    offset: int
    tensor_map: TensorMap


@dataclass
class Packed:
    data: bytes = b""
    alignment: int = 1
    pointers: list[tuple[int, str]] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    maps: list[PlacedMap] = field(default_factory=list)
    bases: set[str] = field(default_factory=set)  # the buffers that its objects lie over
    pinned: list[int] = field(default_factory=list)  # where the scalars with `vary = false` lie

    def add(self, offset: int, part: "Packed") -> None:
        self.data = self.data.ljust(offset, b"\0") + part.data
        self.alignment = max(self.alignment, part.alignment)
        self.pointers += ((offset + at, name) for at, name in part.pointers)
        self.buffers += part.buffers
        self.maps += (
            each if each.holder else each._replace(offset=offset + each.offset)
            for each in part.maps
        )
        self.bases |= part.bases
        self.pinned += (offset + at for at in part.pinned)

    def stored(self, name: str) -> "Packed":
        """A pointer to these bytes, in a buffer of their own, which is the last."""
        size, pointers = (len(self.data),), tuple(self.pointers)
        holder = Buffer(name, "uint8", size, self.data, pointers=pointers, compare="none")
        maps = [each._replace(holder=each.holder or name) for each in self.maps]
        held = [*self.buffers, holder]
        return Packed(bytes(POINTER_BYTES), POINTER_BYTES, [(0, name)], held, maps, self.bases)


def pack(
    argument: Argument, name: str, shape: Shape, folder: Path, compiled: Descriptor | None = None
) -> Packed:
    if argument.constexpr:
        raise ValueError("`constexpr` is for Triton; a CUDA kernel's constants are not arguments")
    if argument.shape is not None:
        return _pack_buffer(argument, name, shape, folder, compiled)
    if argument.object_keys:
        raise ValueError(f"`{argument.object_keys[0]}` is for buffers; add a `shape` or `same_as`")
    if argument.output or argument.fill is not None:
        raise ValueError("`output` and `fill` are for buffers; add a `shape`")
    if argument.start:
        raise ValueError("`start` is for buffers; add a `shape` or `same_as`")
    if argument.fields is not None:
        return _pack_struct(argument.fields, name, shape, folder)
    if argument.value is None:
        raise ValueError("needs a `shape` (a buffer), a `value` (a scalar) or `fields` (a struct)")
    dtype = numpy_type(dtype_name(argument.dtype))
    with np.errstate(over="ignore"):
        values = np.array(buffers.numbers(argument, shape, argument.value), dtype)
    return Packed(values.tobytes(), dtype.itemsize, pinned=[0] * (argument.vary is False))


def _pack_buffer(
    argument: Argument, name: str, shape: Shape, folder: Path, compiled: Descriptor | None
) -> Packed:
    """Packs a buffer as a pointer, or as the tensor map, texture or surface over it."""
    buffer, base = buffers.describe(argument, name, shape, folder), argument.same_as or name
    start = whole(argument.start, shape, 0) * numpy_type(buffer.dtype).itemsize
    if start > buffer.nbytes:
        raise ValueError(f"`start` is past the end of its {math.prod(buffer.shape)} elements")
    own = [] if argument.same_as else [buffer]
    packed = Packed(start.to_bytes(POINTER_BYTES, "little"), POINTER_BYTES, [(0, base)], own)
    if not argument.object_keys or (compiled and not compiled.box):
        return packed
    key, *others = argument.object_keys
    if others:
        raise ValueError(
            f"has both `{key}` and `{others[0]}`; give one to another argument, with `same_as`"
        )
    packed.bases = {base}
    try:
        if not argument.tensor_map:
            packed.data = objects.texture_or_surface(argument, buffer, shape)
            return packed.stored(f"{name}.{key}")
        tensor_map = objects.tensor_map(argument, argument.tensor_map, shape, compiled)
        packed.data, packed.alignment = tensor_map.encode(), tensor_maps.SIZE
    except ValueError as error:
        raise type(error)(f"{key}: {error}") from None
    packed.maps = [PlacedMap(None, 0, tensor_map)]
    return packed


def _pack_struct(fields: list[Argument], name: str, shape: Shape, folder: Path) -> Packed:
    """C's layout: each field at a multiple of its alignment, and the whole padded to the widest."""
    whole_struct = Packed()
    for index, each in enumerate(fields):
        try:
            part = pack(each, f"{name}.{each.name or index}", shape, folder)
        except ValueError as error:
            raise type(error)(f"fields[{index}] ({each.name}): {error}") from None
        end = len(whole_struct.data)
        offset = end + -end % part.alignment if each.offset is None else each.offset
        if offset < end:
            raise ValueError(
                f"fields[{index}] ({each.name}): offset {offset} overlaps the one before"
            )
        whole_struct.add(offset, part)
    whole_struct.data += bytes(-len(whole_struct.data) % whole_struct.alignment)
    return whole_struct


def descriptor_numbers(argument: Argument, shape: Shape, compiled: Descriptor) -> Iterator[int]:
    """What Triton passes after a descriptor's tensor map, or after its pointer if it has none."""
    assert argument.tensor_map
    tensor = objects.tensor_of(argument, argument.tensor_map, shape)
    if not compiled.box:
        yield from (*tensor.shape, *tensor.strides)
        flags = compiled.parameters - 1 - 4 * len(tensor.shape)
        yield from (argument.tensor_map.padding == "nan", False)[:flags]  # the second is for tf32
    yield from (*tensor.shape, *tensor.strides)


def check_parameter(argument: Argument, packed: Packed, parameter: Parameter, kernel: str) -> None:
    size = len(packed.data)
    takes = f"{kernel} takes `{parameter}` there"
    used_as = parameter.handle and parameter.handle.kind
    is_null = argument.shape is None and not any(packed.data)
    if used_as and used_as not in argument.object_keys and not is_null:
        raise ValueError(
            f"{kernel} uses it as a {used_as.replace('_', ' ')}; "
            f"give its buffer's `dtype` and `shape`, and {_NEEDED[used_as]}"
        )
    if argument.fields is not None:
        size = max(size + -size % parameter.alignment, 1)
    if size != parameter.size:
        raise ValueError(
            f"is {size} bytes, but {takes}, of {parameter.size}; check dtype and order, "
            "and use a [new] table if the two sides differ"
        )
    if argument.object_keys and parameter.dtype and is_float(parameter.dtype):
        raise ValueError(f"has `{argument.object_keys[0]}`, but {takes}; remove that")
    if argument.fields is not None or argument.object_keys:
        return
    dtype = dtype_name(argument.dtype)
    is_buffer = argument.shape is not None
    if parameter.is_pointer is False and is_buffer and parameter.dtype:
        raise ValueError(f"is a buffer, but {takes}; give a `value` in place of `shape`")
    if parameter.is_pointer and not is_buffer and any(packed.data):
        raise ValueError(f"is a number, but {takes}; give a `shape` in place of `value`")
    if parameter.dtype and is_buffer == bool(parameter.is_pointer) and dtype != parameter.dtype:
        wants_float = is_float(parameter.dtype)
        if wants_float or (is_float(dtype) and not is_buffer):
            raise ValueError(f'is {dtype}, but {takes}; use dtype = "{parameter.dtype}"')
