"""Python values as a kernel's arguments. Arrays are lent to the device, not copied."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ptxscope.emulator.device import Allocation, Array, Device, untouched_zeros
from ptxscope.errors import PtxscopeError
from ptxscope.launch import spec
from ptxscope.launch.dtypes import RTOLS, is_float, numpy_type
from ptxscope.launch.plan import SCRATCH
from ptxscope.launch.target import Parameter, Target

_CUDA_ALIGNMENT = 256  # of an allocation; a view keeps its offset from one


def described(value: Any) -> spec.Argument:
    """Describes a value as a launch file would, which tells Triton what to compile."""
    if isinstance(value, np.ndarray):
        return spec.Argument(dtype=value.dtype.name, shape=list(value.shape) or [1])
    if isinstance(value, np.generic):
        return spec.Argument(dtype=value.dtype.name, value=value.item())
    return spec.Argument(value=repr(value) if value is None or isinstance(value, str) else value)


def _arrays(value: Any, name: str) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray):
        yield name, value
    for index, each in enumerate(value if isinstance(value, list | tuple) else ()):
        yield from _arrays(each, f"{name}[{index}]")


def _owner(array: Array) -> Array:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


class _Bytes:
    """Lets NumPy view a range of an array's memory as bytes, whatever the array's strides."""

    def __init__(self, arrays: Sequence[Array], start: int, end: int) -> None:
        self.arrays = arrays  # keeps the memory alive
        is_read_only = not any(each.flags.writeable for each in arrays)
        self.__array_interface__ = {
            "data": (start, is_read_only),
            "shape": (end - start,),
            "typestr": "u1",
            "version": 3,
        }


class Arguments:
    def __init__(self, target: Target, values: Sequence[Any], place: Path, blocks: int) -> None:
        self.device = Device()
        self._addresses: dict[int, int] = {}  # by the array's id
        given = [(n, each) for n, each in enumerate(values) if n not in target.compiled_in]
        wanted = target.parameters[: len(target.parameters) - target.hidden_parameters]
        if len(given) != len(wanted):
            takes = ", ".join(map(str, wanted))
            raise PtxscopeError(
                f"{place}: args has {len(given)}, but {target.name} takes {len(wanted)} ({takes})"
            )
        named = [
            (each.name or f"arg{n}", n, value, each)
            for (n, value), each in zip(given, wanted, strict=True)
        ]
        self._lend([item for name, _, value, _ in named for item in _arrays(value, name)])
        data = bytearray(max((each.offset + each.size for each in target.parameters), default=0))
        for name, index, value, parameter in named:
            with spec.naming(f"{place}: args[{index}] ({name})"):
                content = self._parameter(value, name, parameter)
            data[parameter.offset : parameter.offset + len(content)] = content
        if target.scratch_bytes:
            memory = untouched_zeros(target.scratch_bytes * blocks)
            scratch = self.device.add(
                Allocation(SCRATCH, memory, is_unwritten=True, is_padded=True)
            )
            offset = target.parameters[len(wanted)].offset
            data[offset : offset + 8] = scratch.address.to_bytes(8, "little")
        self.packed = bytes(data)

    def _lend(self, arrays: list[tuple[str, Array]]) -> None:
        """Arrays whose memory overlaps share an allocation, which spans just them."""
        groups: list[list[tuple[str, Array]]] = []
        end = 0
        for name, array in sorted(arrays, key=lambda item: byte_bounds(item[1])):
            low, high = byte_bounds(array)
            if not groups or low >= end:
                groups.append([])
            groups[-1].append((name, array))
            end = max(end, high)
        for group in groups:
            name, first = group[0]
            members = [array for _, array in group]
            start, end = byte_bounds(first)[0], max(byte_bounds(each)[1] for each in members)
            lead = (start - byte_bounds(_owner(first))[0]) % _CUDA_ALIGNMENT
            data = np.asarray(_Bytes(members, start - lead, end))
            dtype = first.dtype if first.dtype.name in RTOLS else None
            rtol = RTOLS.get(first.dtype.name, 0)
            is_padded = first.dtype.names is not None
            lent = self.device.add(
                Allocation(name, data, dtype, rtol, is_padded=is_padded, lead=lead)
            )
            self._addresses |= {
                id(each): lent.address + lead + each.ctypes.data - start for each in members
            }

    def _parameter(self, value: Any, name: str, parameter: Parameter) -> bytes:
        takes = f"the kernel takes `{parameter}` there"
        if isinstance(value, np.ndarray):
            if parameter.handle:
                kind = parameter.handle.kind.replace("_", " ")
                raise ValueError(f"is an array, but the kernel uses a {kind}; use a launch file")
            if value.dtype.hasobject or (parameter.is_pointer is False and parameter.dtype):
                raise ValueError(f"is an array of {value.dtype}, but {takes}")
            if (
                parameter.dtype
                and is_float(parameter.dtype)
                and value.dtype.name != parameter.dtype
            ):
                raise ValueError(f"is {value.dtype}, but {takes}; use .astype('{parameter.dtype}')")
        elif isinstance(value, int | float | np.number | np.bool_) and parameter.size <= 8:
            if parameter.is_pointer and value:
                raise ValueError(f"is a number, but {takes}; give a NumPy array")
            value = _scalar(value, parameter)
        content, _ = self._pack(value, name)
        if len(content) + -len(content) % parameter.alignment != parameter.size:
            raise ValueError(f"is {len(content)} bytes, but {takes}, of {parameter.size}")
        return content

    def _pack(self, value: Any, name: str) -> tuple[bytes, int]:
        """A value's bytes and alignment. A list is a pointer to its items; a tuple is a struct."""
        if value is None or isinstance(value, np.ndarray):
            return self._addresses.get(id(value), 0).to_bytes(8, "little"), 8
        if isinstance(value, list):
            table = np.frombuffer(bytearray(self._pack(tuple(value), name)[0]), np.uint8)
            return self.device.add(Allocation(name, table)).address.to_bytes(8, "little"), 8
        if isinstance(value, tuple):
            content, widest = b"", 1
            for part, alignment in (self._pack(each, name) for each in value):
                content += bytes(-len(content) % alignment) + part
                widest = max(widest, alignment)
            return content + bytes(-len(content) % widest), widest
        if isinstance(value, np.generic):
            return value.tobytes(), value.dtype.alignment
        if isinstance(value, bytes):
            return value, 1
        raise ValueError(f"cannot pass {value!r} here; give it a type, as in numpy.float32(1.5)")


def _scalar(value: Any, parameter: Parameter) -> Any:
    """Converts a number to the parameter's own type, where that is known."""
    is_real = isinstance(value, float | np.floating)
    if not parameter.dtype and isinstance(value, np.generic):
        return value
    name = parameter.dtype or f"{'float' if is_real else 'int'}{8 * parameter.size}"
    if is_real and not is_float(name):
        raise ValueError(f"is {value}, but the kernel takes `{parameter}` there")
    try:
        return np.array(float(value) if is_float(name) else int(value), numpy_type(name))[()]
    except OverflowError:
        raise ValueError(f"{value} does not fit in {name}") from None
