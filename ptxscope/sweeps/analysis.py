"""Where the static and measured signals agree, as tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ptxscope.results import Report, Section
from ptxscope.speed.statistics import ranks
from ptxscope.sweeps import estimates
from ptxscope.sweeps.frames import DELTAS, GATES, Merged

_NO_TIMINGS = "Too little data: no pair was timed. Sweep on a machine with a GPU."


def analyse(merged: Merged) -> Report:
    kernels, timings = merged.kernels, merged.timings
    sections = (
        code_against_outputs(kernels),
        counts_against_speed(timings),
        disagreements(kernels, timings),
        agreement_by_limit(timings),
        correlations(timings),
        concordance(timings),
        estimate_against_speed(timings),
        across_architectures(kernels),
        gates(kernels),
        each_pair(kernels),
    )
    return Report(
        pairs=kernels["pair"].nunique(),
        architectures=tuple(sorted(kernels["arch"].unique())),
        compilers=tuple(sorted(kernels["compiler"].unique())),
        gpus=tuple(sorted(timings["gpu"].unique())),
        notes=(*merged.notes, *label_credits(merged)),
        errors=tuple(f"{r.pair} ({r.arch}): {r.error}" for r in merged.records if r.error),
        sections=sections,
    )


def label_credits(merged: Merged) -> list[str]:
    labellers = sorted({each.labelled_by for each in merged.records if each.labelled_by})
    return [f"Classes are {who}-labelled." for who in labellers]


def section(key: str, title: str, rows: Iterable[dict[str, Any]], note: str, empty: str) -> Section:
    plain = tuple({name: _plain(value) for name, value in row.items()} for row in rows)
    return Section(key=key, title=title, rows=plain, note=note if plain else empty)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and np.isnan(value) else value


def flat_rows(merged: Merged) -> list[dict[str, Any]]:
    """Everything in one table, for CSV. A timed row has the deltas of the code that was timed."""
    keys = ["item", "gpu"]
    own = merged.kernels.drop(columns=list(DELTAS))
    timed = own.merge(
        merged.timings.drop(columns=["pair", "code"]).astype({"gpu": own["gpu"].dtype}), on=keys
    )
    untimed = merged.kernels[
        ~merged.kernels.set_index(keys).index.isin(timed.set_index(keys).index)
    ]
    table = (
        pd.concat([untimed, timed])
        .drop(columns="item")
        .sort_values(["pair", "arch"], kind="stable")
    )
    table = table.rename(columns={name: f"delta_{name}" for name in DELTAS})
    return [{k: _plain(v) for k, v in row.items()} for row in table.to_dict("records")]


def _crosstab(frame: pd.DataFrame, row: str, column: str) -> list[dict[str, Any]]:
    table = pd.crosstab(frame[row], frame[column]) if len(frame) else pd.DataFrame()
    return [{row: name, **counts} for name, counts in table.to_dict("index").items()]


def code_against_outputs(kernels: pd.DataFrame) -> Section:
    distinct = kernels.drop_duplicates(["item", "code", "outputs"])
    ran = distinct[distinct["outputs"] != "not_run"]
    distinct = pd.concat([ran, distinct[~distinct["item"].isin(ran["item"])]])
    return section(
        "code_vs_outputs",
        "Code against outputs",
        _crosstab(distinct, "code", "outputs"),
        "Kernels; one whose verdicts differ between architectures counts under each.",
        "Too little data: no pair was compared.",
    )


def _expected_speed(timings: pd.DataFrame) -> pd.Series:
    """What the instruction count alone would lead one to expect."""
    count = (
        timings["sass_instructions"].astype(float).fillna(timings["ptx_unpredicated"].astype(float))
    )
    return np.sign(count).map({-1: "faster", 0: "unchanged", 1: "slower"})


def counts_against_speed(timings: pd.DataFrame) -> Section:
    words = {"faster": "fewer", "unchanged": "equal", "slower": "more"}
    frame = timings.assign(instructions=_expected_speed(timings).map(words))
    return section(
        "static_vs_speed",
        "Static against measured verdicts",
        (
            {"code": code, **row}
            for code, group in frame.groupby("code")
            for row in _crosstab(group, "instructions", "speed")
        ),
        "Timings, by the code verdict and the change in SASS instructions.",
        _NO_TIMINGS,
    )


def disagreements(kernels: pd.DataFrame, timings: pd.DataFrame) -> Section:
    rows = []
    wrong = kernels["outputs"].isin(["differ", "fault"])
    quiet = kernels[wrong & (kernels["code"] != "structural")]
    for each in quiet.drop_duplicates("item").itertuples():
        rows.append(
            {
                "pair": each.item,
                "static": f"{each.code}: equal counts",
                "measured": f"outputs: {each.outputs}",
                **({"bound set by": None} if len(timings) else {}),
            }
        )
    expected = _expected_speed(timings)
    decided = timings["speed"].isin(["faster", "slower", "unchanged"])
    for each in timings[decided & expected.notna() & (timings["speed"] != expected)].itertuples():
        rows.append(
            {
                "pair": each.item,
                "static": f"{each.sass_instructions:+.0f} SASS instructions",
                "measured": f"{each.speed} ({each.delta_pct:+.1f}%) on {each.gpu} at {each.shape}",
                "bound set by": each.limit,
            }
        )
    has_data = len(timings) or (kernels["outputs"] != "not_run").any()
    return section(
        "disagreements",
        "Pairs on which they disagree",
        rows,
        "The counts point one way and the run another.",
        "None." if has_data else "Too little data: nothing was run.",
    )


def agreement_by_limit(timings: pd.DataFrame) -> Section:
    decided = timings[timings["speed"].isin(["faster", "slower", "unchanged"])]
    agrees = (decided["speed"] == _expected_speed(decided)).groupby(decided["limit"])
    return section(
        "limits",
        "Agreement, by what sets the roofline",
        ({"bound set by": limit, "n": len(each), "agree": each.sum()} for limit, each in agrees),
        "An instruction count says little about a kernel that waits on memory or on its launch.",
        "Too little data: this needs timings from a bundled GPU, or with --device.",
    )


def one_timing_each(timings: pd.DataFrame) -> pd.DataFrame:
    """An item's first shape stands for it, since its shapes are not independent."""
    return timings[timings["speed"] != "invalid"].drop_duplicates(["item", "gpu"])


