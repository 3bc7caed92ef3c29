"""Whether each element of a buffer agrees with its like. See docs/reference/outputs.md."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.launch.dtypes import RTOLS, float_info, is_float
from ptxscope.launch.side_run import LOUD_RUNS, NOISY_RUNS
from ptxscope.outputs.result_buffers import ResultBuffer
from ptxscope.outputs.samples import Sampler, Samplers

_CLEARANCE = 16  # a difference must be this many times the old side's own rounding noise
# That leaves room for the unluckiest element. Where most of a buffer is off, the median is held to:
_BULK_CLEARANCE = 2
_FEWEST_IN_BULK = 32  # wrong elements; the median of fewer is itself a matter of luck
_MOST_RUNS = 16
# More runs will not explain a difference of so many times the noise, after so many runs or once
# so many elements have been sampled.
_HOPELESS, _FEW_RUNS, _MANY_SAMPLES = 100, 8, 1 << 15
_MOST_OF_THEM = 0.9
_LOUD_RUNS = LOUD_RUNS[:4]
_GROSS = 1 / 4  # of a value; no tolerance is advised for so large an error
_SUBNORMAL_STEPS = 4
# A result near zero may lose digits that its neighbours never had: under both of these shares.
_UNSEEN_IN_A_BUFFER, _UNSEEN_IN_A_VALUE = 1e-5, 1e-2
_CANCELLED_PLACES = 8  # last places of its terms, that a cancellation may leave in a result
_NAN_LIKE_INTEGERS = 1 << 22  # a float32's payload: negative integers down to this are NaNs
_NONZERO = 1e-290  # to divide by


@dataclass(frozen=True)
class Agreement:
    wrong: Array  # by element
    worst: int  # the element that is furthest past its tolerance
    undecided: int  # how many others differ where the noise has no bound
    largest_error: float
    moved: Array  # by element: it is finite and has another value
    measurable: Array  # by element: a finite result that has not vanished on either side
    rtol: float
    atol: float  # the largest that applied to an element that moved
    is_noise: bool  # that `atol` was measured


class _Noise(NamedTuple):
    """What random rounding does to each of one side's elements."""

    distance: Array  # the furthest that it moved; infinite where any new value is excused
    is_unbounded: Array  # it became NaN or infinite


def is_default(buffer: ResultBuffer) -> bool:
    return buffer.spec.rtol is None and buffer.spec.atol is None


def compare(
    old: ResultBuffer, new: ResultBuffer, ignored: Array, samplers: Samplers, is_searched: bool
) -> Agreement:
    with np.errstate(all="ignore"):
        size, error = np.abs(old.doubles), np.abs(new.doubles - old.doubles)
        rtol, atol = _unmeasured_tolerance(old, new)
        wrong = _wrong(old, new, error, atol + rtol * size) & ~ignored
        noise = None
        # A tolerance that was set for the listed inputs knows nothing of harsher ones.
        may_measure = is_default(new) or (is_searched and rtol > 0)
        if wrong.any() and may_measure:
            is_bulk = not is_searched and wrong.sum() > max(old.changed.sum() / 2, _FEWEST_IN_BULK)
            excusable = (is_searched | ~np.isfinite(new.doubles)) & ~new.unwritten
            noise = _noise(error, wrong, excusable, samplers.old, is_bulk)
            if noise:
                is_shifted = is_bulk and _is_shifted(error, wrong, noise.distance)
                atol += (_BULK_CLEARANCE if is_shifted else _CLEARANCE) * noise.distance
            elif is_default(new):
                atol += rtol * old.typical_size
        allowed = atol + rtol * size
        wrong &= _wrong(old, new, error, allowed) & ~np.isinf(atol)
        undecided = wrong & ~new.unwritten & (noise.is_unbounded if noise else False)
        wrong &= ~undecided
        vanished = (error > 0) & (error <= _underflow(old))
        may_cancel = wrong.any() and noise and rtol and not (wrong & new.unwritten).any()
        if may_cancel and (cancelled := _near_zero(old, new, wrong, samplers)) is not None:
            wrong, vanished = np.zeros_like(wrong), vanished | cancelled
        excess = np.nan_to_num(error / np.maximum(allowed, _NONZERO), nan=np.inf, posinf=np.inf)
        is_finite = np.isfinite(error) & ~ignored
        is_finite &= ~(old.unwritten & new.unwritten)  # the poisons of two types differ
        moved = is_finite & (error > 0)
    return Agreement(
        wrong=wrong,
        worst=int(np.argmax(np.where(wrong if wrong.any() else moved, excess, -1))),
        undecided=int(undecided.sum()),
        largest_error=float(error[moved].max(initial=0)),
        moved=moved,
        measurable=is_finite & ~vanished & ~(noise.is_unbounded if noise else np.False_),
        rtol=rtol,
        atol=float(atol[moved].max(initial=0)),
        is_noise=noise is not None,
    )


