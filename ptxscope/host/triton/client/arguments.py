"""A Triton call's arguments, as the parameters that its compiled kernel takes."""

import ctypes
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import triton.language as tl


class Argument(NamedTuple):
    name: str
    type: str | None  # Triton's spelling; None where the value is compiled in
    value: Any

    @property
    def is_pointer(self) -> bool:
        return (self.type or "").startswith("*")


def flatten(source: Any, values: Sequence[Any]) -> Iterator[Argument]:
    """`source` is what Triton compiled from."""
    names = source.fn.arg_names

    def path(key: Any) -> tuple[int, ...]:  # releases key these by name, by index or by path
        key = names.index(key) if isinstance(key, str) else key
        return key if isinstance(key, tuple) else (key,)

    constants = {path(key): value for key, value in source.constants.items()}
    types = {path(key): kind for key, kind in source.signature.items()}
    given = dict(zip(types, values, strict=True))  # before Triton 3.3, with no constexprs
    for index, name in enumerate(names):
        if (index,) in constants:
            yield Argument(name, None, constants[index,])
        else:
            yield from _parts(name, types[index,], given[index,])


def _parts(name: str, kind: Any, value: Any) -> Iterator[Argument]:
    if isinstance(kind, tuple):
        for index, part in enumerate(zip(kind, value, strict=True)):
            yield from _parts(f"{name}_{index}", *part)
    elif kind.startswith("tensordesc"):
        yield from _descriptor_parts(name, kind, value)
    else:
        yield Argument(name, None if kind == "constexpr" else kind, value)


def _descriptor_parts(name: str, kind: str, descriptor: Any) -> Iterator[Argument]:
    """As Triton passes one to a GPU with no TMA."""

    def each(part: str, kind: str, values: Sequence[int]) -> Iterator[Argument]:
        return (Argument(f"{name}_{part}{axis}", kind, size) for axis, size in enumerate(values))

    yield Argument(name, "*" + kind.partition("<")[2].partition("[")[0], descriptor.base)
    yield from each("extent", "i64", descriptor.shape)
    yield from each("step", "i64", descriptor.strides)
    if hasattr(descriptor, "padding"):
        yield Argument(f"{name}_pads_with_nan", "i1", descriptor.padding == "nan")
    if hasattr(descriptor, "round_f32_to_tf32"):
        yield Argument(f"{name}_rounds_to_tf32", "i1", descriptor.round_f32_to_tf32)
    yield from each("shape", "i32", descriptor.shape)
    yield from each("stride", "i64", descriptor.strides)


def bits(argument: Argument) -> int:
    """Of a scalar."""
    if argument.type == "fp64":
        packed = struct.pack("d", argument.value)
    elif argument.type == "fp16":
        overflows = abs(argument.value) >= 65520
        packed = struct.pack("e", argument.value * math.inf if overflows else argument.value)
    elif argument.type in ("fp32", "f32", "bf16"):
        packed = bytes(ctypes.c_float(argument.value))[2 if argument.type == "bf16" else 0 :]
    else:
        return int(argument.value or 0)
    return int.from_bytes(packed, "little")


def constant(value: Any) -> Any:
    """In a form that JSON holds."""
    value = value.value if isinstance(value, tl.constexpr) else value
    if isinstance(value, tl.dtype):
        return repr(value).replace("triton.language", "tl")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | str | None) else str(value)
