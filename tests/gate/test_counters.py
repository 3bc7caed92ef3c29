"""Counters, their findings and the estimate: as people read them, and as gates."""

import json
import math

import pytest
from msgspec.structs import replace

import ptxscope
from ptxscope.cli.output import conclude
from ptxscope.gate import check
from ptxscope.options import Options
from ptxscope.report import families, html, inspections, reviews, text
from ptxscope.results import Estimate, Outputs
from tests.support import cli, commit_all, write_pair

KERNEL = """__global__ void sums(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < 64; ++k) sum += x[«k * n + i¦i * 64 + k»];
  y[i] = sum;
}
"""
LAUNCH = """grid = "n // 128"
block = 128
args = [
  { name = "x", dtype = "float32", shape = "n * 64", fill = 1 },
  { name = "y", dtype = "float32", shape = "n", output = true },
  { name = "n", dtype = "int32", value = "n" },
]
check = [{ n = 128 }]
time = [{ n = 262144 }]
"""
RULES = """sources = ["k.cu"]
rules = { regression = "fail", likely-slower = "warn" }
deltas.global_sectors = { max_increase_pct = 10 }
limits = { sectors_per_request = 5, wavefronts_per_ideal = 1 }
"""
PROGRAM = """
__global__ void spread(float* y, int stride) { y[threadIdx.x * stride] = 1; }
int main() {
  float* y;
  cudaMalloc(&y, 4096);
  for (int stride : {1, 32}) spread<<<1, 32>>>(y, stride);
  return cudaDeviceSynchronize();
}
"""


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("sums"), KERNEL, LAUNCH)


@pytest.fixture(scope="module")
def result(sides):
    return ptxscope.diff(*sides, search=0, detail=True)


def test_the_report_fits_a_screen_and_calls_no_estimate_measured(result):
    plain = replace(result, kernels=(replace(result.kernels[0], listings={}),))
    lines = text.render(reviews.of_diff(plain), columns=100).splitlines()
    assert sum(math.ceil(len(line) / 100) or 1 for line in lines) <= 30
    assert lines[0].startswith("failed: ")
    rows = [" ".join(line.split()) for line in lines[lines.index("") + 1 :]]
    assert [row.split()[0] for row in rows[2:5]] == ["code", "outputs", "estimate"]
    assert rows[-1].startswith("speed not measured") and "likely slower about +" in rows[4]
    assert not any("measured" in row for row in rows[:-1])
    assert any("limited by" in row for row in rows)
    assert any(row.startswith("new.cu:4 global") and "4 -> 32 sectors" in row for row in rows)


def test_many_edits_are_cut_short_only_where_the_outputs_agree(result):
    (kernel,) = result.kernels
    many = tuple(replace(kernel.edits[0], line=line) for line in range(10, 15))
    for verdict, is_whole in (("same", False), ("differ", True)):
        entry = replace(kernel, edits=many, outputs=Outputs(verdict=verdict))
        shown = text.render(
            reviews.of_diff(replace(result, kernels=(replace(entry, listings={}),)))
        )
        assert "uncoalesced" in shown and ("new.cu:14 " in shown) == is_whole
        assert ("edited: new.cu:10-14" in shown) != is_whole


def test_an_instance_that_is_stricter_is_not_folded_into_one_that_is_not(result):
    kernel = replace(result.kernels[0], listings={})
    stricter = replace(kernel, outputs=replace(kernel.outputs, stricter=("n % 4 == 0",)))
    assert len(families.folded([[kernel], [kernel], [stricter]])) == 2


def test_the_page_has_heat_on_both_sides_of_the_line(result):
    rows = [row for row in html.of_diff(result).split("<tr") if "sum += x" in row]
    (removed,), (added,) = ([r for r in rows if f'class="{m}"' in r] for m in ("removed", "added"))
    assert ">4 sectors<" in removed and "wasteful" not in removed
    assert ">32 sectors<" in added and "wasteful" in added


def test_inspect_gives_each_line_and_its_pattern(sides):
    shown = text.render(inspections.of_inspection(ptxscope.inspect(sides[1])))
    assert "32 sectors" in shown and "new.cu:4: lanes are 256 bytes apart" in shown


@pytest.mark.parametrize("gate", ["likely-slower", "uncoalesced", "regression"])
def test_the_flag_trips(result, gate):
    assert conclude(result.kernels, [gate]) == 1


def test_what_was_not_counted_or_only_guessed_decides_nothing(result):
    (kernel,) = result.kernels
    assert conclude([kernel], ["bank-conflicts"]) == 0
    skipped = replace(kernel, traffic=None, estimates=(), findings=())
    assert [conclude([skipped], [gate]) for gate in ("likely-slower", "uncoalesced")] == [2, 2]
    for delta, status in ((3.0, 0), (None, 2)):
        unclear = Estimate(verdict="unclear", delta_pct=delta, reason="")
        assert conclude([replace(kernel, estimates=(unclear,))], ["likely-slower"]) == status
    guessed = tuple(replace(each, guessed=True) for each in kernel.findings)
    assert conclude([replace(kernel, findings=guessed)], ["regression"]) == 0


@pytest.mark.parametrize("against", ["main", None], ids=["revision", "baseline"])
def test_check_holds_a_change_to_its_counters(sides, tmp_path, against):
    (config := tmp_path / "ptxscope.toml").write_text(RULES)
    (tmp_path / "k.launch.toml").write_text(LAUNCH)
    (tmp_path / "k.cu").write_text(sides[0].read_text())
    commit_all(tmp_path)
    options = Options.of({"against": against, "cpu": True})
    if not against:
        check.check(config, options, update=True)
        (stored,) = json.loads((tmp_path / "ptxscope.baseline.json").read_text())["kernels"]
        assert stored["traffic"]["counters"]["global_load_requests"] == 64 * 262144 // 32
    assert not check.check(config, options).violations
    (tmp_path / "k.cu").write_text(sides[1].read_text())
    found = {each.rule: (each.state, each.line) for each in check.check(config, options).violations}
    assert {rule: state for rule, (state, _) in found.items()} == {
        "uncoalesced": "fail",
        "likely-slower": "warn",
        "deltas.global_sectors": "fail",
        "limits.sectors_per_request": "fail",
    }
    assert found["uncoalesced"][1] == 4
    if not against:  # a smaller shape must not hide the added sectors
        (tmp_path / "k.launch.toml").write_text(LAUNCH.replace("262144", "1024"))
        states = {each.rule: each.state for each in check.check(config, options).violations}
        assert states["deltas.global_sectors"] == "not_judged"


def test_run_adds_up_a_programs_launches(tmp_path):
    (tmp_path / "main.cu").write_text(PROGRAM)
    (kernel,) = json.loads(cli("run", "--format", "json", "--", tmp_path / "main.cu").stdout)[
        "kernels"
    ]
    (line,) = (
        each for each in kernel["counted_lines"] if each["counters"]["global_store_requests"]
    )
    for counters in (kernel["counters"], line["counters"]):
        assert (counters["global_store_requests"], counters["global_store_sectors"]) == (2, 4 + 32)
    assert (line["line"], line["global_pattern"]) == (2, "lanes are 128 bytes apart")
