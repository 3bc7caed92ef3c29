"""Expands a project's own macros in C++ text, and keeps its lines where they are."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ptxscope.compare.host import effort

_DEFINE = re.compile(
    r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?((?:.*\\\n)*.*)", re.MULTILINE
)
STRING = r'"(?:[^"\\\n]|\\.)*"'
DIRECTIVE = r"^[ \t]*#(?:.*\\\n)*.*"
_TOKEN = re.compile(rf"{DIRECTIVE}|{STRING}|\b[A-Za-z_]\w*", re.MULTILINE)
_BRACKET = re.compile(rf"{STRING}|[(),]")
_OPENING = re.compile(r"\s*\(")
_LONGEST = 100_000  # characters that macros may add to a function


class Macro(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None
    body: str


def defined_in(text: str) -> Iterator[tuple[Macro, int]]:
    """Yields each with its line."""
    line, at = 1, 0
    for match in _DEFINE.finditer(text):
        line, at = line + text.count("\n", at, match.start()), match.start()
        names = None if match[2] is None else tuple(re.findall(r"\w+|\.\.\.", match[2]))
        yield Macro(match[1], names, " ".join(match[3].replace("\\\n", " ").split())), line


def expanded(
    text: str, find: Callable[[str], Macro | None], open_: frozenset[str] = frozenset()
) -> str:
    parts, done, size = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token.start() < done or token[0] in open_:
            continue
        if not (macro := find(token[0])):
            continue
        body, end = macro.body, token.end()
        if macro.parameters is not None:
            if not (call := _arguments(text, end)):
                continue
            arguments, end = call
            body = _filled(macro, [expanded(each, find, open_) for each in arguments])
        body = expanded(body, find, open_ | {macro.name})
        # A directive among the arguments needs its own line.
        body = body if re.search(r"\n\s*#", body) else body.replace("\n", " ")
        lost = text.count("\n", token.start(), end) - body.count("\n")
        parts += [text[done : token.start()], body, "\n" * lost]
        done, size = end, size + len(body)
        if size > _LONGEST:
            raise effort.NotComparable(effort.TOO_LARGE)
    return "".join(parts) + text[done:]


def _arguments(text: str, start: int) -> tuple[list[str], int] | None:
    if not (opening := _OPENING.match(text, start)):
        return None
    found, depth, at = [], 0, opening.end()
    for each in _BRACKET.finditer(text, at):
        if not depth and each[0] in ",)":
            found.append(text[at : each.start()])
            at = each.end()
            if each[0] == ")":
                return found, at
        depth += (each[0] == "(") - (each[0] == ")")
    return None


def _filled(macro: Macro, arguments: list[str]) -> str:
    names = macro.parameters or ()
    given = dict(zip(names, (each.strip() for each in arguments), strict=False))
    given["__VA_ARGS__"] = ",".join(arguments[len(names) - 1 :])

    def word(match: re.Match[str]) -> str:
        if match[2] not in given:
            return match[0]
        return '""' if match[1] else given[match[2]]

    body = re.sub(rf"{STRING}|(?:(?<!#)(#)\s*)?\b(\w+)", word, macro.body)
    return re.sub(r"\s*##\s*", "", body)
