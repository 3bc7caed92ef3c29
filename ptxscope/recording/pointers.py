"""Finds the pointers among a launch's parameters and in its memory."""

import bisect
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Allocation, Array
from ptxscope.host.launches import HostLaunch
from ptxscope.inputs import handles
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import POINTER_BYTES
from ptxscope.launch.target import Parameter

# How far outside its buffer an address may lie, as one for indexing from 1 does, and still be
# taken for a pointer where nothing declares it one.
_MOST_STRAY_BYTES = 1 << 24
# A size may well equal an address in the low heap of a host, whose memory a kernel can be given.
_LEAST_INTEGER_ADDRESS = 1 << 40


class Pointer(NamedTuple):
    offset: int  # where it lies, in bytes
    target: Allocation


def in_parameters(launch: HostLaunch, parameter: Parameter) -> Iterator[Pointer]:
    """Declared or not: a struct may hold some, and an integer may be one."""
    device, end = launch.module.device, parameter.offset + parameter.size
    first = parameter.offset + -parameter.offset % POINTER_BYTES
    for offset in range(first, end - POINTER_BYTES + 1, POINTER_BYTES):
        address = int.from_bytes(launch.parameters[offset : offset + POINTER_BYTES], "little")
        if not address or (parameter.is_pointer is False and address < _LEAST_INTEGER_ADDRESS):
            continue
        target = device.allocations.get(address) or device.nearest(address)
        if target and (parameter.is_pointer or _is_near(address, target)):
            yield Pointer(offset, target)


def _is_near(address: int, target: Allocation) -> bool:
    stray = _MOST_STRAY_BYTES if address >= _LEAST_INTEGER_ADDRESS else 0
    return -stray <= address - target.address <= target.data.size + stray


def loads_pointers(kernel: Kernel) -> bool:
    """Whether it loads any 64-bit integer from memory, or uses an object that holds a pointer.

    If not, what looks like one is data.
    """
    if handles.kinds_used(kernel.ptx):
        return True
    opcodes = {each.opcode for each in kernel.ptx if each.name in ("ld", "ldu", "atom")}
    return any(op.endswith(("u64", "b64", "s64")) and ".param" not in op for op in opcodes)


def in_memory(holder: Allocation, data: Array, targets: Collection[Allocation]) -> list[Pointer]:
    """`data` is what `holder` holds, or held."""
    dtype = holder.dtype
    if not targets or (dtype and not (dtype.kind in "iu" and dtype.itemsize in (1, POINTER_BYTES))):
        return []
    ordered = sorted(targets, key=lambda each: each.address)
    starts = [each.address for each in ordered]
    words = data[: data.size - data.size % POINTER_BYTES].view(np.uint64)
    end = ordered[-1].address + ordered[-1].data.size
    found = []
    for index in np.flatnonzero((words >= starts[0]) & (words <= end)).tolist():
        target = ordered[bisect.bisect(starts, address := int(words[index])) - 1]
        if address <= target.address + target.data.size:
            found.append(Pointer(index * POINTER_BYTES, target))
    return found


def reachable(roots: Iterable[Allocation], others: Collection[Allocation]) -> list[Allocation]:
    found = list(dict.fromkeys(roots))
    for each in found:
        targets = dict.fromkeys(pointer.target for pointer in in_memory(each, each.data, others))
        found += (target for target in targets if target not in found)
    return found


def unlink(data: Array | bytearray, pointers: Iterable[Pointer]) -> None:
    """Turns addresses in some bytes into offsets, undoing `buffers.link`."""
    for offset, target in pointers:
        word = np.frombuffer(data, np.int64, 1, offset)
        word -= target.address
