"""The search from a program's launches: its data and sizes are only examples."""

import pytest

import ptxscope
from tests.host.building import PROGRAMS
from tests.support import write_pair


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    paths = write_pair(tmp_path_factory.mktemp("searched"), (PROGRAMS / "searched.cu").read_text())
    result = ptxscope.diff(*paths, run="{}", estimate=False, cpu=True)
    return {each.name: each.outputs for each in result.kernels}


@pytest.mark.parametrize(
    ("name", "is_shown"),
    [
        ("range", lambda witness: witness.old == 0 > witness.new),
        ("weights", lambda witness: witness.old == 0 != witness.new),
        ("empty", lambda witness: (witness.old, witness.new) == (0, "nan")),
        ("integers", lambda witness: witness.new == witness.old - 1 < 0),
        ("size", lambda witness: witness.shape["n"] > 1 << 16),
        ("window", lambda witness: witness.probe == "most = 10"),
        ("capacity", lambda witness: witness.old == -1 and witness.new > 3000),
        ("negative_zero", lambda witness: (witness.old, witness.new) == (2, 3)),
        ("instance<long>", lambda witness: abs(witness.old) > 1 << 24),
    ],
)
def test_a_bug_that_the_launch_hides(found, name, is_shown):
    outputs = found[name]
    assert (outputs.outcome, outputs.launch) == ("failed", "recorded")
    assert outputs.witness.probe and is_shown(outputs.witness)


def test_a_size_that_moves_to_a_short_axis(found):
    assert (found["axis"].fault_kind, found["axis"].side) == ("refused", "new")


@pytest.mark.parametrize(
    ("name", "stricter"),
    [
        ("range_twin", ()),
        ("offsets_twin", ()),
        ("instance_twin<double>", ()),
        ("mask_twin", ()),
        ("fitted_twin", ("cols <= 32", "cols <= 64")),
        ("padding_twin", ()),
        ("window_twin", ()),
    ],
)
def test_no_input_that_a_caller_could_not_make_raises_an_alarm(found, name, stricter):
    outputs = found[name]
    assert (outputs.verdict, outputs.launch, outputs.stricter) == ("same", "recorded", stricter)
    assert outputs.tried > 10


def test_a_kernel_that_needs_its_grid_to_grow_in_another_way_is_a_gap(found):
    (gap,) = found["grid_twin"].gaps
    assert gap.kind == "doubtful-demand" and "grid" in gap.message


def test_a_marker_that_only_the_old_side_tests_for(found):
    assert (found["padding"].fault_kind, found["padding"].side) == ("out-of-bounds", "new")


def test_what_the_new_side_needs_of_stale_memory_and_of_its_block(found):
    assert found["stale"].stricter == ("x free of NaN",)
    assert found["warps"].stricter == ("blocks as large as the command's",)


@pytest.mark.parametrize(
    ("name", "demand"),
    [
        ("computed_twin", "p from 0 to 1"),
        ("block_twin", "cols <= 32"),
        ("saved_twin", "x and squares to match the other inputs"),
        ("bound_twin", "data that never reaches most"),
    ],
)
def test_a_demand_that_one_launch_cannot_justify_is_a_gap(found, name, demand):
    outputs = found[name]
    assert (outputs.outcome, outputs.stricter) == ("unknown", (demand,))
    assert outputs.gaps[0].kind == "doubtful-demand"
