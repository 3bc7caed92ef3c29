"""Runs Triton in a process of its own, under any interpreter that has it."""

import functools
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.support import scratch
from ptxscope.support.files import read_bytes
from ptxscope.toolchain import cache, dependencies, tools

_CHILD = Path(__file__).with_name("triton_child.py")
_LOADING = _CHILD.with_name("triton_loading.py")
_FIND = (
    "import importlib.util, re; path = importlib.util.find_spec('triton').origin; "
    "print(re.search('__version__ = .([^\\s]+).', open(path).read())[1], path)"
)
# These would give something other than the compiled kernel with its source lines.
_SETTINGS = {"TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "0"}
_SETTINGS["TRITON_DUMP_PTXAS_LOG"] = "1"  # or its warnings are lost


class DescriptorLayout(msgspec.Struct, frozen=True):
    """A `TensorDescriptor` argument."""

    parts: list[tuple[str, str]]  # the type and name of each parameter that it became
    box: list[int]  # of its tensor map; empty on a GPU with no TMA
    swizzle_bytes: int


class TritonKernel(msgspec.Struct, frozen=True):
    """One specialisation of a kernel."""

    ptx: str
    cubin: bytes
    names: list[str]
    types: list[str | None]  # Triton's spelling; None where the value is compiled in
    threads: int
    shared_bytes: int
    cluster: tuple[int, int, int]  # the blocks that run one program
    scratch_bytes: int = 0  # for each block
    descriptors: dict[int, DescriptorLayout] = {}  # by their places in `names`
    ptxas_log: str = ""  # where this Triton can show it

    @property
    def parameters(self) -> list[tuple[str, str]]:
        """The type and name of each that the compiled kernel takes, but for the hidden ones."""
        found = []
        for index, (kind, name) in enumerate(zip(self.types, self.names, strict=True)):
            if index in self.descriptors:
                found += self.descriptors[index].parts
            elif kind:
                found.append((kind, name))
        return found


class Attempt(msgspec.Struct, frozen=True):
    """One call under one configuration."""

    key: str = ""  # names the autotuner's configuration; empty for the launch's own values
    values: dict[str, int | float] = {}  # those of the tuned parameters that are numbers
    variant: int | None = None
    general: int | None = None  # the variant in which the integers that are 1 are not compiled in
    error: str | None = None
    is_passed_over: bool = False  # the autotuner would go on without it


class Attempted(msgspec.Struct, frozen=True):
    attempts: list[list[Attempt]]  # for each call
    line: int = 0  # where the definition starts
    has_unevaluated: bool = False  # a heuristic or a pruning rule failed on our stand-ins
    unrestored: list[str] = []  # the parameters that keep what an autotuner's trials leave


class CompiledFile(msgspec.Struct, frozen=True):
    version: str
    variants: list[TritonKernel]
    kernels: dict[str, Attempted]
    dependencies: dependencies.Dependencies


def interpreter(chosen: str | None) -> str:
    name = chosen or os.environ.get("PTXSCOPE_TRITON_PYTHON") or sys.executable
    if not (path := shutil.which(name)):
        raise PtxscopeError(f"{name}: no Python there; give --triton-python an interpreter")
    return os.path.abspath(path)


@functools.cache
def installation(python: str) -> str:
    """The version and path of that interpreter's Triton; empty if it has none."""
    return tools.run([python, "-c", _FIND], Path(python).parent).stdout.strip()


def compile_file(
    path: Path,
    calls: dict[str, list[dict[str, Any]]],
    lines: dict[str, int],
    capability: int,
    python: str,
    use_cache: bool,
    stand_in: tuple[str, str] | None,
) -> CompiledFile:
    """`calls` has each kernel's, and `lines` the place of each that is defined once."""
    if not installation(python):
        raise PtxscopeError(
            f"{path}: Triton is not installed for {python}; run `pip install triton`, "
            "or name another interpreter with --triton-python"
        )
    real = os.path.realpath(path)
    request = json.dumps(
        {
            "path": real,
            "lines": lines,
            "calls": calls,
            "capability": capability,
            "stand_in": stand_in,
        }
    )
    settings = sorted(
        item
        for item in os.environ.items()
        if item[0].startswith(("TRITON_", "PTXAS_", "PYTHONPATH", "DISABLE_"))
    )
    scripts = [each.read_bytes() for each in (_CHILD, _LOADING)]
    key = cache.digest(request, read_bytes(path), installation(python), *scripts, settings)
    if use_cache and (entry := cache.load(key, CompiledFile)) and entry.dependencies.current():
        return entry
    started = time.time_ns()
    with scratch.folder() as temporary:
        reply = _ask(python, request, temporary)
        if "error" in reply:
            raise PtxscopeError(
                f"{path}: Triton cannot compile {', '.join(calls)} for sm_{capability}:\n"
                f"{reply['error']}"
            )
        entry = _entry(reply, real, temporary)
    # A failure may come of a module that is missing, which no dependency records.
    attempts = (each for own in entry.kernels.values() for call in own.attempts for each in call)
    is_kept = use_cache and all(each.is_passed_over or not each.error for each in attempts)
    if is_kept and not dependencies.changed_since(entry.dependencies.contents, started):
        cache.store(key, entry)
    return entry


def _ask(python: str, request: str, temporary: Path) -> dict[str, Any]:
    question, answer = temporary / "request.json", temporary / "reply.json"
    question.write_text(request)
    env = _SETTINGS | {"TRITON_CACHE_DIR": str(temporary), "TMPDIR": str(temporary)}
    done = tools.run([python, "-B", _CHILD, question, answer], env=env)
    if done.returncode or not answer.exists():
        return {"error": done.stderr[-2000:].strip() or f"it ended with status {done.returncode}"}
    return json.loads(answer.read_text())


def _entry(reply: dict[str, Any], path: str, temporary: Path) -> CompiledFile:
    variants = [
        msgspec.convert(
            fields | {"cubin": (temporary / f"{number}.cubin").read_bytes()},
            TritonKernel,
            str_keys=True,
        )
        for number, fields in enumerate(reply["variants"])
    ]
    files = [
        path,
        *sorted({os.path.realpath(f) for f in reply["files"] if f.endswith(".py")} - {path}),
    ]
    recorded = dependencies.record(files, [os.path.dirname(path)], [])
    kernels = msgspec.convert(reply["kernels"], dict[str, Attempted])
    return CompiledFile(reply["version"], variants, kernels, recorded)
