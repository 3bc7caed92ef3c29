"""The blocks that describe one kernel, across its architectures."""

from collections.abc import Iterator, Sequence

from ptxscope.report.document import (
    Block,
    Cell,
    Listing,
    Paragraph,
    Site,
    Span,
    Table,
    Tone,
)
from ptxscope.results import Change, Finding, KernelDiff, KernelInfo, Metrics, Outputs, Row, Speed
from ptxscope.words import plural, show_shape

MAX_SITES = 12
TONES: dict[str, Tone] = {
    **dict.fromkeys(("identical", "same", "unchanged", "faster"), "good"),
    **dict.fromkeys(("semantic", "structural", "fault", "differ", "slower"), "bad"),
    **dict.fromkeys(("codegen", "added", "removed", "inconclusive", "invalid"), "warn"),
}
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
_RUN_ROWS = {
    "executed_instructions": "instructions run",
    "executed_flops": "FLOPs run",
    "executed_bytes_requested": "global bytes requested",
    "executed_bytes_distinct": "global bytes distinct",
}
_MARKS: dict[str, tuple[str, Tone]] = {
    "same": (" ", None),
    "changed": ("!", "warn"),
    "removed": ("-", "bad"),
    "added": ("+", "good"),
}


def verdict(word: str) -> Span:
    return Span(word.replace("_", " "), TONES.get(word))


def signals(entries: Sequence[KernelDiff]) -> Table:
    """One row for each signal, or more where architectures or GPUs differ."""
    rows: list[list[Cell]] = []
    for signal, lines in (
        (
            "code",
            [(k.arch, k.code, k.summary + " (from SASS)" * (k.basis == "sass")) for k in entries],
        ),
        ("outputs", [(k.arch, k.outputs.verdict, outputs_text(k.outputs)) for k in entries]),
        ("speed", [(k.arch, *line) for k in entries for s in k.speed for line in _speed_lines(s)]),
    ):
        archs: dict[tuple[str, str], list[str]] = {}
        for arch, word, text in lines:
            archs.setdefault((word, text), []).append(arch)
        for (word, text), where in archs.items():
            prefix = f"{', '.join(dict.fromkeys(where))}: " * (
                len(set(where)) < len(entries) and bool(word)
            )
            rows.append([signal, verdict(word), prefix + text])
            signal = ""
    return Table(rows, left=3)


def outputs_text(outputs: Outputs) -> str:
    text = outputs.reason or ""
    if witness := outputs.witness:
        element = f"{witness.buffer}[{','.join(map(str, witness.index))}]"
        text = f"{show_shape(witness.shape)}: " * bool(witness.shape)
        text += f"{element} {witness.old} -> {witness.new}, "
        text += f"{witness.differing:,} of {plural(witness.values, 'value')}"
    if outputs.side:
        text = f"{outputs.side} side{'s' * (outputs.side == 'both')}, {text}"
    if outputs.file:
        text += f", at {outputs.file}:{outputs.line}"
    where = ["CPU" if outputs.device == "cpu" else outputs.device]
    where += ["guessed launch"] * (outputs.launch == "guessed")
    return f"{text} ({', '.join(filter(None, where))})" if outputs.device else text


def _speed_lines(speed: Speed) -> Iterator[tuple[str, str]]:
    where = ", ".join(filter(None, [speed.gpu, show_shape(speed.shape)]))
    if None in (speed.delta_pct, speed.low_pct, speed.high_pct) or not (speed.old and speed.new):
        yield speed.verdict, f"{where}: " * bool(where) + (speed.reason or "")
        return
    interval = f"{speed.delta_pct:+.1f}% [{speed.low_pct:+.1f}, {speed.high_pct:+.1f}]"
    times = f"{speed.old.median_us:,.1f} -> {speed.new.median_us:,.1f} µs"
    yield speed.verdict, f"{interval}  {times}  ({where}, {speed.l2} L2)"
    yield from (("", text) for text in (speed.reason, speed.agreement) if text)


def change_text(change: Change) -> str:
    text = " -> ".join(dict.fromkeys(side for side in (change.old, change.new) if side is not None))
    is_work = change.kind in ("added", "removed")
    sites = plural(change.sites, "instruction" if is_work else "site") if change.sites > 1 else None
    asides = ", ".join(
        filter(None, [change.detail, sites, change.callee and f"in {change.callee}"])
    )
    return f"{text}  ({asides})" if text and asides else text or asides


