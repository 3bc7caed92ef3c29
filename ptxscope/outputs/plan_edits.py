"""A bound launch with other numbers or buffers in it, or for another kernel of the same source."""

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np

from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch.buffers import Buffer, Derived
from ptxscope.launch.dtypes import RTOLS, integer_range, is_float, numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.launch.target import Parameter

Number = int | float


@functools.lru_cache(maxsize=64)
def parameters_of(kernel: Kernel) -> dict[str, Parameter]:
    found = enumerate(target_of(kernel).parameters)
    return {each.name or f"arg{index}": each for index, each in found}


def _numbers(kernel: Kernel) -> dict[str, Parameter]:
    """Returns the parameters and struct fields that are one number, with their offsets."""
    found = dict(parameters_of(kernel))
    for name, struct in parameters_of(kernel).items():
        for each in struct.fields:
            found[f"{struct.label or name}.{each.name}"] = each._replace(
                offset=struct.offset + each.offset
            )
    return {
        name: each
        for name, each in found.items()
        if each.is_pointer is False
        and each.dtype in RTOLS
        and numpy_type(each.dtype).itemsize == each.size
    }


def scalars_of(kernel: Kernel, plan: Plan) -> dict[str, Number]:
    addresses, found = dict(plan.pointers), dict[str, Number]()
    for name, each in _numbers(kernel).items():
        if each.offset not in addresses:
            (value,) = np.frombuffer(plan.arguments, numpy_type(str(each.dtype)), 1, each.offset)
            found[name] = float(value) if is_float(str(each.dtype)) else int(value)
    return found


def free_scalars(kernel: Kernel, plan: Plan) -> dict[str, Number]:
    """Returns the scalars that the search may change."""
    numbers, found = _numbers(kernel), scalars_of(kernel, plan).items()
    return {name: value for name, value in found if numbers[name].offset not in plan.pinned}


def has_addresses(kernel: Kernel, plan: Plan) -> bool:
    """Whether pointers also lie in a buffer, a tensor map or a texture, with sizes of their own."""
    has_object = any(each.handle for each in parameters_of(kernel).values())
    return has_object or bool(plan.tensor_maps) or any(each.pointers for each in plan.buffers)


def with_scalars(kernel: Kernel, plan: Plan, values: Mapping[str, Number]) -> Plan | None:
    """Sets some scalars, or returns None if one does not fit its type.

    The reference is bound to the old values, so it is dropped.
    """
    arguments = bytearray(plan.arguments)
    for name, each in _numbers(kernel).items():
        if name not in values:
            continue
        dtype = str(each.dtype)
        if not is_float(dtype):
            least, most = integer_range(dtype)
            if not least <= values[name] <= most:
                return None
        data = np.array(values[name]).astype(numpy_type(dtype)).tobytes()
        arguments[each.offset : each.offset + each.size] = data
    return dataclasses.replace(plan, arguments=bytes(arguments), reference=None)


def moved(plan: Plan, source: Kernel, to: Kernel, more: Mapping[str, Number]) -> Plan | None:
    """Rebinds a plan to another kernel, by parameter names.

    `more` has values for those that only `to` takes.
    """
    before, after = parameters_of(source), parameters_of(to)
    values = {**scalars_of(source, plan), **more}
    arguments = bytearray(max((each.offset + each.size for each in after.values()), default=0))
    pointers: list[tuple[int, str]] = []
    for name, each in after.items():
        if (own := before.get(name)) and own.size == each.size:
            span = range(own.offset, own.offset + own.size)
            arguments[each.offset : each.offset + each.size] = plan.arguments[
                span.start : span.stop
            ]
            pointers += (
                (at - own.offset + each.offset, b) for at, b in plan.pointers if at in span
            )
        elif name not in values.keys() & _numbers(to).keys():
            return None
    plan = dataclasses.replace(
        plan, symbol=to.symbol, arguments=bytes(arguments), pointers=tuple(pointers)
    )
    return with_scalars(to, plan, values)


def generalised(kernel: Kernel, plan: Plan, values: Mapping[str, Number]) -> Plan | None:
    """Rebinds a plan to a Triton kernel's general code, with other values for some scalars."""
    variant, ones = kernel.general.build.triton, dict.fromkeys(kernel.ones, 1)
    found = moved(plan, kernel, kernel.general, {**ones, **values})
    if not (found and variant):
        return None
    return dataclasses.replace(found, shared_bytes=variant.shared_bytes)


def reshaped(buffer: Buffer, shape: tuple[int, ...], is_drawn: bool, dtype: str = "") -> Buffer:
    """Gives a buffer another shape.

    Its given values are drawn from at random, or else repeated from the start.
    """
    if (shape, dtype or buffer.dtype) == (buffer.shape, buffer.dtype):
        return buffer
    is_given = not isinstance(buffer.fill, str) and math.prod(buffer.shape) > 0
    fill = Derived(buffer, is_drawn) if is_given else buffer.fill
    return dataclasses.replace(buffer, shape=shape, dtype=dtype or buffer.dtype, fill=fill)


def doubled(buffer: Buffer) -> Buffer:
    """Flattens a buffer, with room for a stride of 2. A variable keeps its declared size."""
    return buffer if buffer.symbol else reshaped(buffer, (2 * math.prod(buffer.shape),), False)
