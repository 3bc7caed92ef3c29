"""Streams, events and graphs. Nearly all are the runtime's calls by other names."""

import numpy as np

from ptxscope.host.cudart.api import cuda_12, graphs
from ptxscope.host.cudart.calls import Int, alike, call, lacking
from ptxscope.host.device.contexts import PRIMARY
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.libcuda import contexts, copies

# By what follows `cu` or `cuda`.
_SHARED = (
    "EventDestroy_v2",
    "EventElapsedTime",
    "EventElapsedTime_v2",
    "EventQuery",
    "EventRecord",
    "EventRecordWithFlags",
    "EventSynchronize",
    "GraphAddChildGraphNode",
    "GraphAddDependencies_v2",
    "GraphAddEmptyNode",
    "GraphAddHostNode",
    "GraphAddMemsetNode",
    "GraphClone",
    "GraphCreate",
    "GraphDestroy",
    "GraphExecDestroy",
    "GraphExecUpdate_v2",
    "GraphGetNodes",
    "GraphInstantiate",
    "GraphInstantiate_v2",
    "GraphInstantiateWithFlags",
    "GraphLaunch",
    "GraphNodeGetType",
    "GraphUpload",
    "LaunchHostFunc",
    "LaunchHostFunc_v2",
    "StreamAddCallback",
    "StreamBeginCapture_v2",
    "StreamCopyAttributes",
    "StreamDestroy_v2",
    "StreamEndCapture",
    "StreamGetCaptureInfo_v3",
    "StreamGetDevice",
    "StreamGetFlags",
    "StreamGetId",
    "StreamGetPriority",
    "StreamIsCapturing",
    "StreamQuery",
    "StreamSetAttribute",
    "StreamSynchronize",
    "StreamUpdateCaptureDependencies_v2",
    "StreamWaitEvent",
    "ThreadExchangeStreamCaptureMode",
)
_AT_LEAST, _EQUAL, _AND, _NOR = range(4)  # `CUstreamWaitValue_flags`

alike({f"cu{each}": f"cuda{each.partition('_')[0]}" for each in _SHARED})
contexts.in_context(
    {
        "cuEventCreate": "cudaEventCreateWithFlags",
        "cuStreamCreate": "cudaStreamCreateWithFlags",
        "cuStreamCreateWithPriority": "cudaStreamCreateWithPriority",
    }
)
call("cuGraphAddDependencies")(cuda_12.add_edges)
call("cuStreamGetCaptureInfo")(cuda_12.capture_number)
call("cuStreamGetCaptureInfo_v2")(cuda_12.capture_info)
call("cuStreamUpdateCaptureDependencies")(cuda_12.update_capture)


@call("cuStreamGetCtx")
def context_of(runtime: Runtime, stream: int, result: int) -> None:
    runtime.stream(stream)
    runtime.process.store_wanted({result: [PRIMARY, *runtime.thread.contexts][-1]})


@call("cuStreamGetCtx_v2")
def contexts_of(runtime: Runtime, stream: int, result: int, green: int) -> None:
    context_of(runtime, stream, result)
    runtime.process.store_wanted({green: 0})


@call("cuGraphInstantiateWithParams", "cudaGraphInstantiateWithParams")
def instantiate(runtime: Runtime, result: int, graph: int, parameters: int) -> None:
    graphs.instantiate(runtime, result, graph)
    runtime.process.write(parameters + 16, bytes(12))  # no node failed, and the result is success


@call("cuGraphAddMemcpyNode")
def add_copy(runtime: Runtime, result: int, graph: int, after: int, count: int, given: int) -> None:
    graphs.add_node(runtime, result, graph, after, count, copies.copy_3d(runtime, given))


def _value_bytes(runtime: Runtime) -> int:
    return int(runtime.call_name[-2:]) // 8


@call("cuStreamWriteValue32_v2", "cuStreamWriteValue64_v2")
def write_value(runtime: Runtime, stream: int, address: int, value: int) -> None:
    memory, size = runtime.memory, _value_bytes(runtime)

    def run() -> None:
        memory.checked(address, size, "writes", on_device=True)
        memory.write(address, np.frombuffer(value.to_bytes(8, "little")[:size], np.uint8))
        # Anything may wait for it.
        runtime.ordering.host_waits(runtime.ordering.stream.clock, is_promised=False)

    runtime.enqueue(stream, QueuedWork(NodeType.MEMSET, run))


@call("cuStreamWaitValue32_v2", "cuStreamWaitValue64_v2")
def wait_for_value(runtime: Runtime, stream: int, address: int, value: int, flags: Int) -> None:
    size, name = _value_bytes(runtime), runtime.call_name
    mask = 256**size - 1

    def run() -> None:
        now = int.from_bytes(runtime.memory.read(address, size).tobytes(), "little")
        holds = {
            _AT_LEAST: (now - value) & mask <= mask >> 1,
            _EQUAL: now == value & mask,
            _AND: now & value,
            _NOR: ~(now | value) & mask,
        }
        if not holds[flags & 3]:
            raise lacking(f"{name} for a value that is written only later")
        runtime.ordering.host_waits(is_promised=False)  # nothing says whose write it was

    runtime.enqueue(stream, QueuedWork(NodeType.WAIT_EVENT, run))
