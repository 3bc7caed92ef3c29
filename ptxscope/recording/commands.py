"""Runs `--run`'s command for one side, in that side's own tree, and records it."""

import dataclasses
import functools
import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ptxscope.compare.blame import located
from ptxscope.errors import PtxscopeError
from ptxscope.host import command_runs
from ptxscope.host.call_log import CallLog, Calls
from ptxscope.host.compiles import cached_builds
from ptxscope.host.environment import joined
from ptxscope.host.originals import Originals
from ptxscope.host.server import serving
from ptxscope.host.session import Doubt, Session
from ptxscope.inputs import git, provenance
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.git import Tree
from ptxscope.inputs.sources import Place
from ptxscope.options import Options
from ptxscope.recording import host_code, stray_objects, todays_tests
from ptxscope.recording.recorder import Recorder
from ptxscope.recording.store import Store
from ptxscope.results import KernelRun, ProgramRun
from ptxscope.support.files import is_environment
from ptxscope.support.redaction import redacted
from ptxscope.support.words import first_few

PLACEHOLDER = "{}"
_STARTUP = Path(__file__).with_name("startup")
_FIRST_WORD = re.compile(r"""\s*(?:[^\s'"]|'[^']*'|"[^"]*")+""")
_PATH_UPWARDS = re.compile(r"""(?<![^\s=])\.\./[^\s;&|'"$*?]*""")
_SETS_PYTHONPATH = re.compile(r"(?<![^\s;&(])PYTHONPATH=")
_TAIL_BYTES, _TAIL_LINES = 4096, 15
# These know a build by its name or by part of its source, so two sides cannot share them.
_COMPILE_CACHES = (
    "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "PYCUDA_CACHE_DIR",
)  # fmt: skip


MakeRecorder = Callable[[Store, Callable[[Kernel], bool], Recorder | None], Recorder]


@dataclass(frozen=True)
class CommandSide:
    input: Path  # on disk, so in the copy if there is one
    tree: Tree | None
    flags: tuple[str, ...]  # for nvcc, if the command is a `.cu` file
    folder: Path  # the command's, in the working tree
    is_wanted: Callable[[Kernel], bool]
    has_todays_tests: bool = False  # in place of its revision's own
    files: frozenset[str] = frozenset()  # that hold the kernels which are wanted
    recorder: MakeRecorder = Recorder


@dataclass(frozen=True)
class Recording:
    recorder: Recorder
    run: ProgramRun
    imported: frozenset[str]  # the repository's Python files, under a revision
    borrowed: tuple[str, ...]  # files that the revision lacks, and that came from the working tree
    tail: str  # of what the command printed
    tests: dict[str, str]  # each pytest test that ran, with its error, or "" if it passed
    todays_tests: tuple[Path, ...] = ()  # in the copy: the files that stood in for its own
    stale: tuple[str, ...] = ()  # sources edited since the code that ran was compiled
    doubts: tuple[Doubt, ...] = ()
    host_code: frozenset[str] = frozenset()  # if a doubt rests on it
    input: Path = Path()
    tree: Tree | None = None
    sources: frozenset[str] = frozenset()  # of its device code, with the headers that they include
    compiled: tuple[str, ...] = ()  # the texts that it gave to nvcc or NVRTC
    calls: Callable[[], Calls] = dict

    @property
    def failures(self) -> dict[str, str]:
        return {test: error for test, error in self.tests.items() if error}

    def has_passed(self, test: str) -> bool:
        """What pytest did not run has passed if the whole command did."""
        if test and self.tests:
            return self.tests.get(test) == ""
        return self.run.ending.is_success

    def summary(self, kernel: Kernel) -> KernelRun | None:
        place = located(kernel.build.sources, kernel.place)
        key = kernel.name, place.get("path"), place.get("line")
        return next((k for k in self.run.kernels if (k.name, k.path, k.line) == key), None)


def words_of(command: str, flag: str = "--run") -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise PtxscopeError(f"{flag} {redacted(command)}: {error}; check its quotes") from None


