"""Edge cases and misuse, against what a real H100 answered with CUDA 13.0."""

import re
from pathlib import Path

import pytest

from ptxscope.host import command_runs
from ptxscope.options import Options
from tests.support import WHEELS

PROGRAMS = Path(__file__).with_name("cuda_programs")
EACH_PART = 'for part in $("$0"); do echo "[$part]"; "$0" $part; done'
# The manual names these as meant. A GPU stops at each of the faults, and we go on.
STRAY_ACCESSES = ("host-pointer", "misaligned", "null-store", "shared-overrun", "driver-launches")
CRASH = re.compile(r"-> (cudaErrorIllegalAddress|cudaErrorMisalignedAddress|700)$")
# The memory's clock and bus, the board's PCI numbers, and attributes newer than the recording.
UNKNOWN = re.compile(r"attribute (36|37|139|140|148|149) ")


def parts_of(text):
    pieces = re.split(r"^\[(.+)\]\n", text, flags=re.MULTILINE)
    return {
        name: [line for line in body.splitlines() if not UNKNOWN.match(line)]
        for name, body in zip(pieces[1::2], pieces[2::2], strict=True)
    }


RECORDED = parts_of((PROGRAMS / "answers-h100.txt").read_text())


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    build = f"{WHEELS}/bin/nvcc -arch=sm_90 {PROGRAMS}/answers.cu -lcuda -o $0"
    command = ["sh", "-c", f"{build} && {EACH_PART}", str(folder / "answers")]
    with (folder / "log").open("wb") as log:
        result = command_runs.run(
            command, Options.of({"device": "h100-sxm5"}), command_runs.Streams(stdout=log)
        )
    return parts_of((folder / "log").read_text()), result


@pytest.mark.parametrize("name", RECORDED)
def test_each_line_is_the_h100_s(ours, name):
    wanted = RECORDED[name]
    if name in STRAY_ACCESSES:
        wanted = [
            CRASH.sub(lambda m: "-> 0" if m[1] == "700" else "-> cudaSuccess", x) for x in wanted
        ]
    assert ours[0][name] == wanted


def test_what_stops_an_h100_is_a_fault(ours):
    faults = {(kernel.name, each.kind) for kernel in ours[1].kernels for each in kernel.faults}
    assert faults == {
        ("put", "out-of-bounds"),
        ("put", "misaligned"),
        ("shared_at", "out-of-bounds"),
        ("recurse", "out-of-bounds"),
        ("traps", "assert"),
    }
