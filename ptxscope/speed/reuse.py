"""What crosses DRAM, and how many atomics meet, from what neighbouring blocks share."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.emulator.traffic import LINE_BYTES, SECTOR_BYTES
from ptxscope.launch.spec import Triple
from ptxscope.speed.sampling import Sample

_WAYS = ("read", "written")  # as the fields of traffic.LINE
_EVEN_SECTORS = 0b0101
# So many sampled blocks show how far a grid reaches, but for the stretches of a few at its ends.
_LEAST_TO_REACH, _BLOCKS_BEYOND = 16, 4
_COMMON_BLOCKS = 3  # of the sample: a line that so many touch is touched throughout the grid


class Stream(NamedTuple):
    """The reads of one buffer, or the writes."""

    start: int
    way: str
    size: float  # of all that the grid touches, at most
    own: float  # bytes, for one block
    overlaps: Sequence[float]  # by axis, the share that the next block touches too
    fetched: float  # the bytes that DRAM must read, for each of these
    lone: float = 0  # the share of them whose sector is the only one that its line has

    def footprint(self, box: Sequence[float]) -> float:
        growth = (1 + (n - 1) * (1 - shared) for n, shared in zip(box, self.overlaps, strict=True))
        return min(self.size, self.own * math.prod(growth))


class Source(NamedTuple):
    """Where a buffer's reads are served, once they have missed what their own block brought."""

    beyond_l1: float = 1  # the share that no other block brought to L1 either
    awaited: float = 1  # the share that no block of an earlier wave did
    from_dram: float = 1  # of the latter, the share that waits for DRAM
    readers: float = 1  # the blocks that read each line together


class Memory(NamedTuple):
    read: float  # bytes of DRAM
    written: float
    lone: float  # of those written, as a stream's
    sources: dict[int, Source]  # by the buffer's address, in order
    stack: Source

    @property
    def total(self) -> float:
        return self.read + self.written

    def source_of(self, address: int) -> Source:
        return self.sources.get(_start_of(address, [*self.sources]), Source())


class Atomics(NamedTuple):
    """Turns taken one after another, in the whole grid."""

    at_address: float = 0  # the most at any one
    at_line: float = 0  # the most at any one, a turn being a sector's
    total: float = 0  # of the latter


