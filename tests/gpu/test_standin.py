"""The whole command line, through the real PyCUDA, against the stand-in driver."""

import os
import re
import struct
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from tests.support import cli, cli_json, nvcc, write_pair

SOURCE = """
#include <cuda_fp16.h>
struct Bias {{ char on; double amount; const float* table; }};
__device__ char script[] = "STANDIN «{}¦{}»";
__constant__ float gain[2];
extern "C" __global__ void k(float* y, char tag, half h, Bias bias, int n) {{
  y[threadIdx.x] = gain[n & 1] * «2¦2.0000002f» + bias.table[0];
}}
"""
LAUNCH = """
grid = ["cdiv(n, 64)", 2]
block = [64]
shared_bytes = 60000
args = [
  { name = "y", dtype = "float32", shape = ["n"], OUTPUT },
  { name = "tag", dtype = "int8", value = -2 },
  { name = "h", dtype = "float16", value = 1.5 },
  { name = "bias", fields = [
    { name = "on", dtype = "bool", value = true },
    { name = "amount", dtype = "float64", value = "1 / sqrt(n)" },
    { name = "table", dtype = "float32", shape = [4], fill = 7 },
  ] },
  { name = "n", dtype = "int32", value = "n" },
]
check = [{ n = 64 }, { n = 100 }]
time = TIME
[globals]
gain = { dtype = "float32", value = [0.5, 2] }
"""


class Call(NamedTuple):
    process: int
    device: int
    name: str
    words: list[str]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """Gives both sides as PTX with their scripts. The source is compiled only once."""
    folder = tmp_path_factory.mktemp("compiled")
    source, _ = write_pair(folder, SOURCE.format("", "").replace("STANDIN", ""))
    nvcc("-ptx", "-arch=sm_80", "-lineinfo", source, "-o", folder / "k.ptx")
    ptx = (folder / "k.ptx").read_text()

    def scripted(old, new, two="0f40000001"):
        old, new = (", ".join(map(str, f"STANDIN {each}\0".encode())) for each in (old, new))
        edited = ptx.replace("0f40000000", f"«0f40000000¦{two}»")
        return edited + f".visible .global .b8 standin[] = {{«{old}¦{new}»}};\n"

    return scripted


def written(folder, text, output="output = true", time="[{ n = 256 }]"):
    launch = LAUNCH.replace("OUTPUT", output).replace("TIME", time)
    return write_pair(folder, text, launch, ".ptx" if ".entry" in text else ".cu")


def run(folder, standin, text, *flags, status=0, **launch):
    paths = written(folder, text, **launch)
    env = standin | {"STANDIN_LOG": str(folder / "log")}
    flags = "--search", 0, "--no-estimate", *flags
    kernels = cli_json("diff", *paths, *flags, env=env, status=status)["kernels"]
    rows = [line.split() for line in (folder / "log").read_text().splitlines()]
    assert not [row for row in rows if row[2] == "REJECTED"]
    return kernels, [Call(int(row[0]), int(row[1]), row[2], row[3:]) for row in rows]


def letters(calls):
    """The calls as one string, to be read with a pattern."""
    kernels = {"k": "K", "ptxscope_hold": "H", "ptxscope_delay": "d", "ptxscope_empty": "0"}
    kernels["ptxscope_flush"] = "f"
    others = {"event": "|", "copy-across": "r", "synchronize": ";", "load": "L"}
    return "".join(
        kernels[c.words[0]] if c.name == "launch" else others.get(c.name, "c") for c in calls
    )


@pytest.fixture(scope="module")
def slower(tmp_path_factory, standin):
    folder = tmp_path_factory.mktemp("slower")
    source = SOURCE.format("us=10 fill=1", "us=11 fill=1")
    return run(folder, standin, source, "--fail-on", "slower", status=1)


