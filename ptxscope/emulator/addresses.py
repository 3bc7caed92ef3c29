"""An address in words, by the buffer or variable that it is nearest to."""

import dataclasses
from dataclasses import dataclass

from ptxscope.emulator.loaded_modules import label_of
from ptxscope.emulator.lowering.clusters import reaches_cluster
from ptxscope.emulator.lowering.layout import LOCAL_WINDOW, SHARED_OFFSET_BITS, SHARED_WINDOW
from ptxscope.emulator.lowering.specials import RANK_SHIFT
from ptxscope.emulator.runs import Launch
from ptxscope.support.core_interface import CORE

HEAP = range(CORE.kHeapStart, SHARED_WINDOW)
_FAR = 1 << 30  # bytes from a buffer, where an offset has more likely wrapped than overrun
# The addresses that carry one shared variable's number. More overrun it than fall short of it.
_VARIABLE_RANGE = 1 << SHARED_OFFSET_BITS
_TYPICAL_OFFSET = _VARIABLE_RANGE // 4


@dataclass(frozen=True)
class NamedAddress:
    label: str
    offset: int
    size: int | None  # None if it is near nothing
    unit: int = 1

    @property
    def element(self) -> str:
        noun = "element" if self.unit > 1 else "byte"
        return f"{noun} {self.offset // self.unit} of {self.label}"

    def outside(self) -> str:
        """Describes an access here that leaves the buffer or variable."""
        if self.size is None:
            return self.label
        if self.offset <= -_FAR:
            return f"{-self.offset / 2**30:.3g} GB before {self.label}"
        if self.offset >= self.size + _FAR:
            return f"{(self.offset - self.size) / 2**30:.3g} GB past {self.label}"
        first_outside = self.offset if self.offset < 0 else max(self.offset, self.size)
        shown = dataclasses.replace(self, offset=first_outside)
        return f"{shown.element}, which has {self.size // self.unit}"


def is_shared(address: int) -> bool:
    return address >> 32 == SHARED_WINDOW >> 32


def named(launch: Launch, address: int, local_offset: int = 0, local_size: int = 0) -> NamedAddress:
    """Names a generic address. Only the core knows where a local one lies in its variable."""
    if is_shared(address):
        return _in_shared_memory(launch, address)
    if address >> 32 == LOCAL_WINDOW >> 32:
        return NamedAddress("local `arrays`", _as_s32(local_offset), local_size)
    if found := launch.device.nearest(address):
        offset, size = address - found.address - found.lead, found.data.size - found.lead
        return NamedAddress(found.label, offset, size, found.dtype.itemsize if found.dtype else 1)
    if address in HEAP:
        return NamedAddress("the heap, outside what malloc gave", address % 2**32, None)
    return NamedAddress(f"address {address:#x}, in no buffer", address % 2**32, None)


def _as_s32(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def _maps_addresses(launch: Launch) -> bool:
    instructions = (op.instruction for op in launch.kernel.program.ops if op.instruction)
    return any(reaches_cluster(each) for each in instructions)


def _in_shared_memory(launch: Launch, address: int) -> NamedAddress:
    variables, blocks = launch.kernel.layout.shared, launch.cluster_blocks
    # An address just short of the first variable borrows from its rank.
    rank = max((_as_s32(address) + _VARIABLE_RANGE // 2) >> RANK_SHIFT, 0)
    if rank >= blocks and _maps_addresses(launch):
        return NamedAddress(f"the shared memory of rank {rank}, in a cluster of {blocks}", 0, None)
    in_block = _as_s32(address) - (min(rank, blocks - 1) << RANK_SHIFT)
    offsets = {
        number: in_block - number * _VARIABLE_RANGE - each.offset
        for number, each in enumerate(variables)
        if each.name
    }
    if not offsets:
        return NamedAddress("shared memory, of which it has none", 0, None)
    number = min(offsets, key=lambda each: abs(offsets[each] - _TYPICAL_OFFSET))
    name = label_of(variables[number].name)
    size = variables[number].size if number else launch.shared_bytes  # the first is dynamic
    return NamedAddress(f"shared `{name}`", offsets[number], size)
