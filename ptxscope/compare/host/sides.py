"""Two sides' host code: which definitions pair, which are edited, and which reach the device."""

import ast
import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from ptxscope.compare.host import library
from ptxscope.compare.host.definitions import Definition
from ptxscope.compare.host.paths import Effect
from ptxscope.compare.host.project import Project
from ptxscope.results import Side

CUDA = "CUDA"  # stands among the kernels that a function reaches, for any other request
_MEMBER = re.compile(r"\b(?=(\w+)\.(\w+))")
_MOST_DEPTH = 8  # of calls that are followed


class Unseen:
    """What a command has shown: nothing, unless a subclass knows of one."""

    @property
    def written(self) -> Collection[str]:
        """The parameters through which a kernel wrote."""
        return ()

    def launch_lines(self, side: Side, path: str) -> Mapping[int, Collection[str]]:
        """Each line of a file that led to launches, with the kernels' names."""
        return {}


class Sides:
    def __init__(
        self,
        old: Project,
        new: Project,
        files: Sequence[tuple[str, str]],
        kernels: Collection[str],
        seen: Unseen,
    ) -> None:
        """`files` pairs the paths. `kernels` has the names of those under review."""
        self.old, self.new, self._kernels, self.seen = old, new, set(kernels), seen
        old.other, new.other = new, old
        self._paths = {old: dict(files), new: {b: a for a, b in files}}
        self._edited = {
            side: [p for p in list(side.texts) if self._is_edited(side, p)] for side in (old, new)
        }
        self._reached: dict[tuple[Project, Definition], frozenset[str]] = {}
        self.partner = functools.cache(self._partner)
        self.touched = functools.cache(self._touched)

    def _is_edited(self, side: Project, path: str) -> bool:
        twin = self._twin(side, path)
        return side.texts[path] != side.other.texts.get(twin)

    def _partner(self, side: Project, own: Definition) -> Definition | None:
        """Namesakes in one file pair by their text, and then in order."""

        def namesakes(project: Project, path: str) -> list[Definition]:
            named = project.by_name(path).get(own.name, ())
            return [e for e in named if (e.owner, e.kind) == (own.owner, own.kind)]

        mine = namesakes(side, own.path)
        theirs = namesakes(side.other, self._twin(side, own.path))
        if not theirs and own.name.isidentifier():  # it may have moved
            theirs = [e for path in self._edited[side.other] for e in namesakes(side.other, path)]
            theirs = [e for e in theirs if not namesakes(side, self._twin(side.other, e.path))]
        if len(mine) == len(theirs) == 1:
            return theirs[0]
        if same := next((each for each in theirs if each.tokens == own.tokens), None):
            return same
        left = [e for e in mine if all(e.tokens != other.tokens for other in theirs)]
        right = [e for e in theirs if all(e.tokens != other.tokens for other in mine)]
        return dict(zip(left, right, strict=False)).get(own)

    def _twin(self, side: Project, path: str) -> str:
        """The other side's path. An imported file's is found from the nearest pair of files."""
        known = self._paths[side]
        if path not in known:
            near = min(known, key=lambda e: os.path.relpath(path, e).count(os.sep), default=path)
            way = os.path.relpath(path, os.path.dirname(near) or ".")
            twin = os.path.normpath(os.path.join(os.path.dirname(known.get(near, near)), way))
            known[path] = twin if side.other.load(twin) else path
        return known[path]

    def _touched(self, side: Project) -> dict[Definition, None]:
        """The host code that is edited, or that may inline some which is."""
        found = [
            each
            for path in self._edited[side]
            for each in side.definitions(path)
            if not (other := self.partner(side, each))
            or (each.text != other.text and each.tokens != other.tokens)
        ]
        names = set()
        for each in found:
            is_on_device = each.kind == "kernel" and not each.heuristics
            if is_on_device or each.name in names or self.is_opaque(side, each):
                continue
            names.add(each.name)
            found += side.users(each.name)
        return dict.fromkeys(each for each in found if each.kind == "function")

    def pairs(self) -> Iterator[tuple[Definition, Definition]]:
        """The functions to compare, old and new."""
        before, after = self.touched(self.old), self.touched(self.new)
        found = {(self.partner(self.new, each), each): None for each in after}
        both = [*found, *((each, self.partner(self.old, each)) for each in before)]
        yield from dict.fromkeys((a, b) for a, b in both if a and b)
        # A renamed function is known by the kernels that it launches.
        gone = {self.reached(self.old, a): a for a, b in both if a and not b}
        for each in (b for a, b in both if b and not a):
            if (reached := self.reached(self.new, each)) - {CUDA} and reached in gone:
                yield gone.pop(reached), each

    def reached(self, side: Project, own: Definition, depth: int = _MOST_DEPTH) -> frozenset[str]:
        """The kernels that a function may launch, by the names in it and in what it calls."""
        if (side, own) not in self._reached and depth:
            self._reached[side, own] = frozenset()
            self._reached[side, own] = frozenset(self._reach(side, own, depth))
        return self._reached.get((side, own), frozenset())

    def reached_by_either(self, old: Definition, method: Definition) -> frozenset[str]:
        """A constructor counts as reaching what its class does, since it sets the members."""
        if found := self.reached(self.old, old) | self.reached(self.new, method):
            return found
        is_constructor = method.name in (method.owner, "__init__")
        others = self.new.definitions(method.path) if is_constructor else []
        own = (each for each in others if each.owner == method.owner and each.kind == "function")
        return frozenset(name for each in own for name in self.reached(self.new, each))

    def kernels_of(self, effect: Effect, side: Project, around: frozenset[str]) -> frozenset[str]:
        """The kernels that a request bears on. `around` are those that its function reaches."""
        if effect.kind == "launch":
            return frozenset([effect.name])
        return frozenset(e for own in effect.callees for e in self.reached(side, own)) or around

    def _reach(self, side: Project, own: Definition, depth: int) -> Iterator[str]:
        words, text = sorted(own.words), own.text
        for word in () if own.is_python else words:
            if macro := side.macro(own.path, word):
                words += sorted(set(re.findall(r"\w+", macro.body)) - set(words))
        requests = library.PYTHON_REQUEST if own.is_python else library.CUDA_REQUEST
        yield from [CUDA] * any(map(requests.fullmatch, words))
        yield from self._kernels.intersection(words)
        if own.is_python:
            yield from (name for _, names in self._launching_calls(side, own) for name in names)
        others = [each for word in words if word != own.name for each in side.meant(word, own)]
        for base, name in _MEMBER.findall(text) if own.is_python else ():
            if module := side.module(base, own):
                others += side.in_module(module, name)
            elif base in ("self", "cls"):
                others += (each for each in side.meant(own.owner, own) if each.name == name)
        for each in others:
            if each.kind != "kernel":
                yield from self.reached(side, each, depth - 1)
            elif each.is_python or "__global__" in each.text:
                self._kernels.add(each.name)
                yield each.name

    def _launching_calls(
        self, side: Project, own: Definition
    ) -> Iterator[tuple[str, Collection[str]]]:
        """Of the calls on a line that led to a launch, the one with most arguments is taken."""
        for line, kernels in self.seen.launch_lines(
            "old" if side is self.old else "new", own.path
        ).items():
            nodes = ast.walk(own.node) if line in own.lines else ()
            calls = [
                e
                for e in nodes
                if isinstance(e, ast.Call) and e.lineno <= line <= (e.end_lineno or 0)
            ]
            if call := max(calls, key=lambda e: len(e.args) + len(e.keywords), default=None):
                yield getattr(call.func, "id", None) or getattr(call.func, "attr", ""), kernels

    def launches(self, side: Project, own: Definition, callee: str) -> bool:
        both = (side, own), (side.other, self.partner(side, own))
        return own.is_python and any(
            name == callee for s, d in both if d for name, _ in self._launching_calls(s, d)
        )

    def is_kernel(self, name: str) -> bool:
        return name in self._kernels

    def is_opaque(self, side: Project, own: Definition) -> bool:
        other = self.partner(side, own)
        if not (other and own.kind == "function"):
            return False
        if not (self.reached(side, own) and self.reached(side.other, other)):
            return False
        return own.text == other.text or len(parameters(side, own)) == len(
            parameters(side.other, other)
        )

    def shared_parameters(
        self, side: Project, own: Definition, other: Definition | None
    ) -> dict[str, str]:
        """A parameter that was renamed goes by its new name."""
        mine = parameters(side, own)
        theirs = parameters(side.other, other) if other and side is self.old else mine
        gone, come = [e for e in mine if e not in theirs], [e for e in theirs if e not in mine]
        return {each: each for each in mine} | (
            dict(zip(gone, come, strict=True)) if len(gone) == len(come) else {}
        )


def parameters(side: Project, function: Definition) -> list[str]:
    given = side.tree(function).args
    listed = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    return [each.arg for each in listed if each]
