"""A corpus is a tree of folders, each with a `correct` and a `buggy` file."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability, normalise
from ptxscope.options import Options
from ptxscope.support import documents
from ptxscope.support.files import check_storable, find_file
from ptxscope.sweeps import dependencies

SIDES = ("correct", "buggy")
_SUFFIXES = (".cu", ".py", ".ptx", ".cubin")

PairClass = Literal["wrong-result", "performance", "harmless"]


class About(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A pair.toml."""

    label: PairClass | None = msgspec.field(default=None, name="class")
    labelled_by: str | None = None
    change: str | None = None
    paper: str | None = None  # the name of the paper's pair that this one follows
    flags: list[str] = []
    arch: str | None = None  # the first that can compile it
    run: str | None = None  # as for --run


class Pair(NamedTuple):
    name: str
    folder: Path

    def side(self, word: str) -> Path:
        found = [
            path
            for path in sorted(self.folder.iterdir())
            if path.stem.lower() == word and path.suffix.lower() in _SUFFIXES
        ]
        if not found:
            raise PtxscopeError(f"{self.folder}: has no {word}.cu or {word}.py; add the other side")
        return min(found, key=lambda path: _SUFFIXES.index(path.suffix.lower()))

    def about(self) -> About:
        if not (path := find_file(self.folder, "pair.toml")):
            return About()
        return documents.convert(documents.read_toml(path), About, path)

    def architectures(self, wanted: Sequence[str]) -> list[str]:
        """The wanted architectures that are new enough for the pair; if none is, its own."""
        with contextlib.suppress(PtxscopeError):  # running the pair meets it again, and records it
            if named := self.about().arch:
                least = normalise(named)
                return [arch for arch in wanted if capability(arch) >= capability(least)] or [least]
        return list(wanted)

    def files(self, options: Options) -> dict[str, bytes]:
        """Everything that the pair reads, by absolute path: its folder, and what that names."""
        flags = list(options.compiling.flags)
        with contextlib.suppress(PtxscopeError):  # running the pair meets it again, and records it
            flags += self.about().flags
        own = [path for path in sorted(self.folder.iterdir()) if not path.name.startswith(".")]
        own += [options.launch] if options.launch else []
        return dependencies.files(own, options.compiling.include, flags)


def bundled() -> Path:
    return Path(str(resources.files("ptxscope.corpus")))


def find_pairs(root: Path) -> list[Pair]:
    if not root.is_dir():
        raise PtxscopeError(f"{root}: no such folder; give a folder of pairs")
    pairs = [
        Pair(root.resolve().name if folder == root else folder.relative_to(root).as_posix(), folder)
        for folder in _folders(root)
    ]
    if not pairs:
        raise PtxscopeError(
            f"{root}: holds no pairs; a pair is a folder with correct.cu and buggy.cu, or .py"
        )
    for pair in pairs:
        check_storable(pair.folder)
    return pairs


def _folders(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, children, names in os.walk(root, followlinks=True):
        is_loop = os.path.realpath(folder) in {
            os.path.realpath(p) for p in Path(folder).parents if p in seen
        }
        seen.add(Path(folder))
        children[:] = (
            [] if is_loop else sorted(n for n in children if not n.startswith((".", "__")))
        )
        parts = (os.path.splitext(name.lower()) for name in names)
        if not is_loop and any(stem in SIDES and suffix in _SUFFIXES for stem, suffix in parts):
            yield Path(folder)
