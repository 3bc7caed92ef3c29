"""Whether a candidate's tensor is as near the exact one as its precision allows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from ptxscope.emulator.device import Array
from ptxscope.launch.buffers import Buffer
from ptxscope.launch.dtypes import RTOLS
from ptxscope.outputs import tolerance
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.result_buffers import ResultBuffer
from ptxscope.outputs.samples import Samplers
from ptxscope.outputs.values import witness_of

_CLEARANCE = 4  # times the reference's own error
_USUAL = 0.9  # the quantile of that error which stands for all elements
_MOST_NOISE = 0.25  # of the values; past it, agreement says nothing
_SEARCHED_RTOL = 1e-3  # at least: harsh data is there to find gross errors
_MOST_FOR_A_QUANTILE = 1 << 16
_CHUNK = 1 << 14  # elements, so that the work stays in the cache


def typical_size(values: Array) -> float:
    """The mean size of its finite values, less the largest tenth, which may be a mask."""
    flat = values.reshape(-1)
    sizes = np.abs(flat[:: flat.size // _MOST_FOR_A_QUANTILE | 1].astype(np.float64))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    return float(sizes[: sizes.size - sizes.size // 10].mean()) if sizes.size else 0


def _agreed(error: float, rtol: float, more: str = "") -> Observation:
    near = f"off by at most {error:.2g}, within rtol {rtol:.2g}{more}" if error else None
    return Observation(values="same", reason=near, error=error)


@dataclass(frozen=True)
class Comparison:
    """Compares one tensor, by the rule in docs/guides/generated-kernels.md."""

    name: str
    exact: Array  # the reference's in double precision
    plain: Array  # the reference's in its own
    actual: Array
    more: Callable[[], Sequence[Array]]  # the reference's under rounding noise, which is slow
    known: Array | None  # the elements that the candidate computed, if not all
    least_size: float  # below which a value is as good as zero
    rtol: float | None
    is_searched: bool

    def observe(self, **witnessed: Any) -> Observation:
        if (self.actual.dtype, self.actual.shape) != (self.plain.dtype, self.plain.shape):
            mine, theirs = (
                f"{each.dtype} {list(each.shape)}" for each in (self.actual, self.plain)
            )
            reason = f"`{self.name}` is {mine}, and the reference's is {theirs}"
            return Observation(values="differ", reason=reason)
        if not self.plain.size:
            return Observation(values="same")
        rtol = RTOLS[self.plain.dtype.name]
        if rtol:
            rtol = max(self.rtol or rtol, _SEARCHED_RTOL if self.is_searched else 0)
        with np.errstate(all="ignore"):
            if rtol and (error := self._plainly_near(rtol)) is not None:
                return _agreed(error, rtol)
            ignored = np.zeros(self._exact.size, bool)
            if self.is_searched:
                ignored = ~(np.isfinite(self._exact) & np.isfinite(self._doubles(self.plain)))
            old, new, agreement = self._compare(rtol, ignored)
            if agreement.wrong.any():
                usual, excused = self._noise()
                if usual > _MOST_NOISE:
                    message = f"the reference's own `{self.name}` varies by {min(usual, 1):.0%}"
                    return missing(
                        "no-result", message, "make it deterministic and well-conditioned"
                    )
                rtol += _CLEARANCE * usual if rtol else 0
                old, new, agreement = self._compare(rtol, ignored | excused)
                if excused.any() and not agreement.wrong.any():
                    errors = np.abs(new.doubles - old.doubles)
                    error = float(errors[np.isfinite(errors) & ~ignored].max(initial=0))
                    return _agreed(error, rtol, " and the reference's own error")
        if agreement.wrong.any():
            witness = witness_of(old, new, agreement, **witnessed)
            if self.known is not None:
                at = np.unravel_index(np.flatnonzero(self.known)[agreement.worst], self.plain.shape)
                witness = replace(witness, index=tuple(map(int, at)))
            far = self._how_far(agreement.wrong, rtol)
            return Observation(values="differ", reason=far, witness=witness)
        return _agreed(agreement.largest_error, rtol)

    def _plainly_near(self, rtol: float) -> float | None:
        """The largest error, if all are finite and within bounds. Nearly every tensor ends here."""
        exact, actual, largest = self._part(self.exact), self._part(self.actual), 0.0
        for start in range(0, exact.size, _CHUNK):
            wanted = exact[start : start + _CHUNK].astype(actual.dtype).astype(np.float64)
            error = np.abs(actual[start : start + _CHUNK].astype(np.float64) - wanted)
            if not (error - rtol * np.abs(wanted) <= rtol * self._size).all():
                return None
            largest = max(largest, float(error.max()))
        return largest

    def _how_far(self, wrong: Array, rtol: float) -> str | None:
        """States the relative error beside rtol, or gives None if the error is gross."""
        exact, actual = self._exact[wrong], self._doubles(self.actual)[wrong]
        with np.errstate(all="ignore"):
            share = (np.abs(actual - exact) / (np.abs(exact) + self._size)).max()
        is_near = rtol and share < _MOST_NOISE
        return f"the relative error is {share:.1e}, and rtol is {rtol:.1e}" if is_near else None

    def _part(self, values: Array) -> Array:
        return values.reshape(-1) if self.known is None else values.reshape(-1)[self.known]

    def _doubles(self, values: Array) -> Array:
        return self._part(values).astype(np.float64, copy=False)

    @functools.cached_property
    def _exact(self) -> Array:
        return self._doubles(self.exact)

    @functools.cached_property
    def _size(self) -> float:
        return max(typical_size(self.exact), self.least_size)

    def _compare(
        self, rtol: float, ignored: Array
    ) -> tuple[ResultBuffer, ResultBuffer, tolerance.Agreement]:
        dtype, shape = self.plain.dtype, self.plain.shape if self.known is None else ignored.shape
        spec = Buffer(self.name, dtype.name, shape, "zeros", rtol=rtol, atol=rtol * self._size)
        old, new = (
            ResultBuffer(spec, self._part(each).astype(dtype), lambda: np.ones_like(ignored))
            for each in (self.exact, self.actual)
        )
        return old, new, tolerance.compare(old, new, ignored, Samplers(), self.is_searched)

    def _noise(self) -> tuple[float, Array]:
        """The reference's usual error, as a share; and the elements that its own errors excuse."""
        noise, actual = np.zeros(self._exact.size), self._doubles(self.actual)
        excused = np.zeros(noise.size, bool)
        for each in (self.plain, *self.more()):
            if each.shape == self.plain.shape:
                values = self._doubles(each)
                noise = np.fmax(noise, np.where(np.isfinite(values), abs(values - self._exact), 0))
                excused |= self._part(each) == self._part(self.actual)
        noise[~np.isfinite(noise)] = 0
        shares = np.nan_to_num(noise / (np.abs(self._exact) + self._size))
        if RTOLS[self.plain.dtype.name]:
            excused |= np.abs(actual - self._exact) <= _CLEARANCE * noise
        return float(np.quantile(shares, _USUAL)), excused
