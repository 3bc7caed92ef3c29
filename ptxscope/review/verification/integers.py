"""Harsh values for an input that holds indices, labels, lengths or a mask."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.launch.dtypes import integer_range

_MOST_SPECIALS = 4


class Filling(NamedTuple):
    words: str  # they follow the input's name
    values: Array
    demand: str | None = None  # what a failure shows, if the reference's own inputs never do this


def is_sorted(drawn: Array) -> bool:
    """Two values in order, as in a mask, say too little."""
    flat = drawn.reshape(-1)
    return bool((flat[1:] >= flat[:-1]).all() and np.unique(flat).size > 2)


def fillings(
    drawn: Array, limits: tuple[int, int] | None, specials: Sequence[int], seed: int
) -> Iterator[Filling]:
    """`limits` are known if each element was drawn by itself. Otherwise its structure is kept."""
    flat, seen = drawn.reshape(-1), {drawn.tobytes()}
    keeps_order = not limits and is_sorted(flat)
    is_distinct = not limits and flat.size > 1 and np.unique(flat).size == flat.size
    are_offsets = keeps_order and flat[0] == 0 and flat[-1] >= flat.size
    for words, values in _kinds(flat, limits or (flat.min(), flat.max()), specials, seed):
        values = np.broadcast_to(values, flat.shape).astype(flat.dtype)
        if keeps_order:
            values.sort()
            values[[0, -1]] = flat[[0, -1]] if are_offsets else values[[0, -1]]
            words += ", in order"
        repeats = is_distinct and not are_offsets and np.unique(values).size < flat.size
        if values.tobytes() not in seen:
            seen.add(values.tobytes())
            yield Filling(words, values.reshape(drawn.shape), "no duplicates" if repeats else None)


def _kinds(
    flat: Array, limits: tuple[int, int], specials: Sequence[int], seed: int
) -> Iterator[tuple[str, Array]]:
    random = np.random.default_rng(seed)
    low, high = ends = np.array(limits).astype(flat.dtype)
    is_integer = flat.dtype.kind in "iu"
    least, most = integer_range(flat.dtype.name) if is_integer else (0, -1)
    usable = [each for each in specials if least <= each <= most][:_MOST_SPECIALS]
    # Never none of the places, and not all of two or more.
    some = random.permutation(flat.size) % 3 == 0
    for each in usable:
        yield f"with {each} here and there", np.where(some, each, flat)
    yield "at the ends of its range", ends[random.permutation(flat.size) % 2]
    yield "all at its largest", high
    if is_integer:
        yield "with 0 here and there", np.where(some, 0, flat)
    yield "all at its smallest", low
    yield "full of duplicates", random.choice(random.choice(flat, 3), flat.size)
    for each in usable:
        yield f"all {each}", np.array(each)
    if is_integer:
        yield "all zeros", np.array(0)
