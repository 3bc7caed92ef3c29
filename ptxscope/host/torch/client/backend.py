"""Loads our CUDA backend into PyTorch. Its sources are in ../backend/."""

import atexit
import ctypes
import functools
import json
import os

import torch

from . import callers
from .connection import IS_RECORDED, LIBRARIES, ask

installed = ask(
    {
        "type": "Install",
        "package": os.path.dirname(torch.__file__),
        "version": str(torch.__version__),
        "commit": torch.version.git_version,
        "uses_cxx11_abi": torch.compiled_with_cxx11_abi(),
        "libraries": LIBRARIES,
    }
)
# Global, so that an extension finds its functions before those of any real libc10_cuda.
_library = ctypes.CDLL(installed["backend"], os.RTLD_GLOBAL)


def call(name: str, *arguments: int) -> int:
    function = getattr(_library, f"ptxscope_{name}")
    function.restype = ctypes.c_uint64
    return function(*map(ctypes.c_uint64, arguments))


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64)  # type: ignore[untyped-decorator]
def _describe(text: int, room: int) -> None:
    most = room // 32  # characters of each, which JSON may spell with 12
    members = _members(callers.describe()[-most:], callers.current_test()[-most:])
    ctypes.memmove(text, members, len(members))


@functools.lru_cache(256)
def _members(caller: str, test: str) -> bytes:
    caller, test = (each.encode(errors="replace").decode() for each in (caller, test))
    return json.dumps({"caller": caller, "test": test})[1:-1].encode() + b",\0"


def install() -> None:
    if not torch.cuda._is_compiled():
        for each in installed["stand_ins"]:
            ctypes.CDLL(each)
    call("install")
    call("attach", ctypes.cast(_describe, ctypes.c_void_p).value or 0, IS_RECORDED)
    atexit.register(call, "detach")
