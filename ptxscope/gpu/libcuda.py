"""Direct calls to the driver, for what PyCUDA hides: it raises errors without their codes."""

import ctypes
import functools

from ptxscope.errors import PtxscopeError

LIBCUDA = "libcuda.so.1"

# CUresult values, as cuda.h names them.
_NO_DEVICE = 100
_FAULTS = {
    700,  # ILLEGAL_ADDRESS
    710,  # ASSERT
    714,  # HARDWARE_STACK_ERROR
    715,  # ILLEGAL_INSTRUCTION
    716,  # MISALIGNED_ADDRESS
    717,  # INVALID_ADDRESS_SPACE
    718,  # INVALID_PC
    719,  # LAUNCH_FAILED
    721,  # TENSOR_MEMORY_LEAK
}
_REMEDIES = {
    2: "use a smaller shape",  # OUT_OF_MEMORY
    720: "use a grid whose blocks all fit on this GPU at once",  # COOPERATIVE_LAUNCH_TOO_LARGE
    912: "use a `cluster` that the kernel and this GPU allow",  # INVALID_CLUSTER_SIZE
}


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(LIBCUDA)


def call(name: str, *arguments: object) -> None:
    if not hasattr(_library(), name):
        raise PtxscopeError(f"the driver has no {name}, which this launch needs; update it")
    if status := getattr(_library(), name)(*arguments):
        remedy = f"; {_REMEDIES[status]}" if status in _REMEDIES else ""
        raise PtxscopeError(f"{name} failed: {_describe(status)}{remedy}")


def sees_no_gpu() -> bool:
    return bool(_library().cuInit(0) == _NO_DEVICE)


def fault() -> str | None:
    """What a kernel did to end the current context, if one did. Every later call reports it."""
    status = _library().cuCtxSynchronize()
    return _describe(status) if status in _FAULTS else None


def _describe(status: int) -> str:
    text = ctypes.c_char_p()
    _library().cuGetErrorString(status, ctypes.byref(text))
    return text.value.decode(errors="replace") if text.value else f"error {status}"
