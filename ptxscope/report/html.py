"""Results as one page that needs no network. Jinja escapes everything that it is given."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2

from ptxscope.report import checks, edits, families, kernels, reviews, traffic
from ptxscope.report.document import Block, Span, of_errors, printable, span
from ptxscope.report.traffic import Heat
from ptxscope.results import Check, Diff, Flame, KernelDiff, Row
from ptxscope.support.words import show_shape

_MOST_ROWS = 4000  # of one listing
_CONTEXT = 6
_MOST_PLOTS = 20


@dataclass
class Disclosure:
    """A part of the page that opens on a click."""

    title: str
    badges: Sequence[Span]
    blocks: Iterable[Block]
    is_open: bool = False
    aside: str = ""
    figures: Iterable[Block] = ()  # below the panes
    unfolded: Sequence[Block] = ()  # behind one more click
    images: list[tuple[str, str]] = field(default_factory=list)
    panes: dict[str, list[Row | None]] = field(default_factory=dict)  # None stands for cut rows
    heat: Sequence[dict[int | None, Heat]] = ({}, {})  # on the old and the new source
    flame: Flame | None = None


def image(title: str, figure: Any) -> tuple[str, str]:
    from ptxscope.report.figures import encode

    return title, base64.b64encode(encode(figure, "svg")).decode()


def page(
    title: str,
    blocks: Iterable[Block],
    folds: Iterable[Disclosure] = (),
    images: Iterable[tuple[str, str]] = (),
    closing: Iterable[Block] = (),
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ptxscope.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals |= {
        "UNFOLDED": edits.UNFOLDED,
        "span": span,
        "kind": lambda block: type(block).__name__,
    }
    template = environment.get_template("page.html")
    return template.render(title=title, blocks=blocks, folds=folds, images=images, closing=closing)


def of_diff(result: Diff) -> str:
    title = f"{result.old_input} → {result.new_input}"
    return _of_review(result, title, reviews.opening(result), reviews.compilers(result))


def of_check(result: Check) -> str:
    return _of_review(result, "ptxscope check", checks.opening(result, everything=True), "")


def _of_review(result: Diff | Check, title: str, opening: Iterable[Block], compiler: str) -> str:
    groups = families.worst_first(result.kernels, result.deciding_kernel)
    folds = []
    for rank, group in enumerate(groups):
        fold = fold_of(group, compiler)
        worst = families.worst(group)
        fold.is_open, fold.flame = rank == 0, worst.flame
        fold.panes = {name: _shortened(rows) for name, rows in worst.listings.items() if rows}
        fold.heat = _heat(worst)
        fold.images = list(_plots(group)) if rank < _MOST_PLOTS else []
        folds.append(fold)
    blocks = [*opening, *reviews.of_whole(result.outputs, True), *of_errors(result.errors)]
    return page(title, blocks, folds, closing=reviews.closing(result, everything=True))


def fold_of(group: list[KernelDiff], compiler: str, title: str = "") -> Disclosure:
    worst = families.worst(group)
    words = [
        worst.code,
        kernels.outputs_word(worst.outputs),
        *dict.fromkeys(each.verdict for each in worst.speed if each.gpu),
        *dict.fromkeys(each.rule for each in worst.findings),
        *dict.fromkeys(each.verdict for each in worst.estimates if each.verdict != "unclear"),
    ]
    heading = reviews.heading(group, compiler)
    return Disclosure(
        title or heading.text,
        [kernels.verdict(word) for word in words],
        reviews.verdicts_and_edits(group),
        aside=heading.aside,
        figures=reviews.figures(group, everything=True),
        unfolded=edits.unfolded(group),
    )


def _heat(entry: KernelDiff) -> list[dict[int | None, Heat]]:
    """Returns the heat of the source pane's lines.

    It holds one file, so lines are matched by their text too.
    """
    rows = entry.listings.get("source", ())
    panes = (
        {(row.old_line, row.old.strip()) for row in rows if row.old},
        {(row.new_line, row.new.strip()) for row in rows if row.new},
    )
    sides = (entry.traffic.old, entry.traffic.new) if entry.traffic else (None, None)
    return traffic.heat(
        [
            [each for each in side.lines if (each.line, each.source) in pane] if side else []
            for side, pane in zip(sides, panes, strict=True)
        ]
    )


def _plots(group: list[KernelDiff]) -> Iterator[tuple[str, str]]:
    if not any(entry.rooflines or any(each.old for each in entry.speed) for entry in group):
        return
    from ptxscope.report import plots

    for entry in group:
        for each in entry.rooflines:
            points = [(side, bound) for side in ("old", "new") if (bound := getattr(each, side))]
            title = f"Roofline on {each.device}, {show_shape(each.shape)}"
            if figure := plots.roofline(points, title, f"Compiled for {entry.arch}."):
                yield image(title, figure)
        for figure in filter(None, map(plots.distributions, entry.speed)):
            yield image("The distribution of each side's times", figure)


def _shortened(rows: Sequence[Row]) -> list[Row | None]:
    """Cuts a long listing to what lies near a change."""
    if len(rows) <= _MOST_ROWS // 4:
        return list(rows)
    changed = (at for at, row in enumerate(rows) if row.mark != "same")
    near = {at + step for at in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    kept: list[Row | None] = []
    for at, row in enumerate(rows):
        if at in near and len(kept) < _MOST_ROWS:
            kept.append(row)
        elif not kept or kept[-1] is not None:
            kept.append(None)
    return kept
