"""Drafts a launch for a Triton kernel from its source, since it cannot compile without one."""

import ast
import re

from msgspec.structs import replace

from ptxscope.inputs import triton_source
from ptxscope.launch.expressions import Expression, Shape
from ptxscope.launch.spec import Argument, LaunchSpec, TensorMapKeys

_BLOCK = 128


def draft(node: ast.FunctionDef) -> LaunchSpec:
    """Drafts one program per row if the program id is multiplied by a stride, else per block."""
    assigned = _assignments(node)
    constants = {each.arg for each in node.args.args if triton_source.is_constexpr(each)}
    parameters = [each.arg for each in node.args.args]
    by_rows = _row_factors(node, assigned) & set(parameters) - constants
    accesses, descriptors = _accesses(node, assigned), _descriptors(node)
    tests = (ast.unparse(each.test) for each in ast.walk(node) if isinstance(each, ast.If))
    flags = {test.removeprefix("not ") for test in tests}
    # Under a name, the block lets the grid follow each of an autotuner's configurations.
    named: Shape = {"block": _BLOCK} if triton_source.tuners(node) else {}
    block = next(iter(named), _BLOCK)

    def argument(name: str) -> Argument:
        if name in constants:
            value = False if name in flags else "next_pow2(cols)" if by_rows else block
            return Argument(name=name, value=value, constexpr=True)
        if name in descriptors:
            operations, rank = descriptors[name]
            return Argument(
                name=name,
                dtype="float32",
                shape=[2 * _BLOCK] * rank,
                output=operations == {"store"},
                tensor_map=TensorMapKeys(box=[_BLOCK] * rank),
            )
        if name in accesses or name.lower().endswith("ptr"):
            operations, address = accesses.get(name, (set(), "program_id arange"))
            axes = {"rows": "program_id", "cols": "arange"}
            shape: list[Expression] = [axis for axis, word in axes.items() if word in address]
            shape = (shape or [1]) if by_rows else ["n"]
            return Argument(name=name, dtype="float32", shape=shape, output=operations == {"store"})
        if re.search("eps|scale|alpha|beta|slope", name):
            return Argument(name=name, dtype="float32", value=0.5)
        if "stride" in name and name not in by_rows and (not by_rows or "row" not in name):
            return Argument(name=name, dtype="int32", value=1)
        size = ("rows" if re.search("rows|^M$", name) else "cols") if by_rows else "n"
        return Argument(name=name, dtype="int32", value=size)

    launch = LaunchSpec(
        kernel=node.name,
        grid=[f"cdiv(n, {block})"],
        num_warps=4,
        args=[argument(name) for name in parameters],
        check=[{"n": 1024} | named, {"n": 1000} | named],
        time=[{"n": 1 << 24} | named],
    )
    if not by_rows:
        return launch
    check: list[Shape] = [{"rows": 3, "cols": 128}, {"rows": 3, "cols": 100}]
    return replace(launch, grid=["rows"], check=check, time=[{"rows": 16384, "cols": 1024}])


def _assignments(node: ast.FunctionDef) -> dict[str, ast.expr]:
    assigned: dict[str, ast.expr] = {}
    for each in ast.walk(node):
        if isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Name):
            assigned.setdefault(each.targets[0].id, each.value)
    return assigned


def _history(value: ast.expr, assigned: dict[str, ast.expr]) -> str:
    """The text of an expression, and of all that it was computed from."""
    queue, left = [value], dict(assigned)
    for each in queue:
        used = (name.id for name in ast.walk(each) if isinstance(name, ast.Name))
        queue += (left.pop(name) for name in used if name in left)
    return " ".join(map(ast.unparse, queue))


def _row_factors(node: ast.FunctionDef, assigned: dict[str, ast.expr]) -> set[str]:
    """The names that a program's bare number is multiplied by."""
    found = set()
    for each in ast.walk(node):
        if isinstance(each, ast.BinOp) and isinstance(each.op, ast.Mult):
            for number, factor in ((each.left, each.right), (each.right, each.left)):
                history = _history(number, assigned)
                if "program_id" in history and "arange" not in history:
                    found.add(ast.unparse(factor))
    return found


def _accesses(
    node: ast.FunctionDef, assigned: dict[str, ast.expr]
) -> dict[str, tuple[set[str], str]]:
    """For each name that starts an address: load, store or atomic, and the address's history."""
    moves = {
        ast.unparse(each.target): _history(each.value, assigned)
        for each in ast.walk(node)
        if isinstance(each, ast.AugAssign)
    }
    found: dict[str, tuple[set[str], str]] = {}
    for call in (each for each in ast.walk(node) if isinstance(each, ast.Call) and each.args):
        if operation := re.search(r"\b(load|store|atomic)", ast.unparse(call.func)):
            base = _base(call.args[0], dict(assigned))
            operations, history = found.get(base, (set(), moves.get(base, "")))
            found[base] = operations | {operation[1]}, history + _history(call.args[0], assigned)
    return found


def _descriptors(node: ast.FunctionDef) -> dict[str, tuple[set[str], int]]:
    """For each name that is used as in `x.load([row, col])`: how, and with how many offsets."""
    found: dict[str, tuple[set[str], int]] = {}
    for call in ast.walk(node):
        match call:
            case ast.Call(ast.Attribute(ast.Name(name), how), [ast.List(at) | ast.Tuple(at), *_]):
                if how in ("load", "store") or how.startswith("atomic"):
                    found[name] = found.get(name, (set(), 0))[0] | {how}, len(at)
    return found


def _base(address: ast.expr, assigned: dict[str, ast.expr]) -> str:
    while True:
        if isinstance(address, ast.BinOp):
            address = address.left
        elif isinstance(address, ast.Subscript):
            address = address.value
        elif isinstance(address, ast.Call) and address.args:
            address = address.args[0]
        elif isinstance(address, ast.Name) and address.id in assigned:
            address = assigned.pop(address.id)
        else:
            return address.id if isinstance(address, ast.Name) else ""
