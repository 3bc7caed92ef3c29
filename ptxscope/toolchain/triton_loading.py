"""Runs a user's Triton file with no GPU, for triton_child.py. It imports nothing of ptxscope's."""

from __future__ import annotations

import ast
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any


class Absent(types.ModuleType):
    """PyTorch, where it is not installed: it can be imported and named, but not used."""

    __path__: list[str] = []  # noqa: RUF012

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, found := Absent(f"{self.__name__}.{name}"))
        return found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ImportError(f"{self.__name__} needs PyTorch, which is not installed")

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (object,)


class TorchFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives a PyTorch that says it has the GPU which is compiled for: the real one, if any."""

    def __init__(self, capability: int) -> None:
        self.capability = divmod(capability, 10)
        self.real = importlib.util.find_spec("torch")

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if not self.real:
            is_torch = name.split(".")[0] == "torch"
            return importlib.machinery.ModuleSpec(name, self) if is_torch else None
        if name != "torch":
            return None
        loader: Any = self.real.loader

        def exec_module(module: Any) -> None:
            type(loader).exec_module(loader, module)
            self._show_gpu(module.cuda)

        loader.exec_module = exec_module
        return self.real

    def create_module(self, spec: Any) -> Absent:
        return Absent(spec.name)

    def exec_module(self, module: Any) -> None:
        if module.__name__ == "torch":
            self._show_gpu(module.cuda)
            module.version.hip = None
        elif module.__name__ == "torch.cuda":
            self._show_gpu(module)

    def _show_gpu(self, cuda: Any) -> None:
        major, minor = self.capability
        answers = {
            "is_available": True,
            "device_count": 1,
            "current_device": 0,
            "get_device_capability": self.capability,
            "get_device_properties": types.SimpleNamespace(major=major, minor=minor),
        }
        for name, answer in answers.items():
            setattr(cuda, name, _answering(getattr(cuda, name), answer))


def _answering(original: Callable[..., Any], answer: object) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        # PyTorch itself must go on seeing no GPU, or it would try to start one.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return original(*args, **kwargs) if caller.split(".")[0] == "torch" else answer

    return function


class File:
    """Runs a statement at a time, so that host code that needs a GPU does no harm."""

    def __init__(self, path: str) -> None:
        folder, package = os.path.dirname(path), ""
        sys.path.insert(0, folder)
        while os.path.exists(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
            folder, name = os.path.split(folder)
            package = f"{name}.{package}".rstrip(".")
        sys.path.insert(1, folder)
        module = sys.modules["ptxscope_input"] = types.ModuleType("ptxscope_input")
        module.__file__, module.__package__ = path, package
        self.path, self.names = path, vars(module)
        self.failures: list[str] = []
        self.reached: set[ast.stmt] = set()
        with open(path, "rb") as file:
            self.tree = ast.parse(file.read(), path)
        self.futures = [
            each
            for each in self.tree.body
            if isinstance(each, ast.ImportFrom) and each.module == "__future__"
        ]

    def load(self, capability: int, kernel_lines: dict[str, int]) -> None:
        """`kernel_lines` has those that are defined once, which are wanted whatever guards them."""
        finder = TorchFinder(capability)
        sys.meta_path.insert(0, finder)
        self._run(self.tree.body)
        for node in ast.walk(self.tree):
            if not isinstance(node, ast.FunctionDef) or self.names.get(node.name) is not None:
                continue
            if node.lineno == kernel_lines.get(node.name) and node not in self.reached:
                self._run([node])
        sys.meta_path.remove(finder)
        for name in [name for name, each in sys.modules.items() if isinstance(each, Absent)]:
            del sys.modules[name]

    def _run(self, statements: list[Any]) -> None:
        for statement in statements:
            self.reached.add(statement)
            try:
                if isinstance(statement, ast.If):
                    test = compile(ast.Expression(statement.test), self.path, "eval")
                    self._run(statement.body if eval(test, self.names) else statement.orelse)
                else:
                    whole = ast.Module([*self.futures, statement], [])
                    exec(compile(whole, self.path, "exec", dont_inherit=True), self.names)
            except (Exception, SystemExit) as error:
                self.failures.append(f"line {statement.lineno}: {type(error).__name__}: {error}")
                self._forget(statement)

    def _forget(self, node: ast.AST) -> None:
        """A kernel must not quietly use a value that a failed statement meant to replace."""
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            self.names.pop(node.id, None)
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            for child in ast.iter_child_nodes(node):
                self._forget(child)


def import_from_copy(repository: str, copy: str) -> None:
    """An old revision's kernel must find that revision's modules, not today's."""
    for index, entry in enumerate(list(sys.path)):
        relative = os.path.relpath(os.path.realpath(entry), repository)
        if not relative.startswith("..") and os.path.isdir(os.path.join(copy, relative)):
            sys.path[index] = os.path.join(copy, relative)
            sys.path.append(entry)  # for what git does not hold
