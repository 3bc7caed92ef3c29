"""Counts against those worked out on paper."""

import re
import shutil
from pathlib import Path

import pytest

import ptxscope
from tests.support import CORPUS

SOURCE = Path(__file__).with_name("accesses.cu")
WARPS = 2
KERNELS = re.findall(r"__global__ void (\w+)", SOURCE.read_text())
MARKED = [
    (number, found)
    for number, text in enumerate(SOURCE.read_text().splitlines(), 1)
    if (found := re.search(r"// (\d+) (sectors|wavefronts) of (\d+)(?:: (.*))?", text))
]
LAUNCH = f"""
grid = [1]
block = [{32 * WARPS}]
args = [
  {{ name = "x", dtype = "float32", shape = [416000] }},
  {{ name = "y", dtype = "float32", shape = [416000], fill = "zeros" }},
]
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accesses")
    names = sorted(KERNELS, key=lambda name: name == "ragged")  # it has a grid of its own
    entries = "".join(f'[[kernels]]\nkernel = "{name}"\n' for name in names)
    (folder / "launch.toml").write_text(f"{LAUNCH}{entries}grid = [1000, 4]\nblock = [32, 4]\n")
    found = ptxscope.inspect(shutil.copy(SOURCE, folder), arch="sm_80")
    return {each.name: each for each in found.kernels}


@pytest.mark.parametrize(("number", "mark"), MARKED, ids=[str(number) for number, _ in MARKED])
@pytest.mark.quick
def test_a_line_has_the_counts_on_paper(kernels, number, mark):
    (line,) = (line for k in kernels.values() for line in k.traffic.lines if line.line == number)
    own = line.counters
    if mark[2] == "sectors":
        found = own.totals["global_requests"], own.sectors, own.global_ideal_sectors
    else:
        found = own.totals["shared_requests"], own.wavefronts, own.shared_ideal_wavefronts
    assert found == (WARPS, WARPS * int(mark[1]), WARPS * int(mark[3]))
    assert (line.global_pattern or line.shared_pattern) == mark[4]


def test_the_merged_loads_are_apart_in_the_ptx():
    (kernel,) = ptxscope.inspect(SOURCE, kernel="merged_loads", arch="sm_80", show="ptx").kernels
    assert sum("ld.shared.f32" in (row.new or "") for row in kernel.listings["ptx"]) == 4


def test_lanes_that_meet_at_an_atomic_are_counted(kernels):
    own = kernels["atomics"].traffic.counters
    assert (own.atomic_requests, own.atomic_collisions) == (WARPS, WARPS * 24)


def test_idle_lanes_show(kernels):
    assert kernels["half_a_warp"].traffic.counters.totals["active_lanes"] == pytest.approx(
        16, abs=1
    )


def test_a_branch_that_ptxas_folds_runs_with_the_block_before_it(kernels):
    lines = kernels["folded_branches"].traffic.lines
    (line,) = (
        each
        for each in lines
        if '"f"(limit)' in (each.source or "") or "asm" in (each.source or "")
    )
    assert line.counters.warp_instructions >= WARPS * 100 * 3


def test_a_sample_is_scaled_to_a_grid_whose_last_row_is_part_full(kernels):
    traffic = kernels["ragged"].traffic
    assert traffic.sampled_blocks < 100
    assert traffic.counters.global_load_requests == traffic.counters.global_store_requests == 13000


def test_inspect_finds_the_waste_that_matters(kernels):
    assert "uncoalesced" in {each.rule for each in kernels["global_loads"].findings}
    assert not kernels["merged_loads"].findings


def test_a_bulk_copy_is_counted_apart_from_the_requests():
    (kernel,) = ptxscope.inspect(CORPUS / "async_loads_to_tma/buggy.cu", arch="sm_90").kernels
    own, matrix_bytes = kernel.traffic.counters, 4 * 4096**2
    assert (own.bulk_sectors, own.bulk_wavefronts) == (matrix_bytes / 32, matrix_bytes / 128)
    assert own.global_load_sectors == own.shared_store_wavefronts == 0
    assert own.totals["sectors_per_request"] == 4  # of its stores
