"""Finds and runs NVIDIA's tools. The user's own toolkit wins over the wheels."""

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ptxscope.errors import PtxscopeError

REINSTALL = (
    "install the CUDA toolkit, or NVIDIA's wheels with "
    '`pip install "cuda-toolkit[nvcc,cccl]>=13,<14" nvidia-cuda-nvdisasm nvidia-cuda-cuobjdump`'
)

_running: set[int] = set()
_is_stopped = False


@dataclass(frozen=True)
class Tool:
    name: str
    path: Path
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version[:2]))}"


def environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    """This process's environment, with these changes. None removes a variable."""
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def run(
    command: Sequence[str | Path],
    cwd: Path | None = None,
    env: Mapping[str, str | None] | None = None,
    seconds: float | None = None,
    stdin: str | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, with `env` added to this process's environment."""
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment(env or {}),
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="surrogateescape",
            process_group=0,  # so that nvcc's own children can be stopped with it
        )
    except OSError as error:
        raise PtxscopeError(f"{command[0]}: cannot run it ({error.strerror})") from None
    _running.add(process.pid)
    with process:
        try:
            if _is_stopped:
                stop_all()
            output, errors = process.communicate(stdin, seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, errors = "", f"no answer in {seconds:.0f} s"
        except KeyboardInterrupt:
            stop_all()
            raise
        finally:
            _running.discard(process.pid)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def stop_all() -> None:
    """Kills the tools that any thread is waiting for."""
    for group in list(_running):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def stop_for_good() -> None:
    """Kills the running tools, and each that a thread starts from now on."""
    global _is_stopped
    _is_stopped = True
    stop_all()


@contextlib.contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool for work that runs tools. An error drops what has not begun; Ctrl-C, the rest too."""
    pool = ThreadPoolExecutor(count)
    try:
        try:
            yield pool
        except Exception:
            pool.shutdown(cancel_futures=True)
            raise
        pool.shutdown(cancel_futures=True)
    except KeyboardInterrupt:
        pool.shutdown(wait=False, cancel_futures=True)
        (closing := threading.Thread(target=pool.shutdown)).start()
        while closing.is_alive():  # a thread may be about to start its next tool
            stop_all()
            closing.join(0.05)
        raise


def wheel_folders() -> list[Path]:
    folders = (Path(entry, "nvidia", "cu13", "bin") for entry in sys.path if entry)
    return [folder for folder in folders if folder.is_dir()]


def _candidates(name: str) -> list[Path]:
    homes = [os.environ.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
    folders = [Path(home, "bin") for home in homes if home]
    if on_path := shutil.which(name):
        folders.append(Path(on_path).parent)
    paths = (folder / name for folder in [*folders, *wheel_folders(), Path("/usr/local/cuda/bin")])
    return [path for path in dict.fromkeys(paths) if os.access(path, os.X_OK)]


@functools.cache
def tool_at(name: str, path: Path) -> Tool:
    version = re.search(r"\bV(\d+)\.(\d+)\.(\d+)", run([path, "--version"]).stdout)
    if not version:
        raise PtxscopeError(f"{path}: does not answer --version as {name} does; {REINSTALL}")
    return Tool(name, path.absolute(), tuple(map(int, version.groups())))


def find_nvcc(chosen: str | None = None) -> Tool:
    if chosen := chosen or os.environ.get("PTXSCOPE_NVCC"):
        if not (path := shutil.which(chosen)):
            raise PtxscopeError(
                f"{chosen}: no nvcc there; name an nvcc program, or unset PTXSCOPE_NVCC"
            )
        return tool_at("nvcc", Path(path))
    if not (paths := _candidates("nvcc")):
        raise PtxscopeError(f"nvcc was not found; {REINSTALL}")
    return tool_at("nvcc", paths[0])


def find_newest(name: str) -> Tool:
    """Finds a tool's newest release, since an older one rejects newer files."""
    if not (paths := _candidates(name)):
        raise PtxscopeError(f"{name} was not found; {REINSTALL}")
    return max((tool_at(name, path) for path in paths), key=lambda tool: tool.version)


def host_compiler(flags: Sequence[str] = ()) -> str:
    """The path and version of the C++ compiler that nvcc will preprocess with."""
    path = host_compiler_path(flags)
    return f"{path}: {_first_version_line(path)}"


def host_compiler_path(flags: Sequence[str] = ()) -> str:
    added = (os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
    words = "\n".join([*flags, *" ".join(added).split()])
    named = re.findall(r"^(?:-ccbin|--compiler-bindir)[=\n](.+)$", words, re.MULTILINE)
    name = named[-1] if named else os.environ.get("NVCC_CCBIN", "g++")
    path = shutil.which(os.path.join(name, "g++") if os.path.isdir(name) else name)
    if not path:
        raise PtxscopeError(
            f"{name} was not found, and nvcc needs a host C++ compiler; install g++ "
            "(`apt install g++`), or name another with `-- -ccbin PATH`"
        )
    return path


@functools.cache
def _first_version_line(path: str) -> str:
    return run([path, "--version"]).stdout.partition("\n")[0]


@functools.cache
def architectures(nvcc: Tool) -> tuple[str, ...]:
    listed = run([nvcc.path, "--list-gpu-code"]).stdout.split()
    return tuple(sorted(listed, key=lambda arch: (len(arch), arch)))
