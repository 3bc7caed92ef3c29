"""`diff --run` and `init --run` on a CUDA program, of which each part is a kind of change."""

import pytest

import ptxscope
from ptxscope.errors import PtxscopeError
from ptxscope.gate import fail_on
from ptxscope.options import Options
from ptxscope.review.init_recorded import draft_launch
from tests.host.building import PROGRAMS, executable, line_with
from tests.support import cli_json, write_pair

pytestmark = pytest.mark.usefixtures("one_part")
SOURCE = PROGRAMS / "changes.cu"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("a change"), SOURCE.read_text())


@pytest.fixture(scope="module")
def programs(sources):
    return [executable(each, each.parent) for each in sources]


@pytest.fixture
def diff(programs):
    """The `outputs` of each kernel that is named."""

    def diff(part, *kernels, **options):
        options = {"estimate": False} | options
        result = ptxscope.diff(*programs, run=f"{{}} {part}", kernel=kernels, **options)
        found = {each.name: each for each in result.kernels}
        diff.result = result
        outputs = [found[name].outputs for name in kernels]
        return outputs if len(kernels) > 1 else outputs[0]

    return diff


@pytest.mark.quick
def test_one_bug_is_one_report(diff):
    first, second, third = diff("chain", "first", "second", "third")
    assert (first.verdict, first.launch, first.witness.buffer) == ("differ", "recorded", "y")
    assert first.witness.new == 1.5 * first.witness.old and first.witness.shape == {"n": 128}
    assert first.caller.endswith(f"new.cu:{line_with(SOURCE, 'the first launch')}")
    assert (second.verdict, third.verdict) == ("same", "same")
    assert "the old side's inputs" in third.reason
    (ruling,) = fail_on.judge(diff.result.kernels, ["outputs"])
    assert (ruling.state, ruling.kernel.name) == ("fail", "first")


def test_a_new_grid_block_and_signature_with_the_result_in_another_buffer(diff):
    assert diff("regrid", "regrid").verdict == "same"
    (kernel,) = diff.result.kernels
    assert (kernel.old.block_threads, kernel.new.block_threads) == (128, 1)
    assert kernel.new.block_source == "recorded"


def test_a_launch_that_the_sample_skips_is_still_caught(diff):
    outputs = diff("rare 20", "rare")
    assert (outputs.verdict, outputs.witness.old, outputs.witness.new) == ("differ", 11, 12)
    assert (outputs.recorded.old, outputs.recorded.distinct) == (20, 20)


def test_an_edit_that_never_ran_is_a_gap(diff):
    outputs = diff("rare 5", "rare")
    (gap,) = outputs.gaps
    assert (outputs.outcome, gap.kind) == ("unknown", "never-ran")
    assert (gap.file, gap.line) == ("new.cu", line_with(SOURCE, "unreached"))


def test_inputs_that_are_not_repeatable_show_a_bug_and_pass_nothing(diff):
    third, seeded, first = diff("unrepeatable", "third", "seeded", "first")
    assert [each.gaps[0].kind for each in (third, seeded)] == ["other-inputs"] * 2
    assert first.witness.new == 1.5 * first.witness.old


def test_a_wrapper_that_passes_other_values_is_not_called_the_same(diff):
    outputs = diff("wrapper", "third")
    assert outputs.verdict == "not_run" and "`x` now reaches it with other values" in outputs.reason


def test_rounding_upstream_is_no_change_to_the_wrapper(diff):
    rounded, after = diff("rounding", "third_part", "third")
    assert (rounded.verdict, after.verdict) == ("same", "same") and "off by" in rounded.reason


def test_a_gain_in_precision_is_the_same(diff):
    assert diff("widened", "widened", search=0).verdict == "same"
    assert "lost-precision" not in {each.rule for each in diff.result.kernels[0].findings}


def test_pointers_into_one_buffer_stay_there(diff):
    witness = diff("overlap", "overlap").witness
    assert witness.index[0] >= 256 and (witness.differing, witness.values) == (128, 384)


def test_pointers_in_memory_are_followed(diff):
    outputs = diff("gather", "gather")
    assert (outputs.verdict, outputs.witness.buffer) == ("differ", "y")


