import ml_dtypes
import numpy as np
import pytest

from ptxscope.launch.buffers import Buffer
from ptxscope.launch.plan import Plan
from ptxscope.launch.side_run import SideRun
from ptxscope.outputs.cases import RunPair
from ptxscope.outputs.values import observe
from ptxscope.outputs.verdict import verdict as verdict_of

pytestmark = pytest.mark.quick

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def pair(old, new, **tolerance):
    buffer = Buffer("y", old.dtype.name, old.shape, "poison", **tolerance)
    plan = Plan("k", {"n": old.size}, (1, 1, 1), (1, 1, 1), 0, b"", (), (buffer,))
    return RunPair((plan, plan), (SideRun({"y": old}, {"y"}), SideRun({"y": new}, {"y"})), 7)


def judge(trials):
    return verdict_of([observe(each) for each in trials])


def verdict(old, new, dtype=np.float32, **tolerance):
    return judge([pair(np.array(old, dtype), np.array(new, dtype), **tolerance)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_reordered_sum_passes_and_a_wrong_constant_fails(dtype):
    terms = (
        np.random.default_rng(0)
        .standard_normal((2000, 2048))
        .astype(np.result_type(dtype, np.float32))
    )
    forward, tree = np.cumsum(terms, axis=1)[:, -1], terms.sum(axis=1)
    assert not np.array_equal(forward, tree)
    assert verdict(forward, tree, dtype).verdict == "same"
    assert (
        verdict(forward, tree * (1 + 8 * max(ml_dtypes.finfo(dtype).eps, 1e-4)), dtype).verdict
        == "differ"
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([1e-20, 2e-20], [1e-20, 3e-20], "differ"),
        ([1e30, 1, 1, 1], [1e30, 1, 1, 2], "differ"),
        ([1, np.nan], [1, -np.nan], "same"),
        ([1, np.nan], [1, 1], "differ"),
        ([1, np.inf], [1.00001, np.inf], "same"),
        ([1, np.inf], [1, -np.inf], "differ"),
        ([1, np.inf], [1, 3e38], "differ"),
        ([0, 0], [0, 1e-30], "differ"),
        ([np.nan, np.nan], [np.nan, np.nan], "not_run"),
    ],
)
def test_edges(old, new, expected):
    assert verdict(old, new).verdict == expected


def test_integers_are_exact_past_a_doubles_precision():
    assert verdict([2**62], [2**62 + 1], np.int64).witness.new == 2**62 + 1


def test_the_witness_is_the_worst_element():
    witness = verdict([[1, 1], [1, 1]], [[1, 1.1], [np.inf, 1]]).witness
    assert (witness.index, witness.old, witness.new, witness.differing, witness.seed) == (
        (1, 0),
        1,
        "inf",
        2,
        7,
    )


def test_an_element_left_unwritten():
    new = np.ones(2, np.float32)
    new.view(np.uint32)[1] = 0xFFFFFFFF
    assert judge([pair(np.ones(2, np.float32), new)]).witness.new == "unwritten"


def test_given_tolerances():
    assert verdict([1.0], [1.01], rtol=0.1).verdict == "same"
    assert verdict([1.0], [1.000001], rtol=0, atol=0).verdict == "differ"


def test_an_old_fault_does_not_hide_a_difference_at_another_shape():
    faulty, differing = (pair(np.ones(1), np.zeros(1)) for _ in range(2))
    faulty.runs[0].fault = "out of bounds"
    assert judge([faulty, differing]).verdict == "differ"
