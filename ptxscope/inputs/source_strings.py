"""Finds kernels that were compiled from a string in the file that holds the string.

NVRTC and PyCUDA name a file that does not exist, and count lines from the string's start.
"""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.inputs import cuda, names
from ptxscope.inputs.build import Build, Kernel
from ptxscope.inputs.sources import Sources
from ptxscope.support.files import is_environment

_SUFFIXES = (".py", ".c", *cuda.SOURCE_SUFFIXES)
_MOST_FILES = 5000  # of a project, that are looked through


class Home(NamedTuple):
    """The file that holds one string of CUDA source."""

    name: str  # as the compiler gave it
    path: str
    text: str
    shift: int | None  # from its lines to the file's; None if one line there holds several


def homes(build: Build, callers: Sequence[str], project: Path) -> tuple[Home, ...]:
    """The files that the load was called from come first. Any other must be the only one."""
    found: dict[str, Home] = {}
    for kernel in build.kernels:
        if not (kernel.function and (where := build.where(kernel.function))):
            continue
        name = where[-1][0]
        if name in found or os.path.isfile(build.sources.aliases.get(name, name)):
            continue
        if not (own := list(itertools.islice(_candidates(kernel, callers), 1))):
            own = list(itertools.islice(_candidates(kernel, _files(project)), 2))
        if len(own) == 1:
            found[name] = own[0]
    return tuple(found.values())


def rehomed(build: Build, found: Sequence[Home]) -> Build:
    old, placed = build.sources, [each for each in found if each.shift is not None]
    sources = Sources(
        {each.path: each.text for each in found} | old.texts,
        old.aliases | {each.name: each.path for each in placed},
        [*old.read, *(each.path for each in found)],
        shifts={each.name: each.shift or 0 for each in placed},
    )
    return dataclasses.replace(build, path=Path(sources.main), sources=sources)


def _files(project: Path) -> Iterator[str]:
    def walk() -> Iterator[str]:
        for folder, children, files in os.walk(project):
            children[:] = [
                each
                for each in children
                if each[0] != "." and not is_environment(Path(folder, each))
            ]
            yield from (os.path.join(folder, each) for each in files)

    return (each for each in itertools.islice(walk(), _MOST_FILES) if each.endswith(_SUFFIXES))


def _candidates(kernel: Kernel, paths: Iterable[str]) -> Iterator[Home]:
    assert kernel.function
    name, first = kernel.build.where(kernel.function)[-1]
    outermost = (
        where[-1] for each in kernel.function.instructions if (where := kernel.build.where(each))
    )
    length = max((line for file, line in outermost if file == name), default=first) - first
    word = re.escape(names.identifier(kernel.symbol))
    definition = re.compile(rf"__global__[^;{{}}]*?\b({word})\s*\([^;{{}}]*\{{")
    for path in filter(os.path.isfile, paths):
        text = Path(path).read_text(errors="replace")
        matches = list(definition.finditer(text))
        fitting = [each for each in matches if _length(text, each) >= length]
        exact = [each for each in fitting if _length(text, each) == length] or fitting
        if matches:
            shift = text.count("\n", 0, exact[0].start(1)) + 1 - first if len(exact) == 1 else None
            yield Home(name, os.path.realpath(path), text, shift)


def _length(text: str, definition: re.Match[str]) -> int:
    """Counts the lines from a definition's name to its closing brace."""
    depth = 0
    for brace in re.compile(r"[{}]").finditer(text, definition.end() - 1):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text.count("\n", definition.start(1), brace.end())
    return -1
