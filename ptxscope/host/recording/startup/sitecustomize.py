"""Python runs this as it starts. It seeds generators as they are imported, and under a revision it
takes the repository's modules from that revision's copy, however the project is installed.
"""

import atexit
import importlib.util
import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_REPOSITORY = os.environ.get("PTXSCOPE_REPOSITORY", "")
_COPY = os.environ.get("PTXSCOPE_COPY", "")


def _in_copy(path: str) -> "str | None":
    real = os.path.realpath(path) + os.sep
    if not _REPOSITORY or not real.startswith(_REPOSITORY + os.sep):
        return None
    copy = _COPY + real[len(_REPOSITORY) : -1]
    return copy if os.path.exists(copy) else None


class _Seeding:
    """A loader that seeds its module once that has run."""

    def __init__(self, loader: "Any") -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        seeds.seed(module.__name__)


class _Finder:
    def __init__(self) -> None:
        self.sought: set[str] = set()  # another finder may ask all the others too

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name in self.sought or not (_REPOSITORY or name in seeds.SEEDERS):
            return None
        self.sought.add(name)
        try:
            others = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            found = (each.find_spec(name, path, target) for each in others)
            spec: Any = next(filter(None, found), None)
        finally:
            self.sought.discard(name)
        if spec is None:  # a module that only the revision has
            folders = filter(None, map(_in_copy, sys.path if path is None else path))
            return PathFinder.find_spec(name, list(folders))
        if spec.has_location and (copy := _in_copy(spec.origin or "")):
            return importlib.util.spec_from_file_location(name, copy)
        if name in seeds.SEEDERS and spec.has_location:
            spec.loader = _Seeding(spec.loader)
        return spec


def _log_imports(log: str, script: str) -> None:
    """So that ptxscope can tell whose code really ran."""
    modules = (each for each in list(sys.modules.values()) if type(each) is type(sys))
    files = {script, *(vars(each).get("__file__") for each in modules)}
    real = (os.path.realpath(each) for each in files if isinstance(each, str))
    own = (each for each in real if each.startswith((_REPOSITORY + os.sep, _COPY + os.sep)))
    with open(log, "ab") as stream:
        stream.write(b"".join(os.fsencode(each) + b"\0" for each in own))


def _run_next_sitecustomize() -> None:
    later = [each for each in sys.path if os.path.abspath(each) != _HERE]
    spec: Any = PathFinder.find_spec("sitecustomize", later)
    if spec:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if not __package__:
    seeds: "Any" = importlib.import_module("ptxscope_seeds")
    seeds.seed_all()
    # Importing the next one drops this module, whose globals must outlive that.
    sys.modules["ptxscope_startup"] = sys.modules["sitecustomize"]
    if _REPOSITORY:
        _script = os.path.abspath(sys.argv[0]) if getattr(sys, "argv", None) else ""
        atexit.register(_log_imports, os.environ["PTXSCOPE_IMPORTS"], _script)
    sys.meta_path.insert(0, _Finder())
    _run_next_sitecustomize()
