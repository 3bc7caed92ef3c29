"""Scores the estimate and its counts against the H100's timings in studies/timings."""

import argparse
import csv
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ptxscope
from ptxscope.speed.verdicts import judge
from ptxscope.sweeps.variants import records
from ptxscope.sweeps.variants.records import VariantRecord

TIMINGS = Path(__file__).with_name("timings")
SEED = 27
# `random.Random(SEED).sample` of 8 from the 24 kernels' names. No parameter is fitted to these.
HELD_BACK = (
    *("embedding", "histogram", "nbody", "search", "triton_column_sum", "triton_matmul_tf32"),
    *("triton_softmax", "triton_swiglu", "triton_swiglu_small"),
)
_APART, _CLOSE_COUNT = 1.1, 0.02
_GLOBAL = "l1tex__t_sectors_pipe_lsu_mem_global_op_"
# Ours, and the metrics of Nsight Compute's that add up to it. Its shared stores leave out copies.
_COUNTS = {
    "warp_instructions": ["smsp__inst_executed.sum"],
    "sectors": [f"{_GLOBAL}ld.sum", f"{_GLOBAL}st.sum"],
    "shared_load_wavefronts": ["l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"],
}


class Score(NamedTuple):
    """Each is a share, or None where there is nothing to judge."""

    median_error: float
    direction: float | None  # right, among pairs whose times are 10% apart
    likely: float | None  # said of those pairs
    likely_right: float | None  # among all pairs of which it is said
    first_over_best: float  # the time of the variant that is ranked first
    warp_instructions: float | None  # this and the rest: of variants, within 2%
    sectors: float | None
    shared_load_wavefronts: float | None


def swept(name: str, out: Path, sample: int | None, **options: Any) -> list[VariantRecord]:
    source = next((TIMINGS / name).glob("kernel.*"))
    variants = source.with_name("h100.csv")
    ptxscope.sweep_variants(source, variants, out=out / name, sample=sample, seed=SEED, **options)
    return records.read_all(out / name)


def score(name: str, variants: Sequence[VariantRecord]) -> Score:
    if failed := [each.error for each in variants if not each.estimate]:
        raise ptxscope.PtxscopeError(f"{name}: {failed[0]}")
    forecasts = [each.estimate for each in variants if each.estimate]
    times = np.array([each.recorded_us for each in variants])
    ours = np.array([each.time_us for each in forecasts])
    is_apart = times >= _APART * times[:, None]
    is_likely = np.array([[judge(a, b) == "likely_slower" for b in forecasts] for a in forecasts])
    return Score(
        float(np.median(np.abs(ours / times - 1))),
        _mean((1 + np.sign(ours - ours[:, None]))[is_apart] / 2),
        _mean(is_likely[is_apart]),
        _mean((times > times[:, None])[is_likely]),
        float(times[ours.argmin()] / times.min() - 1),
        *(_close_counts(name, variants, count) for count in _COUNTS),
    )


def mean_score(scores: Iterable[Score]) -> Score:
    means: list[Any] = [
        _mean(n for n in each if n is not None) for each in zip(*scores, strict=True)
    ]
    return Score(*means)


def _close_counts(name: str, variants: Sequence[VariantRecord], count: str) -> float | None:
    with (TIMINGS / name / "h100-details.csv").open() as file:
        rows = [each for each in csv.DictReader(file) if each[_COUNTS[count][0]]]
    pairs = (
        (getattr(variant.counters, count), sum(float(row[each]) for each in _COUNTS[count]))
        for variant in variants
        for row in rows
        if all(row[key] == str(value) for key, value in variant.parameters.items())
    )
    return _mean(abs(ours - real) <= _CLOSE_COUNT * real for ours, real in pairs)


def _mean(values: Iterable[float]) -> float | None:
    return statistics.fmean(listed) if (listed := list(values)) else None


def _row(name: str, own: Score) -> str:
    return " | ".join(["", name, *("" if n is None else f"{n:.1%}" for n in own), ""]).strip()


def main() -> None:
    kernels = sorted(each.parent.name for each in TIMINGS.glob("*/h100.csv"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[n for n in kernels if "probe" not in n])
    parser.add_argument("--sample", type=int, help="variants of each kernel; default: all")
    parser.add_argument("--triton-python", help="an interpreter with Triton 3.6.0")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the records")
    given = parser.parse_args()
    print(" | ".join(["", "kernel", *Score._fields, ""]).strip())
    print("| --- |" + " --: |" * len(Score._fields))
    scores = {}
    for name in given.names:
        variants = swept(name, given.out, given.sample, triton_python=given.triton_python)
        scores[name] = score(name, variants)
        print(_row(name, scores[name]), flush=True)
    for title, is_held in (("held back", True), ("fitted", False)):
        if own := [each for name, each in scores.items() if (name in HELD_BACK) == is_held]:
            print(_row(f"mean, {title}", mean_score(own)))


if __name__ == "__main__":
    main()
