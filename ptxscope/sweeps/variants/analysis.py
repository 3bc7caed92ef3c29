"""Ranks stored variants by their estimates, and scores each signal against recorded times."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from ptxscope.hardware import descriptions
from ptxscope.results import Forecast, Metrics, Section
from ptxscope.speed.statistics import predictions
from ptxscope.speed.statistics.ranks import LEAST_ITEMS, Rate
from ptxscope.speed.verdicts import judge
from ptxscope.support.words import plural
from ptxscope.sweeps.analysis import section
from ptxscope.sweeps.variants import records
from ptxscope.sweeps.variants.listing import Variant, show, shuffled
from ptxscope.sweeps.variants.records import VariantRecord

MOST_SCORED = 2000  # variants; the work grows with their pairs
_SHORTLIST = 10
_TOO_FEW = f"Too little data: this needs {LEAST_ITEMS} variants with recorded times."


class _Signal(NamedTuple):
    kind: str
    name: str
    part: str  # of a record
    field: str  # of that part
    sign: int = 1  # turns it so that more means slower

    def of(self, record: VariantRecord) -> float:
        value = getattr(getattr(record, self.part), self.field, None)
        return math.nan if value is None else self.sign * float(value)


_SIGNALS = (
    _Signal("static", "PTX registers", "metrics", "ptx_registers"),
    _Signal("static", "PTX instructions", "metrics", "ptx_instructions"),
    _Signal("static", "SASS instructions", "metrics", "sass_instructions"),
    _Signal("static", "lower occupancy", "metrics", "occupancy", sign=-1),
    _Signal("executed", "warp instructions", "counters", "warp_instructions"),
    _Signal("executed", "global sectors", "counters", "sectors"),
    _Signal("executed", "shared wavefronts", "counters", "wavefronts"),
    _Signal("model", "estimate", "estimate", "time_us"),
)


class Tuning(NamedTuple):
    """The variants of one kernel on one device."""

    subject: str
    device: str
    records: list[VariantRecord]
    stale: int  # further records, from before its files changed

    @property
    def title(self) -> str:
        return f"{self.subject} on {self.device}"

    @property
    def signals_title(self) -> str:
        return f"Signals against times: {self.title}"

    @property
    def timed(self) -> list[VariantRecord]:
        """Every signal is scored on the same variants."""
        usable = {
            Variant(each.parameters).key: each
            for each in self.records
            if each.recorded_us and not each.error
        }
        order = shuffled([Variant(each.parameters) for each in usable.values()], 0)
        return [usable[variant.key] for variant in order[:MOST_SCORED]]


def merge(folders: Sequence[Path]) -> list[Tuning]:
    found: dict[tuple[str, str], list[VariantRecord]] = {}
    for record in itertools.chain.from_iterable(map(records.read_all, folders)):
        found.setdefault((record.subject, record.device), []).append(record)
    tunings = []
    for (subject, device), own in sorted(found.items()):
        own.sort(key=lambda record: record.finished)
        current = [each for each in own if each.inputs == own[-1].inputs]
        newest = {Variant(each.parameters).key: each for each in current}
        tunings.append(Tuning(subject, device, list(newest.values()), len(own) - len(current)))
    return tunings


def sections(tuning: Tuning) -> list[Section]:
    found = [ranking(tuning)]
    if any(each.recorded_us for each in tuning.records):
        found.append(signals(tuning))
    if estimated(tuning):
        found.append(estimate_scores(tuning))
    return found


def notes(tuning: Tuning) -> list[str]:
    found = []
    if tuning.stale:
        left_out = plural(tuning.stale, "record")
        found.append(f"{tuning.title}: left out {left_out} made with other files or options.")
    if len(tools := sorted({each.tools for each in tuning.records})) > 1:
        listed = "; ".join(tools)
        found.append(f"{tuning.title}: made with different tools ({listed}); sweep them all again.")
    for gpu in sorted({each.recorded_on for each in tuning.records if each.recorded_on}):
        if tuning.device not in [device.name for device in descriptions.bundled_for([gpu])]:
            found.append(f"{tuning.title}: the times were recorded on {gpu}.")
    return found


def errors(tuning: Tuning) -> list[str]:
    failed = (each for each in tuning.records if each.error)
    return sorted(f"{show(each.parameters)} ({tuning.device}): {each.error}" for each in failed)


def ranking(tuning: Tuning) -> Section:
    """Ranks the variants. The added columns have names that no macro can have."""
    built = sorted(
        (each for each in tuning.records if not each.error),
        key=lambda r: (r.estimate.time_us if r.estimate else math.inf, r.recorded_us or math.inf),
    )
    names = dict.fromkeys(name for each in built for name in each.parameters)
    varying = [n for n in names if len({each.parameters.get(n) for each in built}) > 1] or names
    times = [each.recorded_us for each in built if each.recorded_us]
    rows = []
    for rank, each in enumerate(built, 1):
        row: dict[str, Any] = {"#": rank} | {name: each.parameters.get(name) for name in varying}
        if each.estimate:
            row |= {"limited by": each.estimate.limit, "estimate, ms": each.estimate.time_us / 1e3}
        if times:
            row["recorded, ms"] = each.recorded_us and each.recorded_us / 1e3
        rows.append(row)
    note = "In the order of the estimate, which is a model's and no measurement."
    if not any(each.estimate for each in built):
        note = "--static estimates nothing, so these are in the order of any recorded times."
    elif len(times) > _SHORTLIST:
        loss = min(times[:_SHORTLIST]) / min(times) - 1
        best = f"was {loss:.1%} slower than the fastest here" if loss else "was the fastest here"
        note += f" As recorded, the best of the first {_SHORTLIST} that were timed {best}."
    title = f"Variants of {tuning.title}"
    return section("variants", title, rows, note, "Too little data: every variant failed.")


def signals(tuning: Tuning) -> Section:
    timed, rows = tuning.timed, []
    times = np.array([each.recorded_us for each in timed], float)
    for signal in _SIGNALS:
        values = np.array([signal.of(each) for each in timed])
        if len(timed) >= LEAST_ITEMS and not np.isnan(values).any():
            rho = _columns("rho", predictions.correlation(values, times))
            direction = _columns("direction", predictions.direction(values, times))
            about = {"kind": signal.kind, "signal": signal.name, "n": len(timed)}
            rows.append({**about, **rho, **direction})
    pairs = plural(int(predictions.much_slower(times).sum()), "pair")
    note = (
        f"Spearman's rho over {plural(len(timed), 'variant')}, and the direction over the {pairs} "
        "whose times are 20% apart; a tie counts half. The 95% intervals resample variants."
    )
    return section("variant_signals", tuning.signals_title, rows, note, _TOO_FEW)


def estimated(tuning: Tuning) -> list[tuple[Forecast, float]]:
    """Each estimate, beside the recorded time."""
    return [(r.estimate, r.recorded_us) for r in tuning.timed if r.estimate and r.recorded_us]


def estimate_scores(tuning: Tuning) -> Section:
    both = estimated(tuning)
    forecasts, times = [each for each, _ in both], np.array([time for _, time in both])
    predicted = np.array([each.time_us for each in forecasts])
    slower, apart = predictions.rises(times), predictions.much_slower(times)
    likely, right = np.zeros_like(slower), np.zeros_like(slower)
    for old, new in np.argwhere(slower).tolist():
        verdict = judge(forecasts[old], forecasts[new])
        likely[old, new], right[old, new] = verdict != "unclear", verdict == "likely_slower"
    scores = {
        "likely": (apart.sum(), predictions.share(likely, apart)),
        "likely_right": ((likely & apart).sum(), predictions.share(right, likely & apart)),
        "likely_right_overall": (likely.sum(), predictions.share(right, likely)),
        "median_error": (len(times), predictions.median_error(predicted, times)),
    }
    rows = [
        {"measure": name, "n": count, **_columns("share", rate)}
        for name, (count, rate) in scores.items()
        if len(times) >= LEAST_ITEMS
    ]
    return section(
        "variant_estimate",
        f"The estimate against times: {tuning.title}",
        rows,
        "A pair's verdict is the one that `diff` would give.",
        _TOO_FEW,
    )


def _columns(name: str, rate: Rate | None) -> dict[str, float | None]:
    """A rate's columns. An interval of no width says nothing, so it is left out."""
    value, low, high = rate or (None, None, None)
    if low == high:
        low = high = None
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _numbers(metrics: Metrics | None) -> dict[str, int | float]:
    values = asdict(metrics) if metrics else {}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def flat_rows(tuning: Tuning) -> list[dict[str, Any]]:
    """Everything in one table, for CSV."""
    return [
        {
            "subject": each.subject,
            "device": each.device,
            "arch": each.arch,
            **{f"parameter_{name}": value for name, value in each.parameters.items()},
            "recorded_us": each.recorded_us,
            "estimate_us": each.estimate and each.estimate.time_us,
            "limit": each.estimate and each.estimate.limit,
            **_numbers(each.metrics),
            **(each.counters.totals if each.counters else {}),
            "error": each.error,
        }
        for each in tuning.records
    ]
