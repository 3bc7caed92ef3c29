"""Finds the process's own array that an address lies in: a block of its heap, or a static."""

import bisect
import functools
import mmap
import struct
from pathlib import Path
from typing import NamedTuple

from ptxscope.emulator.device import Array
from ptxscope.host.device import ranges
from ptxscope.host.device.errors import RangeError
from ptxscope.host.device.process import CudaProcess
from ptxscope.inputs import names
from ptxscope.sass.elf import Elf, Symbol

_OBJECT = 1  # a symbol's type


class _HostArray(NamedTuple):
    label: str
    start: int
    size: int
    room: int  # that is its own, with any padding


class HostArrays:
    def __init__(self, process: CudaProcess) -> None:
        self._process = process
        self._objects = functools.cache(_objects)

    def _holder(self, address: int) -> _HostArray | None:
        if self._process.is_python:
            return None
        start, size, room, file = self._process.place_of(address)
        if not file:
            return _HostArray("a block of the host's heap", start, size, room) if start else None
        objects = self._objects(file)
        place = bisect.bisect_right(objects, address - start, key=lambda each: each.value)
        if not place or address - start >= (found := objects[place - 1]).value + found.size:
            return None
        label = f"the host's `{names.name(found.name)}`"
        return _HostArray(label, start + found.value, found.size, found.size)

    def check(self, address: int, size: int, verb: str) -> None:
        if (found := self._holder(address)) and address + size > found.start + found.size:
            raise RangeError(
                f"{verb} {size:,} bytes at byte {address - found.start:,} of {found.label}, "
                f"which has {found.size:,}"
            )

    def own_pages(self, address: int, size: int) -> Array:
        """The pages of a range that hold nothing but it, or the array that it lies in."""
        start, end = address, address + size
        if found := self._holder(address):
            start, end = found.start, max(end, found.start + found.room)
        return ranges.of(start + -start % mmap.PAGESIZE, end & -mmap.PAGESIZE)


def _objects(file: Path) -> list[Symbol]:
    try:
        symbols = Elf(file.read_bytes()).symbols
    except (OSError, ValueError, IndexError, KeyError, struct.error):  # as when it is stripped
        return []
    found = (each for each in symbols if each.type == _OBJECT and each.size and each.section)
    return sorted(found, key=lambda each: (each.value, each.size))
