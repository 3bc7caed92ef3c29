"""The shipped speed verdict beside the paper's method, on simulated noise and on others' timings.

    python -m studies.timing_noise [--trials N] [--csv FILE]

The noise models are assumptions, not measurements. A CSV holds one series a row, in time order,
in columns ms_0, ms_1, ...; a `gpu` column, if there is one, splits the result.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.signal import lfilter

from ptxscope.gpu import speed
from studies.tables import markdown_table

KERNEL_US, PERIOD_S = 10.0, 100e-6
PAPER_THRESHOLD = 5.0  # percent; the paper has no rule of its own, and this is the usual one
Samples: TypeAlias = NDArray[np.float64]


class Model(NamedTuple):
    jitter: float  # times |t with 4 degrees of freedom|
    correlated: float  # AR(1), rho 0.8
    drift: float  # time constant 2 s
    warm_up: float  # time constant 0.3 s
    spike_rate: float
    load_bias: float


MODELS = {
    "quiet": Model(0.005, 0.002, 0.001, 0, 0.001, 0.001),
    "noisy": Model(0.02, 0.01, 0.03, 0.05, 0.02, 0.005),
    "hostile": Model(0.03, 0.03, 0.08, 0.15, 0.10, 0.02),
}
# A quiet GPU with the fine timer is measured, in timing_errors.py.
CASES = [("quiet", 1.024), *itertools.product(("noisy", "hostile"), (0.032, 1.024))]  # tick in µs


class SimulatedGpu:
    def __init__(self, model: Model, tick: float, random: np.random.Generator) -> None:
        self.model, self.tick, self.random, self.now = model, tick, random, 0.0
        self.states = list(random.standard_normal(2))

    def load(self, count: int) -> Samples:
        return 1 + self.model.load_bias * self.random.standard_normal(count)

    def _wander(self, which: int, rho: float, count: int) -> Samples:
        shocks = np.sqrt(1 - rho**2) * self.random.standard_normal(count)
        values: Samples = lfilter([1], [1, -rho], shocks, zi=[rho * self.states[which]])[0]
        self.states[which] = values[-1]
        return values

    def time(self, true_us: Samples) -> Samples:
        model, random, count = self.model, self.random, len(true_us)
        when = self.now + PERIOD_S * np.arange(count)
        self.now += PERIOD_S * count
        factor = 1 + model.jitter * np.abs(random.standard_t(4, count))
        factor += model.correlated * self._wander(0, 0.8, count)
        factor += model.drift * self._wander(1, float(np.exp(-PERIOD_S / 2)), count)
        factor += model.warm_up * np.exp(-when / 0.3)
        spikes = np.minimum(2 * (1 + random.pareto(1.5, count)), 2000)
        elapsed = true_us * factor + spikes * (random.random(count) < model.spike_rate)
        return np.asarray(np.floor(elapsed / self.tick + random.random(count)) * self.tick)


def our_rounds(gpu: SimulatedGpu, change_pct: float) -> Iterator[speed.Round]:
    gpu.now = 0.3  # the warm-up
    while True:
        arms = KERNEL_US * np.array([1, 1, *[1 + change_pct / 100] * 2]) * gpu.load(speed.ARMS)
        order = gpu.random.permuted(np.tile(np.arange(speed.ARMS), (speed.BLOCKS, 1)), axis=1)
        times = gpu.time(arms[order].ravel()).reshape(order.shape)
        yield np.take_along_axis(times, np.argsort(order, axis=1), axis=1).T


def papers_delta(gpu: SimulatedGpu, change_pct: float) -> float:
    """Five warm-ups and the median of 50, first one kernel and then the other."""
    kernels = KERNEL_US * np.array([1, 1 + change_pct / 100]) * gpu.load(2)
    old, new = (np.median(gpu.time(np.full(55, each))[5:]) for each in kernels)
    return float(100 * (new / old - 1))


def simulate(model: Model, tick: float, trials: int) -> dict[str, float]:
    """Percentages of the trials."""
    rows = []
    for trial, change in itertools.product(range(trials), (0.0, 2.0)):
        random = np.random.default_rng([trial, int(change)])
        decision, _ = speed.sample_until_decided(
            our_rounds(SimulatedGpu(model, tick, random), change)
        )
        paper = papers_delta(SimulatedGpu(model, tick, random), change)
        covers = decision.interval.low <= change <= decision.interval.high
        rows.append((change, decision.verdict, covers, paper))
    frame = pd.DataFrame(rows, columns=["change", "verdict", "covers", "paper"])
    null, real = frame[frame.change == 0], frame[frame.change > 0]
    return {
        "false alarms": 100 * null.verdict.isin(["faster", "slower"]).mean(),
        "+2% found": 100 * (real.verdict == "slower").mean(),
        "coverage": 100 * frame.covers.mean(),
        "paper: false alarms": 100 * (null.paper.abs() > PAPER_THRESHOLD).mean(),
        "paper: +2% found": 100 * (real.paper > PAPER_THRESHOLD).mean(),
    }


def replay(series: Samples, change_pct: float, random: np.random.Generator) -> str:
    """Deals one real series to the four arms, a round for each four timings in a row."""
    series = series[1:]  # the first run is cold, and the protocol warms up
    quads = series[: len(series) // speed.ARMS * speed.ARMS].reshape(-1, speed.ARMS)
    scale = np.array([1, 1, *[1 + change_pct / 100] * 2])
    rounds = list((1000 * random.permuted(quads, axis=1) * scale)[..., None])
    # A recorded series has a fixed length, so there is one look, at its end.
    return speed.decide(rounds, looks=(len(rounds),)).verdict


def real_timings(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path)
    times = frame.filter(regex=r"^ms_\d+$").to_numpy(float)
    if times.shape[1] <= 2 * speed.ARMS:
        raise SystemExit(f"{path}: needs columns ms_0 to ms_8 or more")
    random, half = np.random.default_rng(0), times.shape[1] // 2
    ratio = np.median(times[:, half:], axis=1) / np.median(times[:, :half], axis=1)
    results = pd.DataFrame(
        {
            "false alarms": [replay(each, 0, random) in ("faster", "slower") for each in times],
            "+2% found": [replay(each, 2, random) == "slower" for each in times],
            "paper: false alarms": 100 * np.abs(ratio - 1) > PAPER_THRESHOLD,
            "paper: +2% found": 100 * (1.02 * ratio - 1) > PAPER_THRESHOLD,
        }
    )
    groups = results.groupby(frame.get("gpu", pd.Series("all", frame.index)).rename("GPU"))
    return (100 * groups.mean()).assign(series=groups.size()).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--csv", type=Path)
    given = parser.parse_args()
    if given.csv:
        print(f"Real timings from {given.csv.name}; the +2% is injected. Percent of series.\n")
        print(markdown_table(real_timings(given.csv)))
        return
    rows = [
        {"noise": name, "tick": f"{tick} µs", **simulate(MODELS[name], tick, given.trials)}
        for name, tick in CASES
    ]
    print(f"SIMULATION, not measurement. Percent of {given.trials} trials.\n")
    print(markdown_table(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