def test_a_scripted_ten_percent_is_recovered_on_each_gpu(slower):
    kernels, calls = slower
    assert [(k["arch"], k["speed"][0]["gpu"]) for k in kernels] == [
        ("sm_80", "Stand-in A"),
        ("sm_90", "Stand-in B"),
    ]
    for kernel, microseconds in zip(kernels, (10, 20), strict=True):
        (speed,) = kernel["speed"]
        assert speed["verdict"] == "slower" and 9.5 < speed["low_pct"] < speed["high_pct"] < 10.5
        assert speed["old"]["median_us"] == pytest.approx(microseconds, rel=0.01)
        assert np.shape(speed["new"]["samples_us"]) == (speed["rounds"], 2, 16)
        assert (speed["shape"], speed["seed"], speed["driver"]) == ({"n": 256}, 0, "CUDA 13.9")
        assert "nvcc" in speed["toolchain"] and "slower" in speed["agreement"]
        assert (kernel["outputs"]["verdict"], kernel["outputs"]["device"]) == ("same", speed["gpu"])
    assert (
        len({(call.process, call.device) for call in calls})
        == len({call.process for call in calls})
        == 2
    )


def test_a_gpu_that_agrees_hides_nothing_that_the_cpu_found(tmp_path, standin, scripted):
    text = scripted("us=9 fill=1", "us=9 fill=1", two="0f40400000")
    (kernel,), _ = run(tmp_path, standin, text, "--gpu", "0", time="[]")
    assert (kernel["outputs"]["verdict"], kernel["outputs"]["device"]) == ("differ", "cpu")
    assert "Stand-in A does not show this failure" in kernel["notes"]


def test_a_gpu_is_credited_only_with_the_inputs_that_it_ran(tmp_path, standin, scripted):
    flags = "--gpu", "0", "--search", "10"
    (kernel,), _ = run(tmp_path, standin, scripted("fill=1", "fill=1"), *flags, time="[]")
    assert kernel["outputs"]["inputs"]["cpu"] > kernel["outputs"]["inputs"]["Stand-in A"] == 2


@pytest.mark.parametrize(("new", "gaps"), [("fill=1", []), ("fill=2", ["engines-disagree"])])
def test_a_side_on_which_the_gpu_and_the_cpu_disagree_is_named(tmp_path, standin, new, gaps):
    text = f"""__device__ char script[] = "STANDIN «fill=1¦{new} us=2»";
    extern "C" __global__ void k(float* y) {{ y[threadIdx.x] = 1; }}"""
    launch = 'grid = 1\nblock = 8\nargs = [{ dtype = "float32", shape = 8, output = true }]'
    flags = "--gpu", "0", "--no-estimate"
    (kernel,) = cli_json("diff", *write_pair(tmp_path, text, launch), *flags, env=standin)[
        "kernels"
    ]
    assert [each["kind"] for each in kernel["outputs"]["gaps"]] == gaps
    assert all("new side" in each["message"] for each in kernel["outputs"]["gaps"])


@pytest.mark.parametrize(("small", "outcome"), [("{ n = 2 }, ", "passed"), ("", "unknown")])
def test_a_gpu_settles_a_large_shape_only_beside_one_that_the_cpu_ran(
    tmp_path, standin, small, outcome
):
    text = """__device__ char script[] = "STANDIN fill=1";
    extern "C" __global__ void k(float* y, int n) {
      for (int i = 0; i < n; ++i) __nanosleep(«1¦2»);
      y[threadIdx.x] = 1;
    }"""
    args = '{ dtype = "float32", shape = 8, output = true }, { dtype = "int32", value = "n" }'
    launch = f"grid = 1\nblock = 8\nargs = [{args}]\ncheck = [{small}{{ n = 1000000 }}]\ntime = []"
    flags = "--gpu", "0", "--no-estimate", "--search", "0", "--max-steps", "100000"
    found = cli_json("diff", *write_pair(tmp_path, text, launch), *flags, env=standin)
    assert found["kernels"][0]["outputs"]["outcome"] == outcome


