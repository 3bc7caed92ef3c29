"""Works out how a launch in plain numbers follows from its sizes, so that they can be varied.

Every number that is a product of the sizes changes with them, and so does each axis of the grid
that covers one with tiles. A wrong inference shows on the old side, which then faults or leaves
part of a buffer out, so that the input does not count.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.hardware.architectures import MAX_GRID, WARP_SIZE
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import MAX_BUFFER_BYTES, POINTER_BYTES, UNBOUNDED, Buffer, Snapshot
from ptxscope.launch.dtypes import is_float
from ptxscope.launch.expressions import Shape
from ptxscope.launch.plan import TRITON_ALIGNMENT, Plan
from ptxscope.outputs import plan_edits
from ptxscope.outputs.guessing.candidates import names_used
from ptxscope.outputs.search.probes import Sides, new_plan, old_plan

Factors = tuple[int, ...]  # sizes, each known by the value that it was launched with
GRID_AXES = "grid[0]", "grid[1]", "grid[2]"
_MOST_SIZES, _MOST_FACTORS = 8, 4
_MOST_OTHER_GRIDS = 8
_ANY_TILE = tuple(1 << n for n in range(1, 15))
_POWERS = (1, -1, 0.5, -0.5)
_PER_THREAD = (2, 4, 8)  # elements


class _Tiles(NamedTuple):
    """The tiles of one size that cover a product of sizes."""

    factors: Factors
    tile: int

    def count(self, sizes: Mapping[int, int]) -> int:
        return -(-math.prod(sizes.get(each, each) for each in self.factors) // self.tile)


Axis = tuple[_Tiles, ...]  # whose counts multiply to one axis of a grid


def _count(axis: Axis, sizes: Mapping[int, int]) -> int:
    return math.prod(each.count(sizes) for each in axis)


def _products(sizes: Sequence[int], may_repeat: bool = False) -> Iterator[Factors]:
    """Yields products of sizes, the shortest first, and those that repeat a size last."""
    lengths = range(1, _MOST_FACTORS + 1)
    yield from (each for n in lengths for each in itertools.combinations(sizes, n))
    for n in lengths if may_repeat else ():
        yield from itertools.combinations_with_replacement(sizes, n)


def _factors(number: int, sizes: Sequence[int]) -> Factors:
    return _largest_product(number, tuple(sizes))


@functools.lru_cache(maxsize=1024)
def _largest_product(number: int, sizes: Factors) -> Factors:
    """Returns the largest product of sizes that divides a number."""
    dividing = (e for e in _products(sizes, may_repeat=True) if number % math.prod(e) == 0)
    return max(dividing, key=math.prod, default=()) if number > 0 else ()


def _is_product(number: int, sizes: Sequence[int]) -> bool:
    return math.prod(_factors(number, sizes)) == number


def _integers(kernel: Kernel, plan: Plan) -> dict[str, int]:
    return {n: v for n, v in plan_edits.scalars_of(kernel, plan).items() if isinstance(v, int)}


def _resizable(plan: Plan) -> list[Buffer]:
    return [each for each in plan.buffers if not each.symbol]


def _sizes(kernel: Kernel, plan: Plan, idle: Collection[str]) -> dict[int, str]:
    """Finds and names sizes: tensors' axes, scalars that divide a buffer, then the grid's axes."""
    scalars, buffers = _integers(kernel, plan), _resizable(plan)
    counts = [math.prod(each.shape) for each in buffers]
    found: dict[int, str] = {}
    for each in (each for each in buffers if len(each.shape) > 1):
        for axis, size in enumerate(each.shape):
            found.setdefault(size, f"{each.name}.shape[{axis}]")
    found = {size: name for size, name in found.items() if size > 1}
    names = sorted(scalars, key=lambda name: (scalars[name], "stride" in name.lower()))
    for value in dict.fromkeys(scalars[name] for name in names):
        is_made_up = value not in found and value in map(math.prod, _products([*found]))
        if value > 1 and not is_made_up and any(count % value == 0 for count in counts):
            found[value] = next(name for name in names if scalars[name] == value)
    found = dict(itertools.islice(found.items(), _MOST_SIZES))
    for axis, size in enumerate(plan.grid):
        rests = (count // size for count in counts if count % size == 0)
        left = [each for each in rests if not _is_product(each * size, [*found])]
        fixed = (*plan.constants, *plan.block)
        if size > 1 and any(each in fixed or _is_product(each, [*found]) for each in left):
            found.setdefault(size, GRID_AXES[axis])
    return {size: name for size, name in found.items() if name not in idle}


def _own_tiles(kernel: Kernel, plan: Plan, axis: int) -> list[int]:
    if kernel.build.triton:
        return [each for each in plan.constants if each > 1]
    threads = math.prod(plan.block)
    return [plan.block[axis], threads, max(threads // WARP_SIZE, 1), *plan.block] + [
        threads * each for each in _PER_THREAD
    ]


def _axes(kernel: Kernel, plan: Plan, axis: int, sizes: Sequence[int], more: Factors) -> list[Axis]:
    """The ways in which that axis of the grid may have come about, the likeliest first."""
    blocks = plan.grid[axis]
    if f"%ctaid.{'xyz'[axis]}" not in names_used(kernel):
        return []
    counts = [math.prod(each.shape) for each in plan.buffers]
    passed = _integers(kernel, plan).values()
    extents = [e for e in _products(sizes) if any(n % math.prod(e) == 0 for n in counts)]
    extents.sort(key=lambda each: (math.prod(each) not in passed, -math.prod(each)))
    if exact := [(_Tiles(each, 1),) for each in extents if math.prod(each) == blocks]:
        return list(exact)
    tiles = list(dict.fromkeys([*_own_tiles(kernel, plan, axis), *more]))
    single = [_Tiles(each, tile) for tile in tiles for each in extents]
    of_one = [*(_Tiles((e,), 1) for e in sizes), *(e for e in single if len(e.factors) == 1)]
    pairs = (each for each in itertools.combinations(of_one, 2) if each[0][0] != each[1][0])
    ways: list[Axis] = [*((each,) for each in single), *pairs]
    return [each for each in ways if _count(each, {}) == blocks]


class Dimensions:
    """The sizes of a pair of launches.

    There are none unless both follow from them in a known way.
    """

    def __init__(self, sides: Sides, idle: Collection[str] = ()) -> None:
        """`idle` has the grid's axes that are known to be no sizes."""
        self._sides = sides
        self._names = _sizes(*sides[0], idle) if _is_plain(sides) else {}
        self._values = list(self._names)
        self._grids = self._likeliest_grids()
        free = (size for size in self._values if self._grids and self._is_free(size))
        self.listed: Shape = {self._names[size]: size for size in free}

    def _likeliest_grids(self) -> list[list[Axis | None]]:
        """Infers both grids.

        The new side's axes cover what the old side's do, where they can. None is a constant.
        """
        before, after = (
            [_axes(*side, axis, self._values, ()) for axis in range(3)] for side in self._sides
        )
        old: list[Axis | None] = []
        for ways in before:  # two axes seldom cover one size
            taken = {size for each in old for tiles in each or () for size in tiles.factors}
            free = (w for w in ways if taken.isdisjoint(s for tiles in w for s in tiles.factors))
            old.append(next(free, None))
        covered = [[tiles.factors for tiles in each or ()] for each in old]
        new: list[Axis | None] = []
        for axis, ways in enumerate(after):
            blocks = new_plan(self._sides).grid[axis]
            like = (way for way in ways if [tiles.factors for tiles in way] in covered)
            is_as_before = blocks == old_plan(self._sides).grid[axis]
            if is_as_before and (old[axis] in ways or not old[axis]):
                new.append(old[axis])
            elif ways or blocks == 1:
                new.append(next(like, ways[0] if ways else None))
            else:
                return []
        return [old, new]

    def _is_free(self, size: int) -> bool:
        """Whether a size may be varied.

        It may not if it is compiled in, if offsets end at it or count it, or if a float may follow
        from it and from another.
        """
        (old, before), (_, after) = self._sides
        for each in filter(has_offsets, before.buffers):
            count = math.prod(each.shape)
            if size in (count, count - 1, *lengths_in(each)):
                return False
        for ways in (ways for side in self._sides for ways in self._derived(*side).values()):
            if size in dict(ways) and len(ways) > 1:
                return False
        if size in after.constants and size not in before.constants:
            return False
        passed = (f for each in _integers(old, before).values() for f in self._exactly(each))
        return size in passed or size in self._tiled("old")

    def _derived(self, kernel: Kernel, plan: Plan) -> dict[str, list[tuple[int, float]]]:
        """The sizes that each float may be a power of, as `1 / n` is, each with that power."""
        ways = list(itertools.product(self._values, _POWERS))
        return {
            name: [(size, p) for size, p in ways if math.isclose(size**p, value, rel_tol=1e-3)]
            for name, value in plan_edits.scalars_of(kernel, plan).items()
            if isinstance(value, float)
        }

    def _tiled(self, side: str) -> list[int]:
        axes = self._grids[side == "new"]
        return [size for axis in axes for tiles in axis or () for size in tiles.factors]

    def _exactly(self, number: int) -> Factors:
        return _factors(number, self._values) if _is_product(number, self._values) else ()

    @property
    def ceilings(self) -> dict[str, int]:
        """The limit of each size that the host may have fitted a tile or a block to.

        Shared memory counts too.
        """
        kernel, plan = self._sides[1]
        room = plan.constants if kernel.build.triton else (*plan.block, math.prod(plan.block))
        found = {}
        for name, size in ((name, int(size)) for name, size in self.listed.items()):
            if size in self._tiled("new"):
                continue
            if plan.shared_bytes and not kernel.build.triton:
                found[name] = size
            elif holding := [each for each in room if size <= each]:
                found[name] = min(holding)
        return found

    def resized(self, shapes: Sequence[Shape]) -> list[Sides | None]:
        return [self._at(self._by_value(each), self._grids[1]) for each in shapes]

    def on_other_grids(self, shape: Shape) -> Iterator[Sides]:
        """Yields the sides with each other grid that the new side's host code might give it."""
        sizes, side = self._by_value(shape), self._sides[1]
        ways = [_axes(*side, axis, self._values, _ANY_TILE) for axis in range(3)]
        counts: list[Mapping[int, Axis | None]] = [
            {_count(way, sizes): way for way in [*own, likeliest] if way} or {0: None}
            for own, likeliest in zip(ways, self._grids[1], strict=True)
        ]
        # The largest first, since most kernels leave their spare blocks idle.
        axes = [[own[count] for count in sorted(own, reverse=True)] for own in counts]
        others = (each for each in itertools.product(*axes) if [*each] != self._grids[1])
        for grid in itertools.islice(others, _MOST_OTHER_GRIDS):
            yield from filter(None, [self._at(sizes, grid)])

    def _by_value(self, shape: Shape) -> dict[int, int]:
        return {size: int(shape.get(name, size)) for size, name in self._names.items()}

    def _scaled(self, number: int, factors: Factors, sizes: Mapping[int, int]) -> int:
        return number // math.prod(factors) * math.prod(sizes[each] for each in factors)

    def _at(self, sizes: Mapping[int, int], new_grid: Sequence[Axis | None]) -> Sides | None:
        before = old_plan(self._sides)
        indices = [e.limits[1] for e in before.buffers if e.limits and not is_float(e.dtype)]
        for was, now in sizes.items():
            # The lengths and indices that were given must stay within it.
            if now < min(was, 1 + max((each for each in indices if each <= was), default=0)):
                return None
        first = self._side_at(*self._sides[0], sizes, self._grids[0])
        second = self._side_at(*self._sides[1], sizes, new_grid)
        if not (first and second) or first[1].refusal:
            return None
        return first, (second[0], dataclasses.replace(second[1], shape=first[1].shape))

    def _side_at(
        self, kernel: Kernel, plan: Plan, sizes: Mapping[int, int], axes: Sequence[Axis | None]
    ) -> tuple[Kernel, Plan] | None:
        given = _integers(kernel, plan)
        scalars: dict[str, plan_edits.Number]
        scalars = {n: self._scaled(v, self._exactly(v), sizes) for n, v in given.items()}
        for name, ways in self._derived(kernel, plan).items():
            for size, power in (each for each in ways if sizes[each[0]] != each[0]):
                scalars[name] = max(sizes[size], 1) ** float(power)
        # Triton's code takes a multiple of 16 to be one. A program's general code does not.
        aligned = (n for n, value in given.items() if value % TRITON_ALIGNMENT == 0)
        if kernel.build.triton and any(scalars[name] % TRITON_ALIGNMENT for name in aligned):
            is_recorded = any(isinstance(each.fill, Snapshot) for each in plan.buffers)
            if not (is_recorded and kernel.jit.general):
                return None
            kernel, found = kernel.general, plan_edits.generalised(kernel, plan, scalars)
        else:
            found = plan_edits.with_scalars(kernel, plan, scalars)

        def resized(buffer: Buffer) -> Buffer:
            shape = (self._scaled(n, _factors(n, self._values), sizes) for n in buffer.shape)
            is_fixed = buffer.symbol or has_offsets(buffer)
            return buffer if is_fixed else plan_edits.reshaped(buffer, (*shape,), is_drawn=True)

        buffers = tuple(map(resized, plan.buffers))
        if not found or any(each.nbytes > MAX_BUFFER_BYTES for each in buffers):
            return None
        x, y, z = (_count(a, sizes) if a else n for a, n in zip(axes, plan.grid, strict=True))
        # How the host rounds a grid to its clusters, or caps one that must be resident, is unknown.
        is_split = any(n % each for n, each in zip((x, y, z), plan.cluster or (), strict=False))
        if is_split or (plan.cooperative and x * y * z > math.prod(plan.grid)):
            return None
        is_past = any(size > most for size, most in zip((x, y, z), MAX_GRID, strict=True))
        shape = {name: scalars.get(name, value) for name, value in plan.shape.items()}
        return kernel, dataclasses.replace(
            found,
            shape=shape | {name: sizes[int(size)] for name, size in self.listed.items()},
            grid=(x, y, z),
            buffers=buffers,
            refusal=f"its grid, {[x, y, z]}, is past CUDA's limit of {[*MAX_GRID]}" * is_past,
        )


def has_offsets(buffer: Buffer) -> bool:
    """Whether it holds sorted integers that decide what is accessed, and so end at some size."""
    return bool(buffer.order) and not is_float(buffer.dtype) and buffer.limits != UNBOUNDED


def lengths_in(offsets: Buffer) -> tuple[int, int]:
    """Returns the length of all its sequences together, and of the longest."""
    values = offsets.initial(0).reshape(-1).astype(np.int64)
    return max(int(values[-1]), 1), int(np.diff(values, prepend=0).max(initial=1))


def _is_plain(sides: Sides) -> bool:
    """Whether both sides take the same whole buffers, with nothing in them that a size decides."""
    before, after = ({e.name: e.shape for e in _resizable(plan)} for _, plan in sides)
    for kernel, plan in sides:
        is_view = any(any(plan.arguments[at : at + POINTER_BYTES]) for at, _ in plan.pointers)
        has_scratch = any(each.compare == "none" for each in plan.buffers)
        if is_view or has_scratch or plan_edits.has_addresses(kernel, plan):
            return False
    old, new = (_integers(*side) for side in sides)
    known = {*old.values(), *(size for shape in before.values() for size in shape)}
    return before == after and all(old.get(n, v) == v and v in known for n, v in new.items())
