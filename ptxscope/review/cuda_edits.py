"""Edits to CUDA source that no kernel under review was compiled from.

Such a line lies in a template with no instance, a function that nothing calls, or a branch that
the preprocessor or the compiler dropped. It shows by the compiler's line table.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ptxscope.compare.blame import Blame
from ptxscope.compare.outline import Definition, Statement, names_used
from ptxscope.hardware.architectures import DEFAULT_ARCH, capability
from ptxscope.inputs.build import Build, Kernel
from ptxscope.inputs.sources import Place, Sources
from ptxscope.results import Side
from ptxscope.review.subjects import Subject, blame_of
from ptxscope.toolchain import tools

_ON_DEVICE = re.compile(r"__global__|__device__|\b[A-Z_\d]*DEVICE[A-Z_]*\b")
_ALSO_ON_HOST = re.compile(r"\b(?:constexpr|__host__|\w*HOST\w*)\b")
_BRANCH = re.compile(r"\}?\s*(?:if|else|case|default)\b")
_WORK = re.compile(r"\b(?!return\b)\w+\s*[\[(]|[-+*/&|^]=")  # an access, a call or an update
_HEAD = re.compile(r"^\}?\s*(?:else\s*)?(?:if\s*(?:constexpr\s*)?\([^;{]*?\)\s*(?=\{|\w|$))?")
_DIRECTIVE = re.compile(r"#\s*(?:(?:if|elif|else|endif|undef|define)\w*)\b")
_REMEDY = "add the --arch, macro or instantiation that compiles it"


class Uncompiled(NamedTuple):
    what: str
    remedy: str
    place: dict[str, Any] = {}  # noqa: RUF012 (as in Located)


def compiled_lines(kernels: Iterable[Kernel]) -> set[Place]:
    """The source lines that have code, and the calls that they were inlined into."""
    wheres = {(k.build, k.build.where(each)) for k in kernels for each in k.ptx}
    return {place for build, where in wheres for place in build.sources.places(where)}


def find(
    found: Sequence[Subject], has_no_effect: bool, flags: Sequence[str]
) -> Iterator[tuple[Subject | None, Uncompiled]]:
    """Yields each uncompiled edit, with a kernel that has the rest of its function, if any."""
    paired = [e for e in found if e.old and e.new and e.new.function and not e.new.build.triton]
    builds = {(e.old.build, e.new.build): None for e in paired if e.old and e.new}
    seen: set[object] = set()
    for side in ("new", "old"):
        own = [pair[side == "new"] for pair in builds]
        compiled: set[Place] | None = None
        for pair in builds:
            blame = blame_of(*pair)
            for place in blame.edited_on(side):
                if compiled is None:
                    compiled = compiled_lines(k for build in own for k in build.kernels)
                edit = _Edit(blame, side, place, compiled, has_no_effect)
                if (scope := edit.idle_scope(own, flags)) and scope not in seen:
                    seen.add(scope)
                    yield _owner(paired, side, edit), _described(blame, side, place)


def _described(blame: Blame, side: Side, place: Place) -> Uncompiled:
    at = blame.fields(place, side)
    return Uncompiled(f"{at['file']}:{place.line}{' (old)' * (side == 'old')}", _REMEDY, at)


def _owner(paired: Sequence[Subject], side: Side, edit: "_Edit") -> Subject | None:
    function = edit.statement and edit.statement.function
    lines = set(_places(function.statements)) if function else set()
    owners = (e for e in paired if lines and lines & compiled_lines([getattr(e, side)]))
    return next(owners, None)


def _places(statements: Iterable[Statement]) -> Iterator[Place]:
    return (place for each in statements for place in each.places)


class _Edit(NamedTuple):
    blame: Blame
    side: Side
    place: Place
    compiled: Collection[Place]
    has_no_effect: bool  # on any kernel, so it cannot have been compiled into other lines

    @property
    def statement(self) -> Statement | None:
        return self.blame.statement(self.place, self.side)

    def idle_scope(self, builds: Sequence[Build], flags: Sequence[str]) -> object:
        """Returns the device code around the edit, if none of that was compiled."""
        if not (statement := self.statement) or self._has_code([statement]):
            return None
        function = statement.function
        if function and not self._is_on_device(function):
            return None
        sources = self.blame.old if self.side == "old" else self.blame.new
        if dropped := self._dropped_by_preprocessor(sources, builds, flags):
            return dropped
        if not function:
            return None
        if not self._has_code(function.statements):
            is_idle = not (self._is_on_one_side(function) or self._is_a_used_helper(function))
            return function if is_idle else None
        if not (branch := _branch_of(statement)):
            return None
        block = [each for each in function.statements if _is_under(each, branch)]
        if self._has_code(block):
            return None
        if any(_WORK.search(_HEAD.sub("", each.text)) for each in block):
            return branch
        # One that only picks a value, or returns, may be compiled into its test. If that has no
        # code either, the compiler chose the way, and nothing shows which.
        is_the_effect = len(self.blame.edited) == 1 and not self.has_no_effect
        return None if is_the_effect or self._has_code(_tests_of(branch, function)) else branch

    def _is_a_used_helper(self, function: Definition, callers: Collection[Definition] = ()) -> bool:
        """Whether it is a function in use that only the host or the compiler evaluates."""
        if function in callers or not _ALSO_ON_HOST.search(function.statements[0].text):
            return False
        uses = self.blame.outlines[self.side].statements_with(function.name)
        users = {each.function for each in uses if function.name in names_used(each.text)}
        return any(
            not (user and self._is_on_device(user))
            or self._has_code(user.statements)
            or self._is_a_used_helper(user, [*callers, function])
            for user in users - {function}
        )

    def _has_code(self, statements: Iterable[Statement]) -> bool:
        return any(place in self.compiled for place in _places(statements))

    def _is_on_device(self, function: Definition) -> bool:
        head, *body = function.statements
        is_marked = _ON_DEVICE.search(head.text.partition("{")[0])
        has_lambda = any("__device__" in each.text for each in (head, *body))
        return bool(is_marked or (self._has_code(function.statements) and not has_lambda))

    def _is_on_one_side(self, function: Definition) -> bool:
        """Whether a function was added or removed. If nothing uses it, nothing can differ."""
        other = self.blame.outlines["old" if self.side == "new" else "new"]
        return not other.globals(function.name)

    def _dropped_by_preprocessor(
        self, sources: Sources, builds: Sequence[Build], flags: Sequence[str]
    ) -> Place | None:
        """The directive that it stands under. Only this file's macros and the flags are known."""
        path, number = self.place
        lines = sources.code_lines[path]
        if not (chains := _conditions_around(lines, number)):
            return None
        start = chains[-1][-1]
        if any(
            place.path == path and start < place.line < _end(lines, start)
            for place in self.compiled
        ):
            return None
        tests_arch = any("__CUDA_ARCH" in lines[n - 1] for chain in chains for n in chain)
        if start == number:  # the condition itself was edited
            return Place(path, start) if tests_arch and self.has_no_effect else None
        function = self.statement and self.statement.function
        does_work = function and self.statement and _WORK.search(self.statement.text)
        if not (tests_arch or does_work or self.has_no_effect):
            return None
        if any(_is_closed_to_nvcc([lines[n - 1] for n in chain]) for chain in chains):
            return None
        is_kept = any(_is_kept(lines, number, arch, flags) for arch in {e.arch for e in builds})
        return None if is_kept else Place(path, start)


