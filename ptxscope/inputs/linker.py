"""Joins the PTX of separately compiled files into one module, as nvlink joins their cubins."""

import re
from collections.abc import Sequence

from ptxscope.ptx.model import Function, Module, Variable
from ptxscope.ptx.parser import parse_ptx

_FILE_NUMBER = re.compile(r"(\.file\s+|\.loc\s+|\binlined_at\s+)(\d+)")
_STRING_OR_NAME = re.compile(r'"[^"\n]*"|(?<![.%\w$])[A-Za-z_$][\w$]*')


def linked(texts: Sequence[str], name: str) -> Module:
    whole = parse_ptx(texts[0], name)
    for number, text in enumerate(texts[1:], 1):
        text = _renumbered(text, max(whole.files, default=0))
        unit = parse_ptx(text, name)
        taken = {*whole.functions, *whole.variables}
        if clashes := taken & _private_names(unit):
            unit = parse_ptx(_renamed(text, clashes, f"${number}"), name)
        for key, function in unit.functions.items():
            if _replaces(function, whole.functions.get(key)):
                whole.functions[key] = function
        for key, variable in unit.variables.items():
            if _replaces(variable, whole.variables.get(key)):
                whole.variables[key] = variable
        whole.aliases |= unit.aliases
        whole.files |= unit.files
    return whole


def _renumbered(text: str, last_file: int) -> str:
    return _FILE_NUMBER.sub(lambda found: f"{found[1]}{int(found[2]) + last_file}", text)


def _renamed(text: str, clashes: set[str], suffix: str) -> str:
    names = {name: name + suffix for name in clashes}
    return _STRING_OR_NAME.sub(lambda found: names.get(found[0], found[0]), text)


def _private_names(unit: Module) -> set[str]:
    symbols: list[Function | Variable] = [*unit.functions.values(), *unit.variables.values()]
    return {each.name for each in symbols if each.linkage is None}


def _replaces(new: Function | Variable, old: Function | Variable | None) -> bool:
    """A definition wins over a declaration, and a strong one over a weak."""
    strength = {"extern": 0, "weak": 1, "common": 1}
    return not old or strength.get(new.linkage or "", 2) > strength.get(old.linkage or "", 2)
