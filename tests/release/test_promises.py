"""A program that follows the docs of a release still works, and what it stored still opens whole.

Releases 0.1.0 (462e660) and 0.2.0 (241b876) wrote the JSON files in their folders, through
record.py. Never write them with a later one.
"""

import json
import shutil

import pytest

from ptxscope.report.data import to_json
from ptxscope.sweeps import records
from ptxscope.sweeps.variants import records as variants
from ptxscope.toolchain import tools
from tests.release import commands, surface
from tests.release.commands import COMMANDS, HERE, project
from tests.support import cli_json

each_release = pytest.mark.parametrize("release", COMMANDS)


@each_release
def test_no_export_field_or_flag_is_gone(release):
    now, then = surface.surface(), json.loads((HERE / release / "surface.json").read_text())
    gone = [
        (owner, name) for owner in then for name in then[owner] if name not in now.get(owner, ())
    ]
    assert gone == []


@each_release
def test_a_users_script_still_runs(release, tmp_path, standin):
    done = commands.script(release, tmp_path, standin)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("release", "command"), [(r, c) for r in COMMANDS for c in COMMANDS[r]])
def test_a_command_keeps_its_status_its_fields_and_its_verdicts(release, command):
    then = json.loads((HERE / release / "answers.json").read_text())[command]
    assert set(then) - set(commands.answer(release, command)) == set()


def test_a_baseline_and_its_configuration_still_hold(tmp_path):
    shutil.copytree(project("0.1.0"), tmp_path, dirs_exist_ok=True)
    stored = json.loads((path := tmp_path / "kernels.json").read_text())
    compiler = str(tools.find_nvcc())
    is_same_compiler = {each["compiler"] for each in stored["kernels"]} == {compiler}
    stored["kernels"] = [each | {"compiler": compiler} for each in stored["kernels"]]
    path.write_text(json.dumps(stored))
    result = cli_json("check", cwd=tmp_path)
    allowed = {"identical"} if is_same_compiler else {"identical", "codegen"}
    assert len(result["kernels"]) == 2 and {each["code"] for each in result["kernels"]} <= allowed
    assert ("instructions.forbid_ptx", "waived") in [
        (each["rule"], each["state"]) for each in result["violations"]
    ]

    source = tmp_path / "kernels.ptx"
    source.write_text(source.read_text().replace("{1, 2, 3, 4}", "{1, 9, 3, 4}"))
    result = cli_json("check", cwd=tmp_path, status=1)
    assert [each["name"] for each in result["kernels"] if each["code"] == "semantic"] == [
        "assorted"
    ]


def lost(now, then, path=""):
    """The paths of the values that are missing or have changed."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [at for key in then for at in lost(now.get(key, lost), then[key], f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return [at for pair in zip(now, then, strict=True) for at in lost(*pair, path)]
    return [] if now == then else [path]


@each_release
def test_sweep_records_still_open_whole(release):
    paths = records.stored_in(project(release) / "results")
    assert paths
    for path in paths:
        assert lost(json.loads(to_json(records.read(path))), json.loads(path.read_text())) == []


def test_old_records_are_given_their_outcomes():
    found = [records.read(path).result for path in records.stored_in(project("0.1.0") / "results")]
    assert [each.outcome for each in found] == ["failed", "failed"]
    outcomes = {(k.outputs.verdict, k.outputs.outcome) for each in found for k in each.kernels}
    assert {("differ", "failed"), ("same", "passed")} <= outcomes


def test_a_baseline_with_counters_still_holds(tmp_path):
    shutil.copytree(project("0.2.0"), tmp_path, dirs_exist_ok=True)
    stored = json.loads((path := tmp_path / "ptxscope.baseline.json").read_text())
    stored["kernels"][0]["compiler"] = str(tools.find_nvcc())
    path.write_text(json.dumps(stored))
    assert cli_json("check", cwd=tmp_path)["kernels"][0]["code"] in ("identical", "codegen")
    source = tmp_path / "scale.ptx"
    source.write_text(source.read_text().replace("%i, 4,", "%i, 128,"))
    (violation,) = cli_json("check", cwd=tmp_path, status=1)["violations"]
    assert violation["rule"] == "deltas.global_sectors"


def test_variant_records_still_open_whole():
    folder = project("0.2.0") / "tuned"
    then = [json.loads(path.read_text()) for path in variants.stored_in(folder)]
    assert len(then) == 2
    assert lost(json.loads(to_json(variants.read_all(folder))), then) == []
