"""A diff as blocks: the conclusion, the worst kernel, and as much of the rest as fits a screen."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from ptxscope.inputs.names import template_name
from ptxscope.report import benchmarks, edits, hardware, kernels, numbers, profiles, traffic
from ptxscope.report.document import (
    Block,
    Cell,
    Conclusion,
    Folded,
    Heading,
    Note,
    Paragraph,
    Site,
    Span,
    Table,
    Verdicts,
    left_out,
    of_errors,
)
from ptxscope.report.families import (
    Family,
    Group,
    by_kernel,
    folded,
    short,
    some,
    title,
    worst,
    worst_first,
)
from ptxscope.report.text import SCREEN_ROWS, height, render
from ptxscope.results import CODE_WORST_FIRST, Check, Diff, KernelDiff, Outputs, Specialisation
from ptxscope.support.words import cut, first_few, plural, show_shape

_MOST_LISTED = 5  # of the families that are not shown in full
_MOST_NOTES = 4  # under one kernel
_MOST_ERRORS, _ERROR_ROWS = 3, 4
_FEWEST_EDIT_ROWS, _USUAL_EDIT_ROWS = 7, 12
_LONGEST_LISTED_NAME = 48


def conclusion(result: Diff | Check) -> Conclusion:
    return Conclusion(kernels.verdict(result.outcome), result.reason or "", result.advice or "")


def total(entries: Sequence[KernelDiff]) -> Paragraph:
    groups = by_kernel(entries)
    codes = Counter(min((e.code for e in group), key=CODE_WORST_FIRST.index) for group in groups)
    parts = [f"{codes[code]:,} {code}" for code in CODE_WORST_FIRST if codes[code]]

    def count(holds: Callable[[KernelDiff], object]) -> int:
        return sum(any(map(holds, group)) for group in groups)

    wrong = count(lambda entry: entry.outputs.is_wrong)
    has_any_run = any(entry.outputs.device for entry in entries)
    counts = {
        "with other outputs": wrong,
        "fixed": count(lambda entry: entry.outputs.is_wrong or entry.outputs.is_fix) - wrong,
        "run with the same outputs": len(groups) - count(lambda e: not _is_same(e.outputs)),
        "with a gap": count(lambda entry: has_any_run and entry.outputs.gaps),
        "with findings": count(lambda entry: entry.findings),
        "slower": count(lambda entry: entry.is_slower),
        "likely slower": count(lambda entry: entry.seems_slower),
    }
    more = [f"{n:,} {what}" for what, n in counts.items() if n]
    return Paragraph("; ".join([f"{plural(len(groups), 'kernel')}: {', '.join(parts)}", *more]))


def _is_same(outputs: Outputs) -> bool:
    return outputs.verdict == "same" and not outputs.is_wrong


def compilers(result: Diff) -> str:
    return " -> ".join(dict.fromkeys(filter(None, (result.old_compiler, result.new_compiler))))


def opening(result: Diff) -> Iterator[Block]:
    yield conclusion(result)
    if len(by_kernel(result.kernels)) > 1:
        yield total(result.kernels)


def of_diff(result: Diff, everything: bool = False) -> Iterator[Block]:
    return of_review(result, list(opening(result)), compilers(result), everything)


def of_review(
    result: Diff | Check, start: Sequence[Block], compiler: str, everything: bool
) -> Iterator[Block]:
    """`start`, and then the kernels. A command's own results lead only if they decided."""
    said = render(start)
    whole = list(of_whole(result.outputs, everything, said))
    is_decisive = result.outcome != "passed" and not result.deciding_kernel
    errors = of_errors(result.errors) if everything else _first_errors(result.errors)
    before = [*start, *(whole if is_decisive else ())]
    after = [*(() if is_decisive else whole), *errors, *closing(result, everything)]
    groups = worst_first(result.kernels, result.deciding_kernel)
    is_brief = len(groups) > 1 or isinstance(result, Check)
    quiet = [group for group in groups if is_brief and _is_quiet(group)]
    loud = [group for group in groups if not (is_brief and _is_quiet(group))]
    after[:0] = _of_quiet(quiet, everything)
    yield from before
    if everything:
        yield from (block for group in loud for block in _in_full(group, compiler))
    else:
        rows = SCREEN_ROWS + 1 - height(before) - height(after)
        yield from _on_one_screen(folded(loud), compiler, rows, said)
    yield from after


def _first_errors(errors: Sequence[str]) -> list[Block]:
    """The start of the first in its compiler's words, and a line for each of the next few."""
    starts = ["\n".join(each.split("\n")[:_ERROR_ROWS]) for each in errors[:1]]
    blocks = [*of_errors([f"left out: {e}" for e in starts]), *left_out(errors[1:_MOST_ERRORS])]
    if rest := errors[_MOST_ERRORS:]:
        blocks.append(Note(Span(f"... and {len(rest):,} more; --all lists them", "bad")))
    return blocks


