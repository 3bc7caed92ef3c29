"""The estimate and the two findings, on edits whose effect is plain."""

import json
import re
from pathlib import Path

import pytest

import ptxscope
from ptxscope.report.data import to_json
from tests.support import nvcc, write_pair

TEXT = Path(__file__).with_name("edits.cu").read_text()
SIZE = 4096
LAUNCH = f"""
grid = ["n // 32", "n // 8"]
block = [32, 8]
args = [
  {{ name = "x", dtype = "float32", shape = ["max(n, 320)", "n"] }},
  {{ name = "y", dtype = "float32", shape = ["n", "n"], fill = "zeros" }},
  {{ name = "n", dtype = "int32", value = "n" }},
]
check = [{{ n = 32 }}]
time = [{{ n = {SIZE} }}]
""" + "".join(f'[[kernels]]\nkernel = "{name}"\n' for name in re.findall(r"\nKERNEL\((\w+)", TEXT))
LAUNCH += "grid = [12]\nnew = { grid = [1] }\n"  # for the last kernel
QUICK = {"arch": "sm_80", "search": 0}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("edits"), TEXT, LAUNCH)


@pytest.fixture(scope="module")
def kernels(files):
    return {each.name: each for each in ptxscope.diff(*files, **QUICK).kernels}


def finding(kernel, rule):
    return next((each for each in kernel.findings if each.rule == rule), None)


@pytest.mark.parametrize(
    ("name", "verdict", "limit", "words"),
    [
        ("lost_coalescing", "likely_slower", "L2", "takes 32 sectors, up from 4"),
        ("lost_padding", "likely_slower", "load-store", "wavefronts, up from 1"),
        ("one_stray_access", "unclear", "FP32", "within the model's error"),
        ("more_arithmetic_behind_dram", "unclear", "DRAM", "within the model's error"),
        ("more_special_functions", "likely_slower", "special functions", "special-function"),
        ("one_hot_address", "likely_slower", "atomics", "atomics at one address"),
        ("idle_blocks", "unclear", "latency", "within the model's error"),
        ("tiled", "likely_faster", "load-store", "instructions fell"),
    ],
)
def test_an_edit_gets_its_verdict_limit_and_reason(kernels, name, verdict, limit, words):
    (estimate,) = kernels[name].estimates
    assert (estimate.verdict, estimate.limit) == (verdict, limit)
    assert words in estimate.reason
    assert json.loads(to_json(estimate))["new_us"] == estimate.new_us
    assert [each.verdict for each in kernels[name].speed] == ["not_measured"]


def test_a_lost_coalescing_is_found_on_its_line(kernels):
    found = finding(kernels["lost_coalescing"], "uncoalesced")
    assert "y[at] = 2 * x[at]" in found.source
    assert "32 sectors, up from 4" in found.message
    assert f"lanes are {4 * SIZE:,} bytes apart" in found.message


def test_a_bank_conflict_is_found_on_its_line(kernels):
    found = finding(kernels["lost_padding"], "bank-conflicts")
    assert "sum += tile" in found.source and "32 wavefronts, up from 1" in found.message


def test_one_stray_access_is_counted_but_is_no_finding(kernels):
    kernel = kernels["one_stray_access"]
    assert kernel.traffic.lines[0].new.global_pattern and kernel.delta["global_sectors"] > 0
    assert not finding(kernel, "uncoalesced")


def test_a_mended_access_is_no_finding(files):
    (kernel,) = ptxscope.diff(*reversed(files), kernel="lost_coalescing", **QUICK).kernels
    assert kernel.estimates[0].verdict == "likely_faster" and not kernel.findings


def test_a_fall_in_occupancy_is_no_finding_in_a_faster_kernel(files, kernels):
    (static,) = ptxscope.diff(*files, kernel="tiled", static=True, **QUICK).kernels
    assert finding(static, "occupancy") and not static.estimates
    assert not finding(kernels["tiled"], "occupancy")


def test_identical_code_has_no_estimate(kernels):
    assert not kernels["unchanged"].estimates


def test_a_stream_takes_about_its_bytes_over_the_bandwidth(kernels):
    old = kernels["lost_coalescing"].estimates[0].old
    assert old.dram_bytes == pytest.approx(2 * 4 * SIZE**2, rel=0.01)
    assert 1 < old.time_us / (old.dram_bytes / 2039e3) < 1.6


def test_blocks_share_what_they_all_read(kernels):
    """Each block reads 40 KB, which would come to 2.7 GB."""
    assert kernels["tiled"].estimates[0].old.dram_bytes < 4 * 4 * SIZE**2


def test_a_device_file_that_lacks_a_figure_is_named(files, tmp_path):
    (device := tmp_path / "own.yaml").write_text(
        "freq_GHz: 1.5\nDRAM_byte_per_cycle: 500\nMAC_per_cycle_fp32_sm: 4096\n"
    )
    (kernel,) = ptxscope.diff(*files, kernel="lost_padding", device=str(device), **QUICK).kernels
    assert kernel.estimates[0].new_us is None and "SM_count" in kernel.estimates[0].reason
    assert finding(kernel, "bank-conflicts")


def test_a_guessed_launch_gives_a_marked_finding_and_no_time(tmp_path):
    text = """__global__ void gather(const float* x, float* y, int n) {
      __shared__ float held[1024 * 8];
      int at = blockIdx.x * blockDim.x + threadIdx.x;
      volatile float* own = held + threadIdx.x * «1¦8»;
      *own = at < n ? x[at] : 0;
      for (int k = 0; k < 16; ++k) *own += 1;
      if (at < n) y[at] = *own;
    }"""
    (kernel,) = ptxscope.diff(*write_pair(tmp_path, text), **QUICK).kernels
    assert finding(kernel, "bank-conflicts").guessed
    assert kernel.estimates[0].new_us is None and "guessed" in kernel.estimates[0].reason


def test_machine_code_with_no_line_table_gives_the_ptxs_counts_and_no_time(files):
    built = [path.with_suffix(".fatbin") for path in files]
    for source, binary in zip(files, built, strict=True):
        nvcc("-fatbin", "-arch=sm_80", source, "-o", binary)
    (kernel,) = ptxscope.diff(*built, kernel="lost_coalescing", **QUICK).kernels
    assert kernel.traffic.new.basis == "ptx" and kernel.delta["sectors_per_request"] == 28
    assert kernel.estimates[0].new_us is None and "-lineinfo" in kernel.estimates[0].reason
