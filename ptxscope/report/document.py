"""A few kinds of block that every report is made of, whatever its format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Tone = Literal["good", "bad", "warn", "quiet", "strong"] | None
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
LONGEST_SOURCE = 120  # of a line, in characters
_BAR_COLUMNS = 20
_EIGHTHS = " ▏▎▍▌▋▊▉"


class Span(NamedTuple):
    text: str
    tone: Tone = None
    is_code: bool = False


Cell: TypeAlias = str | Span


@dataclass
class Conclusion:
    """What a report opens with."""

    outcome: Span
    reason: str
    advice: str = ""


@dataclass
class Heading:
    text: str
    aside: str = ""


@dataclass
class Paragraph:
    text: Cell


@dataclass
class Note(Paragraph):
    """A remark on what lies just above it, with no gap between."""


@dataclass
class Table:
    rows: Sequence[Sequence[Cell]]
    header: Sequence[str] = ()
    left: int = 1  # this many columns are text; the rest are numbers, set to the right


@dataclass
class Verdicts(Table):
    """Rows of a signal, its verdict and a sentence."""

    left: int = 3


@dataclass
class Site:
    """A source line, and what there is to say about it."""

    place: str
    source: str | None
    remarks: Sequence[tuple[Span, Cell]]


@dataclass
class Listing:
    lines: Sequence[Span]


class Bar(NamedTuple):
    label: str
    old: float
    new: float


@dataclass
class Bars:
    """Old and new amounts, drawn to one scale."""

    title: str
    bars: Sequence[Bar]

    def share(self, amount: float) -> float:
        return amount / (max(max(each.old, each.new) for each in self.bars) or 1)

    def as_table(self) -> Table:
        def drawn(amount: float) -> Span:
            whole, part = divmod(round(8 * _BAR_COLUMNS * self.share(amount)), 8)
            return Span(f"{amount:6.1f} {'█' * whole}{_EIGHTHS[part]}".rstrip(), is_code=True)

        rows: list[list[Cell]] = [[label, drawn(old), drawn(new)] for label, old, new in self.bars]
        return Table(rows, [self.title, "   old", "   new"], left=3)


@dataclass
class Folded:
    """What did not fit the screen. Only a format that can hide it behind a click has it."""

    title: str
    blocks: Iterable["Block"]


Block: TypeAlias = Conclusion | Heading | Paragraph | Table | Site | Listing | Bars | Folded


def span(cell: Cell) -> Span:
    return Span(cell) if isinstance(cell, str) else cell


def of_errors(errors: Sequence[str]) -> list[Block]:
    """What could not be built, in the words of its compiler."""
    return [Listing([Span(line, "bad") for line in error.split("\n")]) for error in errors]


def left_out(errors: Sequence[str]) -> list[Block]:
    """Names what could not be built, in a line each."""
    firsts = (error.partition("\n")[0].removesuffix(":") for error in errors)
    return [Paragraph(Span(f"left out: {each}", "bad")) for each in firsts]


def printable(text: str) -> str:
    """Keeps a user's text from driving the terminal or breaking a line."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\t", " "))
