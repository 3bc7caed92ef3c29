"""Follows a source line back to the nearest edit that it depends on, by the names that it uses.

Instructions cannot show this: an edited macro, type or constant has none of its own.
"""

import re
from collections.abc import Iterable, Iterator

from ptxscope.compare.blame import Blame
from ptxscope.compare.outline import Definition, Statement, names_used
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.results import Side

Line = tuple[Place, Side]  # "old" only for a line that is gone
Lead = tuple[Statement, str]  # with the words in it that are to be followed
_MOST_VISITS = 500  # statements searched from one line


class Tracer:
    def __init__(self, old: Kernel, new: Kernel, blame: Blame) -> None:
        self.blame, self.outlines = blame, blame.outlines["new"]
        self.functions = self._functions(new, "new")
        edited = list(filter(blame.is_edited, _lines(self.functions)))
        gone = [p for p in _lines(self._functions(old, "old")) if blame.forward(p) is None]
        added = {blame.new.text(p): p for p in edited if blame.text_before(p) is None}
        # A line that is gone from one place and new in another is one edit.
        self.moves = {p: added[text] for p in gone if (text := blame.old.text(p)) in added}
        self.own_edits: list[Line] = [(place, "new") for place in edited]
        self.own_edits += ((place, "old") for place in gone if place not in self.moves)
        self._steps: dict[Lead, tuple[Place | None, list[Lead]]] = {}
        self._causes: dict[Statement, Place | None] = {}

    def _functions(self, kernel: Kernel, side: Side) -> list[Definition]:
        """The source functions that the kernel's instructions come from."""
        build = kernel.build
        wheres = dict.fromkeys(map(build.where, kernel.ptx)) or {i.where: None for i in kernel.sass}
        places = [kernel.place, *(p for where in wheres for p in build.sources.places(where))]
        statements = (self.blame.statement(place, side) for place in dict.fromkeys(places) if place)
        return list(dict.fromkeys(each.function for each in statements if each and each.function))

    def cause(self, line: Line | None) -> Line | None:
        """The line itself if it was edited, else the edit that it depends on most directly."""
        if not (line and (statement := self.blame.statement(*line))):
            return None
        place, side = line
        if side == "old" and place in self.moves:
            return self.moves[place], "new"
        if side == "old" or self.blame.is_edited(place):
            return line
        if statement not in self._causes:
            self._causes[statement] = self.edit_behind(statement, statement.text)
        found = self._causes[statement]
        return (found, "new") if found else None

    def only_edit(self, causes: Iterable[Line]) -> Line | None:
        """The one edit that can reach the kernel, if there is just one."""
        found = {*self.own_edits, *causes}
        for place in self.blame.edited:
            if len(found) > 1:
                break
            if (statement := self.blame.statement(place, "new")) and not statement.function:
                found.add((place, "new"))
        return found.pop() if len(found) == 1 else None

    def edit_behind(self, statement: Statement, text: str) -> Place | None:
        """The statement's own, or the nearest that some of its text depends on."""
        return self._edit_in(statement) or self._search(statement, text)

    def _search(self, start: Statement, text: str) -> Place | None:
        if not self.blame.edited:
            return None
        queue = [(start, text)]
        seen = set(queue)
        for step in queue:
            if step not in self._steps:
                self._steps[step] = self._step_back(*step)
            edit, earlier = self._steps[step]
            if edit:
                return edit
            if len(seen) < _MOST_VISITS:
                queue += (each for each in earlier if each not in seen)
                seen.update(earlier)
        return None

    def _step_back(self, statement: Statement, text: str) -> tuple[Place | None, list[Lead]]:
        """An edit that the text depends on directly, if any, and where else to look."""
        edits: list[Place | None] = []
        steps: list[Lead] = []
        for source, name in self._sources(statement, text):
            if name and source.function and source.function.statements[0] is source:
                calls = list(self._callers(source, name))
                edits += [self._edit_of(name, source), *(self._edit_in(call) for call, _ in calls)]
                its_type = re.sub(rf"\b{name}\b", "", _piece(name, source.text) or "")
                steps += [(source, its_type), *calls]
            else:
                edits.append(self._edit_in(source))
                steps.append((source, source.text))
        return next(filter(None, edits), None), list(dict.fromkeys(steps))

    def _sources(self, statement: Statement, text: str) -> Iterator[tuple[Statement, str]]:
        """What a statement depends on, each with the local name that leads there, if one does."""
        body = statement.function.statements if statement.function else [statement]
        earlier = body[: body.index(statement)][::-1]
        for name in names_used(text):
            is_local = bool(earlier) and name in statement.declares
            for each in () if is_local else earlier:
                if name in each.sets or (
                    each is body[0] and name in each.text and _piece(name, each.text)
                ):
                    is_local = True
                    yield each, name
                    if name in each.declares:
                        break
            if not is_local and not (statement.function and name == statement.function.name):
                yield from ((each, "") for each in self.outlines.globals(name))
        if statement.parent:
            yield statement.parent, ""

    def _callers(self, header: Statement, name: str) -> Iterator[Lead]:
        """Where a parameter gets its value, and the words there that give it."""
        assert header.function
        callee = header.function.name
        call = re.compile(rf"\b{callee}\s*[<(](?:(?!<<<).)*")
        candidates = [each for function in self.functions for each in function.statements]
        # Host code changes a kernel's instructions through its template's arguments alone.
        if re.match(rf"template\s*<[^>]*\b{name}\b", header.text):
            candidates += self.outlines.statements_with(callee)
        for each in candidates:
            if each.function is not header.function and (match := call.search(each.text)):
                yield each, match[0].removeprefix(callee)

    def _edit_in(self, statement: Statement) -> Place | None:
        return next(filter(self.blame.is_edited, statement.places), None)

    def _edit_of(self, parameter: str, header: Statement) -> Place | None:
        """An edit to a header counts for the parameters that it touches."""
        for place in filter(self.blame.is_edited, header.places):
            now = _piece(parameter, self.blame.new.text(place) or "")
            if now and now != _piece(parameter, self.blame.text_before(place) or ""):
                return place
        return None


def _piece(parameter: str, header: str) -> str | None:
    """A parameter's declaration, with its type and default."""
    for piece in re.split(r"[,()<>]", header):
        if names_used(re.split(r"[=\[]|(?<!:):(?!:)", piece)[0])[-1:] == [parameter]:
            return " ".join(piece.split())
    return None


def _lines(functions: list[Definition]) -> Iterator[Place]:
    statements = (each for function in functions for each in function.statements)
    return (place for each in statements if names_used(each.text) for place in each.places)
