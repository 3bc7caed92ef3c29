"""One compile of a command's own build, and the cache of the object files that it gives."""

import contextlib
import dataclasses
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from ptxscope.support import scratch
from ptxscope.toolchain import cache, dependencies, nvcc, tools
from ptxscope.toolchain.dependencies import Dependencies

_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx)")
_RELOCATABLE = {"-dc", "--device-c"}
_COMPILING = {"-c", "--compile", *_RELOCATABLE}
_RULE = ("-MD", "-MMD", *(f"--generate-{e}dependencies-with-compile" for e in ("", "nonsystem-")))
_INCLUDE_FLAG = re.compile(r"(?:-I|-isystem|--include-path|--system-include)=?(.*)", re.DOTALL)
# These write other files than the object, or read some that the compiler does not list.
_UNCACHEABLE = re.compile(
    r"(^|[\s,=])(@|-M|-Wp,|-E\b|-S\b|--?(keep|save-temps|time|dryrun|odir|output-dir|generate-dep"
    r"|dlink|device-link|coverage|ptx\b|cubin|fatbin\b|optix-ir|ltoir|optf|options-file)"
    r"|-f(profile|test-coverage|dump|stack-usage|plugin|modules)|-gsplit-dwarf)|pch"
)
_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "PTXAS_FLAGS")
_SESSION = "\0session"


class ObjectFile(Struct, frozen=True):
    content: bytes
    said: bytes  # the compiler's warnings
    listed: list[str]  # the files that went in, as the compiler spells them
    dependencies: Dependencies
    twins: dict[str, str] = {}  # see twins.py

    def renamed(self, old: str, new: str) -> "ObjectFile":
        listed = [each.replace(old, new) for each in self.listed]
        dependencies = self.dependencies.renamed(old, new)
        return ObjectFile(self.content, self.said, listed, dependencies, self.twins)


class CompileFailed(Exception):
    def __init__(self, done: subprocess.CompletedProcess[bytes]) -> None:
        self.status, self.said = done.returncode, done.stdout + done.stderr


def take(words: list[str], flags: Mapping[str, int]) -> list[str]:
    """Removes these flags, each with so many words after it. Gives their values, or themselves."""
    values, at = [], 0
    while at < len(words):
        flag, has_value, value = words[at].partition("=")
        if flag not in flags:
            at += 1
            continue
        end = at + 1 + (0 if has_value else flags[flag])
        values.append(value if has_value else words[at:end][-1])
        del words[at:end]
    return values


@dataclasses.dataclass(frozen=True)
class Compile:
    """One source to one object file, in the current folder."""

    compiler: str
    flags: Sequence[str]
    source: str
    session: str  # a folder whose path differs from run to run
    # Given the source and a folder to write in, flags to try first. They may fail to compile.
    shortcuts: Callable[[Path, Path], Iterable[list[str]]] = lambda *_: ()
    version: object = None  # of the shortcuts

    @property
    def is_cacheable(self) -> bool:
        words = [*self.flags, *(os.environ.get(each, "") for each in _FLAGS)]
        return not any(map(_UNCACHEABLE.search, words))

    def include_folders(self) -> list[str]:
        found = [each for name in _PATHS for each in os.environ.get(name, "").split(":")]
        for word, following in zip(self.flags, [*self.flags[1:], ""], strict=False):
            if match := _INCLUDE_FLAG.fullmatch(word):
                found += (match[1] or following).split(",")
        return [each for each in found if each]

    def identity(self) -> str:
        """All that decides the object file, but for the headers."""
        paths = [self.source, *self.include_folders()]
        folder = "" if all(map(os.path.isabs, paths)) else os.getcwd()
        compiler = nvcc.identity(tools.Tool("", Path(self.compiler), ()))
        versions = [tools.run([self.compiler, "--version"]).stdout, tools.host_compiler(self.flags)]
        settings = [os.environ.get(each, "") for each in (*_PATHS, *_FLAGS)]
        if any("native" in each for each in (*self.flags, *settings)):
            settings += os.uname().nodename, os.environ.get("PTXSCOPE_GPU", "")
        content = cache.digest(Path(self.source).read_bytes(), self.version, compiler)
        words = ["object", content, *versions, *settings, folder, self.source, *self.flags]
        return "\0".join(words).replace(self.session, _SESSION)

    def recall(self, identity: str) -> ObjectFile | None:
        kept = cache.load(identity, ObjectFile)
        kept = kept and kept.renamed(_SESSION, self.session)
        return kept if kept and kept.dependencies.current() else None

    def keep(self, identity: str, made: ObjectFile, started: int) -> None:
        """A file that was saved while the compiler ran may not be the one that it read."""
        if not dependencies.changed_since(filter(os.path.exists, made.listed), started):
            cache.store(identity, made.renamed(self.session, _SESSION))

    def listed(self) -> list[str]:
        """The files that it would read. This only preprocesses."""
        flags = [each for each in self.flags if each not in _COMPILING]
        flags += ["-rdc=true"] * any(each in self.flags for each in _RELOCATABLE)
        return _prerequisites(_checked([self.compiler, *flags, "-M", self.source]).stdout)

    def run(self) -> ObjectFile:
        with scratch.folder() as folder:
            output, rule = folder / "out.o", folder / "out.d"
            rest = [*self.flags, self.source, "-o", str(output), "-MD", "-MF", str(rule)]
            for first in self.shortcuts(Path(self.source), folder):
                with contextlib.suppress(CompileFailed):
                    done = _checked([self.compiler, *first, *rest])
                    break
            else:
                done = _checked([self.compiler, *rest])
            listed = [e for e in _prerequisites(rule.read_bytes()) if not e.startswith(str(folder))]
            said = done.stdout + done.stderr
            return ObjectFile(output.read_bytes(), said, listed, self.dependencies(listed))

    def dependencies(self, listed: Sequence[str]) -> Dependencies:
        own = [each for each in listed if not nvcc.is_library_file(each)]
        text = b"\n".join(Path(each).read_bytes() for each in own if os.path.isfile(each))
        probes = re.findall(rb'__has_include\s*\(\s*[<"](.+?)[>"]', text)
        embedded = re.findall(rb'\.incbin\s*\\?"(.+?)\\?"', text)
        folders = [*self.include_folders(), *(os.path.dirname(each) or "." for each in own)]
        files = [*listed, *map(os.fsdecode, embedded)]
        return dependencies.record(files, folders, map(os.fsdecode, probes))


