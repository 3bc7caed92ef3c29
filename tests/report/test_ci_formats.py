"""SARIF and JUnit XML, as a CI system reads them."""

import json
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from ptxscope.gate import advice, fail_on
from ptxscope.report import junit, sarif
from ptxscope.results import (
    FINDING_RULES,
    Check,
    Ending,
    KernelRun,
    ProgramFault,
    ProgramRun,
    Violation,
)
from tests.support import cli, commit_all

NASTY = '<a href="x">&amp;]]> [link](http://x) {0} \x1b\x00\ud800\uffff'


def results(**fields):
    (run,) = json.loads(
        sarif.of_check(Check(outcome="failed", against="main", kernels=(), **fields))
    )["runs"]
    return run["tool"]["driver"]["rules"], run["results"]


def place(result):
    found = result["locations"][0]["physicalLocation"]
    return unquote(found["artifactLocation"]["uri"]), found["region"]["startLine"]


def test_check_writes_sarif_beside_its_report(tmp_path):
    (source := tmp_path / "a b#.cu").write_text("__global__ void k(float* y) {\n  *y *= 0.1f;\n}")
    (tmp_path / "ptxscope.toml").write_text('sources = ["*.cu"]\nrules = { fp64 = "fail" }')
    commit_all(tmp_path)
    source.write_text(source.read_text().replace("0.1f", "0.1"))
    words = "check", "--against", "main", "--static"
    how = {"cwd": tmp_path, "env": {"GITHUB_WORKSPACE": str(tmp_path)}}
    done = cli(*words, "--sarif", "also.json", status=1, **how)
    cli(*words, "-o", "only.sarif", status=1, **how)
    assert done.stdout.startswith("failed: k ")
    log = json.loads((tmp_path / "only.sarif").read_text())
    assert log == json.loads((tmp_path / "also.json").read_text()) and log["version"] == "2.1.0"
    (found,) = log["runs"][0]["results"]
    assert (found["ruleId"], found["level"], place(found)) == ("fp64", "error", (source.name, 2))
    assert "overwrite" in cli(*words, "--sarif", source.name, status=2, **how).stderr


def test_every_result_has_a_rule_and_a_place_and_none_is_waived(monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    violations = (
        Violation(rule="outputs", state="not_judged", message="no place"),
        Violation(rule="lost-barrier", state="warn", message="m", path="k.cu", line=9, side="old"),
        Violation(rule="fp64", state="waived", message="m", path="k.cu", line=3, waiver="meant"),
    )
    rules, found = results(violations=violations, errors=("k.cu: broken",), config="ci/p.toml")
    assert [(each["level"], place(each)) for each in found] == [
        ("error", ("ci/p.toml", 1)),
        ("error", ("ci/p.toml", 1)),
        ("warning", ("k.cu", 1)),
    ]
    for each in found:
        rule = rules[each["ruleIndex"]]
        assert rule["id"] == each["ruleId"]
        assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))


def test_each_rule_has_advice_of_its_own():
    names = [*FINDING_RULES, *fail_on.RUN_GATES, "change"]
    assert len({advice.of_rule(name).remedy for name in names}) == len(names)


def test_a_sarif_message_holds_no_link_or_placeholder():
    _, (found,) = results(violations=(Violation(rule="fp64", state="fail", message=NASTY),))
    text = found["message"]["text"]
    assert not re.search(r"(?<!\\)\]\(|(?<!{)\{0|[\x00-\x1f]", text) and "http://x" in text


def program(outcome, status=0, faults=(), not_run=(), launches=1):
    kernel = KernelRun(
        name=NASTY,
        launches=1,
        repeats=0,
        faults=faults,
        not_run=not_run,
        notes=(),
        lines=1,
        never_ran=(),
    )
    return ProgramRun(
        outcome=outcome,
        command=(NASTY,),
        device="A100",
        arch="sm_80",
        ending=Ending(how="exited", status=status),
        kernels=(kernel,) * launches,
        faults=(),
        not_run=(),
        notes=(),
    )


@pytest.mark.parametrize(
    ("result", "failures", "errors"),
    [
        (program("passed"), 0, 0),
        (program("failed", faults=(ProgramFault(kind="race", message=NASTY),)), 1, 0),
        (program("failed", status=3), 1, 0),
        (program("unknown", not_run=(ProgramFault(message=NASTY),)), 0, 1),
        (program("unknown", launches=0), 0, 1),
    ],
)
def test_junit_agrees_with_the_outcome_and_keeps_text_as_text(result, failures, errors):
    (suite,) = ElementTree.fromstring(junit.of_program(result).encode())
    counts = [int(suite.get(name)) for name in ("tests", "failures", "errors")]
    assert counts == [len(result.kernels) + 2, failures, errors]
    assert suite.find(".//a") is None and '<a href="x">&amp;]]>' in suite.get("name")
