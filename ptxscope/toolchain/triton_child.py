"""Compiles one Triton kernel with no GPU: `python triton_child.py REQUEST.json REPLY.json`.

It may run under another interpreter, so it imports nothing of ptxscope's. Triton's own JIT is
asked to warm the kernel up for a made-up device, so that every specialisation is the JIT's.
"""

from __future__ import annotations

import ast
import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import sys
import types
from typing import Any


class Tensor:
    """What the JIT asks of a pointer argument. Real allocations are aligned, as 0 is."""

    def __init__(self, dtype: str) -> None:
        self.dtype = f"torch.{dtype}"

    def data_ptr(self) -> int:
        return 0


class Driver:
    def __init__(self, target: Any) -> None:
        self.target = target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return self.target


class Absent(types.ModuleType):
    """PyTorch, where it is not installed: it can be imported and named, but not used."""

    __path__: list[str] = []  # noqa: RUF012

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("__"):
            raise AttributeError(name)
        return Absent(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ImportError(f"{self.__name__} needs PyTorch, which is not installed")

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (object,)


class AbsentTorch(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        return importlib.machinery.ModuleSpec(name, self) if name.split(".")[0] == "torch" else None

    def create_module(self, spec: Any) -> Absent:
        return Absent(spec.name)

    def exec_module(self, module: Any) -> None:
        pass


def load(path: str, failures: list[str]) -> types.ModuleType:
    """Runs the file a statement at a time, so that host code that needs a GPU does no harm."""
    folder, package = os.path.dirname(path), ""
    sys.path.insert(0, folder)
    while os.path.exists(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, name = os.path.split(folder)
        package = f"{name}.{package}".rstrip(".")
    sys.path.insert(1, folder)
    module = sys.modules["ptxscope_input"] = types.ModuleType("ptxscope_input")
    module.__file__, module.__package__ = path, package
    with open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    futures = [s for s in tree.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"]
    finder = AbsentTorch()
    sys.meta_path.append(finder)  # last, so that a real PyTorch wins
    for statement in tree.body:
        try:
            code = compile(ast.Module([*futures, statement], []), path, "exec", dont_inherit=True)
            exec(code, vars(module))
        except (Exception, SystemExit) as error:
            failures.append(f"line {statement.lineno}: {type(error).__name__}: {error}")
            # A kernel must not quietly use a value that this statement meant to replace.
            for node in [] if hasattr(statement, "name") else ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    vars(module).pop(node.id, None)
    sys.meta_path.remove(finder)
    for name in [name for name, each in sys.modules.items() if isinstance(each, Absent)]:
        del sys.modules[name]
    return module


def import_from_copy(repository: str, copy: str) -> None:
    """An old revision's kernel must find that revision's modules, not today's."""
    for index, entry in enumerate(list(sys.path)):
        relative = os.path.relpath(os.path.realpath(entry), repository)
        if not relative.startswith("..") and os.path.isdir(os.path.join(copy, relative)):
            sys.path[index] = os.path.join(copy, relative)
            sys.path.append(entry)  # for what git does not hold


def argument(given: dict[str, Any], language: Any) -> Any:
    if "pointer" in given:
        return Tensor(given["pointer"])
    return getattr(language, given["tl"]) if "tl" in given else given["value"]


def describe(function: Any, compiled: Any, cubin_path: str) -> dict[str, Any]:
    def position(key: Any) -> Any:  # releases key these by name, by index or by path
        if isinstance(key, str):
            return function.arg_names.index(key)
        return key[0] if isinstance(key, tuple) else key

    constants = {position(key) for key in compiled.src.constants}
    kinds = {position(key): kind for key, kind in compiled.src.signature.items()}
    with open(cubin_path, "wb") as file:
        file.write(compiled.asm["cubin"])
    metadata = compiled.metadata
    return {
        "ptx": compiled.asm["ptx"],
        "names": function.arg_names,
        "types": [None if n in constants else kinds[n] for n in range(len(function.arg_names))],
        "threads": 32 * metadata.num_warps,
        "shared_bytes": metadata.shared,
        "needs_scratch": bool(getattr(metadata, "global_scratch_size", 0)),
    }


def build(request: dict[str, Any], folder: str, failures: list[str]) -> dict[str, Any]:
    import triton
    from triton.backends.compiler import GPUTarget

    triton.runtime.driver.set_active(Driver(GPUTarget("cuda", request["capability"], 32)))
    # The launch file fixes what these would choose at run time.
    triton.autotune = triton.heuristics = lambda *args, **kwargs: lambda function: function
    # Hashing Triton's own 400 MB takes a second, to key a cache that is thrown away.
    for name in ("triton.runtime.cache", "triton.compiler.compiler"):
        vars(sys.modules[name])["triton_key"] = lambda: "ptxscope"
    if request.get("stand_in"):
        import_from_copy(*request["stand_in"])
    before = set(sys.modules)
    module = load(request["path"], failures)
    imported = [getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - before]
    function: Any = vars(module).get(request["kernel"])
    while not isinstance(function, triton.JITFunction) and hasattr(function, "fn"):
        function = function.fn
    if not isinstance(function, triton.JITFunction):
        raise ValueError(f"`{request['kernel']}` is not a @triton.jit function")
    distinct: list[Any] = []
    chosen = []
    for call in request["calls"]:
        values = [argument(each, triton.language) for each in call["args"]]
        compiled = function.run(*values, grid=(1,), warmup=True, **call["options"])
        if not any(each is compiled for each in distinct):
            distinct.append(compiled)
        chosen.append([each is compiled for each in distinct].index(True))
    return {
        "version": triton.__version__,
        "variants": [
            describe(function, each, f"{folder}/{n}.cubin") for n, each in enumerate(distinct)
        ],
        "chosen": chosen,
        "files": [path for path in imported if isinstance(path, str)],
    }


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    del sys.path[0]  # this folder, whose modules must not shadow the user's
    failures: list[str] = []
    try:
        reply = build(request, os.path.dirname(sys.argv[2]), failures)
    except Exception as error:
        causes: list[str] = []
        cause: BaseException | None = error
        while cause and len(causes) < 5:
            causes.append(f"{type(cause).__name__}: {cause}".strip())
            cause = cause.__cause__
        notes = [f"while loading the file, {each}" for each in failures[:3]]
        reply = {"error": "\n".join(causes + notes)}
    with open(sys.argv[2], "w", encoding="utf-8") as file:
        json.dump(reply, file)
    os._exit(0)  # tearing Triton down takes longer than compiling a small kernel


if __name__ == "__main__":
    main()
