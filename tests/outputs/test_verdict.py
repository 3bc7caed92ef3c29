"""The verdict, as a function of observations alone. Nothing here compiles or runs."""

import itertools
import random

import pytest

from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import Observation, SideFault, missing
from ptxscope.outputs.verdict import verdict
from ptxscope.results import OUTCOMES_WORST_FIRST, Witness

pytestmark = pytest.mark.quick

WITNESS = Witness(shape={}, seed=0, buffer="y", index=(1,), old=1, new=2, differing=1, values=4)
GAP = missing("never-ran", "an edit never ran", "add a test")
NOTHING = Observation(reason="the kernel is new")


def seen(values=None, fault=None, kind="race", right=None, guessed=False, device=CPU):
    return Observation(
        label=Label(is_guessed=guessed),
        device=device,
        values=values,
        witness=WITNESS if values == "differ" else None,
        fault=fault and SideFault(fault, kind, "it broke"),
        right=right,
    )


SAME, DIFFER = seen("same"), seen("differ")


@pytest.mark.parametrize(
    ("observations", "word", "outcome"),
    [
        ([SAME], "same", "passed"),
        ([NOTHING], "not_run", "passed"),
        ([SAME, NOTHING], "same", "passed"),
        ([SAME, GAP], "not_run", "unknown"),
        ([SAME, GAP, DIFFER], "differ", "failed"),
        ([DIFFER, seen("same", device="H100")], "differ", "failed"),
        ([SAME, seen("differ", device="H100")], "differ", "failed"),
        ([DIFFER, seen("same", "new")], "fault", "failed"),
        ([seen("same", "both")], "fault", "failed"),
        ([seen("same", "old")], "fault", "passed"),
        ([seen("same", "old"), GAP], "fault", "unknown"),
        ([seen(None, "old"), SAME], "fault", "unknown"),
        ([seen("differ", "old")], "fault", "failed"),
        ([seen("same", "old"), DIFFER], "differ", "failed"),
        ([seen("same", guessed=True)], "same", "passed"),
        ([seen("differ", guessed=True)], "differ", "unknown"),
        ([seen("same", "new", guessed=True)], "fault", "unknown"),
        ([seen("same", right="both"), seen("differ", right="new")], "differ", "passed"),
        ([seen("differ", right="new"), DIFFER], "differ", "failed"),
        ([seen("differ", right="new"), seen("same", right="neither")], "same", "failed"),
        ([seen("differ", right="both")], "differ", "failed"),
        ([seen("same", right="neither"), GAP], "same", "failed"),
        ([seen("differ", "old", right="new")], "fault", "passed"),
        ([seen(None, "old", right="new")], "fault", "passed"),
        ([seen("same", "new", right="old")], "fault", "failed"),
    ],
)
def test_the_table(observations, word, outcome):
    for order in itertools.permutations(observations):
        found = verdict(order)
        assert (found.verdict, found.outcome) == (word, outcome)
        assert found.gaps or outcome != "unknown"
        assert not (found.is_fix and outcome == "failed")


def test_a_race_that_may_be_waived_hides_no_other_fault():
    found = verdict([seen("same", "both"), seen("same", "both", "out-of-bounds")])
    assert found.fault_kind == "out-of-bounds"


def test_the_values_beside_a_fault_are_those_of_every_case():
    race = seen("same", "both")
    found = [verdict([race, other]).values for other in (SAME, DIFFER, GAP, seen(None, "old"))]
    assert found == ["same", "differ", None, None]


def test_each_device_is_credited_with_the_inputs_that_it_ran():
    on_gpu = Observation(label=SAME.label, device="H100", values="same")
    found = verdict([SAME, on_gpu, seen("same"), seen("same")])
    assert (found.inputs, found.tried) == ({CPU: 3, "H100": 1}, 3)


def test_no_added_observation_improves_a_verdict():
    choices = (
        (None, "same", "same", "differ"),
        (None, None, None, "old", "new", "both"),
        ("race", "deadlock"),
        (None, None, None, "old", "new", "both", "neither"),
        (False, False, True),
    )
    chance, outcomes = random.Random(0), set()
    for _ in range(3000):
        observations = [
            GAP if chance.random() < 0.15 else seen(*map(chance.choice, choices))
            for _ in range(chance.randint(2, 4))
        ]
        before, after = verdict(observations[:-1]), verdict(observations)
        ranks = [OUTCOMES_WORST_FIRST.index(each.outcome) for each in (before, after)]
        assert ranks[1] <= ranks[0] and set(after.gaps) >= set(before.gaps), observations
        assert not (after.verdict == "same" and after.gaps and after.outcome != "failed")
        outcomes.add((before.outcome, after.outcome))
    assert len(outcomes) == 6  # every way down was met
