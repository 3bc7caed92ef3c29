"""Which blocks of a large grid stand for the rest, and for how many each stands."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ptxscope.launch.spec import Triple

Box = Sequence[range]  # of blocks, by axis

_LEAST_EDGE_SHARE = 0.02  # of the grid, for its last row to be sampled apart
_NEAR_MIDDLE = 0.49  # the middle itself often starts a row of tiles
_IRRATIONAL_STEPS = (math.sqrt(2) - 1, (math.sqrt(5) - 1) / 2, math.sqrt(3) - 1)


def boxes(grid: Triple) -> list[Box]:
    """Splits the grid into boxes, the largest first. An axis's last block is often part full."""
    parts = [
        [range(size - 1), range(size - 1, size)]
        if 1 < size <= 1 / _LEAST_EDGE_SHARE
        else [range(size)]
        for size in grid
    ]
    return list(itertools.product(*parts))


def spread(box: Box) -> Iterator[Triple]:
    """Yields blocks of a box, from near its middle.

    Irrational steps cover it evenly, and match no kernel's pattern.
    """
    for n in itertools.count():
        x, y, z = (
            side[int((_NEAR_MIDDLE + n * step) % 1 * len(side))]
            for side, step in zip(box, _IRRATIONAL_STEPS, strict=True)
        )
        yield x, y, z


def interleaved(all_boxes: Sequence[Box]) -> Iterator[Triple]:
    """Further blocks, after each box's first. A box gets them as the root of its size."""
    shares = [math.sqrt(math.prod(map(len, each))) for each in all_boxes]
    places = [itertools.islice(spread(each), 1, None) for each in all_boxes]
    taken = [1] * len(all_boxes)
    while True:
        index = min(range(len(taken)), key=lambda n: taken[n] / shares[n])
        taken[index] += 1
        yield next(places[index])


def every_block(grid: Triple) -> Iterator[Triple]:
    return itertools.product(range(grid[0]), range(grid[1]), range(grid[2]))


def neighbours(place: Triple, grid: Triple) -> list[Triple | None]:
    """The next block along each axis, where there is one."""
    x, y, z = place
    following = (x + 1, y, z), (x, y + 1, z), (x, y, z + 1)
    return [each if each[axis] < grid[axis] else None for axis, each in enumerate(following)]


def weights(grid: Triple, work: Mapping[Triple, int]) -> tuple[dict[Triple, float], float]:
    """How many blocks each sampled one stands for, and the total's relative standard error."""
    found = dict.fromkeys(work, 0.0)
    variance = 0.0
    for box in boxes(grid):
        size = math.prod(map(len, box))
        own = [place for place in work if _holds(box, place)]
        found |= dict.fromkeys(own, size / len(own))
        # One block says nothing of how a box varies, so the whole grid's spread is taken.
        if len(alike := own if len(own) > 1 else [*work]) > 1:
            own_variance = float(np.var([work[place] for place in alike], ddof=1))
            variance += size * (size - len(own)) * own_variance / len(own)
    total = sum(found[place] * amount for place, amount in work.items())
    return found, math.sqrt(variance) / max(total, 1)


def _holds(box: Box, place: Triple) -> bool:
    return all(at in side for side, at in zip(box, place, strict=True))


def of_equal_weight(blocks: int, count: int) -> list[int]:
    """The numbers of blocks to run together, where only their joint counts are known.

    One is from each stretch of the grid, at random, since even steps can all hit one edge of it.
    """
    edges = [blocks * part // count for part in range(count + 1)]
    return np.random.default_rng(0).integers(edges[:-1], edges[1:]).tolist()
