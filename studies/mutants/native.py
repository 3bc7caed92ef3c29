"""Ground truth: the kernel's source, built by g++ and run on the host."""

import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.launch.dtypes import numpy_type
from ptxscope.launch.plan import Plan

# More inputs than `outputs` tries, and threads in both orders, so that races show.
RUNS = ((0, False), (0, True), (1, False), (2, True))
_FLAGS = ["-w", "-ffp-contract=off", "-fsanitize=address,bounds", "-fno-sanitize-recover=all"]
_SECONDS = 10


def run(source: Path, kernel: str, plans: Sequence[Plan]) -> list[Array] | None:
    """Every buffer after every run; None if it crashes, hangs or goes out of bounds."""
    program = source.with_suffix(".native")
    header = Path(__file__).with_name("native.h")
    text = f'#include "{header}"\n{source.read_text()}\nstatic void enter() {{ call({kernel}); }}\n'
    subprocess.run(
        ["g++", *_FLAGS, "-x", "c++", "-", "-o", program],
        input=text.encode(),
        check=True,
        capture_output=True,
    )
    jobs, buffers = b"", []
    for plan in plans:
        for seed, backwards in RUNS:
            sizes = len(plan.arguments), len(plan.buffers)
            jobs += struct.pack("<9I", *plan.grid, *plan.block, backwards, *sizes) + plan.arguments
            for (offset, _), buffer in zip(plan.pointers, plan.buffers, strict=True):
                jobs += struct.pack("<2I", offset, buffer.nbytes) + buffer.initial(seed).tobytes()
                buffers.append(buffer)
    try:
        settings = {"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"}
        done = subprocess.run(
            [program], input=jobs, capture_output=True, timeout=_SECONDS, env=settings
        )
    except subprocess.TimeoutExpired:
        return None
    finally:
        program.unlink()
    if done.returncode:
        return None
    parts = np.split(np.frombuffer(done.stdout, np.uint8), np.cumsum([b.nbytes for b in buffers]))
    return [part.view(numpy_type(b.dtype)) for part, b in zip(parts, buffers, strict=False)]


def agree(original: list[Array], mutant: list[Array] | None) -> bool:
    """Tighter than `outputs`, so that what its tolerance lets through counts against it."""
    return mutant is not None and all(
        np.allclose(
            a,
            b,
            rtol=1e-5,
            atol=1e-5 * np.nanmedian(np.abs(a)) * (a.dtype.kind == "f"),
            equal_nan=True,
        )
        for a, b in zip(original, mutant, strict=True)
    )
