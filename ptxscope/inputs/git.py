"""A revision's whole tree, copied into a repository of its own. The user's is only read."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.inputs.database import PATH_FLAG
from ptxscope.support import scratch
from ptxscope.toolchain import tools

# Stands where a file should be, so that no build takes today's instead. Neither C++, Python nor
# TOML accepts it.
_UNREADABLE = "#error git cannot read this file; run git fetch\n!git cannot read this file\n"
# git gives these to its hooks. They would point any git command at the user's repository.
WITHOUT_REPOSITORY: dict[str, str | None] = dict.fromkeys(
    [
        "GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH",
        "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE", "GIT_NAMESPACE", "GIT_PREFIX", "GIT_CONFIG",
    ]
)  # fmt: skip
_SETTINGS = {
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
}


class Tree(NamedTuple):
    revision: str
    repository: Path
    root: Path  # the copy
    has_moved_on: bool  # it has commits that HEAD lacks
    unreadable: tuple[Path, ...] = ()  # files and submodules of the copy that git could not give

    def moved(self, path: Path) -> Path:
        """Where a path in the working tree lies in the copy; one outside it stays."""
        real = Path(os.path.realpath(path.absolute().parent), path.absolute().name)
        real = real.resolve() if real.is_dir() else real
        if not real.is_relative_to(self.repository):
            return path
        return self.root / real.relative_to(self.repository)

    def require(self, copy: Path) -> None:
        """Raises if git could not read this path. That matters only once the path is needed."""
        for lost in self.unreadable:
            if copy.is_relative_to(lost):
                raise PtxscopeError(
                    f"{self.repository / lost.relative_to(self.root)}: git cannot read it in "
                    f"`{self.revision}`; run `git fetch` in its repository"
                )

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

    def strays(self, read: Iterable[str]) -> Iterator[Path]:
        """Yields edited working-tree files that the revision's build read, hiding their change."""
        for path in map(Path, read):
            self.require(copy := self.moved(path))
            are_two = copy != path and copy.is_file() and path.is_file()
            if are_two and not filecmp.cmp(path, copy, shallow=False):
                yield path

    def refuse_strays(self, read: Iterable[str]) -> None:
        for path in self.strays(read):
            raise PtxscopeError(
                f"{path}: differs in `{self.revision}`, but that revision's build reaches "
                "today's file, by an absolute path, a link or the environment; "
                "name its folder with -I or PYTHONPATH"
            )

    def link(self, folder: Path) -> None:
        """Lets the copy reach a folder of the working tree that it lacks."""
        copy = self.root / folder.relative_to(self.repository)
        if not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(folder)

    def borrow(self, path: Path) -> bool:
        """Copies in a file or folder that the revision lacks, less what was built from today's."""
        names = listed(self.repository, str(path)) if path.is_dir() else [str(path)]
        files = [self.repository / name for name in names if (self.repository / name).is_file()]
        sources = [each for each in files if not _is_compiled(each)]
        for each in sources:
            self.moved(each).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(each, self.moved(each))
        return bool(sources)


