"""Removes what a revision's build compiled into a folder outside its own tree.

Left there, it would pass for an up-to-date build of today's sources.
"""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ptxscope.host.compiles.cached_builds import OUTPUTS_VARIABLE
from ptxscope.host.environment import joined
from ptxscope.host.session import Session
from ptxscope.inputs.git import Tree

# gcc and clang look in COMPILER_PATH first for the tools that write objects and programs.
_TOOLS = ("as", "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold")
_WRAPPER = """#!/bin/sh
for word; do
  [ "$before" = -o ] && printf '%s\\0%s\\0' "$PWD" "$word" >> {log}
  before=$word
done
exec {tool} "$@"
"""


@contextlib.contextmanager
def removed(tree: Tree | None, session: Session) -> Iterator[dict[str, str]]:
    """Gives what to add to the command's environment. With no tree, it is today's side."""
    if not tree:
        yield {}
        return
    (folder := session.folder / "binutils").mkdir()
    (log := folder / "outputs").touch()
    started = log.stat().st_ctime_ns
    searched = joined(os.pathsep, os.environ.get("COMPILER_PATH"), os.environ.get("PATH"))
    for name in _TOOLS:
        if tool := shutil.which(name, path=searched):
            script = _WRAPPER.format(log=shlex.quote(str(log)), tool=shlex.quote(tool))
            (folder / name).write_text(script)
            (folder / name).chmod(0o700)
    try:
        wrappers = joined(os.pathsep, str(folder), os.environ.get("COMPILER_PATH"))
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
