import json

import pytest

from ptxscope.report.data import to_json
from ptxscope.review import diff as review
from ptxscope.sweeps import reports
from studies import fusion
from tests.support import cli, cli_json, pair, write_pair

ADD = """
__device__ char script[] = "STANDIN us=400";
__global__ void add(const float* a, const float* b, float* c, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) c[i] = «a[i] + b[i]¦a[i] / b[i]»;
}
"""
LAUNCH = """
grid = ["cdiv(n, 256)"]
block = [256]
args = [
  { name = "a", dtype = "float32", shape = ["n"] },
  { name = "b", dtype = "float32", shape = ["n"] },
  { name = "c", dtype = "float32", shape = ["n"], output = true },
  { name = "n", dtype = "int32", value = "n" },
]
check = [{ n = 10 }]
"""


@pytest.fixture(scope="module")
def add(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("add"), ADD)[0]


def bounds(source, folder, launch, **options):
    (path := folder / "given.toml").write_text(launch)
    (kernel,) = review.roofline(source, launch=path, device="a100", **options).kernels
    return [json.loads(to_json(each.new)) for each in kernel.rooflines]


def test_vector_add(add, tmp_path):
    small, large = bounds(add, tmp_path, LAUNCH + "time = [{ n = 1000 }, { n = 4194304 }]")
    assert (small["flops"], small["bytes"]) == (1000, 12_000)
    assert (large["flops"], large["bytes"]) == (2**22, 12 * 2**22)
    assert (small["basis"], small["limit"]) == ("counted", "launch")
    assert (large["basis"], large["limit"]) == ("estimate", "memory")
    assert large["bound_us"] == pytest.approx(5 + 12 * 2**22 / 2039e3, rel=1e-3)
    shown = cli("roofline", add, "--launch", tmp_path / "given.toml", "--device", "a100").stdout
    assert "estimate" in shown


def test_buffers_larger_than_the_memory_budget(add, tmp_path):
    (bound,) = bounds(add, tmp_path, LAUNCH + "time = [{ n = 16777216 }]", max_memory=32)
    assert (bound["flops"], bound["bytes"]) == (2**24, 12 * 2**24)


def test_matmul(tmp_path):
    source = pair("matmul")[0]
    launch = source.with_name("launch.toml").read_text()
    launch = launch.replace("time = [", "time = [{ M = 40, N = 35, K = 33 }, ")
    small, large = bounds(source, tmp_path, launch)
    assert small["flops"] == 2 * 40 * 35 * 33
    assert small["bytes"] == 4 * (40 * 33 + 33 * 35 + 40 * 35)
    assert (large["flops"], large["bytes"], large["limit"]) == (2**31, 12 * 2**20, "compute")


def test_work_given_in_the_launch_file(add, tmp_path):
    (bound,) = bounds(add, tmp_path, LAUNCH + 'flops = "7 * n"\nbytes = "2 * n"', static=True)
    assert (bound["flops"], bound["intensity"], bound["basis"]) == (70, 3.5, "launch file")


def test_memory_explains_why_more_instructions_cost_nothing(tmp_path, standin):
    device = tmp_path / "d.yaml"
    rates = "freq_GHz: 1\nDRAM_byte_per_cycle: 10\nMAC_per_cycle_fp32_sm: 5000\n"
    device.write_text("name: Stand-in A\n" + rates)
    folder = tmp_path / "corpus" / "add"
    old, new = write_pair(folder, ADD, LAUNCH + "time = [{ n = 262144 }]")
    old.rename(folder / "correct.cu"), new.rename(folder / "buggy.cu")
    out = tmp_path / "out"
    flags = "--gpu", "0", "--device", device, "--search", "0"
    cli("sweep", folder.parent, "--out", out, *flags, env=standin)
    sides = folder / "correct.cu", folder / "buggy.cu"
    (kernel,) = cli_json("diff", *sides, *flags, "--no-estimate", env=standin)["kernels"]
    assert "but unchanged" in kernel["speed"][0]["agreement"]
    assert "set by memory" in kernel["speed"][0]["agreement"]
    old = kernel["rooflines"][0]["old"]
    assert old["gigabytes_per_second"] == pytest.approx(12 * 262144 / 400e3, rel=0.02)
    assert old["share_of_bound"] == pytest.approx((old["launch_us"] + 314.6) / 400, rel=0.02)
    found = reports.compile_report([out], None)
    rows = {section.key: section.rows for section in found.report.sections}
    assert "memory" in rows["limits"][0].values()

    cli("report", out, "--format", "suite", "-o", tmp_path / "suite.json")
    (section,) = reports.compile_report([tmp_path / "suite.json"], None).report.sections
    assert [row["ms"] for row in section.rows] == [pytest.approx(0.4, rel=0.02)] * 2
    assert [row["check"] for row in section.rows] == ["agrees"] * 2


def test_the_fusion_case(tmp_path):
    assert [case.bound_us for case in fusion.cases(1e6).values()] == pytest.approx([34, 21, 69])
    assert fusion.crossover() == pytest.approx(125_000)
    fusion.main(tmp_path)
    for name in ("fusion-roofline.svg", "fusion-times.svg"):
        drawing = (tmp_path / name).read_text()
        assert "MODEL" in drawing and "mathdefault" not in drawing


def test_idle_blocks_do_not_skew_the_estimate(tmp_path):
    source = "__global__ void k(float* y) { if (blockIdx.x < gridDim.x / 2) y[blockIdx.x * 256 + threadIdx.x] = 1; }"
    launch = (
        'grid = 4096\nblock = 256\nargs = [{ dtype = "float32", shape = "2**20", output = true }]'
    )
    (bound,) = bounds(write_pair(tmp_path, source)[0], tmp_path, launch)
    assert bound["bytes"] == 2 << 20
