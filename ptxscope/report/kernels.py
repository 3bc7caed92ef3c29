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
from ptxscope.results import (
    Change,
    Finding,
    KernelDiff,
    KernelInfo,
    Located,
    Outputs,
    Row,
    Speed,
)
from ptxscope.support.words import plural, show_shape

MAX_SITES = 12
TONES: dict[str, Tone] = {
    **dict.fromkeys(("identical", "same", "unchanged", "faster"), "good"),
    **dict.fromkeys(("semantic", "structural", "fault", "differ", "slower"), "bad"),
    **dict.fromkeys(("codegen", "added", "removed", "inconclusive", "invalid"), "warn"),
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
    by_signal: dict[str, list[tuple[str, str, str]]] = {
        "code": [(k.arch, k.code, _code_text(k)) for k in entries],
        "outputs": [(k.arch, k.outputs.verdict, outputs_text(k.outputs)) for k in entries],
        "speed": [(k.arch, *line) for k in entries for s in k.speed for line in _speed_lines(s)],
    }
    rows: list[list[Cell]] = []
    for signal, lines in by_signal.items():
        archs: dict[tuple[str, str], dict[str, None]] = {}
        for arch, word, text in lines:
            archs.setdefault((word, text), {})[arch] = None
        for number, ((word, text), where) in enumerate(archs.items()):
            if word and len(where) < len(entries):
                text = f"{', '.join(where)}: {text}"
            rows.append(["" if number else signal, verdict(word), text])
    return Table(rows, left=3)


def _code_text(entry: KernelDiff) -> str:
    return f"{entry.summary} (from SASS)" if entry.basis == "sass" else entry.summary


def outputs_text(outputs: Outputs) -> str:
    text = outputs.reason or ""
    if witness := outputs.witness:
        element = f"{witness.buffer}[{','.join(map(str, witness.index))}]"
        text = f"{show_shape(witness.shape)}: " if witness.shape else ""
        text += f"{element} {witness.old} -> {witness.new}, "
        text += f"{witness.differing:,} of {plural(witness.values, 'value')}"
    if outputs.side:
        text = f"{outputs.side} side{('s' if outputs.side == 'both' else '')}, {text}"
    if outputs.file:
        text += f", at {outputs.file}:{outputs.line}"
    where = ["CPU" if outputs.device == "cpu" else outputs.device]
    if outputs.launch == "guessed":
        where.append("guessed launch")
    return f"{text} ({', '.join(filter(None, where))})" if outputs.device else text


def _speed_lines(speed: Speed) -> Iterator[tuple[str, str]]:
    where = ", ".join(filter(None, [speed.gpu, show_shape(speed.shape)]))
    if None in (speed.delta_pct, speed.low_pct, speed.high_pct) or not (speed.old and speed.new):
        yield speed.verdict, (f"{where}: " if where else "") + (speed.reason or "")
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


def place_text(file: str | None, item: Located) -> str:
    if not (file and item.line):
        return ""
    return f"{file}:{item.line} (old)" if item.side == "old" else f"{file}:{item.line}"


def sites(entries: Sequence[KernelDiff | KernelInfo], limit: int | None) -> Iterator[Block]:
    """Findings and changes under their source lines; lines with findings are never cut."""
    found: dict[tuple[str, str | None], dict[tuple[Span, str], list[str]]] = {}
    for entry in entries:
        items: list[Change | Finding] = [*entry.findings, *getattr(entry, "changes", ())]
        for item in items:
            place = place_text(item.file, item)
            if isinstance(item, Finding):
                remark = Span(item.rule, "bad"), item.message
            else:
                remark = Span(item.kind, "warn"), change_text(item)
            found.setdefault((place, item.source), {}).setdefault(remark, []).append(entry.arch)
    flagged = sum(any(label.tone == "bad" for label, _ in each) for each in found.values())
    shown = list(found.items())[: limit and max(limit, flagged)]
    for (place, source), remarks in shown:
        lines = [
            (label, text + (f"  [{', '.join(archs)}]" if len(archs) < len(entries) else ""))
            for (label, text), archs in remarks.items()
        ]
        yield Site(place, source, lines)
    if hidden := len(found) - len(shown):
        yield Paragraph(
            Span(f"  ... and changes on {plural(hidden, 'more line')}; --all lists them", "quiet")
        )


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
