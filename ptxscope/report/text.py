"""Blocks as text for a terminal."""

from collections.abc import Iterable, Iterator

from ptxscope.report.document import (
    Block,
    Cell,
    Heading,
    Listing,
    Paragraph,
    Site,
    Span,
    Table,
    printable,
    span,
)
from ptxscope.support.words import cut

_COLOURS = {"good": "32", "bad": "31", "warn": "33", "quiet": "2", "strong": "1"}
_LONGEST_SOURCE = 120


def render(blocks: Iterable[Block], colour: bool = False) -> str:
    def paint(cell: Cell, width: int = 0, right: bool = False) -> str:
        text, tone, _ = span(cell)
        padding = " " * (width - len(text := printable(text)))
        text = f"\x1b[{_COLOURS[tone]}m{text}\x1b[0m" if colour and tone else text
        return padding + text if right else text + padding

    def lines(block: Block) -> Iterator[str]:
        match block:
            case Heading(text, aside):
                yield f"{paint(Span(text, 'strong'))}  {paint(aside)}"
            case Paragraph(text):
                yield paint(text)
            case Listing(items):
                yield from (f"  {paint(item)}" for item in items)
            case Site(place, source, remarks):
                if place:
                    shown = cut(source or "", _LONGEST_SOURCE)
                    yield f"  {paint(Span(place, 'strong'))}   {paint(shown)}"
                for label, text in remarks:
                    yield f"{'      ' if place else '  '}{paint(label)}  {paint(text)}"
            case Table(rows, header, left):
                rows = [[Span(title, "quiet") for title in header], *rows] if header else rows
                sizes = [[len(printable(span(cell).text)) for cell in row] for row in rows]
                widths = [max(column) for column in zip(*sizes, strict=True)]
                for row in rows:
                    cells = (paint(cell, widths[n], n >= left) for n, cell in enumerate(row))
                    yield "  " + "  ".join(cells)

    text, previous = "", None
    for block in blocks:
        is_run = isinstance(block, Site) and isinstance(previous, Site)
        if previous is not None and not is_run:
            text += "\n"
        text += "".join(f"{line.rstrip()}\n" for line in lines(block))
        previous = block
    return text
