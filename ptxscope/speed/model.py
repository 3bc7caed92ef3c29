"""A launch's time on a device. docs/evaluation.md gives the model's error.

1. Each machine instruction takes an issue slot and cycles of its pipe. An access takes the
   load-store unit for its wavefronts, its cache lines or a request's least, whichever is most.
2. L2 gets the sectors that miss in the block's share of L1, unless other blocks keep them there.
3. DRAM gets the bytes that a window of blocks touches: those that run together, or as many as L2
   holds. It reads 64 bytes at a time, and reads a sector that is written in part.
4. A block alone takes the sum of its phases between barriers. In each, one warp's latency overlaps
   the busiest unit. Resident blocks overlap that time with their demand on the units.
5. Waves of blocks follow each other. The last may be part full, and ends late where blocks differ.
6. The launch lasts at least as long as the queues for block dispatch and for atomics, and adds the
   device's overhead.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.hardware import rates
from ptxscope.hardware.rates import Speeds
from ptxscope.results import Forecast
from ptxscope.speed.costs import Busy
from ptxscope.speed.demand import Demand

# Two times that overlap give (aⁿ + bⁿ)^(1/n). These powers and cycles are fitted to an H100's
# timings of the kernels that were not held back, and to the published timings of other GPUs.
_WITHIN_PHASE = 1.26  # a block's latency with its busiest unit
_BETWEEN_BLOCKS = 2
_BETWEEN_UNITS = 3.6
_BLOCK_START_CYCLES = 350
_FIRST_MISS_CYCLES = 1450  # before a launch's first reads flow, and after its last
_TAIL = 0.45  # of a wave, for each average block's work by which the busiest exceeds it

_OF_SCHEDULER = ("issue", "FP32", "FP64", "integer", "integer multiply", "special functions")
_OF_DEVICE = ("L2", "DRAM")
_TENSOR = "tensor cores"


class _Block(NamedTuple):
    """The average one, in cycles."""

    warps: int
    busy: Busy
    latency: float
    alone: float  # its time with a multiprocessor to itself


def forecast(demand: Demand) -> Forecast:
    """Raises PtxscopeError if the code has no line table, or the device's file lacks a figure."""
    if not demand.sample.has_line_table:
        raise PtxscopeError("its machine code has no line table; build it with -lineinfo")
    sample, speeds, block = demand.sample, demand.speeds, _block(demand)
    blocks, wave = math.prod(sample.plan.grid), sample.resident_blocks * speeds.count
    full_waves, rest = divmod(blocks, wave)
    waves = math.ceil(blocks / wave)
    cycles = full_waves * _wave(block, wave, speeds) + (_wave(block, rest, speeds) if rest else 0)
    # Where blocks differ, the busiest end late; and no launch is shorter than one of them.
    cycles *= 1 + _TAIL * (sample.imbalance - 1) / waves
    cycles = max(cycles, _stretched(block.alone, sample.imbalance))
    queues = {
        "atomics": demand.atomic_cycles,
        "block dispatch": blocks * speeds.model.block_dispatch_cycles,
    }
    cycles = max(cycles, *queues.values()) + (_FIRST_MISS_CYCLES if demand.dram.read else 0)

    average = blocks / speeds.count
    parts = {
        unit: each * (average if unit in _OF_DEVICE else math.ceil(average))
        for unit, each in block.busy.items()
    }
    parts["latency"] = max(block.latency * waves, _stretched(block.latency, sample.imbalance))
    parts_us = {name: n / speeds.cycles_per_us for name, n in (parts | queues).items() if n}
    parts_us["launch"] = speeds.launch_us
    return Forecast(
        time_us=speeds.launch_us + cycles / speeds.cycles_per_us,
        limit=max(parts_us, key=parts_us.__getitem__),
        parts_us=parts_us,
        resident_blocks=sample.resident_blocks,
        waves=blocks / wave,
        dram_bytes=round(demand.dram.total),
        sampling_error_pct=100 * sample.error,
    )


def _block(demand: Demand) -> _Block:
    """Times the average block. Its warps overlap within a phase, but phases do not overlap."""
    speeds, warps, blocks = demand.speeds, demand.block_warps, math.prod(demand.sample.plan.grid)
    # A device's tensor rates are already those at the lower clock.
    clock = speeds.model.tensor_clock_share if demand.busy.get(_TENSOR) else 1

    def share_of(busy: Busy) -> Busy:
        return {
            unit: cycles / blocks / (1 if unit in (*_OF_DEVICE, _TENSOR) else clock)
            for unit, cycles in busy.items()
        }

    latency = alone = float(_BLOCK_START_CYCLES)
    for phase in demand.phases:
        own = phase.latency / (blocks * warps)
        busy = _when_active(share_of(phase.busy), 0, speeds)
        # One warp's use of its scheduler is within its latency.
        one_warp = (
            max(busy.pop(unit, 0) for unit in (*_OF_SCHEDULER, _TENSOR)) * rates.SCHEDULERS / warps
        )
        busiest = max([one_warp * math.ceil(warps / rates.SCHEDULERS), *busy.values()])
        latency, alone = latency + own, alone + _joined(own, busiest, one_warp, _WITHIN_PHASE)
    return _Block(warps, share_of(demand.busy), latency, alone)


def _wave(block: _Block, blocks: int, speeds: Speeds) -> float:
    """The cycles that `blocks` take together, each using the units that the others leave idle."""
    resident = math.ceil(blocks / speeds.count)
    busy = _when_active(block.busy, blocks / (resident * speeds.count), speeds)
    warps = resident * block.warps / rates.SCHEDULERS
    unevenness = math.ceil(warps) / warps  # the scheduler with the most warps ends last
    tensor = busy.pop(_TENSOR, 0) * unevenness
    pipe = max(busy.pop(unit, 0) for unit in _OF_SCHEDULER) * unevenness
    busiest = max(_overlapped([pipe, *busy.values()], _BETWEEN_UNITS), tensor)
    return _joined(block.alone, resident * busiest, busiest, _BETWEEN_BLOCKS)


def _joined(alone: float, busy: float, common: float, power: float) -> float:
    """Combines one block's time alone with a unit's time for all; both include `common`."""
    return float((alone**power + busy**power - min(common, alone) ** power) ** (1 / power))


def _when_active(busy: Busy, share: float, speeds: Speeds) -> Busy:
    """Scales the L2 and DRAM cycles for when only `share` of the multiprocessors are active."""
    least = speeds.model.L2_bytes_per_SM_cycle / rates.PORT_BYTES
    scales = {"L2": max(share, least), "DRAM": share}
    return {unit: cycles * scales.get(unit, 1) for unit, cycles in busy.items()}


def _stretched(cycles: float, work: float) -> float:
    """An average block's time, for one with this many times its work."""
    return _BLOCK_START_CYCLES + (cycles - _BLOCK_START_CYCLES) * work


def _overlapped(times: Iterable[float], power: float) -> float:
    return float(sum(each**power for each in times) ** (1 / power))