def _checked(command: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    if (done := subprocess.run(command, capture_output=True)).returncode:
        raise CompileFailed(done)
    return done


def _prerequisites(rule: bytes) -> list[str]:
    words = re.findall(r"(?:\\[ #]|[^\s\\])+", os.fsdecode(rule).partition(":")[2])
    return list(dict.fromkeys(re.sub(r"\\([ #])|\$(\$)", r"\1\2", each) for each in words))


@dataclasses.dataclass(frozen=True)
class Outputs:
    """What a compile's command asks for."""

    object_file: str
    rule_file: str | None  # for make or ninja, which build again when a listed file changes
    target: str
    has_phony_targets: bool

    def write(self, made: ObjectFile) -> None:
        sys.stderr.buffer.write(made.said)
        Path(self.object_file).write_bytes(made.content)
        if self.rule_file:
            paths = [re.sub("[ #]", r"\\\g<0>", each).replace("$", "$$") for each in made.listed]
            phony = [f"{each}:" for each in paths[1:] if self.has_phony_targets]
            lines = [f"{self.target}: {' '.join(paths)}", *phony, ""]
            Path(self.rule_file).write_bytes(os.fsencode("\n".join(lines)))


def _expanded(words: Sequence[str]) -> Iterator[str]:
    """CMake gives nvcc its include folders in a file."""
    rest = iter(words)
    for word in rest:
        flag, _, file = word.partition("=")
        if flag in ("-optf", "--options-file"):
            yield from shlex.split(os.fsdecode(Path(file or next(rest, "")).read_bytes()))
        else:
            yield word


def parse(command: Sequence[str], session: str) -> tuple[Compile, Outputs] | None:
    """Parses a command that compiles one source to an object file; None for any other."""
    try:
        compiler, *words = _expanded(command)
    except (OSError, ValueError):
        return None
    outputs = take(words, {"-o": 1, "--output-file": 1})
    has_rule = take(words, dict.fromkeys(_RULE, 0))
    rules = take(words, {"-MF": 1, "--dependency-output": 1})
    targets = take(words, {"-MT": 1, "--dependency-target-name": 1})
    phony = take(words, {"-MP": 0, "--generate-dependency-targets": 0})
    sources = [each for each in words if _SOURCE.fullmatch(each) and os.path.isfile(each)]
    if _COMPILING.isdisjoint(words) or len(sources) != 1:
        return None
    words.remove(sources[0])
    output = outputs[-1] if outputs else f"{Path(sources[0]).stem}.o"
    rule = (rules or [f"{os.path.splitext(output)[0]}.d"])[-1] if has_rule else None
    target = " ".join(targets) or output.replace(" ", "\\ ")
    return Compile(compiler, words, sources[0], session), Outputs(output, rule, target, bool(phony))
