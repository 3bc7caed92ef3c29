"""The harsh data that the search tries, the likeliest to show a bug first."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.launch.buffers import UNBOUNDED, Buffer
from ptxscope.launch.dtypes import float_info, integer_range, is_float, numpy_type
from ptxscope.launch.patterns import (
    ALL_MASKED,
    AllButOne,
    Among,
    Decades,
    Integers,
    Normal,
    Once,
    Pattern,
    Ramp,
    Repeated,
)
from ptxscope.outputs.search.goals import Goals, Number
from ptxscope.support.words import first_few

MOST_CONSTANTS = 12  # in one buffer, so that each lands in many places
_LEAST_BOUND = 100  # a smaller constant does not stand in for infinity
_JUST_PAST = 1.1
_WIDE_EXPONENT_BITS = 8  # float32's and bfloat16's
_MASK = (-math.inf,)
_FACTOR, _MOST_OPPOSED = 200, 3
_FAR_BELOW = -3e4  # past what often stands in for -inf, and within a half's range


class Contents(NamedTuple):
    words: str  # they follow the buffers' names
    for_floats: bool
    pattern: Callable[[Buffer], Pattern]
    for_indices: bool = False  # which `arange` fills
    has_nan: bool = False

    def patterns_for(self, buffers: Iterable[Buffer]) -> dict[str, Pattern]:
        """Returns a pattern for each buffer that this kind suits, by name."""
        kind = self.for_floats, self.for_indices
        suited = (each for each in buffers if (is_float(each.dtype), each.fill == "arange") == kind)
        if self.has_nan:
            suited = (e for e in suited if e.limits == UNBOUNDED and not e.order)
        return {each.name: self.pattern(each) for each in suited}


def _floats(words: str, pattern: Pattern, narrow: Pattern | None = None) -> Contents:
    """Makes a kind of float data. `narrow` is for the types whose range ends below 10**5."""

    def chosen(buffer: Buffer) -> Pattern:
        is_narrow = float_info(buffer.dtype).nexp < _WIDE_EXPONENT_BITS
        return narrow if narrow and is_narrow else pattern

    return Contents(words, True, chosen)


def _integers(words: str, pattern: Callable[[int, int], Pattern]) -> Contents:
    def chosen(buffer: Buffer) -> Pattern:
        (least, most), (low, high) = integer_range(buffer.dtype), buffer.limits or UNBOUNDED
        if buffer.is_sample:  # so that the ends of its range are those of its limits
            least, most = int(max(least, low)), int(min(most, high))
        return pattern(least, most)

    return Contents(words, False, chosen)


def _at_its_last_digits(buffer: Buffer) -> Pattern:
    """The largest offset at which 16-bit values still differ, so that float32 sums cancel."""
    return Normal(1, min(1 / float(float_info(buffer.dtype).eps), 1e3))


_DUPLICATES = _integers("full of duplicates", lambda low, high: Integers(0, min(high, 2)))
# Near enough to share a bin, and far enough apart that taking one for another shows.
CROWDED = _floats("all about 100", Normal(1, 100)), _DUPLICATES
NANS = (
    Contents("NaN here and there", True, lambda _: Among((math.nan,), 0.1), has_nan=True),
    Contents("NaN in a few places", True, lambda _: Among((math.nan,), 0.01), has_nan=True),
    Contents("NaN in very few places", True, lambda _: Among((math.nan,), 0.001), has_nan=True),
)
# The large ones stop well short of overflow, where any two ways to a result part company.
HARSH = (
    _floats("in the tens", Normal(30)),
    _integers("over its whole range", Integers),
    _floats("full of ties", Integers(-2, 2)),
    _DUPLICATES,
    Contents("full of repeated indices", False, lambda _: Repeated(3), for_indices=True),
    _floats("all negative", Normal(1, -1, -1)),
    _floats("all zeros", Among((0,))),
    _integers("all zeros", lambda low, high: Among((0,))),
    NANS[0],
    _floats("tiny", Normal(1e-4), Normal(1e-3)),
    _floats("with a large common offset", Normal(1, 1e4), Normal(1, 100)),
    _floats("-inf at the start of each row", Among(_MASK, 0.6, "leading")),
    _floats("-inf in all but one place of each row", AllButOne(-math.inf)),
    _floats("all -inf", ALL_MASKED),
    _floats("far below zero", Normal(1, _FAR_BELOW)),
    _integers("small, of either sign", lambda low, high: Integers(max(low, -130), min(high, 300))),
    _integers(
        "at the ends of its range",
        lambda low, high: Among((low, high, high - 1, 0, max(low, -1), 1)),
    ),
    _floats("of every size", Decades(-8, 8), Decades(-4, 2.5)),
    _floats("half zeros", Among((0,), 0.5)),
    _floats("only -0 and -1", Among((-0.0, -1))),
    _floats("in quarters", Integers(-40, 40, 0.25)),
    _floats("large and negative", Normal(1e3, -1e3, -1), Normal(30, -100, -1)),
    _floats("rising along each row", Ramp(0.25)),
    _floats("inf here and there", Among((math.inf,), 0.05)),
    _floats("all equal", Among((1.25,))),
    _floats("-inf here and there", Among(_MASK, 0.3)),
    _floats("large and positive", Normal(1e3, 100, 1), Normal(100, 30, 1)),
    _floats("very small", Normal(1e-12), Normal(1e-5)),
    _floats("very large", Normal(1e10), Normal(300)),
    _floats("large and negative, far from zero", Normal(1e9, -1e10, -1), Normal(3e3, -2e4, -1)),
    _floats("-inf at the end of each row", Among(_MASK, 0.6, "trailing")),
    _floats("all equal, far below zero", Among((_FAR_BELOW,))),
    _floats("-inf nearly everywhere", Among(_MASK, 0.97)),
    NANS[1],
    Contents("with an offset that leaves few digits", True, _at_its_last_digits),
    _floats("small and positive", Normal(0.1, 0, 1)),
    _floats("falling along each row", Ramp(-0.25)),
    _floats("in halves", Integers(-600, 600, 0.5)),
    _integers("mostly zeros", lambda low, high: Among((0,), 0.9)),
    _integers("all at its largest", lambda low, high: Among((high,))),
    _integers("all ones", lambda low, high: Among((1,))),
    _integers(
        "in the tens of thousands", lambda low, high: Integers(max(low, -70000), min(high, 70000))
    ),
)


def _neighbours(value: Number, dtype: str) -> Iterator[Number]:
    if not is_float(dtype):
        low, high = integer_range(dtype)
        near = (sign * round(value) + step for sign in (1, -1) for step in (-1, 0, 1))
        yield from (each for each in near if low <= each <= high)
    elif abs(value) <= float(float_info(dtype).max):
        own = np.array([value, -value], np.float64).astype(numpy_type(dtype))
        steps = (
            np.nextafter(own, np.full_like(own, toward * float_info(dtype).max))
            for toward in (-1, 1)
        )
        yield from np.concatenate([own, *steps]).astype(np.float64).tolist()


def around(constants: Sequence[Number]) -> Iterator[Contents]:
    """Values on and either side of some constants; then as a whole buffer, for tests on a sum."""
    finite = [each for each in constants if math.isfinite(each)][:MOST_CONSTANTS]
    if not finite:
        return
    words = f"on and beside {first_few([f'{each:g}' for each in finite], 3)}"

    def among(buffer: Buffer) -> Pattern:
        return Among(
            tuple(near for each in finite for near in _neighbours(each, buffer.dtype)) or (0,), 0.75
        )

    def once(buffer: Buffer) -> Pattern:
        low, high = buffer.limits or UNBOUNDED
        near = (near for each in finite for near in _neighbours(each, buffer.dtype))
        return Once(tuple(dict.fromkeys(each for each in near if low <= each <= high)))

    yield Contents(words, True, among)
    yield Contents(words, False, among)
    # The old side may race on indices that repeat, which leaves nothing to compare.
    yield Contents(f"once {words}", False, once)
    for each in [value for value in finite if abs(value) not in (0, 1)][:2]:
        yield _floats(f"about {each:g} in size", Normal(abs(each)))
    # A large float may stand in for infinity. Data far past it would hide that in rounding noise.
    for each in [c for c in finite if isinstance(c, float) and abs(c) >= _LEAST_BOUND][:2]:
        side = "above" if each > 0 else "below"
        yield _floats(f"all just {side} {each:g}", Normal(1, _JUST_PAST * each))


def opposed(buffers: Sequence[Buffer]) -> Iterator[tuple[str, dict[str, Pattern]]]:
    """Makes one buffer negative and the rest positive, so products lie far below zero."""
    floats = [each.name for each in buffers if is_float(each.dtype)]
    for name in floats[:_MOST_OPPOSED] if len(floats) > 1 else ():
        patterns = {each: Normal(1, -_FACTOR if each == name else _FACTOR) for each in floats}
        yield "in the hundreds, each of one sign", {**patterns}


def kinds_for(goals: Goals) -> list[Contents]:
    """Returns every kind of data, with those that the edit suggests first."""
    return [*around(goals.constants), *HARSH]
