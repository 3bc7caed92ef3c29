"""Knows a launch that is repeated on unchanged inputs, and gives its results without running it."""

import dataclasses
import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ptxscope.emulator.checking import Outcome
from ptxscope.emulator.device import Device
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
    """For one device. It holds no reference to it, or to its allocations."""

    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, _Known] = OrderedDict()

    def run(self, launch: HostLaunch, run: Callable[[], Outcome]) -> tuple[Outcome, bool]:
        """The outcome, and whether it is that of an earlier launch."""
        device = launch.module.device
        key = (
            weakref.ref(launch.module),
            launch.kernel.symbol,
            (launch.grid, launch.block, launch.shared_bytes, launch.is_cooperative, launch.cluster),
            launch.parameters,
        )
        digest = functools.cache(functools.partial(_digest, device))
        known = self._known.pop(key, None)
        if known and all(_holds(device, each, digest) for each in known.effects):
            self._known[key] = known
            return _repeat(device, known, digest), True
        written = [each.use.address for each in known.effects if each.use.written] if known else []
        before = {address: digest(address) for address in written}
        outcome = run()
        if _is_worth_keeping(launch, outcome):
            self._keep(key, device, outcome, before)
        return outcome, False

    def _keep(
        self, key: Hashable, device: Device, outcome: Outcome, before: dict[int, str | None]
    ) -> None:
        effects, room = [], MOST_BYTES
        for allocation, use in outcome.uses.items():
            content = Content.of(device, allocation)
            was, now = before.get(use.address), content.digest()
            is_kept = was not in (None, now) and content.nbytes <= room
            room -= content.nbytes * is_kept
            effects.append(
                _Effect(use, content.data.size, was, now, content.copy() if is_kept else None)
            )
        self._known[key] = _Known(dataclasses.replace(outcome, uses={}), effects)
        while (
            len(self._known) > MOST_LAUNCHES
            or sum(each.nbytes for each in self._known.values()) > MOST_BYTES
        ):
            self._known.popitem(last=False)


def _digest(device: Device, address: int) -> str | None:
    allocation = device.allocations.get(address)
    return Content.of(device, allocation).digest() if allocation else None


def _holds(device: Device, effect: _Effect, digest: Callable[[int], str | None]) -> bool:
    allocation = device.allocations.get(effect.use.address)
    return bool(allocation and effect.holds_for(digest(allocation.address), allocation.data.size))


def _repeat(device: Device, known: _Known, digest: Callable[[int], str | None]) -> Outcome:
    uses = {}
    for effect in known.effects:
        allocation = device.allocations[effect.use.address]
        if effect.result and digest(allocation.address) != effect.after:
            effect.result.restore(device, allocation)
        uses[allocation] = effect.use
    return dataclasses.replace(known.outcome, uses=uses)


def _is_worth_keeping(launch: HostLaunch, outcome: Outcome) -> bool:
    """A stray access, or one to the device's heap, depends on memory that is not hashed."""
    has_heap = "malloc" in launch.module.module.functions
    strays = any(each.kind == "out-of-bounds" for each in outcome.faults)
    if has_heap or strays or not outcome.is_complete:
        return False
    touched = sum(use.read + use.written for use in outcome.uses.values())
    hashed = sum(each.data.size for each in outcome.uses)
    return hashed <= _ALWAYS_HASHED + _HASHED_FOR_EACH_TOUCHED * touched + outcome.steps
