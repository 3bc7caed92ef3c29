"""Which sources a running program's code came from, and which have changed since.

A linker makes a new program from an old object file, so the program's own date says too little.
The date that counts is that of the object file or archive which holds the same device code.
"""

import contextlib
import functools
import itertools
import mmap
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.inputs import git
from ptxscope.inputs.fat_binaries import FatBinary
from ptxscope.inputs.sources import Sources
from ptxscope.support.files import is_environment

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
# nvcc names each compile's host file, and a linker keeps the name among the symbols.
_COMPILE_NAME = re.compile(rb"tmpxft_[0-9a-f]+_[0-9a-f]+-\d+_([^\0/]+)\.cudafe1\.cpp")
_HOST_SUFFIX = re.compile(rb"\.(?:c|cc|cpp|cxx)(?=\0)")  # likewise, gcc names its source
_FUNCTION = re.compile(rb"\b(?!(?:if|for|while|switch|catch)\b)(\w+)\s*\([^;{}()]*\)\s*\{")
_MOST_FUNCTIONS = 12  # of a source, that are looked for
_LEAST_SHARE = 0.25  # of a source's functions; the others may be inlined or left out
_OBJECT_SUFFIXES = (".o", ".obj", ".a")
_FINISHING_SECONDS = 5  # between a build's last write to a file and its rename or chmod
_MOST_FOLDERS = 2000  # that are listed outside a repository, where the root may be a whole home

Listing = dict[str, list[Path]]  # by file name


class Provenance(NamedTuple):
    file: Path  # the program or library that holds the code
    sources: frozenset[str]  # with the headers that they include, which may have no line of code
    stale: tuple[str, ...]  # those that changed after the code was compiled
    roots: frozenset[Path] = frozenset()  # of the project


def trace(binary: FatBinary, sources: Sources, file: Path) -> Provenance:
    named = [Path(each) for each in sources.texts]
    if not (named and file.is_file()):
        return Provenance(file, frozenset(sources.read), ())
    roots = frozenset(_root(each.parent) for each in (named[0], file))
    listing = _listing(roots, file.stat().st_ctime_ns)
    read, stale = set(sources.read), set[str]()
    headers = functools.cache(functools.partial(_included, listing=listing))
    units = binary.units or [binary.data]
    for unit in units:
        holders = dict(_holders(unit, file, listing))
        stems = {stem for each in holders.values() for stem in each}
        mains = [path for stem in stems for path in listing.get(f"{stem}.cu", ())]
        # Separately compiled files share one line table, but each has its own date.
        is_apart = len(units) > 1 and mains
        own = _with_headers(mains if is_apart else _starts(named, mains), headers)
        read.update(map(str, own))
        built = min([file, *holders], key=os.path.getmtime).stat()
        stale.update(str(path) for path in own if _has_changed(path.stat(), built))
    return Provenance(file, frozenset(read), tuple(sorted(stale)), roots)


def stale_sources(
    loaded: Iterable[Path], links: Mapping[str, Sequence[Path]], folder: Path
) -> Iterator[Path]:
    """The sources of programs and libraries, with host code too, that changed after their build.

    `links` has the inputs of each file that the command linked, by that file's name.
    """
    for program in filter(Path.is_file, loaded):
        roots = frozenset({_root(folder), _root(program.parent)})
        listing, inputs = _listing(roots, program.stat().st_ctime_ns), links.get(program.name)
        headers = functools.cache(functools.partial(_included, listing=listing))
        # The object files still name their sources if the program is stripped.
        for holder in (program, *(inputs or ())):
            with contextlib.suppress(OSError, ValueError), _mapped(holder) as data:
                for mark, source in _sources_of(data, holder, listing):
                    parts = _objects_of(source, mark, holder, inputs is not None, listing)
                    built = min([holder, *parts], key=os.path.getmtime)
                    own = _with_headers([source], headers)
                    yield from (each for each in own if _has_changed(each.stat(), built.stat()))


def host_sources(traced: Provenance) -> Iterator[Path]:
    """The project's C and C++ files that a program names among its symbols, and their headers."""
    with contextlib.suppress(OSError, ValueError), _mapped(traced.file) as linked:
        listing = _listing(traced.roots, traced.file.stat().st_ctime_ns)
        files = [source for _, source in _sources_of(linked, traced.file, listing)]
        yield from _with_headers(files, functools.partial(_included, listing=listing))


