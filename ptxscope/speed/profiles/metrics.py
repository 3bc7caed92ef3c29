"""Nsight Compute's metrics under the names of our own counts."""

import re
from collections.abc import Iterator
from typing import Literal

from ptxscope.speed.profiles.exports import MetricValue, ProfiledLaunch
from ptxscope.speed.profiles.numbers import Figures
from ptxscope.speed.profiles.ratios import with_ratios

StallUnit = Literal["cycles", "percent"]


def _executed(operation: str) -> list[str]:
    return [
        f"{unit}__{kind}inst_executed{operation}.sum"
        for unit in ("smsp", "sm")
        for kind in ("", "sass_")
    ]


def _shared(counter: str, operation: str) -> list[str]:
    units = ("smsp__sass_l1tex_", "sm__sass_l1tex_", "l1tex__")  # the last adds others' traffic
    return [f"{unit}data_{counter}_mem_shared_op_{operation}.sum" for unit in units]


# The metrics that give each, the best first. Those with spaces are the details page's labels.
_TIME = ("gpu__time_duration.sum", "duration")
_COUNTS = {
    "warp_instructions": [*_executed(""), "executed instructions"],
    "global_load_requests": ["l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum"],
    "global_load_sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"],
    "global_store_requests": ["l1tex__t_requests_pipe_lsu_mem_global_op_st.sum"],
    "global_store_sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"],
    "global_sectors": ["memory_l2_theoretical_sectors_global", "l2 theoretical sectors global"],
    "global_ideal_sectors": [
        "memory_l2_theoretical_sectors_global_ideal",
        "l2 theoretical sectors global ideal",
    ],
    "shared_load_requests": _executed("_op_shared_ld"),
    "shared_matrix_requests": _executed("_op_ldsm"),
    "shared_load_wavefronts": _shared("pipe_lsu_wavefronts", "ld")[-1:],  # with ldmatrix's
    "shared_load_conflicts": _shared("bank_conflicts_pipe_lsu", "ld")[-1:],
    "shared_store_requests": _executed("_op_shared_st"),
    "shared_store_wavefronts": _shared("pipe_lsu_wavefronts", "st"),
    "shared_store_conflicts": _shared("bank_conflicts_pipe_lsu", "st"),
    "shared_wavefronts": ["memory_l1_wavefronts_shared", "l1 wavefronts shared"],
    "shared_ideal_wavefronts": ["memory_l1_wavefronts_shared_ideal", "l1 wavefronts shared ideal"],
    "dram_read_bytes": ["dram__bytes_read.sum"],
    "dram_write_bytes": ["dram__bytes_write.sum"],
}
_AVERAGES = {
    "sectors_per_load": ["l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_ld.ratio"],
    "sectors_per_store": ["l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_st.ratio"],
    "active_lanes": [
        "smsp__thread_inst_executed_per_inst_executed.ratio",
        "avg. active threads per warp",
    ],
}
_STALLS: tuple[tuple[StallUnit, re.Pattern[str]], ...] = (
    ("cycles", re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")),
    ("cycles", re.compile(r"smsp__average_warp_latency_issue_stalled_(\w+)\.ratio")),
    ("cycles", re.compile(r"stall ([a-z ]+)")),
    ("percent", re.compile(r"smsp__warps?_issue_stalled_(\w+)_per_warp_active\.pct")),
)
_CAPABILITY = re.compile(r"(1?[0-9])(?:[.,]([0-9])0*)?")  # a spreadsheet saves 9.0 as 9
_NO_STALL = "selected"  # the cycle in which the warp issues


def time_us(launch: ProfiledLaunch, figures: Figures) -> float | None:
    reading = next((launch.metrics[name] for name in _TIME if name in launch.metrics), None)
    nanoseconds = figures.nanoseconds(reading) if reading else None
    return None if nanoseconds is None else nanoseconds / 1000


def counters(launch: ProfiledLaunch, figures: Figures) -> dict[str, float]:
    found: dict[str, float] = {}
    for table, read in ((_COUNTS, figures.count), (_AVERAGES, figures.ratio)):
        for name, metrics in table.items():
            values = (read(launch.metrics[each]) for each in metrics if each in launch.metrics)
            if (value := next((each for each in values if each is not None), None)) is not None:
                found[name] = value
    matrix_requests = found.pop("shared_matrix_requests", 0)
    if "shared_load_requests" in found:
        found["shared_load_requests"] += matrix_requests
    return with_ratios(found)


def stalls(launch: ProfiledLaunch, figures: Figures) -> tuple[dict[str, float], StallUnit | None]:
    for unit, pattern in _STALLS:
        values = {reason: figures.ratio(each) for reason, each in _stall_readings(launch, pattern)}
        if known := {reason: value for reason, value in values.items() if value is not None}:
            return known, unit
    return {}, None


def _stall_readings(
    launch: ProfiledLaunch, pattern: re.Pattern[str]
) -> Iterator[tuple[str, MetricValue]]:
    for name, reading in launch.metrics.items():
        if (found := pattern.fullmatch(name)) and found[1] != _NO_STALL:
            yield found[1].replace(" ", "_"), reading


def size(launch: ProfiledLaunch, figures: Figures, of: str) -> tuple[int, ...] | None:
    """`of` is "grid" or "block". Old releases have no column for either, but only metrics."""
    title = f"{of} size"
    if len(axes := re.findall(r"\d{1,10}", launch.facts.get(title, ""))) == 3:
        return tuple(map(int, axes))
    for names in ([f"launch__{of}_dim_{axis}" for axis in "xyz"], [f"launch__{of}_size"], [title]):
        if all(name in launch.metrics for name in names):
            return tuple(int(figures.count(launch.metrics[name]) or 0) for name in names)
    return None


def gpu(launch: ProfiledLaunch) -> str | None:
    if reading := launch.metrics.get("device__attribute_display_name"):
        return reading.text or None
    if name := launch.facts.get("device name"):
        return name
    capability = _CAPABILITY.fullmatch(launch.facts.get("cc", ""))
    return f"an sm_{capability[1]}{capability[2] or 0} GPU" if capability else None
