"""Binds a launch to one kernel at one shape, and checks it against the real parameters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability
from ptxscope.hardware.occupancy import occupancy
from ptxscope.launch import buffers
from ptxscope.launch.argument_bytes import (
    Packed,
    PlacedMap,
    check_parameter,
    descriptor_numbers,
    pack,
)
from ptxscope.launch.buffers import POINTER_BYTES, Buffer, Pointers
from ptxscope.launch.dtypes import dtype_name, is_float, numpy_type
from ptxscope.launch.expressions import Shape, evaluate
from ptxscope.launch.objects import BASE_ALIGNMENT
from ptxscope.launch.reference import Reference, bind_reference
from ptxscope.launch.spec import (
    Argument,
    LaunchSpec,
    PastLimit,
    Triple,
    block_of,
    cluster_of,
    grid_of,
    naming,
    shared_bytes_of,
)
from ptxscope.launch.target import Target
from ptxscope.support.words import suggestion

TRITON_ALIGNMENT = 16  # bytes, that it is compiled for
SCRATCH = "Triton's scratch"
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
    tensor_maps: tuple[PlacedMap, ...] = ()  # those that a launch file describes
    constants: tuple[int, ...] = field(default=(), compare=False)  # Triton's whole constexprs
    pinned: tuple[int, ...] = field(default=(), compare=False)  # as in Packed
    refusal: str = ""  # why CUDA would not launch it; then the rest means nothing

    @property
    def is_stored(self) -> bool:
        return all(each.is_stored for each in self.buffers)

    def is_like(self, other: "Plan") -> bool:
        """Whether two plans are the same launch, apart from the kernel's name."""
        return self == replace(other, symbol=self.symbol)

    def packed(self, addresses: dict[str, int]) -> bytes:
        data = bytearray(self.arguments)
        buffers.link(data, self.pointers, addresses)
        return bytes(data)


def bind(launch: LaunchSpec, target: Target, shape: Shape, path: Path, side: str = "") -> Plan:
    place = f"{path}{side}"
    programs, each_takes = grid_of(launch, shape, place), target.blocks_per_program
    x, y, z = (a * b for a, b in zip(programs, each_takes, strict=True))
    grid = x, y, z
    block = (target.threads, 1, 1) if target.threads else block_of(launch, shape, place)
    shared = max(shared_bytes_of(launch, shape, place), target.dynamic_shared_bytes)
    with naming(f"{place}: block"):
        _check_launchable(target, grid, block, shared)
    cluster = each_takes if max(each_takes) > 1 else cluster_of(launch, shape, place)
    if cluster:
        with naming(f"{place}: cluster"):
            _check_cluster(target, grid, cluster)
    with naming(f"{place}: flops or bytes"):
        flops = None if launch.flops is None else evaluate(launch.flops, shape)
        bytes_moved = None if launch.bytes is None else evaluate(launch.bytes, shape)
    packed = _pack_arguments(launch, target, shape, path.parent, place)
    if target.scratch_bytes and target.hidden_parameters:
        packed.add(target.parameters[-target.hidden_parameters].offset, _scratch(target, grid))
    size = max((each.offset + each.size for each in target.parameters), default=0)
    packed.add(size, _globals(launch, target, shape, path.parent, place))
    found = [_as_base(each) if each.name in packed.bases else each for each in packed.buffers]
    names = [buffer.name for buffer in found]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise PtxscopeError(f"{place}: two buffers are named `{twice}`; rename one")
    return Plan(
        symbol=target.symbol,
        shape=shape,
        grid=grid,
        block=block,
        shared_bytes=shared,
        arguments=packed.data,
        pointers=tuple(packed.pointers),
        buffers=tuple(_with_tolerances(buffer, launch) for buffer in found),
        flops=flops,
        bytes_moved=bytes_moved,
        unfilled=tuple(item for item in target.blank.items() if item[0] not in launch.globals),
        cluster=cluster,
        cooperative=launch.cooperative,
        reference=bind_reference(launch, target, shape, path),
        tensor_maps=tuple(packed.maps),
        pinned=tuple(packed.pinned),
        constants=whole_numbers(each.value for each in launch.args if each.constexpr),
    )


def whole_numbers(values: Iterable[object]) -> tuple[int, ...]:
    return tuple(each for each in values if isinstance(each, int) and not isinstance(each, bool))


def _as_base(buffer: Buffer) -> Buffer:
    """Aligns a buffer under a texture or tensor map, so the search keeps its offset legal."""
    return replace(buffer, align=max(buffer.align or 1, BASE_ALIGNMENT))


