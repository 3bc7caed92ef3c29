"""The speed verdict, from rounds of timings of four arms: A, A′, B and B′.

A is the old kernel and B the new. A primed arm is a second load of the same cubin, so A′ against
A is a control that should show nothing. docs/reference/speed.md gives the reasons for each step.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ptxscope.results import SpeedVerdict, Timing

ARMS = 4
BLOCKS = 16  # samples of each arm in a round; slow kernels take fewer
LOOKS = (10, 20, 40, 80, 160)  # the round counts at which a verdict is drawn
LEAST_ROUNDS = 3  # taken however long they last
ALPHA = 0.01
_COARSEST_TICK_US = 1.024
_LEAST_ROUND_US = 16_000  # fewer samples of a shorter kernel would not average out the ticks
_SDS_PER_MAD = 1.4826
_CLIP_SDS, _CLIP_TICKS = 4, 1.5  # a sample is pulled in to the further of these from the median

Round: TypeAlias = NDArray[np.float64]  # microseconds, of shape (ARMS, blocks)


class Interval(NamedTuple):
    """Changes in time, in percent."""

    estimate: float
    low: float
    high: float

    def outside(self, margin: float) -> bool:
        return self.low > margin or self.high < -margin


class Decision(NamedTuple):
    verdict: SpeedVerdict
    interval: Interval
    control: Interval
    rounds: int


def blocks_per_round(block_us: float, max_seconds: float) -> int:
    """How many blocks of samples let two looks fit in the time, with one untimed per round."""
    block_us = max(block_us, 1.0)
    fitting = int(min(1e6 * max_seconds / LOOKS[1] / block_us - 1, BLOCKS))
    return min(max(fitting, math.ceil(_LEAST_ROUND_US / block_us)), BLOCKS)


def timer_tick(samples: Round) -> float:
    gaps = np.diff(np.unique(np.round(samples, 3)))
    return min(float(gaps.min()), _COARSEST_TICK_US) if gaps.size else 0.0


def clipped(samples: Round) -> Round:
    """Pulls spikes in. A median would do that too, but it sticks to the timer's ticks."""
    median = np.median(samples, axis=-1, keepdims=True)
    spread = _SDS_PER_MAD * np.median(np.abs(samples - median), axis=-1, keepdims=True)
    reach = np.maximum(_CLIP_SDS * spread, _CLIP_TICKS * timer_tick(samples))
    return np.asarray(np.clip(samples, median - reach, median + reach))


def interval(log_ratios: NDArray[np.float64], alpha: float) -> Interval:
    mean, count = float(log_ratios.mean()), len(log_ratios)
    half = stdtrit(count - 1, 1 - alpha / 2) * float(log_ratios.std(ddof=1)) / math.sqrt(count)
    return Interval(*(100 * math.expm1(min(x, 50)) for x in (mean, mean - half, mean + half)))


def decide(
    rounds: Sequence[Round], margin: float = 1.0, comparisons: int = 1, looks: Sequence[int] = LOOKS
) -> Decision:
    """Needs two rounds or more. `comparisons` is how many verdicts share one error budget."""
    means = np.maximum(clipped(np.asarray(rounds)).mean(axis=-1), 1e-6)
    a, a_again, b, b_again = np.log(means).T
    alpha = ALPHA / comparisons
    change = interval((b + b_again - a - a_again) / 2, alpha)
    control = interval(a_again - a, alpha)
    verdict: SpeedVerdict = "inconclusive"
    if len(rounds) in looks:
        if control.outside(margin):
            verdict = "invalid"
        elif change.outside(margin):
            verdict = "slower" if change.estimate > 0 else "faster"
        elif -margin <= change.low and change.high <= margin:
            verdict = "unchanged"
    return Decision(verdict, change, control, len(rounds))


def sample_until_decided(
    source: Iterator[Round], margin: float = 1.0, comparisons: int = 1
) -> tuple[Decision, list[Round]]:
    """Takes rounds until a look decides, or the source ends with `LEAST_ROUNDS` or more.

    If it ends before the first look, that look is taken there. It is the only one, so the chance
    of error is no greater.
    """
    rounds: list[Round] = []
    for samples in source:
        rounds.append(samples)
        if len(rounds) in LOOKS:
            decision = decide(rounds, margin, comparisons)
            if decision.verdict != "inconclusive" or len(rounds) == LOOKS[-1]:
                return decision, rounds
    return decide(rounds, margin, comparisons, looks=range(LEAST_ROUNDS, LOOKS[0])), rounds


def summarise(rounds: Sequence[Round]) -> tuple[Timing, Timing]:
    """The old side's samples, and the new side's."""
    raw = np.asarray(rounds)
    pulled = clipped(raw) != raw
    old, new = (
        Timing(
            min_us=float(raw[:, arms].min()),
            median_us=float(np.median(raw[:, arms])),
            mean_us=float(raw[:, arms].mean()),
            clipped_share=float(pulled[:, arms].mean()),
            samples_us=np.round(raw[:, arms], 3).tolist(),
        )
        for arms in (slice(0, 2), slice(2, 4))
    )
    return old, new