def memory(
    sample: Sample, streams: Sequence[Stream], multiprocessors: int, l2_bytes: float
) -> Memory:
    """Works out the DRAM traffic. Blocks share data if they run together, or L2 still holds it."""
    grid, blocks = sample.grid, math.prod(sample.grid)

    def footprint(window: int) -> float:
        return sum(each.footprint(_box(window, grid)) for each in streams)

    window = min(max(sample.resident_blocks * multiprocessors // sample.cluster_blocks, 1), blocks)
    wave = window
    evicted = max(1 - l2_bytes / max(footprint(wave), 1), 0)  # before a block comes back to it
    while window < blocks and footprint(wider := min(2 * window, blocks)) <= l2_bytes:
        window = wider
    missed = _missed_bytes(sample)
    read = written = lone = 0.0
    sources = {}
    for each in streams:
        moved = each.footprint(_box(window, grid)) * blocks / window
        if each.way == "written":
            read, written = read + moved * each.fetched, written + moved
            lone += moved * each.lone
            continue
        asked, whole = max(missed.get(each.start, 0), 1), max(each.footprint(grid), 1)
        again = evicted * max(asked - each.own * blocks, 0)
        read += (moved + again) * each.fetched
        # Of the blocks that read a line together, some catch up with the one that fetches it.
        readers = each.own * wave / max(each.footprint(_box(wave, grid)), 1)
        awaited = again + moved * math.sqrt(readers)
        kept = min(sample.l1_bytes / whole, 1) * max(1 - whole * multiprocessors / asked, 0)
        late = 1 - kept * (1 - wave / blocks)
        sources[each.start] = Source(
            1 - kept, late, min(awaited / (asked * late), 1), max(readers, 1)
        )
    threads = min(blocks * sample.cluster_blocks, sample.resident_blocks * multiprocessors)
    stacks = max(
        threads * math.prod(sample.plan.block) * (sample.kernel.machine.stack_bytes or 0), 1
    )
    past_l1, past_l2 = (
        max(1 - n / stacks, 0) for n in (sample.l1_bytes * multiprocessors, l2_bytes)
    )
    stack = Source(past_l1, past_l1, past_l2)
    return Memory(read, written, lone, sources, stack)


def atomics(sample: Sample) -> Atomics:
    touched = {at: each.lines[each.lines["sector_turns"] > 0] for at, each in sample.blocks.items()}
    first, *_ = touched.values()
    # Blocks along an axis may all come to the same lines, as those that split a sum do.
    sharers = math.prod(
        size
        for size, place in zip(sample.grid, sample.neighbours, strict=True)
        if place and np.isin(first["address"], touched[place]["address"]).all()
    )
    lines = np.concatenate([*touched.values()])
    weights = np.repeat([sample.weights[at] for at in touched], [*map(len, touched.values())])
    _, places = np.unique(lines["address"], return_inverse=True)
    is_common = np.bincount(places, weights > 0) >= _COMMON_BLOCKS

    def most(name: str) -> float:
        common = np.bincount(places, weights * lines[name])[is_common]
        return float(max(first[name].max(initial=0) * sharers, common.max(initial=0)))

    total = float(weights @ lines["sector_turns"])
    return Atomics(most("address_turns"), most("sector_turns"), total)


def _start_of(address: int, starts: Sequence[int]) -> int:
    return starts[at - 1] if (at := bisect.bisect(starts, address)) else 0


def _missed_bytes(sample: Sample) -> dict[int, float]:
    """The bytes that loads ask of L2, by buffer."""
    starts = sorted(sample.buffers)
    missed = dict.fromkeys([0, *starts], 0.0)
    for line in sample.lines.values():
        if (own := line.spaces.get("global")) and not line.writes("global"):
            missed[_start_of(own.address, starts)] += own.misses * SECTOR_BYTES
    return missed


def _box(blocks: int, grid: Triple) -> tuple[float, float, float]:
    """How far that many blocks reach along each axis. A GPU starts them in order, x first."""
    x, y, _ = grid
    return min(blocks, x), min(max(blocks / x, 1), y), max(blocks / (x * y), 1)


def streams(sample: Sample) -> list[Stream]:
    blocks = sum(sample.weights.values())
    found = []
    for start, size in sorted(sample.buffers.items()):
        touched = {at: _within(block.lines, start, size) for at, block in sample.blocks.items()}
        first = _within(sample.first_block.lines, start, size)
        near = [touched[at] for at in sample.neighbours if at]
        for way in _WAYS:
            total = sum(sample.weights[at] * _bytes(lines[way]) for at, lines in touched.items())
            overlaps = [
                _overlap(first, touched[at], way) if at else 0.0 for at in sample.neighbours
            ]
            # A line that the next block touches too is taken to be used whole.
            shared = [first["address"][:0], *(each["address"][each[way] > 0] for each in near)]
            own = first[~np.isin(first["address"], np.concatenate(shared))]
            whole = max(_bytes(first[way]), 1)
            fetched = float(way == "read") + _also_fetched(own, way) / whole
            lone = int(np.count_nonzero(np.bitwise_count(own[way]) == 1)) * SECTOR_BYTES / whole
            reach = min(size, _reach([touched[at] for at in touched if sample.weights[at]], way))
            found.append(Stream(start, way, reach, total / blocks, overlaps, fetched, lone))
    return found


def _reach(blocks: Sequence[Array], way: str) -> float:
    """The bytes that the grid touches lie about within the span of these, from all over it."""
    touched = [each["address"][each[way] > 0] for each in blocks if each[way].any()]
    if len(touched) < _LEAST_TO_REACH:
        return math.inf
    span = int(np.ptp(np.concatenate(touched))) + LINE_BYTES
    return span * (1 + _BLOCKS_BEYOND / len(touched))


def _also_fetched(lines: Array, way: str) -> int:
    """DRAM reads sectors in pairs, and also reads a sector that is written only in part."""
    if way == "read":
        return _bytes((lines["read"] ^ lines["read"] >> 1) & _EVEN_SECTORS)
    unread = lines[lines["read"] == 0]
    words = unread["written_words"].astype("<u4").view(np.uint8)  # a byte for each sector
    return int(np.count_nonzero((words != 0) & (words != 0xFF))) * SECTOR_BYTES


def _within(lines: Array, start: int, size: int) -> Array:
    return np.asarray(lines[(start <= lines["address"]) & (lines["address"] < start + size)])


def _bytes(sectors: Array) -> int:
    return int(np.bitwise_count(sectors).sum()) * SECTOR_BYTES


def _overlap(first: Array, second: Array, way: str) -> float:
    _, left, right = np.intersect1d(first["address"], second["address"], True, return_indices=True)
    return _bytes(first[way][left] & second[way][right]) / max(_bytes(second[way]), 1)
