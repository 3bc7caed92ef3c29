"""One nvcc call: a source or PTX file to PTX, a cubin and the user's files that went in."""

import functools
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.support import scratch
from ptxscope.support.files import decode, read_bytes, read_source, read_text
from ptxscope.support.words import cut
from ptxscope.toolchain import cache, dependencies, ptxas, tools
from ptxscope.toolchain.tools import Tool

_SEARCH_PATHS = ("CPATH", "CPLUS_INCLUDE_PATH")
_ENVIRONMENT = ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "PTXAS_FLAGS", *_SEARCH_PATHS)
_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/", "/usr/local/include/", "/usr/local/cuda")
# nvcc pastes paths into shell commands, and splits some of them at commas.
_UNSAFE_PATH = re.compile(r"""[^ A-Za-z0-9_./+=@~-]""")
_INCLUDE_FLAG = re.compile(r"(-I|-isystem|--include-path|--system-include)=?(.*)", re.DOTALL)
_MISSING_HEADER = re.compile(r"error: (?:(.+): No such file or directory|'(.+)' file not found)")
# Flag 1 of a line marker opens a file. clang also opens "<built-in>".
_ENTERED_FILE = re.compile(rb'\n# 1 "([^<\n].*)" 1')
# Headers that are not among the wheels that ptxscope installs, by the extra that brings them.
_LIBRARY_HEADER = re.compile(r"cublas|cusparse|cusolver|curand|cufft|nvtx")
_MAX_MESSAGE_LINES = 40
_LONGEST_MESSAGE_LINE = 400


class CompileError(PtxscopeError):
    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log  # the compiler's own words


class PtxTooNew(CompileError):
    """The file's `.version` is past what this toolkit's ptxas knows."""


class MissingHeader(CompileError):
    def __init__(self, message: str, header: str = "") -> None:
        super().__init__(message)
        self.header = header


class Compiled(msgspec.Struct, frozen=True):
    ptx: str
    cubin: bytes
    sources: dict[str, str]  # the user's own files, by real path; the input comes first
    aliases: dict[str, str]  # a path as the compiler spelt it -> the real path
    compiler: str
    read: list[str]  # every file that went in, by real path
    warnings: list[str]  # of ptxas


class _Entry(msgspec.Struct, frozen=True):
    compiled: Compiled
    dependencies: dependencies.Dependencies


def compile_file(
    path: Path,
    arch: str,
    flags: Sequence[str],
    nvcc: Tool,
    use_cache: bool = True,
    stand_in: tuple[str, str] | None = None,
) -> Compiled:
    """`stand_in` is a repository, and the copy of it that `path` lies in."""
    content = read_bytes(path)
    cwd = Path.cwd()
    key = cache.digest(
        os.path.realpath(path),
        os.path.abspath(path),
        content,
        arch,
        tuple(flags),
        stand_in,
        cwd if flags or any(name in os.environ for name in _ENVIRONMENT) else None,
        identity(nvcc),
        tools.host_compiler(flags),
        [os.environ.get(name) for name in _ENVIRONMENT],
    )
    if use_cache and (entry := cache.load(key, _Entry)) and entry.dependencies.current():
        return entry.compiled
    if arch.rstrip("af") not in tools.architectures(nvcc):
        raise PtxscopeError(
            f"{nvcc} does not know the architecture {arch}; "
            f"give --arch one of {', '.join(tools.architectures(nvcc))}"
        )
    started = time.time_ns()
    with scratch.folder() as temporary:
        entry = _compile(path, arch, flags, nvcc, cwd, temporary, stand_in)
    # A file saved while nvcc ran may not be the one that it read.
    if use_cache and not dependencies.changed_since(entry.dependencies.contents, started):
        cache.store(key, entry)
    return entry.compiled


def link_program(
    path: Path, flags: Sequence[str], nvcc: Tool, temporary: Path, environment: Mapping[str, str]
) -> Path:
    """Builds a whole program into `temporary`."""
    source, program = _stage_source(path, temporary), temporary / "a.out"
    safe_flags, include_folders = _stage_includes(flags, Path.cwd(), temporary)
    done = tools.run(
        [nvcc.path, source, *safe_flags, "-o", program],
        env={**environment, "TMPDIR": str(temporary), "LANGUAGE": "en"},
    )
    if done.returncode or not program.exists():
        said = (done.stderr + done.stdout).replace(str(source), str(path))
        raise _failure(f"{path}: {nvcc} cannot build it:", said, include_folders)
    return program


