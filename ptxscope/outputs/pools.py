"""Finds which places of a launch's buffers trade their values when the schedule changes.

An atomic that hands out places fills a *pool* in any order. A pool is a least run of rows that
holds the same rows under every schedule, so each bucket of a counting sort is one. A row is the
elements that always move together: a struct, or a key with its value in another buffer.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ptxscope.launch.buffers import Array

_WIDEST_ROW = 64  # bytes
EVIDENCE = 8  # distinct values that must move before a pattern in their moves is believed
# One buffer on the old side and on the new: its elements' bits, with a row for each schedule.
Sides = tuple[Array, Array]


class Table(NamedTuple):
    widths: Mapping[str, int]  # by buffer, its elements in a row
    rows: Array  # those that are in a pool, pool by pool
    pools: Array  # the number of the pool of each

    def by_element(self) -> "Table":
        """Splits its rows as finely as all its buffers allow."""
        parts = math.gcd(*self.widths.values())
        widths = {name: width // parts for name, width in self.widths.items()}
        rows = (self.rows[:, None] * parts + np.arange(parts)).ravel()
        return Table(widths, rows, self.pools.repeat(parts))

    def ranked(self, buffers: Mapping[str, Array]) -> Array:
        """Returns its rows, with each pool's sorted by value. Integers count before floats."""
        columns = [
            buffers[name].reshape(-1)[self.rows * width + field]
            for name, width in self.widths.items()
            for field in range(width)
        ]
        with np.errstate(invalid="ignore"):
            keys = [each for each in columns if each.dtype.kind in "iub"]
            keys += [each.astype(np.float64) for each in columns if each.dtype.kind not in "iub"]
        return np.asarray(self.rows[np.lexsort([*keys[::-1], self.pools])])

    def arranged(self, buffers: Mapping[str, Array], like: Mapping[str, Array]) -> dict[str, Array]:
        """Copies of its buffers, with each pool's rows in the order that they have in `like`."""
        source, target, moved = self.ranked(buffers), self.ranked(like), {}
        for name, width in self.widths.items():
            moved[name], fields = buffers[name].copy(), np.arange(width)
            values = buffers[name].reshape(-1)[source[:, None] * width + fields]
            moved[name].reshape(-1)[target[:, None] * width + fields] = values
        return moved


def tables(buffers: Mapping[str, Sides]) -> Iterator[Table]:
    """Groups into tables the buffers whose values only trade places on the old side."""
    found: list[tuple[dict[str, int], Sides]] = []
    for name, (old, new) in buffers.items():
        new = new if _only_trade(_hashed(new, 1)) else new[:1]
        if not _only_trade(_hashed(old, 1)) or not _end_of_moves((old, new)):
            continue
        width = _width((old, new))
        rows = _hashed(old, width), _hashed(new, width)
        for number, (widths, others) in enumerate(found):
            if joined := _joined(others, rows):
                found[number] = widths | {name: width}, joined
                break
        else:
            found.append(({name: width}, rows))
    for widths, rows in found:
        yield Table(widths, *_pools(rows))


def rows_of(table: Table, bits: Mapping[str, Array]) -> Array:
    """A hash of each of its rows, under each schedule of one side."""
    parts = [_hashed(bits[name], width) for name, width in table.widths.items()]
    schedules, count = (min(each.shape[axis] for each in parts) for axis in (0, 1))
    return np.asarray(sum(_mixed(each[:schedules, :count]) for each in parts))


def _mixed(bits: Array) -> Array:
    """SplitMix64's finaliser, so that equal sums mean equal multisets."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ bits >> np.uint64(31))


def _hashed(bits: Array, width: int) -> Array:
    count = bits.shape[1] // width
    rows = np.ones((len(bits), count), np.uint64)
    for field in range(width):
        rows = _mixed(rows + bits[:, field : count * width : width])
    return rows


def _only_trade(rows: Array) -> bool:
    return len(set(rows.sum(axis=1).tolist())) == 1


def moves(rows: Array) -> Array:
    return np.asarray((rows != rows[0]).any(axis=0))


def _end_of_moves(sides: Sides) -> int:
    return max(int(np.flatnonzero(moves(each)).max(initial=-1)) + 1 for each in sides)


def _width(sides: Sides) -> int:
    end = _end_of_moves(sides)
    for width in range(_WIDEST_ROW // sides[0].itemsize, 1, -1):
        rows = [_hashed(each[:, : end + -end % width], width) for each in sides]
        if all(map(_only_trade, rows)) and any(
            np.unique(each[0, moves(each)]).size >= EVIDENCE for each in rows
        ):
            return width
    return 1


def _joined(a: Sides, b: Sides) -> Sides | None:
    """Joins two buffers' rows if they move together, and otherwise returns None."""
    count = min(a[0].shape[1], b[0].shape[1])
    old, new = (_mixed(_mixed(x[:, :count]) + y[:, :count]) for x, y in zip(a, b, strict=True))
    fits = max(_end_of_moves(a), _end_of_moves(b)) <= count
    return (old, new) if fits and _only_trade(old) and _only_trade(new) else None


def _stride(sides: Sides) -> int:
    """Returns the step between a pool's rows.

    Pools may be interleaved, as in `slots[place][bucket]`.
    """
    distances = []
    for rows in sides:
        places = np.argsort(rows, axis=1)
        _, first, counts = np.unique(rows[0, places[0]], return_index=True, return_counts=True)
        places = places[:, first[counts == 1]]
        distances += [each[each != 0] for each in places - places[0]]
    is_known = max(each.size for each in distances) >= EVIDENCE
    return int(np.gcd.reduce(np.concatenate(distances))) if is_known else 1


def _is_boundary(rows: Array) -> Array:
    """Says, before each row and after the last, whether no value ever crosses there."""
    return np.concatenate([[True], ~moves(rows.cumsum(axis=1))])


def _pools(sides: Sides) -> tuple[Array, Array]:
    end = _end_of_moves(sides)
    stride = _stride((sides[0][:, :end], sides[1][:, :end]))
    rows = np.argsort(np.arange(end) % stride, kind="stable")
    old, new = (_is_boundary(each[:, rows]) for each in sides)
    # A row that the old side happened not to move joins a pool if the new side moves it. But two
    # pools of the old side's stay apart, however the new side mixes them.
    is_cut = (old & new)[:-1]
    starts = np.flatnonzero(old[:-1] & ~old[1:])
    is_cut[starts[1:][np.diff(is_cut.cumsum()[starts]) == 0]] = True
    pools = is_cut.cumsum()
    is_shared = np.bincount(pools)[pools] > 1
    return rows[is_shared], pools[is_shared]
