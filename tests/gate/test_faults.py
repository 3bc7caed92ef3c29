"""What `--fail-on outputs` and `check` make of fixes, races and guesses."""

import pytest

from ptxscope.cli.output import conclude
from ptxscope.gate import config, enforcement, fail_on
from ptxscope.outputs.observations import missing
from ptxscope.outputs.verdict import verdict
from ptxscope.report import checks, kernels, text
from ptxscope.results import STATUSES, Check, KernelDiff
from tests.outputs.test_verdict import GAP, SAME, seen


def kernel(*observations):
    facts = {"name": "k", "old_name": "k", "symbol": "k", "arch": "sm_80", "basis": "ptx"}
    outputs = verdict(observations, "file")
    return KernelDiff(**facts, code="structural", summary="", old=None, new=None, outputs=outputs)


def checked(folder, result, waived=None, whole=None, of='kernel = "k",'):
    """The exit status and the report."""
    (folder / "k.cu").touch()
    waiver = f'waivers = [{{ {of} rule = "{waived}", reason = "known" }}]'
    (path := folder / "ptxscope.toml").write_text(
        f'sources = ["k.cu"]\nrules.outputs = "fail"\n{waiver if waived else ""}'
    )
    loaded = config.load(path)
    outcome = enforcement.enforce(loaded, loaded, [(None, result)], whole)
    whole = Check(
        outcome=fail_on.outcome(outcome.violations),
        against="main",
        kernels=(),
        violations=tuple(outcome.violations),
        notes=tuple(outcome.notes),
        unjudged=outcome.unjudged,
    )
    return STATUSES[whole.outcome], text.render(checks.of_check(whole))


@pytest.mark.parametrize(
    ("side", "values", "status"),
    [
        ("old", "same", 0),
        ("old", "differ", 1),
        ("old", None, 2),
        *((side, values, 1) for side in ("new", "both") for values in ("same", "differ", None)),
    ],
)
@pytest.mark.parametrize("kind", ["race", "out-of-bounds"])
def test_both_gates_judge_a_fault_alike(tmp_path, capsys, kind, side, values, status):
    result = kernel(seen(values, side, kind))
    by_flag = conclude([result], ["outputs"]), capsys.readouterr().err
    for found, said in (by_flag, checked(tmp_path, result)):
        assert found == status
        assert ("a fix" in said) == (status == 0)
        assert ("no values to compare" in said) == (status == 2)


@pytest.mark.parametrize(("values", "status"), [("same", 0), ("differ", 1), (None, 2)])
def test_a_waived_race_leaves_the_values_to_be_judged(tmp_path, values, status):
    found, said = checked(tmp_path, kernel(seen(values, "both")), waived="race")
    assert found == status and "waived: race  it broke" in said


@pytest.mark.parametrize(("side", "kind"), [("new", "race"), ("both", "out-of-bounds")])
def test_that_waiver_excuses_no_other_fault(tmp_path, side, kind):
    assert checked(tmp_path, kernel(seen("same", side, kind)), waived="race")[0] == 1


def test_a_waiver_of_outputs_still_covers_a_race(tmp_path):
    assert checked(tmp_path, kernel(seen("differ", "both")), waived="outputs")[0] == 0


def test_a_waived_race_leaves_its_gaps(tmp_path):
    assert checked(tmp_path, kernel(seen("same", "both"), GAP), waived="race")[0] == 2


@pytest.mark.parametrize(("side", "status"), [("new", 2), ("both", 2), ("old", 0)])
def test_a_fault_under_a_guess_fails_no_gate_and_passes_only_as_a_fix(tmp_path, side, status):
    assert checked(tmp_path, kernel(seen("same", side, guessed=True)))[0] == status


@pytest.mark.parametrize(("right", "status"), [("both", 0), ("neither", 1)])
def test_the_report_and_the_gate_agree_on_a_reference(tmp_path, right, status):
    result = kernel(seen("same", right=right))
    assert conclude([result], ["outputs"]) == checked(tmp_path, result)[0] == status
    assert (kernels.verdict(kernels.outputs_word(result.outputs)).tone == "good") == (status == 0)


@pytest.mark.parametrize(
    ("waived", "status"), [(None, 2), ("never-ran", 0), ("outputs", 0), ("not-kept", 2)]
)
def test_a_gap_is_waived_by_its_kind(tmp_path, waived, status):
    assert checked(tmp_path, kernel(SAME, GAP), waived)[0] == status


def test_a_waived_gap_excuses_no_difference(tmp_path):
    assert checked(tmp_path, kernel(seen("differ"), GAP), "never-ran")[0] == 1


@pytest.mark.parametrize(("of", "status"), [("", 0), ('kernel = "k",', 2)])
def test_only_a_waiver_with_no_kernel_is_for_the_command(tmp_path, of, status):
    whole = verdict([missing("stale-build", "it is stale", "build it")])
    assert conclude([kernel(SAME)], ["change", "outputs"], whole=whole) == 1
    assert conclude([kernel(SAME)], ["outputs"], whole=whole) == 2
    assert checked(tmp_path, kernel(SAME), "stale-build", whole, of)[0] == status
