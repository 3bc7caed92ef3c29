"""How often the speed verdict errs on a real GPU, beside the paper's method.

    python -m studies.timing_errors                  # the stored trials
    python -m studies.timing_errors --record FILE    # on a GPU, first makes new ones

Each kernel is timed against itself, and against a copy that does enough more work to take about 2%
longer. In one condition another process uses the GPU all the while.
"""

import argparse
import contextlib
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ptxscope
from ptxscope.errors import PtxscopeError
from ptxscope.gpu import discovery
from ptxscope.support.files import write_atomically
from ptxscope.toolchain import tools
from studies.measured import STORED
from studies.tables import markdown_table

MARGIN_PCT = 1.0
THREADS = 256

CHAIN = """extern "C" __global__ void work(const float4* x, float4* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float v = x[i].x;
#pragma unroll 10
  for (int step = 0; step < WORK; ++step) v = v * 0.999f + 0.5f;
  y[i] = make_float4(v, v, v, v);
}"""
COPY = """extern "C" __global__ void work(const float4* x, float4* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < WORK) y[i] = x[i];
}"""
LAUNCH = """grid = [{blocks}]
block = [{threads}]
args = [
  {{ name = "x", dtype = "float32", shape = [{floats}], fill = 1 }},
  {{ name = "y", dtype = "float32", shape = [{floats}], output = true }},
]
check = [{{ trial = 0 }}]
time = [{trials}]
"""


class Condition(NamedTuple):
    source: str
    blocks: int
    work: int
    more_work: int
    max_time: float = 2
    is_shared: bool = False


_COPY = Condition(COPY, 8192, 2_000_000, 2_048_000)
CONDITIONS = {
    "short": Condition(CHAIN, 32, 3000, 3090),
    "copy": _COPY,
    "long": Condition(CHAIN, 32, 2_000_000, 2_040_000, max_time=0.5),  # so one sample a round
    "copy, GPU shared": _COPY._replace(is_shared=True),
}


def _launcher(cubin: Path, blocks: int) -> Callable[[], None]:
    """Runs the kernel on this process's own context."""
    import pycuda.autoinit  # noqa: F401
    import pycuda.driver as cuda

    function = cuda.module_from_buffer(cubin.read_bytes()).get_function("work").prepare("PP")
    x, y = (cuda.to_device(np.ones(4 * blocks * THREADS, np.float32)) for _ in range(2))
    return lambda: function.prepared_call((blocks, 1), (THREADS, 1, 1), int(x), int(y))


def _papers_median(launch: Callable[[], None]) -> float:
    """Five warm-ups, then the median of 50 event timings."""
    import pycuda.driver as cuda

    start, stop, times = cuda.Event(), cuda.Event(), []
    for _ in range(55):
        start.record()
        launch()
        stop.record()
        cuda.Context.synchronize()
        times.append(stop.time_since(start))
    return float(statistics.median(times[5:]))


def _disturb(cubin: Path, blocks: int, started: Event) -> None:
    """Bursts of up to 40 launches, with pauses of up to 2 ms."""
    launch, random = _launcher(cubin, blocks), np.random.default_rng(0)
    import pycuda.driver as cuda

    started.set()
    while True:
        for _ in range(random.integers(1, 41)):
            launch()
        cuda.Context.synchronize()
        time.sleep(random.uniform(0, 0.002))


@contextlib.contextmanager
def _neighbour(cubin: Path, blocks: int) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    started = context.Event()
    process = context.Process(target=_disturb, args=(cubin, blocks, started), daemon=True)
    process.start()
    try:
        started.wait(60)
        yield
        if not process.is_alive():
            raise PtxscopeError("a second process could not share the GPU; check its compute mode")
    finally:
        process.kill()


def _compile(condition: Condition, work: int, arch: str, folder: Path) -> Path:
    source, cubin = folder / f"{work}.cu", folder / f"{work}.cubin"
    source.write_text(f"#define WORK {work}\n{condition.source}\n")
    tools.run([tools.find_nvcc().path, "-cubin", f"-arch={arch}", source, "-o", cubin])
    return cubin


def trials_of(condition: Condition, count: int, arch: str) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        blocks, works = condition.blocks, (condition.work, condition.more_work)
        old, slower = (_compile(condition, work, arch, Path(scratch)) for work in works)
        shapes = ", ".join(f"{{ trial = {number} }}" for number in range(count))
        (launch := Path(scratch, "launch.toml")).write_text(
            LAUNCH.format(
                blocks=blocks, threads=THREADS, floats=4 * blocks * THREADS, trials=shapes
            )
        )
        if condition.is_shared:
            stack.enter_context(_neighbour(old, blocks))
        options: dict[str, Any] = {"max_time": condition.max_time, "margin": MARGIN_PCT, "gpu": [0]}
        for new in (old, slower):
            (kernel,) = ptxscope.diff(
                old, new, launch=launch, estimate=False, time_identical=True, **options
            ).kernels
            for speed in kernel.speed:
                if not speed.old:
                    raise PtxscopeError(f"a trial was not timed: {speed.reason}")
                first, second = (_papers_median(_launcher(each, blocks)) for each in (old, new))
                yield {
                    "gpu": speed.gpu,
                    "is_slower": new is slower,
                    "old_us": speed.old.median_us,
                    "rounds": speed.rounds,
                    "verdict": speed.verdict,
                    "delta_pct": speed.delta_pct,
                    "low_pct": speed.low_pct,
                    "high_pct": speed.high_pct,
                    "paper_pct": 100 * (second / first - 1),
                }


def record(path: Path, count: int) -> None:
    if (survey := discovery.survey()).problem:
        raise PtxscopeError(str(survey.problem))
    rows: list[dict[str, Any]] = []
    for name, condition in CONDITIONS.items():
        rows += (
            {"kernel": name, **row} for row in trials_of(condition, count, survey.gpus[0].arch)
        )
        write_atomically(path, pd.DataFrame(rows).round(3).to_csv(index=False).encode())


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """Counts of trials. The paper's method is read with the same margin as ours."""
    rows = []
    for (gpu, kernel), group in trials.groupby(["gpu", "kernel"], sort=False):
        same, slower = group[~group["is_slower"]], group[group["is_slower"]]
        true_pct = group["is_slower"] * slower["delta_pct"].median()
        outcomes = {
            "false alarms": same["verdict"].isin(["faster", "slower"]),
            "found": slower["verdict"] == "slower",
            "coverage": true_pct.between(group["low_pct"], group["high_pct"]),
            "paper: false alarms": same["paper_pct"].abs() > MARGIN_PCT,
            "paper: found": slower["paper_pct"] > MARGIN_PCT,
        }
        rows.append(
            {
                "GPU": gpu,
                "kernel": kernel,
                "µs": same["old_us"].median(),
                "slowdown, %": slower["delta_pct"].median(),
                **{name: f"{hits.sum()}/{len(hits)}" for name, hits in outcomes.items()},
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, metavar="FILE", help="time anew, into this CSV")
    parser.add_argument("--trials", type=int, default=25, help="of each change to each kernel")
    given = parser.parse_args()
    if given.record:
        try:
            record(given.record, given.trials)
        except PtxscopeError as error:
            parser.exit(2, f"{error}\n")
    paths = [given.record] if given.record else sorted(STORED.glob("*/timing-errors.csv"))
    print(markdown_table(summarise(pd.concat(map(pd.read_csv, paths), ignore_index=True))))


if __name__ == "__main__":
    main()
