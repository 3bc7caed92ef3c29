"""Turns one of a program's launches into a Plan, from its memory before and after."""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptxscope.compare.metrics import Geometry
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation
from ptxscope.host.contents import Content
from ptxscope.host.launches import HostLaunch, HostTensor
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.launch import tensor_maps
from ptxscope.launch.buffers import POINTER_BYTES, Buffer
from ptxscope.launch.dtypes import is_float, numpy_type
from ptxscope.launch.expressions import Shape
from ptxscope.launch.plan import Plan, whole_numbers
from ptxscope.launch.target import Parameter
from ptxscope.recording import element_types, pointers
from ptxscope.recording.element_types import Declared
from ptxscope.recording.pointers import Pointer
from ptxscope.recording.signatures import Signature
from ptxscope.recording.store import Store

_MOST_SIZES = 4  # that name a launch
_TRITON_OPTIONS = ("num_warps", "num_stages")


@dataclass(frozen=True, eq=False)
class Recorded:
    """One launch. The contents of its buffers are on disk only if it was sampled."""

    number: int  # in the order of the whole run
    signature: Signature
    plan: Plan
    caller: str
    constants: Mapping[str, object]
    inputs: Mapping[str, str]  # a digest of each buffer that it does not simply overwrite
    outputs: Mapping[str, str]  # and afterwards, of each that it wrote
    read: frozenset[str]
    exposed: frozenset[str]  # of its outputs, those that the host can read unseen
    tensors: Mapping[str, HostTensor]  # by buffer
    is_faulty: bool
    is_complete: bool
    is_too_large: bool
    writes_heap: bool  # which `outputs` knows nothing of

    @property
    def kernel(self) -> Kernel:
        return self.signature.kernel

    @property
    def data(self) -> frozenset[str]:
        """The digests of what it read, whatever its parameters are called."""
        return frozenset(self.inputs[name] for name in self.read)

    @functools.cached_property
    def kind(self) -> Hashable:
        """A key that is equal for launches which differ only in their data."""
        plan, parameters = self.plan, self.signature.parameters
        scalars = self.scalars.items()
        sizes = tuple(
            value for name, value in scalars if not is_float(parameters[name].dtype or "")
        )
        buffers = tuple((each.dtype, each.shape) for each in plan.buffers)
        return self.signature, plan.grid, plan.block, plan.shared_bytes, sizes, buffers

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.plan.buffers)

    @property
    def geometry(self) -> Geometry:
        return Geometry(math.prod(self.plan.block), "recorded", self.plan.shared_bytes)

    @property
    def scalars(self) -> dict[str, bytes]:
        """The parameters that hold no pointer."""
        return {
            name: self.plan.arguments[each.offset : each.offset + each.size]
            for name, each in self.signature.parameters.items()
            if not any(0 <= at - each.offset < each.size for at, _ in self.plan.pointers)
        }


class _Before(NamedTuple):
    digest: str
    is_unwritten: bool  # all of it
    content: Content | None  # a copy, unless the launch is too large


