"""A reference's module-level sizes: those that -D sets, and those that the search may vary."""

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import read_bytes
from ptxscope.support.python import parse_python
from ptxscope.support.words import suggestion

Sizes = Mapping[str, int]  # an element of a tuple is named as in `shape[1]`


@dataclass(frozen=True)
class ModuleSizes:
    defined: Mapping[str, Any]  # by -D
    free: Mapping[str, int | Sequence[int]]  # that shape the inputs, and not the model

    @property
    def given(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for name, value in self.free.items():
            if isinstance(value, int):
                found[name] = value
            else:
                found |= {f"{name}[{n}]": each for n, each in enumerate(value)}
        return found

    def constants(self, sizes: Sizes) -> dict[str, str]:
        """Each name to set, with its value as Python."""
        values = dict(self.defined)
        for name, value in self.free.items():
            if isinstance(value, int):
                values[name] = sizes[name]
            else:
                elements = [sizes[f"{name}[{n}]"] for n in range(len(value))]
                values[name] = tuple(elements) if isinstance(value, tuple) else elements
        return {name: repr(value) for name, value in values.items()}


def sizes_of(reference: Path, defines: Sequence[str]) -> ModuleSizes:
    try:
        statements = parse_python(read_bytes(reference)).body
    except (SyntaxError, ValueError) as error:
        raise PtxscopeError(f"{reference}: is not Python ({error}); mend it") from None
    bindings = [each for statement in statements for each in _bindings(statement)]
    variables = [name for name, node in bindings if isinstance(node, ast.expr)]
    defined = dict(_define(each, reference, variables) for each in defines)
    literals: dict[str, Any] = {}
    uses: dict[str, set[str]] = {}
    for name, node in (each for each in bindings if each[0] not in defined):
        uses.setdefault(name, set()).update(_names(node))
        literals[name] = None
        with contextlib.suppress(ValueError, TypeError):
            literals[name] = ast.literal_eval(node)
    names = _reached(uses, "get_inputs") - _reached(uses, "get_init_inputs", "Model")
    values = literals | defined
    return ModuleSizes(defined, {n: v for n, v in values.items() if n in names and _is_size(v)})


def _bindings(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    """Each name that it binds, with the code that gives the value."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, statement
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            yield name, value
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                pairs = [(target, value)]
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    pairs = list(zip(target.elts, value.elts, strict=False))
                for left, right in pairs:
                    whole = right if isinstance(left, ast.Name) else ast.Starred(right, ast.Load())
                    yield from ((name, whole) for name in _names(left))


def _names(node: ast.AST) -> set[str]:
    """The module-level names that a node uses. A parameter may shadow one."""
    if isinstance(node, ast.Name):
        return {node.id}
    found = set[str]().union(*map(_names, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef):
        inside = [each for statement in node.body for each in ast.walk(statement)]
        own = {e.id for e in inside if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)}
        own |= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        return found - own | _names(node.args)
    return found


def _reached(uses: Mapping[str, set[str]], *starts: str) -> set[str]:
    found = list(starts)
    for name in found:
        found += uses.get(name, set()).difference(found)
    return set(found)


def _is_size(value: object) -> bool:
    elements = value if isinstance(value, tuple | list) else [value]
    return all(type(each) is int and each > 0 for each in elements)


def _define(text: str, reference: Path, variables: Sequence[str]) -> tuple[str, Any]:
    name, _, value = map(str.strip, text.partition("="))
    if name not in variables:
        hint = suggestion(name, dict.fromkeys(variables))
        raise PtxscopeError(f"-D {text}: {reference} sets no `{name}` at module level; {hint}")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError):
        raise PtxscopeError(
            f'-D {text}: the value is no Python literal; write -D {name}=64 or -D "{name}=(8, 64)"'
        ) from None
