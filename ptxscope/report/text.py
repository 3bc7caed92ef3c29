"""Blocks as text for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ptxscope.report.document import (
    LONGEST_SOURCE,
    Bars,
    Block,
    Cell,
    Conclusion,
    Folded,
    Heading,
    Listing,
    Note,
    Paragraph,
    Site,
    Span,
    Table,
    Verdicts,
    printable,
    span,
)
from ptxscope.support.words import cut

_COLOURS = {"good": "32", "bad": "31", "warn": "33", "quiet": "2", "strong": "1"}
SCREEN_ROWS, _SCREEN_COLUMNS = 40, 120
_NARROWEST = 30  # for a folded sentence; with less room the terminal folds it


def render(blocks: Iterable[Block], colour: bool = False, columns: int | None = None) -> str:
    """Renders blocks.

    With `columns`, a sentence folds under its own start. Without, it stays whole for grep.
    """
    terminal, text, previous = _Terminal(colour, columns), "", None
    for block in (each for each in blocks if not isinstance(each, Folded)):
        is_run = isinstance(block, Site) and isinstance(previous, Site)
        is_attached = isinstance(block, Note) and not isinstance(previous, Site | Verdicts)
        if previous is not None and not (is_run or is_attached):
            text += "\n"
        text += "".join(f"{line.rstrip()}\n" for line in terminal.lines(block))
        previous = block
    return text


def height(blocks: Iterable[Block]) -> int:
    """Returns the rows that blocks take on a screen, with the blank one that follows."""
    rows = render(blocks, columns=_SCREEN_COLUMNS).splitlines()
    return sum(1 + max(len(row) - 1, 0) // _SCREEN_COLUMNS for row in rows) + bool(rows)


@dataclass
class _Terminal:
    colour: bool
    columns: int | None

    def lines(self, block: Block) -> Iterator[str]:
        match block:
            case Conclusion(outcome, reason, advice):
                start = self._paint(outcome) + ": " * bool(reason)
                yield from self._sentence(start, _width(outcome) + 2, reason)
                yield from self._sentence("  ", 2, Span(advice, "strong")) if advice else ()
            case Heading(text, aside):
                yield f"{self._paint(Span(text, 'strong'))}  {self._paint(aside)}"
            case Note(text):
                yield from self._sentence("  ", 2, text)
            case Paragraph(text):
                yield from self._sentence("", 2, text)
            case Listing(items):
                yield from (f"  {self._paint(item)}" for item in items)
            case Site():
                yield from self._site(block)
            case Bars():
                yield from self._table(block.as_table())
            case Table():
                yield from self._table(block)

    def _site(self, site: Site) -> Iterator[str]:
        if site.place:
            shown = cut(site.source or "", LONGEST_SOURCE)
            yield f"  {self._paint(Span(site.place, 'strong'))}   {self._paint(shown)}"
        margin = "      " if site.place else "  "
        for label, text in site.remarks:
            start = f"{margin}{self._paint(label)}  "
            yield from self._sentence(start, len(margin) + _width(label) + 2, text)

    def _table(self, table: Table) -> Iterator[str]:
        header = [[Span(title, "quiet") for title in table.header]] if table.header else []
        rows = [*header, *table.rows]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = [self._paint(cell, widths[n], n >= table.left) for n, cell in enumerate(row)]
            if isinstance(table, Verdicts):
                start = "  ".join(["", *cells[:-1], ""])
                yield from self._sentence(start, sum(widths[:-1]) + 2 * len(row), row[-1])
            else:
                yield "  " + "  ".join(cells)

    def _sentence(self, start: str, indent: int, cell: Cell) -> Iterator[str]:
        text, tone, is_code = span(cell)
        parts, room = [text], (self.columns or 0) - indent
        if room >= _NARROWEST and not is_code:
            parts = textwrap.wrap(printable(text), room, break_on_hyphens=False) or parts
        for number, part in enumerate(parts):
            yield (" " * indent if number else start) + self._paint(Span(part, tone))

    def _paint(self, cell: Cell, width: int = 0, right: bool = False) -> str:
        text, tone, _ = span(cell)
        padding = " " * (width - len(text := printable(text)))
        text = f"\x1b[{_COLOURS[tone]}m{text}\x1b[0m" if self.colour and tone else text
        return padding + text if right else text + padding


def _width(cell: Cell) -> int:
    return len(printable(span(cell).text))
