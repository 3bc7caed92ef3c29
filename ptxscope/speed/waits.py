"""How long a block's warps wait. One is followed through the listing, as ptxas scheduled it.

Each delay is weighed by how often it happens. A loop is first gone through a few times for
nothing, so that what one trip starts and a later one waits for is in flight.
"""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from ptxscope.sass.control import SCOREBOARDS
from ptxscope.sass.regions import target_of
from ptxscope.speed.costs import Busy, Cost

_BARRIER_CYCLES, _BARRIER_CYCLES_A_WARP = 12, 2
_PRODUCT_CYCLES = 40  # from the end of a `wgmma`'s work until a wait for it returns
_BRANCH_CYCLES = 10  # beyond its stall count
_DEEPEST_PIPELINE = 8
_STARTS = ("LDGSTS", "UTMALDG", "UBLKCP")
_READS_TILES = re.compile(r"LDS|\w*MMA")
_LEFT_IN_FLIGHT = re.compile(r", 0x([0-9a-f]+)")  # the operands of DEPBAR


class Phase(NamedTuple):
    """The code from one barrier to the next, summed over all the warps of the grid."""

    busy: Busy  # without what goes on beside the warps
    latency: float  # with the block alone on its multiprocessor


class Engines(NamedTuple):
    """The cycles of what a block starts and does not wait for at once."""

    product: float  # for each run of a `wgmma` in one warp
    copy: float  # for a bulk copy's bytes
    copy_latency: float


class _Pending(NamedTuple):
    ready: float = 0
    warps: float = 0
    is_counted: bool = False  # it did not start on a trip that is for nothing


class _Queue:
    """Asynchronous work, which is done in order and waited for in groups."""

    def __init__(self) -> None:
        self.free = 0.0
        self.open = _Pending()
        self.groups: deque[_Pending] = deque()

    def start(self, now: _Pending, cycles: float, latency: float) -> None:
        self.free = max(self.free, now.ready) + cycles
        self.open = max(self.open, now._replace(ready=self.free + latency))

    def commit(self) -> None:
        self.groups.append(self.open)
        self.open = _Pending()

    def all_but(self, latest: int) -> list[_Pending]:
        return [self.groups.popleft() for _ in range(len(self.groups) - latest)]


def phases(costs: Sequence[Cost], warps: int, engines: Engines) -> list[Phase]:
    """`warps` is of one block."""
    walk, loops = _Walk(warps, engines), _loops(costs)
    # A warp that only issues copies waits for room, and not for them.
    only_copies = {
        index
        for start, end in loops.items()
        if not any(_READS_TILES.match(each.step.name) for each in costs[start:end])
        for index in range(start, end)
    }
    for index, cost in enumerate(costs):
        body = range(index, loops.get(index, index))
        is_pipeline = any(costs[each].step.name in _STARTS for each in body)
        for each in [*body] * (_DEEPEST_PIPELINE if is_pipeline else 1):
            walk.run(costs[each], False, each not in only_copies)
        walk.run(cost, True, index not in only_copies)
    return [*walk.phases, Phase(walk.busy, walk.latency)]


def _loops(costs: Sequence[Cost]) -> dict[int, int]:
    """Maps the index of each loop's first instruction to the index past its last."""
    places: dict[str | None, int] = {}
    found = {}
    for index, (step, *_) in enumerate(costs):
        places |= dict.fromkeys(step.sass.labels, index)
        if step.name == "BRA" and (target := target_of(step.sass)) in places:
            found[places[target]] = index + 1
    return {start: end for start, end in found.items() if end - start > 2}  # no mere polling


class _Walk:
    def __init__(self, warps: int, engines: Engines) -> None:
        self.warps, self.engines = warps, engines
        self.clock = self.latency = self.phase_start = 0.0
        self.phases: list[Phase] = []
        self.busy: Busy = defaultdict(float)
        self.trip_busy: Busy = defaultdict(float)  # of one block, in one run of this phase
        self.boards = [_Pending()] * SCOREBOARDS
        self.copies, self.bulk_copies, self.products = _Queue(), _Queue(), _Queue()

    def run(self, cost: Cost, is_counted: bool, reads_tiles: bool) -> None:
        step, control = cost.step, cost.step.control
        awaited = [each for n, each in enumerate(self.boards) if control.waits >> n & 1]
        for each in sorted([*awaited, *self._awaited_groups(cost, reads_tiles)]):
            if each.ready > self.clock:
                if is_counted or each.is_counted:
                    self.latency += (
                        (each.ready - self.clock) * min(each.warps, step.warps) * cost.serial
                    )
                self.clock = each.ready
        now = _Pending(self.clock, step.warps, is_counted)
        if control.sets is not None and step.name != "LDGDEPBAR":
            result = now._replace(ready=self.clock + cost.result_cycles)
            self.boards[control.sets] = max(self.boards[control.sets], result)
        self._start(cost, now)
        stall = max(control.stall, 1) + (_BRANCH_CYCLES if step.name in ("BRA", "BSYNC") else 0)
        self.clock += stall
        self.latency += stall * step.warps * cost.serial * is_counted
        for unit, cycles in cost.busy.items():
            if unit != "L2" or step.name != "LDGSTS":
                self.busy[unit] += cycles * is_counted
                self.trip_busy[unit] += cycles / step.warps * self.warps
        if step.name == "BAR":
            self._meet(step.warps, is_counted)

    def _awaited_groups(self, cost: Cost, reads_tiles: bool) -> list[_Pending]:
        sass = cost.step.sass
        if "DEPBAR.LE" in sass.opcode and (left := _LEFT_IN_FLIGHT.search(sass.operands)):
            queue = self.products if cost.step.name == "WARPGROUP" else self.copies
            return queue.all_but(int(left[1], 16))
        if cost.step.name == "SYNCS":
            if self.bulk_copies.open.warps:
                self.bulk_copies.commit()
            if "PHASECHK" in sass.opcode and reads_tiles and self.bulk_copies.groups:
                return [self.bulk_copies.groups.popleft()]
        return []

    def _start(self, cost: Cost, now: _Pending) -> None:
        step, engines = cost.step, self.engines
        if step.name == "LDGSTS":
            cycles = cost.busy.get("L2", 0) / step.warps * self.warps
            self.copies.start(now, cycles, cost.result_cycles)
        elif step.name == "LDGDEPBAR":
            self.copies.commit()
        elif step.name == "UTMALDG" or step.sass.opcode.startswith("UBLKCP.S"):
            self.bulk_copies.start(now, engines.copy, engines.copy_latency)
        elif "GMMA" in step.name:
            self.products.start(now, engines.product * self.warps, _PRODUCT_CYCLES)
            if "gsb" in step.sass.operands:
                self.products.commit()

    def _meet(self, warps: float, is_counted: bool) -> None:
        """All the block's work so far is done by then, which hides what is in flight."""
        barrier = _BARRIER_CYCLES + _BARRIER_CYCLES_A_WARP * self.warps
        busiest = max(self.trip_busy.values())
        self.clock = self.phase_start = max(self.clock, self.phase_start + busiest) + barrier
        self.trip_busy.clear()
        if is_counted:
            self.phases.append(Phase(self.busy, self.latency + barrier * warps))
            self.busy, self.latency = defaultdict(float), 0.0
