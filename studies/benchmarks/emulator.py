"""The CPU executor."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptxscope.emulator.runs import Budget
from ptxscope.inputs.build import Settings
from ptxscope.inputs.load import Input
from ptxscope.inputs.opening import Comparison
from ptxscope.inputs.targets import target_of
from ptxscope.launch import spec
from ptxscope.launch.buffers import Array
from ptxscope.launch.plan import bind
from ptxscope.options import Options
from ptxscope.outputs.execution import execute
from ptxscope.pipeline import jobs, on_cpu, subjects
from ptxscope.sweeps.corpus import SIDES, bundled, find_pairs
from studies.benchmarks.timers import Row, seconds

SIZE, TILE = 128, 16


def _in_numbas_simulator(a: Array, b: Array) -> Array:
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    from numba import cuda, float32

    globals()["cuda"] = cuda  # the simulator swaps this global for each thread's view

    def matmul(a: Array, b: Array, c: Array) -> None:
        device = globals()["cuda"]
        a_tile = device.shared.array((TILE, TILE), float32)
        b_tile = device.shared.array((TILE, TILE), float32)
        x = device.threadIdx.x
        y = device.threadIdx.y
        (column, row) = device.grid(2)
        total = 0.0
        for first in range(0, SIZE, TILE):
            a_tile[y, x], b_tile[y, x] = a[row, first + x], b[first + y, column]
            device.syncthreads()
            for k in range(TILE):
                total += a_tile[y, k] * b_tile[k, x]
            device.syncthreads()
        c[row, column] = total

    c = np.zeros_like(a)
    cuda.jit(matmul)[(SIZE // TILE,) * 2, (TILE, TILE)](a, b, c)
    return c


def matmul(_: Path) -> Iterator[Row]:
    folder = bundled() / "tiled_matmul_missing_barrier"
    (kernel,) = Input(folder / "correct.cu", Settings()).load("sm_80")
    path = folder / "launch.toml"
    plan = bind(spec.load(path)[0].old, target_of(kernel), dict.fromkeys("MNK", SIZE), path)
    done = execute(kernel, plan, 0, Budget())
    assert done.work is not None
    ours = seconds(lambda: execute(kernel, plan, 0, Budget()), 7)
    rate = f"{done.work.instructions / ours / 1e6:.0f} million thread-instructions a second"
    yield Row(
        f"CPU executor, {SIZE}x{SIZE} tiled matmul, every check on",
        f"{ours:.2f} s",
        "",
        rate,
        "≥ 50",
    )
    a, b, c = done.run.buffers.values()
    peer = seconds(lambda: np.testing.assert_allclose(_in_numbas_simulator(a, b), c, atol=1e-3))
    name = "The same, against Numba's CUDA simulator"
    yield Row(name, f"{ours:.2f} s", f"{peer:.1f} s", f"{peer / ours:.0f}x faster", "≥ 100x")


def corpus(_: Path) -> Iterator[Row]:
    def outputs_step(sides: Comparison) -> float:
        (subject,) = subjects.gather([sides], Options(arch=["sm_80"]), [])

        def step() -> None:
            assert subject.old and subject.new and subject.launch
            on_cpu.check(jobs.prepare(subject.old, subject.new, subject.calls), 0, Budget())

        return seconds(step)

    pairs = (
        [Input(pair.side(side), Settings()) for side in SIDES] for pair in find_pairs(bundled())
    )
    times = [outputs_step(Comparison(old, new)) for old, new in pairs]
    median = f"{statistics.median(times):.2f} s"
    yield Row(
        "The `outputs` step of a corpus pair, median",
        median,
        "",
        f"slowest {max(times):.2f} s",
        "< 0.5 s",
    )
