"""A seeded sample of the H100's timings. `python -m studies.estimate_errors` scores them all."""

import pytest

from studies.estimate_errors import mean_score, score, swept

# Bound by dispatch, by L2, by atomics, by waiting and by the load-store unit.
KERNELS = ("hash", "transpose", "histogram", "softmax_small", "wmma")


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    out = tmp_path_factory.mktemp("accuracy")
    return {name: score(name, swept(name, out, sample=4)) for name in KERNELS}


def test_the_times_are_near_the_h100s(scores):
    mean = mean_score(scores.values())
    assert mean.median_error <= 0.1 and max(each.median_error for each in scores.values()) <= 0.2
    assert mean.direction >= 0.95 and mean.likely_right >= 0.98


def test_the_counts_are_nsight_computes(scores):
    assert mean_score(scores.values()).sectors == 1
    assert scores["wmma"].shared_load_wavefronts >= 0.75
