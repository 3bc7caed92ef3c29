import csv
import json
import shutil

import pytest

from ptxscope import PtxscopeError
from ptxscope.results import Counters, Forecast, Metrics
from ptxscope.sweeps import records
from ptxscope.sweeps.variants import records as stored
from ptxscope.sweeps.variants.listing import Variant
from ptxscope.sweeps.variants.records import VariantRecord
from ptxscope.sweeps.variants.sweep import sweep_variants
from ptxscope.toolchain import nvcc
from tests import support
from tests.cli.in_process import cli, cli_json

SOURCE = """#include "stride.h"
__global__ void other() {}
__global__ void gather(float* y, const float* x) {
  static_assert(kernel_tuner && block_size_y == 1 && grid_size_x * block_size_x == 65536);
  static_assert(STRIDE != 3, "not three");
  int i = blockIdx.x * block_size_x + threadIdx.x;
  float sum = 0;
#pragma unroll loop_unroll_factor_k
  for (int k = 0; k < 4; k++) sum += x[(k * 65536 + i) * STRIDE];
  y[i] = sum;
}
"""
LAUNCH = """grid = ["n / block_size_x"]
require = "block_size_x >= 32"
time = [{ n = 65536 }]
args = [
  { name = "y", dtype = "float32", shape = ["n"], output = true },
  { name = "x", dtype = "float32", shape = ["4 * n * stride"], fill = 1 },
]
"""
NAMES = ["block_size_x", "stride", "loop_unroll_factor_k"]


def tuned(folder, *rows):
    """A source, and a cache of Kernel Tuner's with these parameters and made-up times."""
    folder.mkdir(exist_ok=True)
    (folder / "k.cu").write_text(SOURCE)
    (folder / "stride.h").write_text("#define STRIDE stride\n")
    (folder / "launch.toml").write_text(LAUNCH)
    cache = {str(row): dict(zip([*NAMES, "time"], row, strict=True)) for row in rows}
    about = {"device_name": "NVIDIA RTX A4000", "kernel_name": "gather", "tune_params_keys": NAMES}
    (folder / "cache.json").write_text(json.dumps(about | {"cache": cache}))
    return folder / "k.cu", folder / "cache.json"


def test_a_cache_is_sampled_resumed_and_estimated_for_two_devices(tmp_path, monkeypatch):
    left_out = (16, 1, 0, 1.0), (64, 1, 0, "RuntimeFailedConfig")
    files = tuned(tmp_path / "é a", (128, 1, 0, 1.0), (128, 8, 1, 2.0), *left_out)

    def run(**options):
        return sweep_variants(*files, out=tmp_path / "out", jobs=1, **options)

    first, second = run(sample=1), run(sample=5)
    assert (first.device, first.arch, first.errors, first.notes) == ("RTX A4000", "sm_86", (), ())
    assert (first.listed, first.failed_when_tuned, first.excluded) == (4, 1, 1)
    assert (second.computed, second.reused, second.records[:1]) == (1, 1, first.records)
    dense, strided = sorted(stored.read_all(tmp_path / "out"), key=lambda r: r.recorded_us)
    assert strided.counters.global_load_sectors == 8 * dense.counters.global_load_sectors > 0
    assert strided.estimate.time_us > dense.estimate.time_us
    # With no pragma, nvcc unrolls so short a loop; a factor of 1 forbids that.
    assert dense.metrics.ptx_mix != strided.metrics.ptx_mix and dense.metrics.block_threads == 128

    monkeypatch.setattr(nvcc, "_compile", lambda *_: pytest.fail("compiled again"))
    assert run(device="rtx-3090").computed == 2
    monkeypatch.undo()
    (files[0].parent / "stride.h").write_text("#define STRIDE 1\n")
    assert run(sample=1).computed == 1
    notes = " ".join(cli_json("report", tmp_path / "out")["notes"])
    assert "left out 1 record" in notes and "RTX 3090: the times were recorded on" in notes


def test_a_caches_booleans_and_problem_size_are_those_that_were_timed(tmp_path):
    source, cache = tuned(tmp_path, (128, 1, 0, 1.0))
    source.write_text(f"enum Truth {{ False, True }};\nconstexpr Truth fast = FAST;\n{SOURCE}")
    document = json.loads(cache.read_text())
    document["tune_params_keys"].append("FAST")
    next(iter(document["cache"].values()))["FAST"] = True

    def swept(problem_size, launch):
        cache.write_text(json.dumps(document | {"problem_size": problem_size}))
        (tmp_path / "launch.toml").write_text(launch)
        done = sweep_variants(source, cache, out=tmp_path, static=True, jobs=1)
        assert not done.errors  # the source asserts that n is 65536
        return done.notes

    assert swept([65536, 1], LAUNCH.replace("time = [", "time = [{ n = 256 }, ")) == ()
    assert (
        swept(65536, LAUNCH.replace("n / block", "problem_size_x / block").replace("65536", "1"))
        == ()
    )
    assert "problem_size [512]" in swept(512, LAUNCH)[0]


