"""The core's counts of requests, and of the lines that they touched. See core/memory/traffic.h."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.emulator.lowering.program import Op

SECTOR_BYTES = 32
LINE_BYTES = 128
WIDTHS = (4, 8, 16)  # wavefronts are counted as if the access had at least each of these

_COUNTS = (
    *("requests", "lanes", "addresses", "sectors", "ideal_sectors", "lines", "misses"),
    *("missed_lines", "missed_requests", "partial_sectors", "turns", "blocks", "warps"),
)
_BY_WIDTH = ("wavefronts", "ideal_wavefronts")
REQUESTS = np.dtype(
    [
        *((name, np.int64) for name in ("site", "is_shared", *_COUNTS)),
        *((name, np.int64, len(WIDTHS)) for name in _BY_WIDTH),
        ("worst_excess", np.int64),
        ("worst_lanes", np.int64),
        ("worst_addresses", np.int64, 32),
    ]
)
_OF_LINE = ("address", "read", "written", "cached", "arrival", "written_words")
LINE = np.dtype([(name, np.int64) for name in (*_OF_LINE, "address_turns", "sector_turns")])


class Counted(NamedTuple):
    """What some blocks did."""

    ops: Sequence[Op]
    tallies: Array  # by site, as `Run.tallies` gives them
    requests: Array  # of REQUESTS; a site may have several


def merged(parts: Sequence[Counted], weights: Sequence[float] | None = None) -> Counted:
    """The sum for one kernel, with one row of requests for each site and space."""
    weights = weights or [1] * len(parts)
    rows = np.concatenate([each.requests for each in parts])
    scales = np.repeat(weights, [each.requests.size for each in parts])
    order = np.argsort(-rows["worst_excess"], kind="stable")
    rows, scales = rows[order], scales[order]
    keys = 2 * rows["site"] + rows["is_shared"]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    requests = rows[firsts]
    for name in (*_COUNTS, *_BY_WIDTH):
        sums = np.zeros(requests[name].shape)
        np.add.at(sums, places, (rows[name].T * scales).T)
        requests[name] = sums.round()
    tallies = sum(each.tallies * weight for each, weight in zip(parts, weights, strict=True))
    return Counted(parts[0].ops, np.asarray(tallies).round().astype(np.int64), requests)
