"""The core alone, on many kinds of kernel: its rate, its growth, and the cost of noise."""

import ctypes
import dataclasses
import functools
import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import ptxscope
from ptxscope.emulator import checking, races
from ptxscope.emulator.device import Array
from ptxscope.emulator.lowering.emitter import LoweringMode
from ptxscope.emulator.runs import Launch, Schedule
from ptxscope.inputs.build import Kernel
from ptxscope.outputs import execution
from ptxscope.sweeps.corpus import bundled
from studies.benchmarks.timers import Row

CUDA = Path(__file__).with_name("assorted.cu")
ELEMENTS, BINS, FEW_BINS = 1 << 19, 1 << 16, 1000
NATIVE = """
extern "C" void scatter(const int* index, const float* x, float* y, int n) {
  for (int i = 0; i < n; ++i) y[index[i]] += x[i];
}
extern "C" void count(const int* index, int* y, int n) {
  for (int i = 0; i < n; ++i) ++y[index[i]];
}
"""
TRITON = """import triton
import triton.language as tl

@triton.jit
def silu(x, y, z, n, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    a = tl.load(x + at, at < n).to(tl.float32)
    tl.store(z + at, (a * tl.sigmoid(a)).to(tl.float16) * tl.load(y + at, at < n), at < n)

@triton.jit
def softmax(x, y, W: tl.constexpr):
    at = tl.program_id(0) * W + tl.arange(0, W)
    row = tl.load(x + at)
    w = tl.exp(row - tl.max(row))
    tl.store(y + at, w / tl.sum(w))

@triton.jit
def cumsum(x, y, W: tl.constexpr):
    at = tl.program_id(0) * W + tl.arange(0, W)
    tl.store(y + at, tl.cumsum(tl.load(x + at)))

@triton.jit
def sort(x, y, W: tl.constexpr):
    at = tl.program_id(0) * W + tl.arange(0, W)
    tl.store(y + at, tl.sort(tl.load(x + at)))

@triton.jit
def matmul(a, b, c, n, BLOCK: tl.constexpr, STEP: tl.constexpr, FP8: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, n, STEP):
        steps = first + tl.arange(0, STEP)
        if FP8:
            l = tl.load(a + rows * n + steps[None, :]).to(tl.float8e4nv, bitcast=True)
            r = tl.load(b + steps[:, None] + columns * n).to(tl.float8e4nv, bitcast=True)
        else:
            l, r = tl.load(a + rows * n + steps[None, :]), tl.load(b + steps[:, None] * n + columns)
        total = tl.dot(l, r, total)
    tl.store(c + rows * n + columns, total.to(tl.float16))

@triton.jit
def int4(a, b, c, n, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, n, STEP):
        steps = first + tl.arange(0, STEP)
        w = tl.load(b + (steps[:, None] // 8) * n + columns) >> (steps[:, None] % 8 * 4) & 15
        total = tl.dot(tl.load(a + rows * n + steps[None, :]), (w - 8).to(tl.float16), total)
    tl.store(c + rows * n + columns, total.to(tl.float16))

@triton.jit
def flash(q, k, v, o, n, D: tl.constexpr, B: tl.constexpr):
    rows = tl.program_id(0) * B + tl.arange(0, B)
    d = tl.arange(0, D)
    qs = tl.load(q + rows[:, None] * D + d[None, :])
    m = tl.full((B,), -1e30, tl.float32)
    l = tl.zeros((B,), tl.float32)
    acc = tl.zeros((B, D), tl.float32)
    for first in range(0, n, B):
        cols = first + tl.arange(0, B)
        s = tl.dot(qs, tl.load(k + cols[None, :] * D + d[:, None])) * 0.125
        mm = tl.maximum(m, tl.max(s, 1))
        p = tl.exp(s - mm[:, None])
        c = tl.exp(m - mm)
        l = l * c + tl.sum(p, 1)
        values = tl.load(v + cols[:, None] * D + d[None, :])
        acc = tl.dot(p.to(tl.float16), values, acc * c[:, None])
        m = mm
    tl.store(o + rows[:, None] * D + d[None, :], (acc / l[:, None]).to(tl.float16))
"""


