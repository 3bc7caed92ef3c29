"""Finds races between streams: work that shares bytes, with no wait to put it in order.

Each step of a stream has a number, which rises. A clock holds, for each stream, the last step that
is known to be over. Where CUDA may or may not wait, a wait is assumed, so a race found is real.
What may or may not be a race is a doubt, which counts against a change that brings it in.
"""

import contextlib
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Allocation, Array
from ptxscope.host.device.queues import Clock, CudaStream, NodeType, QueuedWork
from ptxscope.host.session import Session

_MOST_ACCESSES = 64  # that are remembered of one stream, in one allocation
_ADD_WAIT = "make the later wait for the earlier, as with an event"


class BufferAccess(NamedTuple):
    """An access to some or all of the bytes between two offsets of an allocation."""

    start: int
    end: int
    size: int  # in distinct bytes
    verb: str  # "reads", "writes", "allocates" or "frees"
    is_atomic: bool = False  # some of them; two such accesses need no order
    is_fenced: bool = False  # so it may pass a flag from one kernel to another
    has_exact_ends: bool = True  # its first byte and its last are among them
    is_done: bool = False  # before it was told of, so what it overwrote is unknown
    may_signal: bool = False  # the host, which may poll these bytes

    def may_conflict_with(self, other: "BufferAccess") -> bool:
        is_free = self.verb == other.verb == "reads" or (self.is_atomic and other.is_atomic)
        return not is_free and self.start < other.end and other.start < self.end

    def conflicts_with(self, other: "BufferAccess") -> bool:
        return self.may_conflict_with(other) and self.surely_overlaps(other)

    def surely_overlaps(self, other: "BufferAccess") -> bool:
        """Whether they share an end, or a stretch longer than the gaps that both could leave."""
        shares_end = self.start == other.start or self.end == other.end
        if shares_end and all(each.size and each.has_exact_ends for each in (self, other)):
            return True
        shared = min(self.end, other.end) - max(self.start, other.start)
        return shared > sum(each.end - each.start - each.size for each in (self, other))


class StreamStep(NamedTuple):
    stream: CudaStream
    number: int
    name: str  # of the kernel or call
    caller: Callable[[], str]
    overtaken: range  # the numbers of the earlier kernels of its stream that it may overlap


class _Overwrite(NamedTuple):
    """A write to bytes that unordered work wrote. It is harmless if it leaves them as they were."""

    words: str
    view: Array
    before: Array


