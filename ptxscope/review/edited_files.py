"""The source files of both sides that may hold host code or templates, with their texts."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.compare.blame import Blame
from ptxscope.inputs import git
from ptxscope.inputs.arguments import Comparison
from ptxscope.inputs.cuda import SOURCE_SUFFIXES
from ptxscope.review.subjects import Gathered, blame_of
from ptxscope.support.files import decode, is_environment, read_bytes
from ptxscope.toolchain.nvcc import is_library_file

HOST_SUFFIXES = (".py", ".c", ".inl", ".hxx", *SOURCE_SUFFIXES)
_ON_DEVICE = re.compile(r"__global__|__device__|\.jit\b")
_LARGEST = 1 << 21  # bytes; a larger file is data


class Files(NamedTuple):
    old: dict[str, str]  # texts, by real path
    new: dict[str, str]
    pairs: list[tuple[str, str]]
    reviewed: set[str]  # the inputs, and the files that their kernels were built from

    @property
    def edited(self) -> list[tuple[str, str]]:
        return [(a, b) for a, b in self.pairs if self.old.get(a) != self.new.get(b)]


def of(gathered: Gathered) -> Files:
    """Under a command, every edited file counts, since the command may have used any."""
    found = Files({}, {}, [], set())
    pairs: dict[str, str] = {}
    for blame in _blames(gathered):
        found.old.update(blame.old.texts)
        found.new.update(blame.new.texts)
        pairs |= blame.file_pairs()
    pairs |= _inputs(gathered.comparisons)
    found.reviewed.update(pairs, pairs.values())
    for runs in (*gathered.commands, *gathered.benchmarks):
        for side, texts in ((runs.old, found.old), (runs.new, found.new)):
            _read(side.sources | side.imported if side else (), texts)
        if runs.old and (tree := runs.old.tree) and not runs.new.tree:
            today = {str(tree.repository / each) for each in git.edited(tree)} | found.new.keys()
            pairs |= {str(tree.moved(Path(each))): each for each in sorted(today)}
        elif runs.old:
            pairs = _by_place(runs.old.input, runs.new.input) | pairs
    if not (gathered.commands or gathered.benchmarks):
        pairs = _beside(gathered.comparisons) | pairs
    _read(pairs, found.old)
    _read(pairs.values(), found.new)
    found.pairs.extend(pairs.items())
    return found


def has_host_edits(gathered: Gathered, files: Files) -> bool:
    """Most edits lie in kernels alone, which their outlines show with no parser."""
    others = {new for _, new in files.edited if new.endswith(HOST_SUFFIXES)}
    for blame in _blames(gathered) if others else ():
        others -= blame.new.texts.keys()
        for side in ("new", "old"):
            for place in blame.edited_on(side):
                statement = blame.statement(place, side)
                head = (
                    statement.function.statements[0].text
                    if statement and statement.function
                    else ""
                )
                if not _ON_DEVICE.search(head) or "heuristics" in head or "__host__" in head:
                    return True
    return bool(others)


def _blames(gathered: Gathered) -> list[Blame]:
    builds = {(e.old.build, e.new.build): None for e in gathered.subjects if e.old and e.new}
    return [blame_of(*each) for each in builds]


def _inputs(comparisons: Sequence[Comparison]) -> dict[str, str]:
    both = ((each.old, each.new) for each in comparisons)
    sources = ((a, b) for a, b in both if a and b and "binary" not in (a.kind, b.kind))
    return {os.path.realpath(a.path): os.path.realpath(b.path) for a, b in sources}


def _beside(comparisons: Sequence[Comparison]) -> dict[str, str]:
    """The other host code of two folders."""
    for old, new, name in comparisons:
        if old and new and name:
            depth = len(Path(name).parts) - 1
            before, after = (each.path.resolve().parents[depth] for each in (old, new))
            if (tree := old.tree) and not new.tree:
                edited = (tree.repository / each for each in git.edited(tree))
                found = {str(tree.moved(e)): str(e) for e in edited if e.is_relative_to(after)}
            else:
                found = _by_place(before, after)
            return {a: b for a, b in found.items() if b.endswith(HOST_SUFFIXES)}
    return {}


def _by_place(old: Path, new: Path) -> dict[str, str]:
    """Pairs two files, or the files of two folders."""
    old, new = old.resolve(), new.resolve()
    if not (old.is_dir() and new.is_dir()):
        return {str(old): str(new)}
    found: dict[str, str] = {}
    for folder, children, names in os.walk(new):
        children[:] = [e for e in children if e[0] != "." and not is_environment(Path(folder, e))]
        paths = (Path(folder, each) for each in names)
        found |= {str(old / each.relative_to(new)): str(each) for each in paths}
    return found


def _read(paths: Iterable[str], texts: dict[str, str]) -> None:
    for path in sorted(set(paths) - texts.keys()):
        is_own = not (is_library_file(path) or "site-packages" in path)
        is_small = is_own and os.path.isfile(path) and os.path.getsize(path) < _LARGEST
        if is_small and b"\0" not in (data := read_bytes(Path(path))):
            texts[path] = decode(data)
