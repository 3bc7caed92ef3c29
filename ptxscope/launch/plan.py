"""Binds a launch to one kernel at one shape, and checks it against the real parameters."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from msgspec import structs

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability
from ptxscope.hardware.occupancy import occupancy
from ptxscope.launch import buffers
from ptxscope.launch.buffers import POINTER_BYTES, Buffer, Pointers
from ptxscope.launch.dtypes import dtype_name, is_float, numpy_type
from ptxscope.launch.expressions import Shape, evaluate, whole
from ptxscope.launch.reference import Reference, bind_reference
from ptxscope.launch.spec import (
    Argument,
    Launch,
    Triple,
    block_of,
    cluster_of,
    grid_of,
    naming,
    shared_bytes_of,
)
from ptxscope.launch.target import Parameter, Target
from ptxscope.support.words import suggestion

TRITON_ALIGNMENT = 16  # bytes, that it is compiled for
_LARGEST_CLUSTER = 16  # on any GPU; 8 is portable


@dataclass(frozen=True)
class Plan:
    """Everything that one run needs, on the GPU or the CPU."""

    symbol: str
    shape: Shape
    grid: Triple
    block: Triple
    shared_bytes: int
    arguments: bytes  # laid out as the kernel reads them
    pointers: Pointers  # in `arguments`
    buffers: tuple[Buffer, ...]
    flops: float | None = None
    bytes_moved: float | None = None
    unfilled: tuple[tuple[str, str], ...] = ()  # variables left at zero, each with its space
    cluster: Triple | None = None  # blocks, as set at launch; None leaves it to the kernel
    cooperative: bool = False
    reference: Reference | None = None

    @property
    def is_stored(self) -> bool:
        return all(each.is_stored for each in self.buffers)

    def packed(self, addresses: dict[str, int]) -> bytes:
        data = bytearray(self.arguments)
        buffers.link(data, self.pointers, addresses)
        return bytes(data)


@dataclass
class _Packed:
    data: bytes
    alignment: int
    pointers: list[tuple[int, Buffer | str]] = field(default_factory=list)  # or another's name


def bind(launch: Launch, target: Target, shape: Shape, path: Path, side: str = "") -> Plan:
    place = f"{path}{side}"
    programs, each_takes = grid_of(launch, shape, place), target.blocks_per_program
    x, y, z = (a * b for a, b in zip(programs, each_takes, strict=True))
    grid = x, y, z
    block = (target.threads, 1, 1) if target.threads else block_of(launch, shape, place)
    shared = max(shared_bytes_of(launch, shape, place), target.dynamic_shared_bytes)
    with naming(f"{place}: block"):
        _check_launchable(target, grid, block, shared)
    if cluster := each_takes if max(each_takes) > 1 else cluster_of(launch, shape, place):
        with naming(f"{place}: cluster"):
            _check_cluster(target, grid, cluster)
    with naming(f"{place}: flops or bytes"):
        work = [None if n is None else evaluate(n, shape) for n in (launch.flops, launch.bytes)]
    data, pointers = _pack_arguments(launch, target, shape, path.parent, place)
    found = [buffer for _, buffer in pointers if isinstance(buffer, Buffer)]
    found += _globals(launch, target, shape, path.parent, place)
    names = [buffer.name for buffer in found]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise PtxscopeError(f"{place}: two buffers are named `{twice}`; rename one")
    return Plan(
        symbol=target.symbol,
        shape=shape,
        grid=grid,
        block=block,
        shared_bytes=shared,
        arguments=data,
        pointers=tuple((at, to if isinstance(to, str) else to.name) for at, to in pointers),
        buffers=tuple(_with_tolerances(buffer, launch) for buffer in found),
        flops=work[0],
        bytes_moved=work[1],
        unfilled=tuple(item for item in target.blank.items() if item[0] not in launch.globals),
        cluster=cluster,
        cooperative=launch.cooperative,
        reference=bind_reference(launch, target, shape, path),
    )


def _with_tolerances(buffer: Buffer, launch: Launch) -> Buffer:
    """Those at the top of the file are for floats: an index that is nearly right is wrong."""
    if not is_float(buffer.dtype):
        return buffer
    return replace(
        buffer,
        rtol=launch.rtol if buffer.rtol is None else buffer.rtol,
        atol=launch.atol if buffer.atol is None else buffer.atol,
    )


def _check_launchable(target: Target, grid: Triple, block: Triple, shared: int) -> None:
    threads, attributes = math.prod(block), target.attributes
    if threads > math.prod(attributes.get("maxntid", (threads,))):
        bound = math.prod(attributes["maxntid"])
        raise ValueError(
            f"{threads} threads is past the launch bound of {target.name}; use {bound}"
        )
    if block != attributes.get("reqntid", block):
        raise ValueError(f"{target.name} requires a block of {list(attributes['reqntid'])}")
    cluster = attributes.get("reqnctapercluster", ())
    if any(size % max(unit, 1) for size, unit in zip(grid, cluster, strict=False)):
        raise ValueError(f"the grid must be a multiple of the kernel's cluster, {list(cluster)}")
    total = target.static_shared_bytes + shared
    resident = occupancy(target.arch, threads, target.registers, total)
    if resident and not resident.blocks:
        raise ValueError(
            f"{target.name} cannot launch on {target.arch} with {threads} threads, "
            f"{target.registers} registers and {total} shared bytes: past the limit on "
            f"{resident.limit}; use a smaller block or less shared memory"
        )


def _check_cluster(target: Target, grid: Triple, cluster: Triple) -> None:
    if capability(target.arch) < 90:
        raise ValueError(f"{target.arch} has no clusters; use --arch sm_90 or later")
    if cluster != (required := target.attributes.get("reqnctapercluster", cluster)):
        raise ValueError(f"{target.name} requires a cluster of {list(required)}")
    most = math.prod(target.attributes.get("maxclusterrank", (_LARGEST_CLUSTER,)))
    if math.prod(cluster) > most:
        raise ValueError(f"{list(cluster)} is past the limit of {most} blocks; shrink it")
    if any(size % unit for size, unit in zip(grid, cluster, strict=True)):
        raise ValueError(f"{list(cluster)} does not divide the grid, {list(grid)}; round that up")


def _pack_arguments(
    launch: Launch, target: Target, shape: Shape, folder: Path, place: str
) -> tuple[bytes, list[tuple[int, Buffer | str]]]:
    given = [(n, each) for n, each in enumerate(launch.args) if n not in target.compiled_in]
    wanted = target.parameters[: len(target.parameters) - target.hidden_parameters]
    if len(given) != len(wanted):
        raise PtxscopeError(
            f"{place}: args has {len(given)} ({', '.join(each.name for _, each in given)}), but "
            f"{target.name} takes {len(wanted)} ({', '.join(map(str, wanted))}); list one for each "
            "parameter, and use a [new] table if the two sides differ"
        )
    data = bytearray(max((each.offset + each.size for each in target.parameters), default=0))
    pointers: list[tuple[int, Buffer | str]] = []
    for (index, argument), parameter in zip(given, wanted, strict=True):
        name = argument.name or parameter.name or f"arg{index}"
        if target.threads and argument.shape is None:  # the JIT picks a scalar's type by its value
            argument = structs.replace(argument, dtype=parameter.dtype)
        with naming(f"{place}: args[{index}] ({name})"):
            packed = _pack(argument, name, shape, folder)
            _check_parameter(argument, packed, parameter, target.name)
            if target.threads and packed.pointers and packed.data[0] % TRITON_ALIGNMENT:
                raise ValueError(f"`start` must be a multiple of {TRITON_ALIGNMENT} bytes here")
        data[parameter.offset : parameter.offset + len(packed.data)] = packed.data
        pointers += ((parameter.offset + at, buffer) for at, buffer in packed.pointers)
    return bytes(data), pointers


def _pack(argument: Argument, name: str, shape: Shape, folder: Path) -> _Packed:
    if argument.constexpr:
        raise ValueError("`constexpr` is for Triton; a CUDA kernel's constants are not arguments")
    if argument.shape is not None:
        buffer = buffers.describe(argument, name, shape, folder)
        start = whole(argument.start, shape, 0) * numpy_type(buffer.dtype).itemsize
        if start > buffer.nbytes:
            raise ValueError(f"`start` is past the end of its {math.prod(buffer.shape)} elements")
        data = start.to_bytes(POINTER_BYTES, "little")
        return _Packed(data, POINTER_BYTES, [(0, argument.same_as or buffer)])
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
    return _Packed(values.tobytes(), dtype.itemsize)


def _pack_struct(fields: list[Argument], name: str, shape: Shape, folder: Path) -> _Packed:
    """C's layout: each field at a multiple of its alignment, and the whole padded to the widest."""
    whole_struct = _Packed(b"", 1)
    for index, each in enumerate(fields):
        try:
            part = _pack(each, f"{name}.{each.name or index}", shape, folder)
        except ValueError as error:
            raise ValueError(f"fields[{index}] ({each.name}): {error}") from None
        end = len(whole_struct.data)
        offset = end + -end % part.alignment if each.offset is None else each.offset
        if offset < end:
            raise ValueError(
                f"fields[{index}] ({each.name}): offset {offset} overlaps the one before"
            )
        whole_struct.data = whole_struct.data.ljust(offset, b"\0") + part.data
        whole_struct.alignment = max(whole_struct.alignment, part.alignment)
        whole_struct.pointers += ((offset + at, buffer) for at, buffer in part.pointers)
    whole_struct.data += bytes(-len(whole_struct.data) % whole_struct.alignment)
    return whole_struct


