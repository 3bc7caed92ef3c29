"""The host's threads, and what each knows to have been queued and to be over.

Knowledge passes only where a thread starts or is joined, and round an OpenMP parallel region. A
lock orders two threads in one run and may not in the next, so it counts for nothing.
"""

import contextlib
import enum
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ptxscope.host.device.process import CudaProcess, CudaRequest
from ptxscope.host.device.queues import Clock

_AUTOGRAD = "pt_autograd"  # the name of the threads that run a backward pass while its caller waits


class _Handover(enum.IntEnum):
    """As in client/threads.cpp."""

    RELEASE, ACQUIRE, FORGET = range(3)


@dataclass(eq=False)
class HostThread:
    known: Clock = field(default_factory=dict)  # to be over
    # By thread, the last step that is known to be queued.
    seen: dict[int, int] = field(default_factory=dict)

    def learn(self, other: "HostThread") -> None:
        self.known = self.known | {k: n for k, n in other.known.items() if n > self.known.get(k, 0)}
        self.seen = self.seen | {k: n for k, n in other.seen.items() if n > self.seen.get(k, 0)}


class HostThreads:
    def __init__(self, process: CudaProcess) -> None:
        self._process = process
        self._threads = defaultdict[int, HostThread](HostThread)
        self._released = defaultdict[int, HostThread](HostThread)  # by a key of the client's
        self._is_alone: bool | None = None
        self._name = functools.cache(process.thread_name)
        self.are_followed = not process.is_python  # whose threads are joined by locks
        self.number, self.current = 0, HostThread()  # of the call in hand

    def hand_over(self, request: CudaRequest) -> None:
        for thread, kind, key in request.handovers:
            if kind == _Handover.RELEASE:
                self._released[key].learn(self._threads[thread])
            elif kind == _Handover.FORGET:
                self._released.pop(key, None)
            elif key in self._released:
                self._threads[thread].learn(self._released[key])

    def enter(self, request: CudaRequest) -> None:
        self.hand_over(request)
        self.number, self.current = request.thread, self._threads[request.thread]
        self._is_alone = None

    @contextlib.contextmanager
    def calling_back(self, clock: Clock) -> Iterator[None]:
        """On a GPU a callback has a thread of its own, which knows what its stream has done."""
        outer, self.current, self._is_alone = self.current, HostThread(clock), False
        try:
            yield
        finally:
            self.current, self._is_alone = outer, None

    @property
    def is_main(self) -> bool:
        return self.current is self._threads[self._process.pid]

    @property
    def is_alone(self) -> bool:
        """Whether this is the only thread, so that every later one will know what it knows."""
        if self._is_alone is None:
            self._is_alone = self.are_followed and self._process.thread_count() == 1
        return self._is_alone

    @property
    def is_proxy(self) -> bool:
        """Whether this thread works for another, which waits for it."""
        return not self.are_followed and self._name(self.number).startswith(_AUTOGRAD)
