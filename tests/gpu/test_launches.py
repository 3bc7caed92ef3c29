"""Which GPU a cubin goes to and how it is launched there, against the stand-in driver."""

import subprocess
from itertools import pairwise

import numpy as np
import pytest

from ptxscope.gpu import requirements
from ptxscope.hardware.architectures import closest
from ptxscope.inputs.build import Build
from ptxscope.inputs.sources import Sources
from ptxscope.ptx.parser import parse_ptx
from ptxscope.sass.cubin import Cubin
from scripts.build_pycuda import header_wheels
from tests.hardware.test_occupancy import CUDA_12_PTXAS
from tests.support import cli_json, nvcc, write_pair

SOURCE = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__device__ char script[] = "STANDIN us=«10¦11» fill=1";
__constant__ float gain;
#define KERNEL extern "C" __global__ void
KERNEL plain(float* y) { y[cg::this_grid().thread_rank()] = «1¦2»; }
KERNEL asked(float* y) { y[0] = «1¦2»; }
KERNEL syncs(float* y) { y[0] = «1¦2» * gain; cg::this_grid().sync(); y[1] = y[2]; }
#if __CUDA_ARCH__ >= 900
KERNEL syncs_cluster(float* y) { y[0] = «1¦2»; cg::this_cluster().sync(); y[1] = y[2]; }
KERNEL ranked(float* y) { y[cg::this_cluster().block_rank()] = «1¦2»; }
KERNEL unsized(float* y) { y[cg::this_cluster().block_rank()] = «1¦2»; }
KERNEL __cluster_dims__() explicit_cluster(float* y) { y[0] = «1¦2»; }
KERNEL __cluster_dims__(16) compiled_in(float* y) { y[cg::this_cluster().block_rank()] = «1¦2»; }
#endif
"""
LAUNCH = """
grid = ["n", 2]
block = [32]
shared_bytes = 60000
args = [{ name = "y", dtype = "float32", shape = [64], output = true }]
check = [{ n = 16 }]
"""
TIMED = "time = [{ n = 16 }]\n"
PTX = """.version 8.0
.target sm_80
.address_size 64
.visible .global .b8 script[] = {SCRIPT, 0};
.visible .entry k(.param .u64 y) {
  .reg .u64 %y; ld.param.u64 %y, [y]; st.global.u32 [%y], «1¦2»; ret;
}
""".replace("SCRIPT", ", ".join(map(str, b"STANDIN us=10 fill=1")))


def diff(folder, standin, paths, launch, *flags, **settings):
    """The kernels of the result, and the driver's log as rows of words."""
    (folder / "run.toml").write_text(launch)
    env = standin | settings | {"STANDIN_LOG": str(folder / "log")}
    (folder / "log").write_text("")
    flags = "--search", 0, "--no-estimate", *flags
    kernels = cli_json("diff", *paths, "--launch", folder / "run.toml", *flags, env=env)["kernels"]
    rows = [line.split()[2:] for line in (folder / "log").read_text().splitlines()]
    assert not [row for row in rows if row[0] == "REJECTED"]
    return kernels, rows


def diff_each(folder, standin, paths, launches):
    """One run on the second GPU, with a launch for each kernel. Its results are by name."""
    text = "".join(f'[[kernels]]\nkernel = "{name}"\n{each}\n' for name, each in launches.items())
    chosen = (word for name in launches for word in ("--kernel", name))
    kernels, rows = diff(folder, standin, paths, text, "--gpu", "1", *chosen)
    return {each["name"]: each for each in kernels}, rows


def launches(rows, name):
    """Each way in which it was launched: (cooperative, cluster), or None for a plain launch."""
    return {
        tuple(before[2:4]) if before[0] == "extended" else None
        for before, row in pairwise(rows)
        if row[:2] == ["launch", name]
    }


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("sources"), SOURCE)


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    """For sm_80, from CUDA 12's assembler."""
    paths = write_pair(tmp_path_factory.mktemp("cubins"), PTX, suffix=".ptx")
    for path in paths:
        command = [CUDA_12_PTXAS, "-arch=sm_80", path, "-o", path.with_suffix(".cubin")]
        subprocess.run(command, check=True)
        path.unlink()
    return [path.with_suffix(".cubin") for path in paths]


@pytest.mark.parametrize(
    ("gpu", "build"),
    [
        ("sm_80", "sm_80"),
        ("sm_89", "sm_86"),
        ("sm_90", "sm_90a"),
        ("sm_103", "sm_100f"),
        ("sm_75", None),
        ("sm_110", None),
        ("sm_121", None),
    ],
)
def test_the_closest_build(gpu, build):
    assert closest(["sm_80", "sm_86", "sm_90", "sm_90a", "sm_100f", "sm_120a"], gpu) == build