def record(
    side: CommandSide, options: Options, store: Store, other: Recorder | None = None
) -> Recording:
    """Raises if one side ran any of the other's code in place of its own."""
    if not (side.tree and side.has_todays_tests):
        return _record(side, options, store, other)
    with todays_tests.lent_to(side.tree, side.input) as copies:
        found = _record(side, options, store, other)
    return dataclasses.replace(found, todays_tests=tuple(copies))


def _record(side: CommandSide, options: Options, store: Store, other: Recorder | None) -> Recording:
    assert options.program.run
    tree, sources = side.tree, set[str]()

    def admit(kernel: Kernel) -> bool:
        own = kernel.build.sources
        sources.update(own.read)
        if tree:
            own.root, own.shown_root = str(tree.root), str(tree.repository)
        return side.is_wanted(kernel)

    recorder = side.recorder(store, admit, other)
    folder = tree.moved(side.folder) if tree else side.folder
    folder.mkdir(parents=True, exist_ok=True)
    borrowed = list(_borrow(options.program.run, side, tree)) if tree else []
    own = options.replace(include=(), define=(), flags=side.flags)
    with command_runs.session_for(own, recorder) as session:
        session.originals = Originals.of(side.files, session.folder / cached_builds.TWINS_LOG)
        imports, log = session.folder / "imports", session.folder / "log"
        tests_log = session.folder / "tests"
        texts_log, lines_log = session.folder / "rendered", session.folder / "lines"
        for each in (imports, tests_log, texts_log, lines_log):
            each.touch()
        session.calls = calls = CallLog()
        words = ["sh", "-c", _script(options.program.run, side, folder, session)]
        cleaned = stray_objects.removed(tree, session)
        with log.open("wb") as stream, cleaned as watching, serving(session) as services:
            environment: dict[str, str | None] = {**services, **watching}
            environment |= _environment(services, options.running.seed, folder)
            for name in _COMPILE_CACHES:
                (cache := session.folder / name.lower()).mkdir()  # PyCUDA does not make its own
                environment[name] = str(cache)
            if options.compiling.cache:
                environment |= cached_builds.environment(session.folder)
            environment["PTXSCOPE_TESTS"] = str(tests_log)
            environment["PTXSCOPE_RENDERED"] = str(texts_log)
            environment["PTXSCOPE_LINES"] = str(lines_log)
            if tree:
                environment |= git.WITHOUT_REPOSITORY | {
                    "PTXSCOPE_REPOSITORY": str(tree.repository),
                    "PTXSCOPE_COPY": str(tree.root),
                    "PTXSCOPE_IMPORTS": str(imports),
                }
            streams = command_runs.Streams(subprocess.DEVNULL, stream, stream)
            ending = command_runs.supervised(words, session, environment, streams, folder)
            changed = list(_stale(session, side))
        imported = frozenset(os.fsdecode(imports.read_bytes()).split("\0")[:-1])
        # A process that was killed may have left half a line.
        tests = dict(map(json.loads, tests_log.read_text().split("\n")[:-1]))
        compiled = tuple(set(texts_log.read_text(errors="replace").split("\0")))
        for kernel, lines in map(json.loads, lines_log.read_text().split("\n")[:-1]):
            calls.add(functools.partial(_places, lines), kernel)
        run, tail = session.result((redacted(options.program.run),), ending), _tail(log)
    sources.update(path for each in session.device_code for path in each.sources)
    changed += [path for each in session.device_code for path in each.stale]
    stale = sorted(set(map(os.path.relpath, changed)))
    _refuse_other_copies(tree, sources)
    if tree:
        _refuse_strays(tree, sources | imported)
        borrowed += _not_in_revision(tree, imported)
    found = Recording(recorder, run, imported, tuple(borrowed), tail, tests)
    return dataclasses.replace(
        found,
        stale=tuple(stale),
        doubts=tuple(session.doubts),
        host_code=host_code.of(session, sources | imported),
        input=side.input,
        tree=tree,
        sources=frozenset(sources),
        compiled=compiled,
        calls=calls.by_line,
    )


