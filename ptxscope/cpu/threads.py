"""The threads of a batch of blocks."""

import functools
import math

import numpy as np

from ptxscope.cpu.formats import Array
from ptxscope.launch.plan import Plan

WARP = 32


class Lanes:
    """Some of a batch's threads."""

    def __init__(self, mask: Array) -> None:
        self.mask, self.count = mask, int(np.count_nonzero(mask))

    @functools.cached_property
    def index(self) -> Array:
        return np.flatnonzero(self.mask)

    def pick(self, values: Array) -> Array:
        """Their part of a register, which is held as one value when all threads agree."""
        if values.size == 1:
            return np.broadcast_to(values, self.count)
        return values if self.count == values.size else values[self.mask]

    def place(self, values: Array) -> Array:
        """The reverse of `pick`; other threads get zeros."""
        if self.count == self.mask.size:
            return values
        full = np.zeros(self.mask.size, values.dtype)
        full[self.mask] = values
        return full


def block_width(plan: Plan) -> int:
    """Each block is padded to whole warps with threads that never start."""
    return -(-math.prod(plan.block) // WARP) * WARP


def coordinates(number: Array | int, sizes: tuple[int, int, int]) -> tuple[Array, ...]:
    flat = np.asarray(number)
    return flat % sizes[0], flat // sizes[0] % sizes[1], flat // (sizes[0] * sizes[1])


class Threads:
    def __init__(self, plan: Plan, blocks: Array) -> None:
        self.plan = plan
        self.blocks = blocks
        self.width = block_width(plan)
        self.count = len(blocks) * self.width
        self.block, self.within = np.divmod(np.arange(self.count), self.width)
        self.live = Lanes(self.within < math.prod(plan.block))
        self._special: dict[str, Array | None] = {}

    def special(self, name: str) -> Array | None:
        """A special register; None for one whose value only hardware could give."""
        if name not in self._special:
            value = self._look_up(name)
            self._special[name] = None if value is None else np.atleast_1d(value).astype(np.uint32)
        return self._special[name]

    def _look_up(self, name: str) -> Array | int | None:
        plan, lane = self.plan, self.within % WARP
        base, _, axis = name.partition(".")
        if axis in ("x", "y", "z"):
            if base in ("%tid", "%ctaid"):
                of = (
                    (self.within, plan.block)
                    if base == "%tid"
                    else (self.blocks[self.block], plan.grid)
                )
                return coordinates(*of)["xyz".index(axis)]
            sizes = {"%ntid": plan.block, "%nctaid": plan.grid}.get(base)
            return sizes["xyz".index(axis)] if sizes else None
        values: dict[str, Array | int] = {
            "%laneid": lane,
            "%warpid": self.within // WARP,
            "WARP_SZ": WARP,
            "%dynamic_smem_size": plan.shared_bytes,
            "%lanemask_eq": 1 << lane,
            "%lanemask_lt": (1 << lane) - 1,
            "%lanemask_le": (2 << lane) - 1,
            "%lanemask_gt": -(2 << lane),
            "%lanemask_ge": -(1 << lane),
        }
        return values.get(name)