def _is_compiled(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(8).startswith((b"\x7fELF", b"!<arch>"))


def _git(
    folder: Path, *words: str, index: Path | None = None, stdin: str | None = None
) -> str | None:
    # A repository with no `.git` is known only by the environment.
    env = WITHOUT_REPOSITORY if top_of(folder) else {}
    env = env | {"GIT_LFS_SKIP_SMUDGE": "1"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    settings = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]
    done = tools.run(["git", *settings, *words], folder, env, stdin=stdin)
    return None if done.returncode else done.stdout.rstrip("\n")


def top_of(folder: Path) -> Path | None:
    """The nearest folder with a `.git`, found without git."""
    folders = folder.resolve(), *folder.resolve().parents
    return next((each for each in folders if os.path.exists(each / ".git")), None)


def listed(repository: Path, pattern: str) -> list[str]:
    """The working tree's files that git does not ignore."""
    words = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", pattern]
    return list(dict.fromkeys((_git(repository, *words) or "").split("\0")[:-1]))


def edited(tree: Tree) -> list[str]:
    """The files that differ between a revision and the working tree, less untracked ones."""
    commit = (tree.root / ".git/HEAD").read_text().strip()
    words = ["--no-optional-locks", "diff-index", "--name-only", "-z", commit, "--"]
    return (_git(tree.repository, *words) or "").split("\0")[:-1]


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
    """Copies out a revision. As in `git diff`, `REV...` is where HEAD parted from REV."""
    if not (repository := repository_of(near)):
        raise PtxscopeError(
            f"{near}: is not in a git repository that git will open, so `{revision}` means nothing"
        )
    name = revision.removesuffix("...")
    commit = _commit(repository, name)
    fork = commit and _git(repository, "merge-base", commit, "HEAD")
    if name != revision:
        commit = fork
    if not commit:
        if _git(repository, "rev-parse", "--is-shallow-repository") == "true":
            raise PtxscopeError(
                f"{repository}: is a shallow clone without `{revision}`; "
                "run `git fetch --unshallow` (in CI, set fetch-depth: 0 or GIT_DEPTH: 0)"
            )
        raise PtxscopeError(
            f"{repository}: git knows no revision `{revision}`; check it, or fetch it"
        )
    # The same path each time, since the cache knows files by path.
    with scratch.folder(f"{repository}:{commit}") as folder:
        root = folder / "tree"
        unreadable = tuple(_copy(repository, commit, root, folder / "index"))
        if root in unreadable:
            raise PtxscopeError(
                f"{repository}: git cannot read commit {commit[:12]}; run `git fetch` there"
            )
        yield Tree(revision, repository, root, fork not in (None, commit), unreadable)


def copy_holding(path: Path) -> Path | None:
    """The root of the revision's copy that a path lies in, even if that is gone."""
    folder = scratch.holder(path)
    return folder / "tree" if folder and path.is_relative_to(folder / "tree") else None


def _make_repository(source: Path, commit: str, root: Path) -> None:
    """Build scripts ask git for their root and their version.

    It reads the source's objects, has copies of its refs, and has no remote to push to.
    """
    asked = ["--show-object-format", "--git-path", "objects", "--git-path", "shallow"]
    hashing, objects, shallow = (_git(source, "rev-parse", *asked) or "\n\n").split("\n")[:3]
    (own := root / ".git").mkdir()
    if _git(root, "init", "--quiet", "--template=", f"--object-format={hashing}") is None:
        raise PtxscopeError(f"{root}: git cannot make a repository there; use git 2.29 or newer")
    (own / "objects/info/alternates").write_bytes(os.fsencode(f"{source / objects}\n"))
    if (source / shallow).is_file():
        shutil.copyfile(source / shallow, own / "shallow")
    kinds = "refs/heads", "refs/remotes", "refs/tags"
    refs = _git(source, "for-each-ref", "--format=%(objectname) %(refname)", *kinds)
    (own / "packed-refs").write_bytes(os.fsencode(f"{refs}\n" if refs else ""))
    (own / "HEAD").write_text(f"{commit}\n")
    with (own / "config").open("a") as config:
        config.write(f"[core]\nhooksPath = {os.devnull}\n[submodule]\nactive = .\n")
    _git(root, "read-tree", commit)
    _git(root, "update-index", "-q", "--refresh")


def _copy(repository: Path, commit: str, root: Path, index: Path) -> Iterator[Path]:
    """Yields the places in the copy that git could not fill."""
    root.mkdir(parents=True, exist_ok=True)
    index.unlink(missing_ok=True)
    if _git(repository, "read-tree", commit, index=index) is None:
        yield root
        return
    files: dict[str, str] = {}
    submodules: dict[str, str] = {}
    for entry in filter(None, (_git(repository, "ls-tree", "-r", "-z", commit) or "").split("\0")):
        facts, _, name = entry.partition("\t")
        _, kind, object_id = facts.split()
        (submodules if kind == "commit" else files)[name] = object_id
    checkout = ["checkout-index", "--force", f"--prefix={root}/"]
    if _git(repository, *checkout, "--all", index=index) is None:
        # git may give up at the first blob that it lacks, so it is asked again for the others.
        objects = _git(repository, "rev-list", "--objects", "--no-walk", "--missing=print", commit)
        absent = {line[1:] for line in (objects or "").split("\n") if line.startswith("?")}
        held = "".join(f"{name}\0" for name, blob in files.items() if blob not in absent)
        _git(repository, *checkout, "-z", "--stdin", index=index, stdin=held)
        for path in (root / name for name in files if not os.path.lexists(root / name)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_UNREADABLE)
            yield path
    _make_repository(repository, commit, root)
    for name, pinned in submodules.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        if (repository / name / ".git").exists():
            yield from _copy(repository / name, pinned, root / name, index)