def _stale(session: Session, side: CommandSide) -> Iterator[str]:
    """A revision's copy is newer than anything, so there only the files that differ count."""
    tree, home = side.tree, (side.input if side.input.is_dir() else side.input.parent).resolve()
    for path in provenance.stale_sources(session.binaries, stray_objects.links(session), home):
        if tree and path.is_relative_to(tree.root):
            yield from map(str, tree.strays([str(tree.repository / path.relative_to(tree.root))]))
        else:
            yield str(path)


def _places(lines: list[tuple[str, int]]) -> list[Place]:
    return [Place(*each) for each in lines]


def _script(command: str, side: CommandSide, folder: Path, session: Session) -> str:
    def outside(match: re.Match[str]) -> str:
        """The copy has other neighbours than the repository has."""
        path = Path(os.path.normpath(side.folder / match[0]))
        return shlex.quote(str(side.tree.moved(path))) if side.tree else match[0]

    command = _PATH_UPWARDS.sub(outside, command)
    command = _SETS_PYTHONPATH.sub('PYTHONPATH="$PYTHONPATH":', command)  # ours must stay on it
    path = side.input.absolute()
    command = command.replace(
        PLACEHOLDER,
        shlex.quote(f"./{path.relative_to(folder)}" if path.is_relative_to(folder) else str(path)),
    )
    first, program = _FIRST_WORD.match(command), words_of(command)[0]
    if not first or (built := command_runs.built(program, session, folder)) == program:
        return command
    return shlex.quote(built) + command[first.end() :]


def _environment(services: dict[str, str], seed: int, folder: Path) -> dict[str, str]:
    known = os.environ | services
    return {
        "PWD": str(folder),
        "PYTHONPATH": joined(os.pathsep, str(_STARTUP), known.get("PYTHONPATH")),
        "PYTEST_PLUGINS": joined(",", "ptxscope_recording", known.get("PYTEST_PLUGINS")),
        "PYTHONHASHSEED": known.get("PYTHONHASHSEED", "0"),
        "PTXSCOPE_SEED": str(seed % 2**32),
    }


def _borrow(command: str, side: CommandSide, tree: Tree) -> Iterator[str]:
    """Gives the copy what the command names and the revision lacks, such as a new test."""
    for word in words_of(command):
        path = Path(os.path.normpath(side.folder / word.partition("::")[0].rpartition("=")[2]))
        if not (path.is_relative_to(tree.repository) and os.path.exists(path)):
            continue
        copy = tree.root / path.relative_to(tree.repository)
        if copy == side.input or os.path.lexists(copy):
            continue
        inside = (each for each in path.parents if tree.repository in each.parents)
        if home := next(filter(is_environment, inside), None):
            tree.link(home)
        elif tree.borrow(path):
            yield os.path.relpath(path)


def _refuse_other_copies(tree: Tree | None, read: set[str]) -> None:
    for path in map(Path, sorted(read)):
        if (root := git.copy_holding(path)) and not (tree and root == tree.root):
            raise PtxscopeError(
                f"{path.relative_to(root)}: the command ran code that was built from another "
                "revision's copy of it; give the command a build folder with a relative path, "
                "or build afresh, as with `make -B`"
            )


def _refuse_strays(tree: Tree, read: set[str]) -> None:
    if strays := [os.path.relpath(each) for each in sorted(tree.strays(read))]:
        raise PtxscopeError(
            f"{first_few(strays, 3)}: differs in `{tree.revision}`, but that revision's run of the "
            "command used today's file; name the project's files by relative paths, and let the "
            "command build what it runs"
        )


def _not_in_revision(tree: Tree, imported: frozenset[str]) -> Iterator[str]:
    for path in map(Path, sorted(imported)):
        is_own = path.is_relative_to(tree.repository) and path.is_file()
        is_installed = any(is_environment(each) for each in path.parents)
        if is_own and not is_installed and not tree.moved(path).exists():
            yield os.path.relpath(path)


def _tail(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        lines = stream.read().decode(errors="replace").strip().splitlines()
    return redacted("\n".join(lines[-_TAIL_LINES:]))
