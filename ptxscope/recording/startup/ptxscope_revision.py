"""Takes the repository's modules from a revision's copy, however the project is installed."""

import atexit
import importlib.util
import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REPOSITORY = os.environ.get("PTXSCOPE_REPOSITORY", "")
_COPY = os.environ.get("PTXSCOPE_COPY", "")


def _in_copy(path: str) -> "str | None":
    real = os.path.realpath(path) + os.sep
    if not real.startswith(_REPOSITORY + os.sep):
        return None
    copy = _COPY + real[len(_REPOSITORY) : -1]
    return copy if os.path.exists(copy) else None


def relocated(name: str, path: "Any", spec: "Any") -> "Any":
    """`spec` is what Python would import by itself."""
    if spec is None:  # a module that only the revision has
        folders = filter(None, map(_in_copy, sys.path if path is None else path))
        return PathFinder.find_spec(name, list(folders))
    if spec.has_location and (copy := _in_copy(spec.origin or "")):
        return importlib.util.spec_from_file_location(name, copy)
    return spec


def log_imports_at_exit() -> None:
    """Logs the repository's imported files, so that ptxscope can tell whose code really ran."""
    script = os.path.abspath(sys.argv[0]) if getattr(sys, "argv", None) else ""
    atexit.register(_log_imports, os.environ["PTXSCOPE_IMPORTS"], script)


def _log_imports(log: str, script: str) -> None:
    modules = (each for each in list(sys.modules.values()) if type(each) is type(sys))
    files = {script, *(vars(each).get("__file__") for each in modules)}
    real = (os.path.realpath(each) for each in files if isinstance(each, str))
    own = (each for each in real if each.startswith((_REPOSITORY + os.sep, _COPY + os.sep)))
    with open(log, "ab") as stream:
        stream.write(b"".join(os.fsencode(each) + b"\0" for each in own))
