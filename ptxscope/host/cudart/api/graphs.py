"""Graphs: captured from streams or built node by node, then instantiated and launched."""

import ctypes
import struct

from ptxscope.host.cudart.api import copies, launches, streams
from ptxscope.host.cudart.calls import Int, call, hints
from ptxscope.host.cudart.configurations import LaunchShape
from ptxscope.host.cudart.structures import KernelNode, MemsetNode
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.queues import (
    CaptureMode,
    CudaGraph,
    CudaGraphNode,
    Executable,
    NodeType,
    QueuedWork,
    StreamCapture,
)
from ptxscope.host.device.runtime import LEGACY_STREAM, Runtime

_TOPOLOGY_CHANGED, _NODE_TYPE_CHANGED = 2, 3  # `cudaGraphExecUpdateResult`

hints("cudaGraphUpload")


@call("cudaStreamBeginCapture")
def begin_capture(runtime: Runtime, handle: int, mode: Int) -> None:
    stream = runtime.stream(handle)
    require(stream is not runtime.stream(LEGACY_STREAM), Error.STREAM_CAPTURE_UNSUPPORTED)
    require(not stream.capture, Error.ILLEGAL_STATE)
    stream.capture, stream.last = StreamCapture(mode, runtime.thread_id, [stream]), []
    runtime.captures.append(stream.capture)


@call("cudaStreamEndCapture")
def end_capture(runtime: Runtime, handle: int, result: int) -> None:
    stream = runtime.stream(handle)
    if not (capture := stream.capture):
        raise CudaError(Error.ILLEGAL_STATE)
    require(stream is capture.streams[0], Error.STREAM_CAPTURE_UNMATCHED)
    joined = capture.graph.ancestors(stream.last)
    runtime.captures.remove(capture)
    capture.has_ended = True
    for each in capture.streams:
        each.capture, each.last = None, []
    runtime.process.store_words(result, 0)
    require(capture.is_valid, Error.STREAM_CAPTURE_INVALIDATED)
    require(len(joined) == len(capture.graph.nodes), Error.STREAM_CAPTURE_UNJOINED)
    runtime.create(result, capture.graph)


@call("cudaStreamIsCapturing")
def capture_status(runtime: Runtime, handle: int, result: int) -> None:
    none, active, invalidated = range(3)
    capture = runtime.stream(handle).capture
    status = (active if capture.is_valid else invalidated) if capture else none
    runtime.process.store_int(result, status)


@call("cudaStreamGetCaptureInfo")
def capture_info(
    runtime: Runtime,
    handle: int,
    status: int,
    number: int,
    graph: int,
    nodes: int,
    edges: int,
    count: int,
) -> None:
    capture_status(runtime, handle, status)
    stream = runtime.stream(handle)
    if not (capture := stream.capture):
        return
    capture.handle = capture.handle or runtime.keep(capture.graph)
    last = struct.pack(f"{len(stream.last)}Q", *(_handle(runtime, each) for each in stream.last))
    answers = {number: capture.handle, graph: capture.handle, count: len(stream.last)}
    answers[nodes] = runtime.process.constant(last) if nodes else 0
    answers[edges] = runtime.process.constant(bytes(len(last))) if edges else 0
    runtime.process.store_wanted(answers)


@call("cudaThreadExchangeStreamCaptureMode")
def exchange_capture_mode(runtime: Runtime, mode: int) -> None:
    wanted = runtime.process.load_int(mode)
    require(wanted in list(CaptureMode))
    runtime.process.store_int(mode, runtime.thread.capture_mode)
    runtime.thread.capture_mode = wanted


@call("cudaGraphCreate")
def create(runtime: Runtime, result: int) -> None:
    runtime.create(result, CudaGraph())


@call("cudaGraphClone")
def clone(runtime: Runtime, result: int, graph: int) -> None:
    runtime.create(result, runtime.find(graph, CudaGraph).clone())


@call("cudaGraphDestroy")
def destroy(runtime: Runtime, graph: int) -> None:
    for node in runtime.destroy(graph, CudaGraph).nodes:
        if node.handle:
            runtime.destroy(node.handle, CudaGraphNode)


def _handle(runtime: Runtime, node: CudaGraphNode) -> int:
    node.handle = node.handle or runtime.keep(node)
    return node.handle


def _nodes(runtime: Runtime, graph: int, array: int, count: int) -> list[CudaGraphNode]:
    nodes = [runtime.find(each, CudaGraphNode) for each in runtime.process.load_words(array, count)]
    require(all(each in runtime.find(graph, CudaGraph).nodes for each in nodes))
    return nodes


@call("cudaGraphGetNodes")
def list_nodes(runtime: Runtime, graph: int, array: int, count: int) -> None:
    nodes = runtime.find(graph, CudaGraph).nodes
    if array:
        (room,) = runtime.process.load_words(count, 1)
        nodes = nodes[:room]
        handles = [_handle(runtime, each) for each in nodes]
        runtime.process.store_words(array, *handles, *[0] * (room - len(nodes)))
    runtime.process.store_words(count, len(nodes))


@call("cudaGraphNodeGetType")
def node_type(runtime: Runtime, node: int, result: int) -> None:
    runtime.process.store_int(result, runtime.find(node, CudaGraphNode).work.type)


