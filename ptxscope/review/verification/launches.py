"""Runs each of a candidate's launches whole, in part or not at all, and estimates its time."""

import dataclasses
import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxscope.emulator import checking
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Array
from ptxscope.emulator.faults import Obstacle
from ptxscope.emulator.runs import Launch
from ptxscope.errors import PtxscopeError
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.host import block_samples
from ptxscope.host.launches import HostLaunch, HostRead
from ptxscope.host.session import PendingRun
from ptxscope.inputs.build import Kernel
from ptxscope.launch.plan import Plan
from ptxscope.results import Forecast
from ptxscope.speed import model, strata
from ptxscope.speed.demand import Demand
from ptxscope.speed.sampling import sample_in_place

_SAMPLED_BLOCKS = 8
_SKIPPED = CheckedRun(is_complete=True)


class Sampled(NamedTuple):
    kernel: Kernel
    blocks: int
    of: int
    # Each buffer that the sample wrote, before and after. None if other blocks may add to them.
    buffers: list[tuple[Array, Array]] | None = None

    def written(self, result: Array) -> Array | None:
        """Which of a result's elements the sample wrote, if the result is one of its buffers."""
        bits = result.reshape(-1).view(f"u{result.itemsize}")
        for before, after in self.buffers or ():
            if np.array_equal(after, bits.view(np.uint8)):
                return np.asarray(before.view(bits.dtype) != bits)
        return None


class LaunchTime(NamedTuple):
    kernel: Kernel
    forecast: Forecast | None = None
    reason: str | None = None  # why there is none, if one was asked for


@dataclass
class Call:
    """What to do with the launches of one call of a module, and what came of them."""

    most_steps: int  # for a launch to be run whole
    device: DeviceDescription | None = None  # to estimate times for
    most_skipped: int | None = None  # with a number, none is run
    launches: int = 0
    steps: int = 0
    sampled: Sampled | None = None
    sampled_trial: Sampled | None = None
    left_out: int = 0  # the launches after that one, which lack its results
    forecasts: list[LaunchTime] = field(default_factory=list)
    _known: dict[Hashable, LaunchTime] = field(default_factory=dict)

    def check(self, launch: HostLaunch, bound: Launch) -> CheckedRun:
        self.launches += 1
        if self.most_skipped is not None:
            if self.launches > self.most_skipped:  # it may be waiting for a kernel's result
                return CheckedRun(obstacle=Obstacle("steps", "its kernels are left out"))
            return _SKIPPED
        if not launch.is_trial:
            key = launch.kernel, launch.grid, launch.block
            if self.device and key not in self._known:
                self._known[key] = _forecast(launch.kernel, bound, self.device)
            self.forecasts.append(self._known.get(key, LaunchTime(launch.kernel)))
        if self.sampled:
            self.left_out += 1
            return _SKIPPED
        if not block_samples.is_too_large(bound, self.most_steps, _SAMPLED_BLOCKS):
            outcome = checking.check(bound)
        elif launch.is_trial:  # its sample would spoil that of the launch that counts
            self.sampled_trial = Sampled(launch.kernel, 0, bound.blocks)
            return _SKIPPED
        else:
            outcome = self._sample(launch.kernel, bound)
        self.steps += outcome.steps
        return outcome

    def _sample(self, kernel: Kernel, launch: Launch) -> CheckedRun:
        between = strata.of_equal_weight(launch.blocks, _SAMPLED_BLOCKS - 2)
        blocks = sorted({0, *between, launch.blocks - 1})
        part = dataclasses.replace(launch, sample=blocks)
        before = {each: each.data.copy() for each in launch.device.allocations.values()}
        outcome = block_samples.check(launch, blocks)
        buffers = None
        if outcome.is_complete and not block_samples.shares_results(launch, outcome):
            written = (each for each, use in outcome.uses.items() if use.written)
            buffers = [(before[each], each.data.copy()) for each in written]
        self.sampled = Sampled(kernel, part.blocks, launch.blocks, buffers)
        return dataclasses.replace(outcome, is_complete=not outcome.obstacle)


class Watcher:
    """The session's observer. Outside a call, launches are run as ever."""

    call: Call | None = None
    checks_tuning = True

    @property
    def leaves_out_blocks(self) -> bool:
        return bool(self.call and (self.call.most_skipped is not None or self.call.sampled))

    def watch(self, launch: HostLaunch, run: PendingRun) -> CheckedRun:
        return run(functools.partial(self.call.check, launch)) if self.call else run()

    def wants_general(self, kernel: Kernel) -> bool:
        return False

    def wants_run(self, launch: HostLaunch) -> bool:
        return True

    def repeat(self, launch: HostLaunch) -> None:
        """Is never called, since every launch is wanted."""

    def read_back(self, read: HostRead) -> None:
        """The harness hands over the results itself."""


def _forecast(kernel: Kernel, launch: Launch, device: DeviceDescription) -> LaunchTime:
    plan = Plan(kernel.symbol, {}, launch.grid, launch.block, launch.shared_bytes, b"", (), ())
    try:
        return LaunchTime(
            kernel, model.forecast(Demand(sample_in_place(kernel, plan, launch), device))
        )
    except PtxscopeError as error:
        return LaunchTime(kernel, reason=str(error))
