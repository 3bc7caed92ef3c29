"""Whose code is calling: a library's, or which line or test of the user's."""

import os
import sys
import traceback
from types import FrameType

_LIBRARIES = ("torch", "triton", __name__.partition(".")[0], "runpy", "threading")


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def calling_package() -> str:
    """That of the code which called our caller, past any handlers that the call came through."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    return _package_of(frame)


def _place(frame: FrameType, line: int) -> str:
    path = os.path.abspath(frame.f_code.co_filename)
    return f"{path.removeprefix(os.getcwd() + os.sep)}:{line}"


def describe() -> str:
    """The test; failing that, the line that made the call, and the script's line behind it."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return test.removesuffix(" (call)")
    stack = traceback.walk_stack(sys._getframe())
    own = [each for each in stack if _package_of(each[0]) not in _LIBRARIES]
    behind = [each for each in own[1:] if _package_of(each[0]) == "__main__"]
    return ", from ".join(_place(*each) for each in own[:1] + behind[:1])
