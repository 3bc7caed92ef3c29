"""Streams, events and graphs. Work is done as it is queued, unless its stream is being captured.

That is one of the orders that a GPU may take, so a correct program cannot tell the difference.
"""

import enum
import graphlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ptxscope.host.device.errors import CudaError, Error

NON_BLOCKING = 1  # a stream's flag
Clock: TypeAlias = dict["CudaStream", int]  # see ordering.py


class NodeType(enum.IntEnum):
    """The kinds of node, as `cudaGraphNodeType` numbers them."""

    KERNEL, MEMCPY, MEMSET, HOST, GRAPH, EMPTY, WAIT_EVENT, EVENT_RECORD = range(8)
    ALLOCATE = 10
    FREE = 11


class CaptureMode(enum.IntEnum):
    GLOBAL, THREAD_LOCAL, RELAXED = range(3)


class QueuedWork(NamedTuple):
    type: NodeType
    run: Callable[[], object]
    symbol: str = ""  # of its kernel
    is_early: bool = False  # it may start before the kernel just before it ends
    is_on_device: bool = False  # so even `cudaMemset` and `cudaMemcpy` do not wait for it


@dataclass(eq=False)
class CudaGraphNode:
    work: QueuedWork
    after: list["CudaGraphNode"]
    handle: int = 0  # given when the program first asks for it


@dataclass(eq=False)
class CudaGraph:
    nodes: list[CudaGraphNode] = field(default_factory=list)

    def add(self, work: QueuedWork, after: Iterable[CudaGraphNode]) -> CudaGraphNode:
        self.nodes.append(CudaGraphNode(work, list(after)))
        return self.nodes[-1]

    def clone(self) -> "CudaGraph":
        copies = {node: CudaGraphNode(node.work, []) for node in self.nodes}
        for node, copy in copies.items():
            copy.after = [copies[each] for each in node.after]
        return CudaGraph(list(copies.values()))

    def edges(self) -> list[set[int]]:
        """For each node, the places of those that it follows."""
        places = {node: place for place, node in enumerate(self.nodes)}
        return [{places[each] for each in node.after} for node in self.nodes]

    def ancestors(self, nodes: Iterable[CudaGraphNode]) -> set[CudaGraphNode]:
        """Returns these nodes and all before them.

        It needs a captured graph, where each node follows only earlier ones.
        """
        found = set(nodes)
        for node in reversed(self.nodes):
            if node in found:
                found.update(node.after)
        return found


class Executable:
    """A graph as it was when it was instantiated."""

    def __init__(self, graph: CudaGraph) -> None:
        self.clock: Clock = {}  # of its last launch, which the next follows
        self.edges = graph.edges()
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.work = [node.work for node in graph.nodes]
        try:
            sorter = graphlib.TopologicalSorter(dict(enumerate(self.edges)))
            self.order = list(sorter.static_order())
        except graphlib.CycleError:
            raise CudaError(Error.INVALID_VALUE) from None
        # Each chain of nodes runs as a stream. None stands for the one that launches the graph.
        self.streams: dict[int, CudaStream | None] = {}
        ends: set[int] = set()
        for place in self.order:
            if continued := ends & self.edges[place]:
                ends.remove(last := min(continued))
                self.streams[place] = self.streams[last]
            else:
                self.streams[place] = CudaStream(NON_BLOCKING, is_branch=True) if ends else None
            ends.add(place)


@dataclass(eq=False)
class StreamCapture:
    mode: int
    thread: int
    streams: list["CudaStream"]  # the first began it
    graph: CudaGraph = field(default_factory=CudaGraph)
    handle: int = 0  # of its graph, if the program has asked for that
    is_valid: bool = True
    has_ended: bool = False

    def invalidate(self, error: Error) -> CudaError:
        self.is_valid = False
        return CudaError(error)


@dataclass(eq=False)
class CudaEvent:
    is_timed: bool
    seconds: float | None = None  # when it was recorded
    capture: StreamCapture | None = None  # that it was last recorded in
    last: list[CudaGraphNode] = field(default_factory=list)
    clock: Clock = field(default_factory=dict)

    @property
    def open_capture(self) -> StreamCapture | None:
        return self.capture if self.capture and not self.capture.has_ended else None


@dataclass(eq=False)
class CudaStream:
    flags: int = 0
    priority: int = 0
    capture: StreamCapture | None = None
    last: list[CudaGraphNode] = field(default_factory=list)  # that the next captured work follows
    clock: Clock = field(default_factory=dict)
    last_kernels: range = range(0)  # the numbers of those that a dependent would overtake
    is_branch: bool = False  # of a graph
    threads: set[int] = field(default_factory=set)  # of the host, that have given it work

    @property
    def is_blocking(self) -> bool:
        """Whether it takes turns with the legacy stream."""
        return not self.flags & NON_BLOCKING

    def join(self, capture: StreamCapture, event: CudaEvent) -> None:
        """Waiting for an event of a capture brings this stream into that capture."""
        if not self.capture:
            self.capture, self.last = capture, []
            capture.streams.append(self)
        if self.capture is not capture:
            raise self.capture.invalidate(Error.STREAM_CAPTURE_MERGE)
        self.last = list(dict.fromkeys([*self.last, *event.last]))