def _check_parameter(
    argument: Argument, packed: _Packed, parameter: Parameter, kernel: str
) -> None:
    size = len(packed.data)
    takes = f"{kernel} takes `{parameter}` there"
    if argument.fields is not None:
        size = max(size + -size % parameter.alignment, 1)
    if size != parameter.size:
        raise ValueError(
            f"is {size} bytes, but {takes}, of {parameter.size}; check dtype and order, "
            "and use a [new] table if the two sides differ"
        )
    if argument.fields is not None:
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


def _globals(
    launch: Launch, target: Target, shape: Shape, folder: Path, place: str
) -> list[Buffer]:
    """Those that the file fills, and every other that the kernel could write."""
    found = {name: each for name, each in target.variables.items() if name in target.writable}
    for name, argument in launch.globals.items():
        with naming(f"{place}: globals.{name}"):
            if name not in target.variables:
                hint = suggestion(name, target.variables) if target.variables else "remove it"
                raise ValueError(f"the module has no such variable; {hint}")
            variable = target.variables[name]
            if argument.fields is not None:
                packed = _pack_struct(argument.fields, name, shape, folder)
                if packed.pointers:
                    raise ValueError("a global cannot hold a buffer; pass that as an argument")
                buffer = Buffer(name, "uint8", (len(packed.data),), packed.data)
            else:
                count = variable.nbytes // numpy_type(dtype_name(argument.dtype)).itemsize
                sized = structs.replace(argument, shape=argument.shape or count)
                buffer = buffers.describe(sized, name, shape, folder)
            if not 0 < buffer.nbytes <= variable.nbytes:
                raise ValueError(
                    f"is {buffer.nbytes} bytes, but the variable has {variable.nbytes}"
                )
            found[name] = _whole_variable(buffer, variable)
    return list(found.values())


def _whole_variable(given: Buffer, variable: Buffer) -> Buffer:
    """What the file leaves out keeps its initializer, and is compared like the rest."""
    if given.nbytes == variable.nbytes:
        return replace(given, symbol=variable.symbol)
    count = variable.nbytes // numpy_type(given.dtype).itemsize
    return replace(given, shape=(count,), fill=variable.fill, symbol=variable.symbol, head=given)
