"""Runs the cases in kernels/edits.cu, each of which carries its own expected result."""

import re

import pytest

import ptxscope
from ptxscope.report.kernels import change_text
from tests.support import KERNELS, write_pair

TEXT = (KERNELS / "edits.cu").read_text()
CASES = dict(re.findall(r"^// expect (\S+): (.*)", TEXT, re.MULTILINE))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("edits"), TEXT)


@pytest.fixture(scope="module")
def kernels(paths):
    return {k.name: k for k in ptxscope.diff(*paths, static=True, arch="sm_80").kernels}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick
def test_case(name, kernels, paths):
    kernel = kernels[name]
    verdict, *expected = CASES[name].split("; ")
    assert kernel.code == verdict
    assert {f.rule for f in kernel.findings} == {each[1:] for each in expected if each[0] == "!"}
    wanted = [each.partition(" ") for each in expected if each[0] not in "!."]
    shown = [(change.kind, change_text(change)) for change in kernel.changes]
    for kind, _, words in wanted:
        assert any(kind == k and words in text for k, text in shown), shown
    if "..." not in expected:
        assert len(shown) == len(wanted), shown
        old, new = ({line.strip() for line in p.read_text().split("\n")} for p in paths)
        assert all(c.source in old ^ new or c.side == "old" for c in kernel.changes), kernel.changes
    assert all(item.file in ("old.cu", "new.cu") for item in kernel.findings)


def test_every_kernel_is_a_case(kernels):
    assert set(kernels) == set(CASES)


def test_repeats_are_grouped(kernels):
    assert kernels["slope"].changes[0].sites == 8


def test_a_rename_keeps_both_names(kernels):
    assert kernels["new_name"].old_name == "old_name"


def test_a_line_number_outside_an_assert_is_shown_as_one(tmp_path):
    paths = write_pair(tmp_path, "«¦\n»__global__ void k(int* y) { y[0] = __LINE__; }")
    (change,) = ptxscope.diff(*paths, static=True).kernels[0].changes
    assert (change.old, change.new, change.detail) == ("1", "2", "likely a line number")


def test_a_change_in_a_header_names_the_header(tmp_path):
    for side, scale in (("a", "2.5f"), ("b", "3.5f")):
        (tmp_path / side).mkdir()
        (tmp_path / side / "op.cuh").write_text(
            f"\n__device__ float op(float x) {{ return x * {scale}; }}"
        )
        (tmp_path / side / "k.cu").write_text(
            '#include "op.cuh"\n__global__ void k(float* y) { *y = op(*y); }'
        )
    (change,) = (
        ptxscope.diff(tmp_path / "a/k.cu", tmp_path / "b/k.cu", static=True).kernels[0].changes
    )
    assert (change.file, change.line, change.new) == ("op.cuh", 2, "3.5")


def test_a_block_past_the_new_bound_is_unlaunchable(paths):
    kernel = ptxscope.diff(*paths, static=True, arch="sm_80", kernel="bounded", block=256).kernels[
        0
    ]
    assert [finding.rule for finding in kernel.findings] == ["unlaunchable"]


def test_inspect_reports_what_is_there(paths):
    kernels = ptxscope.inspect(paths[1], arch="sm_80", static=True).kernels
    found = {(kernel.name, finding.rule) for kernel in kernels for finding in kernel.findings}
    assert found == {
        ("squeezed", "spills"),
        ("indexed", "local-memory"),
        ("double_literal", "fp64"),
    }
