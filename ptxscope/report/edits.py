"""A kernel's changes and findings under source lines, the edited ones first."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ptxscope.report.document import LONGEST_SOURCE, Block, Note, Paragraph, Site, Span, Table
from ptxscope.report.kernels import change_text, place_text
from ptxscope.report.numbers import number
from ptxscope.report.text import height
from ptxscope.results import Change, Edit, Effect, Finding, KernelDiff, KernelInfo, Located
from ptxscope.support.words import cut, first_few, plural

UNFOLDED = "Every change, at the line where it shows"
_SETTLED_ROWS = 11  # for the edits of a kernel whose outputs agree
_MOST_BRIEF_SITES = 3
_MOST_EFFECTS = 6  # under one edit
_MOST_IDLE = 3  # edits with no effect that are shown; more are only named
_MOST_SORTS = 6
_MOST_MIX_ROWS = 6
_GAP = 3  # edited lines this near each other are named as one stretch


class _Remark(NamedTuple):
    arch: str
    under: Located
    label: Span
    text: Span


def of_diff(entries: Sequence[KernelDiff], everything: bool) -> list[Block]:
    if any(entry.rewrite for entry in entries):
        return [*_rewrite(entries, everything), *findings(entries)]
    blocks = list(_in_full(entries, everything))
    # Where the outputs agree, there is no bug to look for among the changes.
    is_settled = all(entry.outputs.verdict == "same" and entry.edits for entry in entries)
    is_long = is_settled and not everything and height(blocks) > _SETTLED_ROWS
    return list(_in_brief(entries)) if is_long else blocks


def _has_finding(site: Site) -> bool:
    return any(label.tone == "bad" for label, _ in site.remarks)


def fitted(blocks: Sequence[Block], rows: int, shown: Collection[str]) -> list[Block]:
    """Drops the lines that are `shown` already, and cuts the rest to `rows`. Findings stay."""
    sites = [each for each in blocks if isinstance(each, Site) and not _has_finding(each)]
    repeated = [each for each in sites if each.place and each.place in shown]
    kept = [each for each in blocks if each not in repeated]
    if repeated:
        places = first_few([each.place for each in repeated], _MOST_IDLE)
        kept.append(Note(Span(f"also reached by the edit at {places}, shown above", "quiet")))
    # Lines with no effect go first, and then the last.
    spare = [each for each in reversed(sites) if each not in repeated]
    spare.sort(key=lambda site: any(label.tone == "warn" for label, _ in site.remarks))
    excess, hidden = height(kept) - rows, list[int]()
    for site in spare if any(map(_has_finding, _only_sites(kept))) else spare[:-1]:
        if excess + 2 * bool(hidden) > 0:  # the line that counts them takes two rows
            excess -= height([site]) - 1
            hidden.append(id(site))
    kept = [each for each in kept if id(each) not in hidden]
    if hidden:
        more = f"... and changes on {plural(len(hidden), 'more line')}; --all lists them"
        kept.append(Note(Span(more, "quiet")))
    return kept


def _only_sites(blocks: Sequence[Block]) -> list[Site]:
    return [each for each in blocks if isinstance(each, Site)]


def _in_brief(entries: Sequence[KernelDiff]) -> Iterator[Block]:
    """The findings, and the first effect of the first few edits."""
    remarks = [_remark(each, each, entry.arch) for entry in entries for each in entry.findings]
    for entry in entries:
        telling = [edit for edit in entry.edits if edit.effects and edit.side != "old"]
        remarks += (_remark(e.effects[0], e, entry.arch) for e in telling[:_MOST_BRIEF_SITES])
    yield from _sites(remarks, len(entries))
    changes = plural(max(len(entry.changes) for entry in entries), "change")
    yield Note(Span(f"edited: {_stretches(entries[0].edits)}; --all lists the {changes}", "quiet"))


def _in_full(entries: Sequence[KernelDiff], everything: bool) -> Iterator[Block]:
    active = {_place(e) for entry in entries for e in entry.edits if e.effects or e.findings}
    idle = {_place(e): e for entry in entries for e in entry.edits if _place(e) not in active}
    shows_idle = len(idle) <= _MOST_IDLE
    remarks: list[_Remark] = []
    for entry in entries:
        for edit in entry.edits:
            if shows_idle or _place(edit) in active:
                remarks += _of_edit(edit, entry.arch, None if everything else _MOST_EFFECTS)
        traced = {finding for edit in entry.edits for finding in edit.findings}
        remarks += (_remark(f, f, entry.arch) for f in entry.findings if f not in traced)
    yield from _sites(remarks, len(entries))
    if not shows_idle:
        named = _stretches(list(idle.values()))
        yield Note(Span(f"also edited, with no change traced there: {named}", "quiet"))
    untraced = list(_untraced(entries))
    if untraced and (active or idle):
        yield Paragraph(Span("  not traced to an edit:", "quiet"))
    yield from _sites(untraced, len(entries))


def _untraced(entries: Sequence[KernelDiff]) -> Iterator[_Remark]:
    for entry in entries:
        # A record stored before edits were traced has its changes alone.
        rest = entry.untraced if entry.edits or entry.untraced else entry.changes
        yield from (_remark(item, item, entry.arch) for item in rest)


def findings(entries: Sequence[KernelDiff | KernelInfo]) -> Iterator[Block]:
    remarks = (_remark(each, each, entry.arch) for entry in entries for each in entry.findings)
    return _sites(remarks, len(entries))


def unfolded(entries: Sequence[KernelDiff]) -> list[Block]:
    """Every change at the line where it shows; nothing if none was folded."""
    effects = (each for entry in entries for edit in entry.edits for each in edit.effects)
    untraced = (each for entry in entries for each in entry.untraced)
    is_folded = any(each.is_folded for each in (*effects, *untraced))
    if not (is_folded or any(entry.rewrite for entry in entries)):
        return []
    remarks = (_remark(each, each, entry.arch) for entry in entries for each in entry.changes)
    return list(_sites(remarks, len(entries)))


def _rewrite(entries: Sequence[KernelDiff], everything: bool) -> Iterator[Block]:
    entry = next(each for each in entries if each.rewrite)
    assert entry.rewrite
    share, extent = entry.rewrite.unmatched_share, " in part" if entry.rewrite.partial else ""
    text = f"  rewritten{extent}: {share:.0%} of the instructions have no partner"
    yield Paragraph(text if everything else f"{text}; --all lists the changes")
    if entry.edits:
        yield Note(f"edited: {_stretches(entry.edits)}")
    rows = [
        [sort, number("", old), number("", new), number("", new - old, "+")]
        for sort, (old, new) in entry.rewrite.mix.items()
        if old != new
    ]
    arch = f", {entry.arch}" if len(entries) > 1 else ""
    shown = rows if everything else rows[:_MOST_MIX_ROWS]
    yield Table(shown, [f"{entry.basis.upper()} mix{arch}", "old", "new", "delta"])
    if rest := len(rows) - len(shown):
        yield Note(Span(f"... and {plural(rest, 'smaller change')} in the mix", "quiet"))


def _place(item: Located) -> str:
    return place_text(item.file, item)


def _stretches(edits: Sequence[Edit]) -> str:
    """Names edited lines, as in `k.cu:3-9, 14; c.h:2`.

    Deleted lines are named only where nothing else was edited.
    """
    files: dict[str | None, list[list[int]]] = {}
    for edit in [each for each in edits if each.side != "old"] or edits:
        runs = files.setdefault(f"{edit.file} (old)" if edit.side == "old" else edit.file, [])
        if runs and 0 < (edit.line or 0) - runs[-1][-1] <= _GAP:
            runs[-1][1:] = [edit.line or 0]
        else:
            runs.append([edit.line or 0])
    spans = {file: ["-".join(map(str, run)) for run in runs] for file, runs in files.items()}
    return "; ".join(f"{file}:{first_few(each, 8)}" for file, each in spans.items())


def _of_edit(edit: Edit, arch: str, most: int | None) -> Iterator[_Remark]:
    if edit.old_source == edit.source:
        yield _Remark(arch, edit, Span("line reindented", "quiet"), Span(""))
    elif edit.old_source is not None:
        was = Span(cut(edit.old_source, LONGEST_SOURCE), is_code=True)
        yield _Remark(arch, edit, Span("was", "quiet"), was)
    elif edit.state != "removed" or not edit.effects:  # its place already says "(old)"
        yield _Remark(arch, edit, Span(f"line {edit.state}", "quiet"), Span(""))
    items: list[Change | Finding] = [*edit.findings, *edit.effects[:most]]
    yield from (_remark(item, edit, arch) for item in items)
    if most and edit.effects[most:]:
        text = f"and {plural(len(edit.effects) - most, 'more change')}; --all lists them"
        yield _Remark(arch, edit, Span("...", "quiet"), Span(text))


def _remark(item: Change | Finding, under: Located, arch: str) -> _Remark:
    lines = item.lines if isinstance(item, Effect) else 1
    where, place = "", _place(item)
    near = place.replace(f"{under.file}:", "line ") if item.file == under.file else place
    if lines > 1:
        where = f"at {near} and {lines - 1:,} more"
    elif place not in ("", _place(under)):
        where = f"at {near}"
    if isinstance(item, Effect) and item.is_folded:
        moved = [f"{sort} {count:+,}" for sort, count in item.delta.items()]
        text = f"instructions: {first_few(moved, _MOST_SORTS) or 'as many of each sort'}"
    elif isinstance(item, Change):
        return _Remark(arch, under, Span(item.kind, "warn"), Span(change_text(item, where)))
    else:
        text = f"with a guessed launch, {item.message}" if item.guessed else item.message
    label = Span(item.rule, "bad") if isinstance(item, Finding) else Span(item.kind, "warn")
    return _Remark(arch, under, label, Span(f"{text}  ({where})" if where else text))


def _sites(remarks: Iterable[_Remark], architectures: int) -> Iterator[Block]:
    found: dict[tuple[str, str | None], dict[tuple[Span, Span], dict[str, None]]] = {}
    for arch, under, label, text in remarks:
        site = found.setdefault((_place(under), under.source), {})
        site.setdefault((label, text), {})[arch] = None
    for (place, source), site in found.items():
        lines = []
        for (label, text), archs in site.items():
            only = f"  [{', '.join(archs)}]" if len(archs) < architectures else ""
            lines.append((label, text._replace(text=text.text + only)))
        yield Site(place, source, lines)