def sites(entries: Sequence[KernelDiff | KernelInfo], limit: int | None) -> Iterator[Block]:
    """Findings and changes under their source lines; lines with findings are never cut."""
    found: dict[tuple[str, str | None], dict[tuple[Span, str], list[str]]] = {}
    for entry in entries:
        items: list[Change | Finding] = [*entry.findings, *getattr(entry, "changes", ())]
        for item in items:
            place = (
                f"{item.file}:{item.line}" + " (old)" * (item.side == "old") if item.file else ""
            )
            if isinstance(item, Finding):
                remark = Span(item.rule, "bad"), item.message
            else:
                remark = Span(item.kind, "warn"), change_text(item)
            found.setdefault((place, item.source), {}).setdefault(remark, []).append(entry.arch)
    flagged = sum(any(label.tone == "bad" for label, _ in each) for each in found.values())
    shown = list(found.items())[: limit and max(limit, flagged)]
    for (place, source), remarks in shown:
        lines = [
            (label, text + f"  [{', '.join(archs)}]" * (len(archs) < len(entries)))
            for (label, text), archs in remarks.items()
        ]
        yield Site(place, source, lines)
    if hidden := len(found) - len(shown):
        yield Paragraph(
            Span(f"  ... and changes on {plural(hidden, 'more line')}; --all lists them", "quiet")
        )


def number(field: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "?"
    sign = sign if value else ""
    return f"{value:{sign}.0%}" if field == "occupancy" else f"{value:{sign},}"


def _visible_rows(sides: Sequence[Metrics]) -> Iterator[tuple[str, str]]:
    for label, field, always in _ROWS:
        values = [getattr(side, field) for side in sides]
        is_unknown_stack = field == "stack_bytes" and None in values
        if any(values) or (always and set(values) != {None}) or is_unknown_stack:
            yield label, field


def numbers(entries: Sequence[KernelInfo]) -> Iterator[Block]:
    sides = [entry.metrics for entry in entries]
    rows = [
        [label, *(number(field, getattr(side, field)) for side in sides)]
        for label, field in _visible_rows(sides)
    ]
    mixes = [side.ptx_mix or {} for side in sides]
    at = next((n + 1 for n, row in enumerate(rows) if row[0] == "PTX instructions"), 0)
    families = dict.fromkeys(family for mix in mixes for family in mix)
    rows[at:at] = ([f"  {name}", *(str(mix.get(name, 0)) for mix in mixes)] for name in families)
    yield Table(rows, ["", *(entry.arch for entry in entries)])
    yield _occupancy_note(sides)


def deltas(entries: Sequence[KernelDiff]) -> Iterator[Block]:
    sides = [side for entry in entries for side in (entry.old, entry.new) if side]
    rows = []
    for label, field in _visible_rows(sides):
        row: list[Cell] = [label]
        for entry in entries:
            row += (number(field, getattr(s, field)) if s else "-" for s in (entry.old, entry.new))
            row.append(_delta(entry, field))
        rows.append(row)
    rows += _executed_rows(entries)
    header = [""]
    for entry in entries:
        header += [f"{entry.arch} old" if len(entries) > 1 else "old", "new", "delta"]
    yield Table(rows, header)
    ran = next((entry.executed for entry in entries if entry.executed), None)
    if any(side.block_threads for side in sides):
        at = f"; run counts at {show_shape(ran.old.shape)}" if ran and ran.old.shape else ""
        yield _occupancy_note(sides, at)
    if ran and len(ran.lines) > 1:
        lines = [
            [
                f"{each.file}:{each.line}",
                *(
                    number("", n, "+")
                    for n in (each.instructions, each.flops, each.bytes_requested)
                ),
            ]
            for each in ran.lines[:3]
        ]
        yield Table(lines, ["run, by line", "instructions", "FLOPs", "bytes"])


def _executed_rows(entries: Sequence[KernelDiff]) -> Iterator[list[Cell]]:
    for field, label in _RUN_ROWS.items():
        row: list[Cell] = [label]
        for entry in entries:
            works = (entry.executed.old, entry.executed.new) if entry.executed else ()
            row += [number(field, work.totals[field]) for work in works] or ["-", "-"]
            row.append(_delta(entry, field))
        if any(entry.delta.get(field) for entry in entries):
            yield row


def _delta(entry: KernelDiff, field: str) -> Cell:
    change = entry.delta.get(field)
    return "" if change is None else Span(number(field, change, "+"), "strong" if change else None)


def _occupancy_note(sides: Sequence[Metrics], more: str = "") -> Paragraph:
    sides = [side for side in sides if side.block_threads]  # a baseline does not keep it
    blocks = " and ".join(
        dict.fromkeys(f"{s.block_threads} threads ({s.block_source})" for s in sides)
    )
    limits = ", then ".join(dict.fromkeys(side.occupancy_limit or "?" for side in sides))
    return Paragraph(Span(f"  occupancy at {blocks}, limited by {limits}{more}", "quiet"))


def listings(entries: Sequence[KernelDiff | KernelInfo]) -> Iterator[Block]:
    for entry in entries:
        for language, rows in entry.listings.items():
            yield Paragraph(Span(f"  {language.upper()}, {entry.arch}", "strong"))
            width = min(max((len(row.old or "") for row in rows), default=0), 60)
            yield (
                Listing([_listing_line(row, width) for row in rows])
                if rows
                else Paragraph("  none")
            )


def _listing_line(row: Row, width: int) -> Span:
    mark, tone = _MARKS[row.mark]
    left = f"{row.old_line or '':>4}  {row.old or '':<{width}}  " if width else ""
    return Span(f"{mark} {left}{row.new_line or '':>4}  {row.new or ''}".rstrip(), tone)