def test_a_kernel_that_is_known_to_deadlock_is_kept_off_the_gpu(tmp_path, standin):
    text = """__device__ char script[] = "STANDIN fill=1";
    extern "C" __global__ void k(float* y) {
      «¦if (threadIdx.x < 4) y[8] = __ballot_sync(~0u, y[9] > 0);»
      __syncthreads();
      y[threadIdx.x] = 1;
    }"""
    launch = 'grid = 1\nblock = "n"\nargs = [{ dtype = "float32", shape = 32 }]\n'
    paths = write_pair(tmp_path, text, launch + "check = [{ n = 32 }]\ntime = [{ n = 32 }]")
    env = standin | {"STANDIN_LOG": str(tmp_path / "log")}
    (kernel,) = cli_json("diff", *paths, "--gpu", "0", "--no-estimate", env=env)["kernels"]
    assert kernel["outputs"]["fault_kind"] == "deadlock"
    assert kernel["speed"][0]["verdict"] == "not_measured"
    assert not (tmp_path / "log").exists() or " launch " not in (tmp_path / "log").read_text()


def test_the_order_of_calls(slower):
    calls = [call for call in slower[1] if call.device == 0]
    assert calls[0][2:] == ("context", ["EAGER"])
    text = letters(calls)
    before, rounds = text[: text.index("H")], text[text.index("H") :]
    assert all(kernel in before for kernel in "Kdf0")
    block = r"(H(fd\|K\|){4};)"
    one_round = rf"(Lc+){{4}}(fK){{4}};{block}{{16}}"
    assert re.fullmatch(rf"{block}(H(d\|0\|){{4}};){{16}}({one_round}){{10}}", rounds)
    timed = [
        int(c.words[1])
        for c, at in zip(calls, range(len(text)), strict=True)
        if text[at - 1 : at + 2] == "|K|"
    ][4:]
    assert (
        len(set(timed)) == 40
        and len({tuple(np.argsort(timed[n : n + 4])) for n in range(0, 640, 4)}) > 12
    )


def test_the_flush_reads_a_buffer_of_twice_the_cache(slower):
    calls = [call for call in slower[1] if call.device == 0]
    flush = next(c.words for c in calls if c.words[:1] == ["ptxscope_flush"])
    blocks, threads = (int(each.split(",")[0]) for each in flush[2:4])
    (address,) = struct.unpack("<Q", bytes.fromhex(flush[-1]))
    sizes = {int(c.words[0], 16): int(c.words[1]) for c in calls if c.name == "alloc"}
    assert sizes[address] == 32 * blocks * threads == 2 << 16


def test_a_slow_kernel_takes_fewer_samples_a_round(tmp_path, standin, scripted):
    text = scripted("us=30000 fill=1", "us=900 fill=1")
    (kernel,), _ = run(tmp_path, standin, text, "--gpu", "0", "--max-time", "4")
    (speed,) = kernel["speed"]
    assert speed["verdict"] == "faster" and np.shape(speed["old"]["samples_us"]) == (10, 2, 2)


def test_the_same_code_under_the_same_launch_is_not_timed(tmp_path, standin, scripted):
    text = scripted("us=9 fill=1", "us=9 fill=1", two="0f40000000")
    (kernel,), calls = run(tmp_path, standin, text, "--gpu", "1", "--fail-on", "slower")
    (speed,) = kernel["speed"]
    assert (kernel["code"], speed["verdict"], speed["old"]) == ("identical", "unchanged", None)
    assert "|" not in letters(calls)


def test_warm_mode_primes_and_restores_an_updated_buffer(tmp_path, standin, scripted):
    flags = "--gpu", "1", "--l2", "warm", "--fail-on", "slower,outputs"
    (kernel,), calls = run(
        tmp_path, standin, scripted("us=9 fill=1", "us=9 fill=1"), *flags, output='fill = "normal"'
    )
    assert (kernel["arch"], kernel["speed"][0]["verdict"]) == ("sm_90", "unchanged")
    assert {call.device for call in calls} == {1}
    assert letters(calls).endswith("H" + "rKrd|K|" * 4 + ";")


@pytest.mark.parametrize(
    ("old", "new", "verdict", "side", "words", "status"),
    [
        ("fill=1 fault=1", "fill=1", "fault", "old", "illegal memory access", 2),
        ("fill=1", "fill=1 error=721", "fault", "new", "tensor memory", 1),
        ("fill=1", "fill=1 error=702", "not_run", None, "failed", 2),  # a display's watchdog
    ],
)
def test_an_error_of_the_gpu_s(tmp_path, standin, scripted, old, new, verdict, side, words, status):
    flags = "--gpu", "0", "--fail-on", "outputs"
    (kernel,), _ = run(tmp_path, standin, scripted(old, new), *flags, time="[]", status=status)
    outputs = kernel["outputs"]
    assert (outputs["verdict"], outputs["side"]) == (verdict, side)
    assert words in outputs["reason"]


