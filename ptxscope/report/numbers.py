"""The tables of a kernel's numbers."""

from collections.abc import Iterator, Sequence

from ptxscope.report import traffic
from ptxscope.report.document import Block, Cell, Note, Span, Table
from ptxscope.results import KernelDiff, KernelInfo, LineDelta, Metrics
from ptxscope.support.words import show_shape

# A label, a field, and whether the row is shown when it is zero throughout.
_ROWS = (
    ("PTX registers", "ptx_registers", True),
    ("PTX instructions", "ptx_instructions", True),
    ("PTX local bytes", "ptx_local_bytes", False),
    ("PTX local accesses", "ptx_local_accesses", False),
    ("registers", "registers", True),
    ("spill store bytes", "spill_store_bytes", True),
    ("spill load bytes", "spill_load_bytes", False),
    ("stack bytes", "stack_bytes", False),
    ("shared bytes", "shared_bytes", False),
    ("dynamic shared bytes", "dynamic_shared_bytes", False),
    ("SASS instructions", "sass_instructions", True),
    ("occupancy", "occupancy", True),
)
_ALARMING = ("spill_store_bytes", "stack_bytes")  # shown in a diff even if they did not change
_IN_THE_SUMMARY = ("ptx_registers", "ptx_instructions")
_DETAILS = ("global_requests", "sectors_per_ideal", "shared_requests")  # others imply them
_MOST_LINES = 10
_RUN_ROWS = {
    "executed_instructions": "instructions run",
    "executed_flops": "FLOPs run",
    "executed_bytes_requested": "global bytes requested",
    "executed_bytes_distinct": "global bytes distinct",
}


