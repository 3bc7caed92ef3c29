"""Drafts a launch from a kernel's signature, and writes launches as TOML."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from ptxscope.launch.spec import Argument, Launch
from ptxscope.launch.target import Parameter, Target, element_type

DEFAULT_BLOCK = 256


def from_signature(target: Target) -> Launch:
    """One thread for each of n elements. Every pointer has n of them, and every integer is n."""
    bounds = target.attributes.get("reqntid") or target.attributes.get("maxntid")
    threads = math.prod(bounds) if bounds else DEFAULT_BLOCK
    return Launch(
        kernel=target.name,
        grid=[f"cdiv(n, {threads})"],
        block=[*target.attributes.get("reqntid", [threads])],
        args=[argument(index, each) for index, each in enumerate(target.parameters)],
        check=[{"n": 1024}, {"n": 1000}],
        time=[{"n": 1 << 24}],
    )


def argument(index: int, parameter: Parameter) -> Argument:
    name = parameter.name or f"arg{index}"
    lanes = (element_type(parameter.c_type or "") or ("", 1))[1]
    if parameter.fields:
        fields = [
            structs.replace(argument(0, each), offset=each.offset) for each in parameter.fields
        ]
        last = parameter.fields[-1]
        if last.offset + last.size <= parameter.size - parameter.alignment:
            fields.append(Argument(name="end", dtype="uint8", value=0, offset=parameter.size - 1))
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
    value: int | float | str = (
        1.5 if "float" in dtype else "n" if parameter.size >= 4 * lanes else 1
    )
    return Argument(name=name, dtype=dtype, value=[value] * lanes if lanes > 1 else value)


def to_toml(launches: Sequence[Launch], comments: Sequence[str] = ()) -> str:
    lines = [f"# {comment}" for comment in comments]
    for launch in launches:
        if len(launches) > 1:
            lines += ["", "[[kernels]]"]
        for key, value in _given(launch).items():
            if key == "args":
                lines += ["args = [", *(f"  {_value(each)}," for each in value), "]"]
            elif key == "globals":
                lines += (f"globals.{_key(name)} = {_value(each)}" for name, each in value.items())
            else:
                lines.append(f"{key} = {_value(value)}")
    return "\n".join(lines) + "\n"


def _given(struct: Launch | Argument) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    values = {f.name: (getattr(struct, f.name), f.default) for f in structs.fields(struct)}
    return {
        name: value for name, (value, default) in values.items() if value not in (default, [], {})
    }


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_]+", name) else json.dumps(name, ensure_ascii=False)


def _value(value: Any) -> str:
    if isinstance(value, Argument):
        value = _given(value)
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
