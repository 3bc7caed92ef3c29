"""CUDA arrays and channel formats. An array's layout is opaque, so here it is plain rows."""

from ctypes import Structure, c_int
from dataclasses import dataclass

from ptxscope.host.cudart.calls import lacking
from ptxscope.host.cudart.structures import Extent, PitchedPointer
from ptxscope.host.device import toolkit
from ptxscope.host.device.errors import Error, RangeError, require
from ptxscope.host.device.memory import MemoryBlock
from ptxscope.launch.spec import Triple
from ptxscope.launch.textures import CHANNEL_COUNTS, CHANNEL_TYPES, Texels

_KINDS = ("int", "uint", "float", "none")  # the first of `cudaChannelFormatKind`


class ChannelFormat(Structure):
    _fields_ = (("bits", c_int * 4), ("kind", c_int))

    def decoded(self) -> tuple[str, int]:
        """The type of a channel, and how many there are."""
        if not 0 <= self.kind < len(_KINDS):
            known = toolkit.enumerators("cudaChannelFormatKind")
            require(self.kind in known, Error.INVALID_CHANNEL_DESCRIPTOR)
            raise lacking(known[self.kind])
        bits = list(self.bits)
        dtype, count = f"{_KINDS[self.kind]}{bits[0]}", bits.count(bits[0])
        is_valid = dtype in CHANNEL_TYPES and count in CHANNEL_COUNTS and not any(bits[count:])
        require(is_valid, Error.INVALID_CHANNEL_DESCRIPTOR)
        return dtype, count


@dataclass(frozen=True)
class CudaArray:
    block: MemoryBlock
    texels: Texels
    # As the program gave them:
    format: ChannelFormat
    extent: Extent
    flags: int

    def pointer_to(self, start: Triple, extent: Triple, verb: str) -> PitchedPointer:
        """Returns a pointer to a box within the array. The box's place and width are in bytes."""
        pitch, (_, height, depth) = self.texels.row_pitch, self.texels.sizes
        units = ("bytes", "rows", "layers")
        for unit, first, count, size in zip(
            units, start, extent, (pitch, height, depth), strict=True
        ):
            if all(extent) and first + count > size:
                whole = f"{self.block.allocation.label}, which has {size}"
                whole = f"a row of {whole}" if unit == "bytes" else whole
                raise RangeError(f"{verb} {unit} {first} to {first + count - 1} of {whole}")
        offset = start[0] + (start[1] + start[2] * height) * pitch
        return PitchedPointer(self.texels.address + offset, pitch, pitch, height)
