"""Knows a launch that is repeated on unchanged inputs, and gives its results without running it."""

import dataclasses
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ptxscope.emulator.checking import Outcome
from ptxscope.emulator.device import Allocation
from ptxscope.emulator.reports import Use
from ptxscope.host.contents import Content
from ptxscope.host.launches import HostLaunch

MOST_LAUNCHES = 64
MOST_BYTES = 128 << 20  # of results that are kept to be written again
_ALWAYS_HASHED = 1 << 20  # bytes
_HASHED_FOR_EACH_TOUCHED = 16  # past this, hashing would cost more than running


class _Effect(NamedTuple):
    """Of one launch on one allocation."""

    use: Use
    size: int
    before: str | None  # digests; the first time, nothing says which allocations to hash before
    after: str
    result: Content | None

    def holds_for(self, now: str | None, size: int) -> bool:
        """Whether the launch would see the same, and its result here can be had."""
        if now == self.after:
            return now == self.before or not (self.use.read and self.use.written)
        is_overwritten = not self.use.read and self.use.written == self.size == size
        return self.result is not None and (now == self.before or is_overwritten)


class _Known(NamedTuple):
    outcome: Outcome
    effects: list[_Effect]

    @property
    def nbytes(self) -> int:
        return sum(each.result.nbytes for each in self.effects if each.result)


class Repeats:
    """For one device. It keeps neither that nor its allocations alive."""

    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, _Known] = OrderedDict()
        # Each with the count of the host's writes at which it was taken.
        self._digests = weakref.WeakKeyDictionary[Allocation, tuple[int | None, str]]()

    def start(self) -> None:
        """Before each launch: forgets the digests of what the host may have written unseen."""
        for allocation, (writes, _) in list(self._digests.items()):
            if writes is None:
                del self._digests[allocation]

    def recall(self, launch: HostLaunch) -> Outcome | None:
        """If it is a repeat, its results are now on the device."""
        key, device = launch.key, launch.module.device
        known = self._known.get(key)
        if not known or any(each.use.address not in device.allocations for each in known.effects):
            return None
        effects = {device.allocations[each.use.address]: each for each in known.effects}
        if not all(e.holds_for(self._digest(launch, a), a.data.size) for a, e in effects.items()):
            return None
        self._known.move_to_end(key)
        for allocation, effect in effects.items():
            if effect.result and self._digest(launch, allocation) != effect.after:
                effect.result.restore(device, allocation)
                self._digests[allocation] = launch.host_writes(allocation), effect.after
        return dataclasses.replace(known.outcome, uses={a: e.use for a, e in effects.items()})

    def run(self, launch: HostLaunch, check: Callable[[], Outcome]) -> Outcome:
        """Remembers what `check` does."""
        earlier = self._known.pop(launch.key, None)
        written = (e.use.address for e in (earlier.effects if earlier else ()) if e.use.written)
        present = filter(None, map(launch.module.device.allocations.get, written))
        before = {each: self._digest(launch, each) for each in present}
        outcome = check()
        for allocation, use in outcome.uses.items():
            if use.written:
                self._digests.pop(allocation, None)
        if _is_worth_keeping(launch, outcome):
            self._keep(launch, outcome, before)
        return outcome

    def _digest(self, launch: HostLaunch, allocation: Allocation) -> str:
        writes, known = launch.host_writes(allocation), self._digests.get(allocation)
        if not known or known[0] != writes:
            known = writes, Content.of(launch.module.device, allocation).digest()
            self._digests[allocation] = known
        return known[1]

    def _keep(self, launch: HostLaunch, outcome: Outcome, before: dict[Allocation, str]) -> None:
        effects, room = [], MOST_BYTES
        for allocation, use in outcome.uses.items():
            was, now, result = before.get(allocation), self._digest(launch, allocation), None
            if was not in (None, now) and allocation.data.size <= room:
                result = Content.of(launch.module.device, allocation).copy()
                room -= result.nbytes
            effects.append(_Effect(use, allocation.data.size, was, now, result))
        self._known[launch.key] = _Known(dataclasses.replace(outcome, uses={}), effects)
        while (
            len(self._known) > MOST_LAUNCHES
            or sum(each.nbytes for each in self._known.values()) > MOST_BYTES
        ):
            self._known.popitem(last=False)


def _is_worth_keeping(launch: HostLaunch, outcome: Outcome) -> bool:
    """A stray access, or one to the device's heap, depends on memory that is not hashed."""
    has_heap = "malloc" in launch.module.module.functions
    strays = any(each.kind == "out-of-bounds" for each in outcome.faults)
    if has_heap or strays or not outcome.is_complete:
        return False
    touched = sum(use.read + use.written for use in outcome.uses.values())
    hashed = sum(each.data.size for each in outcome.uses)
    return hashed <= _ALWAYS_HASHED + _HASHED_FOR_EACH_TOUCHED * touched + outcome.steps
