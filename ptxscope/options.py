"""The options that `inspect`, `diff` and `sweep` take, in Python and on the command line.

Users give them flat, as keywords or flags. Inside they are grouped by concern, so that a module
takes only the group that it needs. A field's name is its keyword.
"""

import math
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.support.words import suggestion

Progress = Callable[[int, int, str], None]  # done, total, and what is under way


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """Where each side's source comes from, and how it is compiled."""

    include: Sequence[str] = ()
    define: Sequence[str] = ()
    flags: Sequence[str] = ()
    compile_commands: Path | None = None
    against: str | None = None  # a git revision that the old side comes from
    old_nvcc: str | None = None
    new_nvcc: str | None = None
    old_flags: str = ""
    new_flags: str = ""
    triton_python: str | None = None
    cache: bool = True


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where kernels are run, on which inputs, and within what limits."""

    gpu: Sequence[str] = ()
    cpu: bool = False
    device: str | None = None  # the GPU that the CPU stands in for
    guess: bool = True  # a launch, for a changed kernel that has none
    search: int = 120  # further inputs to try, where the listed ones agree
    seed: int = 0
    max_steps: float = 4e9
    max_memory: int = 2048  # megabytes
    timeout: float = 60.0  # seconds, on a GPU
    save_witness: Path | None = None

    def __post_init__(self) -> None:
        _require_positive(self, "timeout", "max_steps", "max_memory")
        for name in ("seed", "search"):
            if (value := getattr(self, name)) < 0:
                raise PtxscopeError(f"--{name} is {value}; give 0 or more")
        if self.save_witness and not _may_hold_witness(self.save_witness):
            raise PtxscopeError(
                f"{self.save_witness}: --save-witness would overwrite this, which is no earlier "
                "witness; name another file"
            )


def _may_hold_witness(path: Path) -> bool:
    import zipfile

    if not os.path.isfile(path) or not os.path.getsize(path):
        return not os.path.isdir(path)
    try:
        with zipfile.ZipFile(path) as archive:
            return "seed.npy" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


@dataclass(frozen=True, kw_only=True)
class SpeedOptions:
    """How speed is measured or estimated."""

    timing: bool = True
    l2: str = "cold"
    margin: float = 1.0  # percent
    max_time: float = 20.0  # seconds
    joint: bool = False  # all the timings share one 1% chance of a false verdict, as in a gate
    time_identical: bool = False  # also time the same code under the same launch, as a control
    estimate: bool = True
    profiles: Sequence[Path] = ()  # Nsight Compute's exports: none, or the old and the new

    def __post_init__(self) -> None:
        _require_positive(self, "margin", "max_time")
        _require_among("l2", [self.l2], ("cold", "warm"))
        if len(self.profiles) not in (0, 2):
            given = ",".join(map(str, self.profiles))
            raise PtxscopeError(f"--profiles {given}: give two files, as in OLD.csv,NEW.csv")


@dataclass(frozen=True, kw_only=True)
class ProgramOptions:
    """How a program is run. Its launches are far larger than a launch file's `check` shapes."""

    run: str | None = None  # the command that makes them
    bench: str | None = None  # one whose launches are at real sizes, and are not emulated whole
    run_timeout: float | None = None  # seconds
    run_steps: float = 1e12
    run_memory: int | None = None  # megabytes; None is half of this machine's
    max_recorded: int = 1024  # megabytes of their inputs, for each side

    def __post_init__(self) -> None:
        _require_positive(self, "run_timeout", "run_steps", "run_memory", "max_recorded")
        if self.run is not None and not self.run.strip():
            raise PtxscopeError('--run is empty; give a command, as in --run "pytest tests"')
        if self.bench is not None and not self.bench.strip():
            raise PtxscopeError('--bench is empty; give a command, as in --bench "python bench.py"')


def _require_positive(group: object, *names: str) -> None:
    for name in names:
        if (value := getattr(group, name)) is not None and not 0 < value < math.inf:
            raise PtxscopeError(f"--{name.replace('_', '-')} is {value}; give a positive number")


def _require_among(name: str, given: Sequence[str], choices: Sequence[str]) -> None:
    if wrong := [word for word in given if word not in choices]:
        raise PtxscopeError(f"--{name} is {wrong[0]!r}; use {' or '.join(choices)}")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What to review and to show, and the groups that say how."""

    arch: Sequence[str] = ()
    kernel: Sequence[str] = ()  # globs
    launch: Path | None = None
    block: int | None = None
    static: bool = False
    show: Sequence[str] = ()
    detail: bool = False  # every listing and a flame graph, for each kernel that changed
    jobs: int | None = None
    progress: Progress | None = None
    compiling: CompileOptions = CompileOptions()
    running: RunOptions = RunOptions()
    speed: SpeedOptions = SpeedOptions()
    program: ProgramOptions = ProgramOptions()

    def __post_init__(self) -> None:
        _require_positive(self, "block", "jobs")
        _require_among("show", self.show, ("ptx", "sass"))

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Options":
        """Makes options from a user's keywords. None means the default."""
        values = {name: _typed(name, value) for name, value in given.items() if value is not None}
        for name, twin in (("max_steps", "run_steps"), ("max_memory", "run_memory")):
            if name in values:
                values.setdefault(twin, values[name])
        return cls().replace(**values)

    def keywords(self) -> dict[str, Any]:
        """Every option by its keyword, whichever group holds it."""
        found = dict(vars(self))
        for group in _GROUPS:
            found |= vars(found.pop(group))
        return found

    def replace(self, **changes: Any) -> "Options":
        """A copy with other values for some keywords."""
        values = self.keywords()
        for name in (name for name in changes if name not in values):
            raise PtxscopeError(f"unknown option `{name}`; {suggestion(name, values)}")
        values |= changes
        for group, kind in _GROUPS.items():
            values[group] = kind(**{each.name: values.pop(each.name) for each in fields(kind)})
        return Options(**values)

    @property
    def device(self) -> str | None:
        return self.running.device

    @property
    def workers(self) -> int:
        if self.jobs:
            return self.jobs
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2


_GROUPS: dict[str, Any] = {
    "compiling": CompileOptions,
    "running": RunOptions,
    "speed": SpeedOptions,
    "program": ProgramOptions,
}


def _typed(name: str, value: Any) -> Any:
    """A string or a list will do wherever a list is meant, and a string for a path."""
    match name:
        case "launch" | "save_witness" | "compile_commands":
            return Path(value)
        case "old_flags" | "new_flags" if not isinstance(value, str):
            return shlex.join(value)
        case "kernel" | "include" | "define" | "flags":
            return _words(value)
        case "arch" | "show" | "gpu":
            return tuple(",".join(_words(value)).replace(",", " ").split())
        case "profiles":
            return tuple(map(Path, value.split(",") if isinstance(value, str) else _words(value)))
    return value


def _words(value: Any) -> tuple[str, ...]:
    return tuple(map(str, [value] if isinstance(value, str | int | os.PathLike) else value))