class Arguments:
    """The buffers that a launch is given, each with a name."""

    def __init__(self, launch: HostLaunch, signature: Signature) -> None:
        self.launch, self.signature = launch, signature
        self.device = launch.module.device
        self._symbols = signature.variables(launch.module)
        self._names = {each: names.name(symbol) for each, symbol in self._symbols.items()}
        self._described = {each.offset: each for each in launch.tensors}
        self._declared: dict[Allocation, list[Declared]] = defaultdict(list)
        self._pointers: list[Pointer] = []
        self._scratch: set[Allocation] = set()
        for name, parameter in signature.parameters.items():
            for each in pointers.in_parameters(launch, parameter):
                self._add_pointer(each, name, parameter)

    def _reachable(self) -> list[Allocation]:
        if not self.signature.loads_pointers:
            return list(self._names)
        return pointers.reachable(self._names, self.device.allocations.values())

    def _add_pointer(self, pointer: Pointer, name: str, parameter: Parameter) -> None:
        offset, target = pointer
        is_map = (offset, parameter.size) == (parameter.offset, tensor_maps.SIZE)
        if parameter.handle and parameter.is_pointer:  # its object starts with its buffer's address
            others = self.device.allocations.values()
            for inner in pointers.in_memory(target, target.data[:POINTER_BYTES], others):
                self._name(inner.target, name)
            name += f".{parameter.handle.kind}"
        elif not (parameter.is_pointer or is_map):
            name = f"{parameter.label or name}.{parameter.member(offset - parameter.offset)}"
        self._pointers.append(pointer)
        self._name(target, name)
        self._declared[target].append(_declared(parameter, self._described.get(offset)))
        if name in self.signature.scratch and self._names[target] == name:
            self._scratch.add(target)

    def _name(self, allocation: Allocation, name: str) -> None:
        taken, number = set(self._names.values()), 1
        while (free := name if number == 1 else f"{name}_{number}") in taken:
            number += 1
        self._names.setdefault(allocation, free)

    def _tensors(self) -> dict[str, HostTensor]:
        """Maps each buffer to the first tensor that lies in it."""
        found: dict[str, HostTensor] = {}
        for offset, target in self._pointers:
            if offset in self._described:
                found.setdefault(self._names[target], self._described[offset])
        return found

    def _plan(self, buffers: tuple[Buffer, ...]) -> Plan:
        launch = self.launch
        arguments = bytearray(launch.parameters)
        pointers.unlink(arguments, self._pointers)
        addresses = {each.offset for each in self._pointers}
        return Plan(
            symbol=launch.kernel.symbol,
            shape=_sizes(launch, self.signature.parameters, addresses),
            grid=launch.grid,
            block=launch.block,
            shared_bytes=launch.shared_bytes,
            arguments=bytes(arguments),
            pointers=tuple((each.offset, self._names[each.target]) for each in self._pointers),
            buffers=buffers,
            cluster=launch.cluster or self.signature.cluster,
            cooperative=launch.is_cooperative,
            constants=whole_numbers(
                value for name, value in launch.constants.items() if name not in _TRITON_OPTIONS
            ),
        )

    def _dtype(self, allocation: Allocation) -> str:
        offsets = [each.offset for each in self._pointers if each.target is allocation]
        stored, loaded = self.signature.types_through(offsets)
        return element_types.of(allocation, self._declared[allocation], stored, loaded)

    @staticmethod
    def _shape(tensor: HostTensor | None, count: int) -> tuple[int, ...]:
        return tensor.shape if tensor and _is_whole(tensor, count) else (count,)


