"""The blocks that describe one kernel, across its architectures."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ptxscope.report import estimates, profiles
from ptxscope.report.document import (
    Block,
    Cell,
    Listing,
    Note,
    Paragraph,
    Span,
    Tone,
    Verdicts,
)
from ptxscope.results import (
    FINDING_RULES,
    Change,
    KernelDiff,
    KernelInfo,
    Located,
    Outputs,
    Row,
    Speed,
    Witness,
)
from ptxscope.support.words import contrasted, plural, show_shape

TONES: dict[str, Tone] = {
    **dict.fromkeys(("identical", "same", "fixed", "unchanged", "faster", "likely_faster"), "good"),
    **dict.fromkeys(
        ("semantic", "structural", "fault", "differ", "wrong", "slower", "likely_slower"), "bad"
    ),
    **dict.fromkeys(FINDING_RULES, "bad"),
    **{"passed": "good", "failed": "bad", "unknown": "warn"},
    **dict.fromkeys(("codegen", "added", "removed", "inconclusive", "invalid"), "warn"),
}
_SIDES = {"old": "only the old side", "new": "new side", "both": "both sides"}
_MOST_REMARKS = 3
_OF_THE_HOST = ("command", "refused")
_RIGHT = {
    "old": "the old side is right",
    "new": "the new side is right",
    "both": "both sides are right",
    "neither": "neither side is right",
}
_MARKS: dict[str, tuple[str, Tone]] = {
    "same": (" ", None),
    "changed": ("!", "warn"),
    "removed": ("-", "bad"),
    "added": ("+", "good"),
}


def verdict(word: str) -> Span:
    return Span(word.replace("_", " "), TONES.get(word))


def signals(entries: Sequence[KernelDiff], everything: bool = False, said: str = "") -> Verdicts:
    """Makes a row for each signal that has something to say; more where architectures differ."""
    by_signal: dict[str, list[tuple[str, str, str]]] = {
        "code": [(k.arch, k.code, _code_text(k)) for k in entries],
        "outputs": [
            (k.arch, outputs_word(k.outputs), outputs_text(k.outputs, said)) for k in entries
        ],
        "speed": [
            (k.arch, *line) for k in entries for s in k.speed if s.gpu for line in _speed_lines(s)
        ],
        "estimate": [
            (k.arch, *line)
            for k in entries
            for each in estimates.telling(k, everything)
            for line in estimates.lines(each)
        ],
        "profile": [(k.arch, *profiles.verdict_line(k.profiles)) for k in entries if k.profiles],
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
    return Verdicts(rows)


def _code_text(entry: KernelDiff) -> str:
    return f"{entry.summary} (from SASS)" if entry.basis == "sass" else entry.summary


def outputs_word(outputs: Outputs) -> str:
    if outputs.verdict == "same" and outputs.is_wrong:
        return "wrong"  # by the reference
    return "fixed" if outputs.is_fix else outputs.verdict


def witness_text(witness: Witness, said: str = "") -> str:
    """Describes a witness, without repeating what `said` gives of its input."""
    parts = show_shape(witness.shape), witness.probe
    given = ", ".join(
        part for part in parts if part and not re.search(rf"{re.escape(part)}[,:]", said)
    )
    share = f"{witness.differing:,} of {plural(witness.values, 'value')}"
    return f"{given}: {witness.element} {witness.old} -> {witness.new}, {share}".removeprefix(": ")


def calls_text(calls: Sequence[Located]) -> str:
    return "".join(f", called from {each.file}:{each.line}" for each in calls)


def outputs_text(outputs: Outputs, said: str = "") -> str:
    """Describes an outputs verdict, without repeating a remedy that `said` gives."""
    text = outputs.reason or ""
    if outputs.verdict == "not_run" and outputs.gaps and outputs.gaps[0].remedy in said:
        text = outputs.gaps[0].message
    is_beside_fault = outputs.verdict == "fault"
    if outputs.witness and not is_beside_fault:
        text = "; ".join(filter(None, [witness_text(outputs.witness), text]))
    if outputs.side:
        text = f"{_SIDES[outputs.side]}, {text}"
    if outputs.file:
        text += f", at {outputs.file}:{outputs.line}{calls_text(outputs.calls)}"
    if is_beside_fault and outputs.witness:
        text += f"; the values differ: {witness_text(outputs.witness, text)}"
    elif is_beside_fault and outputs.values and outputs.fault_kind not in _OF_THE_HOST:
        # What an old fault spoilt is not compared. A race spoils nothing that can be told.
        is_partial = outputs.is_fix and outputs.fault_kind != "race"
        values = "the values that it did not spoil" if is_partial else "the values"
        text += f"; {values} {'agree' if outputs.values == 'same' else 'differ'}"
    if outputs.stricter:
        text += f"; stricter: it now needs {' and '.join(outputs.stricter)}"
    if outputs.right:
        text += f"; by {outputs.reference}, {_RIGHT[outputs.right]}"
    elif outputs.reference:
        text = f"against {outputs.reference}: {text}"
    counts = {"CPU" if name == "cpu" else name: count for name, count in outputs.inputs.items()}
    where = [device := "CPU" if outputs.device == "cpu" else outputs.device]
    if len(counts) > 1:
        where = [", ".join(f"{count:,} on {name}" for name, count in counts.items())]
        where = where if outputs.verdict == "same" else [f"seen on {device}", *where]
    if outputs.launch in ("guessed", "recorded"):
        where.append(f"{outputs.launch} launch")
    return f"{text} ({', '.join(filter(None, where))})" if outputs.device else text


def gaps(entries: Iterable[Outputs], said: str = "") -> Iterator[Note]:
    """Yields the gaps that neither the verdict's own line nor `said` gives."""
    left = (gap for each in entries for gap in each.gaps[each.verdict == "not_run" :])
    for gap in dict.fromkeys(left):
        if not (gap.message in said and gap.remedy in said):
            yield Note(Span(f"gap ({gap.kind}): {gap.message}; {gap.remedy}", "warn"))


