import itertools

import numpy as np
import pytest
import scipy.stats
from msgspec.structs import replace

from ptxscope.gate.fail_on import exit_status, judge
from ptxscope.results import KernelDiff, Outputs, Speed
from ptxscope.stats import agreement, speed


def rounds(arms, noise=0.01, tick=0.0, spikes=0.0):
    random = np.random.default_rng(0)
    while True:
        samples = np.array(arms, float)[:, None] * (1 + noise * random.standard_normal((4, 16)))
        samples += 500 * (random.random((4, 16)) < spikes)
        yield np.floor(samples / tick + random.random((4, 16))) * tick if tick else samples


@pytest.mark.parametrize(
    ("arms", "how", "verdict"),
    [
        ([10, 10, 10.2, 10.2], {}, "slower"),
        ([10, 10, 9.8, 9.8], {}, "faster"),
        ([10, 10, 10.05, 10.05], {}, "unchanged"),
        ([10, 10, 10.1, 10.1], {}, "inconclusive"),
        ([10, 11, 20, 20], {}, "invalid"),
        ([10, 10, 10.2, 10.2], {"tick": 1.024, "spikes": 0.05}, "slower"),
        ([10, 10, 10, 10], {"tick": 1.024, "spikes": 0.05}, "unchanged"),
    ],
)
def test_verdicts(arms, how, verdict):
    decision, taken = speed.sample_until_decided(rounds(arms, **how))
    assert decision.verdict == verdict and len(taken) in speed.LOOKS


def test_no_verdict_is_drawn_between_looks():
    decision, _ = speed.sample_until_decided(itertools.islice(rounds([10, 10, 20, 20]), 7))
    assert decision.verdict == "inconclusive" and decision.interval.low > 90


def test_the_interval_is_scipys_and_widens_with_the_comparisons():
    ratios = np.random.default_rng(1).normal(0.02, 0.01, 10)
    expected = scipy.stats.ttest_1samp(ratios, 0).confidence_interval(0.99)
    assert speed.interval(ratios, 0.01)[1:] == pytest.approx(100 * np.expm1(expected))
    taken = list(itertools.islice(rounds([10, 10, 10, 10]), 10))
    assert speed.decide(taken, comparisons=20).interval.high > speed.decide(taken).interval.high


@pytest.mark.parametrize(
    ("verdict", "high", "status"),
    [
        ("slower", 9, 1),
        ("faster", -5, 0),
        ("inconclusive", 0.5, 0),
        ("inconclusive", 1.5, 2),
        ("invalid", 0, 2),
    ],
)
def test_the_slower_gate(verdict, high, status):
    timing = Speed(verdict=verdict, delta_pct=high - 1, high_pct=high, margin_pct=1)
    fields = dict.fromkeys(
        ("name", "old_name", "symbol", "arch", "code", "basis", "summary", "old", "new")
    )
    kernel = KernelDiff(**fields, outputs=Outputs(verdict="same", launch="file"), speed=(timing,))
    assert exit_status(judge([kernel], ["slower"])) == status


def test_the_agreement_sentence():
    unchanged = Speed(verdict="unchanged", delta_pct=0.1, margin_pct=1.0)
    assert (
        agreement.sentence(replace(unchanged, delta={"sass_instructions": -8}))
        == "8 fewer instructions, but unchanged within 1%"
    )
    slower = Speed(verdict="slower", delta_pct=4.0)
    assert (
        agreement.sentence(replace(slower, delta={"sass_instructions": 1}))
        == "1 more instruction, and 4.0% slower"
    )