def test_a_compile_command_or_another_version_outdates_a_record(tmp_path, monkeypatch):
    files = tuned(tmp_path, (128, 1, 0, 1.0), (64, 1, 0, 1.0))

    def computed(flag, **options):
        command = {"directory": str(tmp_path), "file": "k.cu", "command": f"nvcc {flag} -c k.cu"}
        (tmp_path / "compile_commands.json").write_text(json.dumps([command]))
        return sweep_variants(*files, out=tmp_path, static=True, jobs=1, **options).computed

    assert [computed("-DA", sample=1), computed("-DA", sample=1), computed("-DAB")] == [1, 0, 2]
    monkeypatch.setattr("ptxscope.sweeps.tasks.__version__", "99")
    assert computed("-DAB", sample=1) == 1
    assert "made with different tools" in " ".join(cli_json("report", tmp_path)["notes"])


def test_a_variant_that_fails_is_recorded_and_the_rest_go_on(tmp_path):
    source, cache = tuned(tmp_path, (128, 3, 0, 1.0), (2048, 1, 0, 1.0), (128, 1, 0, 1.0))
    done = support.cli("sweep", source, "--variants", cache, "--out", tmp_path, "-j", 2, status=2)
    assert "not three" in done.stderr and "past CUDA's limit" in done.stderr
    report = cli_json("report", tmp_path)
    assert (report["variants"], len(report["errors"])) == (3, 2)
    assert len(report["sections"][0]["rows"]) == 1 and not report["sections"][1]["rows"]


def test_a_worker_needs_none_of_the_files(tmp_path, monkeypatch):
    """What `Cluster` sends is run here, once the originals are gone."""

    def run_elsewhere(self, tasks):
        sent = [(task, task.portable(self.machines[0])) for task in tasks]
        shutil.rmtree(tmp_path / "own")
        return [(task, work()) for task, work in sent]

    monkeypatch.setattr("ptxscope.sweeps.local.Local.run", run_elsewhere)
    for device in ("rtx-a6000", "a10"):
        files = tuned(tmp_path / "own", (128, 1, 2, 1.0))
        assert not sweep_variants(*files, out=tmp_path, device=device).errors
        monkeypatch.setattr(nvcc, "_compile", lambda *_: pytest.fail("compiled again"))
    assert len([each for each in stored.read_all(tmp_path) if each.estimate]) == 2


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ("block_size_x\n32", {}, "names no GPU; give --device"),
        ("block_size_x,gpu\n32,MI250X", {}, "MI250X, is not bundled"),
        ("block_size_x\n16", {"device": "a10"}, "no variant meets it"),
        ("BLOCKSIZE\n32", {"device": "a10"}, "`block_size_x` is not in the shape"),
        ("block_size_x\n32", {"device": "a10", "sample": 0}, "--sample is 0"),
        ("block_size_x\n32", {"device": "a10", "arch": "sm_80,sm_86"}, "give one"),
    ],
)
def test_a_mistake_stops_it_before_any_work(tmp_path, table, options, words):
    source, _ = tuned(tmp_path)
    (tmp_path / "v.csv").write_text(table)
    with pytest.raises(PtxscopeError, match=words):
        sweep_variants(source, tmp_path / "v.csv", out=tmp_path, **options)


def test_the_report_ranks_and_scores(tmp_path):
    """Times that double from one to the next, and estimates 10% over, but for one swapped pair."""
    times = [100.0 * 2**n for n in range(6)]
    for n, (time, guess) in enumerate(zip(times, [200, 100, *times[2:]], strict=True)):
        record = VariantRecord(
            format=1,
            subject="<b>k.cu",
            device="A10",
            arch="sm_86",
            parameters={"N": n, "FIXED": 1},
            recorded_us=time,
            metrics=Metrics(ptx_registers=9 - n, sass_instructions=5, occupancy=1 / (n + 1)),
            counters=Counters(warp_instructions=n),
            estimate=Forecast(
                time_us=1.1 * guess,
                limit="dram",
                parts_us={"dram": 1.1 * guess},
                resident_blocks=1,
                waves=1,
                dram_bytes=1,
                sampling_error_pct=0,
            ),
        )
        records.write(stored.path_of(tmp_path, "k", "A10", Variant(record.parameters)), record)
    report = cli_json("report", tmp_path, "--figures", tmp_path)
    ranking, signals, estimate = (each["rows"] for each in report["sections"])
    assert [row["N"] for row in ranking] == [1, 0, 2, 3, 4, 5] and "FIXED" not in ranking[0]
    scores = {row["signal"]: (row["rho"], row["direction"]) for row in signals}
    assert scores["PTX registers"] == (-1, 0) and scores["lower occupancy"] == (1, 1)
    assert scores["SASS instructions"] == (None, 0.5) and "PTX instructions" not in scores
    assert [row["signal"] for row in signals if row["direction_low"] is not None] == ["estimate"]
    assert scores["estimate"] == pytest.approx((33 / 35, 14 / 15))
    assert {row["measure"]: row["share"] for row in estimate} == pytest.approx(
        {"likely": 1, "likely_right": 14 / 15, "likely_right_overall": 14 / 15, "median_error": 0.1}
    )
    assert (tmp_path / "variants-1.png").exists()
    page = cli("report", tmp_path, "--format", "html").stdout
    assert "&lt;b&gt;k.cu" in page and "<b>k.cu" not in page and "93%" in page
    rows = csv.DictReader(cli("report", tmp_path, "--format", "csv").stdout.splitlines())
    assert {int(row["parameter_N"]): float(row["recorded_us"]) for row in rows} == dict(
        enumerate(times)
    )
