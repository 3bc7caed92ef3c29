"""Streams, events and graphs. Work is done as it is queued, unless its stream is being captured.

That is one of the orders that a GPU may take, so a correct program cannot tell the difference.
"""

import enum
import graphlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxscope.host.cuda.calls import CudaError, Error, require


class NodeType(enum.IntEnum):
    """As `cudaGraphNodeType` numbers them."""

    KERNEL, MEMCPY, MEMSET, HOST, GRAPH, EMPTY = range(6)
    EVENT_RECORD = 7
    ALLOCATE = 10
    FREE = 11


class CaptureMode(enum.IntEnum):
    GLOBAL, THREAD_LOCAL, RELAXED = range(3)


class Work(NamedTuple):
    type: NodeType
    run: Callable[[], object]


@dataclass(eq=False)
class Node:
    work: Work
    after: list["Node"]
    handle: int = 0  # given when the program first asks for it


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)

    def add(self, work: Work, after: Iterable[Node]) -> Node:
        self.nodes.append(Node(work, list(after)))
        return self.nodes[-1]

    def clone(self) -> "Graph":
        copies = {node: Node(node.work, []) for node in self.nodes}
        for node, copy in copies.items():
            copy.after = [copies[each] for each in node.after]
        return Graph(list(copies.values()))

    def edges(self) -> list[set[int]]:
        """For each node, the places of those that it follows."""
        places = {node: place for place, node in enumerate(self.nodes)}
        return [{places[each] for each in node.after} for node in self.nodes]

    def ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        """With the nodes themselves. For a captured graph, where each follows only earlier ones."""
        found = set(nodes)
        for node in reversed(self.nodes):
            found.update(node.after if node in found else ())
        return found


class Executable:
    """A graph as it was when it was instantiated."""

    def __init__(self, graph: Graph) -> None:
        self.edges = graph.edges()
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.work = [node.work for node in graph.nodes]
        try:
            sorter = graphlib.TopologicalSorter(dict(enumerate(self.edges)))
            self._order = list(sorter.static_order())
        except graphlib.CycleError:
            raise CudaError(Error.INVALID_VALUE) from None

    def run(self) -> None:
        for place in self._order:
            self.work[place].run()


@dataclass(eq=False)
class Capture:
    mode: int
    thread: int
    streams: list["Stream"]  # the first began it
    graph: Graph = field(default_factory=Graph)
    handle: int = 0  # of its graph, if the program has asked for that
    is_valid: bool = True
    has_ended: bool = False

    def invalidate(self, error: Error) -> CudaError:
        self.is_valid = False
        return CudaError(error)


@dataclass(eq=False)
class Event:
    is_timed: bool
    seconds: float | None = None  # when it was recorded
    capture: Capture | None = None  # that it was last recorded in
    last: list[Node] = field(default_factory=list)

    @property
    def open_capture(self) -> Capture | None:
        return self.capture if self.capture and not self.capture.has_ended else None


@dataclass(eq=False)
class Stream:
    flags: int = 0
    priority: int = 0
    capture: Capture | None = None
    last: list[Node] = field(default_factory=list)  # that the next captured work follows

    def enqueue(self, work: Work) -> None:
        if self.capture:
            require(self.capture.is_valid, Error.STREAM_CAPTURE_INVALIDATED)
            self.last = [self.capture.graph.add(work, self.last)]
        else:
            work.run()

    def wait_for(self, event: Event) -> None:
        """An event of a capture brings this stream into that capture."""
        if not (capture := event.open_capture):
            return
        if not self.capture:
            self.capture, self.last = capture, []
            capture.streams.append(self)
        if self.capture is not capture:
            raise self.capture.invalidate(Error.STREAM_CAPTURE_MERGE)
        self.last = list(dict.fromkeys([*self.last, *event.last]))
