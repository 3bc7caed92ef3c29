"""Matches the tickets that a launch stores with the places that they name.

Beside `y[at] = x[i]`, a kernel may store `z[i] = at`. Each buffer alone is then a pool, but under
every schedule `y[z[i]]` is the same. A ticket may count from the start of any pool of `y`.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.outputs import pools

_MOST_LOOKS = 1 << 24  # tickets, times the starts that each is tried with


class Link(NamedTuple):
    tickets: str  # a buffer's name
    table: pools.Table  # whose rows they name
    holders: Array  # the elements of that buffer that hold one
    starts: Array  # the row that each counts from

    def followed(
        self, buffers: Mapping[str, Array], like: Mapping[str, Array], onto: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Copies `onto`, with the row of each ticket in `buffers` put where `like`'s points."""
        source, target = (
            self.starts + each[self.tickets].reshape(-1)[self.holders].astype(np.int64)
            for each in (buffers, like)
        )
        moved = {}
        for name, width in self.table.widths.items():
            moved[name], fields = onto[name].copy(), np.arange(width)
            values = buffers[name].take(source[:, None] * width + fields, mode="clip")
            moved[name].reshape(-1)[target[:, None] * width + fields] = values
        return moved


def links(buffers: Mapping[str, pools.Sides], tables: Sequence[pools.Table]) -> Iterator[Link]:
    """Yields the links that the old side keeps in every schedule."""
    for own in tables:
        for name, table in itertools.product(own.widths, tables):
            # Rows may be wide only because a warp takes its tickets together.
            found = (_link(name, buffers, each) for each in (table, table.by_element()))
            if table is not own and (link := next(filter(None, found), None)):
                yield link


def _link(name: str, buffers: Mapping[str, pools.Sides], table: pools.Table) -> Link | None:
    tickets = buffers[name][0]
    holders = np.flatnonzero(pools.moves(tickets))
    rows = pools.rows_of(table, {each: buffers[each][0] for each in table.widths})
    if holders.size < pools.EVIDENCE or len(rows) != len(tickets):
        return None
    firsts = table.rows[np.unique(table.pools, return_index=True)[1]]
    places = np.minimum(tickets[:, holders].astype(np.uint64), rows.shape[1]).astype(np.int64)
    starts, fits = np.zeros(holders.size, np.int64), np.zeros(holders.size, np.int64)
    for start in np.union1d(firsts, [0])[: max(_MOST_LOOKS // places.size, 1)].tolist():
        is_inside = (places + start < rows.shape[1]).all(axis=0)
        named = np.take_along_axis(rows, np.minimum(places + start, rows.shape[1] - 1), axis=1)
        is_kept = is_inside & ~pools.moves(named)
        starts[is_kept] = start
        fits += is_kept
    # Where equal values make several starts fit, none is known to be the one.
    is_known = fits == 1
    if not fits.all() or np.unique(rows[0, (starts + places[0])[is_known]]).size < pools.EVIDENCE:
        return None
    return Link(name, table, holders[is_known], starts[is_known])