def test_a_change_does_not_hide_behind_a_buffer_s_name_its_type_or_its_pointer(diff):
    kernels = "mixed_up", "carved", "reused", "from_one", "by_number", "chosen"
    verdicts = {
        name: each.verdict
        for name, each in zip(kernels, diff("hidden", *kernels, search=0), strict=True)
    }
    assert verdicts == dict.fromkeys(kernels, "differ")


def test_a_pointer_that_recording_misses_leads_to_no_other_buffer(diff):
    outputs = diff("missed", "from_one_in_memory")
    assert outputs.verdict == "not_run" and "a recording cannot hold" in outputs.reason


def test_what_a_kernel_leaves_on_the_heap_is_not_called_the_same(diff):
    outputs = diff("heap", "on_heap")
    assert outputs.verdict == "not_run" and "heap" in outputs.reason


def test_a_fix(diff):
    outputs = diff("guarded", "guarded")
    assert outputs.is_fix and outputs.fault_kind == "out-of-bounds"


def test_work_that_is_split_into_more_launches(diff):
    assert diff("pieces", "piece").verdict == "same"


def test_a_launch_past_the_bound_is_the_same_only_bit_for_bit(diff):
    third, first = diff("large", "third", "first", max_recorded=1)
    assert (third.verdict, first.verdict) == ("same", "not_run")
    assert "--max-recorded" in first.reason


def test_a_command_that_now_stops_early_is_not_the_same(diff):
    assert diff("stops", "third").verdict == "not_run"
    whole = diff.result.outputs
    assert (diff.result.outcome, whole.side, whole.fault_kind) == ("failed", "new", "command")


def test_a_kernel_that_is_never_launched_says_so(diff):
    _, idle = diff("guarded", "guarded", "first", guess=False)
    assert (idle.outcome, idle.launch, idle.gaps[0].kind) == ("unknown", None, "no-launch")


def test_it_feeds_the_roofline(diff):
    diff("chain", "first", device="a100", estimate=True)
    (roofline,) = diff.result.kernels[0].rooflines
    assert (roofline.new.flops, roofline.new.bytes) == (128, 2 * 128 * 4)


def test_it_is_timed_on_a_gpu(programs, standin, tmp_path):
    env = standin | {"STANDIN_LOG": str(tmp_path / "log"), "STANDIN_DEVICES": "1"}
    flags = "--run", "{} gather", "--kernel", "gather", "--max-time", "1", "--no-estimate"
    (kernel,) = cli_json("diff", *programs, *flags, env=env)["kernels"]
    (speed,) = kernel["speed"]
    assert speed["gpu"] == "Stand-in A" and speed["new"]["samples_us"]
    assert (
        kernel["outputs"]["verdict"] == "differ"
        and "REJECTED" not in (tmp_path / "log").read_text()
    )


@pytest.mark.parametrize(("part", "kernel"), [("overlap", "overlap"), ("rounding", "third")])
def test_init_writes_the_launch_that_was_made(diff, programs, sources, tmp_path, part, kernel):
    path = tmp_path / "launch.toml"
    options = Options.of({"run": f"{{}} {part}", "kernel": kernel})
    path.write_text(draft_launch(str(programs[0]), options, path))
    (from_file,) = ptxscope.diff(*sources, launch=path, kernel=kernel, estimate=False).kernels
    recorded = diff(part, kernel)
    assert from_file.outputs.launch == "file" and from_file.outputs.inputs
    assert bool(from_file.outputs.witness) == bool(recorded.witness)
    # The source also edits launches that this part of the program does not make.
    assert {each.kind for each in from_file.outputs.gaps} <= {"never-ran"}
    if witness := from_file.outputs.witness:
        assert (witness.index, witness.new) == (recorded.witness.index, recorded.witness.new)


def test_init_says_what_a_launch_file_cannot_hold(programs):
    with pytest.raises(PtxscopeError, match="pointers that lie in memory"):
        draft_launch(str(programs[0]), Options.of({"run": "{} gather"}), None)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("true", "would be the same for both sides"),
        ("echo 'it broke'; false {}", "exited with status 1, and launched no kernel.*\n  it broke"),
        ("{} 'chain", "check its quotes"),
        (" ", "--run is empty"),
    ],
)
def test_a_command_that_cannot_tell_is_refused(programs, command, words):
    with pytest.raises(PtxscopeError, match=words):
        ptxscope.diff(*programs, run=command)
