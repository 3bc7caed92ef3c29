"""One buffer as one side's run left it, in the form in which it is compared."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptxscope.launch.buffers import STRETCH, Array, Buffer

_MEDIAN_OVER_TENTH = 8  # at most; for normal data the median is 5.4 times that quantile


@dataclass(frozen=True)
class ResultBuffer:
    spec: Buffer
    values: Array  # flat
    find_changed: Callable[[], Array]  # which elements are not as they started; it may be slow
    stretches: tuple[int, ...] | None = None  # of a large buffer, those that `values` holds

    @classmethod
    def of(cls, spec: Buffer, values: Array, seed: int) -> "ResultBuffer":
        return cls(spec, values, lambda: _bits(values) != _bits(spec.initial(seed).reshape(-1)))

    @classmethod
    def of_large(
        cls, spec: Buffer, values: Array, seed: int, filled: set[int], wanted: set[int]
    ) -> "ResultBuffer":
        """Takes the `wanted` stretches.

        Those that the run never touched still have their first values.
        """

        def joined(own: set[int]) -> Array:
            parts = (
                values[n * STRETCH : (n + 1) * STRETCH] if n in own else spec.stretch(seed, n)
                for n in sorted(wanted)
            )
            return np.concatenate([values[:0], *parts])

        held = joined(filled)
        return cls(spec, held, lambda: _bits(held) != _bits(joined(set())), tuple(sorted(wanted)))

    @property
    def bits(self) -> Array:
        return _bits(self.values)

    @functools.cached_property
    def doubles(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.values.astype(np.float64)

    @functools.cached_property
    def changed(self) -> Array:
        return self.find_changed()

    @functools.cached_property
    def unwritten(self) -> Array:
        if self.spec.fill == "poison":
            return ~self.changed
        is_whole = self.stretches is None and self.spec.compare == "elements"
        if not is_whole or (bits := self.spec.unwritten_bits()) is None:
            return np.zeros(self.values.size, bool)
        was_unwritten = (bits.reshape(-1, self.values.itemsize) == 0xFF).all(axis=1)
        return np.asarray(was_unwritten & ~self.changed)

    @property
    def surely_unwritten(self) -> Array:
        """As `unwritten`, but empty for 8-bit integers, whose poison is also a valid result."""
        if self.spec.dtype in ("int8", "uint8"):
            return np.zeros(self.values.size, bool)
        return self.unwritten

    @property
    def is_not_finite(self) -> Array:
        """Which of the written elements are NaN or infinite."""
        return np.asarray(~(np.isfinite(self.doubles) | self.unwritten))

    @functools.cached_property
    def typical_size(self) -> float:
        """The typical size of the elements that the run changed."""
        return typical_size(self.doubles[self.changed])

    def index(self, at: int) -> tuple[int, ...]:
        """Returns the index of `values[at]` in the whole buffer or the sorted one; () for a sum."""
        if self.spec.compare != "elements":
            return () if self.spec.compare == "sum" else (at,)
        if self.stretches is not None:
            at = self.stretches[at // STRETCH] * STRETCH + at % STRETCH
        return tuple(map(int, np.unravel_index(at, self.spec.shape)))

    def as_compared(self) -> "ResultBuffer":
        is_integer = self.values.dtype.kind in "iub"
        if self.spec.compare == "sorted":
            order = np.lexsort((self.values if is_integer else self.doubles, self.unwritten))
            return ResultBuffer(self.spec, self.values[order], lambda: self.changed[order])
        if self.spec.compare == "sum":
            terms = (self.values if is_integer else self.doubles)[~self.unwritten]
            with np.errstate(all="ignore"):
                return ResultBuffer(
                    self.spec, np.array([terms.sum()]), lambda: np.array([self.changed.any()])
                )
        return self


def typical_size(values: Array) -> float:
    """Returns the median size, held down where a mask such as -1e9 makes up most of the values."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return 0
    # As `np.quantile` gives them. It is slower, and imports `numpy.ma`.
    places = np.array([0.1, 0.5]) * (sizes.size - 1)
    tenth, median = np.interp(places, np.arange(sizes.size), np.sort(sizes))
    return float(min(median, _MEDIAN_OVER_TENTH * tenth))


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")