def _with_tolerances(buffer: Buffer, launch: LaunchSpec) -> Buffer:
    """Applies the file's default tolerances to floats only: a nearly right index is wrong."""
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
        raise PastLimit(f"{threads} threads is past the launch bound of {target.name}; use {bound}")
    if block != attributes.get("reqntid", block):
        raise PastLimit(f"{target.name} requires a block of {list(attributes['reqntid'])}")
    cluster = attributes.get("reqnctapercluster", ())
    if any(size % max(unit, 1) for size, unit in zip(grid, cluster, strict=False)):
        raise PastLimit(f"the grid must be a multiple of the kernel's cluster, {list(cluster)}")
    total = target.static_shared_bytes + shared
    resident = occupancy(target.arch, threads, target.registers, total)
    if resident and not resident.blocks:
        raise PastLimit(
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
    launch: LaunchSpec, target: Target, shape: Shape, folder: Path, place: str
) -> Packed:
    given = [(n, each) for n, each in enumerate(launch.args) if n not in target.compiled_in]
    wanted = target.parameters[: len(target.parameters) - target.hidden_parameters]
    if len(given) + sum(each.parameters - 1 for each in target.descriptors.values()) != len(wanted):
        raise PtxscopeError(
            f"{place}: args has {len(given)} ({', '.join(each.name for _, each in given)}), but "
            f"{target.name} takes {len(wanted)} ({', '.join(map(str, wanted))}); list one for each "
            "parameter, and use a [new] table if the two sides differ"
        )
    arguments = Packed()
    for index, argument in given:
        parameter, *further = target.parameters_of(index)
        descriptor = target.descriptors.get(index)
        name = argument.name or parameter.name or f"arg{index}"
        if target.threads and argument.shape is None:  # the JIT picks a scalar's type by its value
            argument = structs.replace(argument, dtype=parameter.dtype)
        with naming(f"{place}: args[{index}] ({name})"):
            packed = pack(argument, name, shape, folder, descriptor)
            if argument.tensor_map and not descriptor and parameter.size == POINTER_BYTES:
                packed = packed.stored(f"{name}.tensor_map")
            check_parameter(argument, packed, parameter, target.name)
            if target.threads and packed.pointers and packed.data[0] % TRITON_ALIGNMENT:
                raise ValueError(f"`start` must be a multiple of {TRITON_ALIGNMENT} bytes here")
            arguments.add(parameter.offset, packed)
            numbers = descriptor_numbers(argument, shape, descriptor) if descriptor else ()
            for parameter, number in zip(further, numbers, strict=True):
                scalar = Argument(dtype=parameter.dtype, value=number)
                arguments.add(parameter.offset, pack(scalar, name, shape, folder))
    return arguments


def _scratch(target: Target, grid: Triple) -> Packed:
    """Makes the scratch buffer in which a Triton kernel keeps its own tensor maps."""
    size = (target.scratch_bytes * math.prod(grid),)
    buffer = Buffer(SCRATCH, "uint8", size, "poison", padded=True, compare="none")
    return Packed(bytes(POINTER_BYTES), POINTER_BYTES, [(0, buffer.name)], [buffer])


def _globals(launch: LaunchSpec, target: Target, shape: Shape, folder: Path, place: str) -> Packed:
    """Packs the variables that the file fills, and every other that the kernel could write."""
    found = {name: each for name, each in target.variables.items() if name in target.writable}
    behind = Packed()  # the variables that hold an object
    for name, argument in launch.globals.items():
        with naming(f"{place}: globals.{name}"):
            if name not in target.variables:
                hint = suggestion(name, target.variables) if target.variables else "remove it"
                raise ValueError(f"the module has no such variable; {hint}")
            variable = target.variables[name]
            if argument.object_keys:
                packed = pack(argument, name, shape, folder).stored(f"{name}.variable")
                buffer = packed.buffers.pop()
                behind.add(0, packed)
            elif argument.fields is not None:
                packed = pack(Argument(fields=argument.fields), name, shape, folder)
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
    return Packed(buffers=[*behind.buffers, *found.values()], maps=behind.maps, bases=behind.bases)


def _whole_variable(given: Buffer, variable: Buffer) -> Buffer:
    """What the file leaves out keeps its initializer, and is compared like the rest."""
    if given.nbytes == variable.nbytes:
        return replace(given, symbol=variable.symbol)
    count = variable.nbytes // numpy_type(given.dtype).itemsize
    return replace(given, shape=(count,), fill=variable.fill, symbol=variable.symbol, head=given)
