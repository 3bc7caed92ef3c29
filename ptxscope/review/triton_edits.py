"""Edits to Python source that no launch compiles: Triton's, Numba's, or CUDA in a string."""

import ast
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ptxscope.compare import verdict
from ptxscope.compare.blame import located
from ptxscope.inputs import triton_source
from ptxscope.inputs.arguments import Comparison
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.inputs.triton_source import PythonFunction
from ptxscope.results import Side
from ptxscope.review.cuda_edits import Uncompiled, compiled_lines
from ptxscope.review.subjects import Subject
from ptxscope.support.files import read_bytes
from ptxscope.support.python import parse_python

_REMEDY = "add a test or a launch that compiles it"
_WORK = ast.Call, ast.BinOp, ast.AugAssign


def mark_unlaunched(own: Sequence[Subject], comparison: Comparison) -> None:
    """Notes the functions that the command never launched, so that an edit to one is a gap."""
    paired = next((each for each in own if each.old and each.new), None)
    launched = {_python_name(kernel) for each in own for kernel in (each.old, each.new) if kernel}
    sides = ((paired.old, comparison.old), (paired.new, comparison.new)) if paired else ()
    for kernel, source in sides:
        if kernel and source and triton_source.functions(source.path):
            for name in triton_source.entry_points(source.path):
                if name not in launched:
                    what = f"`{name}`, which the command never launches"
                    kernel.caveats.uncompiled[what] = _text_of(name, source.path)
        if kernel and source:
            kernel.caveats.uncompiled |= _idle_strings(own, source.path)
    # Such a kernel shows as added or removed, though both sides may define it.
    for subject in (each for each in own if not (each.old and each.new)):
        kernel, side = subject.kernel, "new" if subject.new else "old"
        texts = [_text_of(_python_name(kernel), each.path) for each in comparison.sides]
        if len(texts) == 2 and all(texts) and texts[0] == texts[1]:
            kernel.caveats.notes.append(f"it is not edited; only the {side} side launches it")
        elif len(texts) == 2 and all(texts):
            subject.lone_edit = f"`{kernel.name}`, which only the {side} side launches"


def _python_name(kernel: Kernel) -> str:
    """Numba's kernels have their module's name before their own."""
    return kernel.name.rpartition("::")[2]


def _idle_strings(own: Sequence[Subject], path: Path) -> dict[str, str]:
    """The CUDA source in a Python file that none of these kernels was compiled from."""
    built = {
        k for each in own for kernel in (each.old, each.new) if kernel for k in kernel.build.kernels
    }
    lines = {each.line for each in compiled_lines(built) if each.path == os.path.realpath(path)}
    texts = [
        text
        for node in ast.walk(parse_python(read_bytes(path)))
        if isinstance(node, ast.Constant | ast.JoinedStr)
        and re.search("__global__|__device__", text := ast.unparse(node))
        and lines.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1))
    ]
    return {"a string of CUDA source, from which no kernel is known to come": "".join(texts)}


def _text_of(name: str, path: Path) -> str:
    return "".join(ast.unparse(each.node) for each in triton_source.with_callees(name, [path]))


def uncompiled(subject: Subject) -> Iterator[Uncompiled]:
    old, new = subject.old, subject.new
    if subject.lone_edit:
        remedy = "give a command that does so on both, or a launch file from `ptxscope init --run`"
        yield Uncompiled(subject.lone_edit, remedy)
    if not (old and new):
        return
    was, now = old.caveats.uncompiled, new.caveats.uncompiled
    yield from (Uncompiled(k, _REMEDY) for k in was | now if was.get(k, "") != now.get(k, ""))
    if not all(each.build.triton or each.build.sources.main.endswith(".py") for each in (old, new)):
        return
    if set(old.build.sources.texts.values()) == set(new.build.sources.texts.values()):
        return
    pairs = _compared(subject) or {(old, new)}
    before, after = _functions(old), _functions(new)
    if _texts(before) == _texts(after):
        return
    has_no_effect = all(verdict.same_bytes(*each) for each in pairs)
    olds, news = ({pair[side] for pair in pairs} for side in (0, 1))
    yield from [*_idle_edits(after, before, news, has_no_effect, "new")] or _idle_edits(
        before, after, olds, has_no_effect, "old"
    )
    for side, family in subject.recorded.families.items() if subject.recorded else ():
        if has_no_effect and set(family.kernels) - (news if side == "new" else olds):
            yield Uncompiled(f"a specialisation that only the {side} side launches", _REMEDY)


def _compared(subject: Subject) -> set[tuple[Kernel, Kernel]]:
    if subject.recorded:
        return {(each.old.kernel, each.new.kernel) for each in subject.recorded.matches}
    return {(each.old.kernel, each.new.kernel) for each in subject.calls}


def _functions(kernel: Kernel) -> list[PythonFunction]:
    texts = kernel.build.sources.texts
    paths = [Path(each) for each in texts if each.endswith(".py") and os.path.isfile(each)]
    return triton_source.with_callees(_python_name(kernel), paths)


def _texts(functions: Sequence[PythonFunction]) -> set[tuple[str, str]]:
    """Each statement's text, with its function's name. Layout and docstrings are left out."""
    return {
        (function.node.name, ast.unparse(each))
        for function in functions
        for statement in function.node.body
        for each in ast.walk(statement)
        if isinstance(each, ast.stmt) and not _is_docstring(each)
    }


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _idle_edits(
    own: Sequence[PythonFunction],
    others: Sequence[PythonFunction],
    kernels: Collection[Kernel],
    has_no_effect: bool,
    side: Side,
) -> Iterator[Uncompiled]:
    """Yields each function's first edit in a branch that was not compiled.

    A line that does no work is skipped if the code changed, since it may be the cause.
    """
    compiled = compiled_lines(kernels)
    sources, known = next(iter(kernels)).build.sources, _texts(others)
    names = {each.node.name for each in others}
    for path, node in own:
        lines = {place.line for place in compiled if place.path == str(path)}
        # A function that came or went is judged at its call.
        for each in _in_idle_blocks(node.body, lines) if node.name in names else ():
            is_edited = not _is_docstring(each) and (node.name, ast.unparse(each)) not in known
            if is_edited and (has_no_effect or _does_work(each)):
                at = located(sources, Place(str(path), each.lineno), side)
                where = f"{at['file']}:{each.lineno}{' (old)' * (side == 'old')}"
                yield Uncompiled(f"the branch at {where}, which no launch takes", _REMEDY, at)
                break


def _does_work(statement: ast.stmt) -> bool:
    is_static = "static_" in ast.unparse(statement).partition("(")[0]
    return not is_static and any(isinstance(each, _WORK) for each in ast.walk(statement))


def _in_idle_blocks(block: Sequence[ast.stmt], lines: set[int]) -> Iterator[ast.stmt]:
    """The statements of each body or branch in which none of these lines lies."""
    if block and lines.isdisjoint(range(block[0].lineno, (block[-1].end_lineno or 0) + 1)):
        yield from block
        return
    for each in block:
        if isinstance(each, ast.If | ast.For | ast.While):
            yield from _in_idle_blocks(each.body, lines)
            yield from _in_idle_blocks(each.orelse, lines)
