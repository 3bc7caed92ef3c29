"""Rank statistics and rates, with what they can support. Permutations are seeded."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

LEAST_ITEMS = 5  # with fewer, no ordering is rare enough to mean anything
_RESAMPLES = 9999


class Statistic(NamedTuple):
    value: float
    p: float


class Rate(NamedTuple):
    value: float
    low: float
    high: float


def spearman(x: ArrayLike, y: ArrayLike) -> Statistic | None:
    """Spearman's rho with a two-sided permutation p-value.

    None for too few items, or where one side is flat.
    """
    a, b = (ranks - ranks.mean() for ranks in (stats.rankdata(x), stats.rankdata(y)))
    if len(a) < LEAST_ITEMS or not a.any() or not b.any():
        return None
    scale = np.linalg.norm(a) * np.linalg.norm(b)
    p = _p_value([a], lambda shuffled, axis: np.abs(shuffled @ b) / scale)
    return Statistic(float(a @ b / scale), p)


def kendalls_w(scores: ArrayLike) -> Statistic | None:
    """How alike the rows (judges) rank the columns (items), from 0 to 1, corrected for ties."""
    ranks = stats.rankdata(scores, axis=1)
    ranks = ranks - ranks.mean(axis=1, keepdims=True)
    judges, items = ranks.shape
    if judges < 2 or items < LEAST_ITEMS or not ranks.any():
        return None
    scale = judges * (ranks**2).sum()

    def w(*rows: NDArray[np.float64], axis: int = -1) -> Any:
        return np.square(sum(rows)).sum(axis=axis) / scale

    return Statistic(float(w(*ranks)), _p_value(list(ranks), w))


def _p_value(samples: Sequence[NDArray[np.float64]], statistic: Callable[..., Any]) -> float:
    """The chance of so large a statistic, were each sample in a random order."""
    test = stats.permutation_test(
        samples,
        statistic,
        permutation_type="pairings",
        vectorized=True,
        n_resamples=_RESAMPLES,
        alternative="greater",
        rng=np.random.default_rng(0),
    )
    return float(test.pvalue)


def rate(hits: int, total: int) -> Rate | None:
    """`hits / total`, with its 95% Wilson interval."""
    if not total:
        return None
    interval = stats.binomtest(hits, total).proportion_ci(0.95, "wilson")
    return Rate(hits / total, float(interval.low), float(interval.high))
