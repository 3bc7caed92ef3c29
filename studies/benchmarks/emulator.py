"""The emulator, on one core and with every check on. Times are the processor's, not the clock's."""

import ctypes
import functools
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import ptxscope
from ptxscope.compare import verdict
from ptxscope.emulator.runs import Budget
from ptxscope.gpu.discovery import Survey
from ptxscope.inputs.arguments import Comparison
from ptxscope.inputs.build import BuildSettings, Kernel
from ptxscope.inputs.load import Input
from ptxscope.inputs.targets import target_of
from ptxscope.launch import spec
from ptxscope.launch.buffers import Array
from ptxscope.launch.expressions import Shape
from ptxscope.launch.plan import bind
from ptxscope.options import Options
from ptxscope.outputs.examination import examine
from ptxscope.outputs.execution import EmulatedRun, execute
from ptxscope.outputs.jobs import Job, prepare
from ptxscope.results import Outputs
from ptxscope.review import subjects
from ptxscope.sweeps.corpus import SIDES, bundled, find_pairs
from studies.benchmarks.programs import TORCH_PYTHON
from studies.benchmarks.timers import PTXSCOPE, Row, ratio, run

SIZE, TILE = 128, 16
DEPTH, TRIPS = 4096, 1_000_000
ROWS, COLUMNS = 512, 1024
LOOPS = """
__global__ void one_warp(unsigned* y, int n) {
  unsigned h = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < n; ++i) h = h * 31 + (h >> 7) + i;
  y[threadIdx.x] = h;
}
__global__ void strided(float* x, long long stride) { x[blockIdx.x * stride + threadIdx.x] += 1; }
"""
NATIVE = """
extern "C" void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  for (int row = 0; row < m; ++row)
    for (int column = 0; column < n; ++column) {
      float sum = 0;
      for (int step = 0; step < k; ++step) sum += a[row * k + step] * b[step * n + column];
      c[row * n + column] = sum;
    }
}
extern "C" void one_warp(unsigned* y, int n) {
  for (unsigned thread = 0; thread < 32; ++thread) {
    unsigned h = thread;
    for (int i = 0; i < n; ++i) h = h * 31 + (h >> 7) + i;
    y[thread] = h;
  }
}
"""
SOFTMAX = f"""import triton
import triton.language as tl

@triton.jit
def softmax(x, y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights))

if __name__ == "__main__":
    import time, torch
    x = torch.randn({ROWS}, {COLUMNS})
    softmax[(1,)](x, torch.empty_like(x), {COLUMNS})
    start = time.process_time()
    softmax[({ROWS},)](x, y := torch.empty_like(x), {COLUMNS})
    print(time.process_time() - start)
    assert torch.allclose(y, x.softmax(1))
"""
SIDE, BLOCK, STEP = 512, 128, 64
MATMUL = f"""import triton
import triton.language as tl

@triton.jit
def matmul(a, b, c, n, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, n, STEP):
        steps = first + tl.arange(0, STEP)
        left, right = a + rows * n + steps[None, :], b + steps[:, None] * n + columns
        total = tl.dot(tl.load(left), tl.load(right), total)
    tl.store(c + rows * n + columns, total.to(tl.float16))

if __name__ == "__main__":
    import time, torch
    a, b, c = torch.randn(3, {SIDE}, {SIDE}).half()
    times = []
    for _ in range(4):
        start = time.process_time()
        matmul[({SIDE // BLOCK},) * 2](a, b, c, {SIDE}, {BLOCK}, {STEP})
        times.append(time.process_time() - start)
    print(min(times))
    assert torch.allclose(c.float(), a.float() @ b.float(), atol=0.1)
"""


def _cpu_seconds(work: Callable[[], object], repeats: int = 7) -> float:
    def once() -> float:
        start = time.thread_time()
        work()
        return time.thread_time() - start

    return min(once() for _ in range(repeats))


