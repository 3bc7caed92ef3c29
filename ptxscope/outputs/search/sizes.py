"""The shapes that the search tries, and the divisibility that may explain a failure."""

import math
from collections.abc import Iterator, Sequence

from ptxscope.hardware.architectures import MAX_BLOCK_THREADS, WARP_SIZE
from ptxscope.launch.expressions import Shape
from ptxscope.outputs.search.goals import Number

PAST_16_BITS = (1 << 16) + 1
LARGEST_TILE = 4096
_MOST_TILES = 3
_VECTOR = 4  # elements


def names_of(shape: Shape) -> list[str]:
    return [name for name, value in shape.items() if isinstance(value, int)]


def small_values(listed: int, threads: Sequence[int], constants: Sequence[Number]) -> list[int]:
    """Returns small values for a size, the most telling first. `threads` has the block's sizes."""
    tiles = [each for each in constants if isinstance(each, int) and _VECTOR < each <= LARGEST_TILE]
    block = math.prod(threads)
    values = [listed + 1, 1, 2 * max(listed, block) + _VECTOR - 1, WARP_SIZE + 1, 0, _VECTOR - 1]
    for edge in dict.fromkeys((*tiles[:_MOST_TILES], block, *threads, WARP_SIZE, _VECTOR)):
        if edge > 1:
            values += (edge + 1, edge, edge - 1)
    # Several tiles, as a multiple of each listed size too, for kernels that demand one.
    values += (
        3 * listed,
        2,
        2 * _VECTOR * block + 1,
        2 * block,
        2 * _VECTOR * block + listed,
        listed - 1,
        listed + _VECTOR**2,  # which keeps what Triton assumes of it
        MAX_BLOCK_THREADS,
    )
    return [each for each in dict.fromkeys(values) if each != listed and each >= 0]


def _common_divisor(name: str, listed: Sequence[Shape]) -> int:
    return math.gcd(*(int(each[name]) for each in listed if name in each))


def common_power_of_two(name: str, listed: Sequence[Shape]) -> int:
    common = _common_divisor(name, listed)
    return common & -common or 1


def rounded_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def divisors(name: str, value: int, listed: Sequence[Shape], tiles: Sequence[int]) -> Iterator[int]:
    """Yields the divisors that every listed shape has and `value` lacks, the least first."""
    common = _common_divisor(name, listed)
    powers = (1 << n for n in range(1, common.bit_length()))
    for each in sorted({*powers, *(tile for tile in tiles if tile > 1)}):
        if common % each == 0 and value % each:
            yield each
