"""A launch's arguments: their bytes, and what they tell of the memory that they point to."""

import weakref
from collections import defaultdict
from typing import NamedTuple

from ptxscope.host.cuda.memory import Block, Memory
from ptxscope.host.cuda.process import Process
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.launch import dtypes
from ptxscope.launch.target import element_type


class _Pointer(NamedTuple):
    offset: int
    name: str
    dtype: str | None


_pointers: weakref.WeakKeyDictionary[Kernel, list[_Pointer]] = weakref.WeakKeyDictionary()


def read(process: Process, kernel: Kernel, pointers: int) -> bytes:
    """Laid out as the kernel reads them."""
    layout = kernel.machine.parameters
    addresses = process.load_words(pointers, len(layout))
    pieces = zip(addresses, layout, strict=True)
    return process.gather([(address, size, offset) for address, (offset, size) in pieces])


def describe(memory: Memory, kernel: Kernel, parameters: bytes) -> None:
    """Memory has no name or type until a kernel takes it, and faults are told in those terms."""
    if kernel not in _pointers:
        _pointers[kernel] = _possible_pointers(kernel)
    into: dict[Block, list[_Pointer]] = defaultdict(list)
    for pointer in _pointers[kernel]:
        address = int.from_bytes(parameters[pointer.offset : pointer.offset + 8], "little")
        if block := memory.holder(address):
            into[block].append(pointer)
    for block, (first, *others) in into.items():
        allocation, dtype = block.allocation, first.dtype
        allocation.name, allocation.dtype, allocation.rtol = first.name, None, 0
        # One that is carved into arrays of several types has no type of its own.
        if dtype and all(each.dtype == dtype for each in others):
            numbers = dtypes.numpy_type(dtype)
            if block.size % numbers.itemsize == 0:
                allocation.dtype, allocation.rtol = numbers, dtypes.RTOLS[dtype]
        may_hold_structs = allocation.dtype is None or allocation.dtype.itemsize == 1
        memory.device.set_padded(allocation, may_hold_structs)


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
    return found
