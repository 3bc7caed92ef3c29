"""Under `--run`, a program is judged by what leaves the device."""

import shutil

import pytest

import ptxscope
from ptxscope.host.cudart import library
from tests.cli.in_process import cli
from tests.host.building import PROGRAMS, executable
from tests.support import write_pair

pytestmark = pytest.mark.usefixtures("one_part")
QUICKLY = {"fail_on": "outputs", "estimate": False, "search": 0}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    sources = write_pair(tmp_path_factory.mktemp("results"), (PROGRAMS / "results.cu").read_text())
    return [executable(each, each.parent) for each in sources]


@pytest.mark.parametrize(
    ("part", "kernel", "outcome", "whole", "gaps"),
    [
        ("nothing", "twice", "passed", "same", set()),
        ("last dropped", "twice", "failed", "differ", {"unpaired"}),
        ("middle dropped", "twice", "failed", "differ", {"unpaired"}),
        ("added", "twice", "failed", "differ", {"unpaired"}),
        ("swapped", "bounds", "failed", "differ", set()),
        ("swapped in managed memory", "bounds", "unknown", "not_run", {"other-reads"}),
        ("split", "twice", "passed", "same", set()),
        ("replaced", ["twice", "doubled"], "passed", "same", set()),
        ("regridded", "partial", "passed", "same", set()),
        ("scratch", "staged", "unknown", "same", {"unread"}),
        ("scratch that is read", "staged", "failed", None, set()),
        ("late batch", "third", "failed", "same", set()),
        ("rounding", "rounded", "passed", "same", set()),
        ("other data after rounding", "twice", "failed", "differ", {"other-inputs"}),
        ("unseeded", "twice", "unknown", "not_run", {"other-inputs"}),
        ("refused", "twice", "failed", "refused", {"unpaired"}),
        ("other stream", "twice", "failed", "race", set()),
        ("short read", "twice", "unknown", "not_run", {"other-reads"}),
        ("broken", "twice", "failed", "command", set()),
        ("mended", "twice", "passed", "command", set()),
        ("always fails", "twice", "unknown", "not_run", {"command-fails"}),
    ],
)
def test_a_change(programs, part, kernel, outcome, whole, gaps):
    result = ptxscope.diff(*programs, run=f"{{}} '{part}'", kernel=kernel, **QUICKLY)
    found = [each for each in (result.outputs, *(k.outputs for k in result.kernels)) if each]
    assert result.outcome == outcome, result.reason
    assert (result.outputs and (result.outputs.fault_kind or result.outputs.verdict)) == whole
    assert gaps <= {gap.kind for each in found for gap in each.gaps}


def test_a_launch_that_was_not_kept_is_a_gap(programs, monkeypatch):
    monkeypatch.setattr("ptxscope.recording.store._QUARTERS", {"any": 0, "sample": 4, "urgent": 0})
    result = ptxscope.diff(
        *programs, run="{} 'late batch'", kernel="third", estimate=False, search=0
    )
    assert "not-kept" in {gap.kind for gap in result.kernels[0].outputs.gaps}
    assert result.outcome != "passed"


def test_run_passes_only_what_it_has_checked(programs):
    assert cli("run", "--", "true", status=2).stdout.strip().startswith("unknown")
    refused = cli("run", "--", programs[1], "refused", status=1).stdout
    assert "cudaErrorInvalidValue" in refused


@pytest.mark.parametrize(("step", "outcome"), [("1", "passed"), ("0", "failed")])
def test_launches_in_another_order_pair_by_their_arguments(tmp_path, step, outcome):
    source = f"""__global__ void put(int* y, int v) {{ *y = v; }}
    int main() {{
      int *y, host[2];
      cudaMalloc(&y, 8);
      cudaMemset(y, 0, 8);
      for (int i : {{«0, 1¦1, 0»}}) put<<<1, 1>>>(y + i * {step}, 5 + i);
      return cudaMemcpy(host, y, 8, cudaMemcpyDeviceToHost);
    }}"""
    result = ptxscope.diff(*write_pair(tmp_path, source), run="{}", **QUICKLY)
    assert result.outcome == outcome, result.reason


def test_our_own_libraries_are_not_the_project_s_code(tmp_path):
    source = "__device__ int y;\n__global__ void k() { y = 1; }\nint main() { k<<<1, 1>>>(); }"
    paths = write_pair(tmp_path, source)
    assert ptxscope.diff(*paths, run="{}", **QUICKLY).outcome == "passed"
    shutil.copy(library.SOURCES / "audit.cpp", tmp_path)  # as in a checkout of ptxscope itself
    assert ptxscope.diff(*paths, run="{}", **QUICKLY).outcome == "passed"
