"""The result of `check`, as blocks and as GitHub's annotations."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxscope.report import reviews
from ptxscope.report.document import (
    Block,
    Folded,
    Heading,
    Note,
    Paragraph,
    Site,
    Span,
    Tone,
    of_errors,
    printable,
)
from ptxscope.report.families import some
from ptxscope.report.kernels import place_text
from ptxscope.report.text import height
from ptxscope.results import Check, Violation
from ptxscope.support.words import first_few, plural


class _State(NamedTuple):
    word: str
    tone: Tone
    level: str | None  # of GitHub's annotation, and of SARIF's result


STATES = {  # the worst first
    "fail": _State("failed", "bad", "error"),
    "not_judged": _State("not judged", "bad", "error"),
    "warn": _State("warned", "warn", "warning"),
    "waived": _State("waived", "quiet", None),
}
_SITE_ROWS = 9
_MOST_NAMES = 5


def merged(result: Check, repeats: bool = True) -> Iterator[tuple[Violation, str]]:
    """One entry for each line and rule, the worst first, with the kernels that share it.

    Without `repeats`, a gap's remedy is given only once in the report.
    """
    said = result.advice or ""

    def rank(each: Violation) -> tuple[int, bool, bool]:
        is_deciding = each.kernel == result.deciding_kernel
        return list(STATES).index(each.state), each.rule != "outputs", not is_deciding

    groups: dict[object, list[Violation]] = {}
    for each in sorted(result.violations, key=rank):
        groups.setdefault(
            (each.state, each.rule, each.gap, each.path, each.line, each.line or each.message), []
        ).append(each)
    for group in groups.values():
        first, text = group[0], group[0].message
        if first.gap and first.remedy and (repeats or first.remedy not in said):
            text += f"; {first.remedy}"
            said += first.remedy
        if first.kernel:
            kernels = dict.fromkeys(each.kernel or "" for each in group)
            archs = dict.fromkeys(each.arch or "" for each in group)
            text += f"  ({some(list(kernels))}, {', '.join(archs)})"
        if first.state == "not_judged" and (first.kernel or first.gap):
            text += f"; to accept it, waive `{first.gap or first.rule}`"
        if first.waiver:
            text += f"; waived: {first.waiver}"
        yield first, text


def of_check(result: Check, everything: bool = False) -> Iterator[Block]:
    if result.updated is not None:
        yield Paragraph(f"{result.against} now holds {plural(result.updated, 'kernel')}; commit it")
    else:
        yield from reviews.of_review(result, list(opening(result, everything)), "", everything)
        if result.errors and not everything:
            yield Folded("What could not be built", of_errors(result.errors))


def opening(result: Check, everything: bool) -> Iterator[Block]:
    """The conclusion, and the lines that break a rule."""
    found = list(merged(result, repeats=everything))
    states = Counter[str](violation.state for violation, _ in found)
    counts = "".join(
        f"; {states[state]} {shown.word}" for state, shown in STATES.items() if states[state]
    )
    yield reviews.conclusion(result)
    yield Heading("check", f"against {result.against}{counts}")
    yield Note(reviews.total(result.kernels).text)
    sites = [
        Site(
            place_text(violation.path, violation),
            violation.source,
            [(Span(f"{state.word}: {violation.rule}", state.tone), text)],
        )
        for violation, text in found
        for state in [STATES[violation.state]]
    ]
    fitting = (n for n in range(1, _SITE_ROWS) if height(sites[:n]) <= _SITE_ROWS)
    count = len(sites) if everything else max(fitting, default=1)
    yield from sites[:count]
    if rest := sites[count:]:
        rules = Counter(f"{STATES[v.state].word}: {v.rule}" for v, _ in found[count:])
        tally = first_few([f"{n:,} {rule}" for rule, n in rules.items()], _MOST_NAMES)
        yield Note(f"... and {tally}; --all lists them")
        yield Folded("The other lines that break a rule", rest)
    if unused := result.unused_waivers:
        listed = first_few(unused, None if everything else _MOST_NAMES)
        yield Note(Span(f"waiver no longer needed: {listed}", "warn"))
    if result.unjudged:
        yield Note(Span(not_judged(result.unjudged), "warn"))


def not_judged(names: Sequence[str]) -> str:
    return f"the outputs of {plural(len(names), 'kernel')} were not judged: {some(names)}"


def in_checkout(path: str) -> str:
    """Returns a path from the top of the checkout, as GitHub wants it."""
    return os.path.relpath(path, os.environ.get("GITHUB_WORKSPACE", "."))


def annotations(result: Check) -> str:
    """Renders a check as GitHub's workflow commands."""

    def escaped(text: str, more: str = "") -> str:
        return "".join(f"%{ord(c):02X}" if c in "%" + more else c for c in printable(text))

    lines = [f"::error title=ptxscope::{escaped(each)}\n" for each in result.errors]
    for violation, text in merged(result):
        fields = {"title": f"ptxscope: {violation.rule}"}
        if violation.path:
            fields["file"] = in_checkout(violation.path)
            fields |= (
                {"line": str(violation.line)} if violation.line and violation.side != "old" else {}
            )
        if command := STATES[violation.state].level:
            listed = ",".join(f"{key}={escaped(value, ':,')}" for key, value in fields.items())
            lines.append(f"::{command} {listed}::{escaped(text)}\n")
    return "".join(lines)