def _near_zero(
    old: ResultBuffer, new: ResultBuffer, wrong: Array, samplers: Samplers
) -> Array | None:
    """Where terms cancel, a result has their error and not one in proportion to itself.

    That excuses the new side's noise, if it is small beside the largest result; and a few last
    places of that or of the inputs, if either side cancels there. This gives the elements of the
    second kind, or None if any wrong element is of neither.
    """
    error = np.abs(new.doubles - old.doubles)
    largest = np.abs(old.doubles[old.changed & np.isfinite(old.doubles)]).max(initial=0)
    is_small = error <= RTOLS[old.spec.dtype] * largest + _CLEARANCE * _underflow(old)
    widest = "float64" if old.values.itemsize > 4 else "float32"
    place = _CANCELLED_PLACES * float(float_info(widest).eps)
    is_tiny = wrong & (error <= place * max(largest, 1))
    if (is_tiny & (error > place * largest)).any():
        is_tiny &= error <= place * max(largest, samplers.input_size())
    if (wrong & ~is_small & ~is_tiny).any():
        return None
    cancelled = is_tiny & ~_unreached(is_tiny, error, samplers)
    left = wrong & ~cancelled
    if (left & ~is_small).any():
        return None
    left &= error > _CLEARANCE * _moved_by_order(old, new, samplers)
    return cancelled if _is_noise(error, left, samplers.new) else None


def _moved_by_order(old: ResultBuffer, new: ResultBuffer, samplers: Samplers) -> Array:
    """Returns how far the order of atomics moves each element.

    The noise is measured in one order, which may be exact by luck.
    """
    distance = np.zeros(old.values.size)
    for own, sampler in ((old, samplers.old), (new, samplers.new)):
        if samplers.are_own and sampler.plain:
            with np.errstate(invalid="ignore"):
                distance = np.fmax(distance, np.abs(sampler.plain.doubles - own.doubles))
    return distance


def _unreached(elements: Array, distance: Array | float, samplers: Samplers) -> Array:
    """Marks the elements that no loud run moves by `distance`; none, if there is no such run."""
    left, has_run = elements.copy(), False
    sides = [each.moves(_LOUD_RUNS) for each in (samplers.old, samplers.new)]
    for side in sides * len(_LOUD_RUNS):
        if left.any() and (moved := next(side, None)) is not None:
            left &= np.abs(moved) < distance
            has_run = True
    return left & has_run


def never_rounded(old: ResultBuffer, new: ResultBuffer, moved: Array, samplers: Samplers) -> Array:
    """The elements that differ though no rounding on either side bears on them."""
    return _unreached(moved & (_moved_by_order(old, new, samplers) == 0), math.ulp(0), samplers)


def _is_noise(error: Array, wrong: Array, sampler: Sampler) -> bool:
    if not wrong.any():
        return True
    noise = _noise(error, wrong, np.zeros_like(wrong), sampler, is_bulk=False)
    return bool(
        noise and (error <= _CLEARANCE * noise.distance + _last_place(sampler))[wrong].all()
    )


def accepting_rtol(
    old: ResultBuffer, new: ResultBuffer, agreement: Agreement, sampler: Sampler
) -> float | None:
    """A round `rtol` that the wrong elements would pass, if they are the new side's noise."""
    with np.errstate(all="ignore"):
        error = np.abs(new.doubles - old.doubles)
        shares = (error / (np.abs(old.doubles) + old.typical_size))[agreement.wrong]
        if not (
            0 < (needed := shares.max()) < _GROSS and _is_noise(error, agreement.wrong, sampler)
        ):
            return None
    decade = 10.0 ** math.floor(math.log10(needed))
    return next(step * decade for step in (2, 5, 10, 20) if step * decade > needed)


