"""A source file's flags, from the project's compile_commands.json."""

import functools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import read_text

NAME = "compile_commands.json"
PATH_FLAG = re.compile(
    r"(-I|-isystem|-include|--include-path|--system-include|--pre-include)=?(.*)", re.DOTALL
)
# ptxscope chooses the output and the architecture itself.
_DROPPED = re.compile(
    r"-(c|M{1,2}D?|MP|dlto|lto|keep|save-temps|lineinfo|cubin|ptx|fatbin|shared)$"
    r"|--(compile|keep|generate-line-info|generate-dependencies-with-compile|dlink-time-opt)$"
)
_DROPPED_WITH_VALUE = re.compile(
    r"(-o|-x|-MF|-MT|-t|-odir|-keep-dir|--x|--threads|--keep-dir|--output-file|--dependency-output"
    r"|-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code)(?:=(.*))?"
)
_PORTABLE = ("-I", "-D", "-U", "-std=", "-isystem", "-include")
_DEEPEST_RESPONSE = 10


class _Entry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


class Command(NamedTuple):
    flags: tuple[str, ...]
    architectures: tuple[str, ...]
    nvcc: str | None


def lookup(source: Path, given: Path | None) -> Command | None:
    """Finds a source's command. By default it searches each folder above, and its `build`."""
    if given:
        databases = [given / NAME if given.is_dir() else given]
    else:
        places = (f / name for f in source.absolute().parents for name in (NAME, f"build/{NAME}"))
        databases = [path for path in places if os.path.isfile(path)]
    for database in databases:
        if not database.exists():
            raise PtxscopeError(
                f"{database}: no such file; run cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
            )
        if entry := _entries(database, database.stat().st_ctime_ns).get(os.path.realpath(source)):
            try:
                return _command(entry, database.parent / entry.directory)
            except ValueError as error:
                raise PtxscopeError(f"{database}: the command for {source}: {error}") from None
    return None


@functools.lru_cache(maxsize=8)
def _entries(database: Path, _changed: int) -> dict[str, _Entry]:
    try:
        entries = msgspec.json.decode(read_text(database), type=list[_Entry])
    except (msgspec.DecodeError, RecursionError) as error:
        raise PtxscopeError(f"{database}: {error}; generate it again") from None
    return {os.path.realpath(database.parent / e.directory / e.file): e for e in reversed(entries)}


def _expanded(words: list[str], folder: Path, depth: int = 0) -> Iterator[str]:
    if depth > _DEEPEST_RESPONSE:
        raise ValueError("its response files name one another")
    rest = iter(words)
    for word in rest:
        if match := re.fullmatch(r"@(.+)|(?:--options-file|-optf)(?:=(.+))?", word):
            for name in (match[1] or match[2] or next(rest, "")).split(","):
                yield from _expanded(shlex.split(read_text(folder / name)), folder, depth + 1)
        else:
            yield word


def _command(entry: _Entry, folder: Path) -> Command:
    words = list(_expanded(entry.arguments or shlex.split(entry.command), folder))
    # A launcher such as ccache may come first.
    start = next((n for n, word in enumerate(words[:4]) if Path(word).stem == "nvcc"), None)
    flags: list[str] = []
    archs: list[str] = []
    rest = iter(words[(start or 0) + 1 :])
    source = os.path.realpath(folder / entry.file)
    for word in rest:
        if match := _DROPPED_WITH_VALUE.fullmatch(word):
            value = match[2] or next(rest, "")
            if re.search("arch|code", match[1]):
                real = re.findall(r"sm_(\d+[af]?)", value)
                archs += real or re.findall(r"compute_(\d+[af]?)", value)
        elif match := PATH_FLAG.fullmatch(word):
            flags += [match[1], os.path.normpath(folder / (match[2] or next(rest, "")))]
        elif word in ("-dc", "--device-c"):
            flags.append("-rdc=true")
        elif word in ("-D", "-U") or (
            word.startswith("-X") and "=" not in word and start is not None
        ):
            flags += [word, next(rest, "")]
        elif os.path.realpath(folder / word) == source or _DROPPED.match(word):
            continue
        elif start is not None or word.startswith(_PORTABLE):
            flags.append(word)
    nvcc = None if start is None or not os.path.isabs(words[start]) else words[start]
    named = tuple(dict.fromkeys(f"sm_{arch}" for arch in archs))
    return Command(tuple(flags), named, nvcc if nvcc and os.access(nvcc, os.X_OK) else None)
