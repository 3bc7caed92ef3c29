"""The figures of a report, drawn with Matplotlib."""

import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure

from ptxscope.report import labels
from ptxscope.results import Report, Section
from ptxscope.support.files import write_atomically
from ptxscope.support.words import plural

COLOURS = {"wrong-result": "#0072b2", "performance": "#e69f00", "harmless": "#8c8c8c"}
# Shapes differ too, for print without colour.
MARKERS = "osD^vP"
_CODE_MARKS = {
    "structural": ("#0072b2", "o"),
    "semantic": ("#d55e00", "^"),
    "codegen": ("#009e73", "D"),
    "identical": ("#333333", "s"),
}
_DELTA_NAMES = {"ptx_unpredicated": "PTX instructions", "sass_instructions": "SASS instructions"}
_MEASURED = "Measured by ptxscope sweep."
_MOST_LABELS, _MOST_ROWS = 22, 30
matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a `$` in a pair's name is text
        "svg.hashsalt": "ptxscope",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "font.size": 9,
    }
)


def new_figure(width: float, height: float, title: str, source: str) -> Figure:
    """Starts a figure. `source` says where its numbers come from, and is required."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, fontweight="bold", fontsize=11)
    figure.supxlabel(source, fontsize=8, color="#555555")
    return figure


def encode(figure: Figure, form: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=form, dpi=200, metadata={"Date": None} if form == "svg" else {})
    return buffer.getvalue()


def save(figure: Figure, folder: Path, name: str) -> None:
    for form in ("svg", "png"):
        write_atomically(folder / f"{name}.{form}", encode(figure, form))


def _signed(value: float, form: str = "g") -> str:
    return format(value, f"+{form}").replace("-", "\N{MINUS SIGN}") if value else format(0, form)


def _round_values(reach: float) -> list[float]:
    """Ticks for a scale that is logarithmic beyond ±1."""
    steps = (1, 3) if reach < 2000 else (1,)
    sizes = [step * 10.0**power for power in range(12) for step in steps]
    return sorted({0, *(sign * size for size in sizes if size <= reach for sign in (-1, 1))})


def _extent(values: pd.Series) -> tuple[float, float]:
    return 2.5 * min(values.min(), -1), 2.5 * max(values.max(), 1)


def scatter(panels: Mapping[str, pd.DataFrame], delta: str, title: str, source: str) -> Figure:
    """The change in time against one static delta. The panels, by their titles, share scales."""
    whole = pd.concat(panels.values())
    height = 6.2 if max(map(len, panels.values())) > _MOST_LABELS else 4.4
    note = "Both scales are logarithmic beyond ±1. The band is ±1%."
    figure = new_figure(max(8.4, 4.2 * len(panels)), height, title, f"{source}\n{note}")
    row = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (name, timings) in zip(row, panels.items(), strict=True):
        _draw_points(axes, timings, delta)
        axes.set_title(name, fontsize=9.5)
        axes.set_xlabel(f"Δ {_DELTA_NAMES[delta]}")
        axes.set_xscale("symlog", linthresh=1, linscale=0.5)
        axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    for axis, values in ((row[0].xaxis, whole[delta]), (row[0].yaxis, whole["delta_pct"])):
        ticks = _round_values(2.5 * max(values.abs().max(), 1))
        axis.set_ticks(ticks, map(_signed, ticks))
    row[0].minorticks_off()
    low, high = _extent(whole["delta_pct"])
    row[0].set(xlim=_extent(whole[delta]), ylim=(max(low, -200), high))
    row[0].set_ylabel("Δperf% (positive is slower)")
    marks = {each.get_label(): each for axes in row for each in axes.get_legend_handles_labels()[0]}
    figure.legend(marks.values(), marks, frameon=False, title="code", loc="outside right center")
    figure.draw_without_rendering()
    for axes, timings in zip(row, panels.values(), strict=True):
        y = timings["delta_pct"]
        bars = (timings[end].astype(float).fillna(y) for end in ("low_pct", "high_pct"))
        points = map(labels.Point, timings["item"], timings[delta], y, *bars)
        labels.place(axes, sorted(points, key=lambda each: -abs(each.y)), _MOST_LABELS)
    return figure


def _draw_points(axes: Axes, timings: pd.DataFrame, delta: str) -> None:
    axes.axhspan(-1, 1, color="#f0f0f0", linewidth=0, zorder=0)
    axes.axvline(0, color="#dddddd", linewidth=0.8, zorder=0)
    for code, (colour, marker) in _CODE_MARKS.items():
        if len(own := timings[timings["code"] == code]):
            marks = axes.scatter(own[delta], own["delta_pct"], 30, colour, marker=marker)
            marks.set(label=code, edgecolor="white", linewidth=0.5, zorder=3)
            known = own.dropna(subset=["low_pct"])
            axes.vlines(known[delta], known["low_pct"], known["high_pct"], colour, linewidth=0.7)


def heat_map(grid: pd.DataFrame, source: str, rule_after: int | None = None) -> Figure:
    """Δperf% for each pair and GPU. A rule sets the first `rule_after` columns apart."""
    if len(grid) > _MOST_ROWS:
        source += f"\nThe {_MOST_ROWS} of {len(grid)} pairs that moved most."
        grid = grid.loc[grid.abs().max(axis=1).nlargest(_MOST_ROWS).index]
        grid = grid.loc[grid.mean(axis=1).sort_values(ascending=False).index]
    rows, columns = grid.shape
    size = max(2.6 + 0.9 * columns, 5), 2 + 0.23 * rows
    figure = new_figure(*size, "Δperf% by pair and GPU", source)
    axes = figure.subplots()
    reach = max(float(np.nanmax(np.abs(grid.to_numpy()))), 5)
    norm = SymLogNorm(linthresh=5, vmin=-reach, vmax=reach)
    image = axes.imshow(grid, cmap="RdBu_r", norm=norm, aspect="auto")
    names = ["\n".join(textwrap.fill(line, 11) for line in n.splitlines()) for n in grid.columns]
    axes.set_xticks(range(columns), names, fontsize=8)
    axes.set_yticks(range(rows), grid.index, fontsize=8)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if rule_after:
        axes.axvline(rule_after - 0.5, color="black", linewidth=1.5)
    for (y, x), value in np.ndenumerate(grid.to_numpy()):
        if not np.isnan(value):
            colour = "white" if abs(float(norm(value)) - 0.5) > 0.3 else "black"
            text = _signed(round(value, 1), ".1f")
            axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=8)
    ticks = [tick for tick in (-100, -20, -5, 0, 5, 20, 100) if abs(tick) <= reach]
    bar = figure.colorbar(image, label="faster  ←  %  →  slower", aspect=max(rows, 15))
    bar.set_ticks(ticks, labels=[_signed(tick) for tick in ticks])
    bar.minorticks_off()
    return figure


def gate_rates(section: Section, source: str) -> Figure:
    frame = pd.DataFrame(section.rows)
    gates = list(frame["gate"].unique())
    figure = new_figure(7.5, 1.8 + 0.6 * len(gates), "What each gate catches", source)
    axes = figure.subplots()
    classes = frame.groupby("class", sort=False)
    for number, (label, group) in enumerate(classes):
        y = (
            np.array([gates.index(gate) for gate in group["gate"]])
            + (number - (len(classes) - 1) / 2) * 0.26
        )
        spread = 100 * np.abs([group["rate"] - group["low"], group["high"] - group["rate"]])
        name = f"{label} ({group['measure'].iloc[0]})"
        marker, colour = MARKERS[number % len(MARKERS)], COLOURS.get(label)
        axes.errorbar(100 * group["rate"], y, xerr=spread, fmt=marker, color=colour, label=name)
        for at, (_, row) in zip(y, group.iterrows(), strict=True):
            axes.text(103, at, f"{row['tripped']}/{row['n']}", va="center", fontsize=8)
    axes.set_yticks(range(len(gates)), gates)
    axes.set_yticks(np.arange(len(gates) - 1) + 0.5, minor=True)
    axes.grid(axis="y", which="minor", color="#e5e5e5")
    axes.tick_params(axis="y", which="both", length=0)
    axes.set(
        xlim=(-2, 112), xticks=range(0, 101, 20), xlabel="% that trip the gate, with a 95% interval"
    )
    axes.invert_yaxis()
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def of_gates(report: Report, label_credits: Sequence[str]) -> Iterator[tuple[str, Figure]]:
    """Yields the figure of gate rates, if the pairs have classes."""
    source = f"{report.pairs} pairs, {', '.join(report.compilers)}. {' '.join(label_credits)}"
    for section in report.sections:
        if section.key == "gates" and section.rows:
            yield "gates", gate_rates(section, source)


def of_timings(timings: pd.DataFrame, grid: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    """Yields the figures of `timings`, which has a row for each pair and GPU, or none."""
    for number, (gpu, group) in enumerate(timings.groupby("gpu", sort=False), 1):
        if len(known := group.dropna(subset=["sass_instructions"])):
            yield f"scatter-{number}", corpus_scatter(str(gpu), known)
    if grid.size:
        yield "heat-map", heat_map(grid, _MEASURED)


def corpus_scatter(gpu: str, timings: pd.DataFrame) -> Figure:
    source = f"{_MEASURED} Bars are 99% intervals. Names, where they fit, are of the largest moves."
    panels = {f"{plural(len(timings), 'pair')} on {gpu}": timings}
    return scatter(panels, "sass_instructions", "Static against measured change", source)
