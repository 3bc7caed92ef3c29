"""What a tensor-core instruction's opcode says, in PTX or in machine code."""

import functools
import math
import re

_SHAPES = (
    re.compile(r"mma\b.*\.m(\d+)n(\d+)k(\d+)"),
    re.compile(r"MMA\b.*?\.(\d+)x(\d+)x(\d+)"),
    re.compile(r"MMA\b.*?\.(16|8)(8)(\d+)"),
)
# The sums' type comes first. That of `tcgen05` is in a descriptor, and its rate is the same.
_HALF_SUMS = re.compile(r"mma\b(?:(?!\.f32).)*\.f16\.")


@functools.cache
def product_size(opcode: str) -> int:
    """m × n × k, or 0 if it names no product."""
    if opcode.startswith(("wmma.load", "wmma.store")):
        return 0
    found = next(filter(None, (each.search(opcode) for each in _SHAPES)), None)
    return math.prod(map(int, found.groups())) if found else 0


def rated_as(kind: str, opcode: str) -> str:
    """A GeForce multiplies twice as fast where it sums in half precision."""
    is_half = (
        kind in ("tensor_f16", "tensor_fp8") and product_size(opcode) and _HALF_SUMS.search(opcode)
    )
    return f"{kind}_sums" if is_half else kind
