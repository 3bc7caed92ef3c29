"""Lets a revision's build use the working tree's object file, where both would read the same.

A file of the revision's copy has a *twin* if the working tree has the same bytes at that place. An
object file names its sources, and the copy will be gone, so a shared one is always compiled from
the twins. The session is told of them, and reads their paths as the copy's.
"""

import contextlib
import dataclasses
import os
import re
import time
from pathlib import Path

from ptxscope.host.compiles.objects import Compile, CompileFailed, ObjectFile
from ptxscope.support.files import is_environment
from ptxscope.toolchain import dependencies

# A path that is not for a message may be opened, and must then lead to the side's own files.
_USES_ITS_PATH = re.compile(
    rb"__FILE__(?![^;]{0,80}__LINE__)|__BASE_FILE__|__builtin_FILE|source_location|\.incbin"
)
_PATH_FLAG = re.compile(r"(-I|-isystem|-include|--include-path|--system-include|--pre-include)?=?")


@dataclasses.dataclass(frozen=True)
class Trees:
    copy: str
    repository: str

    def home(self, text: str) -> str:
        return text.replace(self.copy, self.repository)

    def holds(self, path: str) -> bool:
        return path.startswith(self.copy + os.sep)

    def twin_of(self, word: str) -> str:
        """A path or a flag that has one. A folder that the working tree lacks stays the copy's."""
        flag, found, rest = word.partition(self.copy)
        is_path = found and _PATH_FLAG.fullmatch(flag) and os.path.exists(self.repository + rest)
        return self.home(word) if is_path else word


def shared(job: Compile, trees: Trees) -> ObjectFile | None:
    """Returns an object file that both sides can use; None if this side must compile its own."""
    if not _may_be_shared(job, trees):
        return None
    with contextlib.suppress(CompileFailed, OSError):  # its own compile will say what is wrong
        listed = job.listed()
        wanted, read = job.dependencies(listed), set(map(os.path.realpath, listed))
        own = {path: Path(path).read_bytes() for path in read if trees.holds(path)}
        is_named_in_full = any(map(trees.holds, listed))
        if is_named_in_full and any(map(_USES_ITS_PATH.search, own.values())):
            return None
        if not all(_has_twin(path, content, trees) for path, content in own.items()):
            return None
        probed = {trees.home(each) for each in wanted.probed()}
        if made := _from_twins(job, trees, {trees.home(each) for each in read}, own, probed):
            twins = {trees.home(each): each for each in own if os.path.exists(trees.home(each))}
            both = dependencies.record([*wanted.contents, *twins], wanted.folders, wanted.probes)
            return ObjectFile(made.content, made.said, listed, both, twins)
    return None


def _may_be_shared(job: Compile, trees: Trees) -> bool:
    """Any other flag that names the copy, such as a macro, is part of what the code means."""
    source = os.path.realpath(job.source)
    before = (each.partition(trees.copy)[0] for each in job.flags if trees.copy in each)
    return (
        trees.holds(source)
        and _has_twin(source, Path(source).read_bytes(), trees)
        and all(map(_PATH_FLAG.fullmatch, before))
    )


def _has_code(content: bytes) -> bool:
    return b"{" in content


def _has_twin(path: str, content: bytes, trees: Trees) -> bool:
    """Today's build has yet to generate its headers. One of macros alone is named by no code."""
    twin = Path(trees.home(path))
    return twin.read_bytes() == content if twin.exists() else not _has_code(content)


def _from_twins(
    job: Compile, trees: Trees, wanted: set[str], own: dict[str, bytes], probed: set[str]
) -> ObjectFile | None:
    """Compiles as today's side would.

    Returns None unless that reads the twins of just these files.
    """
    flags, source = [*map(trees.twin_of, job.flags)], trees.twin_of(job.source)
    home, folder = dataclasses.replace(job, flags=flags, source=source), trees.twin_of(os.getcwd())
    if trees.holds(os.path.realpath(os.path.join(folder, source))):
        return None
    with contextlib.chdir(folder):
        identity, started = trees.home(home.identity()), time.time_ns()
        made = (kept := home.recall(identity)) or home.run()
        real = set(map(os.path.realpath, made.listed))
        read = {trees.home(each) for each in real}
        others = (
            Path(each) for each in read - wanted if each.startswith(trees.repository + os.sep)
        )
        if (
            not read.issuperset(map(trees.home, own))
            or not all(any(map(is_environment, each.parents)) for each in others)
            or {trees.home(each) for each in made.dependencies.probed()} != probed
            or dependencies.changed_since(real, started)
        ):
            return None
        if not (kept or any(_has_code(own.get(each, b"{")) for each in filter(trees.holds, real))):
            home.keep(identity, made.renamed(trees.copy, trees.repository), started)
    return made
