"""The core's counts of requests, and of the lines that they touched. See core/interface.h."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.emulator.lowering.program import Op
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

SECTOR_BYTES: int = CORE.kSectorBytes
LINE_BYTES: int = CORE.kLineBytes
WIDTHS = (4, 8, 16)  # wavefronts are counted as if the access had at least each of these

_COUNTS = (
    *("requests", "lanes", "addresses", "sectors", "ideal_sectors", "lines", "misses"),
    *("missed_lines", "missed_requests", "partial_sectors", "turns", "blocks", "warps"),
)
_BY_WIDTH = ("wavefronts", "ideal_wavefronts")


def _row_type(name: str) -> np.dtype[Any]:
    """Returns a core struct as a NumPy type.

    It is signed, so that differences of counts do not wrap.
    """
    fields = np.dtype(core_interface.c_type(name)).descr
    return np.dtype([(field, np.int64, *shape) for field, _, *shape in fields])


REQUESTS = _row_type("Requests")
LINE = _row_type("Line")


class Counted(NamedTuple):
    """The instructions and the memory requests of some blocks."""

    ops: Sequence[Op]
    tallies: Array  # by site, as `Run.tallies` gives them
    requests: Array  # of REQUESTS; a site may have several


def joined(parts: Sequence[Array]) -> Array:
    """Rows of REQUESTS. `np.concatenate` would compare each part's fields, in Python."""
    return np.frombuffer(b"".join([each.tobytes() for each in parts]), REQUESTS)


def merged(parts: Sequence[Counted], weights: Sequence[float] | None = None) -> Counted:
    """The sum for one kernel, with one row of requests for each site and space."""
    weights = weights or [1] * len(parts)
    rows = joined([each.requests for each in parts])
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
