import itertools
import math

import numpy as np
import pytest
import scipy.stats
from msgspec.structs import replace

from ptxscope.gate.fail_on import judge, outcome
from ptxscope.gpu import speed
from ptxscope.results import STATUSES, KernelDiff, Outputs, Speed
from ptxscope.speed.statistics import agreement

pytestmark = pytest.mark.quick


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
    on_the_margin = itertools.islice(rounds([10, 10, 10.1, 10.1]), 10)
    doubled = itertools.islice(rounds([10, 10, 20, 20]), 9)
    decision, _ = speed.sample_until_decided(itertools.chain(on_the_margin, doubled))
    assert decision.verdict == "inconclusive" and decision.interval.low > 1


@pytest.mark.parametrize(("new", "verdict"), [(20, "slower"), (10.1, "inconclusive")])
def test_a_run_that_ends_before_the_first_look_is_judged_there(new, verdict):
    source = itertools.islice(rounds([10, 10, new, new]), speed.LEAST_ROUNDS)
    assert speed.sample_until_decided(source)[0].verdict == verdict


@pytest.mark.parametrize("seconds", [0.001, 4, 20, math.inf])
def test_only_a_slow_kernel_takes_fewer_samples(seconds):
    assert speed.blocks_per_round(0, seconds) == speed.blocks_per_round(1000, seconds) == 16
    for block_us in (2e4, 6e4, 5e5, 1e7):
        blocks = speed.blocks_per_round(block_us, seconds)
        assert blocks == 1 or 1 < blocks < 1e6 * seconds / speed.LOOKS[1] / block_us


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
    assert STATUSES[outcome(judge([kernel], ["slower"]))] == status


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