def correlations(timings: pd.DataFrame) -> Section:
    rows = []
    for gpu, group in one_timing_each(timings).groupby("gpu", sort=False):
        for name in DELTAS:
            if len(known := group.dropna(subset=[name])):
                found = ranks.spearman(known[name].astype(float), known["delta_pct"])
                rho, p = found or (None, None)
                rows.append({"gpu": gpu, "delta": name, "n": len(known), "rho": rho, "p": p})
    return section(
        "correlations",
        "Rank correlation of each static delta with Delta-perf%",
        rows,
        "Spearman's rho, with a two-sided permutation p-value that is not corrected for the number "
        f"of rows. A dash is too little data: under {ranks.LEAST_ITEMS} pairs, or no variation.",
        _NO_TIMINGS,
    )


def timing_grid(timings: pd.DataFrame) -> pd.DataFrame:
    chosen = one_timing_each(timings)
    grid = chosen.pivot(index="item", columns="gpu", values="delta_pct")
    return grid[list(chosen["gpu"].unique())].astype(float)


def concordance(timings: pd.DataFrame) -> Section:
    grid = timing_grid(timings).dropna()
    found = ranks.kendalls_w(grid.to_numpy().T) if grid.size else None
    signs = np.sign(grid)
    row = {
        "gpus": grid.shape[1],
        "n": len(grid),
        "w": found and found.value,
        "p": found and found.p,
    }
    row["one sign on every GPU"] = int(((signs == 1).all(axis=1) | (signs == -1).all(axis=1)).sum())
    return section(
        "concordance",
        "Do the GPUs rank the pairs alike?",
        [row] if found else [],
        "Kendall's W, from 0 (not at all) to 1, over the pairs timed on every GPU.",
        f"Too little data: this needs {ranks.LEAST_ITEMS} pairs timed on each of two GPUs.",
    )


def estimate_against_speed(timings: pd.DataFrame) -> Section:
    by_gpu = one_timing_each(timings).dropna(subset=["estimate"]).groupby("gpu")
    return section(
        "estimate_vs_speed",
        "The estimate against timings",
        ({"gpu": gpu, **row} for gpu, group in by_gpu for row in estimates.scores(group)),
        "With 95% Wilson intervals. The error is that of the new side's time.",
        "Too little data: this needs timings from a bundled GPU, or with --device.",
    )


def across_architectures(kernels: pd.DataFrame) -> Section:
    rows = []
    for name, level in DELTAS.items():
        groups = kernels.dropna(subset=[name]).groupby(["item", "compiler"])
        values = groups[name].nunique()[groups["arch"].nunique() > 1]
        if len(values):
            varying = sorted({item for item, _ in values[values > 1].index})
            row = {
                "delta": name,
                "level": level,
                "n": len(values),
                "holds": int((values == 1).sum()),
            }
            rows.append(row | {"varies in": varying})
    return section(
        "architectures",
        "Which static deltas hold across architectures",
        rows,
        "`holds` counts the pairs whose delta is the same on every architecture swept.",
        "Too little data: sweep with two or more architectures, as in --arch sm_80,sm_90.",
    )


def gates(kernels: pd.DataFrame) -> Section:
    """A pair trips a gate if any of its kernels does, on any architecture."""
    rows = []
    for gate in GATES:
        for label in ("wrong-result", "performance", "harmless"):
            column = kernels.loc[kernels["label"] == label, f"gate_{gate}"].astype(float)
            outcomes = column.groupby(kernels["pair"]).max()
            tripped, judged = int(outcomes.sum()), int(outcomes.count())
            if found := ranks.rate(tripped, judged):
                rows.append(
                    {
                        "gate": gate,
                        "class": label,
                        "measure": "false alarms" if label == "harmless" else "recall",
                        "tripped": tripped,
                        "n": judged,
                        "rate": found.value,
                        "low": found.low,
                        "high": found.high,
                        "not judged": len(outcomes) - judged,
                    }
                )
    return section(
        "gates",
        "Recall and false alarms of each gate",
        rows,
        "With 95% Wilson intervals. `paper` is any change in PTX registers. "
        "A gate that could judge no pair is left out.",
        "Too little data: no pair has a `class` in its pair.toml.",
    )


def each_pair(kernels: pd.DataFrame) -> Section:
    def words(values: pd.Series) -> str:
        return ", ".join(values.dropna().unique())

    rows = (
        {
            "pair": item,
            "class": words(group["label"]) or None,
            "code": words(group["code"]),
            "outputs": words(group["outputs"]),
            "trips": ", ".join(gate for gate in GATES if (group[f"gate_{gate}"] == 1).any()),
        }
        for item, group in kernels.groupby("item")
    )
    note = "Over every architecture and GPU."
    return section("pairs", "Each pair", rows, note, "Too little data: no pair was compared.")
