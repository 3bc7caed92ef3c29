"""A Triton call's arguments, as the parameters that its compiled kernel takes."""

import ctypes
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import triton.language as tl

from .connection import refuse

_TFLOAT32 = 11  # among a tensor map's element types
_HALF_OVERFLOW = 65520  # the least that rounds to infinity, where `struct` would raise


class TritonArgument(NamedTuple):
    name: str
    type: str | None  # Triton's spelling; None where the value is compiled in
    value: Any
    tiling: dict[str, Any] | None = None  # if it is passed as a tensor map

    @property
    def is_pointer(self) -> bool:
        return bool(self.tiling) or (self.type or "").startswith("*")


def flatten(source: Any, metadata: Any, values: Sequence[Any]) -> Iterator[TritonArgument]:
    """Yields a call's arguments, with tuples and descriptors split.

    `source` is what Triton compiled from.
    """
    names = source.fn.arg_names
    layouts = iter(getattr(metadata, "tensordesc_meta", None) or ())  # one for each descriptor

    def path(key: Any) -> tuple[int, ...]:  # releases key these by name, by index or by path
        key = names.index(key) if isinstance(key, str) else key
        return key if isinstance(key, tuple) else (key,)

    constants = {path(key): value for key, value in source.constants.items()}
    types = {path(key): kind for key, kind in source.signature.items()}
    given = dict(zip(types, values, strict=True))  # before Triton 3.3, with no constexprs
    for index, name in enumerate(names):
        if (index,) in constants:
            yield TritonArgument(name, None, constants[index,])
        else:
            yield from _parts(name, types[index,], given[index,], layouts)


def _parts(name: str, kind: Any, value: Any, layouts: Iterator[Any]) -> Iterator[TritonArgument]:
    if isinstance(kind, tuple):
        for index, (own, part) in enumerate(zip(kind, value, strict=True)):
            yield from _parts(f"{name}_{index}", own, part, layouts)
    elif kind.startswith("tensordesc"):
        yield from _descriptor_parts(name, kind, value, next(layouts, None))
    elif kind == "nvTmaDesc":
        refuse(f"`{name}` is one of Triton's experimental descriptors; use a TensorDescriptor")
    else:
        yield TritonArgument(name, None if kind == "constexpr" else kind, value)


def _descriptor_parts(
    name: str, kind: str, descriptor: Any, layout: Any
) -> Iterator[TritonArgument]:
    """Splits a descriptor.

    `layout` is the compiler's choice for its tensor map, or None on a GPU with no TMA.
    """

    def each(part: str, kind: str | None, values: Sequence[int]) -> Iterator[TritonArgument]:
        return (
            TritonArgument(f"{name}_{part}{axis}", kind, size) for axis, size in enumerate(values)
        )

    if kind.startswith("tensordesc_im2col"):
        refuse(f"`{name}` is an im2col descriptor, which is not emulated; use a tiled one")
    if layout:
        yield TritonArgument(name, "nvTmaDesc", descriptor.base, _tiling(descriptor, layout))
    else:
        yield TritonArgument(name, "*" + kind.partition("<")[2].partition("[")[0], descriptor.base)
        yield from each("extent", "i64", descriptor.shape)
        yield from each("step", "i64", descriptor.strides)
        if hasattr(descriptor, "padding"):
            yield TritonArgument(f"{name}_pads_with_nan", "i1", descriptor.padding == "nan")
        if hasattr(descriptor, "round_f32_to_tf32"):
            yield TritonArgument(f"{name}_rounds_to_tf32", "i1", descriptor.round_f32_to_tf32)
    yield from each("shape", "i32", descriptor.shape)
    yield from each("stride", "i64", descriptor.strides)
    yield from each("box", None, descriptor.block_shape)


def _tiling(descriptor: Any, layout: dict[str, Any]) -> dict[str, Any]:
    sizes = [int(each) for each in reversed(descriptor.shape)]
    if layout["fp4_padded"]:  # the tensor counts bytes, and the map their halves
        sizes[0] *= 2
    is_rounded = getattr(descriptor, "round_f32_to_tf32", False)
    return {
        "element_type": _TFLOAT32 if is_rounded else layout["elem_type"],
        "sizes": sizes,
        "strides": [int(each) * layout["elem_size"] for each in reversed(descriptor.strides[:-1])],
        "box": list(reversed(layout["block_size"])),
        "swizzle": layout["swizzle"],
        "fills_nan": getattr(descriptor, "padding", None) == "nan",
    }


def bits(argument: TritonArgument) -> int:
    """Returns the bits of a scalar argument."""
    if argument.type == "fp64":
        packed = struct.pack("d", argument.value)
    elif argument.type == "fp16":
        overflows = abs(argument.value) >= _HALF_OVERFLOW
        packed = struct.pack("e", argument.value * math.inf if overflows else argument.value)
    elif argument.type in ("fp32", "f32", "bf16"):
        packed = bytes(ctypes.c_float(argument.value))[2 if argument.type == "bf16" else 0 :]
    else:
        return int(argument.value or 0)
    return int.from_bytes(packed, "little")


def constant(value: Any) -> Any:
    """Returns a constant in a form that JSON holds."""
    value = value.value if isinstance(value, tl.constexpr) else value
    if isinstance(value, tl.dtype):
        return repr(value).replace("triton.language", "tl")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | str | None) else str(value)
