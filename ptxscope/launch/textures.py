"""A texture or surface object, as the emulator reads it. Its handle is the address of its bytes.

CUDA keeps these objects opaque, so the layout is our own and means nothing to a GPU.
"""

from dataclasses import dataclass
from typing import Literal

from ptxscope.launch.dtypes import is_float, numpy_type
from ptxscope.support import core_interface

AddressMode = Literal["wrap", "clamp", "mirror", "border"]  # in `cudaTextureAddressMode`'s order
CHANNEL_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32")
CHANNEL_COUNTS = (1, 2, 4)
# The most texels along each axis, by the number of axes, on every GPU since sm_60.
MOST_TEXELS = {1: (1 << 17,), 2: (1 << 17, 1 << 16), 3: (1 << 14,) * 3}
MOST_LINEAR_TEXELS = 1 << 28
ROW_ALIGNMENT = 32  # bytes, of the pitch of a texture over plain memory


@dataclass(frozen=True)
class Texels:
    """The address, format and sizes of a texture's memory."""

    address: int
    dtype: str  # of one channel
    channels: int
    sizes: tuple[int, int, int]  # the width, the height, and the depth or the layers
    pitch: int = 0  # bytes from a row to the next; 0 if there is no gap
    is_linear: bool = False  # plain memory, which only `tex1Dfetch` reads

    @property
    def texel_bytes(self) -> int:
        return self.channels * numpy_type(self.dtype).itemsize

    @property
    def row_pitch(self) -> int:
        return self.pitch or self.sizes[0] * self.texel_bytes

    @property
    def span(self) -> int:
        """The bytes from the first texel to the end of the last."""
        width, height, depth = self.sizes
        return (height * depth - 1) * self.row_pitch + width * self.texel_bytes


@dataclass(frozen=True)
class Sampler:
    address_modes: tuple[AddressMode, AddressMode, AddressMode] = ("clamp", "clamp", "clamp")
    filters: bool = False  # it blends the nearest texels
    has_normalized_coordinates: bool = False
    has_normalized_values: bool = False  # 8- and 16-bit integers are read as fractions
    border: bytes = bytes(16)  # four words, as a fetch gives them

    def gives_floats(self, dtype: str) -> bool:
        return is_float(dtype) or (self.has_normalized_values and numpy_type(dtype).itemsize < 4)


def encode(texels: Texels, sampler: Sampler | None) -> bytes:
    """Encodes a texture, or with no sampler a surface. The address comes first, for relocation."""
    is_surface, sampler = sampler is None, sampler or Sampler()
    # CUDA wraps and mirrors only normalized coordinates.
    modes = (
        mode if sampler.has_normalized_coordinates or mode == "border" else "clamp"
        for mode in sampler.address_modes
    )
    dtype = numpy_type(texels.dtype)
    kind = {"i": "signed", "u": "unsigned", "f": "real"}[dtype.kind]
    encoded = core_interface.struct(
        "TextureObject",
        texels=texels.address,
        pitch=texels.row_pitch,
        tag=b"surf" if is_surface else b"text",
        sizes=tuple(texels.sizes),
        format=core_interface.names("Format").index(kind),
        channel_bytes=dtype.itemsize,
        channels=texels.channels,
        modes=tuple(map(core_interface.names("AddressMode").index, modes)),
        filters=bool(sampler.filters),
        has_normalized_coordinates=bool(sampler.has_normalized_coordinates),
        gives_floats=bool(sampler.gives_floats(texels.dtype)),
        is_linear=bool(texels.is_linear),
        padding=(),
        border=tuple(memoryview(sampler.border).cast("I")),
    )
    return bytes(encoded)
