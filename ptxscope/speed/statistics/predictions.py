"""How well a signal predicts recorded times, with 95% bootstrap intervals.

Pairs share their variants and so are not independent: it is the variants that are resampled.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ptxscope.speed.statistics.ranks import LEAST_ITEMS, Rate

APART = 1.2  # the least ratio of two times whose order is worth predicting
_RESAMPLES = 1000

Values: TypeAlias = NDArray[np.float64]  # one for each variant
Pairs: TypeAlias = NDArray[np.bool_]  # [i, j] is of the change from variant i to variant j


def rises(values: Values) -> Pairs:
    return values[None, :] > values[:, None]


def much_slower(times: Values) -> Pairs:
    """Marks each pair of variants whose second takes at least APART times as long."""
    return times[None, :] >= APART * times[:, None]


def correlation(signal: Values, times: Values) -> Rate | None:
    """Spearman's rho. None for too few variants, or where either side is flat."""
    if len(times) < LEAST_ITEMS:
        return None
    draws = _draws(len(times))
    middle = (len(times) + 1) / 2
    a, b = (stats.rankdata(each[draws], axis=1) - middle for each in (signal, times))
    with np.errstate(invalid="ignore"):
        return _with_interval((a * b).sum(axis=1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)))


def direction(signal: Values, times: Values) -> Rate | None:
    """How often the slower of a pair far apart has the larger signal. A tie is half right."""
    credit = (1 + np.sign(signal[None, :] - signal[:, None])) / 2
    return share(credit, much_slower(times))


def share(credit: NDArray[np.float64] | Pairs, among: Pairs) -> Rate | None:
    """The mean credit of some pairs. None for too few variants, or no such pair."""
    if (count := len(among)) < LEAST_ITEMS:
        return None
    copies = np.array([np.bincount(each, minlength=count) for each in _draws(count)], float)
    earned, total = (((copies @ each) * copies).sum(axis=1) for each in (credit * among, among))
    with np.errstate(invalid="ignore"):
        return _with_interval(earned / total)


def median_error(predicted: Values, times: Values) -> Rate | None:
    """The median error, as a share of the recorded time."""
    if len(times) < LEAST_ITEMS:
        return None
    errors = np.abs(predicted / times - 1)
    return _with_interval(np.median(errors[_draws(len(times))], axis=1))


def _draws(count: int) -> NDArray[np.int64]:
    """A row of indices for the sample itself, then one for each resample."""
    resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    return np.vstack([np.arange(count), resamples])


def _with_interval(by_draw: Values) -> Rate | None:
    if np.isnan(by_draw[0]):
        return None
    low, high = np.nanpercentile(by_draw[1:], [2.5, 97.5])
    return Rate(float(by_draw[0]), float(low), float(high))