def define_flag(definition: str) -> str:
    """`-D` for one macro, quoted against nvcc's comma splitting and its shell."""
    return "-D" + re.sub(r"([$`])", r"\\\\\1", definition).replace(",", "\\,")


def identity(nvcc: Tool) -> object:
    # The wheels let ptxas and cicc be upgraded apart from nvcc.
    folder = nvcc.path.resolve().parent
    parts = [path for path in (folder / "ptxas", folder / "../nvvm/bin/cicc") if path.exists()]
    return nvcc, [(path.stat().st_size, path.stat().st_mtime_ns) for path in parts]


def _compile(
    path: Path,
    arch: str,
    flags: Sequence[str],
    nvcc: Tool,
    cwd: Path,
    temporary: Path,
    stand_in: tuple[str, str] | None,
) -> _Entry:
    is_ptx = path.suffix.lower() == ".ptx"
    source = _stage_ptx(path, temporary) if is_ptx else _stage_source(path, temporary)
    safe_flags, include_folders = _stage_includes(flags, cwd, temporary)
    keep, cubin = temporary / "keep", temporary / "out.cubin"
    keep.mkdir()
    command: list[str | Path] = [nvcc.path, "-cubin", f"-arch={arch}", *safe_flags]
    if not {"-G", "--device-debug"} & set(flags):
        command.append("-lineinfo")
    if not is_ptx:
        command += ["-x", "cu", "--keep", "--keep-dir", keep]
        handed = [os.path.dirname(os.path.abspath(path)), *include_folders]
        command += _file_macro_flags(
            [*handed, *map(str, temporary.glob("include*"))], stand_in, temporary
        )
    done = tools.run(
        [*command, source, "-o", cubin], cwd, {"TMPDIR": str(temporary), "LANGUAGE": "en"}
    )
    kept = [source] if is_ptx else list(keep.glob("*.ptx"))
    if done.returncode or not cubin.exists() or not kept:
        said = (done.stderr + done.stdout).replace(str(source), str(path))
        raise _failure(f"{path}: {nvcc} cannot compile it for {arch}:", said, include_folders)
    ptx = decode(kept[0].read_bytes())
    spelt = [name for each in keep.glob("*.ii") for name in _included(each.read_bytes())]
    real = [os.path.realpath(path), *(os.path.realpath(cwd / name) for name in spelt)]
    read = [name for name in dict.fromkeys(real) if not name.startswith(f"{temporary.resolve()}/")]
    system = _system_folders(read, include_folders)
    own = [read[0], *(name for name in read[1:] if not name.startswith(system))]
    sources = {name: decode(read_bytes(Path(name))) for name in own}
    named = re.findall(r'^\s*\.file\s+\d+\s+"(.*?)"', ptx, re.MULTILINE)
    aliases = {name: os.path.realpath(cwd / unescape_path(name)) for name in named}

    searched = [*include_folders, *map(os.path.dirname, [os.path.abspath(path), *own])]
    searched += [part for name in _SEARCH_PATHS for part in os.environ.get(name, "").split(":")]
    probes = re.findall(r'__has_include\s*\(\s*[<"](.+?)[>"]', "\n".join(sources.values()))
    # Links are kept as spelt too, so that pointing one elsewhere is noticed.
    links = [str(cwd / name) for name in spelt if os.path.islink(cwd / name)]
    option_files = [cwd / flag.rpartition("=")[2] for flag in flags]
    read += (os.path.realpath(file) for file in option_files if os.path.isfile(file))
    warnings = ptxas.warnings_in(done.stderr + done.stdout)
    return _Entry(
        Compiled(ptx, cubin.read_bytes(), sources, aliases, str(nvcc), read, warnings),
        dependencies.record([*read, *links], filter(None, searched), probes),
    )


def _included(preprocessed: bytes) -> list[str]:
    """The included files, by the line markers. `nvcc -MD` would preprocess a second time."""
    entered = dict.fromkeys(_ENTERED_FILE.findall(preprocessed))
    return [unescape_path(name.decode(errors="surrogateescape")) for name in entered]


