"""Knows a launch that is repeated on unchanged inputs, and gives its results without running it."""

import dataclasses
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation
from ptxscope.emulator.reports import Use
from ptxscope.host.contents import Content
from ptxscope.host.launches import HostLaunch

_MOST_LAUNCHES = 64
_MOST_BYTES = 128 << 20  # of results that are kept to be written again
_ALWAYS_HASHED = 1 << 20  # bytes
_HASHED_FOR_EACH_TOUCHED = 16  # past this, hashing would cost more than running

# Equal only if the contents are: a digest, or a token that stands until the next write.
_State = object


class _Effect(NamedTuple):
    """What one launch did to one allocation."""

    use: Use
    size: int
    is_hashed: bool
    before: _State | None  # the first time, nothing says which allocations to look at before
    after: _State
    result: Content | None

    def holds_for(self, now: _State, size: int) -> bool:
        """Whether the launch would see the same, and its result here can be had."""
        if now == self.after:
            return now == self.before or not (self.use.read and self.use.written)
        is_overwritten = not self.use.read and self.use.written == self.size == size
        return self.result is not None and (now == self.before or is_overwritten)


class _Known(NamedTuple):
    outcome: CheckedRun
    effects: list[_Effect]
    nbytes: int  # of their results


class Repeats:
    """The launches known on one device. It keeps neither the device nor its allocations alive."""

    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, _Known] = OrderedDict()
        self._nbytes = 0
        self._unseen: list[weakref.ref[Allocation]] = []  # that the host may write at any time
        # Each with the count of the host's writes at which it was taken.
        self._states = weakref.WeakKeyDictionary[Allocation, tuple[int | None, _State]]()

    def start(self) -> None:
        """Before each launch: forgets the state of what the host may have written unseen."""
        while self._unseen:
            if allocation := self._unseen.pop()():
                self._states.pop(allocation, None)

    def recall(self, launch: HostLaunch) -> CheckedRun | None:
        """If the launch is a repeat, puts its results on the device and returns its run."""
        device, known = launch.module.device, self._known.get(launch.key)
        if not known or any(each.use.address not in device.allocations for each in known.effects):
            return None
        effects = {device.allocations[each.use.address]: each for each in known.effects}
        for allocation, effect in effects.items():
            now = self._state(launch, allocation, effect.is_hashed)
            if not effect.holds_for(now, allocation.data.size):
                return None
        self._known.move_to_end(launch.key)
        for allocation, effect in effects.items():
            if effect.result and self._states[allocation][1] != effect.after:
                effect.result.restore(device, allocation)
                self._states[allocation] = launch.host_writes(allocation), effect.after
        return dataclasses.replace(known.outcome, uses={a: e.use for a, e in effects.items()})

    def run(self, launch: HostLaunch, check: Callable[[], CheckedRun]) -> CheckedRun:
        """Calls `check`, and remembers what the launch did."""
        earlier, before = self._known.pop(launch.key, None), {}
        self._nbytes -= earlier.nbytes if earlier else 0
        for effect in earlier.effects if earlier else ():
            allocation = launch.module.device.allocations.get(effect.use.address)
            if allocation and effect.use.written and effect.is_hashed:
                before[allocation] = self._state(launch, allocation, True)
        outcome = check()
        for allocation, use in outcome.uses.items():
            if use.written:
                self._states.pop(allocation, None)
        if _is_repeatable(launch, outcome):
            self._keep(launch, outcome, before)
        return outcome

    def _state(self, launch: HostLaunch, allocation: Allocation, may_hash: bool) -> _State:
        writes, known = launch.host_writes(allocation), self._states.get(allocation)
        if not known or known[0] != writes:
            state = Content.of(launch.module.device, allocation).digest() if may_hash else _State()
            known = self._states[allocation] = writes, state
            if writes is None:
                self._unseen.append(weakref.ref(allocation))
        return known[1]

    def _keep(
        self, launch: HostLaunch, outcome: CheckedRun, before: dict[Allocation, _State]
    ) -> None:
        effects, room = [], _MOST_BYTES
        for allocation, use in outcome.uses.items():
            size, touched = allocation.data.size, use.read + use.written
            is_hashed = size <= _ALWAYS_HASHED + _HASHED_FOR_EACH_TOUCHED * touched
            was, now = before.get(allocation), self._state(launch, allocation, is_hashed)
            result, room = None, room - sum(map(len, use.stretches))
            if was not in (None, now) and size <= room:
                result = Content.of(launch.module.device, allocation).copy()
                room -= result.nbytes
            effects.append(_Effect(use, size, is_hashed, was, now, result))
        known = _Known(dataclasses.replace(outcome, uses={}), effects, _MOST_BYTES - room)
        self._known[launch.key] = known
        self._nbytes += known.nbytes
        while len(self._known) > _MOST_LAUNCHES or self._nbytes > _MOST_BYTES:
            self._nbytes -= self._known.popitem(last=False)[1].nbytes


def _is_repeatable(launch: HostLaunch, outcome: CheckedRun) -> bool:
    """Whether a launch may be recalled.

    A stray access, or one to the device's heap, depends on memory that has no state here.
    """
    uses_heap = outcome.reads_heap or outcome.writes_heap
    may_allocate = "malloc" in launch.module.module.functions
    strays = any(each.kind == "out-of-bounds" for each in outcome.faults)
    return outcome.is_complete and not (uses_heap or may_allocate or strays)
