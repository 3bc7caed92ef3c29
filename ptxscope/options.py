"""The options that `inspect`, `diff` and `sweep` take, in Python and on the command line."""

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
_COMMA_LISTS = ("arch", "show", "gpu")
_LISTS = (*_COMMA_LISTS, "kernel", "include", "define", "flags")
_POSITIVE = (
    "block",
    "jobs",
    "timeout",
    "margin",
    "max_time",
    "max_steps",
    "max_memory",
    "run_timeout",
    "run_steps",
    "run_memory",
    "max_recorded",
)


@dataclass(frozen=True, kw_only=True)
class Options:
    arch: Sequence[str] = ()
    kernel: Sequence[str] = ()  # globs
    launch: Path | None = None
    block: int | None = None
    static: bool = False
    show: Sequence[str] = ()
    detail: bool = False  # every listing and a flame graph, for each kernel that changed
    device: str | None = None
    # Compiling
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
    jobs: int | None = None
    # Running
    gpu: Sequence[str] = ()
    cpu: bool = False
    guess: bool = True  # a launch, for a changed kernel that has none
    search: int = 100  # further inputs to try, where the listed ones agree
    timing: bool = True
    max_steps: float = 4e9
    max_memory: int = 2048  # megabytes
    save_witness: Path | None = None
    seed: int = 0
    timeout: float = 60.0
    l2: str = "cold"
    margin: float = 1.0
    max_time: float = 20.0
    joint: bool = False  # all the timings share one 1% chance of a false verdict, as in a gate
    progress: Progress | None = None
    # A program's own launches, which are far larger than a launch file's `check` shapes
    run: str | None = None  # the command that makes them
    run_timeout: float | None = None  # seconds
    run_steps: float = 1e12
    run_memory: int | None = None  # megabytes; None is half of this machine's
    max_recorded: int = 1024  # megabytes of their inputs, for each side

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Options":
        """Takes a string or a list wherever a list is meant; None means the default."""
        known = [field.name for field in fields(cls)]
        values = {name: value for name, value in given.items() if value is not None}
        for name, value in values.items():
            if name not in known:
                raise PtxscopeError(f"unknown option `{name}`; {suggestion(name, known)}")
            if name in ("old_flags", "new_flags") and not isinstance(value, str):
                values[name] = shlex.join(value)
            if name in _LISTS:
                items = [value] if isinstance(value, str | int | os.PathLike) else value
                words = [str(item) for item in items]
                if name in _COMMA_LISTS:
                    words = ",".join(words).replace(",", " ").split()
                values[name] = tuple(words)
        for name in values.keys() & {"launch", "save_witness", "compile_commands"}:
            values[name] = Path(values[name])
        for name, twin in (("max_steps", "run_steps"), ("max_memory", "run_memory")):
            if name in values:
                values.setdefault(twin, values[name])
        return cls(**values)

    def __post_init__(self) -> None:
        for name in _POSITIVE:
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise PtxscopeError(
                    f"--{name.replace('_', '-')} is {value}; give a positive number"
                )
        if self.run is not None and not self.run.strip():
            raise PtxscopeError('--run is empty; give a command, as in --run "pytest tests"')
        for name in ("seed", "search"):
            if (value := getattr(self, name)) < 0:
                raise PtxscopeError(f"--{name} is {value}; give 0 or more")
        for name, given, choices in (
            ("l2", [self.l2], ("cold", "warm")),
            ("show", self.show, ("ptx", "sass")),
        ):
            if wrong := [word for word in given if word not in choices]:
                raise PtxscopeError(f"--{name} is {wrong[0]!r}; use {' or '.join(choices)}")

    @property
    def workers(self) -> int:
        if self.jobs:
            return self.jobs
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2