@call("cudaStreamUpdateCaptureDependencies")
def update_capture(
    runtime: Runtime, handle: int, nodes: int, _: int, count: int, replaces: Int
) -> None:
    require((stream := runtime.stream(handle)).capture, Error.ILLEGAL_STATE)
    given = [runtime.find(each, CudaGraphNode) for each in runtime.process.load_words(nodes, count)]
    stream.last = given if replaces else [*stream.last, *given]


@call("cudaGraphAddDependencies")
def add_edges(runtime: Runtime, graph: int, earlier: int, later: int, _: int, count: int) -> None:
    sides = (_nodes(runtime, graph, array, count) for array in (earlier, later))
    for first, second in zip(*sides, strict=True):
        second.after.append(first)


def add_node(
    runtime: Runtime, result: int, graph: int, after: int, count: int, work: QueuedWork
) -> None:
    node = runtime.find(graph, CudaGraph).add(work, _nodes(runtime, graph, after, count))
    runtime.process.store_words(result, _handle(runtime, node))


def _kernel_work(runtime: Runtime, parameters: int) -> QueuedWork:
    given = runtime.process.load(parameters, KernelNode)
    shape = LaunchShape(given.grid.triple, given.block.triple, given.shared_bytes)
    # The driver's second form may name a kernel after these fields, in place of a function.
    function = given.function or runtime.process.load_words(parameters + ctypes.sizeof(given), 1)[0]
    arguments = launches.arguments_of(runtime, function, given.arguments, given.extra)
    return launches.prepare(runtime, function, shape, arguments)


@call("cudaGraphAddKernelNode")
def add_kernel(
    runtime: Runtime, result: int, graph: int, after: int, count: int, given: int
) -> None:
    add_node(runtime, result, graph, after, count, _kernel_work(runtime, given))


@call("cudaGraphAddMemcpyNode")
def add_copy(runtime: Runtime, result: int, graph: int, after: int, count: int, given: int) -> None:
    add_node(runtime, result, graph, after, count, copies.copy_3d(runtime, given))


@call("cudaGraphAddMemcpyNode1D")
def add_plain_copy(
    runtime: Runtime,
    result: int,
    graph: int,
    after: int,
    count: int,
    target: int,
    source: int,
    size: int,
    direction: Int,
) -> None:
    work = copies.copy_1d(runtime, target, source, size, direction)
    add_node(runtime, result, graph, after, count, work)


@call("cudaGraphAddMemsetNode")
def add_fill(runtime: Runtime, result: int, graph: int, after: int, count: int, given: int) -> None:
    node = runtime.process.load(given, MemsetNode)
    require(node.element_bytes in (1, 2, 4))
    element = node.value.to_bytes(4, "little")[: node.element_bytes]
    extent = node.width * node.element_bytes, node.height, 1
    work = copies.fill(runtime.memory, copies.CopyRegion(node.target, node.pitch), extent, element)
    add_node(runtime, result, graph, after, count, work)


@call("cudaGraphAddHostNode")
def add_host(runtime: Runtime, result: int, graph: int, after: int, count: int, given: int) -> None:
    work = streams.host_work(runtime, *runtime.process.load_words(given, 2))
    add_node(runtime, result, graph, after, count, work)


@call("cudaGraphAddEmptyNode")
def add_empty(runtime: Runtime, result: int, graph: int, after: int, count: int) -> None:
    add_node(runtime, result, graph, after, count, QueuedWork(NodeType.EMPTY, lambda: None))


def _graph_work(runtime: Runtime, graph: Executable) -> QueuedWork:
    return QueuedWork(NodeType.GRAPH, lambda: runtime.run_graph(graph))


@call("cudaGraphAddChildGraphNode")
def add_child(
    runtime: Runtime, result: int, graph: int, after: int, count: int, child: int
) -> None:
    work = _graph_work(runtime, Executable(runtime.find(child, CudaGraph)))
    add_node(runtime, result, graph, after, count, work)


@call("cudaGraphKernelNodeSetParams")
def change_kernel(runtime: Runtime, node: int, given: int) -> None:
    runtime.find(node, CudaGraphNode).work = _kernel_work(runtime, given)


@call("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(runtime: Runtime, result: int, graph: int) -> None:
    runtime.create(result, Executable(runtime.find(graph, CudaGraph)))


@call("cudaGraphExecKernelNodeSetParams")
def change_instantiated_kernel(runtime: Runtime, handle: int, node: int, given: int) -> None:
    executable, original = runtime.find(handle, Executable), runtime.find(node, CudaGraphNode)
    require(original in executable.places)
    executable.work[executable.places[original]] = _kernel_work(runtime, given)


@call("cudaGraphExecUpdate")
def update(runtime: Runtime, handle: int, graph: int, result: int) -> None:
    old, new = runtime.find(handle, Executable), Executable(runtime.find(graph, CudaGraph))
    if old.edges != new.edges:
        problem = _TOPOLOGY_CHANGED
    elif [each.type for each in old.work] != [each.type for each in new.work]:
        problem = _NODE_TYPE_CHANGED
    else:
        problem = 0
    runtime.process.store_words(result, problem, 0, 0)
    require(not problem, Error.GRAPH_EXEC_UPDATE_FAILURE)
    old.work = new.work


@call("cudaGraphLaunch")
def launch(runtime: Runtime, handle: int, stream: int) -> None:
    runtime.enqueue(stream, _graph_work(runtime, runtime.find(handle, Executable)))


@call("cudaGraphExecDestroy")
def destroy_executable(runtime: Runtime, handle: int) -> None:
    runtime.destroy(handle, Executable)
