"""One launch, and single runs of it in the core."""

import ctypes
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ptxscope.emulator import native, parallel, traffic
from ptxscope.emulator.device import Allocation, Array, Device
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering import noise, specials
from ptxscope.emulator.lowering.kernels import Lowered
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.lowering.program import Op, Uniform
from ptxscope.emulator.reports import FaultCode, RunReport, Stop, Use
from ptxscope.emulator.residency import Residency
from ptxscope.launch.spec import Triple
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

# That one launch can run, since a thread's number has 32 bits.
MOST_BLOCKS = (1 << 32 - CORE.kBlockShift) - 1
_MOST_STRETCHES = 1 << 18  # that are listed of one use; more would slow the launch
_SLICE = 1 << 24  # steps between looks at Ctrl-C: some hundredths of a second


@dataclass(frozen=True)
class Budget:
    steps: int = 4 * 10**9  # a warp's operation takes 32
    megabytes: int = 2048
    device: str | None = None  # whose room for blocks it has; None for its architecture's default


class Tally(NamedTuple):
    """What one operation did, summed over the threads."""

    threads: int
    skipped: int  # by its guard
    requested: int  # bytes of global memory
    distinct: int  # those that it was the first to read, or to write
    warps: int
    flops: int  # where only a run can tell how many


_TALLY_COLUMNS = np.array([*map(core_interface.field_names("Tally").index, Tally._fields)])


def sites_run(tallies: Array) -> Array:
    """For each operation, whether some thread ran it, past its guard."""
    return tallies[:, 0] > tallies[:, 1]  # `threads` and `skipped`


class Schedule(NamedTuple):
    interleaving: str = "warp"
    is_reversed: bool = False  # the last block, warp and lane go first
    is_adversarial: bool = False  # see core/races/history.h
    seed: int = 0
    delayed: tuple[int, ...] = ()  # the sites where it holds warps up; see core/execution/delays.h
    most_steps: int = 2**62
    refused_idioms: int = 0  # a bit for each; see idioms.py


@dataclass(frozen=True)
class Launch:
    module: LoadedModule
    kernel: Lowered
    grid: Triple
    block: Triple
    parameters: bytes  # laid out as the kernel reads them
    shared_bytes: int = 0
    is_cooperative: bool = True  # if not, `grid.sync()` traps, as on a GPU
    sample: Sequence[int] | None = None  # the blocks to run, by their number in the grid
    budget: Budget = Budget()
    noise_seed: int = 0  # for a kernel that was lowered to round at random
    workers: int = 1  # with more, a tally's distinct bytes are those of each part, summed
    progress: Callable[[int, int], None] | None = None  # given the blocks done, and all
    counts_traffic: bool = False
    cached_lines: int = 0  # of L1; with any, the lines that it touches are kept too
    cluster: Triple | None = None  # in blocks; None leaves it to the kernel
    residency: Residency | None = None  # None for no limit
    keeps_variation: bool = False  # what other schedules leave in its buffers
    is_triton: bool = False
    keeps_stretches: bool = False  # in its uses

    @property
    def device(self) -> Device:
        return self.module.device

    @property
    def blocks(self) -> int:
        return math.prod(self.grid) if self.sample is None else len(self.order)

    @property
    def cluster_shape(self) -> Triple:
        return self.cluster or self.kernel.cluster or (1, 1, 1)

    @property
    def cluster_blocks(self) -> int:
        return math.prod(self.cluster_shape)

    @functools.cached_property
    def order(self) -> Sequence[int]:
        """The blocks that run, cluster by cluster. A sample takes in the whole of each cluster."""
        named = range(math.prod(self.grid)) if self.sample is None else self.sample
        if self.cluster_blocks == 1:
            return named
        grid, shape = self.grid[::-1], self.cluster_shape[::-1]
        if any(not unit or size % unit for size, unit in zip(grid, shape, strict=True)):
            raise Unsupported(f"its grid is no multiple of its cluster, {list(self.cluster_shape)}")
        places = np.unravel_index(np.asarray(named, np.int64), grid)
        corners = [place - place % unit for place, unit in zip(places, shape, strict=True)]
        firsts = list(dict.fromkeys(np.ravel_multi_index(corners, grid).tolist()))
        within = np.ravel_multi_index(tuple(np.indices(shape).reshape(3, -1)), grid)
        order: list[int] = np.add.outer(firsts, within).ravel().tolist()
        return order


