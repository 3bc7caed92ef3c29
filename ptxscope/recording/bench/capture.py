"""Turns a launch into a Plan at a cost that does not grow with its buffers, past a limit."""

import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation, Array
from ptxscope.host.contents import Content
from ptxscope.launch.buffers import POINTER_BYTES, Buffer, Excerpt, Pointers
from ptxscope.launch.dtypes import is_float, numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.launch.spec import Triple
from ptxscope.recording import pointers
from ptxscope.recording.capture import Arguments, Recorded
from ptxscope.recording.store import Need, Store

_EXCERPT = 65_521  # elements. A prime, so that an index that wraps round reads another value.
_PROBE_BYTES = 4096


@dataclass(frozen=True)
class Kept:
    """One buffer as it was before the launch."""

    buffer: Buffer
    digest: str
    is_cut: bool = False  # only its start was kept


class BenchCapture(Arguments):
    """One large launch's memory. Make it before the launch runs."""

    @property
    def allocations(self) -> dict[str, Allocation]:
        """Every allocation that the launch can reach, by name."""
        for each in self._reachable():
            self._name(each, "indirect")
        return {name: each for each, name in self._names.items()}

    @property
    def key(self) -> Hashable:
        """A key that is equal for launches which differ only in their data and its addresses."""
        launch = self.launch
        arguments = bytearray(launch.parameters)
        for each in self.signature.parameters.values():
            if each.is_pointer is False and is_float(each.dtype or ""):
                arguments[each.offset : each.offset + each.size] = bytes(each.size)
        for offset, _ in self._pointers:
            arguments[offset : offset + POINTER_BYTES] = bytes(POINTER_BYTES)
        sizes = tuple(each.data.size for each in self._names)
        geometry = launch.grid, launch.block, launch.shared_bytes, launch.cluster
        return self.signature, geometry, bytes(arguments), sizes

    def may_write(self, sampled: CheckedRun) -> frozenset[str]:
        """The buffers that it may write: all but constants and those that the sample only read."""
        found = set()
        for name, each in self.allocations.items():
            use, declared = sampled.uses.get(each), self._declared[each]
            is_constant = each.space != "global" or (declared and all(e.is_const for e in declared))
            if use.written if use else not is_constant:
                found.add(name)
        return frozenset(found)

    def whole(self, file_of: Callable[[Allocation, Array], Path]) -> Plan:
        """`file_of` gives a file that holds those bytes of a buffer."""
        buffers = []
        for name, allocation in self.allocations.items():
            data, held = self._unlinked(allocation)
            dtype, fill = self._dtype(allocation), Excerpt(file_of(allocation, data))
            shape, symbol = (
                (data.size // numpy_type(dtype).itemsize,),
                self._symbols.get(allocation),
            )
            buffers.append(Buffer(name, dtype, shape, fill, symbol=symbol, pointers=held))
        return self._plan(tuple(buffers))

    def keep(self, store: Store, unknown: Collection[str]) -> dict[str, Kept]:
        tensors = self._tensors()
        found = {}
        for name, allocation in self.allocations.items():
            dtype = self._dtype(allocation)
            count = allocation.data.size // numpy_type(dtype).itemsize
            blank = Buffer(
                name,
                dtype,
                self._shape(tensors.get(name), count),
                "poison",
                symbol=self._symbols.get(allocation),
                padded=allocation.is_padded,
            )
            if allocation in self._scratch:
                found[name] = Kept(dataclasses.replace(blank, compare="none"), "scratch")
            elif self._seems_unwritten(allocation):
                found[name] = Kept(blank, "unwritten")
            elif name in unknown and is_float(dtype):  # its zeros would hide most differences
                found[name] = Kept(dataclasses.replace(blank, fill="uniform"), "unknown")
            else:
                found[name] = self._stored(store, blank, allocation)
        return found

    def recorded(
        self, number: int, kept: Mapping[str, Kept], outcome: CheckedRun, written: Collection[str]
    ) -> Recorded:
        """Makes the Recorded.

        Its outputs are unknown, so each gets a digest that no other equals.
        """
        uses = {name: outcome.uses.get(each) for name, each in self.allocations.items()}
        return Recorded(
            number=number,
            signature=self.signature,
            plan=self._plan(tuple(each.buffer for each in kept.values())),
            caller=self.launch.caller,
            constants=self.launch.constants,
            inputs={name: each.digest for name, each in kept.items()},
            outputs={
                name: f"{id(self.signature)}-{number}-{name}" for name in kept if name in written
            },
            read=frozenset(name for name, use in uses.items() if use and use.read and name in kept),
            exposed=frozenset(),
            tensors=self._tensors(),
            is_faulty=bool(outcome.faults),
            is_complete=False,
            is_too_large=False,
            writes_heap=outcome.writes_heap,
        )

    def _seems_unwritten(self, allocation: Allocation) -> bool:
        """Whether an allocation is unwritten at its start, middle and end."""
        size = allocation.data.size
        width = min(_PROBE_BYTES, size)
        starts = 0, (size - width) // 2, size - width
        masks = (self.device.unwritten_bits(allocation.address + each, width) for each in starts)
        return all((each == 0xFF).all() for each in masks)

    def _unlinked(self, allocation: Allocation) -> tuple[Array, Pointers]:
        data = allocation.data
        held = self.signature.loads_pointers and pointers.in_memory(allocation, data, self._names)
        if not held:
            return data, ()
        pointers.unlink(data := data.copy(), held)
        return data, tuple((each.offset, self._names[each.target]) for each in held)

    def _stored(self, store: Store, blank: Buffer, allocation: Allocation) -> Kept:
        """Stores a buffer, whole if there is room.

        Integers get more room, as they steer a kernel.
        """
        data, held = self._unlinked(allocation)
        is_data = is_float(blank.dtype)
        start = data[: _EXCERPT * numpy_type(blank.dtype).itemsize]
        fits = data.size <= store.largest_launch * (1 if is_data else 3)
        for part in [data, start] if fits else [start]:
            digest = (content := Content(part, None)).digest()
            need: Need = "urgent" if part.size == start.size else "any" if is_data else "sample"
            store.save({digest: content}, need)
            if (path := store.snapshot(digest).path).exists():
                buffer = dataclasses.replace(blank, fill=Excerpt(path), pointers=held)
                return Kept(buffer, digest, is_cut=part.size < data.size)
        return Kept(dataclasses.replace(blank, fill="uniform" if is_data else "zeros"), "", True)


def edge_blocks(grid: Triple) -> list[int]:
    return sorted({0, math.prod(grid) - 1})
