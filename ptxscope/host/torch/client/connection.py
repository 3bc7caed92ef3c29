"""This process's line to ptxscope, which is that of our CUDA runtime. A message is JSON."""

import ctypes
import json
import mmap
import os
import threading
import types
from typing import Any, NoReturn

from . import callers

_MOST_REPLY_BYTES = 1 << 27
# Read now, as a test may clear the environment.
COMPILED_FOLDER = os.environ.get("PTXSCOPE_COMPILED", "")
LIBRARIES = os.environ["PTXSCOPE_LIBRARIES"]
IS_RECORDED = "PTXSCOPE_SEED" in os.environ
GPU = types.SimpleNamespace(**json.loads(os.environ["PTXSCOPE_GPU"]))

# Loaded before PyTorch, it is the one that PyTorch and its extensions find by that name.
cudart = ctypes.CDLL(os.path.join(LIBRARIES, "libcudart.so.13"))
cudart.ptxscopeAsk.argtypes = ctypes.c_char_p, ctypes.c_uint64, ctypes.c_void_p
cudart.cudaGetErrorString.restype = ctypes.c_char_p

handles: dict[object, int] = {}  # that ptxscope gave this process's kernels, by their hashes
_reply = mmap.mmap(-1, _MOST_REPLY_BYTES, mmap.MAP_PRIVATE)
_lock = threading.Lock()


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()
    handles.clear()


os.register_at_fork(after_in_child=_start_afresh)


def ask(request: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(request).encode()
    with _lock:
        size = cudart.ptxscopeAsk(text, len(text), ctypes.byref(ctypes.c_char.from_buffer(_reply)))
        reply = json.loads(_reply[:size]) if size else {}
    if reply.get("error"):
        raise RuntimeError(f"ptxscope: {reply['error']}")
    return reply


def call(name: str, *arguments: Any) -> None:
    """Calls a function of CUDA's runtime, and raises its error."""
    words = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    if error := getattr(cudart, name)(*words):
        cudart.cudaGetLastError()
        raise RuntimeError(f"CUDA error: {cudart.cudaGetErrorString(error).decode()}")


def result_of(name: str, *arguments: Any, place: int = 0) -> int:
    """Calls a function that stores a result.

    `place` is that pointer's among the call's arguments.
    """
    result = ctypes.c_uint64()
    call(name, *arguments[:place], ctypes.byref(result), *arguments[place:])
    return result.value


def refuse(message: str) -> NoReturn:
    """Refuses what a GPU would do and we cannot.

    The run fails, even if the program catches this.
    """
    ask({"type": "Refuse", "message": message, "caller": callers.describe()})
    raise RuntimeError(f"ptxscope: {message}")