def test_an_old_binary_is_timed_on_a_later_gpu_with_an_old_driver(tmp_path, standin, cubins):
    settings = {
        "STANDIN_CAPABILITY_0": "86",
        "STANDIN_VERSION": "12020",
        "CUDA_DISABLE_PTX_JIT": "1",
    }
    (kernel,), _ = diff(tmp_path, standin, cubins, LAUNCH + TIMED, **settings)
    (speed,) = kernel["speed"]
    assert (kernel["arch"], kernel["outputs"]["device"]) == ("sm_80", "Stand-in A")
    assert (speed["verdict"], speed["driver"]) == ("unchanged", "CUDA 12.2")


def test_a_binary_too_new_for_the_driver_is_not_blamed_on_nvcc(tmp_path, standin):
    paths = write_pair(tmp_path, PTX, suffix=".ptx")
    for path in paths:
        nvcc("-cubin", "-arch=sm_80", path, "-o", path.with_suffix(".cubin"))
    binaries = [path.with_suffix(".cubin") for path in paths]
    (kernel,), rows = diff(tmp_path, standin, binaries, LAUNCH + TIMED, STANDIN_VERSION="12020")
    assert "a CUDA 12 ptxas" in kernel["speed"][0]["reason"] and not launches(rows, "k")


def test_each_gpu_takes_its_closest_build(tmp_path, standin):
    paths = write_pair(tmp_path, PTX, suffix=".ptx")
    flags = "--arch", "sm_80,sm_86,sm_89"
    gpus = {"STANDIN_CAPABILITY_0": "80", "STANDIN_CAPABILITY_1": "86"}
    kernels, _ = diff(tmp_path, standin, paths, LAUNCH + TIMED, *flags, **gpus)
    timed_on = [[speed["gpu"] for speed in kernel["speed"]] for kernel in kernels]
    assert timed_on == [["Stand-in A"], ["Stand-in B"], [None]]
    assert "no GPU here runs sm_89 code" in kernels[2]["speed"][0]["reason"]


def test_a_block_whose_hold_timed_out_is_not_counted(tmp_path, standin, cubins):
    (kernel,), rows = diff(tmp_path, standin, cubins, LAUNCH + TIMED, STANDIN_STALL="5")
    (speed,) = kernel["speed"]
    assert rows.count(["stall"]) > 40 and speed["verdict"] == "unchanged"
    for side in ("old", "new"):
        assert np.shape(speed[side]["samples_us"]) == (speed["rounds"], 2, 16)
        assert np.max(speed[side]["samples_us"]) < 11

    (kernel,), _ = diff(tmp_path, standin, cubins, LAUNCH + TIMED, STANDIN_STALL="1")
    (speed,) = kernel["speed"]
    assert speed["verdict"] == "not_measured" and "less busy machine" in speed["reason"]


def test_grid_sync_is_launched_cooperatively(tmp_path, standin, sources):
    launch = LAUNCH + "time = [{ n = 16 }, { n = 9999 }]\n"
    launch += 'globals = { gain = { dtype = "float32", value = 2 } }'
    (kernel,), rows = diff(tmp_path, standin, sources, launch, "--gpu", "1", "--kernel", "syncs")
    fits, too_large = kernel["speed"]
    assert launches(rows, "syncs") == {("1", "0,0,0")} and ["global", "gain"] in rows
    assert (kernel["outputs"]["inputs"]["Stand-in B"], fits["verdict"]) == (1, "slower")
    assert too_large["verdict"] == "not_measured" and "fit on this GPU" in too_large["reason"]
    # Only the first run of each side, for its outputs, is off the timer's stream.
    on_stream = [row[4] for row in rows if row[0] == "extended"]
    assert on_stream.count("0") == 4 < on_stream.count("1")


KINDS = [
    ("plain", "", None),
    ("asked", "cooperative = true", ("1", "0,0,0")),
]


@pytest.fixture(scope="module")
def kinds(tmp_path_factory, standin, sources):
    each = {name: LAUNCH + key for name, key, _ in KINDS} | {"unsized": LAUNCH + TIMED}
    return diff_each(tmp_path_factory.mktemp("kinds"), standin, sources, each)


@pytest.mark.parametrize(("name", "how"), [(name, how) for name, _, how in KINDS])
def test_the_kind_of_launch(kinds, name, how):
    kernels, rows = kinds
    assert launches(rows, name) == {how} and kernels[name]["outputs"]["inputs"]["Stand-in B"] == 1


