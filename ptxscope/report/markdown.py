"""Blocks as Markdown that fits in a pull-request comment."""

import re
from collections.abc import Iterable
from html import escape

from ptxscope.report.document import (
    Bars,
    Block,
    Cell,
    Conclusion,
    Folded,
    Heading,
    Listing,
    Paragraph,
    Site,
    Table,
    printable,
    span,
)
from ptxscope.support.words import cut

MAX_CHARACTERS = 60_000  # GitHub takes 65,536 in a comment, and 1 MiB in a step's summary
_LONGEST_CONCLUSION = 2_000
_CUT = "The rest does not fit in a comment; see `--format text` or `--format json`."
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}  # no tags, no mentions


def render(blocks: Iterable[Block], limit: int | None = MAX_CHARACTERS) -> str:
    """The conclusion comes first, so a cut spares it. What is folded comes last."""
    blocks = list(blocks)
    folds = [each for each in blocks if isinstance(each, Folded)]
    parts = _fitting((each for each in blocks if not isinstance(each, Folded)), limit)
    for fold in folds if _CUT not in parts else ():
        own = _fitting(fold.blocks, limit and limit - len("\n\n".join(parts)))
        parts += [f"<details><summary>{escape(fold.title)}</summary>", *own, "</details>"]
    return "\n\n".join(parts) + "\n"


def _fitting(blocks: Iterable[Block], limit: int | None) -> list[str]:
    parts, size = list[str](), 0
    for part in map(_block, blocks):
        size += len(part) + 2
        if limit is not None and size > limit:
            return [*parts, _CUT]
        parts.append(part)
    return parts


def _block(block: Block) -> str:
    match block:
        case Conclusion(outcome, reason, advice):
            why, what = (_plain(cut(each, _LONGEST_CONCLUSION)) for each in (reason, advice))
            first = ": ".join(filter(None, (f"**{_plain(outcome.text)}**", why)))
            return f"{first}\n\n> {what}" if what else first
        case Folded(_, blocks):
            return "\n\n".join(map(_block, blocks))
        case Heading(text, aside):
            return f"### {_plain(text)} {_plain(aside)}".rstrip()
        case Paragraph(text):
            return _cell(text)
        case Listing(lines):
            body = "\n".join(printable(line.text) for line in lines)
            fence = _ticks(body).ljust(3, "`")
            return f"{fence}diff\n{body}\n{fence}"
        case Site(place, source, remarks):
            items = [
                f"- {_cell(label._replace(tone='strong'))} {_cell(text)}" for label, text in remarks
            ]
            title = " ".join(_code(part[:200]) for part in (place, source) if part)
            return "\n".join(([title] if title else []) + items)
        case Bars():
            return _block(block.as_table())
        case Table(rows, header, left):
            width = len(header or rows[0])
            rule = ["---" if n < left else "--:" for n in range(width)]
            table = [[*map(_plain, header or [""] * width)], rule]
            table += ([_cell(cell, in_table=True) for cell in row] for row in rows)
            return "\n".join(f"| {' | '.join(row)} |" for row in table)


def _cell(cell: Cell, in_table: bool = False) -> str:
    text, tone, is_code = span(cell)
    shown = _code(text.replace("|", "\\|") if in_table else text) if is_code else _plain(text)
    return f"**{shown}**" if tone in ("bad", "strong") and text else shown


def _plain(text: str) -> str:
    """Escapes text, backticks included, since ours cannot be told from a user's in a sentence."""
    pattern = r"[\\`*\[\]|~$#<&@]|(?<!-)>|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(pattern, lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), printable(text))


def _ticks(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)


def _code(text: str) -> str:
    ticks, gap = _ticks(text), (" " if "`" in text else "")
    return f"{ticks}{gap}{printable(text)}{gap}{ticks}" if text else ""
