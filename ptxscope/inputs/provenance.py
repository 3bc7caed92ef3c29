"""Which sources a running program's device code came from, and which have changed since.

A linker makes a new program from an old object file, so the program's own date says too little.
The date that counts is that of the object file or archive which holds the same device code.
"""

import contextlib
import functools
import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.inputs import git
from ptxscope.inputs.fat_binaries import FatBinary
from ptxscope.inputs.sources import Sources
from ptxscope.support.files import is_environment

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
# nvcc names each compile's host file, and a linker keeps the name among the symbols.
_COMPILE_NAME = re.compile(rb"tmpxft_[0-9a-f]+_[0-9a-f]+-\d+_([^\0/]+)\.cudafe1\.cpp")
_OBJECT_SUFFIXES = (".o", ".obj", ".a")
_FINISHING_SECONDS = 5  # between a build's last write to a file and its rename or chmod

Listing = dict[str, list[Path]]  # by file name


class Provenance(NamedTuple):
    file: Path  # the program or library that holds the code
    sources: frozenset[str]  # with the headers that they include, which may have no line of code
    stale: tuple[str, ...]  # those that changed after the code was compiled


def trace(binary: FatBinary, sources: Sources, file: Path) -> Provenance:
    named = [Path(each) for each in sources.texts]
    if not (named and file.is_file()):
        return Provenance(file, frozenset(sources.read), ())
    roots = frozenset(_root(each.parent) for each in (named[0], file))
    listing = _listing(roots, file.stat().st_ctime_ns)
    read, stale = set(sources.read), set[str]()
    units = binary.units or [binary.data]
    for unit in units:
        holders = dict(_holders(unit, file, listing))
        stems = {stem for each in holders.values() for stem in each}
        mains = [path for stem in stems for path in listing.get(f"{stem}.cu", ())]
        # Separately compiled files share one line table, but each has its own date.
        is_apart = len(units) > 1 and mains
        own = _with_headers(mains if is_apart else _starts(named, mains), listing)
        read.update(map(str, own))
        built = min([file, *holders], key=os.path.getmtime).stat()
        stale.update(str(path) for path in own if _has_changed(path.stat(), built))
    return Provenance(file, frozenset(read), tuple(sorted(stale)))


def _starts(named: list[Path], mains: list[Path]) -> list[Path]:
    """The files to search for headers. A source whose kernels are all in headers has no lines."""
    return named if set(named) & set(mains) else [*named, *mains]


def _has_changed(source: os.stat_result, built: os.stat_result) -> bool:
    """Whether a source changed after its build.

    It goes by ctime, which `mv` and `cp -p` update, unless the build was itself copied.
    """
    is_built_here = built.st_ctime - built.st_mtime < _FINISHING_SECONDS
    changed = source.st_ctime_ns if is_built_here else min(source.st_mtime_ns, source.st_ctime_ns)
    return changed > built.st_mtime_ns


def _root(folder: Path) -> Path:
    here = Path.cwd()
    return git.top_of(folder) or (here if folder.is_relative_to(here) else folder)


@functools.lru_cache(1)
def _listing(roots: frozenset[Path], _linked_at: int) -> Listing:
    """Lists the project's files. The cache lasts until the program is linked again."""
    found: Listing = {}
    for root in (each for each in roots if roots.isdisjoint(each.parents)):
        for folder, children, names in os.walk(root):
            children[:] = [
                name
                for name in children
                if name != ".git" and not is_environment(Path(folder, name))
            ]
            for name in names:
                found.setdefault(name, []).append(Path(folder, name))
    return found


@contextlib.contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
        yield data


def _holders(unit: bytes, program: Path, listing: Listing) -> Iterator[tuple[Path, set[str]]]:
    """The files that gave the program this code, each with the stem of its source."""
    objects = (
        p for name, paths in listing.items() if name.endswith(_OBJECT_SUFFIXES) for p in paths
    )
    with _mapped(program) as data:
        linked = {match[0] for match in _COMPILE_NAME.finditer(data)}
    for path in filter(Path.is_file, objects):
        with contextlib.suppress(OSError, ValueError), _mapped(path) as data:
            if (start := data.find(unit)) < 0:
                continue
            name = _COMPILE_NAME.search(data, start)
            own = name and (name[0], os.fsdecode(name[1]))
            # An earlier compile may have given the same code, and not be in this program.
            if not (own and linked) or own[0] in linked:
                yield path, {own[1]} if own else set()


def _with_headers(starts: Sequence[Path], listing: Listing) -> list[Path]:
    found = list(dict.fromkeys(filter(Path.is_file, starts)))
    seen = set(found)
    for path in found:
        with contextlib.suppress(OSError):
            for name in map(os.fsdecode, _INCLUDE.findall(path.read_bytes())):
                headers = dict.fromkeys(each.resolve() for each in _meant(name, path, listing))
                found += [each for each in headers if each not in seen]
                seen.update(headers)
    return found


def _meant(name: str, includer: Path, listing: Listing) -> Iterable[Path]:
    """The build's include folders are unknown, so any file of the project with that name counts."""
    if (beside := includer.parent / name).is_file():
        return [beside]
    ending = "/" + os.path.normpath(name).rpartition("../")[2]
    alike = listing.get(os.path.basename(name), ())
    return (each for each in alike if str(each).endswith(ending) and each.is_file())
