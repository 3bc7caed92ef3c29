"""Our own timings of the corpus: how noisy they are, and how well each signal predicts them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ptxscope.report import figures
from ptxscope.results import Section
from ptxscope.speed.statistics import predictions
from ptxscope.speed.statistics.ranks import LEAST_ITEMS, Rate
from ptxscope.sweeps import analysis, frames

STORED = Path(__file__).with_name("sweeps")  # a folder for each GPU
# Each one's column, and the sign of its change that would mean slower.
SIGNALS = {
    "PTX registers": ("ptx_registers", 1),
    "PTX instructions": ("ptx_unpredicated", 1),
    "PTX local accesses": ("ptx_local_accesses", 1),
    "SASS registers": ("registers", 1),
    "SASS instructions": ("sass_instructions", 1),
    "spilled bytes": ("spill_store_bytes", 1),
    "lower occupancy": ("occupancy", -1),
    "executed warp instructions": ("warp_instructions", 1),
    "executed global sectors": ("global_sectors", 1),
    "the estimate": ("estimate_pct", 1),
}
_SIGNS = {"faster": -1, "unchanged": 0, "slower": 1}


class Measured(NamedTuple):
    timings: pd.DataFrame  # a row for each pair and GPU
    provenance: Section


class Score(NamedTuple):
    """Of one signal on one GPU. The first three counts are of the pairs whose time changed."""

    rho: Rate | None
    right: int
    silent: int
    wrong: int
    false_alarms: int
    unchanged: int


def stored() -> list[Path]:
    return sorted(path.parent for path in STORED.glob("*/records"))


def load(folders: Sequence[Path]) -> Measured:
    """Each folder is read alone, so a pair keeps its name though its files changed in between."""
    sweeps = [frames.merge([folder]) for folder in folders]
    made = pd.DataFrame(
        {"GPU": each.gpu, "tools": each.tools, "date": each.finished[:10], "pairs": each.pair}
        for sweep in sweeps
        for each in sweep.records
    )
    rows = made.groupby(["GPU", "tools", "date"]).nunique().reset_index().to_dict("records")
    return Measured(
        analysis.one_timing_each(pd.concat([each.timings for each in sweeps], ignore_index=True)),
        analysis.section(
            "sweeps", "Our sweeps", rows, "The method is in docs/reference/speed.md.", ""
        ),
    )


def noise(timings: pd.DataFrame) -> Section:
    rows = []
    for gpu, own in timings.groupby("gpu", sort=False):
        identical = own.loc[own["code"] == "identical", "delta_pct"]
        rows.append(
            {
                "GPU": gpu,
                **own["speed"].value_counts(),
                "median interval, ±%": round((own["high_pct"] - own["low_pct"]).median() / 2, 2),
                "largest control, %": round(own["control_pct"].abs().max(), 2),
                "largest for identical code, %": round(identical.abs().max(), 2),
            }
        )
    note = "Intervals are 99%. The control is the old kernel against a second load of itself."
    return analysis.section("noise", "How noisy the timings are", rows, note, "")


def scores(timings: pd.DataFrame) -> Iterator[tuple[str, Score]]:
    """On one GPU's pairs that have every signal and a verdict, so that the scores compare."""
    columns = [column for column, _ in SIGNALS.values() if timings[column].notna().any()]
    timings = timings.dropna(subset=columns)
    timings = timings[timings["speed"].isin(_SIGNS)]
    truth, times = timings["speed"].map(_SIGNS), timings["delta_pct"].to_numpy(float)
    for name, (column, sign) in SIGNALS.items():
        if column not in columns:
            continue
        values = sign * timings[column].astype(float)
        says = np.sign(values)
        if column == "estimate_pct":  # it is seldom exactly 0, and has a verdict of its own
            says = says.where(timings["estimate"] != "unclear", 0)
        agrees = (says * truth)[truth != 0]
        counts = (agrees > 0, agrees == 0, agrees < 0, says[truth == 0] != 0, truth == 0)
        # Resampling says nothing of a signal that only a pair or two move.
        varies = np.count_nonzero(values) >= LEAST_ITEMS
        rho = predictions.correlation(values.to_numpy(), times) if varies else None
        yield name, Score(rho, *(int(each.sum()) for each in counts))


def signal_table(gpu: str, scored: dict[str, Score]) -> Section:
    rows: list[dict[str, Any]] = [
        {
            "signal": name,
            "ρ": "{:+.2f} ({:+.2f} to {:+.2f})".format(*each.rho) if each.rho else None,
            "right": each.right,
            "silent": each.silent,
            "wrong": each.wrong,
            "false alarms": each.false_alarms,
        }
        for name, each in scored.items()
    ]
    note = (
        "Spearman's ρ with Δperf%, and its 95% bootstrap interval. Right, silent and wrong are of "
        "the {} pairs that were faster or slower; false alarms are of the {} unchanged."
    ).format(*_totals(scored))
    return analysis.section("signals", f"What predicts the time on {gpu}", rows, note, "")


def _totals(scored: dict[str, Score]) -> tuple[int, int]:
    first = next(iter(scored.values()))
    return first.right + first.silent + first.wrong, first.unchanged


def signal_figure(gpu: str, scored: dict[str, Score]) -> Figure:
    source = (
        "Measured by ptxscope sweep. Changed means by over 1%, with 99% confidence; alarms are on "
        f"unchanged pairs.\nA signal that moves in under {LEAST_ITEMS} pairs has no ρ."
    )
    figure = figures.new_figure(8.4, 4.2, f"What predicts the time on {gpu}", source)
    ranked, moved, still = figure.subplots(1, 3, sharey=True, width_ratios=(3, 3, 2))
    table = pd.DataFrame(scored.values(), columns=Score._fields)
    for at, rho in enumerate(table["rho"]):
        if rho:
            ranked.hlines(at, rho.low, rho.high, color="#333333", linewidth=1)
            ranked.plot(rho.value, at, "o", color="#333333", markersize=4)
    ranked.axvline(0, color="#cccccc", linewidth=1, zorder=0)
    ranked.set_yticks(table.index, scored)
    ranked.set(xlim=(min(ranked.get_xlim()[0], -0.1), 1), xlabel="ρ with Δperf%, and 95% interval")
    ranked.invert_yaxis()
    left = np.zeros(len(table))
    parts = (("right", "#0072b2", "white"), ("silent", "#e8e8e8", "black"))
    for name, colour, ink in (*parts, ("wrong", "#e69f00", "black")):
        bars = moved.barh(table.index, table[name], left=left, color=colour, label=name)
        texts = [str(count or "") for count in table[name]]
        moved.bar_label(bars, texts, label_type="center", color=ink, fontsize=7.5)
        left += table[name]
    changed, unchanged = _totals(scored)
    moved.set(xlim=(0, max(changed, 1)), xlabel=f"direction, on {changed} changed pairs")
    moved.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=8)
    bars = still.barh(table.index, table["false_alarms"], color="#8c8c8c")
    still.bar_label(bars, padding=2, fontsize=7.5)
    still.set(xlim=(0, max(unchanged, 1)), xlabel=f"alarms, of {unchanged}")
    for axes in (moved, still):
        axes.tick_params(axis="y", length=0)
    return figure
