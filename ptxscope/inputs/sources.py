"""The user's own source files behind a build, and places in them."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxscope.inputs import names

_COMMENT_OR_STRING = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_PYTHON_COMMENT_OR_STRING = re.compile(r'("(?:[^"\\\n]|\\.)*")|#[^\n]*')
_PLACEHOLDER = re.compile(r"\$\{[^{}]*\}|\{\{\s*[\w.]+\s*\}\}")  # of Mako or Jinja
_MOST_LINES = 80  # of one declaration


class Place(NamedTuple):
    path: str
    line: int


Where = tuple[tuple[str, int], ...]  # files and lines as the compiler gave them, innermost first


@dataclass
class Sources:
    """`texts` is keyed by real path, with the input first."""

    texts: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    read: Sequence[str] = ()  # every file that went in, the libraries' too
    root: str | None = None  # a folder that stands in for another, as a git revision's tree does
    shown_root: str = ""
    shifts: dict[str, int] = field(default_factory=dict)  # to the lines of a string's own file

    @property
    def main(self) -> str:
        return next(iter(self.texts), "")

    @functools.cached_property
    def lines(self) -> dict[str, list[str]]:
        return {path: text.split("\n") for path, text in self.texts.items()}

    @functools.cached_property
    def code_lines(self) -> dict[str, list[str]]:
        """The lines without their comments and outer blanks."""
        return {
            path: [line.strip() for line in uncommented(path, text).split("\n")]
            for path, text in self.texts.items()
        }

    @functools.cached_property
    def code(self) -> str:
        """All of the files, without their comments."""
        return "\n".join(line for lines in self.code_lines.values() for line in lines)

    def places(self, where: Where) -> list[Place]:
        """The places in `where` that lie in the user's own files, innermost first."""
        known = [
            Place(self.aliases.get(file, file), line + self.shifts.get(file, 0))
            for file, line in where
            if line
        ]
        own = [place for place in known if place.path in self.texts]
        return own or known[-1:]

    def text(self, place: Place) -> str | None:
        lines = self.lines.get(place.path, [])
        return lines[place.line - 1].strip() if 0 < place.line <= len(lines) else None

    def short_name(self, path: str) -> str:
        if not (self.main and os.path.isabs(path)):
            return path
        relative = os.path.relpath(path, os.path.dirname(self.main))
        if path in self.texts or not relative.startswith(".."):
            return relative
        return re.sub(r".*/include/(cccl/)?", "", os.path.normpath(path))  # a library's header

    def shown_path(self, path: str) -> str:
        if self.root and path.startswith(self.root):
            path = self.shown_root + path.removeprefix(self.root)
        return path.removeprefix(os.getcwd() + os.sep)

    def declarations(self, place: Place, function: str) -> list[tuple[str, str]]:
        """The type and name of each parameter declared at `place`; PTX keeps neither."""
        lines = self.code_lines.get(place.path, [])[
            max(place.line - 1, 0) : place.line + _MOST_LINES
        ]
        pattern = rf"\b{re.escape(function)}\s*(?:<[^(){{}}]*>\s*)?\(([^{{;]*?)\)\s*(?:[{{:]|->)"
        match = re.search(pattern, _PLACEHOLDER.sub("T", " ".join(lines)))
        found = []
        for text in names.split_list(match[1]) if match else []:
            head = re.split(r"[=\[]|(?<!:):(?!:)", re.sub(r"__restrict_*", "", text))[0].strip()
            name = re.split(r"\W", head)[-1]
            # C passes an array as a pointer. In PTX, it is the bytes of a value.
            is_array = "[" in text and not place.path.lower().endswith(".ptx")
            found.append((head.removesuffix(name).strip() + ("*" if is_array else ""), name))
        return found


def uncommented(path: str, text: str) -> str:
    pattern = _PYTHON_COMMENT_OR_STRING if path.endswith(".py") else _COMMENT_OR_STRING
    return pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
