"""What a launch asks of each unit of a device, and how long its warps wait, in cycles."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ptxscope.hardware.architectures import WARP_SIZE
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.hardware.rates import Speeds
from ptxscope.speed import reuse, waits
from ptxscope.speed.costs import ASYNCHRONOUS_PRODUCTS, Busy, Cost, Pricing, summed
from ptxscope.speed.machine import MachineStep, bulk_accesses
from ptxscope.speed.ptx_lines import PtxLine
from ptxscope.speed.sampling import Sample

# This many lines in a row share a queue for their atomics, and L2 has so many queues for each SM.
_LINES_A_QUEUE, _QUEUES_AN_SM = 4, 0.5
_GLOBAL_ATOMICS = ("ATOM", "ATOMG", "RED", "REDG")
_FLOAT_SUM = re.compile(r"\.ADD\.B?F")
_DIRTY_SHARE = 0.5  # of L2, at a launch's end
# What a byte costs DRAM against one that is read, and what more if nothing near it is written.
_WRITE_COST, _LONE_WRITE_COST = 1.1, 3


@dataclass(frozen=True, eq=False)
class Demand:
    """One launch on one device. Each figure is worked out once, when it is first asked for.

    That raises PtxscopeError if the device's file lacks a rate that the kernel needs.
    """

    sample: Sample
    device: DeviceDescription

    @property
    def block_warps(self) -> int:
        return math.ceil(math.prod(self.sample.plan.block) / WARP_SIZE)

    @cached_property
    def speeds(self) -> Speeds:
        return Speeds(self.device, self.sample.kernel.build.arch)

    @cached_property
    def dram(self) -> reuse.Memory:
        sample, speeds = self.sample, self.speeds
        return reuse.memory(sample, reuse.streams(sample), speeds.count, speeds.l2_capacity)

    @cached_property
    def phases(self) -> list[waits.Phase]:
        return waits.phases(self._costs, self.block_warps, self._engines())

    @cached_property
    def busy(self) -> Busy:
        return self._total(self._costs)

    def busy_with(self, listing: Sequence[MachineStep]) -> Busy:
        """Like `busy`, for a listing that makes other requests for the same bytes of DRAM."""
        return self._total(self._pricing.of_steps(listing, self.sample.lines, self.block_warps))

    @cached_property
    def atomic_cycles(self) -> float:
        """The cycles that global atomics spend queueing, over the whole grid."""
        turns, model = reuse.atomics(self.sample), self.speeds.model
        if not turns.at_line:
            return 0
        lines = max(turns.total / turns.at_line, 1)
        at_once = min(lines / _LINES_A_QUEUE, _QUEUES_AN_SM * self.speeds.count)
        cycles = turns.total * model.atomic_sector_cycles / max(at_once, 1)
        steps = [
            each for each in self.sample.listing if each.name in _GLOBAL_ATOMICS and each.warps
        ]
        if any(_FLOAT_SUM.search(each.sass.opcode) for each in steps):
            cycles = max(cycles, turns.at_address * model.atomic_float_cycles)
        # ptxas may have one lane make a warp's atomics, where the emulator counted them all.
        made = sum(each.turns for step in steps for each in step.accesses if each.space == "global")
        own = (each for each in self.sample.lines.values() if each.name in ("atom", "red"))
        asked = sum(each.spaces["global"].turns for each in own if "global" in each.spaces)
        return float(cycles * (min(made / asked, 1) if made and asked else 1))

    @cached_property
    def _pricing(self) -> Pricing:
        return Pricing(self.speeds, self.dram)

    @cached_property
    def _costs(self) -> list[Cost]:
        return self._pricing.of_steps(self.sample.listing, self.sample.lines, self.block_warps)

    def _of_engines(self, lines: Iterable[PtxLine]) -> Busy:
        return summed(part for each in lines for part in self._pricing.of_engines(each).items())

    def _total(self, costs: Iterable[Cost]) -> Busy:
        parts = [self._of_engines(self.sample.lines.values()), *(each.busy for each in costs)]
        total = summed(itertools.chain.from_iterable(each.items() for each in parts))
        # All of it, even where no machine instruction is known for a product.
        total["tensor cores"] = sum(map(self._pricing.tensor_cycles, self.sample.lines.values()))
        # What L2 still holds at the end is written back later.
        written = max(self.dram.written - self.speeds.l2_capacity * _DIRTY_SHARE, 0)
        cost = _WRITE_COST + _LONE_WRITE_COST * self.dram.lone / max(self.dram.written, 1)
        total["DRAM"] += (self.dram.read + written * cost) / self.speeds.dram_bytes
        return dict(total)

    def _engines(self) -> waits.Engines:
        lines = self.sample.lines.values()
        products = self._of_engines(each for each in lines if each.name in ASYNCHRONOUS_PRODUCTS)
        runs = sum(each.warps for each in self.sample.listing if "GMMA" in each.name)
        loads = [
            (line, each)
            for line in lines
            for each in bulk_accesses(line)
            if each.space == "global" and not line.writes("global")
        ]
        copies = sum(line.active for line, _ in loads)
        latency = sum(line.active * self._pricing.load_cycles(each, 1) for line, each in loads)
        return waits.Engines(
            product=max(products.values(), default=0) / max(runs, 1),
            copy=self._of_engines(line for line, _ in loads).get("L2", 0) / max(copies, 1),
            copy_latency=latency / max(copies, 1),
        )
