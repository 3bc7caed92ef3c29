"""Keeps compiled kernels in ptxscope's cache, and out of Triton's.

Triton's key leaves out what a kernel reads from another module, such as `config.SLOPE`, so two
versions of a project would share one kernel. Ours adds the IR that Triton makes of the source.
"""

import base64
import contextlib
import functools
import hashlib
import importlib
import os
import sys
import threading
from pathlib import Path
from typing import Any

import triton
from triton.runtime.cache import FileCacheManager

from .connection import COMPILED_FOLDER, ask


class _Recalled(BaseException):
    """Ends a compile whose result is now in the command's own folder."""


class _Files(FileCacheManager):  # type: ignore[misc]
    """The compiled files of one kernel. They last as long as the command."""

    def __init__(self, key: str) -> None:
        self.key, self.cache_dir = key, os.path.join(COMPILED_FOLDER, key)
        self.lock_path = os.path.join(self.cache_dir, "lock")
        self.lasting_key = ""  # known once the IR is made
        os.makedirs(self.cache_dir, exist_ok=True)
        _compiling.files = self

    def recall(self, ir: str) -> None:
        self.lasting_key = hashlib.sha256(f"{self.key}{ir}".encode()).hexdigest()
        kept = ask({"type": "Recall", "key": self.lasting_key})
        if kept["files"]:
            paths = {n: self.put(base64.b64decode(text), n) for n, text in kept["files"].items()}
            super().put_group(kept["group"], paths)
            raise _Recalled

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        if self.lasting_key:
            files = {n: base64.b64encode(Path(p).read_bytes()).decode() for n, p in group.items()}
            compiled = {"group": filename, "files": files}
            ask({"type": "Keep", "key": self.lasting_key, "compiled": compiled})
        return super().put_group(filename, group)


_compiling = threading.local()


def _hash_triton_once() -> None:
    """Caches Triton's digest of itself, by its files' sizes and dates.

    Otherwise each process would read its 400 MB.
    """
    names = "triton.runtime.cache", "triton.compiler.compiler"  # where releases define it
    holders: Any = [sys.modules[name] for name in names if hasattr(sys.modules[name], "triton_key")]
    plain_key = holders[0].triton_key

    @functools.cache
    def triton_key() -> str:
        found = []
        for folder, children, files in os.walk(os.path.dirname(triton.__file__), followlinks=True):
            children[:] = sorted(set(children) - {"__pycache__", "include"})
            for path in (os.path.join(folder, name) for name in sorted(files)):
                with contextlib.suppress(FileNotFoundError):
                    found.append((path, (state := os.stat(path)).st_size, state.st_mtime_ns))
        key = hashlib.sha256(ascii(found).encode()).hexdigest()
        if not (digest := ask({"type": "Recall", "key": key})["group"]):
            ask({"type": "Keep", "key": key, "compiled": {"group": (digest := plain_key())}})
        return str(digest)

    for each in holders:
        each.triton_key = triton_key


def install() -> None:
    compiler: Any = importlib.import_module("triton.compiler.compiler")
    plain_compile = compiler.compile
    _hash_triton_once()

    def compile_or_recall(src: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(src, compiler.ASTSource):
            return plain_compile(src, *args, **kwargs)
        make_ir = src.make_ir

        def make_ir_and_recall(*given: Any) -> Any:
            files, module = _compiling.files, make_ir(*given)
            files.recall(str(module))
            return module

        src.make_ir = make_ir_and_recall
        try:
            return plain_compile(src, *args, **kwargs)
        except _Recalled:
            pass
        finally:
            del src.make_ir
        return plain_compile(src, *args, **kwargs)

    compiler.get_cache_manager = _Files
    triton.compile = triton.compiler.compile = compiler.compile = compile_or_recall
