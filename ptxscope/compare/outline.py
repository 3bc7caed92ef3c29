"""A source file cut into statements and functions, by its brackets and indentation alone.

This is no parser. It guides which edit a change is shown under, and finds edits that have no code.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ptxscope.inputs.sources import Place, Sources

_STRING = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|"(?:[^"\\\n]|\\.)*"|\'(?:[^\'\\\n]|\\.)*\'', re.S)
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_NOT_A_TYPE = r"(?!(?:return|else|in|not|and|or|if|case)\b)"
_DECLARED = re.compile(
    rf"#\s*define\s+(\w+)|\bfor\s+(\w+)\s+in\b|\b(?:struct|class|enum)\s+(\w+)"
    rf"|\b{_NOT_A_TYPE}[A-Za-z_]\w*+>*(?:[*&]* +| +[*&]+)(?=([A-Za-z_]\w*+)\s*[=;,)>\[({{])"
)
_OPERATOR = r"\s*(?:[-+*/%&|^]|<<|>>|//)?=(?!=)"
_ASSIGNED = re.compile(rf"(?<![\w.])([A-Za-z_]\w*+)(?:\[[^=;]{{0,200}}\])?(?:\.\w+)*{_OPERATOR}")
_PYTHON_TARGETS = re.compile(rf"([\w, ]+)(?::[^=]*)?{_OPERATOR}")  # so not a keyword argument
_UNROLL = re.compile(r"#\s*pragma\s+unroll")
_BRANCHES = re.compile(r"\b(?:if|elif|else|for|while|do|switch|case|default|def)\b|[{}]")
_LABEL = re.compile(r"case\b|\w+\s*:(?!:)")
_CALLED = re.compile(r"\b(?!__\w+__\b)([A-Za-z_]\w*+)\s*\(")
_OPENS_SCOPE = re.compile(r"\b(?:namespace|struct|class|union|enum)\b[^()]*(?:\(\w*\)[^()]+)?$")


@dataclass(eq=False)
class Statement:
    places: list[Place]
    text: str  # without comments and strings
    indent: int
    function: "Definition | None" = None
    parent: "Statement | None" = None  # the loop or test that it stands under

    @functools.cached_property
    def declares(self) -> set[str]:
        return {name for match in _DECLARED.findall(self.text) for name in match if name}

    @functools.cached_property
    def sets(self) -> set[str]:
        if self.places[0].path.endswith(".py"):
            targets = _PYTHON_TARGETS.match(self.text)
            return self.declares.union(names_used(targets[1]) if targets else ())
        return self.declares.union(_ASSIGNED.findall(self.text))


@dataclass(eq=False)
class Definition:
    """A function in the source. Its first statement is its header."""

    name: str
    statements: list[Statement] = field(default_factory=list)


def names_used(text: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(text)))


class Outline:
    def __init__(self, path: str, lines: list[str], code_lines: list[str]) -> None:
        is_python = path.endswith(".py")
        self.statements = list(_statements(path, lines, code_lines, is_python))
        self.at = {place.line: each for each in self.statements for place in each.places}
        (_group_by_indent if is_python else _group_by_braces)(self.statements)
        above: list[Statement] = []
        for each in self.statements:
            if each.function and not each.text.startswith(("#if", "#el", "#endif")):
                while above and (
                    above[-1].indent >= each.indent or above[-1].function is not each.function
                ):
                    above.pop()
                each.parent = above[-1] if above[1:] else None  # the header controls nothing
                above.append(each)

    def reached_only_through(self, line: int) -> Iterator[Place]:
        """The later lines of its block, if this line is a whole statement that is no branch."""
        own = self.at.get(line)
        if not (own and own.function and len(own.places) == 1) or _BRANCHES.search(own.text):
            return
        statements = own.function.statements
        for each in statements[statements.index(own) + 1 :]:
            if (
                each.indent < own.indent
                or each.text.startswith(("#if", "#e"))
                or _LABEL.match(each.text)
            ):
                return
            yield from each.places

    @functools.cached_property
    def globals(self) -> dict[str, list[Statement]]:
        """What gives each name its meaning outside any function. A function's is all its body."""
        found = defaultdict(list)
        for each in self.statements:
            for name in [each.function.name] if each.function else each.sets:
                found[name].append(each)
        return dict(found)


class Outlines:
    """The outlines of one side's files, each made when it is first needed."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._made: dict[str, Outline] = {}
        self._globals: dict[str, list[Statement]] = {}

    def of(self, path: str) -> Outline:
        if path not in self._made:
            sources = self._sources
            is_source = path in sources.texts and not path.lower().endswith(".ptx")
            lines = (sources.lines[path], sources.code_lines[path]) if is_source else ([], [])
            self._made[path] = Outline(path, *lines)
        return self._made[path]

    def _holding(self, word: str) -> Iterator[Outline]:
        return (self.of(path) for path, text in self._sources.texts.items() if word in text)

    def statements_with(self, word: str) -> list[Statement]:
        return [s for each in self._holding(word) for s in each.statements if word in s.text]

    def globals(self, name: str) -> list[Statement]:
        if name not in self._globals:
            outlines = self._holding(name)
            self._globals[name] = [s for each in outlines for s in each.globals.get(name, ())]
        return self._globals[name]


def _statements(
    path: str, lines: list[str], code_lines: list[str], is_python: bool
) -> Iterator[Statement]:
    """A pragma or a decorator is one with what it applies to."""
    code = _STRING.sub(lambda match: "\n" * match[0].count("\n"), "\n".join(code_lines))
    parts: dict[Place, str] = {}
    depth = 0
    for number, text in enumerate(code.split("\n"), 1):
        if not text:
            continue
        parts[Place(path, number)] = text
        first_place, first = next(iter(parts.items()))
        depth += text.count("(") + text.count("[") - text.count(")") - text.count("]")
        if is_python:
            is_whole = depth <= 0 and (first[0] != "@" or text.endswith(":"))
        elif text.startswith("#") or first.startswith("#define"):
            is_whole = depth <= 0 and not _UNROLL.match(text)
        else:
            is_whole = depth <= 0 and text.endswith((";", "{", "}"))
        if is_whole and not text.endswith("\\"):
            # A pragma often stands at the margin, whatever the depth of its loop.
            line = lines[(number if _UNROLL.match(first) else first_place.line) - 1]
            yield Statement(list(parts), " ".join(parts.values()), len(line) - len(line.lstrip()))
            parts, depth = {}, 0


def _group_by_indent(statements: list[Statement]) -> None:
    function = None
    for each in statements:
        if function and each.indent <= function.statements[0].indent:
            function = None
        if not function and (match := re.search(r"\bdef\s+(\w+)", each.text)):
            function = Definition(match[1])
        _add(each, function)


def _group_by_braces(statements: list[Statement]) -> None:
    function, depth = None, 0
    for each in statements:
        if not function and not each.text.startswith("#"):
            head, brace, _ = each.text.partition("{")
            called = _CALLED.search(head)
            if brace and called and not _OPENS_SCOPE.search(head):
                function, depth = Definition(called[1]), 0
        _add(each, function)
        depth += each.text.count("{") - each.text.count("}")
        if depth <= 0:
            function = None


def _add(statement: Statement, function: Definition | None) -> None:
    if function:
        statement.function = function
        function.statements.append(statement)