@pytest.mark.parametrize(
    ("script", "n", "words"),
    [
        ("fault=1 from=50", 6400, "illegal"),
        ("hang=1 from=50", 6400, "timed out"),
        ("", 2**25, "out of memory; use a smaller shape"),
    ],
)
def test_a_failure_costs_one_measurement(tmp_path, standin, scripted, script, n, words):
    flags = "--gpu", "0", "--timeout", "3"
    time = f"[{{ n = {n} }}, {{ n = 64 }}]"
    text = scripted("us=10 fill=1", f"us=5 fill=1 {script}")
    (kernel,), calls = run(tmp_path, standin, text, *flags, time=time)
    failed, measured = kernel["speed"]
    assert (failed["verdict"], failed["delta_pct"]) == ("not_measured", None)
    assert words in failed["reason"]
    assert measured["verdict"] == "faster" and kernel["outputs"]["verdict"] == "same"
    processes = {call.process for call in calls}
    assert len(processes) == 2
    assert not any(os.path.exists(f"/proc/{each}") for each in processes)


@pytest.fixture(scope="module")
def unscripted(tmp_path_factory, scripted):
    return written(tmp_path_factory.mktemp("unscripted"), scripted("", ""), time="[{ n = 64 }]")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"PYTHONPATH": ""}, "PyCUDA is not installed"),
        ({"LD_LIBRARY_PATH": ""}, "no NVIDIA driver"),
        ({"STANDIN_DEVICES": "0"}, "no GPU found by the driver"),
        ({"STANDIN_VERSION": "11080"}, "(CUDA 11.8) is too old"),
    ],
)
def test_doctor_tells_the_causes_apart_and_diff_goes_on(
    tmp_path, standin, unscripted, change, words
):
    if words == "no NVIDIA driver":  # an empty file hides a real driver too
        (tmp_path / "libcuda.so.1").touch()
        change = {"LD_LIBRARY_PATH": str(tmp_path)}
    if words.startswith("PyCUDA"):  # and this hides an installed PyCUDA
        (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pycuda'] = None")
        change = {"PYTHONPATH": str(tmp_path)}
    probes = cli_json("doctor", env=standin | change)["probes"]
    (problem,) = [probe for probe in probes if not probe["ok"]]
    assert words in problem["detail"]
    flags = "--search", 0, "--no-estimate"
    kernel = cli_json("diff", *unscripted, *flags, env=standin | change)["kernels"][0]
    assert (kernel["code"], kernel["speed"][0]["verdict"]) == ("semantic", "not_measured")


def test_an_absent_gpu_is_an_error(standin, unscripted):
    said = cli("diff", *unscripted, "--gpu", "2", env=standin, status=2).stderr
    assert "0 (Stand-in A), 1 (Stand-in B)" in said


def test_the_standin_rejects_what_a_driver_would(tmp_path, standin, unscripted):
    nvcc("-cubin", "-arch=sm_90", unscripted[0], "-o", tmp_path / "k.cubin")
    script = """
import os, pycuda.driver as cuda
def rejected(call):
    try: call()
    except cuda.Error: print("rejected", flush=True)
image = open("k.cubin", "rb").read()
cuda.init()
rejected(lambda: cuda.mem_alloc(4))
cuda.Device(int(os.environ["DEVICE"])).make_context()
memory = cuda.mem_alloc(4); address = int(memory); memory.free()
rejected(lambda: cuda.memcpy_htod(address, b"1234"))
def launch():
    module = cuda.module_from_buffer(image)
    module.get_function("k").prepare("P").prepared_call((1, 1), (1, 1, 1), 0)
rejected(launch)
os._exit(0)
"""
    for device, last in (("0", "arch == own"), ("1", "argument_bytes")):
        env = standin | {"DEVICE": device, "STANDIN_LOG": f"log{device}"}
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.stdout.split() == ["rejected"] * 3, done.stderr
        assert last in (tmp_path / f"log{device}").read_text().splitlines()[-1]
