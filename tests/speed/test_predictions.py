import itertools

import numpy as np
import pytest
import scipy.stats

from ptxscope.speed.statistics import predictions, ranks


def noisy(count, seed=0):
    rng = np.random.default_rng(seed)
    times = np.exp(rng.normal(size=count))
    return np.round(np.log(times) + rng.normal(size=count)), times


def test_scores_equal_those_counted_pair_by_pair():
    signal, times = noisy(40)
    credits = [
        0.5 if signal[i] == signal[j] else (signal[i] < signal[j]) == (times[i] < times[j])
        for i, j in itertools.combinations(range(40), 2)
        if max(times[i], times[j]) / min(times[i], times[j]) >= 1.2
    ]
    assert predictions.much_slower(times).sum() == len(credits) < 40 * 39 / 2
    assert predictions.direction(signal, times).value == pytest.approx(np.mean(credits))
    rho = scipy.stats.spearmanr(signal, times).statistic
    assert predictions.correlation(signal, times).value == pytest.approx(rho)
    guesses = times * np.resize([0.5, 1.1, 1.1, 3], 40)
    assert predictions.median_error(guesses, times).value == pytest.approx(0.3)


def test_an_interval_is_as_wide_as_fresh_samples_of_variants_vary():
    fresh = [predictions.direction(*noisy(40, seed)) for seed in range(40)]
    spread = np.ptp(np.percentile([each.value for each in fresh], [2.5, 97.5]))
    width = np.mean([each.high - each.low for each in fresh])
    assert width == pytest.approx(spread, rel=0.35)
    pairs = int(predictions.much_slower(noisy(40)[1]).sum())
    as_if_independent = ranks.rate(round(fresh[0].value * pairs), pairs)
    assert width > 2 * (as_if_independent.high - as_if_independent.low)


def test_too_little_data_gives_no_number():
    signal, times = noisy(9)
    assert predictions.correlation(np.zeros(9), times) is None
    assert predictions.direction(signal, 1 + times / 1e3) is None
    assert predictions.direction(signal[:3], times[:3]) is None
