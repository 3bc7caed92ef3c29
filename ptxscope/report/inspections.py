"""The results of `inspect` and `doctor` as blocks."""

from collections import Counter
from collections.abc import Iterator

from ptxscope.report import edits, kernels, numbers
from ptxscope.report.document import Block, Cell, Heading, Note, Paragraph, Span, Table, Verdicts
from ptxscope.report.families import by_kernel, short
from ptxscope.results import Checkup, Inspection, KernelInfo
from ptxscope.support.words import cut, plural

_MOST_KERNELS = 10  # shown in full


def of_inspection(result: Inspection, everything: bool = False) -> Iterator[Block]:
    groups = sorted(by_kernel(result.kernels), key=lambda g: not any(map(_is_flagged, g)))
    if len(groups) > 1:
        yield _total(groups)
    if len(groups) > _MOST_KERNELS and not everything and not groups[0][0].listings:
        yield from _overview(result)
        groups = [group for group in groups if any(entry.outputs for entry in group)]
    for group in groups:
        archs = ", ".join(entry.arch for entry in group)
        yield Heading(short(group[0].name), f"{archs}  ({result.compiler})")
        yield from _outputs(group)
        yield from edits.findings(group)
        yield from numbers.of_inspection(group, everything)
        yield from kernels.listings(group)


def _total(groups: list[list[KernelInfo]]) -> Paragraph:
    wrong = sum(any(k.outputs and k.outputs.is_wrong for k in group) for group in groups)
    rules = Counter(rule for g in groups for rule in {f.rule for k in g for f in k.findings})
    counts = [f"{wrong:,} wrong"] * bool(wrong) + [
        f"{n:,} with {r}" for r, n in sorted(rules.items())
    ]
    text = f"{plural(len(groups), 'kernel')}: {', '.join(counts) or 'no findings'}"
    return Paragraph(Span(text, "bad" if counts else "strong"))


def _is_flagged(entry: KernelInfo) -> bool:
    return bool(entry.findings or (entry.outputs and entry.outputs.is_wrong))


def _outputs(group: list[KernelInfo]) -> Iterator[Block]:
    archs: dict[tuple[str, str], list[str]] = {}
    for entry in group:
        if found := entry.outputs:
            archs.setdefault((found.verdict, kernels.outputs_text(found)), []).append(entry.arch)
    rows: list[list[Cell]] = []
    for (word, text), where in archs.items():
        prefix = f"{', '.join(where)}: " if len(where) < len(group) else ""
        rows.append(["" if rows else "outputs", kernels.verdict(word), prefix + text])
    if rows:
        yield Verdicts(rows)
    yield from kernels.gaps(entry.outputs for entry in group if entry.outputs)
    for note in dict.fromkeys(note for entry in group for note in entry.notes):
        yield Note(note)


def _overview(result: Inspection) -> Iterator[Block]:
    entries = sorted(result.kernels, key=lambda k: (not k.findings, -(k.metrics.registers or 0)))
    fields = ("registers", "spill_store_bytes", "shared_bytes", "sass_instructions", "occupancy")
    rows: list[list[Cell]] = [
        [
            Span(cut(entry.name, 60), is_code=True),
            entry.arch,
            Span(", ".join(finding.rule for finding in entry.findings), "bad"),
            *(numbers.number(field, getattr(entry.metrics, field)) for field in fields),
        ]
        for entry in entries[: 3 * _MOST_KERNELS]
    ]
    yield Heading(result.input, f"({result.compiler})")
    header = ["kernel", "arch", "findings", "registers", "spills", "shared", "SASS", "occupancy"]
    yield Table(rows, header, left=3)
    hidden = f"{len(entries) - len(rows):,} more rows. " if len(entries) > len(rows) else ""
    yield Paragraph(Span(f"{hidden}--kernel NAME or --all gives the details", "quiet"))


def of_checkup(result: Checkup) -> Iterator[Block]:
    def state(ok: bool, needed_for: str) -> Span:
        return (
            Span("ok", "good") if ok else Span("missing", "bad" if needed_for == "code" else "warn")
        )

    yield Table([[p.name, state(p.ok, p.needed_for), p.detail] for p in result.probes], left=3)
    lacking = {probe.needed_for for probe in result.probes if not probe.ok}
    if "code" in lacking:
        yield Paragraph("ptxscope needs the missing tools above to compare kernels.")
    elif lacking:
        yield Paragraph("Kernels can be compared here, but not timed.")
