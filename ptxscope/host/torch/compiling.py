"""What an extension's build runs as nvcc and as g++. It keeps each object file in the cache.

Its arguments are the emulated architecture, whether to use the cache, the session's folder, and
then the real compiler's command.
"""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from ptxscope.host.device import toolkit
from ptxscope.host.torch import headers
from ptxscope.support import scratch
from ptxscope.toolchain import cache, pytorch

_SOURCE = re.compile(r"[^-].*\.(cu|c|cc|cpp|cxx)")
# Each with the number of words that follow it.
_DEPENDENCY_FLAGS = {
    **{"-MD": 0, "-MMD": 0, "--generate-dependencies-with-compile": 0},
    **{"-MF": 1, "--dependency-output": 1},
}
_TARGET_FLAGS = dict.fromkeys(
    ["-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"], 1
)
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH")


class _Object(Struct):
    content: bytes
    read: dict[bytes, str]  # the digest of each file that went into it, by its portable path


def _take(words: list[str], flags: dict[str, int]) -> list[str]:
    """Removes these flags, and gives their values."""
    values, at = [], 0
    while at < len(words):
        flag, has_value, value = words[at].partition("=")
        if flag not in flags:
            at += 1
            continue
        end = at + 1 + (0 if has_value else flags[flag])
        values += [value] if has_value else words[at + 1 : end]
        del words[at:end]
    return values


def _retargeted(words: list[str], arch: str) -> list[str]:
    """The emulator needs PTX, and one architecture's. Builds often ask for many, with none."""
    plain = arch.removeprefix("sm_").rstrip("af")
    asked = re.findall(rf"_({plain}[af])\b", " ".join([arch, *_take(words, _TARGET_FLAGS)]))
    number = asked[0] if asked else plain
    return [*words, f"-gencode=arch=compute_{number},code=[sm_{number},compute_{number}]"]


def _without_home(words: list[str], session: str) -> list[str]:
    """Less the headers of our CUDA_HOME, which must not come before those of nvcc's own release."""
    flag = rf"\0(-isystem\0|-I\0?){re.escape(session)}/[^/\0]*/include\b"
    return re.sub(flag, "", "\0".join(["", *words])).split("\0")[1:]


def _digest(path: str) -> str | None:
    try:
        return cache.digest(Path(path).read_bytes())
    except OSError:
        return None


@dataclass
class _Compile:
    compiler: str
    flags: list[str]
    source: Path
    folders: dict[str, str]  # that differ from run to run, each with what it is cached as

    @property
    def is_cuda(self) -> bool:
        return self.source.suffix == ".cu"

    def _portable(self, text: str) -> str:
        for folder, name in self.folders.items():
            text = text.replace(folder, name)
        return text

    def _local(self, path: bytes) -> str:
        text = os.fsdecode(path)
        for folder, name in self.folders.items():
            text = text.replace(name, folder)
        return text

    def _key(self) -> str:
        version = subprocess.check_output([self.compiler, "--version"])
        is_relative = any(re.match(r"-I[^/]", each) for each in self.flags)
        words = [str(self.source), os.getcwd() * is_relative, *self.flags]
        settings = [os.environ.get(each) for each in _VARIABLES]
        portable = [self._portable(each) for each in words]
        own = Path(__file__).read_bytes(), Path(headers.__file__).read_bytes()
        return cache.digest("object", own, version, portable, settings, self.source.read_bytes())

    def recall(self) -> _Object | None:
        kept = cache.load(self._key(), _Object)
        if kept and all(_digest(self._local(path)) == was for path, was in kept.read.items()):
            return kept
        return None

    def keep(self, made: _Object) -> None:
        cache.store(self._key(), made)

    def run(self) -> _Object:
        """Exits as the compiler does, if that fails."""
        with scratch.folder() as folder:
            output, rule = folder / "out.o", folder / "out.d"
            last = (f"-idirafter{each}" for each in (toolkit.include_folder(), pytorch.HEADERS))
            rest = [f"-I{pytorch.HEADERS / 'watching'}", *self.flags]
            rest += [*("-Xcompiler=" * self.is_cuda + each for each in last)]
            rest += map(str, [self.source, "-o", output, "-MD", "-MF", rule])
            for lighter in headers.choices(self.source, folder):
                done = subprocess.run([self.compiler, *lighter, *rest], capture_output=True)
                if not done.returncode:
                    sys.stderr.buffer.write(done.stdout + done.stderr)
                    break
            else:
                if status := subprocess.call([self.compiler, *rest]):
                    sys.exit(status)
            listed = re.findall(
                r"(?:\\ |[^\s\\])+", os.fsdecode(rule.read_bytes()).partition(":")[2]
            )
            paths = (os.path.abspath(each.replace("\\ ", " ")) for each in listed)
            kept = (each for each in paths if not Path(each).is_relative_to(folder))
            read = {os.fsencode(self._portable(each)): _digest(each) or "" for each in kept}
            return _Object(output.read_bytes(), read)

    def rule(self, output: str, made: _Object) -> bytes:
        """For ninja, which builds again when one of these files changes."""
        paths = (each.replace(" ", "\\ ") for each in (output, *map(self._local, made.read)))
        return os.fsencode(f"{next(paths)}: {' '.join(paths)}\n")


def main(arguments: Sequence[str]) -> None:
    arch, caching, session, compiler, *words = arguments
    sources = [each for each in words if _SOURCE.fullmatch(each) and os.path.isfile(each)]
    if not ("-c" in words and "-o" in words and len(sources) == 1):
        os.execv(compiler, [compiler, *words])
    words.remove(sources[0])
    (output,), rules = _take(words, {"-o": 1}), _take(words, _DEPENDENCY_FLAGS)
    flags = _without_home(words, session)
    job = _Compile(compiler, flags, Path(sources[0]).absolute(), {session: "\0session"})
    use_cache = caching == "1"
    if job.is_cuda:
        job.flags = _retargeted(flags, arch)
        if use_cache and job.source.is_relative_to(session):
            job.flags.append(f"-I{job.source.parent}")
            job.source = cache.lasting_copy(job.source)  # device code names it, and may be cached
    elif root := os.environ.get("PTXSCOPE_COPY"):  # host code is alike in every copy of a revision
        job.folders[root] = "\0copy"
    made = job.recall() if use_cache else None
    if not made:
        made = job.run()
        if use_cache:
            job.keep(made)
    Path(output).write_bytes(made.content)
    for each in rules:
        Path(each).write_bytes(job.rule(output, made))


if __name__ == "__main__":
    main(sys.argv[1:])
