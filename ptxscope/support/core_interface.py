"""Reads the emulator's interface.h, the one statement of what its C++ core and Python share."""

import ctypes
import enum
import functools
import re
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

_HEADER = Path(__file__).parents[1] / "emulator" / "core" / "interface.h"
_TEXT = " ".join(re.sub("//.*", "", _HEADER.read_text()).split())
_PLAIN_TYPES = {
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"s{bits}": getattr(ctypes, f"c_int{bits}") for bits in (32, 64)},
    **{"void": None, "int": ctypes.c_int, "char": ctypes.c_char, "const char*": ctypes.c_char_p},
}
_ENUMERATIONS = dict(re.findall(r"enum class (\w+) : u8 \{(.*?)\}", _TEXT))
_STRUCTS = dict(re.findall(r"struct (\w+) \{(.*?) \};", _TEXT))
_CONSTANTS = re.findall(r"\b(k\w+) = (?:u64\{)?(0x[0-9A-F]+|\d+)(?:\} << (\d+))?", _TEXT)

# The constants, under their own names.
CORE = SimpleNamespace(
    **{name: int(bits, 0) << int(shift or 0) for name, bits, shift in _CONSTANTS}
)


@functools.cache
def names(enumeration: str) -> tuple[str, ...]:
    """The members of an `enum class`, by value, without the underscore that avoids a keyword."""
    return tuple(each.rstrip("_") for each in _ENUMERATIONS[enumeration].replace(",", " ").split())


class _CoreEnumType(enum.EnumType):
    def __new__(cls, name: str, bases: tuple[type, ...], members: Any) -> "_CoreEnumType":
        for value, each in enumerate(names(name) if name != "CoreEnum" else ()):
            members[each.upper()] = value
        return super().__new__(cls, name, bases, members)

    if TYPE_CHECKING:

        def __getattr__(cls, name: str) -> Any: ...


class CoreEnum(enum.IntEnum, metaclass=_CoreEnumType):
    """A subclass has the members of the `enum class` of its name, in capitals."""


@functools.cache
def c_type(spelt: str) -> Any:
    """The ctypes type for one that the header spells so. A pointer is an untyped address."""
    if spelt in _PLAIN_TYPES:
        return _PLAIN_TYPES[spelt]
    if spelt.endswith("*"):
        return ctypes.c_void_p
    if spelt in _ENUMERATIONS:
        return ctypes.c_uint8
    if spelt in _STRUCTS:
        return type(spelt, (ctypes.Structure,), {"_fields_": _fields(_STRUCTS[spelt])})
    if array := re.fullmatch(r"std::array<(\w+), (\w+)(?: - (\d+))?>", spelt):
        item, length, less = array.groups("0")
        return c_type(item) * (
            (int(length) if length.isdigit() else vars(CORE)[length]) - int(less)
        )
    ((result, parameters),) = re.findall(rf"using {spelt} = (\w+) \(\*\)\((.*?)\);", _TEXT)
    return ctypes.CFUNCTYPE(*_signature(result, parameters))


def _fields(body: str) -> list[tuple[str, Any]]:
    declarations = re.findall(r"\s*([^;]+?) (\w+(?:, \w+)*);", re.sub(r" = \d+|\{\}", "", body))
    return [(name, c_type(spelt)) for spelt, listed in declarations for name in listed.split(", ")]


@functools.cache
def field_names(name: str) -> tuple[str, ...]:
    return tuple(field for field, _ in c_type(name)._fields_)


def struct(name: str, /, **values: Any) -> ctypes.Structure:
    """Every field must be given, since ctypes would take a misspelt one and leave a zero."""
    if wrong := values.keys() ^ field_names(name):
        raise TypeError(f"{name} has or lacks {', '.join(sorted(wrong))}")
    built: ctypes.Structure = c_type(name)(**values)
    return built


def _signature(result: str, parameters: str) -> list[Any]:
    types = (each.rsplit(None, 1)[0].strip() for each in parameters.split(",") if each)
    return [c_type(result), *map(c_type, types)]


def functions() -> dict[str, list[Any]]:
    """Each function's result type, followed by its parameter types."""
    found = re.findall(r"(?<=[;{]) ([\w *]+) (ptxscope_\w+)\(([^)]*)\)", _TEXT)
    return {name: _signature(result, parameters) for result, name, parameters in found}
