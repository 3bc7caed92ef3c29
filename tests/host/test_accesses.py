"""Sets of bytes and logs of accesses, against plain masks and lists."""

import numpy as np

from ptxscope.host.device import accesses, ranges
from ptxscope.host.device.accesses import AccessLog, BufferAccess, StreamStep


def bounds_of(mask):
    return np.flatnonzero(np.diff(mask, prepend=False, append=False))


def test_sets_of_bytes_combine_as_their_masks_do():
    random = np.random.default_rng(0)
    for _ in range(200):
        one, other = random.random((2, 24)) < random.random((2, 1))
        a, b = bounds_of(one), bounds_of(other)
        assert np.array_equal(ranges.union([a, b]), bounds_of(one | other))
        assert np.array_equal(ranges.common(a, b), bounds_of(one & other))
        assert np.array_equal(ranges.without(a, b), bounds_of(one & ~other))
        assert np.array_equal(np.arange(24)[ranges.index(a)], np.flatnonzero(one))


def test_a_log_that_is_short_of_room_blurs_its_oldest_accesses_and_drops_none(monkeypatch):
    monkeypatch.setattr(accesses, "_MOST_BOUNDS_BYTES", 1024)
    log = AccessLog()
    for number in range(1, 201):
        access = BufferAccess.of(np.array([0, 1, 3, 4]) + 8 * number, "writes")
        log.add(access, StreamStep(None, number, "", str, range(0), {}))
    found = list(log.since(0))
    assert [step.number for _, step in found] == list(range(200, 0, -1))
    assert found[0][0].is_exact and not found[-1][0].is_exact
    assert [step.number for _, step in log.since(5, 0, 57)] == [7, 6]
