"""Loads the C++ core, and declares its functions. ctypes releases the GIL round each call."""

import ctypes
import functools
import os
import weakref
from ctypes import POINTER, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ptxscope.errors import PtxscopeError

PAGE_BYTES = 4096
Filler = ctypes.CFUNCTYPE(c_int64, c_uint64)


class Settings(ctypes.Structure):
    """As in core/execution/run.h."""

    _fields_ = (
        ("grid", c_uint64 * 3),
        ("block", c_uint64 * 3),
        ("blocks", c_uint64),
        ("sample", c_void_p),
        ("cluster_blocks", c_uint64),
        ("uniforms", c_void_p),
        ("shared", c_void_p),
        ("shared_variables", c_uint64),
        ("traced", c_void_p),
        ("interleaving", c_uint64),
        ("is_reversed", c_uint64),
        ("is_adversarial", c_uint64),
        ("seed", c_uint64),
        ("delayed", c_void_p),
        ("resident_blocks", c_uint64),
        ("stops_at_suspects", c_uint64),
        ("max_steps", c_uint64),
        ("max_bytes", c_uint64),
        ("heap_bytes", c_uint64),
        ("counts_traffic", c_uint64),
        ("cached_lines", c_uint64),
    )


# Each function's result, then its parameters.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "error": (c_char_p,),
    "device_new": (c_void_p, Filler),
    "device_map": (c_int, c_void_p, c_uint64, c_void_p, c_uint64, c_uint32, c_uint32),
    "device_set_padded": (c_int, c_void_p, c_uint64, c_int),
    "device_set_viewed": (c_int, c_void_p, c_uint64, c_void_p),
    "device_unmap": (c_int, c_void_p, c_uint64),
    "device_read_undefined": (c_int, c_void_p, c_uint64, c_uint64, c_void_p),
    "device_write_undefined": (c_int, c_void_p, c_uint64, c_uint64, c_void_p),
    "program_new": (c_void_p, c_void_p, c_uint64, c_char_p),
    "evidence_new": (c_void_p,),
    "evidence_racy_reads": (c_int64, c_void_p),
    "run_new": (c_void_p, c_void_p, c_void_p, c_void_p, POINTER(Settings)),
    "run_advance": (c_int, c_void_p, c_uint64),
    "run_finished_blocks": (c_int64, c_void_p),
    "run_report": (c_char_p, c_void_p),
    "run_tallies": (c_void_p, c_void_p),
    "run_requests": (c_int64, c_void_p, c_void_p),
    "run_lines": (c_int64, c_void_p, c_void_p),
    "run_commit": (c_int, c_void_p),
    "run_disturbs": (c_int, c_void_p, c_void_p),
    "run_written_pages": (c_int64, c_void_p, c_uint64, c_void_p),
    "run_read_pages": (c_int, c_void_p, c_void_p, c_uint64, c_void_p, c_uint64, c_void_p),
    **{f"{kind}_free": (None, c_void_p) for kind in ("device", "program", "evidence", "run")},
}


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
    except OSError as error:
        raise PtxscopeError(
            f"the emulator's core cannot be loaded ({error}); install ptxscope again with pip, "
            "which builds it with g++"
        ) from None
    for name, (result, *parameters) in _FUNCTIONS.items():
        function = getattr(found, f"ptxscope_{name}")
        function.restype, function.argtypes = result, parameters
    return found


def call(name: str, *arguments: Any) -> Any:
    result = getattr(library(), f"ptxscope_{name}")(*arguments)
    if result is None or result == -1:
        raise CoreError(library().ptxscope_error().decode())
    return result


class CoreHandle:
    """An object in the core, which is freed with this one. It keeps its arguments alive."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        self._as_parameter_ = c_void_p(call(f"{kind}_new", *arguments))
        self._arguments = arguments
        free = weakref.finalize(
            self, getattr(library(), f"ptxscope_{kind}_free"), self._as_parameter_
        )
        free.atexit = False  # another thread may still be running it