def _file_macro_flags(
    folders: Iterable[str], stand_in: tuple[str, str] | None, temporary: Path
) -> list[str]:
    """Makes `__FILE__` name the user's own file, and no copy of it or link to it."""
    repository, copy = (f"{each}/" for each in stand_in or ("", ""))
    names = {copy: repository}
    for folder in folders:
        real = os.path.join(os.path.realpath(folder), "")
        own = repository + real.removeprefix(copy) if real.startswith(copy) else real
        names[os.path.join(folder, "")] = own
    # The last match wins, so the longest goes last.
    maps = [f"{name}={names[name]}" for name in sorted(names, key=len) if name != names[name]]
    if not maps:
        return []
    # A response file, since nvcc would split the paths and hand them to a shell.
    lines = (re.sub(r"""[\s'"\\]""", r"\\\g<0>", f"-fmacro-prefix-map={each}") for each in maps)
    (response := temporary / "prefixes").write_bytes(os.fsencode("\n".join(lines)))
    return ["-Xcompiler", f"@{response}"]


def _failure(heading: str, said: str, include_folders: Iterable[str]) -> CompileError:
    lines = [
        cut(line, _LONGEST_MESSAGE_LINE) for line in said.strip().splitlines()[:_MAX_MESSAGE_LINES]
    ]
    lines = [heading, *(lines or ["it made no cubin; check the flags after --"])]
    if not (missing := _MISSING_HEADER.search(said)):
        kind = PtxTooNew if "Unsupported .version" in said else CompileError
        return kind("\n".join(lines), "\n".join(lines[1:]))
    header = missing[1] or missing[2]
    absent = [folder for folder in include_folders if not os.path.isdir(folder)]
    lines += (f"the include folder {folder} does not exist" for folder in absent)
    lines.append("name the header's folder with -I, or the build folder with -p")
    if library := _LIBRARY_HEADER.match(header):
        lines.append(f'or install it with `pip install "cuda-toolkit[{library[0]}]>=13,<14"`')
    return MissingHeader("\n".join(lines), header)


def unescape_path(name: str) -> str:
    """PTX strings and line markers may hold bytes outside ASCII as octal escapes."""
    escaped = name.encode(errors="surrogateescape")
    return os.fsdecode(escaped.decode("unicode_escape", "replace").encode("latin-1", "replace"))


@functools.cache
def is_library_file(path: str) -> bool:
    """Whether a file is the system's, a CUDA toolkit's or PyTorch's, in code compiled elsewhere."""
    is_toolkit = any(os.path.isfile(folder / "cuda_runtime.h") for folder in Path(path).parents)
    is_pytorchs = "/torch/include/" in path
    return path.startswith(_SYSTEM_FOLDERS) or is_pytorchs or (os.path.isabs(path) and is_toolkit)


def _system_folders(read: list[str], include_folders: dict[str, bool]) -> tuple[str, ...]:
    toolkit = [os.path.dirname(name) for name in read if name.endswith("/cuda_runtime.h")]
    marked = [folder for folder, is_system in include_folders.items() if is_system]
    folders = [*marked, *toolkit, *(f"{folder}/cccl" for folder in toolkit)]
    return (*_SYSTEM_FOLDERS, *(os.path.realpath(folder) + "/" for folder in folders))


def _stage_ptx(path: Path, temporary: Path) -> Path:
    staged = temporary / "input.ptx"
    # With -lineinfo, ptxas 13.0 corrupts its heap on a file that does not end in a newline.
    staged.write_text(read_text(path) + "\n", encoding="ascii", errors="replace")
    return staged


def _stage_source(path: Path, temporary: Path) -> Path:
    """The file itself, or a one-line file that includes it where nvcc cannot take its path."""
    read_source(path)
    name = os.path.abspath(path)
    if not _UNSAFE_PATH.search(name):
        return Path(name)
    if re.search(r'["\n\\]', name):
        raise PtxscopeError(f"{path}: nvcc cannot take a quote or backslash in a path; rename it")
    staged = temporary / "input.cu"
    staged.write_bytes(b'#include "%s"\n' % os.fsencode(name))
    return staged


def _stage_includes(
    flags: Sequence[str], cwd: Path, temporary: Path
) -> tuple[list[str], dict[str, bool]]:
    """The flags with awkward include folders behind links, and {folder: is a system one}."""
    safe: list[str] = []
    folders: dict[str, bool] = {}
    words = iter(flags)
    for word in words:
        if not (match := _INCLUDE_FLAG.fullmatch(word)):
            safe.append(word)
            continue
        value = match[2] or next(words, "")
        for name in [value] if os.path.isdir(cwd / value) else value.split(","):
            folder = os.path.abspath(cwd / name)
            folders[folder] = is_system = "system" in match[1]
            if _UNSAFE_PATH.search(folder):
                link = temporary / f"include{len(safe)}"
                link.symlink_to(folder)
                folder = str(link)
            safe += ["-isystem" if is_system else "-I", folder]
    return safe, folders
