"""Turns what the user typed into inputs: paths, `REV:path`, `file::kernel` and folders."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.inputs import binaries, database, git
from ptxscope.inputs.build import BuildSettings
from ptxscope.inputs.git import Tree
from ptxscope.inputs.load import Input
from ptxscope.launch import spec
from ptxscope.options import CompileOptions
from ptxscope.results import Side
from ptxscope.support.files import read_bytes
from ptxscope.toolchain.nvcc import define_flag

Source = str | os.PathLike[str]


class Comparison(NamedTuple):
    """One file's two sides. `name` is set where it is one of several."""

    old: Input | None
    new: Input | None
    name: str | None = None

    @property
    def sides(self) -> list[Input]:
        return [each for each in (self.old, self.new) if each]


class Named(NamedTuple):
    """A path as it is in the working tree, and the revision to take it from, if any."""

    path: Path
    tree: Tree | None = None
    kernel: str | None = None

    @property
    def on_disk(self) -> Path:
        if not self.tree:
            return self.path
        self.tree.require(copy := self.tree.moved(self.path))
        return copy

    @property
    def is_folder(self) -> bool:
        return self.on_disk.is_dir() and not binaries.is_triton_cache(self.on_disk)


class Opener:
    """Revisions that it has copied out last until it is closed."""

    def __init__(self, options: CompileOptions) -> None:
        self.options, self._stack = options, contextlib.ExitStack()

    def close(self) -> None:
        self._stack.close()

    def tree(self, revision: str, near: Path) -> Tree:
        return self._stack.enter_context(git.export(revision, near))

    def named(self, source: Source) -> Named:
        text, kernel = os.fspath(source), None
        if "::" in text and not os.path.exists(text):
            text, _, kernel = text.partition("::")
        revision, colon, rest = text.partition(":")
        if not (colon and revision) or os.path.exists(text):
            return Named(Path(text), None, kernel)
        tree = self.tree(revision, Path(rest) if os.path.isabs(rest) else Path())
        # As in git, the path starts at the top unless it starts with a dot.
        found = Named(Path(rest), tree, kernel)
        if not rest.startswith(".") and (tree.root / rest).exists():
            found = Named(tree.repository / rest, tree, kernel)
        if not found.on_disk.exists():
            raise PtxscopeError(f"{rest}: is not in `{revision}`; check the path")
        return found

    def comparisons(self, old: Named | None, new: Named) -> list[Comparison]:
        sides = [each for each in (old, new) if each]
        if not any(each.is_folder for each in sides):
            pair = self.comparison(old, new)
            if not self.options.against or not (pair.old or pair.new):
                return [Comparison(old and self.input(old, "old"), self.input(new, "new"))]
            return [pair]
        for each in sides:
            if not each.is_folder and (each.on_disk.exists() or not self.options.against):
                raise PtxscopeError(f"{each.path}: is no folder, as the other side is; give two")
        names = sorted({name for each in sides for name in kernel_files(each.on_disk)})
        return [
            self.comparison(
                old and old._replace(path=old.path / name), new._replace(path=new.path / name), name
            )
            for name in names
        ]

    def comparison(self, old: Named | None, new: Named, name: str | None = None) -> Comparison:
        """A file may be on one side only."""
        before = self.input(old, "old") if old and old.on_disk.exists() else None
        return Comparison(before, self.input(new, "new") if new.on_disk.exists() else None, name)

    def input(self, named: Named, side: Side) -> Input:
        options, path = self.options, named.path
        if named.tree and (launch := spec.find(named.on_disk, None)):
            named.tree.require(launch)
        is_source = path.suffix.lower() not in (".py", ".ptx", *binaries.SUFFIXES)
        command = database.lookup(path, options.compile_commands) if is_source else None
        if options.compile_commands and not command and path.suffix == ".cu" and path.exists():
            raise PtxscopeError(
                f"{options.compile_commands}: has no command for {path}; configure the build again"
            )
        try:
            own = shlex.split(getattr(options, f"{side}_flags"))
        except ValueError as error:
            raise PtxscopeError(f"--{side}-flags: {error}; check its quotes") from None
        flags = (
            *(command.flags if command else ()),
            *(f"-I{folder}" for folder in options.include),
            *map(define_flag, options.define),
            *options.flags,
            *own,
        )
        nvcc = getattr(options, f"{side}_nvcc") or os.environ.get("PTXSCOPE_NVCC")
        settings = BuildSettings(
            flags=named.tree.flags(flags, path) if named.tree else flags,
            nvcc=nvcc or (command.nvcc if command else None),
            use_cache=options.cache,
            triton_python=options.triton_python,
            stand_in=named.tree and (str(named.tree.repository), str(named.tree.root)),
        )
        built_for = command.architectures if command else ()
        return Input(named.on_disk, settings, named.kernel, built_for, named.tree)


def _files_under(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root):
        if folder != str(root) and ("CMakeCache.txt" in names or "pyvenv.cfg" in names):
            children.clear()
            continue
        children[:] = [name for name in children if not name.startswith(".")]
        yield from (Path(folder, name) for name in names)


def kernel_files(root: Path) -> Iterator[str]:
    """Relative paths. Binaries count only where there is no source, as in a build folder."""
    found = list(_files_under(root))
    sources = [
        path for path in found if path.suffix.lower() in (".cu", ".ptx") or _is_launchable(path)
    ]
    built = [path for path in found if set(path.suffixes) & set(binaries.SUFFIXES)]
    for path in sources or filter(binaries.has_device_code, built):
        yield path.relative_to(root).as_posix()


def triton_files(root: Path) -> dict[str, bytes]:
    """The content of each, by relative path."""
    found = filter(_is_triton, _files_under(root))
    return {path.relative_to(root).as_posix(): read_bytes(path) for path in found}


def python_files(root: Path) -> list[str]:
    """The Python files with kernels: Triton's, Numba's, or CUDA in a string."""
    found = (each for each in _files_under(root) if each.suffix.lower() == ".py" and each.is_file())
    own = (each for each in found if re.search(rb"(triton|cuda)\.jit|__global__", read_bytes(each)))
    return [each.relative_to(root).as_posix() for each in own]


def _is_triton(path: Path) -> bool:
    return path.suffix.lower() == ".py" and path.is_file() and b"triton.jit" in read_bytes(path)


def _is_launchable(path: Path) -> bool:
    return _is_triton(path) and bool(spec.find(path, None))
