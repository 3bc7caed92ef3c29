"""What the installed CUDA says of itself: its enums, structures and error texts."""

import ctypes
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.toolchain import tools

RUNTIME_FILE = "libcudart.so.13"
_TYPES_HEADER = "driver_types.h"
_FIELD_TYPES: dict[str, Any] = {
    "char": ctypes.c_char,
    "size_t": ctypes.c_size_t,
    "cudaUUID_t": ctypes.c_char * 16,
}


def _roots() -> list[Path]:
    named = (os.environ.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH"))
    wheels = (folder.parent for folder in tools.wheel_folders())
    return [*wheels, *map(Path, filter(None, named)), Path("/usr/local/cuda")]


def library_path(file: str, others: Sequence[Path] = ()) -> Path | None:
    """Finds one of NVIDIA's own libraries. `others` are folders to look in first."""
    folders = [*others, *(root / folder for root in _roots() for folder in ("lib", "lib64"))]
    return next(filter(Path.exists, (folder / file for folder in folders)), None)


@functools.cache
def runtime_path() -> Path:
    """Finds NVIDIA's own runtime. Its toolkit is the one whose headers are read."""
    if found := library_path(RUNTIME_FILE):
        return found
    raise PtxscopeError(f"{RUNTIME_FILE} was not found; {tools.REINSTALL}")


def include_folder() -> Path:
    return runtime_path().parent.parent / "include"


def header_text(name: str, included: Sequence[str] = ()) -> str:
    """Returns a header's text, which is empty if it is not installed."""
    searched = (os.environ.get(variable, "") for variable in ("CPATH", "CPLUS_INCLUDE_PATH"))
    folders = [root / "include" for root in (runtime_path().parent.parent, *_roots())]
    folders += map(Path, filter(None, [*included, *":".join(searched).split(":")]))
    found = next(filter(Path.exists, (folder / name for folder in folders)), None)
    return found.read_text(errors="replace") if found else ""


@functools.cache
def _members(name: str, header: str = _TYPES_HEADER) -> str:
    pattern = rf"(?:enum|struct) (?:__device_builtin__ )?{name}\s*{{(.*?)\n}}"
    if not (found := re.search(pattern, header_text(header), re.DOTALL)):
        raise PtxscopeError(f"{header} does not declare {name}; {tools.REINSTALL}")
    return re.sub(r"/\*.*?\*/", "", found[1], flags=re.DOTALL)


@functools.cache
def enumerators(name: str, header: str = _TYPES_HEADER) -> dict[int, str]:
    found = re.findall(r"(\w+)\s*=\s*(\d\w*)", _members(name, header))
    return {int(value, 0): word for word, value in found}


@functools.cache
def fields_of(name: str) -> tuple[tuple[str, Any], ...]:
    """Reads the fields of a structure that holds only numbers, enums and arrays of them."""
    fields = []
    for kind, field, count in re.findall(r"(\w+)\s+(\w+)(?:\[(\d+)\])?;", _members(name)):
        element = _FIELD_TYPES.get(kind, ctypes.c_int)
        fields.append((field, element * int(count) if count else element))
    return tuple(fields)


@functools.cache
def structure(fields: tuple[tuple[str, Any], ...]) -> type[ctypes.Structure]:
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


def packed(name: str, values: Mapping[str, object]) -> bytes:
    """A structure with these fields set, and the rest 0."""
    return bytes(structure(fields_of(name))(**values))


@functools.cache
def _loaded() -> ctypes.CDLL:
    """Loads NVIDIA's runtime, for calls that need no driver."""
    library = ctypes.CDLL(str(runtime_path()))
    library.cudaGetErrorName.restype = library.cudaGetErrorString.restype = ctypes.c_char_p
    return library


def error_name(error: int) -> str:
    return _loaded().cudaGetErrorName(error).decode()


def error_text(error: int) -> str:
    return _loaded().cudaGetErrorString(error).decode()


@functools.cache
def version() -> int:
    """Returns the toolkit's version, such as 13000 for CUDA 13.0."""
    return int(
        re.findall(r"#define\s+CUDART_VERSION\s+(\d+)", header_text("cuda_runtime_api.h"))[0]
    )
