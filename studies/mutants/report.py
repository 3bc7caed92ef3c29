"""The study's tables and figure, from its stored results."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ptxscope.report import figures
from ptxscope.results import Section
from ptxscope.speed.statistics import ranks
from ptxscope.sweeps import analysis
from studies.mutants.mutations import Mutant
from studies.mutants.review import GATES
from studies.tables import PAGE, markdown_table, publish

Stored = dict[str, dict[str, Any]]
_HARSH = "needs a harsh input"


def write(
    mutants: Sequence[Mutant], truths: Stored, reviews: Stored, out: Path, is_whole: bool
) -> str:
    """Saves mutants.csv and the figure, and gives the tables. A whole study goes in the manual."""
    frame = pd.DataFrame(
        {
            "language": "Triton" if each.original.is_triton else "CUDA",
            "pair": each.original.path.parent.name,
            "line": each.line,
            **truths[each.name],
            **reviews[each.name],
        }
        for each in mutants
        if each.name in truths and each.name in reviews
    )
    tried = len(frame)
    frame = frame[(frame["truth"] != "invalid") & frame["code"].notna()]
    frame.to_csv(out / "mutants.csv", index=False)
    source = (
        f"{len(frame)} mutants of {frame['pair'].nunique()} kernels, "
        f"{(frame['language'] == 'Triton').sum()} of them in Triton. "
        "Ground truth: the source run by g++ or Triton's interpreter."
    )
    figures.COLOURS[_HARSH] = "#d55e00"
    figures.save(figures.gate_rates(_section(frame), source), out, "mutants")
    gates = markdown_table(_table(frame, GATES))
    if is_whole and tried == len(mutants):
        publish("mutants", f"{source}\n\n{gates}")
        shutil.copy(out / "mutants.png", PAGE.with_name("images"))
    by_language = pd.concat(
        _table(own, GATES[-2:]).assign(gate=lambda t, name=name: f"{name}: " + t["gate"])
        for name, own in frame.groupby("language")
    )
    odd = frame[frame["outputs"] != (frame["truth"] != "harmless")].sort_values(["truth", "code"])
    shown = ["truth", "shown_by", "code", "searched", "stricter", "pair", "line", "reason"]
    return "\n\n".join(
        [
            f"{source} {tried - len(frame)} more do not compile.",
            gates,
            markdown_table(by_language),
            "Where `outputs` and the ground truth part:",
            markdown_table(odd[shown].fillna("")),
        ]
    )


def _rate(outcomes: pd.Series) -> str:
    tripped, judged = int(outcomes.sum()), int(outcomes.count())
    if not (found := ranks.rate(tripped, judged)):
        return ""
    return f"{tripped}/{judged}, {found.value:.1%} ({100 * found.low:.0f}–{100 * found.high:.0f})"


def _table(frame: pd.DataFrame, gates: Sequence[str]) -> pd.DataFrame:
    truth = frame["truth"]
    return pd.DataFrame(
        {
            "gate": gate,
            "recall": _rate(frame[gate][truth != "harmless"]),
            "of those that need a harsh input": _rate(frame[gate][truth == "harsh"]),
            "false alarms": _rate(frame[gate][truth == "harmless"]),
            "not judged": int(frame[gate].isna().sum()),
        }
        for gate in gates
    )


def _section(frame: pd.DataFrame) -> Section:
    classes = (
        ("wrong-result", "recall", frame["truth"] != "harmless"),
        (_HARSH, "recall", frame["truth"] == "harsh"),
        ("harmless", "false alarms", frame["truth"] == "harmless"),
    )
    rows = []
    for gate in GATES:
        for label, measure, chosen in classes:
            tripped, judged = int(frame[gate][chosen].sum()), int(frame[gate][chosen].count())
            if found := ranks.rate(tripped, judged):
                counts = {"tripped": tripped, "n": judged}
                interval = {"rate": found.value, "low": found.low, "high": found.high}
                rows.append({"gate": gate, "class": label, "measure": measure} | counts | interval)
    return analysis.section("gates", "", rows, "", "")
