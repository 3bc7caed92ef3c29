"""Which buffers hold other data than they would on a GPU, and whether a launch is steered by it."""

import dataclasses
import weakref
from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np

from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.faults import Obstacle
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.native import CoreError
from ptxscope.emulator.races import FORWARD
from ptxscope.emulator.reports import FaultCode
from ptxscope.emulator.runs import Budget, Runner
from ptxscope.host import block_samples
from ptxscope.host.launches import HostLaunch
from ptxscope.outputs.execution import stage
from ptxscope.recording.bench.capture import edge_blocks
from ptxscope.recording.capture import Recorded

# The host wrote a `derived` buffer after a launch was skipped, perhaps from that launch's results.
Doubt = Literal["unknown", "cut", "derived"]
_WORDS: dict[Doubt, str] = {
    "unknown": "which a skipped launch would have written; a GPU gives it real data",
    "cut": "of which only the start was kept; raise --max-recorded",
    "derived": "which the host may have made from a skipped launch's results; a GPU settles that",
}
_STEERED = {FaultCode.UNDEFINED_ADDRESS, FaultCode.UNDEFINED_BRANCH}
_CHUNK_BYTES, _PROBES = 1 << 22, 4096


def in_words(name: str, doubt: Doubt) -> str:
    return f"`{name}`, {_WORDS[doubt]}"


class Unknowns:
    """Tracks doubtful buffers over all of a command's processes, which may pass on results."""

    def __init__(self) -> None:
        self.has_skipped = False
        # Each holds until the count of the host's writes moves on.
        self._marks = weakref.WeakKeyDictionary[Allocation, tuple[int | None, Doubt | None]]()

    def of(self, launch: HostLaunch, allocation: Allocation) -> Doubt | None:
        if not self.has_skipped:
            return None
        writes, doubt = self._marks.get(allocation, (-1, None))
        if writes is None:  # the host may have written it unseen
            return doubt or "derived"
        return doubt if writes == launch.host_writes(allocation) else "derived"

    def mark(self, launch: HostLaunch, written: Iterable[Allocation], doubt: Doubt | None) -> None:
        for each in written:
            self._marks[each] = launch.host_writes(each), doubt

    def skip(self, launch: HostLaunch, written: Collection[Allocation]) -> None:
        """Marks a skipped launch's outputs as written, so that reading them is no fault."""
        device = launch.module.device
        if not self.has_skipped:
            self.mark(launch, device.allocations.values(), None)
            self.has_skipped = True
        for each in written:
            if self.of(launch, each) != "unknown":
                _zero_unwritten(device, each)
            device.mark_written(each.address, each.data.size)
        self.mark(launch, written, "unknown")


def _zero_unwritten(device: Device, allocation: Allocation) -> None:
    """Zeroes a tensor's poison. Other memory is zero already, and best left untouched."""
    step = max(allocation.data.size // _PROBES, 1)
    for start in range(0, allocation.data.size, _CHUNK_BYTES):
        chunk = allocation.data[start : start + _CHUNK_BYTES]
        if chunk[::step].any():
            chunk &= ~device.unwritten_bits(allocation.address + start, chunk.size)


def is_steered_by(launch: Recorded, names: Collection[str], budget: Budget) -> bool:
    """Whether those buffers decide an address or a branch, in its first, middle or last block.

    They are made unwritten, and the emulator follows their bits. If it cannot tell, they may.
    """
    buffers = (
        dataclasses.replace(each, fill="poison", pointers=()) if each.name in names else each
        for each in launch.plan.buffers
    )
    plan = dataclasses.replace(launch.plan, buffers=tuple(buffers))
    if isinstance(staged := stage(launch.kernel, plan, 0, budget), Obstacle):
        return True
    bound, placed = staged
    for each in (placed[name].allocation for name in names if placed[name].buffer.symbol):
        bound.device.mark_written(each.address, each.data.size, np.full_like(each.data, 0xFF))
    blocks = sorted({*edge_blocks(plan.grid), block_samples.middle_block(plan.grid)})
    try:
        with Runner(dataclasses.replace(bound, sample=blocks)) as runner:
            run = runner.run(FORWARD)
    except (Unsupported, CoreError):
        return True
    return bool(run.report.stop or run.fault_codes & _STEERED)
