"""Merges stored sweeps into the two tables that every statistic is drawn from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ptxscope.gate import fail_on
from ptxscope.results import KernelDiff, Speed
from ptxscope.support.words import show_shape
from ptxscope.sweeps import records
from ptxscope.sweeps.records import Record

PAPER_GATE = "paper"  # any change in the count of PTX registers
GATES = (PAPER_GATE, "structural", "logic", "change", "regression", "outputs", "slower")
# The deltas that are set against time and compared across architectures, by where they come from.
DELTAS = {
    "ptx_instructions": "PTX",
    "ptx_unpredicated": "PTX",
    "ptx_registers": "PTX",
    "ptx_local_accesses": "PTX",
    "sass_instructions": "SASS",
    "registers": "SASS",
    "spill_store_bytes": "SASS",
    "occupancy": "SASS",
    "executed_instructions": "CPU run",
    "executed_flops": "CPU run",
    "executed_bytes_requested": "CPU run",
    "executed_bytes_distinct": "CPU run",
    "warp_instructions": "CPU run",
    "global_sectors": "CPU run",
}
_KERNEL_COLUMNS = ["pair", "kernel", "item", "label", "arch", "compiler", "gpu", "code", "outputs"]
_TIMING_COLUMNS = [
    "pair",
    "item",
    "gpu",
    "shape",
    "code",
    "speed",
    "limit",
    "delta_pct",
    "low_pct",
    "high_pct",
    "estimate",
    "estimate_pct",
    "estimate_error",
    "control_pct",
    "old_us",
    "new_us",
]


@dataclass
class Merged:
    """An `item` is one kernel of one pair under one compiler: the unit that statistics count."""

    kernels: pd.DataFrame  # a row for each item, architecture and GPU
    timings: pd.DataFrame  # a row for each item, GPU and timed shape
    records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def merge(folders: Sequence[Path]) -> Merged:
    kept: dict[tuple[Any, ...], Record] = {}
    stale = repeated = 0
    for folder in folders:
        found = sorted(records.read_all(folder), key=lambda record: record.finished)
        newest = {record.pair: record.inputs for record in found}
        for record in found:
            if record.inputs != newest[record.pair]:
                stale += 1
                continue
            compiler = record.result and record.result.new_compiler
            key = (record.pair, record.inputs, record.arch, record.gpu, compiler)
            repeated += key in kept
            kept[key] = max(record, kept.get(key, record), key=_worth)
    merged = from_records(list(kept.values()))
    if stale:
        merged.notes.append(
            f"{stale} records are left out: their pairs changed after they were made."
        )
    if repeated:
        merged.notes.append(f"{repeated} records repeat others; the newest that ran is kept.")
    return merged


def _worth(record: Record) -> tuple[bool, str]:
    kernels = record.result.kernels if record.result else ()
    return any(kernel.outputs.device for kernel in kernels), record.finished


def from_records(found: list[Record]) -> Merged:
    names = _pair_names(found)
    kernels = []
    timings: list[dict[str, Any]] = []
    for record in found:
        for kernel, row in _rows_of(record, names[record.pair, record.inputs]):
            tripped = {f"gate_{gate}": gate_result(kernel, gate) for gate in GATES}
            # A command's own results belong to no kernel, so they count against each.
            if record.result and (whole := record.result.outputs) and not tripped["gate_outputs"]:
                verdicts = {"failed": 1.0, "unknown": None}
                tripped["gate_outputs"] = verdicts.get(whole.outcome, tripped["gate_outputs"])
            kernels.append(row | tripped)
            timed = (speed for speed in kernel.speed if speed.delta_pct is not None)
            timings += (row | _timing_of(speed, kernel) for speed in timed)
    gates = [f"gate_{gate}" for gate in GATES]
    return Merged(
        pd.DataFrame(kernels, columns=[*_KERNEL_COLUMNS, *DELTAS, *gates]),
        timings_frame(timings),
        found,
    )


def _rows_of(record: Record, pair: str) -> Iterator[tuple[KernelDiff, dict[str, Any]]]:
    if not (result := record.result):
        return
    for kernel in result.kernels:
        row = {
            "pair": pair,
            "kernel": kernel.name,
            "item": f"{pair}:{kernel.name}" if len(result.kernels) > 1 else pair,
            "label": record.label,
            "arch": record.arch,
            "compiler": result.new_compiler,
            "gpu": record.gpu,
            "code": kernel.code,
            "outputs": kernel.outputs.verdict,
        }
        yield kernel, row | kernel.delta


def _timing_of(speed: Speed, kernel: KernelDiff) -> dict[str, Any]:
    """A timing's columns. The deltas are of the code that was timed, which for Triton varies."""
    return {
        **speed.delta,
        **_estimate_of(speed, kernel),
        "shape": show_shape(speed.shape),
        "speed": speed.verdict,
        "limit": speed.limit,
        "delta_pct": speed.delta_pct,
        "low_pct": speed.low_pct,
        "high_pct": speed.high_pct,
        "control_pct": speed.control_pct,
        "old_us": speed.old and speed.old.median_us,
        "new_us": speed.new and speed.new.median_us,
    }


def _estimate_of(speed: Speed, kernel: KernelDiff) -> dict[str, Any]:
    """The one for the GPU and the shape that were timed, if there is one."""
    devices = {each.device for each in kernel.rooflines if each.gpu == speed.gpu}
    for each in kernel.estimates:
        is_its_own = each.device in devices and each.shape == speed.shape
        if is_its_own and each.new_us and speed.new and speed.new.median_us:
            return {
                "estimate": each.verdict,
                "estimate_pct": each.delta_pct,
                "estimate_error": each.new_us / speed.new.median_us - 1,
            }
    return {}


def timings_frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=[*_TIMING_COLUMNS, *DELTAS])


def _pair_names(found: list[Record]) -> dict[tuple[str, str], str]:
    """Two sweeps may hold different pairs under one name, and must not be mixed."""
    versions: dict[str, dict[str, None]] = {}
    for record in found:
        versions.setdefault(record.pair, {})[record.inputs] = None
    return {
        (pair, inputs): f"{pair}@{inputs[:6]}" if len(digests) > 1 else pair
        for pair, digests in versions.items()
        for inputs in digests
    }


def gate_result(kernel: KernelDiff, gate: str) -> float | None:
    """1 if it trips, 0 if it passes, None if it cannot be judged."""
    if gate == PAPER_GATE:
        change = kernel.delta.get("ptx_registers")
        return None if change is None else float(change != 0)
    return {"passed": 0.0, "failed": 1.0}.get(fail_on.outcome(fail_on.judge([kernel], [gate])))
