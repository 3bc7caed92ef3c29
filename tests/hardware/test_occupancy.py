import random
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest

from ptxscope.hardware.architectures import MULTIPROCESSORS
from ptxscope.hardware.occupancy import occupancy
from ptxscope.sass.cubin import Cubin
from tests.support import WHEELS, cli_json

FACTORS = {
    "warps": 1,
    "block size": 1,
    "registers": 2,
    "shared memory": 4,
    "blocks": 8,
    "barriers": 16,
}


def test_against_cuda_occupancy_h(tmp_path):
    include, oracle = WHEELS / "include", tmp_path / "oracle"
    source = Path(__file__).with_name("oracle.cpp")
    runtime = [WHEELS / "lib/libcudart_static.a", "-ldl", "-lpthread", "-lrt"]
    subprocess.run(
        ["g++", "-std=c++17", f"-I{include}", f"-I{include}/cccl", source, *runtime, "-o", oracle],
        check=True,
    )
    known = (include / "cccl/cuda/__device/arch_traits.h").read_text()
    chance = random.Random(0)
    cases = [
        (
            capability,
            chance.randint(1, 1100),
            chance.randint(1, 255),
            int(2 ** chance.uniform(-1, 18)),
            chance.choice([0, 1, chance.randint(2, 16)]),
        )
        for capability in MULTIPROCESSORS
        if f"sm_{capability}>" in known
        for _ in range(400)
    ]
    lines = "\n".join(" ".join(map(str, case)) for case in cases)
    answers = subprocess.run([oracle], input=lines, capture_output=True, text=True, check=True)
    assert len(cases) > 4000
    limits = set()
    for (capability, *kernel), answer in zip(cases, answers.stdout.splitlines(), strict=True):
        blocks, factors, threads = map(int, answer.split())
        ours = occupancy(f"sm_{capability}", *kernel)
        assert ours.blocks == blocks, (capability, kernel)
        assert FACTORS[ours.limit] & factors
        assert ours.fraction == blocks * -(-kernel[0] // 32) * 32 / threads
        limits.add((capability, ours.limit))
    assert {(each, "barriers") for each, *_ in cases if each >= 90} <= limits


BARRIERS = """.version 8.0
.target sm_90
.address_size 64
.func wait() { bar.sync 4; ret; }
.visible .entry none() { ret; }
.visible .entry called() { call wait; ret; }
.visible .entry last() { bar.sync 15; ret; }
"""
CUDA_12_PTXAS = distribution("triton").locate_file("triton/backends/nvidia/bin/ptxas")


@pytest.mark.parametrize("ptxas", [WHEELS / "bin/ptxas", CUDA_12_PTXAS], ids=["13", "12"])
def test_barriers_are_read_from_either_release_of_cubin(tmp_path, ptxas):
    (tmp_path / "k.ptx").write_text(BARRIERS)
    subprocess.run([ptxas, "-arch=sm_90", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
    kernels = Cubin((tmp_path / "k.cubin").read_bytes(), "k.cubin").kernels
    assert {name: k.barriers for name, k in kernels.items()} == {"none": 0, "called": 5, "last": 16}


def test_sixteen_barriers_limit_what_is_reported(tmp_path):
    (tmp_path / "k.ptx").write_text(BARRIERS)
    flags = "--kernel", "last", "--block", "128", "--arch", "sm_90,sm_120"
    found = [each["metrics"] for each in cli_json("inspect", tmp_path / "k.ptx", *flags)["kernels"]]
    assert [each["occupancy_limit"] for each in found] == ["barriers"] * 2
    assert [each["occupancy"] for each in found] == pytest.approx([4 * 128 / 2048, 128 / 1536])
