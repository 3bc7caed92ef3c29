"""Two questions about results that differ: is it the same function, and is it as accurate?

Random rounding is unbiased, so a side's mean over many runs nears its exact result, and their
spread is its own error. Both are taken as shares of each element's size, and pooled over the
buffer. docs/reference/outputs.md states the rules.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.launch.dtypes import RTOLS, float_info
from ptxscope.launch.side_run import LOUD_RUNS, NOISY_RUNS, WIDE_RUNS
from ptxscope.outputs.result_buffers import ResultBuffer
from ptxscope.outputs.samples import Sampler, Samplers

_GROUP = 4  # runs whose draws cover their range evenly
_ROUNDS = 4, 8, 16, 32, 64  # the runs of each side after which the questions are put
_FEWEST_TO_ACCUSE = 16  # runs
# Two good approximations of one function, such as `tanhf` and its form in `expf`, differ by some
# last places of float32, or by some times its noise where the function magnifies them.
_LIBRARY_PLACES, _LIBRARY_NOISES = 16, 4
_LEAST_BIAS, _RESOLUTION = 0.05, 0.08  # in spreads: what counts, and the standard error to reach
_OUTLIER = 4  # spreads between one element's two means
_LOUDER = 12  # a bias that the noise itself causes is more than so many times larger in a loud run
_LESS_ACCURATE, _LESS_ACCURATE_IF_NARROWED = 2.5, 1.15  # the new side's error over the old's
_SAMPLES_FOR_A_RATIO = 512  # runs times elements
_FEWEST_ONE_WAY, _ONE_WAY = 16, 0.9  # distinct values, and their share


class Answers(NamedTuple):
    bias: float  # as a share of a value; 0 for the same function
    errors: tuple[float, float] | None  # old and new, if the new side is less accurate


class Measurement:
    """Measures rounding over the `counted` elements, which are finite on both sides."""

    def __init__(
        self, old: ResultBuffer, new: ResultBuffer, counted: Array, samplers: Samplers
    ) -> None:
        self._counted, self._samplers = counted, samplers
        self._old = old.doubles[counted]
        after = new.doubles[counted]
        scale = np.maximum(np.abs(self._old), np.abs(after)).clip(min=old.typical_size)
        self._scale = np.where(scale > 0, scale, np.inf)
        self._plain = after / self._scale - self._old / self._scale
        self._rtol = max(RTOLS[old.spec.dtype], RTOLS[new.spec.dtype])
        self._place = max(float(float_info(each.spec.dtype).eps) for each in (old, new))
        self._floor = _LIBRARY_PLACES * min(self._place, float(np.finfo(np.float32).eps))

    @property
    def is_one_way(self) -> bool:
        """Whether the values that moved nearly all grew, or shrank, which rounding seldom does."""
        moved = self._plain != 0
        balance = abs(np.sum(np.sign(self._plain) * np.sign(self._old)))
        is_lopsided = balance >= _ONE_WAY * moved.sum()
        return bool(is_lopsided and np.unique(self._old[moved]).size >= _FEWEST_ONE_WAY)

    def is_slight(self) -> bool:
        """Whether rounding in float32 accounts for the difference. That takes one run at most."""
        if not self._plain.any() or (size := np.abs(self._plain).mean()) <= self._floor:
            return True
        moves = self._moves(self._samplers.old, WIDE_RUNS[:1])
        return any(size <= _LIBRARY_NOISES * np.abs(each).mean() for each in moves)

    def answers(self, is_narrowed: bool, is_hurried: bool) -> Answers | None:
        """Answers both questions, or returns None.

        With `is_hurried` it goes on only while a bias is in sight.
        """
        pairs = zip(*(self._samples(side, NOISY_RUNS) for side in (0, 1)), strict=False)
        taken: list[tuple[Array, Array]] = []
        found = None
        for count in _ROUNDS:
            taken += itertools.islice(pairs, count - len(taken))
            if len(taken) < _GROUP:
                break
            old, new = (np.array(side) for side in zip(*taken, strict=True))
            bias, is_settled = self._bias(old, new, math.inf if is_hurried else _RESOLUTION)
            errors = None
            if self._samplers.are_own and not is_hurried:
                errors = self._errors(old, new, is_narrowed)
            may_accuse = len(taken) >= _FEWEST_TO_ACCUSE
            found = Answers(bias, errors if may_accuse else None)
            if errors or is_narrowed:
                is_settled &= may_accuse and old.size >= _SAMPLES_FOR_A_RATIO
            if bias or is_settled or len(taken) < count or (is_hurried and may_accuse):
                break
        return found

    def _moves(self, sampler: Sampler, numbers: Iterable[int]) -> Iterator[Array]:
        for moved in sampler.moves(numbers):
            yield np.nan_to_num(moved[self._counted] / self._scale, posinf=0, neginf=0)

    def _samples(self, side: int, numbers: range) -> Iterator[Array]:
        """Yields one side's noisy results, as distances from the old side's ordinary one."""
        if self._samplers.is_old_exact and not side:
            return (np.zeros(self._old.size) for _ in numbers)
        sampler = self._samplers.new if side else self._samplers.old
        if not (plain := sampler.plain):
            return iter(())
        start = np.nan_to_num(
            (plain.doubles[self._counted] - self._old) / self._scale, posinf=0, neginf=0
        )
        return (start + moved for moved in self._moves(sampler, numbers))

    def _bias(self, old: Array, new: Array, resolution: float) -> tuple[float, bool]:
        """The distance between the means if it counts, and whether more runs would add nothing.

        Each run gives one pooled figure, so a rounding that many elements share is allowed for.
        """
        runs, apart = len(old), new - old
        means, spreads = apart.mean(axis=0), np.sqrt((old.var(axis=0) + new.var(axis=0)) / 2)
        is_outlier = np.abs(means) > _OUTLIER * np.maximum(spreads, spreads.mean()) + self._place
        # An error in the direction that each element went; a scale, a shift, and a few far out.
        directions = [] if self._samplers.is_old_exact else [np.sign(self._plain)]
        directions += np.sign(self._old), np.ones(means.size), np.sign(means) * is_outlier
        is_settled = True
        for direction in filter(np.any, directions):
            weights = direction / np.abs(direction).sum()
            pooled, spread = apart @ weights, spreads @ np.abs(weights)
            bias, error = pooled.mean(), pooled.std(ddof=1) / np.sqrt(runs)
            is_settled &= error <= self._floor / 3 or error / resolution <= spread
            if self._samplers.is_old_exact:  # its one rounding is in every run
                distinct = np.unique(self._old[direction != 0]).size
                error = np.hypot(error, self._place / np.sqrt(12 * distinct))
            least = max(_LEAST_BIAS * spread, self._floor)
            if abs(bias) <= max(least, 3 * error) or (self._plain @ weights) / bias < 1 / 2:
                continue
            # Near Student's t for one chance in 100,000.
            if runs < _FEWEST_TO_ACCUSE or abs(bias) <= (4.5 + 32 / runs) * error:
                is_settled = False
            elif abs(bias) > least + self._excuse(weights, bias):
                return abs(float(bias)), True
        return 0, bool(is_settled)

    def _excuse(self, weights: Array, bias: float) -> float:
        """Returns the bias that other library calls, and noise that is squared, could explain."""
        wide = 0.0
        for sampler in (self._samplers.old, self._samplers.new):
            moves = self._moves(sampler, WIDE_RUNS[:_GROUP])
            wide += sum(np.abs(each) @ np.abs(weights) for each in moves) / _GROUP
        sides = (self._samples(side, LOUD_RUNS[:_GROUP]) for side in (0, 1))
        loud = [(new - old) @ weights for old, new in zip(*sides, strict=False)] or [bias]
        return _LIBRARY_NOISES * wide + abs(float(np.mean(loud)) - bias) / _LOUDER

    def _errors(self, old: Array, new: Array, is_narrowed: bool) -> tuple[float, float] | None:
        """Returns both sides' errors, if the new one is less accurate.

        A side's error is its spread, or its ordinary run's distance from its mean if that is
        larger.
        """

        def error(samples: Array, plain: Array | float) -> float:
            mean = samples.mean(axis=0)
            return float(max(np.abs(samples - mean).mean(), np.abs(plain - mean).mean()))

        before, after = error(old, 0), error(new, self._plain)
        if after > max(_LESS_ACCURATE * before, self._rtol / 4):
            return before, after
        # The spread understates a short sum of narrow terms, many of whose steps are exact. So the
        # ordinary runs are also held to the mean of the wider side.
        exact = old.mean(axis=0)
        seen = float(np.abs(exact).mean()), float(np.abs(self._plain - exact).mean())
        pairs = (seen, (before, after)) if is_narrowed else ()
        return next(
            (each for each in pairs if each[1] > _LESS_ACCURATE_IF_NARROWED * each[0]), None
        )