class Call(NamedTuple):
    source: Path
    kernel: str
    grid: int | tuple[int, int]
    block: int | tuple[int, int]
    args: Sequence[Any]
    arch: str = "sm_80"


def _calls(triton: Path, scale: int) -> dict[str, Callable[[], Call]]:
    """The work, and the data, grow with `scale`."""
    random, n, rows = np.random.default_rng(0), scale * ELEMENTS, scale * 256

    def floats(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32)

    def halves(*shape: int) -> Array:
        return floats(*shape).astype(np.float16)

    def below(limit: int, size: int, dtype: type[np.integer[Any]] = np.int32) -> Array:
        return random.integers(0, limit, size, dtype)

    def product(arch: str, is_fp8: bool = False) -> Call:
        a, b = (below(0x48, rows * 256, np.uint8) if is_fp8 else halves(rows, 256) for _ in "ab")
        args = [a, b, halves(rows, 256), 256, 128, 64, is_fp8]
        return Call(triton, "matmul", (2 * scale, 2), 128, args, arch)

    def by_rows(kernel: str, size: int, width: int) -> Call:
        return Call(triton, kernel, size // width, 128, [floats(size), floats(size), width])

    def attention(make: Callable[..., Array], keys: int, depth: int) -> list[Any]:
        return [*(make(size, depth) for size in (rows, keys, keys, rows)), keys, depth]

    def tiled() -> Call:
        source, side = bundled() / "tiled_matmul_missing_barrier" / "correct.cu", 128
        args = [floats(scale * side, side) for _ in "abc"]
        return Call(
            source, "tiled_matmul", (8, 8 * scale), (16, 16), [*args, scale * side, side, side]
        )

    def on_each(kernel: str, *buffers: Array) -> Call:
        return Call(CUDA, kernel, n // 256, 256, [*buffers, n])

    def int4_vector() -> Call:
        weights = below(1 << 32, 2 * rows * 512, np.uint32)
        return Call(
            CUDA, "int4_gemv", rows // 2, 128, [weights, halves(4096), floats(2 * rows), 4096]
        )

    def int4_product() -> Call:
        args = [halves(rows, 256), below(1 << 31, 32 * 256), halves(rows, 256), 256, 64, 64]
        return Call(triton, "int4", (4 * scale, 4), 128, args)

    return {
        "tiled matmul": tiled,
        "scatter": lambda: on_each("scatter", below(BINS, n), floats(n), floats(BINS)),
        "count": lambda: on_each("count", below(FEW_BINS, n), below(1, FEW_BINS)),
        "gather": lambda: on_each("gather", below(n, n), floats(n), floats(n)),
        "scan": lambda: Call(CUDA, "scan", n // 256, 256, [floats(n), floats(n)]),
        "bitonic sort": lambda: Call(CUDA, "bitonic", 32 * scale, 512, [floats(n), floats(n)]),
        "int4 by a vector": int4_vector,
        "attention": lambda: Call(CUDA, "attention", 2 * scale, 128, attention(floats, 128, 32)),
        "Triton's SiLU": lambda: Call(
            triton, "silu", n // 1024, 128, [halves(n), halves(n), halves(n), n, 1024]
        ),
        "Triton's softmax": lambda: by_rows("softmax", n, 1024),
        "Triton's cumsum": lambda: by_rows("cumsum", n, 1024),
        "Triton's sort": lambda: by_rows("sort", n // 16, 512),
        "f16 `mma`": lambda: product("sm_80"),
        "FP8 `wgmma`": lambda: product("sm_90", is_fp8=True),
        "int4 `mma`": int4_product,
        "flash attention": lambda: Call(
            triton, "flash", 4 * scale, 128, [*attention(halves, 512, 64), 64], "sm_90"
        ),
    }


def _launched(call: Call) -> tuple[Launch, Kernel, int]:
    """What `ptxscope.execute` runs, so that its compiling is not timed; and its instructions."""
    with (
        mock.patch.object(checking, "check", wraps=checking.check) as check,
        mock.patch.object(execution, "lowered", wraps=execution.lowered) as lowered,
    ):
        outcome = ptxscope.execute(*call[:-1], arch=call.arch)
    assert not outcome.faults
    return check.call_args.args[0], lowered.call_args.args[0], outcome.counts.instructions


def _least(
    works: Sequence[Callable[[], object]], clock: Callable[[], float] = time.process_time
) -> list[float]:
    """They take turns, so that a busy spell falls on all of them."""
    least = [math.inf] * len(works)
    for _ in range(7):
        for n, work in enumerate(works):
            start = clock()
            work()
            least[n] = min(least[n], clock() - start)
    return least


def _checking(launch: Launch, schedule: Schedule | None = None) -> Callable[[], None]:
    def work() -> None:
        assert checking.check(launch, schedule).is_complete

    return work


def _row(name: str, ours: float, peer: float, result: str, target: str) -> Row:
    times = f"{ours * 1e3:.1f} ms", f"{peer * 1e3:.1f} ms"
    return Row(name, *times, f"{ours / peer:.2f}x{result}", target)


def atomics(scratch: Path) -> Iterator[Row]:
    """A launch with atomics is run twice, the second time in reverse."""
    (scratch / "native.cpp").write_text(NATIVE)
    subprocess.run(
        ["g++", "-O2", "-shared", "-fPIC", "native.cpp", "-o", "native.so"], cwd=scratch, check=True
    )
    native = ctypes.CDLL(str(scratch / "native.so"))
    for name, words in (("scatter", f"floats into {BINS:,}"), ("count", f"ones into {FEW_BINS:,}")):
        call = _calls(scratch, 4)[name]()
        copies = [each.copy() for each in call.args[:-1]]
        on_host = functools.partial(native[name], *(e.ctypes for e in copies), call.args[-1])
        launch, _, instructions = _launched(call)
        on_host()
        assert np.array_equal(call.args[-2], copies[-1])
        ours, peer = _least([_checking(launch), on_host])
        rate = f"; {instructions / ours / 1e6:,.0f} million thread-instructions a second"
        title = f"Emulator, atomic sums of {words} places, against g++ -O2"
        yield _row(title, ours, peer, rate, "700 million")

    call, cores = _calls(scratch, 4)["scatter"](), len(os.sched_getaffinity(0))
    launch, sums, endings = _launched(call)[0], call.args[-2], set()

    def run_on(workers: int) -> None:
        sums[:] = 0
        _checking(dataclasses.replace(launch, workers=workers))()
        endings.add(sums.tobytes())

    works = [functools.partial(run_on, workers) for workers in (cores, 1)]
    many, one = _least(works, time.perf_counter)
    spent, alone = _least(works)
    assert len(endings) == 1
    title = f"The sums of floats on {cores} cores, against one, by the clock"
    yield _row(title, many, one, f"; the same bits, for {spent / alone:.2f}x the CPU time", "< 1x")


def _summary(title: str, times: dict[str, list[float]], target: str) -> Row:
    ratios = {name: ours / peer for name, (ours, peer) in times.items()}
    worst = max(ratios, key=ratios.__getitem__)
    median = f", for {worst}; median {statistics.median(ratios.values()):.2f}x"
    ours, peer = times[worst]
    return _row(f"{title}, the worst of {len(times)} kernels", ours, peer, median, target)


def assorted(scratch: Path) -> Iterator[Row]:
    (triton := scratch / "assorted.py").write_text(TRITON)
    larger, growth, rounding = _calls(triton, 10), {}, {}
    for name, make in _calls(triton, 1).items():
        launch, kernel, _ = _launched(make())
        noisy = execution.lowered(kernel, LoweringMode(is_noisy=True))
        has_atomics = any(op.name.startswith("atom.") for op in noisy.program.ops)
        at_random = dataclasses.replace(launch, kernel=noisy, noise_seed=1)
        plain, rounded, tenfold = _least(
            [
                _checking(launch),
                _checking(at_random, races.FORGIVING[0] if has_atomics else races.FORWARD),
                _checking(_launched(larger[name]())[0]),
            ]
        )
        growth[name], rounding[name] = [tenfold, plain], [rounded, plain]
    yield _summary("Emulator, ten times the work", growth, "≤ 11x")
    yield _summary("A run under random rounding, against a plain one", rounding, "≤ 1.5x")
