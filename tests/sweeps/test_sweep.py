import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

import ptxscope
from ptxscope.options import Options
from ptxscope.report.data import to_json
from ptxscope.results import Estimate, Roofline, Speed, Timing
from ptxscope.sweeps import analysis, frames, records
from ptxscope.sweeps.corpus import Pair
from ptxscope.sweeps.variants.sweep import sweep_variants
from tests import support
from tests.cli.in_process import cli, cli_json
from tests.support import ROOT, write_pair

OLD_PYTHON = ROOT / "build/triton-3.0.0/bin/python"
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 y) {{
.reg .b64 %a; ld.param.u64 %a, [y]; st.global.u32 [%a], {}; ret; }}
"""


def make_corpus(root, count):
    for number in range(count):
        (folder := root / f"pair {number}").mkdir(parents=True)
        (folder / "correct.ptx").write_text(PTX.format(number))
        (folder / "buggy.ptx").write_text(PTX.format(number + 1))
    return root


def finished(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "records").glob("*.json")}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start(*words, **how):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, words)], start_new_session=True, **quiet, **how
    )


def test_only_what_is_outdated_is_done_again(tmp_path):
    corpus, out = make_corpus(tmp_path / "corpus", 2), tmp_path / "out"
    (corpus / "common.h").write_text("#define VALUE 1\n")
    (corpus / "cuda").mkdir()
    for side, value in (("correct", "1"), ("buggy", "VALUE")):
        text = f'#include "../common.h"\n__global__ void k(int* y) {{ *y = {value}; }}'
        (corpus / f"cuda/{side}.cu").write_text(text)

    def run(**options):
        done = ptxscope.sweep(corpus, out=out, static=True, jobs=1, **options)
        return done.computed, done.reused

    assert (run(), run()) == ((3, 0), (0, 3))
    (corpus / "common.h").write_text("#define VALUE 2\n")
    assert run() == (1, 2)
    assert records.read(out / "records/cuda.sm_80.json").result.kernels[0].code == "semantic"
    (out / "records/cuda.sm_80.json").write_text('{"format": 1, "inp')
    assert "cuda.sm_80.json: damaged" in cli("report", out, status=2).stderr
    assert run() == (1, 2)
    assert run(pairs="pair*", arch="sm_80,sm_90") == (2, 2)
    assert run(pairs="pair 0", block=64) == (1, 0)
    (out / "records/cuda.sm_80.json").write_text('{"format": 99}')
    assert "newer ptxscope" in cli("sweep", corpus, "--out", out, status=2).stderr


@pytest.mark.quick
def test_a_broken_pair_is_recorded_and_the_rest_go_on(tmp_path):
    corpus, out = make_corpus(tmp_path / "corpus", 4), tmp_path / "out"
    (corpus / "pair 0/buggy.ptx").write_text("nonsense")
    (corpus / "pair 1/buggy.ptx").unlink()
    (corpus / "pair 2/pair.toml").write_text('class = "bad"')
    done = cli("sweep", corpus, "--out", out, "--static", "-j", 1, status=2)
    assert all(
        words in done.stderr for words in ("not PTX", "add the other side", "pair.toml: class")
    )
    report = cli_json("report", out)
    assert (report["pairs"], len(report["errors"])) == (1, 3)
    assert "Too little data" in cli("report", out).stdout


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_resumes(tmp_path, how):
    corpus, out = make_corpus(tmp_path / "corpus", 32), tmp_path / "out"
    words = ["sweep", corpus, "--out", out, "--static", "-j", "2"]
    # A shell's background job ignores SIGINT, and its children inherit that.
    process = start(
        "ptxscope", *words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for(lambda: len(finished(out)) >= 2)
    process.send_signal(how)
    assert process.wait() in (-signal.SIGKILL, 130)
    before = finished(out)
    result = support.cli_json(*words)
    assert 0 < result["computed"] == 32 - len(before)
    assert finished(out).items() >= before.items() and len(finished(out)) == 32

    def is_gone():
        rows = subprocess.run(
            ["ps", "-o", "stat=", "-s", str(process.pid)], capture_output=True
        ).stdout
        return all(row.startswith(b"Z") for row in rows.split())

    wait_for(is_gone)


def timed_corpus(root, count):
    """Pairs that the stand-in driver times at +10%, +20%, ..., with as many more instructions."""
    make_corpus(root, count)
    for number in range(count):
        folder = root / f"pair {number}"
        for side, microseconds in (("correct", 10), ("buggy", 11 + number)):
            script = ", ".join(map(str, f"STANDIN us={microseconds} fill=1\0".encode()))
            stores = "".join(f"; st.global.u32 [%a+{8 * n + 8}], 0" for n in range(microseconds))
            text = PTX.format(f"0{stores}") + f".global .b8 script[] = {{{script}}};\n"
            (folder / f"{side}.ptx").write_text(text)
        (folder / "launch.toml").write_text(
            'grid = [1]\nblock = [1]\nargs = [{ name = "y", dtype = "float32", shape = [64] }]\n'
        )
        (folder / "pair.toml").write_text('class = "performance"\n')
    return root


def test_two_machines_sweeps_merge_and_a_gpu_times_one_thing_at_once(tmp_path, standin):
    corpus = timed_corpus(tmp_path / "corpus", 5)
    env = standin | {"STANDIN_LOG": str(tmp_path / "log")}
    for gpu in "01":
        support.cli(
            "sweep", corpus, "--out", tmp_path / gpu, "--gpu", gpu, "-j", 2, "--search", 0, env=env
        )
    calls = [line.split()[:2] for line in (tmp_path / "log").read_text().splitlines()]
    turns = [call for call, before in zip(calls, [None, *calls], strict=False) if call != before]
    assert len(turns) == 10
    report = cli_json("report", tmp_path / "0", tmp_path / "1", "--figures", tmp_path / "figures")
    rows = {section["key"]: section["rows"] for section in report["sections"]}
    assert report["gpus"] == ["Stand-in A", "Stand-in B"]
    assert [r["rho"] for r in rows["correlations"] if r["delta"] == "sass_instructions"] == [
        pytest.approx(1)
    ] * 2
    assert rows["concordance"][0]["w"] == pytest.approx(1)
    assert rows["static_vs_speed"] == [{"code": "structural", "instructions": "more", "slower": 10}]
    assert [(r["tripped"], r["n"]) for r in rows["gates"] if r["gate"] == "slower"] == [(5, 5)]
    assert all(r["holds"] == 5 for r in rows["architectures"] if r["level"] == "PTX")
    drawn = {path.name for path in (tmp_path / "figures").iterdir()}
    assert drawn >= {"heat-map.svg", "heat-map.png", "scatter-2.png", "gates.svg"}
    assert (
        len(cli("report", tmp_path / "0", tmp_path / "1", "--format", "csv").stdout.splitlines())
        == 11
    )


def test_dask_workers_with_one_killed(tmp_path, standin):
    corpus, out = timed_corpus(tmp_path / "corpus", 5), tmp_path / "out"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    env = os.environ | standin | {"STANDIN_DEVICES": "1"}
    env["PYTHONPATH"] += f"{os.pathsep}{ROOT}"  # the workers run this checkout, from elsewhere
    processes = [
        start("dask", "scheduler", "--port", port, *local, "--dashboard-address", "127.0.0.1:0")
    ]
    try:
        worker = ["dask", "worker", address, "--nthreads", "1", "--no-nanny", *local]
        processes += [start(*worker, cwd="/", env=env) for _ in range(2)]
        from distributed import Client

        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        processes.append(
            start("ptxscope", "sweep", corpus, "--out", out, "--scheduler", address, "--search", 0)
        )
        wait_for(lambda: finished(out))
        os.killpg(processes[1].pid, signal.SIGKILL)
        assert len(finished(out)) < 5 and processes[-1].wait(120) == 0
        tuning = ROOT / "examples/tuning"
        tuned = sweep_variants(
            tuning / "transpose.cu",
            tuning / "variants.csv",
            out=out,
            sample=1,
            device="a10",
            scheduler=address,
        )
        assert (tuned.computed, tuned.errors) == (1, ())
    finally:
        for process in processes:
            process.kill()
            process.wait()
    stored = [json.loads(path.read_text()) for path in sorted((out / "records").glob("*.json"))]
    assert [each["result"]["kernels"][0]["speed"][0]["verdict"] for each in stored] == [
        "slower"
    ] * 5
    # The workers used copies, not these files.
    assert str(tmp_path) not in json.dumps(stored) and stored[0]["gpu"] == "Stand-in A"


def test_a_pair_knows_the_files_behind_its_flags_and_imports(tmp_path):
    files = {
        "pair/correct.cu": '#define NAME "by_macro.h"\n#include NAME\n#include <far.h>',
        "pair/buggy.py": "from lib.math import helpers\nfrom ..common import scale",
        "pair/pair.toml": f'flags = ["-I", "{tmp_path}/include"]',
        "pair/lib/math/helpers.py": "",
        "common.py": "",
        "include/far.h": "",
        "include/by_macro.h": "",
    }
    for name, text in (files | {"include/unused.h": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert set(Pair("pair", tmp_path / "pair").files(Options())) == {
        str(tmp_path / n) for n in files
    }


def test_a_pair_is_kept_from_architectures_too_old_for_it(tmp_path):
    (tmp_path / "pair.toml").write_text('arch = "sm_90"')
    pair = Pair("pair", tmp_path)
    assert pair.architectures(["sm_80", "sm_120"]) == ["sm_120"]
    assert pair.architectures(["sm_80"]) == ["sm_90"]


@pytest.mark.skipif(not OLD_PYTHON.exists(), reason="needs Triton 3.0.0")
def test_a_record_has_no_path_of_this_machine(tmp_path, monkeypatch):
    """That release's line table names Triton's own files."""
    monkeypatch.chdir(ROOT)
    options = {"cpu": True, "search": 0, "jobs": 1, "triton_python": str(OLD_PYTHON)}
    done = ptxscope.sweep(out=tmp_path, pairs="triton_softmax", **options)
    text = Path(done.records[0]).read_text()
    assert '"triton/language/standard.py"' in text and '"/' not in text and "corpus/" not in text


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.quick
def test_a_record_of_format_1_still_opens_whole():
    stored = Path(__file__).with_name("format_1")
    (path,) = (stored / "records").iterdir()
    assert holds(json.loads(to_json(records.read(path))), json.loads(path.read_text()))
    assert cli_json("report", stored)["sections"][-1]["rows"][0]["outputs"] == "differ"


def test_an_estimate_is_scored_against_the_timing_of_its_own_gpu():
    base = records.read(next(Path(__file__).with_name("format_1").glob("records/*.json")))
    timing = Timing(min_us=1, median_us=100, mean_us=1, clipped_share=0, samples_us=[])

    def record(number, measured_pct, verdict, estimated_pct):
        speed = Speed(verdict="slower", gpu="G", shape={}, delta_pct=measured_pct, new=timing)
        own = Estimate(
            verdict=verdict, device="D", shape={}, delta_pct=estimated_pct, new_us=110, reason=""
        )
        kernel = replace(
            base.result.kernels[0],
            speed=(speed,),
            rooflines=(Roofline(device="D", gpu="G", shape={}, old=None, new=None),),
            estimates=(replace(own, device="another", new_us=900), own),
        )
        return replace(
            base, pair=str(number), gpu="G", result=replace(base.result, kernels=(kernel,))
        )

    found = [
        record(1, 50, "likely_slower", 60),
        record(2, 30, "unclear", 5),
        record(3, 25, "likely_faster", -40),
        record(4, 5, "likely_slower", 40),
    ]
    rows = analysis.estimate_against_speed(frames.from_records(found).timings).rows
    assert [row["n"] for row in rows] == [3, 3, 3, 4]
    assert [row["rate"] for row in rows] == pytest.approx([2 / 3, 2 / 3, 2 / 3, 0.1])


def test_an_edit_that_no_kernel_compiles_withholds_a_pass(tmp_path):
    source = "template <class T> __global__ void idle(T* y) { *y = «1¦2»; }\n__global__ void k() {}"
    old, new = write_pair(tmp_path / "pair", source)
    old.rename(old.with_name("correct.cu"))
    new.rename(new.with_name("buggy.cu"))
    done = cli("sweep", tmp_path, "--out", tmp_path / "out", "--fail-on", "outputs", status=2)
    assert "not compiled" in done.stderr


def test_a_pair_s_command_is_run_and_its_own_results_count(tmp_path):
    source = """__global__ void k(int* y) { *y += 1; }
    int main() {
      int* y, host;
      cudaMalloc(&y, 4);
      cudaMemset(y, 0, 4);
      k<<<1, 1>>>(y);
      cudaMemcpy(&host, y, 4, cudaMemcpyDeviceToHost);
      return host != «1¦2»;
    }"""
    old, new = write_pair(tmp_path / "pair", source)
    old.rename(old.with_name("correct.cu"))
    new.rename(new.with_name("buggy.cu"))
    old.with_name("pair.toml").write_text('run = "{}"')
    cli("sweep", tmp_path, "--out", tmp_path / "out", "--fail-on", "outputs", status=1)
    assert frames.merge([tmp_path / "out"]).kernels["gate_outputs"].tolist() == [1]
