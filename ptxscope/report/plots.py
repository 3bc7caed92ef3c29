"""Rooflines and timing distributions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from ptxscope.report.figures import MARKERS, new_figure
from ptxscope.results import Bound, Speed

_NEAR = 0.15  # roofs closer than this would be drawn as one
_MANY_POINTS = 20
BOUND_NOTE = "The roof is a bound at DRAM, not a prediction."


def log_scales(axes: Axes) -> None:
    """Makes both axes logarithmic, with plain labels, since Matplotlib's maths text is off."""
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="#eeeeee")


def _distinct_roofs(bounds: Sequence[Bound]) -> list[tuple[float, int]]:
    """Returns the roofs in TFLOP/s and GB/s, highest first.

    Of those that nearly coincide, it keeps the commonest.
    """
    counts = Counter((b.peak_teraflops or 0, round(b.peak_gigabytes_per_second)) for b in bounds)
    roofs: list[tuple[float, int]] = []
    for roof, _ in counts.most_common():
        if not any(np.allclose(roof, other, rtol=_NEAR) for other in roofs):
            roofs.append(roof)
    return sorted(roofs, reverse=True)


def roofline(points: Sequence[tuple[str, Bound]], title: str, source: str) -> Figure | None:
    """A filled mark is a measurement; a hollow one is the most that the bound allows."""
    points = [(label, each) for label, each in points if each.intensity and each.ridge]
    if not points:
        return None
    figure = new_figure(8.5, 4.2, title, f"{source} {BOUND_NOTE}")
    axes = figure.subplots()
    spots = [value for _, each in points for value in (each.intensity, each.ridge) if value]
    x = np.geomspace(min(spots) / 10, max(spots) * 4, 400)
    roofs = _distinct_roofs([each for _, each in points])
    for (peak, bandwidth), style in zip(roofs, ("-", "--", ":", "-."), strict=False):
        label = f"{peak:,.4g} TFLOP/s, {bandwidth:,} GB/s"
        axes.plot(x, np.minimum(peak, x * bandwidth / 1e3), style, color="#555555", label=label)
    for number, label in enumerate(dict.fromkeys(label for label, _ in points)):
        own = [each for name, each in points if name == label]
        is_measured = own[0].teraflops is not None
        axes.plot(
            [each.intensity for each in own],
            [each.teraflops or each.flops / each.bound_us / 1e6 for each in own],
            MARKERS[number % len(MARKERS)],
            # Later marks are smaller, so that they do not hide earlier ones in the same place.
            markersize=(6 if len(points) > _MANY_POINTS else 10) * (0.6 if number else 1),
            fillstyle="full" if is_measured else "none",
            label=f"{label} ({'measured' if is_measured else 'at best'})" if number < 10 else None,
        )
    axes.set(xlabel="FLOPs per byte", ylabel="TFLOP/s")
    log_scales(axes)
    axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def distributions(speed: Speed) -> Figure | None:
    if not (speed.old and speed.new):
        return None
    sides = {"old": np.ravel(speed.old.samples_us), "new": np.ravel(speed.new.samples_us)}
    low, high = np.percentile(np.concatenate(list(sides.values())), [0, 99])
    note = f"{sides['old'].size} samples a side, {speed.l2} L2. The slowest 1% are in the last bin."
    figure = new_figure(7, 3, f"Times on {speed.gpu}", note)
    axes = figure.subplots()
    edges = np.linspace(0.999 * low, 1.001 * high, 61).tolist()
    for name, samples in sides.items():
        axes.hist(np.minimum(samples, high), bins=edges, alpha=0.6, label=name)
    axes.set(xlabel="µs", ylabel="samples")
    axes.legend(frameon=False)
    return figure
