"""Runs CUDA kernels' source on the host, built by g++ with AddressSanitizer."""

import re
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from ptxscope.launch.buffers import Array
from studies.mutants.trials import Trial

Rounding = Literal["nearest", "up", "down"]
ROUNDINGS: tuple[Rounding, ...] = ("nearest", "up", "down")
_FLAGS = [
    *("-w", "-ffp-contract=off", "-fwrapv", "-fno-sanitize-recover=all"),
    "-fsanitize=address,bounds,alignment",
    "--param=asan-stack=0",  # it cannot follow the threads' stacks; `bounds` checks local arrays
]


def build(sources: dict[str, tuple[str, str]], program: Path | None) -> set[str]:
    """One program, or none, of many kernels, each a name and a text. Gives those that compile."""
    lines = [f'#include "{Path(__file__).with_name("native.h")}"']
    for key, (kernel, text) in sources.items():
        entry = f'static Entry entry("{key}", [] {{ call({kernel}); }});'
        lines += [f'#line 1 "{key}"', f"namespace {key} {{", text, entry, "}"]
    output = ["-o", str(program)] if program else ["-fsyntax-only"]
    command = ["g++", *_FLAGS, "-x", "c++", "-", *output]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    if not done.returncode:
        return set(sources)
    broken = sources.keys() & set(re.findall(r"(?m)^(\w+):\d+:\d+: error", done.stderr))
    if not broken:
        raise RuntimeError(done.stderr)
    return build({key: sources[key] for key in sources if key not in broken}, program)


def run(
    program: Path, key: str, trials: Sequence[Trial], rounding: Rounding = "nearest"
) -> Iterator[list[Array] | None]:
    """Each trial's buffers afterwards; None where it crashes, hangs or goes out of bounds."""
    while trials:
        # The ordinary trials go alone, since most mutants are settled by them.
        group = [each for each in trials if each.is_harsh == trials[0].is_harsh]
        done = subprocess.run(
            [program, key],
            input=b"".join(_job(each, rounding) for each in group),
            capture_output=True,
            env={"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"},
        )
        offset = 0
        for trial in group:
            trials = trials[1:]
            arrays = [each for each in trial.args if isinstance(each, np.ndarray)]
            if len(done.stdout) <= offset + sum(each.nbytes for each in arrays):
                yield None
                break
            results = []
            for each in arrays:
                results.append(np.frombuffer(done.stdout, each.dtype, each.size, offset))
                offset += each.nbytes
            offset += 1  # the byte that ends a trial
            yield results


def _job(trial: Trial, rounding: Rounding) -> bytes:
    header = *trial.grid, *trial.block, trial.backwards, ROUNDINGS.index(rounding), len(trial.args)
    parts = [struct.pack("<9I", *header)]
    for each in trial.args:
        sizes = isinstance(each, np.ndarray), each.itemsize * trial.shifted, each.nbytes
        parts += [struct.pack("<3I", *sizes), each.tobytes()]
    return b"".join(parts)