def _sources_of(data: mmap.mmap, program: Path, listing: Listing) -> Iterator[tuple[bytes, Path]]:
    """Yields the name that each compile left among a program's symbols, with its source.

    Of namesakes, it takes the nearest. A stranger's library may have one too, so the file's
    functions must be in the program.
    """

    def share(source: Path) -> float:
        defined = _FUNCTION.findall(source.read_bytes())[-_MOST_FUNCTIONS:]
        return sum(data.find(each, 0) >= 0 for each in defined) / len(defined) if defined else 1

    named = {each[0]: os.fsdecode(each[1]) + ".cu" for each in _COMPILE_NAME.finditer(data)}
    ends = (each.end() for each in _HOST_SUFFIX.finditer(data))
    marks = (data[data.rfind(b"\0", 0, end) : end] for end in ends)
    named |= {each: os.fsdecode(each[1:]) for each in marks}
    for mark, name in named.items():
        alike = [each for each in listing.get(name, ()) if share(each) >= _LEAST_SHARE]
        if alike:
            yield mark, min(alike, key=lambda each: len({*each.parts} - {*program.parts}))


def _objects_of(
    source: Path, mark: bytes, holder: Path, is_linked: bool, listing: Listing
) -> list[Path]:
    """The object files through which a source came into an archive, or into an earlier link."""

    def holds(path: Path, part: bytes) -> bool:
        with contextlib.suppress(OSError, ValueError), _mapped(path) as data:
            return data.find(part, 0) >= 0
        return False

    names = [stem + suffix for stem in (source.stem, source.name) for suffix in (".o", ".obj")]
    near = [path for name in names for path in (*listing.get(name, ()), holder.with_name(name))]
    near = [each for each in near if each.is_file()]
    if holder.suffix == ".a":
        return [each for each in near if holds(holder, each.read_bytes())]
    if is_linked:  # by the command, so its inputs are known
        return []
    near = [e for e in near if holds(e, mark) and e.stat().st_mtime <= holder.stat().st_mtime]
    return sorted(near, key=os.path.getmtime)[-1:]  # at best, it was the latest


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
    is_inside = folder.is_relative_to(here) and not _is_shared(here)
    return git.top_of(folder) or (here if is_inside else folder)


def _is_shared(folder: Path) -> bool:
    """Whether it is like /tmp, whose subfolders have nothing to do with each other."""
    return folder.is_dir() and bool(folder.stat().st_mode & stat.S_ISVTX)


@functools.lru_cache(1)
def _listing(roots: frozenset[Path], _linked_at: int) -> Listing:
    """Lists the project's files. The cache lasts until the program is linked again."""
    found: Listing = {}
    whole = {each for each in roots if not _is_shared(each)}
    for root in (each for each in roots if whole.isdisjoint(each.parents)):
        most = 1 if root not in whole else None if git.top_of(root) else _MOST_FOLDERS
        for folder, children, names in itertools.islice(os.walk(root), most):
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


def _with_headers(starts: Sequence[Path], headers: Callable[[Path], list[Path]]) -> list[Path]:
    found = list(dict.fromkeys(filter(Path.is_file, starts)))
    seen = set(found)
    for path in found:
        found += [each for each in headers(path) if each not in seen]
        seen.update(headers(path))
    return found


def _included(path: Path, listing: Listing) -> list[Path]:
    try:
        names = map(os.fsdecode, _INCLUDE.findall(path.read_bytes()))
        return list(dict.fromkeys(e.resolve() for n in names for e in _meant(n, path, listing)))
    except OSError:
        return []


def _meant(name: str, includer: Path, listing: Listing) -> Iterable[Path]:
    """The build's include folders are unknown, so any file of the project with that name counts."""
    if (beside := includer.parent / name).is_file():
        return [beside]
    ending = "/" + os.path.normpath(name).rpartition("../")[2]
    alike = listing.get(os.path.basename(name), ())
    return (each for each in alike if str(each).endswith(ending) and each.is_file())
