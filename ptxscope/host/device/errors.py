"""How a call fails, in CUDA's own terms."""

import enum

from ptxscope.emulator.device import Allocation


class Error(enum.IntEnum):
    """The values of `cudaError_t` that we give."""

    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    NOT_INITIALIZED = 3
    INVALID_CONFIGURATION = 9
    INVALID_PITCH_VALUE = 12
    INVALID_SYMBOL = 13
    INVALID_CHANNEL_DESCRIPTOR = 20
    INVALID_MEMCPY_DIRECTION = 21
    INVALID_FILTER_SETTING = 26
    INVALID_DEVICE_FUNCTION = 98
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    UNSUPPORTED_LIMIT = 215
    INVALID_PTX = 218
    UNSUPPORTED_PTX_VERSION = 222
    FILE_NOT_FOUND = 301
    INVALID_RESOURCE_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    ILLEGAL_ADDRESS = 700
    LAUNCH_OUT_OF_RESOURCES = 701
    LAUNCH_TIMEOUT = 702
    CONTEXT_IS_DESTROYED = 709
    ASSERT = 710
    HOST_MEMORY_ALREADY_REGISTERED = 712
    HOST_MEMORY_NOT_REGISTERED = 713
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILURE = 719
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    NOT_SUPPORTED = 801
    STREAM_CAPTURE_UNSUPPORTED = 900
    STREAM_CAPTURE_INVALIDATED = 901
    STREAM_CAPTURE_MERGE = 902
    STREAM_CAPTURE_UNMATCHED = 903
    STREAM_CAPTURE_UNJOINED = 904
    STREAM_CAPTURE_ISOLATION = 905
    STREAM_CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    GRAPH_EXEC_UPDATE_FAILURE = 910
    INVALID_CLUSTER_SIZE = 912


class CudaError(Exception):
    """The call fails as it would on a GPU, and the program goes on."""

    def __init__(self, error: Error) -> None:
        self.error = error


class RangeError(CudaError):
    """The call names memory that is not there, which is a fault. The words follow its name."""

    def __init__(self, words: str) -> None:
        super().__init__(Error.INVALID_VALUE)
        self.words = words

    @classmethod
    def outside(cls, verb: str, allocation: Allocation, offset: int, size: int) -> "RangeError":
        stretch = f"bytes {offset} to {offset + size - 1}"
        return cls(f"{verb} {stretch} of {allocation.label}, which has {allocation.data.size}")


class ProgramStopped(Exception):
    """The program cannot go on, and the session has been told why."""


def require(condition: object, error: Error = Error.INVALID_VALUE) -> None:
    if not condition:
        raise CudaError(error)
