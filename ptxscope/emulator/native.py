"""Loads the C++ core. ctypes releases the GIL round each call."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

PAGE_BYTES = 1 << CORE.kPageShift


class CoreError(Exception):
    """The core refused what it was given."""


@functools.cache
def library() -> ctypes.CDLL:
    """The fastest build that this processor runs, or the one that PTXSCOPE_CORE names."""
    folder = Path(__file__).parent
    chosen = os.environ.get("PTXSCOPE_CORE")
    try:
        found = ctypes.CDLL(chosen or str(folder / "_core.so"))
        if not chosen and found.ptxscope_has_avx2():
            found = ctypes.CDLL(str(folder / "_core_avx2.so"))
        for name, (result, *parameters) in core_interface.functions().items():
            function = getattr(found, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as error:  # the latter, if it was built from other sources
        raise PtxscopeError(
            f"the emulator's core cannot be loaded ({error}); install ptxscope again with pip, "
            "which builds it with g++"
        ) from None
    return found


@functools.cache
def _function(name: str) -> Any:
    return getattr(library(), f"ptxscope_{name}")


def call(name: str, *arguments: Any) -> Any:
    result = _function(name)(*arguments)
    if result is None or result == -1:
        raise CoreError(library().ptxscope_error().decode())
    return result


class CoreHandle:
    """An object in the core, which is freed with this one. It keeps its arguments alive."""

    _free: Any = None

    def __init__(self, kind: str, *arguments: Any) -> None:
        self._as_parameter_ = ctypes.c_void_p(call(f"{kind}_new", *arguments))
        self._arguments, self._free = arguments, _function(f"{kind}_free")

    def __del__(self) -> None:
        if self._free:
            self._free(self._as_parameter_)
