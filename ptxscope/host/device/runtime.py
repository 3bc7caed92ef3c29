"""All that CUDA keeps for one process."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from ptxscope.host.device import properties
from ptxscope.host.device.callers import Callers
from ptxscope.host.device.contexts import Contexts
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.guard import HostGuard
from ptxscope.host.device.memory import CudaMemory
from ptxscope.host.device.modules import Modules
from ptxscope.host.device.ordering import Ordering
from ptxscope.host.device.process import CudaProcess
from ptxscope.host.device.queues import (
    CaptureMode,
    Clock,
    CudaStream,
    Executable,
    QueuedWork,
    StreamCapture,
)
from ptxscope.host.device.reuse import Reuse
from ptxscope.host.device.threads import HostThreads
from ptxscope.host.device.views import TakenViews
from ptxscope.host.session import Session
from ptxscope.inputs import names

T = TypeVar("T")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_FIRST_HANDLE = 0x7000_0000_0000  # they look like pointers, and none is used twice


@dataclass
class Thread:
    last_error: int = 0
    capture_mode: int = CaptureMode.GLOBAL
    stream: CudaStream = field(default_factory=CudaStream)
    contexts: list[int] = field(default_factory=list)  # the last is current


class Runtime:
    def __init__(self, process: CudaProcess, session: Session) -> None:
        self.process, self.session = process, session
        self.gpu = properties.EmulatedGpu(session.device, session.arch)
        self._legacy = CudaStream()
        self.threads = HostThreads(process)
        self.ordering = Ordering(self._legacy, session, self.threads)
        self.memory = CudaMemory(process, self.gpu.memory_bytes, self.ordering)
        self.guard = HostGuard(self.memory)
        self.modules = Modules(self.memory, session)
        self.reuse = Reuse(self.ordering, self._legacy)
        self.views = TakenViews()
        self.callers = Callers(process)
        self.contexts = Contexts()
        self.captures: list[StreamCapture] = []  # under way
        self.settings: dict[object, int] = {}  # what a program sets only to read it back
        self.crash: Error | None = None  # of a kernel
        self.has_seen_crash = False  # which the host learns of only when it waits
        self.serve_nested: Callable[[], None] = lambda: None  # a call from within a callback
        # Of the call in hand:
        self.call_name = ""
        self.is_cuda_12 = False
        self.thread_id = 0
        self.default_stream = LEGACY_STREAM
        self._threads: dict[int, Thread] = defaultdict(Thread)
        self._objects: dict[int, object] = {}
        self._handles = itertools.count(_FIRST_HANDLE, 16)
        self._strings: dict[str, int] = {}

    @property
    def thread(self) -> Thread:
        return self._threads[self.thread_id]

    def call_site(self) -> str:
        """The call in hand and its line, which name memory until a kernel's parameter does."""
        return f"{self.call_name} at {self.callers.current()}"

    def keep(self, value: object, handle: int = 0) -> int:
        """Gives the program a handle for it, unless it has one."""
        self._objects[handle := handle or self.new_handle()] = value
        return handle

    def new_handle(self) -> int:
        return next(self._handles)

    def kept(self, kind: type[T]) -> list[T]:
        return [each for each in self._objects.values() if isinstance(each, kind)]

    def create(self, result: int, value: object) -> None:
        self.process.store_words(result, self.keep(value))

    def find(self, handle: int, kind: type[T]) -> T:
        if not isinstance(found := self._objects.get(handle), kind):
            raise CudaError(Error.INVALID_RESOURCE_HANDLE)
        return found

    def destroy(self, handle: int, kind: type[T]) -> T:
        found = self.find(handle, kind)
        del self._objects[handle]
        return found

    def string(self, text: str) -> int:
        """The address of a lasting copy in the process."""
        if text not in self._strings:
            self._strings[text] = self.process.constant(text.encode() + b"\0")
        return self._strings[text]

    def stream(self, handle: int) -> CudaStream:
        handle = handle or self.default_stream
        if handle == PER_THREAD_STREAM:
            return self.thread.stream
        return self._legacy if handle == LEGACY_STREAM else self.find(handle, CudaStream)

    def enqueue(self, handle: int, work: QueuedWork) -> None:
        if (stream := self.stream(handle)) is self._legacy:
            for capture in self.captures:
                if any(each.is_blocking for each in capture.streams):
                    raise capture.invalidate(Error.STREAM_CAPTURE_IMPLICIT)
        if stream.capture:
            require(stream.capture.is_valid, Error.STREAM_CAPTURE_INVALIDATED)
            stream.last = [stream.capture.graph.add(work, stream.last)]
            return
        self._run(stream, work)

    def _run(self, stream: CudaStream, work: QueuedWork) -> None:
        name = f"`{names.name(work.symbol)}`" if work.symbol else self.call_name
        with self.ordering.step(stream, work, name, self.callers.lazily(work.symbol)):
            work.run()

    def run_graph(self, graph: Executable) -> None:
        """Runs a graph within the current step. Only its edges put its nodes in order."""
        ordering, home = self.ordering, self.ordering.stream
        ordering.follow(home, graph.clock)
        start, clocks = home.clock, dict[int, Clock]()
        for place in graph.order:
            stream = graph.streams[place] or home
            others = [e for e in graph.edges[place] if graph.streams[e] is not graph.streams[place]]
            for clock in [clocks[each] for each in others] if graph.edges[place] else [start]:
                ordering.follow(stream, clock)
            self._run(stream, graph.work[place])
            clocks[place] = stream.clock
        for branch in {*graph.streams.values()}:
            ordering.follow(home, (branch or home).clock)
        graph.clock = home.clock

    def forbid_in_capture(self) -> None:
        """Fails a call that a graph could not replay, if a capture under way forbids it."""
        mode = self.thread.capture_mode
        for capture in self.captures:
            is_own = capture.thread == self.thread_id
            is_relaxed = CaptureMode.RELAXED in (mode, capture.mode)
            if (is_own and not is_relaxed) or mode == capture.mode == CaptureMode.GLOBAL:
                raise capture.invalidate(Error.STREAM_CAPTURE_UNSUPPORTED)

    def wait(self, clock: Clock | None = None) -> None:
        """Waits for a clock, or the whole device.

        The work is done already, but may have crashed.
        """
        self.ordering.host_waits(clock)
        if self.crash:
            self.has_seen_crash = True
            raise CudaError(self.crash)

    def wait_for_stream(self, handle: int) -> None:
        self.wait(self.ordering.clock_of(self.stream(handle)))

    def reset(self) -> None:
        self.modules.unload()
        self.memory.release_all()
        self._objects.clear()
        self.settings.clear()
        self.captures.clear()
        self.crash, self.has_seen_crash = None, False
        self.memory.device.stack_bytes, _, self.memory.device.heap_bytes, *_ = (
            self.gpu.limits.values()
        )
