"""Whether two versions of one buffer agree. docs/launch-files.md states the rule."""

import functools
from dataclasses import dataclass

import numpy as np

from ptxscope.launch.buffers import STRETCH, Array, Buffer
from ptxscope.launch.dtypes import RTOLS


@dataclass(frozen=True)
class Side:
    """A buffer after one side's run."""

    spec: Buffer
    values: Array  # flat
    seed: int
    stretches: tuple[int, ...] | None = None  # of a large buffer, those that `values` holds

    @classmethod
    def of_large(
        cls, spec: Buffer, values: Array, seed: int, filled: set[int], wanted: set[int]
    ) -> "Side":
        """What the run never touched still has its first values."""
        parts = [
            values[n * STRETCH : (n + 1) * STRETCH] if n in filled else spec.stretch(seed, n)
            for n in sorted(wanted)
        ]
        return cls(spec, np.concatenate([values[:0], *parts]), seed, tuple(sorted(wanted)))

    def position(self, at: int) -> int:
        """In the whole buffer."""
        return (
            at if self.stretches is None else self.stretches[at // STRETCH] * STRETCH + at % STRETCH
        )

    @property
    def bits(self) -> Array:
        return self.values.view(f"u{self.values.itemsize}")

    @functools.cached_property
    def doubles(self) -> Array:
        return self.values.astype(np.float64)

    @functools.cached_property
    def changed(self) -> Array:
        if self.stretches is None:
            initial = self.spec.initial(self.seed).reshape(-1)
        else:
            initial = Side.of_large(
                self.spec, self.values, self.seed, set(), set(self.stretches)
            ).values
        return self.bits != initial.view(self.bits.dtype)

    @property
    def unwritten(self) -> Array:
        return ~self.changed if self.spec.fill == "poison" else np.zeros(self.values.size, bool)


@dataclass(frozen=True)
class Agreement:
    wrong: Array  # by element
    worst: int  # the element that is furthest past its tolerance
    largest_error: float
    grew: int  # how many elements moved away from zero
    shrank: int
    rtol: float
    atol: float  # the largest that any element needed


def compare(old: Side, new: Side, ignored: Array | None = None) -> Agreement:
    rtol = new.spec.rtol
    if rtol is None:
        rtol = max(RTOLS[side.spec.dtype] for side in (old, new))
    with np.errstate(all="ignore"):
        before, after = old.doubles, new.doubles
        atol = new.spec.atol
        if atol is None:
            atol = rtol * _typical_sizes(before, old.changed)
        allowed = atol + rtol * np.abs(before)
        error = np.abs(after - before)
        if not allowed.any() and old.values.dtype == new.values.dtype:
            close = old.values == new.values  # a double cannot hold every 64-bit integer
        else:
            close = (before == after) | (np.isfinite(error) & (error <= allowed))
        close |= _is_plain_nan(old) & _is_plain_nan(new)
        if old.values.dtype == new.values.dtype:
            close |= old.bits == new.bits
        excess = np.nan_to_num(error / np.maximum(allowed, 1e-290), nan=np.inf, posinf=np.inf)
    blank_before, blank_after = old.unwritten, new.unwritten
    wrong = np.where(blank_before | blank_after, blank_before != blank_after, ~close)
    wrong = wrong if ignored is None else wrong & ~ignored
    moved = np.isfinite(error) & (error > 0)
    return Agreement(
        wrong=wrong,
        worst=int(np.argmax(np.where(wrong, excess, -1))),
        largest_error=float(error[moved].max(initial=0)),
        grew=int((np.abs(after) > np.abs(before)).sum()),
        shrank=int((np.abs(after) < np.abs(before)).sum()),
        rtol=rtol,
        atol=float(np.broadcast_to(atol, moved.shape)[moved].max(initial=0)),
    )


def _typical_sizes(values: Array, is_result: Array) -> Array:
    """For each element, the median size of the results of its own order of magnitude.

    A sum that cancels is only as exact as its terms, for which the typical result stands in. But
    a mask of -1e9, or a count beside a mean, must not set the scale for the rest.
    """
    sizes = np.sort(np.abs(values[is_result & np.isfinite(values) & (values != 0)]))
    if not sizes.size:
        return np.zeros(values.size)
    # By chance alone, k distinct results lie d decades below the rest once in 10**(k * d).
    decades = np.diff(np.log10(sizes))
    below = 1 + np.cumsum(decades > 0) - (decades > 0)
    cuts = 1 + np.flatnonzero((decades >= 1) & (decades * below >= 2.5 + np.log10(sizes.size)))
    groups = np.split(sizes, cuts)
    medians = np.array([np.median(group) for group in groups])
    typical = medians[np.searchsorted(sizes[cuts], np.abs(values), side="right")]
    if groups[0][-1] < 2 * groups[0][0]:  # a constant, which says nothing of the zeros beside it
        typical[values == 0] = 0
    return typical


def _is_plain_nan(side: Side) -> Array:
    """The bits of a small negative integer also make a NaN, and those must be equal."""
    is_nan = np.isnan(side.doubles)
    if side.values.itemsize < 4:
        return is_nan
    integers = side.values.view(f"i{side.values.itemsize}")
    return is_nan & ~((integers < -1) & (integers > -(1 << 22)))
