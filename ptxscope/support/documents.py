"""Reads the files that users write into typed structures, with messages that name the key."""

import functools
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import read_text
from ptxscope.support.words import suggestion

T = TypeVar("T")
MAX_BYTES = 4 << 20
_TYPE_WORDS = {
    "str": "text in quotes",
    "int": "whole number",
    "float": "number",
    "array": "list",
    "object": "table",
}


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        problem = "nested too deeply" if isinstance(error, RecursionError) else error
        curly = re.search("[“”‘’\u00a0]", text)
        remedy = "use straight quotes and plain spaces" if curly else "correct the TOML there"
        raise PtxscopeError(f"{path}: {problem}; {remedy}") from None


def convert(document: object, kind: type[T], path: Path | str) -> T:
    try:
        return msgspec.convert(document, kind)
    except RecursionError:
        raise PtxscopeError(f"{path}: nested too deeply; flatten it") from None
    except msgspec.ValidationError as error:
        problem, _, at = str(error).partition(" - at `$")
        at, still_fails = at.rstrip("`"), functools.partial(_fails, document, kind, str(error))
        place = _place(document, at, still_fails)
        raise PtxscopeError(f"{path}: {place}{_plainly(problem, kind, at)}") from None


def _fails(document: object, kind: type, message: str) -> bool:
    try:
        msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        return str(error) == message
    return False


def _culprit(table: dict[str, Any], still_fails: Callable[[], bool]) -> str:
    """msgspec does not say which key of a free-form table is wrong, so each is tried alone."""
    entries = dict(table)
    for key, value in entries.items():
        table.clear()
        table[key] = value
        if still_fails():
            return key
    return "..."


def _place(document: Any, at: str, still_fails: Callable[[], bool]) -> str:
    """`args[1] (y).dtype` for `.args[1].dtype`, since people know an entry by its name."""
    text = ""
    for key, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", at):
        if index == "..." and isinstance(document, dict):
            key, index = _culprit(document, still_fails), ""
        text += f".{key}" if key else f"[{index}]"
        try:
            document = document[key or int(index)]
            text += f" ({document['name']})" if index else ""
        except (LookupError, TypeError, ValueError):
            continue
    return f"{text.lstrip('.')}: " if text else ""


def _plainly(problem: str, kind: type, at: str) -> str:
    if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"unknown key `{unknown[1]}`; {suggestion(unknown[1], sorted(_schemas(kind)))}"
    if missing := re.match(r"Object missing required field (.*)", problem):
        return f"the key {missing[1]} is missing; add it"
    if wrong := re.match(r"Invalid enum value (.*)", problem, re.DOTALL):
        return f"unknown value {wrong[1]}; use one of {_choices(kind, at)}"
    problem = re.sub(r" \| null", "", problem)
    problem = re.sub(r"\b(str|int|float|array|object)\b", lambda m: _TYPE_WORDS[m[1]], problem)
    problem = problem.replace(" | ", " or ").replace("`", "")
    return f"{problem[0].lower()}{problem[1:]}; correct it"


def _schemas(kind: type) -> dict[str, Any]:
    """The JSON schema of each key, at any depth."""
    _, parts = msgspec.json.schema_components([kind])
    return {key: own for part in parts.values() for key, own in part.get("properties", {}).items()}


def _choices(kind: type, at: str) -> str:
    """The values that the last key of a place such as `.args[1].compare` takes."""
    keys = re.findall(r"\.(\w+)", at)
    schema = _schemas(kind)[keys[-1]] if keys else msgspec.json.schema(kind)
    listed = re.search(r'"enum":\[(.*?)\]', msgspec.json.encode(schema).decode())
    return listed[1].replace(",", ", ") if listed else ""
