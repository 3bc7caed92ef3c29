"""The kernels that a Triton file defines, found without running it."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import read_source
from ptxscope.support.python import parse_python

_TUNER = re.compile(r"[\w.]*(autotune|heuristics)\b")


class PythonFunction(NamedTuple):
    path: Path
    node: ast.FunctionDef


def definitions(path: Path) -> list[ast.FunctionDef]:
    """The file's @triton.jit functions. The branches of an `if` may define one name twice."""
    content = read_source(path)
    try:
        return list(_jitted(parse_python(content)))
    except (SyntaxError, ValueError, RecursionError) as error:
        place = f"{path}:{getattr(error, 'lineno', None) or 1}"
        raise PtxscopeError(
            f"{place}: {getattr(error, 'msg', error)}; correct the Python"
        ) from None


def _jitted(parent: ast.AST) -> Iterator[ast.FunctionDef]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef):
            if any(re.search(r"jit\b", ast.unparse(each)) for each in node.decorator_list):
                yield node
        elif not isinstance(node, ast.ClassDef | ast.AsyncFunctionDef | ast.expr):
            yield from _jitted(node)


def functions(path: Path) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in definitions(path)}


def with_callees(name: str, paths: Sequence[Path]) -> list[PythonFunction]:
    """A function and all that it may call, by their names alone. The first file's come first."""
    known = {
        n: PythonFunction(p, node) for p in reversed(paths) for n, node in functions(p).items()
    }
    found = [known.pop(name)] if name in known else []
    for each in found:
        for node in ast.walk(each.node):
            used = getattr(node, "id", None) or getattr(node, "attr", "")
            if used in known:
                found.append(known.pop(used))
    return found


def entry_points(path: Path) -> list[str]:
    """The @triton.jit functions that no other one refers to."""
    found = functions(path)
    used = {n.id for each in found.values() for n in ast.walk(each) if isinstance(n, ast.Name)}
    if not found:
        raise PtxscopeError(
            f"{path}: no kernels; a Triton file needs a @triton.jit function, "
            "outside any class or function"
        )
    return [name for name in found if name not in used] or list(found)


def tuners(node: ast.FunctionDef) -> list[ast.expr]:
    """The function's `autotune` and `heuristics` decorators."""
    return [each for each in node.decorator_list if _TUNER.match(ast.unparse(each))]


def hooks(node: ast.FunctionDef) -> str:
    """The text of the host code that its autotuner runs around a launch."""
    words = (w for each in tuners(node) for w in ast.walk(each) if isinstance(w, ast.keyword))
    around = ("pre_hook", "post_hook", "reset_to_zero", "restore_value")
    return " ".join(sorted({ast.unparse(word) for word in words if word.arg in around}))


def is_constexpr(parameter: ast.arg) -> bool:
    return bool(parameter.annotation and "constexpr" in ast.unparse(parameter.annotation))
