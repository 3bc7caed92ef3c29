import numpy as np
import pytest
import scipy.stats

from ptxscope.report.data import to_csv
from ptxscope.speed.statistics import ranks
from ptxscope.sweeps import analysis
from studies.paper import published_timings

pytestmark = pytest.mark.quick


def test_the_published_table_gives_the_known_rho_and_w():
    timings = published_timings()
    rows = analysis.correlations(timings).rows
    rho = {row["gpu"]: round(row["rho"], 2) for row in rows if row["delta"] == "ptx_unpredicated"}
    assert (rho["RTX 3060"], rho["A100 SXM4"]) == (0.14, 0.77)
    (row,) = analysis.concordance(timings).rows
    assert (round(row["w"], 2), row["n"], row["gpus"], row["one sign on every GPU"]) == (
        0.11,
        9,
        5,
        0,
    )


def test_against_scipy_with_ties():
    scores = np.random.default_rng(0).integers(0, 6, (4, 7)) + np.arange(7) // 2
    exact = scipy.stats.permutation_test(
        (scipy.stats.rankdata(scores[0]),),
        lambda x: abs(np.corrcoef(x, scipy.stats.rankdata(scores[1]))[0, 1]),
        permutation_type="pairings",
        alternative="greater",
    )
    found = ranks.spearman(scores[0], scores[1])
    assert found.value == pytest.approx(scipy.stats.spearmanr(scores[0], scores[1]).statistic)
    assert found.p == pytest.approx(exact.pvalue, abs=0.02)
    friedman = scipy.stats.friedmanchisquare(*scores.T).statistic
    assert ranks.kendalls_w(scores).value == pytest.approx(friedman / (4 * 6))


def test_too_little_data_gives_no_number():
    assert ranks.spearman([1, 2, 3], [1, 2, 3]) is None
    assert ranks.spearman([0] * 9, range(9)) is None
    assert ranks.kendalls_w([range(9)]) is None and ranks.rate(0, 0) is None


def test_csv_text_is_no_formula():
    assert to_csv([{"pair": "=cmd()", "delta": -8.0}]) == "pair,delta\n'=cmd(),-8\n"