def closing(result: Diff | Check, everything: bool) -> Iterator[Block]:
    for each in result.bench:
        yield from benchmarks.of_benchmark(each, everything)
    yield from map(Paragraph, result.notes)
    if remarks := kernels.untimed(result.kernels, everything):
        yield Paragraph(Span("; ".join(remarks), "quiet"))


def of_whole(outputs: Outputs | None, everything: bool, said: str = "") -> Iterator[Block]:
    """The command's own results, and the gaps that belong to no kernel."""
    if outputs and (outputs.gaps or outputs.verdict != "not_run"):
        word = kernels.verdict(kernels.outputs_word(outputs))
        caller = f"; from {outputs.caller}" if outputs.caller else ""
        yield Verdicts([["the program", word, kernels.outputs_text(outputs, said) + caller]])
        yield from _first_notes([*kernels.gaps([outputs], said)], everything)


def _first_notes(notes: list[Note], everything: bool) -> list[Note]:
    if everything or len(notes) <= _MOST_NOTES:
        return notes
    rest = plural(len(notes) - _MOST_NOTES + 1, "more remark")
    return [*notes[: _MOST_NOTES - 1], Note(Span(f"... and {rest}; --all lists them", "quiet"))]


def _is_quiet(group: Group) -> bool:
    """Nothing was found or run that a name in a list would not convey."""

    def has_news(entry: KernelDiff) -> bool:
        outputs = entry.outputs
        is_plain = entry.code == "identical" and not (outputs.is_wrong or outputs.is_fix)
        ran = (outputs.device or entry.notes) and not is_plain
        timed = any(speed.gpu for speed in entry.speed)
        profiled = entry.profiles and (entry.profiles.old or entry.profiles.new)
        estimated = any(each.verdict != "unclear" for each in entry.estimates)
        return any((ran, timed, estimated, profiled, entry.findings, entry.listings, outputs.gaps))

    codes = {entry.code for entry in group}
    return codes in ({"identical"}, {"added"}, {"removed"}) and not any(map(has_news, group))


def _of_quiet(groups: list[Group], everything: bool) -> Iterator[Block]:
    """Lists the quiet kernels by name, with each remark on them once."""
    rows: list[list[Cell]] = []
    for code in ("removed", "added", "identical"):
        if own := [group[0].name for group in groups if group[0].code == code]:
            rows.append([kernels.verdict(code), some(own, everything)])
    if rows:
        yield Verdicts(rows, left=2)
    names: dict[str, list[str]] = {}
    for group in groups:
        tried = (entry.outputs for entry in group if entry.outputs.device)
        unrun = (f"not run: {each.reason}" for each in tried if each.verdict == "not_run")
        for remark in dict.fromkeys((*unrun, *_notes(group))):
            names.setdefault(remark, []).append(group[0].name)
    notes = [Note(f"{some(own, everything)}: {remark}") for remark, own in names.items()]
    yield from _first_notes(notes, everything)


def _in_full(group: Group, compiler: str) -> Iterator[Block]:
    yield heading(group, compiler)
    yield from verdicts_and_edits(group)
    yield from figures(group, everything=True)
    if unfolded := edits.unfolded(group):
        yield Paragraph(Span(f"  {edits.UNFOLDED}", "strong"))
        yield from unfolded
    yield from kernels.listings(group)


def _on_one_screen(families: list[Family], compiler: str, rows: int, said: str) -> Iterator[Block]:
    """The first family, those with a listing or profile that was asked for, and others that fit."""
    shown: set[str] = set()
    rest: list[Family] = []
    for number, family in enumerate(families):
        room = rows - height(_listed([*rest, *families[number + 1 :]]))
        is_wanted = not number or any(each.listings or each.profiles for each in family[0])
        blocks = (
            list(_of_family(family, compiler, room, shown, said)) if is_wanted or not rest else []
        )
        if is_wanted or (blocks and height(blocks) <= room):
            yield from blocks
            rows -= height(blocks)
            shown |= {each.place for each in blocks if isinstance(each, Site)}
        else:
            rest.append(family)
    if rest:
        yield from _listed(rest)
        others = (b for each in rest for b in _of_family(each, compiler, SCREEN_ROWS, shown, said))
        yield Folded("The other kernels", others)


def _of_family(
    family: Family, compiler: str, rows: int, shown: Collection[str], said: str
) -> Iterator[Block]:
    """Shows one family.

    The edits take the rows that are left. If those are too few, the figures make way.
    """
    group, *alike = family
    above: list[Block] = [heading(group, compiler), kernels.signals(group, said=said)]
    below: list[Block] = [*_first_notes([*_remarks(group, False, said)], everything=False)]
    if alike:
        below.insert(0, _reach(family))
    own, tables = edits.of_diff(group, everything=False), list(figures(group, everything=False))
    rows -= height(above) + height(below)
    needed = height(own) if worst(group).outputs.is_wrong else min(height(own), _USUAL_EDIT_ROWS)
    is_tight = rows - height(tables) < needed
    if is_tight and not any(each.profiles for each in group):
        tables = []
    yield from above
    yield from edits.fitted(own, max(rows - height(tables), _FEWEST_EDIT_ROWS), shown)
    yield from (*below, *tables, *kernels.listings(group))