def test_a_cluster_of_unknown_size_is_not_run(kinds):
    kernel, rows = kinds[0]["unsized"], kinds[1]
    outputs, (speed,) = kernel["outputs"], kernel["speed"]
    assert "Stand-in B" not in outputs["inputs"] and speed["verdict"] == "not_measured"
    assert "`cluster = [2]`" in speed["reason"]
    assert not launches(rows, "unsized")


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_needs_are_read_from_ptx_and_from_sass(tmp_path, sources, arch):
    keep = "--keep", "--keep-dir", tmp_path
    nvcc("-cubin", f"-arch={arch}", *keep, sources[0], "-o", tmp_path / "k")
    cubin = Cubin((tmp_path / "k").read_bytes(), "k")
    for module in (parse_ptx((tmp_path / "old.ptx").read_text()), None):
        build = Build(
            sources[0], arch, "nvcc", cubin, module, Sources(), expected=set(cubin.kernels)
        )
        clustered = {
            "syncs_cluster",
            "explicit_cluster",
            *(["ranked", "unsized"] if module else []),
        }
        assert {k.symbol for k in build.kernels if requirements.syncs_grid(k)} == {"syncs"}
        found = {k.symbol for k in build.kernels if requirements.takes_cluster_size(k)}
        assert found == (set() if arch == "sm_75" else clustered)


def test_pycuda_is_built_on_headers_no_newer_than_the_driver():
    assert header_wheels((12, 2)) == [
        "nvidia-cuda-runtime-cu12<12.3",
        "nvidia-cuda-profiler-api-cu12<12.3",
    ]
    assert header_wheels((13, 0)) == ["nvidia-cuda-runtime<13.1", "nvidia-cuda-profiler-api<13.1"]


OBJECTS = """
#include <cuda.h>
__device__ char script[] = "STANDIN us=10 fill=1";
#define KERNEL extern "C" __global__ void
__device__ void prefetch(const CUtensorMap* map) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {0, 0}];" ::"l"(map));
}
KERNEL by_value(float* y, const __grid_constant__ CUtensorMap x) { prefetch(&x); y[0] = «1¦2»; }
KERNEL by_pointer(float* y, const CUtensorMap* x) { prefetch(x); y[0] = «1¦2»; }
KERNEL undescribed(float* y, const CUtensorMap* x) { prefetch(x); y[0] = «1¦2»; }
KERNEL fetches(float* y, cudaTextureObject_t x) { y[0] = «1¦2» * tex2D<float>(x, 0, 0); }
KERNEL paints(cudaSurfaceObject_t x) { surf1Dwrite(1, x, 0); }
"""
OUTPUT = '{ name = "y", dtype = "float32", shape = [1], output = true }'
IMAGE = 'name = "x", dtype = "float16", shape = [8, 64]'
MAP = IMAGE + ', tensor_map = { box = [4, 32], swizzle = 64, padding = "nan" }'


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("objects"), OBJECTS)


@pytest.fixture(scope="module")
def with_objects(tmp_path_factory, standin, objects):
    """Gives one kernel's `outputs` and `speed`, and the log of them all."""
    arguments = {
        "by_value": MAP,
        "by_pointer": MAP,
        "fetches": IMAGE + ", texture = true",
        "undescribed": 'dtype = "uint64", value = 0',
    }
    each = {
        name: f"grid = 1\nblock = 1\nargs = [{OUTPUT}, {{ {argument} }}]"
        for name, argument in arguments.items()
    }
    kernels, rows = diff_each(tmp_path_factory.mktemp("run"), standin, objects, each)
    return lambda name: (kernels[name]["outputs"], kernels[name]["speed"][0], rows)


@pytest.mark.parametrize("name", ["by_value", "by_pointer"])
def test_the_driver_encodes_a_tensor_map(with_objects, name):
    outputs, speed, rows = with_objects(name)
    assert "Stand-in B" in outputs["inputs"] and speed["verdict"] == "unchanged", speed
    assert {" ".join(row) for row in rows if row[0] == "map"} == {"map 6 64,8 128 32,4 2 1"}
    # Each load encodes its map afresh, before its first launch.
    first = next(n for n, row in enumerate(rows) if row[:2] == ["launch", name])
    loaded = max(n for n in range(first) if rows[n][0] == "load")
    assert any(row[0] == "map" for row in rows[loaded:first])
    passed = {b"MAP" in bytes.fromhex(row[-1]) for row in rows if row[:2] == ["launch", name]}
    assert passed == {name == "by_value"}


@pytest.mark.parametrize(
    ("name", "words"), [("fetches", "only on the CPU"), ("undescribed", "give each a `tensor_map`")]
)
def test_the_emulator_s_objects_never_reach_a_gpu(with_objects, name, words):
    outputs, speed, rows = with_objects(name)
    assert outputs["device"] == "cpu" and not launches(rows, name)
    assert speed["verdict"] == "not_measured" and words in speed["reason"]


def test_objects_are_read_from_sass_too(tmp_path, objects):
    nvcc("-cubin", "-arch=sm_90", objects[0], "-o", tmp_path / "k")
    cubin = Cubin((tmp_path / "k").read_bytes(), "k")
    build = Build(objects[0], "sm_90", "nvcc", cubin, None, Sources(), expected=set(cubin.kernels))
    found = {each.symbol: requirements.objects_used(each) for each in build.kernels}
    maps = {name: {"tensor_map"} for name in ("by_value", "by_pointer", "undescribed")}
    assert found == maps | {"fetches": {"texture"}, "paints": {"surface"}}
