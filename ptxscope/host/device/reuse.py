"""PyTorch gives a freed tensor's memory to a later one of the same stream, with no wait.

So work in another stream that still uses the freed one races with the later one's, unless the
program has called `record_stream` for that stream, or for one that has waited for the work.
"""

from collections import deque
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ptxscope.emulator.device import Allocation
from ptxscope.host.device.accesses import BufferAccess, StreamStep
from ptxscope.host.device.ordering import Ordering
from ptxscope.host.device.queues import CudaStream

_MOST_FREED = 64
_VERB = "may still use, as a tensor that was freed with no `record_stream` for it,"


class _Freed(NamedTuple):
    home: CudaStream
    size: int
    tick: int  # among the process's allocations and frees
    user: StreamStep


class Reuse:
    def __init__(self, ordering: Ordering, legacy: CudaStream) -> None:
        self._ordering, self._legacy = ordering, legacy
        self._homes = WeakKeyDictionary[Allocation, CudaStream]()  # but for the legacy stream
        self._freed = deque[_Freed](maxlen=_MOST_FREED)
        self._recorded = WeakKeyDictionary[Allocation, set[CudaStream]]()

    def record(self, allocation: Allocation, stream: CudaStream) -> None:
        self._recorded.setdefault(allocation, set()).add(stream)

    def free(self, allocation: Allocation, tick: int) -> None:
        home = self._homes.get(allocation, self._legacy)
        last = {step.stream: step for _, step in [*self._ordering.unfinished(allocation)][::-1]}
        last.pop(home, None)
        for clock in map(self._ordering.clock_of, self._recorded.pop(allocation, ())):
            last = {own: step for own, step in last.items() if step.number > clock.get(own, 0)}
        self._freed += (_Freed(home, allocation.data.size, tick, step) for step in last.values())

    def allocate(self, allocation: Allocation, home: CudaStream, tick: int) -> None:
        """Makes a new tensor inherit the users of every freed one that it could fit in."""
        if home is not self._legacy:
            self._homes[allocation] = home
        size, users = allocation.data.size, []
        for each in self._freed:
            if each.home is home and each.size >= size and each.tick < tick:
                users.append(each.user)
        for step in {e.stream: e for e in sorted(users, key=lambda e: e.number)}.values():
            self._ordering.inherit(allocation, BufferAccess(0, size, size, _VERB), step)
