"""A tensor map's 128 bytes, for the emulator. NVIDIA's layout is opaque, so this one is ours."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ptxscope.launch.spec import PastLimit
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

_LAYOUT = core_interface.c_type("TensorMap")
SIZE = ctypes.sizeof(_LAYOUT)
MOST_RANK: int = CORE.kMostRank

# In the orders of the driver's CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapInterleave.
# Each type has its width in bits, and the number that `tensormap.replace` knows it by.
TYPES = {
    "uint8": (8, 0),
    "uint16": (16, 1),
    "uint32": (32, 2),
    "int32": (32, 3),
    "uint64": (64, 4),
    "int64": (64, 5),
    "float16": (16, 6),
    "float32": (32, 7),
    "float64": (64, 9),
    "bfloat16": (16, 10),
    "float32_ftz": (32, 8),
    "tfloat32": (32, 11),
    "tfloat32_ftz": (32, 12),
    "16u4_align8b": (4, 13),
    "16u4_align16b": (4, 14),
    "16u6_align16b": (6, 15),
}
# Each with its span in bytes, and its mode and atomicity for `tensormap.replace`.
SWIZZLES = {
    "none": (0, 0, 0),
    "32B": (32, 1, 0),
    "64B": (64, 2, 0),
    "128B": (128, 3, 0),
    "128B_atom_32B": (128, 3, 1),
    "128B_atom_32B_flip_8B": (128, 3, 2),
    "128B_atom_64B": (128, 3, 3),
}
INTERLEAVES = ("none", "16B", "32B")
_PADDED_SWIZZLES = {
    "16u4_align16b": ("none", "128B", "128B_atom_32B"),
    "16u6_align16b": ("none", "128B", "128B_atom_32B", "128B_atom_64B"),
}


def _field(name: str) -> tuple[int, str, int]:
    """A field's offset, the struct format of its items, and their count."""
    field, count = getattr(_LAYOUT, name), getattr(dict(_LAYOUT._fields_)[name], "_length_", 1)
    return field.offset, {1: "B", 4: "I", 8: "Q"}[field.size // count], count


# By the names that `tensormap.replace` has for them.
FIELDS = {
    "global_address": _field("address"),
    "global_stride": _field("strides"),
    "global_dim": _field("sizes"),
    "box_dim": _field("box"),
    "element_stride": _field("steps"),
    "rank": _field("last_axis"),
    "elemtype": _field("type"),
    "interleave_layout": _field("interleave"),
    "swizzle_mode": _field("swizzle"),
    "swizzle_atomicity": _field("atomicity"),
    "fill_mode": _field("fills_nan"),
}


@dataclass(frozen=True)
class TensorMap:
    """What `cuTensorMapEncodeTiled` is given. Every sequence starts at the innermost dimension."""

    dtype: str
    address: int
    sizes: Sequence[int]  # in elements
    strides: Sequence[int]  # in bytes, of all dimensions but the innermost
    box: Sequence[int]
    element_strides: Sequence[int] = ()  # all 1 if empty
    interleave: str = "none"
    swizzle: str = "none"
    fills_nan: bool = False

    def encode(self) -> bytes:
        """Raises PastLimit, in words for the user, where the driver would refuse it."""
        if problem := next(self._problems(), None):
            raise PastLimit(problem)
        _, mode, atomicity = SWIZZLES[self.swizzle]
        values = {
            "global_address": [self.address],
            "global_stride": self.strides,
            "global_dim": self.sizes,
            "box_dim": self.box,
            "element_stride": self.element_strides or [1] * len(self.sizes),
            "rank": [len(self.sizes) - 1],
            "elemtype": [TYPES[self.dtype][1]],
            "interleave_layout": [INTERLEAVES.index(self.interleave)],
            "swizzle_mode": [mode],
            "swizzle_atomicity": [atomicity],
            "fill_mode": [self.fills_nan],
        }
        encoded = bytearray(SIZE)
        for name, items in values.items():
            offset, letter, _ = FIELDS[name]
            struct.pack_into(f"<{len(items)}{letter}", encoded, offset, *items)
        return bytes(encoded)

    def _problems(self) -> Iterator[str]:
        """Yields what the driver would refuse.

        Take only the first: later checks assume it passed.
        """
        for name, given, known in (
            ("type", self.dtype, TYPES),
            ("swizzle", self.swizzle, SWIZZLES),
            ("interleave", self.interleave, INTERLEAVES),
        ):
            if given not in known:
                yield f"its {name} must be one of {', '.join(known)}, not `{given}`"
        yield from self._shape_problems()
        yield from self._row_problems()
        if self.interleave == "32B" and self.swizzle != "32B":
            yield "an interleave of 32B needs a swizzle of 32B"
        if self.fills_nan and "float" not in self.dtype:
            yield f"only floats can be filled with NaN, and it holds {self.dtype}"

    def _shape_problems(self) -> Iterator[str]:
        rank, least_rank = len(self.sizes), 1 if self.interleave == "none" else 3
        if not least_rank <= rank <= MOST_RANK:
            yield f"it must have {least_rank} to {MOST_RANK} dimensions, not {rank}"
        for name, items, count, least, most in (
            ("sizes", self.sizes, rank, 1, 2**32),
            ("strides", self.strides, rank - 1, 0, 2**40 - 1),
            ("box sizes", self.box, rank, 1, 256),
            ("element strides", self.element_strides or [1] * rank, rank, 1, 8),
        ):
            if len(items) != count:
                yield f"with {rank} dimensions it needs {count} {name}, not {len(items)}"
            for each in items:
                if not least <= each <= most:
                    yield f"its {name} must be from {least} to {most:,}, not {each:,}"
        alignment = 32 if self.interleave == "32B" or self.dtype in _PADDED_SWIZZLES else 16
        if self.address % alignment or not 0 <= self.address < 2**64:
            yield f"its address must be a multiple of {alignment} bytes"
        for each in self.strides:
            if each % alignment:
                yield f"its strides must be multiples of {alignment} bytes, not {each:,}"

    def _row_problems(self) -> Iterator[str]:
        bits, span = TYPES[self.dtype][0] * self.box[0], SWIZZLES[self.swizzle][0]
        if self.interleave == "none" and bits % 128:
            yield f"a row of its box must be a multiple of 16 bytes, not {bits / 8:g}"
        if self.interleave == "none" and 0 < span < bits // 8:
            yield f"a row of its box has {bits // 8} bytes, more than its swizzle's {span}"
        if self.dtype == "16u4_align8b" and self.sizes[0] % 2:
            yield f"a row of {self.dtype} must have an even size"
        if allowed := _PADDED_SWIZZLES.get(self.dtype):
            if self.sizes[0] % 128 or self.box[0] != 128:
                yield f"a row of {self.dtype} must be a multiple of 128, and 128 in the box"
            if self.swizzle not in allowed:
                yield f"the swizzle of {self.dtype} must be one of {', '.join(allowed)}"
        if self.dtype == "16u6_align16b" and self.interleave != "none":
            yield f"{self.dtype} cannot be interleaved"
