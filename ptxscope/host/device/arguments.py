"""A launch's arguments: their bytes, and what they tell of the memory that they point to."""

import weakref
from collections import defaultdict
from typing import NamedTuple

from ptxscope.host.device.memory import CudaMemory, MemoryBlock, MemoryKind
from ptxscope.host.device.process import CudaProcess
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch import dtypes, tensor_maps
from ptxscope.launch.target import element_type


class _Pointer(NamedTuple):
    offset: int
    name: str
    dtype: str | None
    is_tensor_map: bool = False


_pointers: weakref.WeakKeyDictionary[Kernel, list[_Pointer]] = weakref.WeakKeyDictionary()
_members: weakref.WeakKeyDictionary[Kernel, list[tuple[int, str]]] = weakref.WeakKeyDictionary()


def read(process: CudaProcess, kernel: Kernel, pointers: int) -> bytes:
    """Reads a launch's arguments from the process, laid out as the kernel reads them."""
    layout = kernel.machine.parameters
    addresses = process.load_words(pointers, len(layout))
    pieces = zip(addresses, layout, strict=True)
    return process.gather([(address, size, offset) for address, (offset, size) in pieces])


def describe(memory: CudaMemory, kernel: Kernel, parameters: bytes) -> None:
    """Names and types the memory that a kernel's parameters point to, for use in faults."""
    if kernel not in _pointers:
        _pointers[kernel], _members[kernel] = _possible_pointers(kernel), _named_members(kernel)
    into: dict[MemoryBlock, list[_Pointer]] = defaultdict(list)
    for pointer in _pointers[kernel]:
        if block := memory.holder(_address_at(parameters, pointer.offset)):
            mapped = _mapped_type(parameters[pointer.offset :]) if pointer.is_tensor_map else None
            into[block].append(pointer._replace(dtype=pointer.dtype or mapped))
    for offset, name in _members[kernel]:
        if (block := memory.holder(_address_at(parameters, offset))) and block not in into:
            block.allocation.name = name
    for block, (first, *others) in into.items():
        block.allocation.name = first.name
        if block.kind == MemoryKind.TENSOR and block.allocation.dtype and not first.dtype:
            continue  # PyTorch's type says more than `void*` does
        # One that is carved into arrays of several types has no type of its own.
        is_uniform = all(each.dtype == first.dtype for each in others)
        set_type(memory, block, first.dtype if is_uniform else None)


def describe_mapped(memory: CudaMemory, tensor_map: bytes) -> None:
    """Types the tensor of a tensor map.

    A kernel may find the map in memory, and then no parameter points to the tensor.
    """
    if block := memory.holder(_address_at(tensor_map, 0)):
        set_type(memory, block, _mapped_type(tensor_map))


def _address_at(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")


def _mapped_type(tensor_map: bytes) -> str | None:
    code = tensor_map[tensor_maps.FIELDS["elemtype"][0]]
    found = next((name for name, (_, own) in tensor_maps.TYPES.items() if own == code), "")
    plain = "float32" if "float32" in found else found  # as TF32 is stored
    return plain if plain in dtypes.RTOLS else None


def set_type(memory: CudaMemory, block: MemoryBlock, dtype: str | None) -> None:
    allocation = block.allocation
    allocation.dtype, allocation.rtol = None, 0
    if dtype and block.size % (numbers := dtypes.numpy_type(dtype)).itemsize == 0:
        allocation.dtype, allocation.rtol = numbers, dtypes.RTOLS[dtype]
    may_hold_structs = allocation.dtype is None or allocation.dtype.itemsize == 1
    memory.device.set_padded(allocation, may_hold_structs)


def _named_members(kernel: Kernel) -> list[tuple[int, str]]:
    """Returns the struct members that could hold a pointer, with their parameter offsets."""
    if all(size <= 8 for _, size in kernel.machine.parameters):
        return []
    return [
        (struct.offset + at, f"{struct.label or f'argument {index}'}.{name}")
        for index, struct in enumerate(target_of(kernel).parameters)
        for at, name in reversed(struct.members)
        if (struct.offset + at) % 8 == 0 and at + 8 <= struct.size
    ]


def _possible_pointers(kernel: Kernel) -> list[_Pointer]:
    layout = kernel.machine.parameters
    types = names.parameter_types(kernel.symbol)
    if len(types) != len(layout):  # it is `extern "C"`, or its parameters are a pack
        types = [kind for kind, _ in kernel.declarations or [("", "")] * len(layout)]
    labels = kernel.parameter_names or [f"argument {n}" for n in range(len(layout))]
    found = []
    for (offset, size), kind, label in zip(layout, types, labels, strict=True):
        if size == 8:
            element = element_type(kind) if "*" in kind else None
            found.append(_Pointer(offset, label, element[0] if element else None))
        elif size == tensor_maps.SIZE and "CUtensorMap" in kind:
            found.append(_Pointer(offset, label, None, is_tensor_map=True))
    return found
