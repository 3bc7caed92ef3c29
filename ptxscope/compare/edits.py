"""Folds a kernel's changes for reading: each under the edit that led to it, or as a rewrite."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict, replace

from ptxscope.compare import change_list, mix
from ptxscope.compare.blame import Blame
from ptxscope.compare.changes import Difference
from ptxscope.compare.tracer import Line, Tracer
from ptxscope.inputs.build import Kernel
from ptxscope.results import Change, Edit, Effect, Finding, Located, Rewrite

_FOLD_INDEXING_FROM = 3  # changes on an edited line; fewer are as short to read as they are
_FEW_INSTRUCTIONS = 4  # as many as one change names
_FOLD_WORK_FROM = 4
# A rewrite has changes on so many lines, with such a share of the instructions left unmatched.
_REWRITE = (7, 1 / 3)
_PARTIAL_REWRITE = (15, 1 / 20)


class Reading(NamedTuple):
    edits: tuple[Edit, ...] = ()
    untraced: tuple[Effect, ...] = ()
    rewrite: Rewrite | None = None

    @property
    def effects(self) -> list[Effect]:
        return [*(effect for edit in self.edits for effect in edit.effects), *self.untraced]


def read(
    old: Kernel,
    new: Kernel,
    differences: Sequence[Difference],
    findings: Sequence[Finding],
    tracer: Tracer,
    use_ptx: bool,
) -> Reading:
    blame = tracer.blame
    causes = [tracer.cause(blame.line_of(each.change)) for each in differences]
    # The compiler moves code about, and names do not lead to all of it.
    tools = {(each.build.compiler, each.build.cubin.assembler) for each in (old, new)}
    only = tracer.only_edit(filter(None, causes)) if len(tools) == 1 else None
    busiest = next((line for line, _ in Counter(causes).most_common() if line), None)
    by_cause: dict[Line | None, list[Difference]] = defaultdict(list)
    for each, cause in zip(differences, causes, strict=True):
        is_stray = each.folds_as == "indexing" and not each.change.line
        by_cause[cause or only or (busiest if is_stray else None)].append(each)
    led_to: dict[Line | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        led_to[tracer.cause(blame.line_of(finding)) or only].append(finding)
    lines = dict.fromkeys(filter(None, [*tracer.own_edits, *by_cause, *led_to]))
    edits = tuple(
        _edit(line, by_cause[line], led_to[line], tracer)
        for line in sorted(lines, key=lambda line: _reading_order(line, blame))
    )
    indexing, rest = _split_indexing(by_cause[None], None)
    untraced = (*_listed(rest), *_folded("indexing", indexing, mix.index_sort))
    untraced_lines = {each.line for each in untraced}
    changed_lines = sum(bool(edit.effects) for edit in edits) + len(untraced_lines)
    return Reading(edits, untraced, _rewrite(old, new, differences, changed_lines, use_ptx))


def at_definition(difference: Difference, tracer: Tracer) -> Difference:
    """Moves a changed constant to the edited macro or global constant that it comes from."""
    change, blame = difference.change, tracer.blame
    is_constant = change.kind == "constant" and not difference.folds_as
    cause = tracer.cause(blame.line_of(change)) if is_constant else None
    if cause and (statement := blame.statement(*cause)) and not statement.function:
        return difference._replace(change=replace(change, **blame.fields(*cause)))
    return difference


def _reading_order(line: Line, blame: Blame) -> tuple[str, int, bool]:
    place, side = line
    if side == "new":
        return blame.new.short_name(place.path), place.line, False
    above = (blame.forward(place._replace(line=n)) for n in range(place.line, 0, -1))
    if now := next(filter(None, above), None):
        return blame.new.short_name(now.path), now.line, True
    return blame.old.short_name(place.path), 0, True


def _edit(
    line: Line, differences: list[Difference], findings: list[Finding], tracer: Tracer
) -> Edit:
    (place, side), blame = line, tracer.blame
    indexing, rest = _split_indexing(differences, _spot(Located(**blame.fields(*line))))
    effects = _merged(_listed(rest))
    work = [each for each in rest if each.folds_as]
    if len(_merged(_listed(work))) >= _FOLD_WORK_FROM:
        others = _merged(_listed(each for each in rest if not each.folds_as))
        effects = [*others, *_folded("work", work, mix.sort_of)]
    before = blame.text_before(place) if side == "new" else None
    arrival: Literal["moved", "added"] = "moved" if place in tracer.moves.values() else "added"
    return Edit(
        state="removed" if side == "old" else arrival if before is None else "changed",
        old_source=before,
        effects=(*effects, *_folded("indexing", indexing, mix.index_sort)),
        findings=tuple(findings),
        **blame.fields(*line),
    )


def _spot(item: Located) -> tuple[Any, ...]:
    return item.path, item.line, item.side


def _split_indexing(
    differences: list[Difference], edited: tuple[Any, ...] | None
) -> tuple[list[Difference], list[Difference]]:
    """The index arithmetic to fold, and the rest."""

    def follows(each: Difference) -> bool:
        return edited is not None and _spot(each.change) != edited

    def folds(each: Difference) -> bool:
        # A test, branch or load that came or went is the point of an edit, if it lies on that line.
        is_work = each.change.kind in ("added", "removed")
        matters = is_work and any(mix.is_test(op) or not mix.is_integer(op) for op in each.opcodes)
        return each.folds_as == "indexing" and (follows(each) or not matters)

    indexing = list(filter(folds, differences))
    least = 2 if any(map(follows, indexing)) else _FOLD_INDEXING_FROM
    is_spread = len(_listed(indexing)) >= least
    if not is_spread and sum(bool(each.opcodes) for each in indexing) <= _FEW_INSTRUCTIONS:
        return [], differences
    return indexing, [each for each in differences if not folds(each)]


def _listed(differences: Iterable[Difference]) -> list[Effect]:
    return [Effect(**asdict(change)) for change in change_list.listed(differences)]


def _merged(effects: list[Effect]) -> list[Effect]:
    """Merges the same change on several lines into one effect."""
    alike: dict[object, list[Effect]] = defaultdict(list)
    for each in effects:
        # The words for several unlike instructions hold their counts, so those do not add up.
        is_counted = each.kind in ("added", "removed") and ", " in (each.old or each.new or "")
        alike[each.kind, each.old, each.new, each.detail, is_counted and _spot(each)].append(each)
    return [
        replace(group[0], sites=sum(each.sites for each in group), lines=len(group))
        for group in alike.values()
    ]


def _folded(kind: str, differences: list[Difference], sort: Callable[[str], str]) -> list[Effect]:
    if not differences:
        return []
    delta: Counter[str] = Counter()
    for each in differences:
        delta.update(map(sort, each.came))
        delta.subtract(map(sort, each.went))
    changes: list[Change] = [each.change for each in differences]
    first = min(changes, key=lambda c: (c.file is None, c.file or "", c.line or 0))
    place = {name: getattr(first, name) for name in Located.__struct_fields__}
    effect = Effect(
        kind=kind,
        old=None,
        new=None,
        sites=sum(each.sites for each in changes),
        lines=len({_spot(each) for each in changes if each.line}),
        delta={name: n for name, n in sorted(delta.items(), key=lambda i: -abs(i[1])) if n},
        **place,
    )
    return [effect]


def _rewrite(
    old: Kernel, new: Kernel, differences: Sequence[Difference], lines: int, use_ptx: bool
) -> Rewrite | None:
    if lines < min(_REWRITE[0], _PARTIAL_REWRITE[0]):
        return None
    before, after = mix.of_kernel(old, use_ptx), mix.of_kernel(new, use_ptx)
    unmatched = sum(each.change.kind in ("added", "removed") for each in differences)
    share = unmatched / (before.total() + after.total())
    whole, partial = (
        lines >= many and share >= much for many, much in (_REWRITE, _PARTIAL_REWRITE)
    )
    if not (whole or partial):
        return None
    sorts = sorted(before | after, key=lambda name: -abs(after[name] - before[name]))
    counts = {name: (before[name], after[name]) for name in sorts}
    return Rewrite(partial=not whole, lines=lines, unmatched_share=share, mix=counts)