class Ordering:
    def __init__(self, legacy: CudaStream, session: Session, thread: Callable[[], int]) -> None:
        self._legacy, self.session, self._thread = legacy, session, thread
        self._numbers = itertools.count(1)
        self._host: Clock = {}
        self._settled: Clock = {}  # by waits that CUDA promises, made by the stream's own threads
        self._blocking: Clock = {}  # all that the legacy stream waits for
        self._everything: Clock = {}
        self._step: StreamStep | None = None
        self._overwrites: list[_Overwrite] = []  # by that step
        self._kept: dict[tuple[Allocation, BufferAccess], Array] = {}  # as that step found them
        self.touched: set[Allocation] = set()  # since the host's guard last looked
        self._accesses = weakref.WeakKeyDictionary[
            Allocation, dict[CudaStream, dict[BufferAccess, StreamStep]]
        ]()

    def clock_of(self, stream: CudaStream) -> Clock:
        """Returns what is known to be over before a stream's next step starts."""
        implied = self._blocking if stream is self._legacy else self._legacy.clock
        return self._joined(stream.clock, implied if stream.is_blocking else {})

    def follow(self, stream: CudaStream, clock: Clock) -> None:
        stream.clock, stream.last_kernels = self._joined(self.clock_of(stream), clock), range(0)
        if stream.is_blocking:
            self._blocking = self._joined(self._blocking, stream.clock)

    def host_waits(self, clock: Clock | None = None, is_promised: bool = True) -> None:
        """Records that the host has waited for this clock, or by default for the whole device."""
        for stream, number in self._joined(self._everything if clock is None else clock).items():
            self._host[stream] = max(number, self._host.get(stream, 0))
            if is_promised and self._thread() in stream.threads:
                self._settled[stream] = number

    def _joined(self, *clocks: Clock) -> Clock:
        """Merges clocks, less what is settled, since all later work follows that."""
        joined: Clock = {}
        for clock in clocks:
            for stream, number in clock.items():
                if number > joined.get(stream, 0) and number > self._settled.get(stream, 0):
                    joined[stream] = number
        return joined

    @property
    def stream(self) -> CudaStream:
        """The current step's stream."""
        assert self._step
        return self._step.stream

    @contextlib.contextmanager
    def step(
        self, stream: CudaStream, work: QueuedWork, name: str, caller: Callable[[], str]
    ) -> Iterator[None]:
        number, overtaken = next(self._numbers), stream.last_kernels if work.is_early else range(0)
        stream.threads.add(self._thread())
        self.follow(stream, {stream: number})
        self._everything = self._joined(self._everything, {stream: number})
        stream.last_kernels = range(number, number + (work.type == NodeType.KERNEL))
        outer, self._step = self._step, StreamStep(stream, number, name, caller, overtaken)
        try:
            yield
            for words, view, before in self._overwrites:
                if np.array_equal(view, before):
                    self.session.note(f"{caller()}: {words}")
                    self.session.doubt(f"{words}; here both write the same", _ADD_WAIT, caller())
                else:
                    self.session.fault("race", f"race: {words}", caller())
        finally:
            self._step, self._overwrites, self._kept = outer, [], {}

    def keep_unordered_writes(self) -> None:
        """Copies what unordered work wrote, before a kernel whose writes are not yet known."""
        step = self._step
        assert step
        if not self.may_overtake and all(
            number <= step.stream.clock.get(stream, 0) or number <= self._host.get(stream, 0)
            for stream, number in self._everything.items()
        ):
            return
        for allocation in list(self._accesses):
            for access, earlier in self.unfinished(allocation):
                is_followed = earlier.number <= step.stream.clock.get(earlier.stream, 0)
                if access.verb == "writes" and (
                    not is_followed or earlier.number in step.overtaken
                ):
                    self._kept[allocation, access] = allocation.data[
                        access.start : access.end
                    ].copy()

    def caller(self) -> str:
        """Returns the line that queued the current step."""
        assert self._step
        return self._step.caller()

    def touch(self, allocation: Allocation, access: BufferAccess) -> None:
        """Records an access by the current step, and reports its races."""
        step = self._step
        assert step
        by_stream = self._accesses.setdefault(allocation, defaultdict(dict))
        self.touched.add(allocation)
        doubted = None
        for other, earlier in self._unordered(step, by_stream):
            if access.is_fenced and other.is_fenced:
                step.stream.clock = self._joined(
                    step.stream.clock, {earlier.stream: earlier.number}
                )
            elif access.may_conflict_with(other):
                is_over = earlier.number <= self._host.get(earlier.stream, 0)
                if not is_over and access.surely_overlaps(other):
                    self._report(allocation, access, other, earlier)
                elif not is_over or self._thread() in earlier.stream.threads:
                    doubted = doubted or (other, earlier)
        if doubted:
            self._doubt(allocation, access, *doubted)
        own = by_stream[step.stream]
        own.pop(access, None)
        own[access] = step
        if len(own) > _MOST_ACCESSES:
            del own[next(iter(own))]

    def inherit(self, allocation: Allocation, access: BufferAccess, step: StreamStep) -> None:
        """Makes a new allocation inherit an earlier step's use of its bytes."""
        self._accesses.setdefault(allocation, defaultdict(dict))[step.stream][access] = step

    @property
    def may_overtake(self) -> bool:
        """Whether the kernel in hand may start while the one before it still runs."""
        assert self._step
        overtaken = self._step.overtaken
        return bool(overtaken) and overtaken[-1] > self._host.get(self.stream, 0)

    def pass_on(self) -> None:
        """The kernel in hand lets the next one start before it has itself waited."""
        assert self._step
        first = max(self._step.overtaken.start, self._host.get(self.stream, 0) + 1)
        self.stream.last_kernels = range(first, self._step.number + 1)

    def touch_early(self, allocation: Allocation, access: BufferAccess) -> None:
        """Reports the races of an access that the current kernel makes before its wait."""
        assert self._step
        for other, earlier in self._accesses.get(allocation, {}).get(self.stream, {}).items():
            is_over = earlier.number <= self._host.get(self.stream, 0)
            if is_over or earlier.number not in self._step.overtaken:
                continue
            if access.conflicts_with(other):
                self._report(allocation, access, other, earlier)
            elif access.may_conflict_with(other):
                self._doubt(allocation, access, other, earlier)

    def unfinished(self, allocation: Allocation) -> Iterator[tuple[BufferAccess, StreamStep]]:
        """The accesses that the host has not waited for."""
        for stream, accesses in self._accesses.get(allocation, {}).items():
            over = self._host.get(stream, 0)
            yield from ((access, step) for access, step in accesses.items() if step.number > over)

    def _unordered(
        self, step: StreamStep, by_stream: dict[CudaStream, dict[BufferAccess, StreamStep]]
    ) -> Iterator[tuple[BufferAccess, StreamStep]]:
        """The latest of each stream first. Forgets the streams that are settled."""
        for stream, accesses in list(by_stream.items()):
            if stream not in self._everything:
                del by_stream[stream]
                continue
            for access, earlier in reversed(accesses.items()):
                over = max(self._settled.get(stream, 0), step.stream.clock.get(stream, 0))
                if earlier.number <= over:
                    break
                yield access, earlier

    def _doubt(
        self, allocation: Allocation, access: BufferAccess, other: BufferAccess, earlier: StreamStep
    ) -> None:
        step = self._step
        assert step
        if not self.session.observer:  # only a review reads it, and finding lines is slow
            return
        why, shape = "nothing makes it wait", tuple[int, ...]((*access[:3], *other[:3]))
        if earlier.number <= self._host.get(earlier.stream, 0):
            why, shape = "only a callback, a pageable copy or another thread's wait is between", ()
        words = (
            f"{step.name} {access.verb} a stretch of {allocation.label} in which "
            f"{earlier.name} ({earlier.caller()}) {other.verb}, and {why}"
        )
        self.session.doubt(words, _ADD_WAIT, step.caller(), shape)

    def _report(
        self, allocation: Allocation, access: BufferAccess, other: BufferAccess, earlier: StreamStep
    ) -> None:
        step = self._step
        assert step
        if earlier.stream is step.stream:
            why = "ahead of it; it may start early, and has not yet waited for that kernel"
        elif step.stream.is_branch or earlier.stream.is_branch:
            why = "in another branch of the graph, and no edge makes it wait"
        else:
            why = "in another stream, and nothing makes it wait"
        words = (
            f"{step.name} {access.verb} bytes of {allocation.label} that "
            f"{earlier.name} ({earlier.caller()}) {other.verb} {why}"
        )
        if access.verb == other.verb == "writes" and not access.is_done:
            start, end = max(access.start, other.start), min(access.end, other.end)
            view, kept = allocation.data[start:end], self._kept.get((allocation, other))
            before = view.copy() if kept is None else kept[start - other.start : end - other.start]
            self._overwrites.append(_Overwrite(words, view, before))
        else:
            self.session.fault("race", f"race: {words}", step.caller())