def _branch_of(statement: Statement) -> Statement | None:
    """The innermost `if` or `else` that holds it. One with no braces holds itself."""
    above = statement if statement.text.endswith((";", "}")) else statement.parent
    while above and not _BRANCH.match(above.text):
        above = above.parent
    return above


def _tests_of(branch: Statement, function: Definition) -> Iterator[Statement]:
    """Yields a branch's head, and those before it back to its `if` or `switch`."""
    for each in function.statements[function.statements.index(branch) :: -1]:
        if each.indent <= branch.indent:
            yield each
            if re.match(r"(?:if|switch)\b", each.text):
                return


def _is_under(statement: Statement, branch: Statement) -> bool:
    above = statement if branch.text.endswith((";", "}")) else statement.parent
    while above and above is not branch:
        above = above.parent
    return above is branch


def _conditions_around(lines: Sequence[str], number: int) -> list[list[int]]:
    """For each `#if` that is open at a line, its directives so far."""
    chains: list[list[int]] = []
    for at, line in enumerate(lines[:number], 1):
        if re.match(r"#\s*if", line):
            chains.append([at])
        elif chains and re.match(r"#\s*el", line):
            chains[-1].append(at)
        elif chains and re.match(r"#\s*endif", line):
            chains.pop()
    return chains


def _end(lines: Sequence[str], start: int) -> int:
    """The line that ends the branch which the directive at `start` opens."""
    depth = 0
    for at, line in enumerate(lines[start:], start + 1):
        if not depth and re.match(r"#\s*(?:el|endif)", line):
            return at
        depth += bool(re.match(r"#\s*if", line)) - bool(re.match(r"#\s*endif", line))
    return len(lines) + 1


def _is_closed_to_nvcc(directives: Sequence[str]) -> bool:
    """Whether no flag would compile the last one's branch, as under `#ifndef __CUDACC__`."""
    conditions = " ".join(_DIRECTIVE.sub("", each) for each in directives)
    is_fixed = {*re.findall(r"\b[^\W\d]\w*|\\", conditions)} <= {
        "defined",
        "__CUDACC__",
        "__NVCC__",
    }
    lines = [*directives, "", "#endif"]
    return is_fixed and not _is_kept(lines, len(directives) + 1, DEFAULT_ARCH, ())


def _is_kept(lines: Sequence[str], number: int, arch: str, flags: Sequence[str]) -> bool:
    """Puts the file's directives, and a mark for the line, through the host's preprocessor."""
    before, after = ("\n".join(part) for part in (lines[: number - 1], lines[number - 1 :]))
    text = f"{before}\nPTXSCOPE_KEPT\n{after}".replace("\\\nPTXSCOPE_KEPT\n", "\nPTXSCOPE_KEPT\n")
    kept = (
        e
        for e in text.replace("\\\n", " ").split("\n")
        if _DIRECTIVE.match(e) or e == "PTXSCOPE_KEPT"
    )
    macros = [f"-D__CUDA_ARCH__={capability(arch) * 10}", "-D__CUDACC__", "-D__NVCC__", *flags]
    macros += [f"-D__CUDA_ARCH_FEAT_SM{capability(arch)}_ALL"] * arch.endswith("a")
    done = tools.run(["g++", "-E", "-P", "-xc++", *macros, "-"], stdin="\n".join(kept) + "\n")
    return "PTXSCOPE_KEPT" in done.stdout
