"""Finds races between streams: work that shares bytes, with no wait to put it in order.

Each step of a stream has a number, which rises. A clock holds, for each stream, the last step that
is known to be over. Where CUDA may or may not wait, a wait is assumed, so a race found is real.
What may or may not be a race is a doubt, which counts against a change that bears on it.
"""

import contextlib
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Allocation, Array
from ptxscope.host.device import ranges
from ptxscope.host.device.accesses import AccessLog, BufferAccess, Entry, StreamStep
from ptxscope.host.device.queues import Clock, CudaStream, NodeType, QueuedWork
from ptxscope.host.device.threads import HostThreads
from ptxscope.host.session import Doubt, Session

_ADD_WAIT = "make the later wait for the earlier, as with an event"
_JOIN = "join one thread before the other starts, or give each a buffer of its own"
WEAK_WAITS = "a callback, a pageable copy, a stream's flag or another thread's wait"


class _Overwrite(NamedTuple):
    """A write to bytes that unordered work wrote. It is harmless if it leaves them as they were."""

    words: str
    data: Array
    bounds: Array
    before: Array


class Ordering:
    def __init__(self, legacy: CudaStream, session: Session, threads: HostThreads) -> None:
        self._legacy, self.session, self.threads = legacy, session, threads
        self._numbers = itertools.count(1)
        self._host: Clock = {}  # by any thread's waits, whether or not CUDA promises them
        self._settled: Clock = {}  # known to every thread
        self._unguarded: Clock = {}  # the main thread gave that work, and has waited for it
        self._blocking: Clock = {}  # all that the legacy stream waits for
        self._everything: Clock = {}
        self._step: StreamStep | None = None
        self._author = 0  # its thread, if another thread could race with that
        self._overwrites: list[_Overwrite] = []  # by that step
        self._kept: dict[tuple[Allocation, BufferAccess], tuple[StreamStep, Array]] = {}
        self.touched: list[tuple[Allocation, Entry]] = []  # since the host's guard last looked
        self.waits = 0  # rises when a thread learns that more is over
        self._accesses = weakref.WeakKeyDictionary[Allocation, dict[CudaStream, AccessLog]]()
        self._by_thread = weakref.WeakKeyDictionary[Allocation, dict[int, AccessLog]]()

    def clock_of(self, stream: CudaStream) -> Clock:
        """Returns what is known to be over before a stream's next step starts."""
        implied = self._blocking if stream is self._legacy else self._legacy.clock
        return self._joined(stream.clock, implied if stream.is_blocking else {})

    def follow(self, stream: CudaStream, clock: Clock) -> None:
        stream.clock = self._joined(self.clock_of(stream), clock, self.threads.current.known)
        stream.last_kernels = range(0)
        if stream.is_blocking:
            self._blocking = self._joined(self._blocking, stream.clock)

    def host_waits(self, clock: Clock | None = None, is_promised: bool = True) -> None:
        """Records that a thread has waited for this clock, or by default for the whole device."""
        threads, thread = self.threads, self.threads.current
        if not (clock := self._joined(self._everything if clock is None else clock)):
            return
        for stream, number in clock.items():
            self._host[stream] = max(number, self._host.get(stream, 0))
        self._kept = {key: each for key, each in self._kept.items() if not self.is_over(each[0])}
        if is_promised:
            self.waits += 1
            thread.known = self._joined(thread.known, clock)
            for stream, number in thread.known.items():
                if threads.is_alone if threads.are_followed else threads.number in stream.threads:
                    self._settled[stream] = number
                    self._unguarded.pop(stream, None)
                elif threads.is_main and threads.number in stream.threads:
                    self._unguarded[stream] = number

    def is_over(self, step: StreamStep) -> bool:
        """Whether any thread may have waited for it."""
        return step.number <= self._host.get(step.stream, 0)

    def is_known(self, step: StreamStep) -> bool:
        """Whether the thread in hand can be sure that it is over."""
        clocks = self._settled, self.threads.current.known
        return any(step.number <= clock.get(step.stream, 0) for clock in clocks)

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
        threads = self.threads
        stream.threads.add(threads.number)
        threads.current.seen[threads.number] = number
        # Only a review reads doubts. Any thread may be the one to tell of PyTorch's operations.
        may_race = self.session.observer and work.type != NodeType.HOST
        self._author = (
            threads.number if may_race and not (threads.is_alone or threads.is_proxy) else 0
        )
        self.follow(stream, {stream: number})
        self._everything = self._joined(self._everything, {stream: number})
        stream.last_kernels = range(number, number + (work.type == NodeType.KERNEL))
        outer, self._step = (
            self._step,
            StreamStep(stream, number, name, caller, overtaken, stream.clock),
        )
        try:
            yield
            for words, data, bounds, before in self._overwrites:
                if np.array_equal(data[ranges.index(bounds)], before):
                    self.session.note(f"{caller()}: {words}")
                    self.session.doubt(
                        Doubt(f"{words}; here both write the same", _ADD_WAIT, caller())
                    )
                else:
                    self.session.fault("race", f"race: {words}", caller())
        finally:
            self._step, self._overwrites = outer, []

    def keep_unordered_writes(self) -> None:
        """Copies what unordered work wrote, before a kernel whose writes are not yet known."""
        step = self._step
        assert step
        followed = step.stream.clock | ({step.stream: 0} if self.may_overtake else {})
        if all(
            number <= followed.get(stream, 0) or number <= self._host.get(stream, 0)
            for stream, number in self._everything.items()
        ):
            return
        for allocation, by_stream in list(self._accesses.items()):
            for stream, log in by_stream.items():
                if log.latest <= max(followed.get(stream, 0), log.copied):
                    continue
                for access, earlier in log.since(max(self._host.get(stream, 0), log.copied)):
                    if access.verb == "writes":
                        written = allocation.data[ranges.index(access.bounds)].copy()
                        self._kept[allocation, access] = earlier, written
                log.copied = log.latest

    def caller(self) -> str:
        """Returns the line that queued the current step."""
        assert self._step
        return self._step.caller()

    def touch(self, allocation: Allocation, access: BufferAccess) -> None:
        """Records an access by the current step, and reports its races."""
        step = self._step
        assert step
        by_stream = self._accesses.setdefault(allocation, defaultdict(AccessLog))
        self.touched.append((allocation, (access, step)))
        doubted = None
        for other, earlier in self._unordered(step, access, by_stream):
            if access.is_fenced and other.is_fenced and access.may_overlap(other):
                clock = self._joined(step.stream.clock, {earlier.stream: earlier.number})
                step.stream.clock, doubted = clock, doubted or (other, earlier)
            elif access.may_conflict_with(other):
                is_over = self.is_over(earlier)
                if not is_over and access.surely_overlaps(other):
                    self._report(allocation, access, other, earlier)
                elif (
                    not is_over
                    or self.threads.are_followed
                    or self.threads.number in earlier.stream.threads
                ):
                    doubted = doubted or (other, earlier)
        if doubted:
            self._doubt(allocation, access, *doubted)
        by_stream[step.stream].add(access, step, self._settled.get(step.stream, 0))
        if self._author:
            self._check_threads(allocation, access, step)

    def _check_threads(
        self, allocation: Allocation, access: BufferAccess, step: StreamStep
    ) -> None:
        """Whatever their streams, two threads may queue their work in the other order."""
        by_thread = self._by_thread.setdefault(allocation, defaultdict(AccessLog))
        seen = self.threads.current.seen
        for thread, log in by_thread.items():
            for other, earlier in log.since(seen.get(thread, 0), access.start, access.end):
                if access.may_conflict_with(other):
                    words = (
                        f"{step.name} {access.verb} bytes of {allocation.label} that "
                        f"{earlier.name} ({earlier.caller()}) {other.verb} for another thread, "
                        "and neither thread starts or joins the other between them"
                    )
                    self.doubt_of_host(words, _JOIN, step.caller(), allocation)
                    break
        by_thread[self._author].add(access, step)

    def doubt_of_host(
        self, words: str, remedy: str, caller: str, allocation: Allocation, protocol: int = 0
    ) -> None:
        """Records an order that rests on the host's own code, such as on a lock or a poll."""
        topic = f"{allocation.label}: {remedy}"
        self.session.doubt(Doubt(words, remedy, caller, protocol, topic))

    def inherit(self, allocation: Allocation, access: BufferAccess, step: StreamStep) -> None:
        """Makes a new allocation inherit an earlier step's use of its bytes."""
        self._accesses.setdefault(allocation, defaultdict(AccessLog))[step.stream].add(access, step)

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
        if not (log := self._accesses.get(allocation, {}).get(self.stream)):
            return
        for other, earlier in log.since(self._host.get(self.stream, 0), access.start, access.end):
            if earlier.number not in self._step.overtaken:
                continue
            if access.conflicts_with(other):
                self._report(allocation, access, other, earlier)
            elif access.may_conflict_with(other):
                self._doubt(allocation, access, other, earlier)

    def unfinished(self, allocation: Allocation) -> Iterator[Entry]:
        """The accesses that no thread has waited for, each stream's latest first."""
        for stream, log in self._accesses.get(allocation, {}).items():
            yield from log.since(self._host.get(stream, 0))

    def guarded(self, allocation: Allocation, *span: int) -> Iterator[Entry]:
        """The accesses that a thread may be unsure of, between any offsets that are given."""
        for stream, log in self._accesses.get(allocation, {}).items():
            yield from log.since(self._unguarded.get(stream) or self._settled.get(stream, 0), *span)

    def _unordered(
        self, step: StreamStep, access: BufferAccess, by_stream: dict[CudaStream, AccessLog]
    ) -> Iterator[Entry]:
        """The latest of each stream first. Forgets the streams that are settled."""
        for stream, log in list(by_stream.items()):
            if log.latest <= (settled := self._settled.get(stream, 0)):
                del by_stream[stream]
                continue
            over = max(settled, step.stream.clock.get(stream, 0))
            for other, earlier in log.since(over, access.start, access.end):
                if earlier.number > step.stream.clock.get(stream, 0):  # which a flag may advance
                    yield other, earlier

    def _doubt(
        self, allocation: Allocation, access: BufferAccess, other: BufferAccess, earlier: StreamStep
    ) -> None:
        step = self._step
        assert step
        if not self.session.observer:  # only a review reads it, and finding lines is slow
            return
        words = (
            f"{step.name} {access.verb} a stretch of {allocation.label} in which "
            f"{earlier.name} ({earlier.caller()}) {other.verb}, and "
        )
        if self.is_over(earlier):
            words += f"only {WEAK_WAITS} is between"
            return self.doubt_of_host(words, _ADD_WAIT, step.caller(), allocation)
        shape = tuple[int, ...]((*access[:3], *other[:3]))
        if is_flag := access.is_fenced and other.is_fenced:
            shape = access.protocol, other.protocol
        words += "only a flag may make it wait" if is_flag else "nothing makes it wait"
        self.session.doubt(Doubt(words, _ADD_WAIT, step.caller(), shape))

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
            shared, data = ranges.common(access.bounds, other.bounds), allocation.data
            before = data[ranges.index(shared)].copy()
            if (kept := self._kept.get((allocation, other))) and kept[0].number == earlier.number:
                span = np.zeros(other.end - other.start, np.uint8)
                span[ranges.index(other.bounds - other.start)] = kept[1]
                before = span[ranges.index(shared - other.start)]
            self._overwrites.append(_Overwrite(words, data, shared, before))
        else:
            self.session.fault("race", f"race: {words}", step.caller())
