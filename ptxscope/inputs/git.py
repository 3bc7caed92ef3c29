"""A revision's whole tree, copied out so that the working tree and the index are never touched."""

import contextlib
import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.inputs.database import PATH_FLAG
from ptxscope.toolchain import tools
from ptxscope.toolchain.cache import digest


class Tree(NamedTuple):
    revision: str
    repository: Path
    root: Path  # the copy
    has_moved_on: bool  # it has commits that HEAD lacks

    def moved(self, path: Path) -> Path:
        """Where a path in the working tree lies in the copy; one outside it stays."""
        real = Path(os.path.realpath(path.absolute().parent), path.name)
        real = real.resolve() if real.is_dir() else real
        if not real.is_relative_to(self.repository):
            return path
        return self.root / real.relative_to(self.repository)

    def flags(self, flags: Sequence[str], source: Path) -> tuple[str, ...]:
        """Headers come from the copy. What git does not hold, as a generated one, is found last."""
        fallbacks = [str(source.absolute().parent)]

        def translated() -> Iterator[str]:
            words = iter(flags)
            for word in words:
                if not (match := PATH_FLAG.fullmatch(word)):
                    yield word
                    continue
                value = match[2] or next(words, "")
                for path in map(Path, [value] if os.path.exists(value) else value.split(",")):
                    copy = self.moved(path)
                    if copy != path and copy.is_dir():
                        fallbacks.append(str(path))
                    yield from (match[1], str(copy if copy.exists() else path))

        own = list(translated())
        for folder in filter(None, os.environ.get("CPATH", "").split(os.pathsep)):
            own += ("-I", str(self.moved(Path(folder))))
        # A folder named by both -I and -isystem is searched as the latter, after every -I.
        return (*own, *(word for folder in fallbacks for word in ("-isystem", folder)))

    def refuse_strays(self, read: Iterable[str]) -> None:
        """An edited file that both sides read from the working tree would hide its own change."""
        for path in map(Path, read):
            copy = self.moved(path)
            if copy != path and copy.is_file() and not filecmp.cmp(path, copy, shallow=False):
                raise PtxscopeError(
                    f"{path}: differs in `{self.revision}`, but that revision's build reaches "
                    "today's file, by an absolute path, a link or the environment; "
                    "name its folder with -I or PYTHONPATH"
                )


def _git(folder: Path, *words: str, index: Path | None = None) -> str | None:
    env = {"GIT_LFS_SKIP_SMUDGE": "1"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    settings = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"]
    done = tools.run(["git", *settings, *words], folder, env)
    return None if done.returncode else done.stdout.rstrip("\n")


def repository_of(path: Path) -> Path | None:
    folder = next(each for each in (path.absolute(), *path.absolute().parents) if each.is_dir())
    top = _git(folder, "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


def _commit(repository: Path, revision: str) -> str | None:
    words = ["--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    return _git(repository, "rev-parse", *words)


def is_revision(word: str, near: Path) -> bool:
    repository = repository_of(near) if shutil.which("git") else None
    return bool(repository and _commit(repository, word))


@contextlib.contextmanager
def export(revision: str, near: Path) -> Iterator[Tree]:
    """As in `git diff`, `REV...` means the commit at which HEAD parted from REV."""
    if not (repository := repository_of(near)):
        raise PtxscopeError(
            f"{near}: is not in a git repository that git will open, so `{revision}` means nothing"
        )
    name = revision.removesuffix("...")
    commit = _commit(repository, name)
    fork = commit and _git(repository, "merge-base", commit, "HEAD")
    if not (commit := fork if name != revision else commit):
        if _git(repository, "rev-parse", "--is-shallow-repository") == "true":
            raise PtxscopeError(
                f"{repository}: is a shallow clone without `{revision}`; "
                "run `git fetch --unshallow` (in CI, set fetch-depth: 0 or GIT_DEPTH: 0)"
            )
        raise PtxscopeError(
            f"{repository}: git knows no revision `{revision}`; check it, or fetch it"
        )
    scratch = _scratch_for(repository, commit)
    try:
        _copy(repository, commit, scratch / "tree", scratch / "index")
        yield Tree(revision, repository, scratch / "tree", has_moved_on=fork not in (None, commit))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _scratch_for(repository: Path, commit: str) -> Path:
    """The same new folder each time, unless it is taken, since the cache knows files by path."""
    path = Path(tempfile.gettempdir(), f"ptxscope-{digest(repository, commit)[:16]}")
    try:
        path.mkdir(mode=0o700)
    except FileExistsError:
        path = Path(tempfile.mkdtemp(prefix="ptxscope-"))
    return path.resolve()


def _copy(repository: Path, commit: str, root: Path, index: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    index.unlink(missing_ok=True)
    steps = (["read-tree", commit], ["checkout-index", "--all", f"--prefix={root}/"])
    if any(_git(repository, *step, index=index) is None for step in steps):
        raise PtxscopeError(
            f"{repository}: git cannot read commit {commit[:12]}; run `git fetch` there"
        )
    for entry in (_git(repository, "ls-tree", "-r", "-z", commit) or "").split("\0"):
        facts, _, name = entry.partition("\t")
        if " commit " in facts and (repository / name / ".git").exists():  # a submodule
            _copy(repository / name, facts.split()[2], root / name, index)
