"""Whose code is calling: a library's, or which line or test of the user's."""

import os
import sys
import traceback
from types import FrameType

_LIBRARIES = ("torch", "triton", __name__.partition(".")[0], "runpy", "threading")


def _package_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _place(frame: FrameType, line: int) -> str:
    path = os.path.abspath(frame.f_code.co_filename)
    return f"{path.removeprefix(os.getcwd() + os.sep)}:{line}"


def current_test() -> str:
    """Returns the running test's name in pytest or unittest, or an empty string."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return test.rpartition(" ")[0]  # without its phase
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("unittest.case", "run"):
            return frame.f_locals["self"].id()
    return ""


def _is_the_users(frame: FrameType) -> bool:
    """Whether a frame is the user's.

    A project's own kind of autotuner only passes a launch on, so it is not.
    """
    if _package_of(frame) in _LIBRARIES:
        return False
    is_method = frame.f_code.co_varnames[:1] == ("self",)
    bases = type(frame.f_locals.get("self")).__mro__ if is_method else ()
    return not any(each.__name__ == "KernelInterface" for each in bases)


def describe() -> str:
    """The line that made the call, with the test or the script's line behind it."""
    stack = traceback.walk_stack(sys._getframe())
    own = [each for each in stack if _is_the_users(each[0])]
    script = [each for each in own[1:] if _package_of(each[0]) == "__main__"]
    line = "".join(_place(*each) for each in own[:1])
    if test := current_test():
        return f"{test} at {line}"
    return f"{line} from {_place(*script[0])}" if script else line
