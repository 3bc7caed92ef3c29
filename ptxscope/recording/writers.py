"""Blames a buffer that differs between the sides on the launches that last wrote it.

A buffer is known by the digest of its contents, so a copy of it has the same writer, and one that
the host has changed since has none.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from ptxscope.launch.buffers import Buffer
from ptxscope.outputs import tolerance, values
from ptxscope.outputs.result_buffers import ResultBuffer
from ptxscope.outputs.samples import Samplers
from ptxscope.recording.capture import Recorded
from ptxscope.recording.matching import Match
from ptxscope.results import Witness

# Why two launches wrote other contents: they agree as they ran; they agree on the same inputs, and
# earlier rounding has moved those; atomics took another order, in them or before them; or a failure
# or a fix is reported on them or on their inputs.
Cause = Literal["rounding", "drift", "order", "reported"]
_GROWTH = 16  # of a rounding error, between the launch that made it and its next use


class Writer(NamedTuple):
    launch: Recorded
    buffer: Buffer


class Writers:
    def __init__(self, launches: Iterable[Recorded]) -> None:
        """`launches` are those of both sides."""
        self._writers = {
            launch.outputs[each.name]: Writer(launch, each)
            for launch in launches
            for each in launch.plan.buffers
            if each.name in launch.outputs
        }
        self._causes: dict[tuple[str, str], Cause] = {}
        self._errors: dict[str, float] = defaultdict(float)

    def of(self, digest: str) -> Writer | None:
        return self._writers.get(digest)

    def cause(self, old: str, new: str) -> Cause | None:
        """Why two digests differ, or None unless a judged pair of launches wrote them."""
        return self._causes.get((old, new))

    def blame(self, match: Match, cause: Cause, error: float = 0) -> None:
        for old, new in match.outputs.items():
            self._causes[match.old.outputs[old], match.new.outputs[new]] = cause
        self._errors[match.test] = max(self._errors[match.test], error)

    def slack(self, test: str) -> float:
        """How far the rounding errors that were measured in a test may move what follows them."""
        return _GROWTH * self._errors[test]


def difference(old: Buffer, new: Buffer, slack: float = 0) -> Witness | None:
    """Compares two stored buffers of one type and size, allowing their tolerance and `slack`."""
    before, after = _contents(old), _contents(new)
    with np.errstate(invalid="ignore"):
        is_near = np.abs(after.doubles - before.doubles) < slack
    is_near &= (before.unwritten == after.unwritten) & (before.values.dtype.kind not in "iub")
    agreement = tolerance.compare(before, after, is_near, Samplers(), is_searched=False)
    if not agreement.wrong.any():
        return None
    return values.witness_of(before, after, agreement, shape={}, seed=0)


def _contents(buffer: Buffer) -> ResultBuffer:
    held, bits = buffer.initial(0).reshape(-1), buffer.unwritten_bits()
    is_written = np.ones(held.size, bool)
    if bits is not None:
        is_written = (bits.reshape(-1, held.itemsize) != 0xFF).any(axis=1)
    return ResultBuffer(dataclasses.replace(buffer, fill="poison"), held, lambda: is_written)
