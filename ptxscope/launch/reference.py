"""Binds a launch's `reference` to one shape: which function it is, and what it may ask for."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ptxscope.errors import PtxscopeError
from ptxscope.launch.buffers import numbers
from ptxscope.launch.dtypes import dtype_name, is_float, numpy_type
from ptxscope.launch.expressions import Shape, evaluate, whole
from ptxscope.launch.spec import Argument, LaunchSpec
from ptxscope.launch.target import Target


class View(NamedTuple):
    """A buffer, from the element that its argument points to."""

    buffer: str
    start: int = 0
    is_output: bool = False


Value: TypeAlias = View | int | float | str | list[int | float] | dict[str, "Value"]


@dataclass(frozen=True)
class Reference:
    launch_file: Path
    file: str  # relative to the launch file
    function: str
    values: dict[str, Value]  # by name, with the arguments first and in order

    def __str__(self) -> str:
        return f"{self.file}::{self.function}"

    def error(self, message: str) -> PtxscopeError:
        return PtxscopeError(f"{self.launch_file}: reference: {message}")


def bind_reference(
    launch: LaunchSpec, target: Target, shape: Shape, path: Path
) -> Reference | None:
    """Binds `reference`. The launch's arguments must already fit the kernel's parameters."""
    if launch.reference is None:
        return None
    file, _, function = (part.strip() for part in launch.reference.rpartition("::"))
    if not (file and function.isidentifier()):
        raise PtxscopeError(
            f"{path}: reference: {launch.reference!r} is not FILE::FUNCTION; "
            'write it as in reference = "ref.py::softmax"'
        )
    values: dict[str, Value] = {}
    for index, argument in enumerate(launch.args):
        is_passed = index not in target.compiled_in
        declared = target.parameters_of(index)[0].name if is_passed else None
        name = argument.name or declared or f"arg{index}"
        values[name] = _value(argument, name, shape)
    for name, number in shape.items():
        values.setdefault(name, number)
    for name in (*launch.globals, *sorted(target.writable)):
        values.setdefault(name, View(name, 0, launch.globals.get(name, Argument()).output))
    return Reference(path, file.replace("\\", "/"), function, values)


def _value(argument: Argument, name: str, shape: Shape) -> Value:
    if argument.shape is not None:
        return View(argument.same_as or name, whole(argument.start, shape, 0), argument.output)
    if argument.fields is not None:
        fields = {each.name or str(n): each for n, each in enumerate(argument.fields)}
        return {key: _value(each, f"{name}.{key}", shape) for key, each in fields.items()}
    if argument.dtype is None or argument.constexpr:  # Triton's, which may be any Python value
        if isinstance(argument.value, int | float | str):
            with contextlib.suppress(ValueError):
                return evaluate(argument.value, shape)
        return str(argument.value)
    dtype = dtype_name(argument.dtype)
    given: list[Any] = argument.value if isinstance(argument.value, list) else [argument.value]
    items: list[int | float]
    if is_float(dtype):
        with np.errstate(over="ignore"):  # rounded as the kernel gets them
            passed = np.array(numbers(argument, shape, given), numpy_type(dtype))
        items = passed.astype(float).tolist()
    else:  # Triton widens one that does not fit its type
        items = [(bool if dtype == "bool" else int)(whole(each, shape, None)) for each in given]
    return items if isinstance(argument.value, list) else items[0]