def _unmeasured_tolerance(old: ResultBuffer, new: ResultBuffer) -> tuple[float, Array]:
    """`rtol`, and each element's `atol` before any noise is added."""
    given_rtol, given_atol, count = new.spec.rtol, new.spec.atol, old.values.size
    rtol = max(RTOLS[old.spec.dtype], RTOLS[new.spec.dtype]) if given_rtol is None else given_rtol
    if given_atol is not None:
        return rtol, np.full(count, given_atol, float)
    if given_rtol is not None:
        return rtol, np.full(count, rtol * old.typical_size if rtol else 0, float)
    atol = np.full(count, _underflow(old), float)
    if rtol:
        unseen = min(rtol, _UNSEEN_IN_A_BUFFER) * old.typical_size
        atol += np.fmin(unseen, _UNSEEN_IN_A_VALUE * np.abs(old.doubles))
    return rtol, atol


def _wrong(old: ResultBuffer, new: ResultBuffer, error: Array, allowed: Array) -> Array:
    close = np.isfinite(error) & (error <= allowed) & (allowed > 0)
    close |= _is_plain_nan(old) & _is_plain_nan(new)
    if old.values.dtype == new.values.dtype:  # a double cannot hold every 64-bit integer
        close |= (old.values == new.values) | (old.bits == new.bits)
    else:
        close |= old.doubles == new.doubles
    close &= ~(old.surely_unwritten | new.surely_unwritten)
    return np.asarray(~(close | (old.unwritten & new.unwritten)))


def _is_shifted(error: Array, wrong: Array, noise: Array) -> bool:
    return bool((wrong & (error > _BULK_CLEARANCE * noise)).sum() > wrong.sum() / 2)


def _noise(
    error: Array, wrong: Array, excusable: Array, sampler: Sampler, is_bulk: bool
) -> _Noise | None:
    """Measures a side's noise, if it can. Unbounded noise excuses only the `excusable` elements."""
    noise, last_place = None, _last_place(sampler)
    distance, is_unbounded = np.zeros(error.size), np.zeros(error.size, bool)
    for count, moved in enumerate(sampler.moves(NOISY_RUNS[:_MOST_RUNS]), 1):
        is_unbounded |= np.isnan(moved)
        # One step in the buffer's own last place is `rtol`'s to allow, and must not be multiplied.
        distance = np.fmax(distance, np.abs(moved) - last_place)
        distance[is_unbounded & excusable] = np.inf
        noise = _Noise(distance, is_unbounded)
        left = wrong & ~(error <= _CLEARANCE * distance) & ~np.isinf(distance)
        hopeless = (left & ~is_unbounded & ~(error <= _HOPELESS * distance)).sum()
        is_explained = not (left.any() or (is_bulk and _is_shifted(error, wrong, distance)))
        is_enough = count >= _FEW_RUNS or (count * hopeless >= _MANY_SAMPLES and moved.any())
        if is_explained or (is_enough and hopeless > _MOST_OF_THEM * wrong.sum()):
            break
    return noise


def _last_place(sampler: Sampler) -> Array | float:
    buffer = sampler.plain
    if not buffer or not is_float(buffer.spec.dtype) or buffer.values.itemsize > 2:
        return 0
    info = float_info(buffer.spec.dtype)
    return np.fmax(np.abs(buffer.doubles), float(info.tiny)) * float(info.eps)


def _underflow(buffer: ResultBuffer) -> float:
    """Returns the size below which results have lost their precision, however computed."""
    if not is_float(buffer.spec.dtype):
        return 0
    info = float_info(buffer.spec.dtype)
    if info.bits <= 8:  # so few values that a subnormal is an ordinary one
        return 0
    is_flushed = info.nexp >= float_info("float32").nexp  # fast arithmetic drops its subnormals
    return _SUBNORMAL_STEPS * float(info.tiny if is_flushed else info.smallest_subnormal)


def _is_plain_nan(buffer: ResultBuffer) -> Array:
    """Marks the NaNs that may match any other.

    The bits of a small negative integer also make a NaN, and those must be equal.
    """
    is_nan = np.isnan(buffer.doubles)
    if buffer.values.itemsize < 4:
        return is_nan
    integers = buffer.values.view(f"i{buffer.values.itemsize}")
    return is_nan & ~((integers < -1) & (integers > -_NAN_LIKE_INTEGERS))