@functools.lru_cache(64)
def _special_values(
    of_launch: tuple[Triple, Triple, int, int],
    of_cluster: tuple[Triple, Triple | None, int],
    stack_bytes: int,
    noise_seed: int,
) -> Mapping[str, int]:
    known = specials.uniform_values(*of_launch) | specials.cluster_values(*of_cluster)
    return known | {"%stack_bytes": stack_bytes} | noise.seeds(noise_seed)


class _Part(NamedTuple):
    blocks: range  # by their places in the launch
    evidence: native.CoreHandle
    progress: parallel.Progress
    is_later: bool = False  # another part will absorb it


class Runner:
    """Makes the runs of one launch, which share what each learns of its races.

    Use it in a `with`: it puts the parameters on the device, and takes them off again.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.evidence = native.CoreHandle("evidence")
        self.steps = 0
        ops, threads = launch.kernel.program.ops, math.prod(launch.block)
        self.parts = parallel.parts_of(
            ops, threads, launch.blocks, launch.cluster_blocks, launch.workers
        )
        self._own: dict[str, Allocation] = {}

    def __enter__(self) -> "Runner":
        try:
            ranks = range(self.launch.cluster_blocks)
            self._uniforms = np.array([self._uniform_values(rank) for rank in ranks], np.uint64)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for each in self._own.values():
            self.launch.device.remove(each)

    def _own_address(self, name: str, content: bytes, space: str) -> int:
        if name not in self._own:
            data = np.frombuffer(bytearray(content), np.uint8)
            self._own[name] = self.launch.device.add(Allocation(name, data, space=space))
        return self._own[name].address

    def is_own(self, address: int) -> bool:
        return any(each.address == address for each in self._own.values())

    def _uniform_values(self, rank: int) -> list[int]:
        launch = self.launch
        wanted = launch.kernel.program.uniforms
        parameters = launch.kernel.arranged(launch.parameters)
        syncs_grid = launch.is_cooperative and Uniform("special", "%envreg1") in wanted
        workspace = self._own_address("the grid's barrier", bytes(8), "global") if syncs_grid else 0
        known = _special_values(
            (launch.grid, launch.block, launch.shared_bytes, workspace),
            (launch.grid, launch.cluster or launch.kernel.cluster, rank),
            launch.device.stack_bytes,
            launch.noise_seed,
        )

        def value(each: int | Uniform) -> int:
            if isinstance(each, int):
                return each
            if each.kind == "shared":
                return rank << specials.RANK_SHIFT | each.offset
            if each.kind == "frame":
                return dict(launch.kernel.frames).get(each.name, 0)
            if each.kind == "parameter":
                return int.from_bytes(parameters[each.offset : each.offset + each.size], "little")
            if each.kind == "parameters":
                return self._own_address("parameters", parameters, "param") + each.offset
            return (
                known[each.name] if each.kind == "special" else launch.module.address_of(each.name)
            )

        return [value(each) for each in wanted]

    def _by_site(self, sites: Collection[int]) -> Array:
        return np.isin(np.arange(len(self.launch.kernel.program.ops)), list(sites))

    def run(
        self, schedule: Schedule, traced: Collection[int] | None = None, may_stop: bool = False
    ) -> "Run":
        """Runs one schedule.

        With `traced`, it follows the racy reads at those sites in place of unwritten memory.
        """
        is_plain = schedule.interleaving == "warp" and not schedule.refused_idioms
        if self.parts and is_plain and traced is None and not self.launch.cached_lines:
            if merged := self._run_in_parts(schedule, may_stop):
                return merged
            self.parts = []  # its blocks depend on each other, or one has a fault
        whole = _Part(range(self.launch.blocks), self.evidence, self._show_progress)
        return self._run_part(whole, schedule, traced, may_stop)

    def _show_progress(self, done: int) -> None:
        if self.launch.progress:
            self.launch.progress(done, self.launch.blocks)

    def _run_in_parts(self, schedule: Schedule, may_stop: bool) -> "Run | None":
        """Just what one core would give, or None."""
        parts = self.parts[::-1] if schedule.is_reversed else self.parts
        found = {each: native.CoreHandle("evidence") for each in parts}

        def work(blocks: range, progress: parallel.Progress) -> Run:
            native.call("evidence_absorb", found[blocks], self.evidence)
            part = _Part(blocks, found[blocks], progress, is_later=blocks != parts[0])
            return self._run_part(part, schedule, None, may_stop)

        merged, *later = runs = parallel.side_by_side(parts, work, self._show_progress)
        if stopped := next((each for each in runs if each.report.stop == Stop.STEPS), None):
            return stopped  # all in one would only run out of steps again
        if not all(map(merged.absorb, later)):
            return None
        for each in found.values():
            native.call("evidence_absorb", self.evidence, each)
        return merged

    def _run_part(
        self, part: "_Part", schedule: Schedule, traced: Collection[int] | None, may_stop: bool
    ) -> "Run":
        launch, program = self.launch, self.launch.kernel.program
        extents = [[each.offset, each.size] for each in launch.kernel.layout.shared]
        if extents:
            extents[0][1] = launch.shared_bytes
        shared = np.array(extents, np.uint64)
        is_plain = launch.sample is None and launch.cluster_blocks == 1
        sample = None if is_plain else np.array(launch.order, np.uint64)
        marks = None if traced is None else self._by_site(traced)
        delayed = self._by_site(schedule.delayed) if schedule.delayed else None
        settings = core_interface.struct(
            "Settings",
            grid=launch.grid,
            block=launch.block,
            first_block=part.blocks.start,
            blocks=len(part.blocks),
            sample=None if sample is None else sample.ctypes.data,
            cluster_blocks=launch.cluster_blocks,
            uniforms=self._uniforms.ctypes.data,
            shared=shared.ctypes.data,
            shared_variables=len(extents),
            traced=None if marks is None else marks.ctypes.data,
            interleaving=core_interface.names("Interleaving").index(schedule.interleaving),
            is_reversed=schedule.is_reversed,
            is_adversarial=schedule.is_adversarial,
            seed=schedule.seed,
            delayed=None if delayed is None else delayed.ctypes.data,
            resident_blocks=launch.residency.blocks if launch.residency else 0,
            stops_at_suspects=may_stop,
            refused_idioms=schedule.refused_idioms,
            max_steps=min(launch.budget.steps, schedule.most_steps),
            max_bytes=min(launch.budget.megabytes << 20, 2**62),
            heap_bytes=launch.device.heap_bytes,
            is_for_counts=launch.cached_lines > 0,
            is_for_rounding=launch.noise_seed > 0,
            logs_updates=part.is_later,
            keeps_stretches=launch.keeps_stretches,
        )
        counters = None
        if launch.counts_traffic:
            counters = native.CoreHandle("traffic", len(program.ops), launch.cached_lines)
        handle = native.CoreHandle(
            "run",
            launch.device.handle,
            program.handle,
            part.evidence,
            counters,
            ctypes.byref(settings),
        )
        while not native.call("run_advance", handle, _SLICE):
            part.progress(native.call("run_finished_blocks", handle))
        if error := launch.device.filler_error:
            launch.device.filler_error = None
            raise error
        done = Run(launch, handle, counters)
        self.steps += done.report.steps
        if done.report.stop != Stop.RESTART:
            return done
        del done, handle  # their memory
        return self._run_part(part, schedule, traced, may_stop)

    @property
    def racy_reads(self) -> int:
        return int(native.call("evidence_racy_reads", self.evidence))


class Run:
    """A run that has ended. What it wrote reaches the device only when it is committed."""

    def __init__(
        self, launch: Launch, handle: native.CoreHandle, counters: native.CoreHandle | None
    ) -> None:
        self.launch, self._handle, self._counters = launch, handle, [counters] if counters else []
        self.report = self._read_report()

    def _read_report(self) -> RunReport:
        return msgspec.json.decode(native.call("run_report", self._handle), type=RunReport)

    @property
    def is_complete(self) -> bool:
        return self.report.finished_blocks == self.launch.blocks

    def commit(self) -> None:
        native.call("run_commit", self._handle)

    def absorb(self, later: "Run") -> bool:
        """Takes in the run of the next part, unless the two depend on each other or one faults."""
        if not native.call("run_absorb", self._handle, later._handle):
            return False
        self._counters += later._counters
        self.report = self._read_report()
        return True

    def tallies(self) -> Array:
        """A row for each site, with the fields of a `Tally`."""
        # `ctypes.cast`, which passing an array's `.ctypes` also uses, leaves a cycle behind.
        shape = len(self.launch.kernel.program.ops), len(core_interface.field_names("Tally"))
        table = ctypes.string_at(native.call("run_tallies", self._handle), 8 * math.prod(shape))
        return np.ndarray(shape, np.int64, table).take(_TALLY_COLUMNS, 1)

    @functools.cached_property
    def ops(self) -> dict[int, Op]:
        """The operations that some thread ran, by site."""
        ops = self.launch.kernel.program.ops
        return {site: ops[site] for site in np.flatnonzero(sites_run(self.tallies())).tolist()}

    @property
    def fault_codes(self) -> set[FaultCode]:
        return {each.code for each in self.report.faults}

    @property
    def written(self) -> list[Allocation]:
        """The allocations that it wrote, apart from the heap."""
        known = self.launch.device.allocations
        return [known[e.address] for e in self.report.uses if e.written and e.address in known]

    def uses(self) -> list[Use]:
        """Those of the report, with their stretches if the launch asked for them."""
        found = self.report.uses
        return [*map(self._with_stretches, found)] if self.launch.keeps_stretches else found

    def _with_stretches(self, use: Use) -> Use:
        is_plain = not use.is_strong and {use.read, use.written} <= {0, use.end - use.start}
        if is_plain or use.address not in self.launch.device.allocations:
            return use
        ask = functools.partial(native.call, "run_touched", self._handle, use.address)
        counts = [ask(which, None) for which in range(3)]
        if max(counts) > 2 * _MOST_STRETCHES:
            return use
        sets = [np.empty(each, np.int64) for each in counts]
        for which, bounds in enumerate(sets):
            ask(which, bounds.ctypes.data)
        return msgspec.structs.replace(use, stretches=tuple(each.tobytes() for each in sets))

    def requests(self) -> Array:
        return self._rows("traffic_requests", traffic.REQUESTS)

    def lines(self) -> Array:
        return self._rows("traffic_lines", traffic.LINE)

    def _rows(self, function: str, row: np.dtype[Any]) -> Array:
        parts = [np.zeros(native.call(function, each, None), row) for each in self._counters]
        for each, rows in zip(self._counters, parts, strict=True):
            native.call(function, each, rows.ctypes.data)
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, row), *parts])

    def written_pages(self, allocation: Allocation) -> Array:
        count = native.call("run_written_pages", self._handle, allocation.address, None)
        numbers = np.zeros(count, np.uint64)
        native.call("run_written_pages", self._handle, allocation.address, numbers.ctypes.data)
        return numbers

    def read_pages(self, allocation: Allocation, numbers: Array) -> Array:
        data = np.zeros(numbers.size * native.PAGE_BYTES, np.uint8)
        device = self.launch.device.handle
        native.call(
            "run_read_pages",
            self._handle,
            device,
            allocation.address,
            numbers.ctypes.data,
            numbers.size,
            data.ctypes.data,
        )
        return data
