"""Runs Triton in a process of its own, under any interpreter that has it."""

import functools
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec

from ptxscope.errors import PtxscopeError
from ptxscope.support.files import read_bytes
from ptxscope.toolchain import cache, dependencies, tools

_CHILD = Path(__file__).with_name("triton_child.py")
_FIND = (
    "import importlib.util, re; path = importlib.util.find_spec('triton').origin; "
    "print(re.search('__version__ = .([^\\s]+).', open(path).read())[1], path)"
)
# These would give something other than the compiled kernel with its source lines.
_SETTINGS = {"TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "0"}


class Variant(msgspec.Struct, frozen=True):
    """One specialisation of a kernel."""

    ptx: str
    cubin: bytes
    names: list[str]
    types: list[str | None]  # Triton's spelling; None where the value is compiled in
    threads: int
    shared_bytes: int
    needs_scratch: bool


class Compiled(msgspec.Struct, frozen=True):
    version: str
    variants: list[Variant]
    chosen: list[int]  # the variant for each call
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


def compile_kernel(
    path: Path,
    kernel: str,
    calls: list[dict[str, Any]],
    capability: int,
    python: str,
    use_cache: bool,
    stand_in: tuple[str, str] | None,
) -> Compiled:
    if not installation(python):
        raise PtxscopeError(
            f"{path}: Triton is not installed for {python}; run `pip install triton`, "
            "or name another interpreter with --triton-python"
        )
    real = os.path.realpath(path)
    request = json.dumps(
        {
            "path": real,
            "kernel": kernel,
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
    key = cache.digest(
        request, read_bytes(path), installation(python), _CHILD.read_bytes(), settings
    )
    if use_cache and (entry := cache.load(key, Compiled)) and entry.dependencies.current():
        return entry
    started = time.time_ns()
    with tempfile.TemporaryDirectory(prefix="ptxscope-") as scratch:
        reply = _ask(python, request, Path(scratch))
        if "error" in reply:
            raise PtxscopeError(
                f"{path}: Triton cannot compile {kernel} for sm_{capability}:\n{reply['error']}"
            )
        entry = _entry(reply, real, Path(scratch))
    if use_cache and not dependencies.changed_since(entry.dependencies.contents, started):
        cache.store(key, entry)
    return entry


def _ask(python: str, request: str, scratch: Path) -> dict[str, Any]:
    question, answer = scratch / "request.json", scratch / "reply.json"
    question.write_text(request)
    env = _SETTINGS | {"TRITON_CACHE_DIR": str(scratch), "TMPDIR": str(scratch)}
    done = tools.run([python, "-B", _CHILD, question, answer], env=env)
    if done.returncode or not answer.exists():
        return {"error": done.stderr[-2000:].strip() or f"it ended with status {done.returncode}"}
    return json.loads(answer.read_text())


def _entry(reply: dict[str, Any], path: str, scratch: Path) -> Compiled:
    variants = [
        Variant(cubin=(scratch / f"{number}.cubin").read_bytes(), **fields)
        for number, fields in enumerate(reply["variants"])
    ]
    files = [
        path,
        *sorted({os.path.realpath(f) for f in reply["files"] if f.endswith(".py")} - {path}),
    ]
    recorded = dependencies.record(files, [os.path.dirname(path)], [])
    return Compiled(reply["version"], variants, reply["chosen"], recorded)
