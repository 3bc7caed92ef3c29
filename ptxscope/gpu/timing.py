"""The timing protocol of docs/reference/speed.md. Only the worker imports this."""

import itertools
import statistics
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda

from ptxscope.errors import PtxscopeError
from ptxscope.gpu import speed
from ptxscope.gpu.device import LoadedKernel, Region, launch, octets
from ptxscope.gpu.messages import Gpu, Loadable, TimePair
from ptxscope.launch.buffers import Buffer
from ptxscope.results import Speed

_WARM_UP_SECONDS = 0.3
_HOLD_TIMEOUT_NS = 10**9
_HOLD_ATTEMPTS = 3
_FLUSH_OVER_L2 = 2  # the cache is not strictly least-recently-used, so its own size is too little
_FLUSH_THREADS, _SECTOR_BYTES = 256, 32
_RELEASED, _EXPIRED = 0, 1  # the words that the host and the hold kernel write a ticket to
_ONE = (1, 1, 1)


class Timer:
    def __init__(self, request: TimePair, gpu: Gpu, report: Callable[[str], None]) -> None:
        self.request, self.gpu, self.report = request, gpu, report
        self.random = np.random.default_rng(request.seed)
        self.stream = cuda.Stream()
        self.events = [(cuda.Event(), cuda.Event()) for _ in range(speed.ARMS)]
        ptx = Path(__file__).with_name("helpers.ptx").read_bytes()
        self.helpers = cuda.module_from_buffer(ptx + b"\0")
        self.hold, self.delay, self.flush, self.empty = (
            self.helpers.get_function(f"ptxscope_{name}")
            for name in ("hold", "delay", "flush", "empty")
        )
        self.flags = cuda.pagelocked_zeros(2, np.uint32, mem_flags=cuda.host_alloc_flags.DEVICEMAP)
        self.tickets = itertools.count(1)
        block_bytes = _FLUSH_THREADS * _SECTOR_BYTES
        self.flush_blocks = max(_FLUSH_OVER_L2 * gpu.l2_bytes // block_bytes, 1)
        self.filler = cuda.mem_alloc(self.flush_blocks * block_bytes) if request.cold else None
        self.pool: dict[Buffer, Region] = {}
        self.pristine: dict[Buffer, Any] = {}  # device copies of the inputs that get overwritten

    def measure(self) -> Speed:
        request = self.request
        for side, kernel in (("old", request.old), ("new", request.new)):
            if fault := self._find_overwritten_inputs(kernel):
                return Speed(verdict="not_measured", reason=f"the {side} kernel faults: {fault}")
        count = speed.blocks_per_round(self._warm_up(), request.max_time)
        empty = [self._launch_empty] * speed.ARMS
        blocks = (self._block(empty, [None] * speed.ARMS) for _ in range(speed.BLOCKS))
        empty_us = statistics.median(sample for block in blocks for sample in block)
        decision, rounds = speed.sample_until_decided(
            self._rounds(count), request.margin, request.comparisons
        )
        old, new = speed.summarise(rounds)
        return Speed(
            verdict=decision.verdict,
            reason=_reason(decision),
            delta_pct=decision.interval.estimate,
            low_pct=decision.interval.low,
            high_pct=decision.interval.high,
            control_pct=decision.control.estimate,
            rounds=decision.rounds,
            old=old,
            new=new,
            empty_us=empty_us,
        )

    def _load(self, kernel: Loadable) -> LoadedKernel:
        return LoadedKernel(kernel, self.request.seed, self.pool)

    def _find_overwritten_inputs(self, kernel: Loadable) -> str | None:
        loaded = self._load(kernel)
        run = loaded.run()
        for region in (loaded.regions[name] for name in run.written):
            region.reset()
            if region.buffer.fill != "poison" and region.buffer not in self.pristine:
                self.pristine[region.buffer] = cuda.mem_alloc(region.buffer.nbytes)
                cuda.memcpy_htod(self.pristine[region.buffer], octets(region.initial))
        self.report("loaded")
        return run.fault

    def _warm_up(self) -> float:
        """Gives the microseconds that the kernels of one block then take."""
        # Everything runs once before the first hold: a first launch may wait for an idle device.
        launch(self.delay, _ONE, _ONE, bytes(4), self.stream)
        self._launch_empty(self.stream)
        arms = [self._load(self.request.old), self._load(self.request.new)]
        deadline = time.monotonic() + _WARM_UP_SECONDS
        while time.monotonic() < deadline:
            self._run_untimed(arms)
        self.report("warmed up")
        return sum(self._block([arm.launch for arm in arms * 2], [*arms * 2]))

    def _run_untimed(self, arms: list[LoadedKernel]) -> None:
        for arm in arms:
            self._prepare(arm)
            arm.launch(self.stream)
        self.stream.synchronize()

    def _launch_empty(self, stream: Any) -> None:
        launch(self.empty, _ONE, _ONE, b"", stream)

    def _rounds(self, blocks: int) -> Iterator[speed.Round]:
        deadline = time.monotonic() + self.request.max_time
        kernels = [self.request.old] * 2 + [self.request.new] * 2
        for number in itertools.count(1):
            # Where a module lands in memory biases its time, so each round loads afresh.
            loaded = {arm: self._load(kernels[arm]) for arm in self.random.permutation(speed.ARMS)}
            self._run_untimed(list(loaded.values()))
            samples = np.empty((speed.ARMS, blocks))
            for block in range(blocks):
                order = self.random.permutation(speed.ARMS)
                arms = [loaded[arm] for arm in order]
                samples[order, block] = self._block([arm.launch for arm in arms], [*arms])
                self.report(f"round {number}")
            yield samples
            if number >= speed.LEAST_ROUNDS and time.monotonic() > deadline:
                return

    def _block(
        self, launchers: Sequence[Callable[[Any], None]], arms: list[LoadedKernel | None]
    ) -> list[float]:
        """Takes one sample of each arm. All are queued first, so the host is never timed."""
        for _ in range(_HOLD_ATTEMPTS):
            ticket = next(self.tickets)
            self._queue(ticket, launchers, arms)
            self.stream.synchronize()
            if self.flags[_EXPIRED] != ticket:
                return [1000 * stop.time_since(start) for start, stop in self.events]
            self.report("the host fell behind; sampling again")
        raise PtxscopeError(
            f"the host took over {_HOLD_TIMEOUT_NS / 1e9:g} s to queue its launches, "
            f"{_HOLD_ATTEMPTS} times running, and would have been timed with them; "
            "use a less busy machine, with no profiler or debugger attached"
        )

    def _queue(
        self,
        ticket: int,
        launchers: Sequence[Callable[[Any], None]],
        arms: list[LoadedKernel | None],
    ) -> None:
        flags = int(self.flags.base.get_device_pointer())
        launch(
            self.hold,
            _ONE,
            _ONE,
            struct.pack("<QI4xQ", flags, ticket, _HOLD_TIMEOUT_NS),
            self.stream,
        )
        try:
            for launcher, arm, (start, stop) in zip(launchers, arms, self.events, strict=True):
                if arm:
                    self._prepare(arm)
                cycles = int(self.random.integers(max(self.gpu.clock_khz // 1000, 1)))  # under 1 µs
                launch(self.delay, _ONE, _ONE, struct.pack("<I", cycles), self.stream)
                start.record(self.stream)
                launcher(self.stream)
                stop.record(self.stream)
        finally:
            self.flags[_RELEASED] = ticket

    def _prepare(self, arm: LoadedKernel) -> None:
        self._restore(arm)
        if self.filler is not None:
            grid, block = (self.flush_blocks, 1, 1), (_FLUSH_THREADS, 1, 1)
            launch(self.flush, grid, block, struct.pack("<Q", int(self.filler)), self.stream)
        else:
            arm.launch(self.stream)  # primes the cache
            self._restore(arm)

    def _restore(self, arm: LoadedKernel) -> None:
        for region in arm.regions.values():
            if (copy := self.pristine.get(region.buffer)) is not None:
                cuda.memcpy_dtod_async(region.address, copy, region.buffer.nbytes, self.stream)


def _reason(decision: speed.Decision) -> str | None:
    if decision.verdict == "invalid":
        return (
            f"the old kernel measured {decision.control.estimate:+.1f}% against itself; "
            "use an idle GPU with locked clocks"
        )
    if decision.verdict != "inconclusive":
        return None
    if decision.rounds < speed.LOOKS[-1]:
        return f"out of time after {decision.rounds} rounds; raise --max-time"
    return "too noisy, or too near the margin, to tell; use a larger shape or another --margin"
