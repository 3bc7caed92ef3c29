"""What a Triton kernel reaches: its callees, their files and the constants that they name."""

import ast
import os
from types import CodeType
from typing import Any

from triton.language import constexpr, dtype
from triton.runtime import JITFunction

_CONSTANTS = (constexpr, dtype, int, float, str, type(None))


def source_files(kernel: Any) -> list[str]:
    """Returns the kernel's file, then its callees'. A cached PTX may name other copies of them."""
    paths = (each.fn.__code__.co_filename for each in _functions(kernel))
    return list(dict.fromkeys(map(os.path.realpath, paths)))


def described(value: Any) -> Any:
    """What a launch depends on in an argument, or in a kernel, without its comments and places."""
    if isinstance(value, JITFunction):
        return [
            (
                ast.dump(each.parse()),
                [repr(x) for x in _named_by(each.fn) if isinstance(x, _CONSTANTS)],
            )
            for each in _functions(value)
        ]
    if isinstance(value, tuple | list):
        return list(map(described, value))
    if code := getattr(value, "__code__", value if isinstance(value, CodeType) else None):
        return code.co_code, code.co_names, described(code.co_consts)
    if hasattr(value, "stride"):
        return value.dtype, value.shape, value.stride()
    return value if isinstance(value, _CONSTANTS) else type(value).__name__


def _functions(kernel: Any) -> list[Any]:
    functions = [kernel]
    for function in functions:
        for callee in _named_by(function.fn):
            if isinstance(callee, JITFunction) and not any(callee is each for each in functions):
                functions.append(callee)
    return functions


def _named_by(function: Any) -> list[Any]:
    """The values that its names could mean, as variables or as attributes of those."""
    codes = [function.__code__]
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += map(function.__globals__.get, names)
    seen: set[int] = set()
    for value in values:
        if id(value) not in seen:
            seen.add(id(value))
            members = getattr(value, "__dict__", {})
            values += (members[name] for name in names if name in members)
    return values
