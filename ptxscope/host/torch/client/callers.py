"""Whose code is calling: a library's, or which line or test of the user's."""

import functools
import json
import os
import sys
import traceback
from types import FrameType

_LIBRARIES = ("torch", "triton", __name__.partition(".")[0], "runpy", "threading")
_LINES = os.environ.get("PTXSCOPE_LINES", "")


def _package_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _place(frame: FrameType, line: int) -> str:
    return f"{_shown(frame.f_code.co_filename, os.getcwd())}:{line}"


@functools.lru_cache(256)
def _shown(path: str, folder: str) -> str:
    return os.path.normpath(os.path.join(folder, path)).removeprefix(folder + os.sep)


def current_test() -> str:
    """Returns the running test's name in pytest or unittest, or an empty string."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return test.rpartition(" ")[0]  # without its phase
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "run" and frame.f_globals.get("__name__") == "unittest.case":
            return frame.f_locals["self"].id()
    return ""


def _is_the_users(frame: FrameType) -> bool:
    """Whether a frame is the user's.

    A project's own kind of autotuner only passes a launch on, so it is not.
    """
    if _package_of(frame) in _LIBRARIES:
        return False
    if frame.f_code.co_varnames[:1] != ("self",):
        return True
    bases = type(frame.f_locals.get("self")).__mro__
    return not any(each.__name__ == "KernelInterface" for each in bases)


def log_lines(kernel: str) -> None:
    """Logs the lines through which a kernel is launched, for a review of the edits to them."""
    if _LINES:
        stack = traceback.walk_stack(sys._getframe())
        _log(kernel, tuple((frame.f_code.co_filename, line) for frame, line in stack))


@functools.lru_cache(4096)
def _log(kernel: str, stack: "tuple[tuple[str, int], ...]") -> None:
    lines = [(os.path.realpath(path), line) for path, line in stack if "-packages" not in path]
    with open(_LINES, "a") as log:
        log.write(json.dumps([kernel, lines]) + "\n")


def describe() -> str:
    """The line that made the call, with the test or the script's line behind it."""
    stack = traceback.walk_stack(sys._getframe())
    own = (each for each in stack if _is_the_users(each[0]))
    line = next((_place(*each) for each in own), "")
    if test := current_test():
        return f"{test} at {line}"
    script = next((each for each in own if _package_of(each[0]) == "__main__"), None)
    return f"{line} from {_place(*script)}" if script else line