def _reach(family: Family) -> Note:
    first, *alike = (worst(group) for group in family)
    if all(template_name(each.name) == template_name(first.name) for each in alike):
        text = f"the same change reaches {plural(len(alike), 'more instance')}"
    else:
        names = some([each.name for each in alike])
        text = f"the same change reaches {plural(len(alike), 'more kernel')}: {names}"
    words = Counter(kernels.outputs_word(each.outputs) for each in alike)
    tally = ", ".join(f"{n:,} {word.replace('_', ' ')}" for word, n in words.items())
    is_alike = words.keys() == {kernels.outputs_word(first.outputs)}
    return Note(text if is_alike else f"{text}; their outputs: {tally}")


def _listed(families: Sequence[Family]) -> Iterator[Block]:
    """Lists the families that are not shown in full, a row for each."""
    if not families:
        return
    rows: list[list[Cell]] = []
    for group, *alike in families[:_MOST_LISTED]:
        entry = worst(group)
        alarms = [*dict.fromkeys(each.rule for kernel in group for each in kernel.findings)]
        alarms += ["slower"] * entry.is_slower + ["likely slower"] * entry.seems_slower
        alarms += ["stricter"] * bool(entry.outputs.stricter)
        alarms += dict.fromkeys(
            f"gap ({each.kind})"
            for each in entry.outputs.gaps[entry.outputs.verdict == "not_run" :]
        )
        name = cut(short(entry.name), _LONGEST_LISTED_NAME)
        rows.append(
            [
                f"{name} and {len(alike):,} more" if alike else name,
                kernels.verdict(entry.code),
                kernels.verdict(kernels.outputs_word(entry.outputs)),
                Span(first_few(alarms, 2), "warn"),
            ]
        )
    yield Table(rows, ["also changed; --all shows them", "code", "outputs", ""], left=4)
    if names := [group[0].name for family in families[_MOST_LISTED:] for group in family]:
        yield Note(f"and {some(names)}")


def _notes(group: Group) -> list[str]:
    return list(dict.fromkeys(note for entry in group for note in entry.notes))


def _recorded(entry: KernelDiff) -> str | None:
    if not (counts := entry.outputs.recorded):
        return None
    launches = counts.new or counts.old
    distinct = f", {counts.distinct:,} distinct" if 0 < counts.distinct < launches else ""
    return f"{plural(launches, 'launch')} recorded{distinct}"


def heading(group: Group, compiler: str) -> Heading:
    asides = "; ".join(filter(None, (compiler, _recorded(group[0]))))
    facts = group[0].input, ", ".join(entry.arch for entry in group), asides and f"({asides})"
    return Heading(title(group[0].old_name, group[0].name), "  ".join(filter(None, facts)))


def verdicts_and_edits(group: Group) -> Iterator[Block]:
    """Yields a kernel's verdicts, edits and remarks, with nothing left out."""
    yield kernels.signals(group, everything=True)
    yield from edits.of_diff(group, everything=True)
    yield from _remarks(group, everything=True)


def _remarks(group: Group, everything: bool, said: str = "") -> Iterator[Note]:
    """Yields a kernel's gaps and notes.

    A guessed launch is shown only where something went wrong in it.
    """
    yield from kernels.gaps((entry.outputs for entry in group), said)
    for caller in dict.fromkeys(filter(None, (entry.outputs.caller for entry in group))):
        yield Note(f"launched by {caller}")
    guessed = (e.outputs for e in group if everything or e.outputs.is_wrong)
    if guess := next((each.guess for each in guessed if each.guess), None):
        keys = ("grid", "block", "check") if everything else ("grid", "block")
        shown = [line for line in guess.splitlines() if line.startswith(keys)]
        yield Note(f"guessed launch: {'; '.join(shown)}")
    yield from map(Note, _notes(group))


def figures(group: Group, everything: bool) -> Iterator[Block]:
    yield from numbers.of_diff(group, everything)
    yield from _specialisations(group[0].specialisations, everything)
    counted = (entry for entry in group if everything or numbers.is_worth_counting(entry))
    if found := next((entry.traffic for entry in counted if entry.traffic), None):
        yield from traffic.of_diff(found, everything)
    yield from profiles.of_diff(group[0], everything)
    for roofline in (each for entry in group for each in entry.rooflines if everything):
        yield from hardware.of_roofline(roofline)


def _specialisations(variants: Sequence[Specialisation], everything: bool) -> Iterator[Block]:
    if len(variants) < 2:
        return
    codes = Counter(each.code for each in variants)
    tally = ", ".join(f"{codes[code]:,} {code}" for code in CODE_WORST_FIRST if codes[code])
    text = f"the numbers are for the first of {len(variants):,} specialisations: {tally}"
    yield Note(Span(text, "quiet"))
    if everything:
        rows: list[list[Cell]] = [
            [show_shape(each.shapes[0]), kernels.verdict(each.code)] for each in variants
        ]
        yield Table(rows, ["specialisation", "code"], left=2)