def number(field: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "?"
    sign = sign if value else ""
    return f"{value:{sign}.0%}" if field == "occupancy" else f"{round(value, 2):{sign},.15g}"


def _visible_rows(sides: Sequence[Metrics]) -> Iterator[tuple[str, str]]:
    for label, field, always in _ROWS:
        values = [getattr(side, field) for side in sides]
        is_unknown_stack = field == "stack_bytes" and None in values
        if any(values) or (always and set(values) != {None}) or is_unknown_stack:
            yield label, field


def of_inspection(entries: Sequence[KernelInfo], everything: bool) -> Iterator[Block]:
    sides = [entry.metrics for entry in entries]
    rows = [
        [label, *(number(field, getattr(side, field)) for side in sides)]
        for label, field in _visible_rows(sides)
    ]
    mixes = [side.ptx_mix or {} for side in sides]
    at = next((n + 1 for n, row in enumerate(rows) if row[0] == "PTX instructions"), 0)
    families = dict.fromkeys(family for mix in mixes for family in mix)
    rows[at:at] = ([f"  {name}", *(str(mix.get(name, 0)) for mix in mixes)] for name in families)
    totals = [entry.traffic.counters.totals if entry.traffic else {} for entry in entries]
    for field, label in traffic.TOTALS.items():
        if field not in _DETAILS and any(each.get(field) for each in totals):
            rows.append([label, *(traffic.amount(each.get(field)) for each in totals)])
    yield Table(rows, ["", *(entry.arch for entry in entries)])
    yield Note(Span(_occupancy_text(sides), "quiet"))
    if counted := next((entry.traffic for entry in entries if entry.traffic), None):
        yield Note(Span(traffic.basis_text(counted), "quiet"))
        yield from traffic.of_lines(counted.lines, everything)


def of_diff(entries: Sequence[KernelDiff], everything: bool) -> Iterator[Block]:
    sides = [side for entry in entries for side in (entry.old, entry.new) if side]
    static = {
        field: _static_row(label, field, entries)
        for label, field in _visible_rows(sides)
        if everything or any(_is_news(entry, field) for entry in entries)
    }
    counted = next((entry.traffic for entry in entries if entry.traffic), None)
    has_counts = everything or any(map(is_worth_counting, entries))
    # These are at a smaller shape than the counters, which tell more.
    executed = list(_executed_rows(entries)) if everything or (has_counts and not counted) else []
    counters = list(_counter_rows(entries, everything)) if has_counts else []
    header = [""]
    for entry in entries:
        header += [f"{entry.arch} old" if len(entries) > 1 else "old", "new", "delta"]
    ran = next((entry.executed for entry in entries if entry.executed), None)
    remarks = []
    if rows := [*static.values(), *executed, *counters]:
        yield Table(rows, header)
    if "occupancy" in static and any(side.block_threads for side in sides):
        remarks.append(_occupancy_text(sides))
    if executed and ran and ran.old.shape:
        remarks.append(f"run at {show_shape(ran.old.shape)}")
    if counters and counted:
        remarks.append(traffic.basis_text(counted.new))
    if remarks:
        yield Note(Span("; ".join(remarks), "quiet"))
    if everything and ran and len(ran.lines) > 1:
        yield _work_by_line(ran.lines[:_MOST_LINES])


def is_worth_counting(entry: KernelDiff) -> bool:
    """Whether counts are worth showing. They say little of a wrong kernel, or at a guessed size."""
    has_size = entry.outputs.launch != "guessed" or any(each.guessed for each in entry.findings)
    return has_size and not entry.outputs.is_wrong


def _static_row(label: str, field: str, entries: Sequence[KernelDiff]) -> list[Cell]:
    row: list[Cell] = [label]
    for entry in entries:
        row += (number(field, getattr(s, field)) if s else "-" for s in (entry.old, entry.new))
        row.append(_delta(entry, field))
    return row


def _is_news(entry: KernelDiff, field: str) -> bool:
    if field in _IN_THE_SUMMARY and entry.old and entry.new:
        return False
    values = {getattr(side, field) if side else None for side in (entry.old, entry.new)}
    return len(values) > 1 or (field in _ALARMING and values != {0})


def _work_by_line(lines: Sequence[LineDelta]) -> Table:
    rows = [
        [
            f"{each.file}:{each.line}",
            *(number("", n, "+") for n in (each.instructions, each.flops, each.bytes_requested)),
        ]
        for each in lines
    ]
    return Table(rows, ["run, by line", "instructions", "FLOPs", "bytes"])


def _executed_rows(entries: Sequence[KernelDiff]) -> Iterator[list[Cell]]:
    for field, label in _RUN_ROWS.items():
        row: list[Cell] = [label]
        for entry in entries:
            works = (entry.executed.old, entry.executed.new) if entry.executed else ()
            row += [number(field, work.totals[field]) for work in works] or ["-", "-"]
            row.append(_delta(entry, field))
        if any(entry.delta.get(field) for entry in entries):
            yield row


def _counter_rows(entries: Sequence[KernelDiff], everything: bool) -> Iterator[list[Cell]]:
    pairs = [(e.traffic.old, e.traffic.new) if e.traffic else (None, None) for e in entries]
    totals = [[side.counters.totals if side else {} for side in pair] for pair in pairs]
    for field, label in traffic.TOTALS.items():
        values = [[side.get(field) for side in sides] for sides in totals]
        is_news = field not in _DETAILS and any(traffic.is_notable(*pair) for pair in values)
        if is_news or (everything and any(map(any, values))):
            row: list[Cell] = [label]
            for entry, pair in zip(entries, values, strict=True):
                row += (*map(traffic.amount, pair), _delta(entry, field))
            yield row


def _delta(entry: KernelDiff, field: str) -> Cell:
    change = entry.delta.get(field)
    return "" if change is None else Span(number(field, change, "+"), "strong" if change else None)


def _occupancy_text(sides: Sequence[Metrics]) -> str:
    sides = [side for side in sides if side.block_threads]  # a baseline does not keep it
    blocks = " and ".join(
        dict.fromkeys(f"{s.block_threads} threads ({s.block_source})" for s in sides)
    )
    limits = ", then ".join(dict.fromkeys(side.occupancy_limit or "?" for side in sides))
    return f"occupancy at {blocks}, limited by {limits}"
