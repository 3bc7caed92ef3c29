"""Loads our CUDA backend into PyTorch. Its sources are in ../backend/."""

import atexit
import ctypes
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
    names = {"caller": callers.describe()[-most:], "test": callers.current_test()[-most:]}
    members = json.dumps({key: _printable(each) for key, each in names.items()})[1:-1]
    ctypes.memmove(text, f"{members},\0".encode(), len(members) + 2)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def install() -> None:
    if not torch.cuda._is_compiled():
        for each in installed["stand_ins"]:
            ctypes.CDLL(each)
    call("install")
    call("attach", ctypes.cast(_describe, ctypes.c_void_p).value or 0, IS_RECORDED)
    atexit.register(call, "detach")
