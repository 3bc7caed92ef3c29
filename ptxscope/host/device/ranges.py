"""Sets of bytes, each held as the rising offsets at which its stretches start and end."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ptxscope.emulator.device import Array

NONE = np.zeros(0, np.int64)


def of(start: int, end: int) -> Array:
    return np.array([start, end], np.int64) if start < end else NONE


def pairs(bounds: Array) -> Iterator[tuple[int, int]]:
    return zip(bounds[::2].tolist(), bounds[1::2].tolist(), strict=True)


def size(bounds: Array) -> int:
    return int(bounds[1::2].sum() - bounds[::2].sum())


def covering(starts: Array, ends: Array) -> Array:
    """Joins stretches that come in any order, and may overlap."""
    starts, ends = np.sort(starts), np.sort(ends)
    bounds, is_kept = np.empty(2 * starts.size, np.int64), np.ones(2 * starts.size, bool)
    bounds[::2], bounds[1::2] = starts, ends
    is_kept[1:-1:2] = is_kept[2::2] = ends[:-1] < starts[1:]
    return bounds[is_kept]


def union(sets: Iterable[Array]) -> Array:
    given = [each for each in sets if each.size]
    if len(given) < 2:
        return given[0] if given else NONE
    bounds = np.concatenate(given)
    return covering(bounds[::2], bounds[1::2])


def holds(bounds: Array, offsets: Array) -> Array:
    return (bounds.searchsorted(offsets, "right") & 1).astype(bool)


def _combined(one: Array, other: Array, rule: Callable[[Array, Array], Array]) -> Array:
    edges = np.sort(np.concatenate([one, other]), kind="stable")
    inside = rule(holds(one, edges), holds(other, edges))
    inside[1:] ^= inside[:-1].copy()
    return edges[inside]


def common(one: Array, other: Array) -> Array:
    return _combined(one, other, np.logical_and) if one.size and other.size else NONE


def without(one: Array, other: Array) -> Array:
    return _combined(one, other, np.greater) if one.size and other.size else one


def index(bounds: Array) -> Array | slice:
    """What picks these bytes out of an array."""
    if bounds.size == 2:
        return slice(*bounds.tolist())
    lengths = bounds[1::2] - bounds[::2]
    found: Array = np.repeat(bounds[1::2] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    return found
