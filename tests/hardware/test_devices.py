import itertools

import pytest

from ptxscope import PtxscopeError
from ptxscope.emulator.lowering.products import ELEMENTS, flops_type
from ptxscope.hardware import descriptions
from ptxscope.hardware.architectures import capability
from ptxscope.hardware.rates import Speeds, rates_of
from ptxscope.review import diff as review
from ptxscope.speed.products import rated_as
from tests.support import cli, cli_json, pair

pytestmark = pytest.mark.quick

LAPTOP = """name: Laptop
freq_GHz: 2.497
DRAM_byte_per_cycle: 153.8
MAC_per_cycle_fp32_sm: 3328
MAC_per_cycle_fp16_tc: 14317
energy_per_byte: 3
"""


def test_the_peaks_that_a_file_implies(tmp_path):
    path = tmp_path / "ma carte é.yaml"
    path.write_bytes(LAPTOP.replace("\n", "\r\n").encode("utf-8-sig"))
    (device,) = cli_json("devices", path)["devices"]
    assert device["gigabytes_per_second"] == pytest.approx(384, rel=1e-3)
    assert device["teraflops"] == pytest.approx({"fp32_sm": 16.62, "fp16_tc": 71.5}, rel=1e-3)


def test_bundled_devices_have_sources_and_agree_with_their_lanes():
    for device in descriptions.bundled():
        assert device.source and not list(device.warnings())
        assert descriptions.find(device.path.stem) == device
    assert descriptions.find("NVIDIA A100-SXM4-80GB").peaks["fp16_tc"] == pytest.approx(312, 1e-3)
    with pytest.raises(PtxscopeError, match="h100-sxm5, h100-nvl, h100-pcie"):
        descriptions.find("h100")


def test_bundled_devices_have_a_rate_for_each_product_that_they_run():
    since = {"tensor_bf16": 80, "tensor_tf32": 80, "tensor_fp8": 89, "tensor_fp4": 100}
    kinds = {flops_type(kind) for kind, (_, family) in ELEMENTS.items() if family}
    for device, kind in itertools.product(descriptions.bundled(), kinds):
        if capability(device.arch) >= since.get(kind, 0):
            assert device.teraflops(kind) > 0
    published = {"tensor_f64": 19.5, "tensor_int8": 624, "tensor_int4": 1248, "tensor_int1": 4992}
    for kind, teraflops in published.items():
        assert descriptions.find("a100").teraflops(kind) == pytest.approx(teraflops, 1e-3)


def test_a_rate_that_is_off_by_two(tmp_path):
    (path := tmp_path / "d.yaml").write_text(LAPTOP + "SM_count: 52\ncompute_capability: 12.0\n")
    (warning,) = descriptions.load(path).warnings()
    assert "MAC_per_cycle_fp32_sm is 3328" in warning and "6656" in warning


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("freq_GHz: 2.497\n", "", "freq_GHz"),
        ("MAC_per_cycle_fp32_sm: 3328\n", "", "MAC_per_cycle_fp32_sm"),
        ("153.8", "0", "DRAM_byte_per_cycle"),
        ("3328", "fast", "MAC_per_cycle_fp32_sm"),
        ("3328", "true", "MAC_per_cycle_fp32_sm"),
        ("3328", "!!bool x", "MAC_per_cycle_fp32_sm"),
        ("14317", ".nan", "MAC_per_cycle_fp16_tc"),
        ("cycle_fp32_sm", "cycel_fp32_sm", "MAC_per_cycel_fp32_sm"),
    ],
)
def test_a_bad_rate_is_named(tmp_path, old, new, key):
    (path := tmp_path / "d.yaml").write_text(LAPTOP.replace(old, new))
    with pytest.raises(PtxscopeError) as raised:
        review.roofline(pair("gelu")[0], device=str(path))
    assert key in str(raised.value) and str(path) in str(raised.value)


def test_a_probe_leaves_out_what_the_driver_cannot_say(tmp_path, standin):
    cli("devices", "--probe", "-o", tmp_path / "d.yaml", env=standin)
    device = descriptions.load(tmp_path / "d.yaml")
    assert (device.name, device.arch, list(device.peaks)) == ("Stand-in A", "sm_80", ["fp32_sm"])
    assert f"{device.gigabytes_per_second:.0f} GB/s" in device.source
    assert device.numbers["launch_overhead_us"] == pytest.approx(2, rel=0.05)  # as it is scripted
    assert device.time_model["DRAM_efficiency"] == 1


def test_code_is_estimated_for_the_gpu_that_was_measured():
    assert descriptions.nearest("sm_90a").path.stem == "h100-sxm5"


def test_a_file_sets_the_time_models_parameters(tmp_path):
    text = LAPTOP + "SM_count: 26\ntime_model:\n  L2_cycles: 123\n"
    (path := tmp_path / "d.yaml").write_text(text)
    model = Speeds(descriptions.load(path), "sm_120").model
    assert (model.L2_cycles, model.DRAM_cycles) == (123, rates_of("sm_120").model.DRAM_cycles)
    path.write_text(text.replace("L2_cycles", "L2_cycle"))
    with pytest.raises(PtxscopeError, match="did you mean `L2_cycles`"):
        descriptions.load(path)


@pytest.mark.parametrize(
    ("opcode", "teraflops"),
    [
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", 165.2),
        ("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16", 330.3),
        ("wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32", 165.2),
        ("wmma.mma.sync.aligned.row.row.m16n16k16.f16.f16", 330.3),
    ],
)
def test_a_geforce_is_faster_where_it_sums_in_half_precision(opcode, teraflops):
    found = descriptions.find("rtx-4090").teraflops(rated_as("tensor_f16", opcode))
    assert found == pytest.approx(teraflops, 1e-3)
