"""Streams, events and host callbacks."""

import struct
import time

from ptxscope.host.cudart.calls import Int, call, hints
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.queues import NON_BLOCKING, CudaEvent, CudaStream, NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime

_LEAST_PRIORITY, _GREATEST_PRIORITY = 0, -5
_DISABLE_TIMING, _INTERPROCESS = 2, 4

hints("cudaStreamCopyAttributes", "cudaStreamSetAttribute")


@call("cudaStreamCreateWithPriority")
def create_with_priority(runtime: Runtime, result: int, flags: Int, priority: Int) -> None:
    require(flags in (0, NON_BLOCKING))
    runtime.create(
        result, CudaStream(flags, min(max(priority, _GREATEST_PRIORITY), _LEAST_PRIORITY))
    )


@call("cudaStreamCreateWithFlags")
def create_with_flags(runtime: Runtime, result: int, flags: Int) -> None:
    create_with_priority(runtime, result, flags, 0)


@call("cudaStreamCreate")
def create(runtime: Runtime, result: int) -> None:
    create_with_flags(runtime, result, 0)


@call("cudaStreamDestroy")
def destroy(runtime: Runtime, stream: int) -> None:
    runtime.destroy(stream, CudaStream)


@call("cudaDeviceGetStreamPriorityRange")
def priority_range(runtime: Runtime, least: int, greatest: int) -> None:
    for result, value in ((least, _LEAST_PRIORITY), (greatest, _GREATEST_PRIORITY)):
        if result:
            runtime.process.store_int(result, value)


@call("cudaStreamGetPriority")
def priority(runtime: Runtime, stream: int, result: int) -> None:
    runtime.process.store_int(result, runtime.stream(stream).priority)


@call("cudaStreamGetFlags")
def flags(runtime: Runtime, stream: int, result: int) -> None:
    runtime.process.store_int(result, runtime.stream(stream).flags)


@call("cudaStreamGetDevice")
def device(runtime: Runtime, stream: int, result: int) -> None:
    runtime.stream(stream)
    runtime.process.store_int(result, 0)


@call("cudaStreamGetId")
def identity(runtime: Runtime, stream: int, result: int) -> None:
    runtime.stream(stream)
    runtime.process.store_words(result, stream or runtime.default_stream)


@call("cudaStreamSynchronize", "cudaStreamQuery")
def synchronize(runtime: Runtime, stream: int) -> None:
    if capture := runtime.stream(stream).capture:
        raise capture.invalidate(Error.STREAM_CAPTURE_UNSUPPORTED)
    runtime.wait_for_stream(stream)


@call("cudaStreamWaitEvent")
def wait_for_event(runtime: Runtime, stream: int, handle: int, is_external: Int) -> None:
    """Makes a stream wait for an event.

    An external event is waited for each time that its graph runs.
    """
    event, queue, ordering = (
        runtime.find(handle, CudaEvent),
        runtime.stream(stream),
        runtime.ordering,
    )
    if capture := event.open_capture:
        queue.join(capture, event)
    elif queue.capture and is_external:
        work = QueuedWork(
            NodeType.WAIT_EVENT, lambda: ordering.follow(ordering.stream, event.clock)
        )
        runtime.enqueue(stream, work)
    elif queue.capture and event.seconds is not None:
        raise queue.capture.invalidate(Error.STREAM_CAPTURE_ISOLATION)
    else:
        ordering.follow(queue, event.clock)


def host_work(runtime: Runtime, function: int, *arguments: int) -> QueuedWork:
    """Makes work of a host callback.

    It runs on the thread that queued it, or that launched its graph.
    """
    require(function)

    def run() -> None:
        clock = runtime.ordering.stream.clock
        runtime.ordering.host_waits(clock, is_promised=False)  # it may wake any thread
        with runtime.threads.calling_back(clock):
            runtime.guard.update()
            runtime.process.call_back(runtime.serve_nested, function, *arguments)
            runtime.guard.suspend()

    return QueuedWork(NodeType.HOST, run)


@call("cudaLaunchHostFunc", "cudaLaunchHostFunc_v2")
def call_host(runtime: Runtime, stream: int, function: int, data: int) -> None:
    runtime.enqueue(stream, host_work(runtime, function, data))


@call("cudaStreamAddCallback")
def add_callback(runtime: Runtime, stream: int, function: int, data: int) -> None:
    if capture := runtime.stream(stream).capture:
        raise capture.invalidate(Error.STREAM_CAPTURE_UNSUPPORTED)
    runtime.enqueue(stream, host_work(runtime, function, stream, runtime.crash or 0, data))


@call("cudaEventCreateWithFlags")
def create_event_with_flags(runtime: Runtime, result: int, flags: Int) -> None:
    require(flags & _DISABLE_TIMING or not flags & _INTERPROCESS)
    runtime.create(result, CudaEvent(is_timed=not flags & _DISABLE_TIMING))


@call("cudaEventCreate")
def create_event(runtime: Runtime, result: int) -> None:
    create_event_with_flags(runtime, result, 0)


@call("cudaEventDestroy")
def destroy_event(runtime: Runtime, event: int) -> None:
    runtime.destroy(event, CudaEvent)


@call("cudaEventRecord")
def record(runtime: Runtime, handle: int, stream: int) -> None:
    event, queue = runtime.find(handle, CudaEvent), runtime.stream(stream)
    event.capture, event.last = queue.capture, queue.last
    event.seconds = None if queue.capture else time.monotonic()
    if not queue.capture:
        runtime.ordering.follow(queue, {})
        event.clock = queue.clock


@call("cudaEventRecordWithFlags")
def record_with_flags(runtime: Runtime, handle: int, stream: int, is_external: Int) -> None:
    """Records an event. An external one is recorded each time that its graph runs."""
    if not is_external:
        return record(runtime, handle, stream)
    event = runtime.find(handle, CudaEvent)

    def run() -> None:
        event.capture, event.seconds = None, time.monotonic()
        event.clock = runtime.ordering.stream.clock

    runtime.enqueue(stream, QueuedWork(NodeType.EVENT_RECORD, run))


@call("cudaEventSynchronize", "cudaEventQuery")
def synchronize_event(runtime: Runtime, handle: int) -> None:
    event = runtime.find(handle, CudaEvent)
    if capture := event.open_capture:
        raise capture.invalidate(Error.CAPTURED_EVENT)
    runtime.wait(event.clock)


@call("cudaEventElapsedTime")
def elapsed(runtime: Runtime, result: int, first: int, second: int) -> None:
    """Gives the emulator's own time between two events, which says nothing of a GPU's."""
    start, end = runtime.find(first, CudaEvent), runtime.find(second, CudaEvent)
    if start.seconds is None or end.seconds is None or not (start.is_timed and end.is_timed):
        raise CudaError(Error.INVALID_RESOURCE_HANDLE)
    for event in (start, end):  # it succeeds only once both are over
        runtime.ordering.host_waits(event.clock)
    runtime.process.write(result, struct.pack("f", (end.seconds - start.seconds) * 1000))
