"""`torch.cuda`'s streams, events and graphs. PyTorch has its own only in a build for CUDA."""

import ctypes
import itertools
import weakref
from typing import Any

import torch

from . import backend
from .connection import call, result_of

CUDA = torch._C._autograd.DeviceType.CUDA.value
_RELAXED = 2  # a capture's mode: our tensors are not allocated by calls that it could forbid
_NO_TIMING = 2  # an event's flag
_numbers = itertools.count(1)


class Stream(torch.Stream):  # type: ignore[misc]
    """A CUDA stream, whose `stream_id` is its handle."""

    def __new__(cls, device: Any = None, priority: int = 0, **identity: Any) -> "Stream":
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, "cuda" if device is None else device, priority=priority)

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def priority(self) -> int:
        return ctypes.c_int(result_of("cudaStreamGetPriority", self.stream_id, place=1)).value

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.stream_id)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream_id

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> "Any":
        return super().__new__(cls, stream_id=stream_ptr, device_index=0, device_type=CUDA)


class Event(torch.Event):  # type: ignore[misc]
    """A CUDA event. As in PyTorch, it has no handle until it is first recorded."""

    def __new__(cls, *_: Any, **__: Any) -> "Event":
        return super().__new__(cls, "cuda")

    def __init__(self, enable_timing: bool = False, *_: Any, **__: Any) -> None:
        self.cuda_event, self._flags = 0, 0 if enable_timing else _NO_TIMING

    def record(self, stream: Any = None) -> None:
        if not self.cuda_event:
            self.cuda_event = result_of("cudaEventCreateWithFlags", self._flags)
        call("cudaEventRecord", self.cuda_event, _handle(stream))

    def wait(self, stream: Any = None) -> None:
        if self.cuda_event:
            call("cudaStreamWaitEvent", _handle(stream), self.cuda_event, 0)

    def synchronize(self) -> None:
        if self.cuda_event:
            call("cudaEventSynchronize", self.cuda_event)

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        milliseconds = ctypes.c_float()
        call(
            "cudaEventElapsedTime",
            ctypes.byref(milliseconds),
            self.cuda_event,
            end_event.cuda_event,
        )
        return milliseconds.value


def _handle(stream: Any = None) -> int:
    return backend.call("current_stream") if stream is None else stream.stream_id


def is_capturing() -> bool:
    return bool(result_of("cudaStreamIsCapturing", _handle(), place=1))


def new_pool() -> tuple[int, int]:
    return 0, next(_numbers)


class CUDAGraph:
    """A CUDA graph. What was allocated during its capture is not used again while it lives."""

    def __init__(self, keep_graph: bool = False) -> None:
        self._pool, self._stream, self._executable = new_pool(), 0, 0

    def capture_begin(self, pool: Any = None, **_: Any) -> None:
        self._stream = _handle()
        call("cudaStreamBeginCapture", self._stream, _RELAXED)
        backend.call("capture_for", number := next(_numbers))
        self._release = weakref.finalize(self, backend.call, "release_graph", number)

    def capture_end(self) -> None:
        backend.call("capture_for", 0)
        graph = result_of("cudaStreamEndCapture", self._stream, place=1)
        self._executable = result_of("cudaGraphInstantiate", graph, 0)
        call("cudaGraphDestroy", graph)

    def replay(self) -> None:
        call("cudaGraphLaunch", self._executable, _handle())

    def reset(self) -> None:
        if self._executable:
            call("cudaGraphExecDestroy", self._executable)
            self._executable = 0
            self._release()

    def pool(self) -> tuple[int, int]:
        return self._pool

    def instantiate(self) -> None: ...

    def register_generator_state(self, generator: Any) -> None: ...