def untimed(entries: Sequence[KernelDiff], everything: bool) -> list[str]:
    """Why changed kernels have no time, once for them all."""
    changed = [each for each in entries if each.old and each.new and each.code != "identical"]
    # The time of a wrong kernel is of no interest, and one that did not run says why itself.
    sound = [each for each in changed if everything or each.outputs.verdict == "same"]
    verdicts = {e.verdict for each in sound for e in each.estimates if e.delta_pct is not None}
    remarks = ["the estimate sees no clear change"] * (verdicts == {"unclear"} and not everything)
    for each in (each for each in sound if everything or each.outputs.has_launch):
        remarks += (f"no estimate: {e.reason}" for e in each.estimates if e.delta_pct is None)
    speeds = (speed for each in sound for speed in each.speed if speed.verdict == "not_measured")
    remarks += (f"speed not measured: {each.reason}" for each in speeds if not each.gpu)
    return [*dict.fromkeys(remarks)][: None if everything else _MOST_REMARKS]


def _speed_lines(speed: Speed) -> Iterator[tuple[str, str]]:
    where = ", ".join(filter(None, [speed.gpu, show_shape(speed.shape)]))
    if None in (speed.delta_pct, speed.low_pct, speed.high_pct) or not (speed.old and speed.new):
        yield speed.verdict, (f"{where}: " if where else "") + (speed.reason or "")
        return
    interval = f"{speed.delta_pct:+.1f}% [{speed.low_pct:+.1f}, {speed.high_pct:+.1f}]"
    times = f"{speed.old.median_us:,.1f} -> {speed.new.median_us:,.1f} µs"
    yield speed.verdict, f"{interval}  {times}  ({where}, {speed.l2} L2)"
    yield from (("", text) for text in (speed.reason, speed.agreement) if text)


def change_text(change: Change, where: str = "") -> str:
    sides = [side for side in (change.old, change.new) if side is not None]
    if change.kind == "signature" and change.old and change.new:
        sides = [*contrasted(change.old, change.new, "; ")]
    text = " -> ".join(dict.fromkeys(sides))
    is_work = change.kind in ("added", "removed")
    sites = plural(change.sites, "instruction" if is_work else "site") if change.sites > 1 else None
    asides = ", ".join(
        filter(None, [change.detail, sites, change.callee and f"in {change.callee}", where])
    )
    return f"{text}  ({asides})" if text and asides else text or asides


def place_text(file: str | None, item: Located) -> str:
    if not (file and item.line):
        return ""
    return f"{file}:{item.line} (old)" if item.side == "old" else f"{file}:{item.line}"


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