def _timed(kernel: Kernel, launch: spec.LaunchSpec, shape: Shape) -> tuple[float, EmulatedRun]:
    plan = bind(launch, target_of(kernel), shape, Path("the benchmark"))
    done = execute(kernel, plan, 0, Budget())
    return _cpu_seconds(lambda: execute(kernel, plan, 0, Budget())), done


def _matmul(rows: int, columns: int, depth: int) -> tuple[float, EmulatedRun]:
    folder = bundled() / "tiled_matmul_missing_barrier"
    (kernel,) = Input(folder / "correct.cu", BuildSettings()).load("sm_80")
    launch = spec.load(folder / "launch.toml")[0].old
    return _timed(kernel, launch, {"M": rows, "N": columns, "K": depth})


def _rate(taken: float, done: EmulatedRun) -> str:
    assert done.work
    return f"{done.work.instructions / taken / 1e6:,.0f} million thread-instructions a second"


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


def _interpreted(path: Path, source: str) -> float:
    """With one thread for NumPy's products, whose idle threads would spin and count as work."""
    path.write_text(source)
    settings = {"TRITON_INTERPRET": "1", "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output([TORCH_PYTHON, path], env=os.environ | settings))


def _hopper_matmul(scratch: Path) -> Row:
    peer = _interpreted(path := scratch / "matmul.py", MATMUL)
    random = np.random.default_rng(0)
    a, b, c = (random.standard_normal((SIDE, SIDE)).astype(np.float16) for _ in range(3))
    args, grid = [a, b, c, SIDE, BLOCK, STEP], (SIDE // BLOCK,) * 2
    work = functools.partial(ptxscope.execute, path, "matmul", grid, 128, args, arch="sm_90")
    assert not work().faults
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=0.1)
    ours = _cpu_seconds(work, 4)
    name = f"ptxscope.execute, a Triton f16 matmul of {SIDE}³ on sm_90, against TRITON_INTERPRET=1"
    return Row(name, f"{ours:.3f} s", f"{peer:.3f} s", f"{ours / peer:.2f}x the time", "≤ 1x")


def peers(scratch: Path) -> Iterator[Row]:
    ours, done = _matmul(SIZE, SIZE, SIZE)
    a, b, c = done.run.buffers.values()
    start = time.process_time()
    np.testing.assert_allclose(_in_numbas_simulator(a, b), c, atol=1e-3)
    peer = time.process_time() - start
    name = f"Emulator, {SIZE}x{SIZE} tiled matmul, against Numba's CUDA simulator"
    yield Row(name, f"{ours:.3f} s", f"{peer:.1f} s", f"{peer / ours:,.0f}x faster", "≥ 100x")

    peer = _interpreted(path := scratch / "softmax.py", SOFTMAX)
    x = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    args = [x, np.empty_like(x), COLUMNS]
    ours = _cpu_seconds(lambda: ptxscope.execute(path, "softmax", ROWS, 128, args), 3)
    name = f"ptxscope.execute, a Triton softmax of {ROWS}x{COLUMNS}, against TRITON_INTERPRET=1"
    yield Row(name, f"{ours:.3f} s", f"{peer:.2f} s", f"{peer / ours:.1f}x faster", "≥ 1x")
    yield _hopper_matmul(scratch)


def limits(scratch: Path) -> Iterator[Row]:
    """The same loops compiled for the host, with no checks, are as fast as an emulator could be."""
    (scratch / "native.cpp").write_text(NATIVE)
    subprocess.run(
        ["g++", "-O2", "-shared", "-fPIC", "native.cpp", "-o", "native.so"], cwd=scratch, check=True
    )
    native = ctypes.CDLL(str(scratch / "native.so"))

    def row(name: str, ours: float, done: EmulatedRun, peer: float, target: str = "") -> Row:
        result = f"{ours / peer:.1f}x; {_rate(ours, done)}"
        return Row(
            f"Emulator, {name}, against g++ -O2",
            f"{ours * 1e3:.1f} ms",
            f"{peer * 1e3:.1f} ms",
            result,
            target,
        )

    for name, sizes, target in (
        ("that matmul", (SIZE,) * 3, "1,500 million"),
        (f"one block of it, {DEPTH:,} deep", (TILE, TILE, DEPTH), "1,000 million"),
    ):
        ours, done = _matmul(*sizes)
        a, b, c = done.run.buffers.values()
        expected = np.empty_like(c)
        peer = _cpu_seconds(
            functools.partial(native.matmul, a.ctypes, b.ctypes, expected.ctypes, *sizes)
        )
        np.testing.assert_allclose(c, expected, atol=1e-3)
        yield row(name, ours, done, peer, target)

    (scratch / "loops.cu").write_text(LOOPS)
    (kernel,) = Input(scratch / "loops.cu", BuildSettings(), "one_warp").load("sm_80")
    args = [
        spec.Argument(name="y", dtype="uint32", shape=32, output=True),
        spec.Argument(dtype="int32", value=TRIPS),
    ]
    ours, done = _timed(kernel, spec.LaunchSpec(grid=1, block=32, args=args), {})
    expected = np.empty(32, np.uint32)
    peer = _cpu_seconds(lambda: native.one_warp(expected.ctypes, TRIPS))
    assert np.array_equal(done.run.buffers["y"], expected)
    yield row("a loop in one warp", ours, done, peer)


def growth(scratch: Path) -> Iterator[Row]:
    few, many = (_matmul(rows, SIZE, SIZE)[0] for rows in (SIZE, 10 * SIZE))
    yield ratio("Emulator, ten times the threads", many, few, "≤ 11x")
    (source := scratch / "loops.cu").write_text(LOOPS)
    (scratch / "launch.toml").write_text(
        'kernel = "strided"\ngrid = 3\nblock = 256\n'
        'args = [{ dtype = "float32", shape = 2_500_000_000 }, '
        '{ dtype = "int64", value = 1_249_999_000 }]'
    )
    peak = run(
        *PTXSCOPE, "diff", source, source, "--cpu", "--kernel", "strided", "--fail-on", "outputs"
    )
    yield Row(
        "A diff of three blocks over a 10 GB tensor, peak memory", f"{peak} MB", "", "", "< 300 MB"
    )


def _processor_time(job: Job, options: Options) -> tuple[float, Outputs]:
    """With that of any compiler that it ran."""
    start = sum(os.times()[:4])
    examined = examine({job: "source"}, Survey(None, [], "only the CPU is timed"), options)
    return sum(os.times()[:4]) - start, examined[job].outputs


def _steps_of(sides: Comparison) -> tuple[float, float | None]:
    """The time for the listed inputs; and for the search, if they agree and the code changed."""
    options = Options(arch=["sm_80"])
    (subject,) = subjects.gather([sides], options, [])
    assert subject.old and subject.new
    job = prepare(subject.old, subject.new, subject.calls)
    listed, outputs = _processor_time(job, options.replace(search=0))
    if outputs.verdict in ("differ", "fault") or verdict.same_bytes(subject.old, subject.new):
        return listed, None
    again, _ = _processor_time(job, options.replace(search=0))  # now that it is lowered
    return listed, _processor_time(job, options)[0] - again


def corpus(_: Path) -> Iterator[Row]:
    pairs = (
        [Input(pair.side(side), BuildSettings()) for side in SIDES]
        for pair in list(find_pairs(bundled()))[::3]
        if not (pair.about().arch or pair.about().run)
    )
    times = [_steps_of(Comparison(old, new)) for old, new in pairs]
    listed = [each for each, _ in times]
    searched = [each for _, each in times if each is not None]
    for name, own, target in (
        (f"The listed inputs of {len(listed)} corpus pairs, median", listed, "< 0.5 s"),
        (f"The search, on the {len(searched)} that it runs for, median", searched, "≤ 1 s"),
    ):
        yield Row(name, f"{statistics.median(own):.2f} s", "", f"slowest {max(own):.2f} s", target)
