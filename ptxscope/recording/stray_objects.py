"""Watches a command's assembler and linker, to learn which object files went where.

What a revision's build compiled outside its own tree is removed, since it would pass for an
up-to-date build of today's sources.
"""

import contextlib
import itertools
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ptxscope.host.compiles.cached_builds import OUTPUTS_VARIABLE
from ptxscope.host.environment import joined
from ptxscope.host.session import Session
from ptxscope.inputs.git import Tree
from ptxscope.toolchain.nvcc import is_library_file

# gcc and clang look in COMPILER_PATH first for the tools that write objects and programs.
_TOOLS = ("as", "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold")
_WRAPPER = """#!/bin/sh
for word; do
  [ "$before" = -o ] && printf '%s\\0%s\\0' "$PWD" "$word" >> {log}
  before=$word
done
{note_link}
exec {tool} "$@"
"""
# A file for each link: its folder, and then its words, with those of any response file.
_NOTE_LINK = """for word in "$PWD" "$@"; do
  case $word in @*) cat "${{word#@}}";; *) printf '%s\\n' "$word";; esac
done > {folder}/$$"""
_LINKS = "links"


@contextlib.contextmanager
def removed(tree: Tree | None, session: Session) -> Iterator[dict[str, str]]:
    """Gives what to add to the command's environment. With no tree, it is today's side."""
    (folder := session.folder / "binutils").mkdir()
    (links := session.folder / _LINKS).mkdir()
    (log := folder / "outputs").touch()
    started = log.stat().st_ctime_ns
    searched = joined(os.pathsep, os.environ.get("COMPILER_PATH"), os.environ.get("PATH"))
    for name in _TOOLS if tree else _TOOLS[1:]:
        if tool := shutil.which(name, path=searched):
            note = _NOTE_LINK.format(folder=shlex.quote(str(links))) * (name != "as")
            script = _WRAPPER.format(
                log=shlex.quote(str(log)), note_link=note, tool=shlex.quote(tool)
            )
            (folder / name).write_text(script)
            (folder / name).chmod(0o700)
    wrappers = joined(os.pathsep, str(folder), os.environ.get("COMPILER_PATH"))
    if not tree:
        yield {"COMPILER_PATH": wrappers}
        return
    try:
        yield {"COMPILER_PATH": wrappers, OUTPUTS_VARIABLE: str(log)}
    finally:
        words = os.fsdecode(log.read_bytes()).split("\0")[:-1]
        written = [Path(*pair) for pair in zip(words[::2], words[1::2], strict=False)]
        # A program may have been copied or installed after it was linked.
        ran = [
            each.file
            for each in session.device_code
            if any(Path(source).is_relative_to(tree.root) for source in each.sources)
        ]
        outside = {path.resolve() for path in (*written, *ran)}
        _remove((path for path in outside if not path.is_relative_to(tree.root)), tree, started)


def links(session: Session) -> dict[str, list[Path]]:
    """The object files and archives that went into each file which was linked, by its name."""
    found: dict[str, list[Path]] = {}
    for log in (session.folder / _LINKS).iterdir():
        folder, *words = os.fsdecode(log.read_bytes()).split("\n")
        output = dict(itertools.pairwise(words)).get("-o", "a.out")
        archives = [f"lib{each[2:]}.a" for each in words if each.startswith("-l")]
        words += (f"{e[2:]}/{name}" for e in list(words) if e.startswith("-L") for name in archives)
        inputs = (Path(folder, each) for each in words if each.endswith((".o", ".obj", ".a")))
        own = (
            each
            for each in inputs
            if each.is_file() and not is_library_file(os.path.realpath(each))
        )
        found.setdefault(os.path.basename(output), []).extend(dict.fromkeys(own))
    return found


def _remove(outputs: Iterable[Path], tree: Tree, started: int) -> None:
    def remove_if_new(path: Path, holding: bytes = b"") -> None:
        with contextlib.suppress(OSError):
            if path.stat().st_ctime_ns >= started and holding in path.read_bytes():
                path.unlink()

    for path in filter(Path.is_file, outputs):
        # These would send the next build to the revision's tree, which will be gone.
        records = [path.with_suffix(".d"), Path(f"{path}.d")]
        for each in (*records, *(folder / "CMakeCache.txt" for folder in path.parents)):
            remove_if_new(each, os.fsencode(tree.root))
        with contextlib.suppress(OSError):
            if content := path.read_bytes():
                for archive in (each for folder in path.parents for each in folder.glob("*.a")):
                    remove_if_new(archive, content)
        remove_if_new(path)
