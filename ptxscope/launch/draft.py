"""Drafts a launch from a kernel's signature, and writes launches as TOML."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from ptxscope.launch.dtypes import is_float
from ptxscope.launch.expressions import Expression
from ptxscope.launch.spec import Argument, LaunchSpec, SurfaceKeys, TensorMapKeys, TextureKeys
from ptxscope.launch.target import Handle, Parameter, Target, element_type

DEFAULT_BLOCK = 256
_SIDES = {1: 4096, 2: 128, 3: 32}  # of a texture, a surface or a tensor, by its axes
_BOX_SIDE = 16
_LAYERS = 2


def from_signature(target: Target) -> LaunchSpec:
    """One thread for each of n elements. Every pointer has n of them, and every integer is n."""
    bounds = target.attributes.get("reqntid") or target.attributes.get("maxntid")
    threads = math.prod(bounds) if bounds else DEFAULT_BLOCK
    return LaunchSpec(
        kernel=target.name,
        grid=[f"cdiv(n, {threads})"],
        block=[*target.attributes.get("reqntid", [threads])],
        args=[argument(index, each) for index, each in enumerate(target.parameters)],
        check=[{"n": 1024}, {"n": 1000}],
        time=[{"n": 1 << 24}],
    )


def argument(index: int, parameter: Parameter) -> Argument:
    name = parameter.label or parameter.name or f"arg{index}"
    lanes = (element_type(parameter.c_type or "") or ("", 1))[1]
    if parameter.handle:
        return _object(name, parameter.handle)
    if parameter.fields:
        fields = [
            structs.replace(argument(0, each), offset=each.offset) for each in parameter.fields
        ]
        last = parameter.fields[-1]
        if last.offset + last.size <= parameter.size - parameter.alignment:
            fields.append(
                Argument(name="last_byte", dtype="uint8", value=0, offset=parameter.size - 1)
            )
        return Argument(name=name, fields=fields)
    if parameter.is_pointer or (parameter.is_pointer is None and parameter.size == 8):
        is_input = "const" in (parameter.c_type or "").partition("*")[0]
        shape: list[int | float | str] = ["n", lanes] if lanes > 1 else ["n"]
        return Argument(
            name=name, dtype=parameter.dtype or "float32", shape=shape, output=not is_input
        )
    if parameter.dtype is None and (
        parameter.size not in (1, 2, 4) or parameter.is_pointer is None
    ):
        width = math.gcd(parameter.size, 4)
        zeros = Argument(
            name="words", dtype=f"int{8 * width}", value=[0] * (parameter.size // width)
        )
        return Argument(name=name, fields=[zeros])
    dtype = parameter.dtype or f"int{8 * parameter.size}"
    is_wide = parameter.size >= 4 * lanes  # enough to hold any n
    value: Expression = 1.5 if is_float(dtype) else "n" if is_wide else 1
    return Argument(name=name, dtype=dtype, value=[value] * lanes if lanes > 1 else value)


def _object(name: str, handle: Handle) -> Argument:
    """Drafts a texture, surface or tensor map. Its size, sampling and box are guesses."""
    shape: list[Expression] = [_SIDES.get(handle.axes, _BOX_SIDE)] * handle.axes
    if handle.is_layered:
        shape.insert(0, _LAYERS)
    if handle.channels > 1:
        shape.append(handle.channels)
    buffer = Argument(name=name, dtype=handle.dtype, shape=shape)
    if handle.kind == "tensor_map":
        return structs.replace(buffer, tensor_map=TensorMapKeys(box=[_BOX_SIDE] * handle.axes))
    keys = (TextureKeys if handle.kind == "texture" else SurfaceKeys)(
        channels=handle.channels, layered=handle.is_layered
    )
    if handle.may_filter:  # without it, a coordinate that moves within its texel would not show
        keys = structs.replace(keys, filter="linear")
    return structs.replace(buffer, **{handle.kind: keys if _given(keys) else True})


def to_toml(launches: Sequence[LaunchSpec], comments: Sequence[str] = ()) -> str:
    from ptxscope.support import toml_writer  # slow to import, and most runs write none

    tables = _given(list(launches))
    whole = tables[0] if len(tables) == 1 else {"kernels": tables}
    return toml_writer.document(whole, comments, line_each=("args", "globals"), sections="kernels")


def _given(value: Any) -> Any:
    """Converts to plain lists and tables, leaving out fields that have their defaults."""
    if isinstance(value, Struct):
        fields = ((f.encode_name, getattr(value, f.name), f.default) for f in structs.fields(value))
        return {name: _given(own) for name, own, default in fields if own not in (default, [], {})}
    if isinstance(value, dict):
        return {name: _given(each) for name, each in value.items()}
    return list(map(_given, value)) if isinstance(value, list) else value
