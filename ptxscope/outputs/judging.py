"""Compares what two runs wrote. The GPU and the CPU share this."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ptxscope.launch.buffers import Array
from ptxscope.launch.plan import Plan
from ptxscope.outputs import tolerance
from ptxscope.outputs.tolerance import Agreement, Side
from ptxscope.results import Outputs, Witness
from ptxscope.support.words import plural, show_shape

_EXACT = "bit for bit"


@dataclass
class Run:
    """One side at one shape. With `fault` or `skipped` set, the buffers mean nothing."""

    buffers: dict[str, Array] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    fault: str | None = None
    skipped: str | None = None
    place: dict[str, Any] = field(default_factory=dict)  # where the fault lies, as in Located
    read: set[str] = field(default_factory=set)  # of global memory; only the CPU knows


@dataclass
class Trial:
    """Both sides at one shape."""

    plans: tuple[Plan, Plan]
    runs: tuple[Run, Run]
    seed: int


def judge(trials: Sequence[Trial]) -> tuple[Outputs, Trial | None]:
    """The worst verdict over the shapes, and the trial that gave it."""
    if not trials:
        reason = "the launch file has no `check` shape; add one"
        return Outputs(verdict="not_run", reason=reason), None
    judged = [(_judge_one(trial), trial) for trial in trials]
    worst, trial = min(judged, key=lambda pair: severity(pair[0]))
    if worst.verdict == "same":
        how = next((each.reason for each, _ in judged if each.reason), _EXACT)
        worst = Outputs(verdict="same", reason=f"{how} on {plural(len(trials), 'shape')}")
    return worst, trial


def severity(outputs: Outputs) -> int:
    # A fault on the old side alone must not hide a difference at another shape from a gate.
    if outputs.verdict == "fault":
        return 2 if outputs.side == "old" else 0
    return {"differ": 1, "not_run": 3, "same": 4}[outputs.verdict]


def _judge_one(trial: Trial) -> Outputs:
    (old, new), shape = trial.runs, trial.plans[0].shape
    at = f"{show_shape(shape)}: " if shape else ""
    if old.fault or new.fault:
        side: Literal["old", "new", "both"] = "both" if old.fault and new.fault else "old"
        side = "new" if not old.fault else side
        run = new if new.fault else old
        place = {key: value for key, value in run.place.items() if key != "side"}
        return Outputs(verdict="fault", side=side, reason=f"{at}{run.fault}", **place)
    if old.skipped or new.skipped:
        return Outputs(verdict="not_run", reason=f"{at}{new.skipped or old.skipped}")
    written = _written(trial)
    agreements = []
    for before, after in written.values():
        if before.spec.dtype == after.spec.dtype and np.array_equal(before.bits, after.bits):
            continue
        agreements.append(agreement := tolerance.compare(before, after))
        if agreement.wrong.any():
            return Outputs(verdict="differ", witness=_witness(trial, before, after, agreement))
    if doubt := next(_doubts(trial, written), None):
        return Outputs(verdict="not_run", reason=at + doubt)
    loosest = max(agreements, key=lambda each: each.largest_error, default=None)
    how = _how_near(loosest) if loosest else None
    for name, (before, _) in written.items():
        blind = np.isnan(before.doubles)
        if blind.any() and (count := int((blind & before.changed).sum())):
            how = f"{how or _EXACT} ({count:,} of {blind.size:,} values in `{name}` are NaN)"
    return Outputs(verdict="same", reason=how)


def _how_near(agreement: Agreement) -> str:
    text = f"off by at most {agreement.largest_error:.2g}"
    # Rounding errs both ways. A wrong scale or rounding mode does not, however small it is.
    moved = agreement.grew + agreement.shrank
    if moved >= max(agreement.wrong.size // 4, 32) and not (agreement.grew and agreement.shrank):
        text += f" ({moved:,} values, all {'larger' if agreement.grew else 'smaller'})"
    return f"{text}, within rtol {agreement.rtol:g}, atol {agreement.atol:.2g}"


def _written(trial: Trial) -> dict[str, tuple[Side, Side]]:
    """The buffers that either side wrote, and that both have at one size."""
    old, new = (
        {b.name: Side(b, run.buffers[b.name].reshape(-1), trial.seed) for b in plan.buffers}
        for plan, run in zip(trial.plans, trial.runs, strict=True)
    )
    names = trial.runs[0].written | trial.runs[1].written
    return {
        name: (side, new[name])
        for name, side in old.items()
        if name in names and name in new and side.values.size == new[name].values.size
    }


def _doubts(trial: Trial, written: dict[str, tuple[Side, Side]]) -> Iterator[str]:
    """Why equal buffers would show nothing."""
    old, new = trial.runs
    for name in sorted((old.written | new.written) - written.keys()):
        yield f"`{name}` is written, but the two sides have no such buffer of one size to compare"
    if not written:
        yield "the kernel wrote nothing; check the launch"
    for name, (side, _) in written.items():
        if _has_only_nan(side):
            yield f"the kernel wrote only NaN to `{name}`; check the launch and its fills"
    for plan, run in zip(trial.plans, trial.runs, strict=True):
        for name, space in plan.unfilled:
            if space == "const" or name in run.read - run.written:
                yield f"nothing fills `{name}`, so it holds zeros; add it to [globals]"


def _has_only_nan(side: Side) -> bool:
    """The inputs that an update in place left alone are no results."""
    is_nan = np.isnan(side.doubles)
    if is_nan.all() or not is_nan.any():
        return bool(is_nan.any())
    results = is_nan[side.changed]
    return bool(results.size and results.all())


def _witness(trial: Trial, old: Side, new: Side, agreement: Agreement) -> Witness:
    return Witness(
        shape=trial.plans[0].shape,
        seed=trial.seed,
        buffer=new.spec.name,
        index=tuple(map(int, np.unravel_index(agreement.worst, old.spec.shape))),
        old=_shown(old, agreement.worst),
        new=_shown(new, agreement.worst),
        differing=int(agreement.wrong.sum()),
        values=old.values.size,
    )


def _shown(side: Side, at: int) -> int | float | str:
    value = side.values[at]
    if side.unwritten[at]:
        return "unwritten"
    if side.values.dtype.kind in "iub":
        return int(value)
    number = float(str(value))  # the fewest digits that mean this value in its own type
    return number if math.isfinite(number) else str(number)