class Capture(Arguments):
    """One launch's memory. Make it before the launch runs, and `finish` it afterwards."""

    def __init__(self, launch: HostLaunch, signature: Signature, store: Store) -> None:
        super().__init__(launch, signature)
        self.store = store
        self.contents: dict[str, Content] = {}  # that the plan needs, by digest
        held = self._reachable()
        self._is_too_large = sum(each.data.size for each in held) > store.largest_launch
        self._before = {each: self._look(each) for each in held}

    def _look(self, allocation: Allocation) -> _Before:
        content = Content.of(self.device, allocation)
        is_unwritten = content.unwritten is not None and bool((content.unwritten == 0xFF).all())
        copy = None if self._is_too_large or is_unwritten else content.copy()
        return _Before("unwritten" if is_unwritten else content.digest(), is_unwritten, copy)

    def finish(self, outcome: CheckedRun, number: int) -> Recorded:
        uses = {each: use for each, use in outcome.uses.items() if each not in self._scratch}
        self._name_indirect(uses)
        tensors = self._tensors()
        buffers, inputs, outputs, read = [], {}, {}, set()
        for allocation, name in self._names.items():
            buffer, digest = self._buffer(allocation, outcome, tensors.get(name))
            buffers.append(buffer)
            if digest:
                inputs[name] = digest
            use = uses.get(allocation)
            if use and use.read:
                read.add(name)
            if use and use.written:
                outputs[name] = Content.of(self.device, allocation).digest()
        return Recorded(
            number=number,
            signature=self.signature,
            plan=self._plan(tuple(buffers)),
            caller=self.launch.caller,
            constants=self.launch.constants,
            inputs=inputs,
            outputs=outputs,
            read=frozenset(read),
            exposed=frozenset(
                n for a, n in self._names.items() if n in outputs and self._is_exposed(a)
            ),
            tensors=tensors,
            is_faulty=bool(outcome.faults),
            is_complete=outcome.is_complete,
            is_too_large=self._is_too_large,
            writes_heap=outcome.writes_heap,
        )

    def _is_exposed(self, allocation: Allocation) -> bool:
        return self.launch.host_writes(allocation) is None

    def address_of(self, name: str) -> int:
        return next(each.address for each, own in self._names.items() if own == name)

    def _name_indirect(self, used: Collection[Allocation]) -> None:
        """Names the buffers that pointers lead to, in pointer order, so that both sides agree."""
        variables = set(self.launch.module.variables.values())
        for each in [*self._before, *used]:
            if each in used and each not in self._names and each not in variables:
                self._name(each, "indirect")

    def _buffer(
        self, allocation: Allocation, outcome: CheckedRun, tensor: HostTensor | None
    ) -> tuple[Buffer, str | None]:
        """Records an allocation as a buffer, with a digest of its contents if they mattered."""
        use, size = outcome.uses.get(allocation), allocation.data.size
        if allocation in self._scratch:
            return Buffer(self._names[allocation], "uint8", (size,), "poison", compare="none"), None
        # One that no pointer led to is seen too late, but then its replay faults anyway.
        digest, is_unwritten, content = self._before.get(allocation) or self._look(allocation)
        symbol = self._symbols.get(allocation)
        is_overwritten = bool(use and not use.read and use.written == size and not symbol)
        held: list[Pointer] = []
        if content and use and use.read and self.signature.loads_pointers:
            held = pointers.in_memory(allocation, content.data, self._names)
        if content and held:
            pointers.unlink(content.data, held)
            digest = content.digest()
        is_blank = is_unwritten or is_overwritten
        if content and not is_blank:
            self.contents[digest] = content
        dtype = self._dtype(allocation)
        count = size // numpy_type(dtype).itemsize
        buffer = Buffer(
            self._names[allocation],
            dtype,
            self._shape(tensor, count),
            "poison" if is_blank else self.store.snapshot(digest),
            symbol=symbol,
            padded=allocation.is_padded,
            is_untyped=not any(each.dtype for each in self._declared[allocation]),
            pointers=tuple((each.offset, self._names[each.target]) for each in held),
        )
        return buffer, None if is_overwritten else digest


def _declared(parameter: Parameter, tensor: HostTensor | None) -> Declared:
    if tensor:
        return Declared(tensor.dtype, is_const=False)
    if not parameter.is_pointer:
        return Declared(None, is_const=False)
    pointee = (parameter.c_type or "").rpartition("*")[0]
    return Declared(parameter.dtype, is_const="const" in pointee.split())


def _is_whole(tensor: HostTensor, count: int) -> bool:
    """Whether it is its whole storage, in C's order."""
    step = 1
    for size, stride in reversed(list(zip(tensor.shape, tensor.strides, strict=True))):
        if size != 1 and stride != step:
            return False
        step *= size
    return bool(tensor.shape) and step == count


def _sizes(
    launch: HostLaunch, parameters: Mapping[str, Parameter], addresses: Collection[int]
) -> Shape:
    """A launch's first few integer arguments, which tell a reader which launch it is."""
    found: Shape = {}
    for name, each in parameters.items():
        is_integer = each.is_pointer is False and "int" in (each.dtype or "")
        is_size = is_integer and "stride" not in name.lower() and each.offset not in addresses
        if is_size and len(found) < _MOST_SIZES:
            value = np.frombuffer(launch.parameters, numpy_type(str(each.dtype)), 1, each.offset)
            found[name] = int(value[0])
    return found
