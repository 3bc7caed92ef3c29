"""What a compile read, recorded so that a cache entry knows when it is out of date."""

import hashlib
import os
from collections.abc import Iterable

import msgspec

_LONGEST_INCLUDE = 6  # folders deep, as in <cub/block/specializations/x.cuh>


class Dependencies(msgspec.Struct, frozen=True):
    contents: dict[str, str]  # path -> digest
    folders: list[str]  # where a new file could shadow one of them
    probes: list[str]  # names asked after with __has_include, present or not
    reachable: list[str]  # the files in `folders` that one of those names could mean

    def current(self) -> bool:
        return self == record(self.contents, self.folders, self.probes)

    def renamed(self, old: str, new: str) -> "Dependencies":
        """Returns a copy in which a folder has another path."""
        contents = {path.replace(old, new): each for path, each in self.contents.items()}
        folders, reachable = (
            sorted({each.replace(old, new) for each in paths})
            for paths in (self.folders, self.reachable)
        )
        return Dependencies(contents, folders, self.probes, reachable)

    def probed(self) -> list[str]:
        """The files that `__has_include` finds."""
        paths = (os.path.join(folder, name) for folder in self.folders for name in self.probes)
        return [os.path.realpath(each) for each in paths if os.path.isfile(each)]


def record(paths: Iterable[str], folders: Iterable[str], probes: Iterable[str]) -> Dependencies:
    contents = {path: _content(path) for path in paths}
    folders, probes = sorted(set(folders)), sorted(set(probes))
    by_first_part: dict[str, set[str]] = {}
    for path in [*contents, *probes]:
        parts = path.split("/")[-_LONGEST_INCLUDE:]
        for start, part in enumerate(parts):
            by_first_part.setdefault(part, set()).add("/".join(parts[start:]))
    reachable = [
        f"{folder}/{name}"
        for folder in folders
        for first in by_first_part.keys() & _listing(folder)
        for name in by_first_part[first]
        if os.path.isfile(f"{folder}/{name}")
    ]
    return Dependencies(contents, folders, probes, sorted(set(reachable)))


def changed_since(paths: Iterable[str], nanoseconds: int) -> bool:
    try:
        return any(os.stat(path).st_ctime_ns >= nanoseconds for path in paths)
    except OSError:
        return True


def _content(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as stream:
            return hashlib.sha256(stream.readall()).hexdigest()
    except OSError:
        return "unreadable"


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
