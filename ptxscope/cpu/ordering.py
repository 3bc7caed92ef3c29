"""Happens-before between the accesses of a launch, kept from its synchronisation alone.

An access is stamped with the step at which it ran and the thread that made it. Barriers and
`__syncwarp` are followed exactly. A fence and then an atomic or flag write publish what came
before, and an atomic or flag read receives all published so far, whatever its address: that can
hide a race in a kernel which has both, but never invents one.
"""

import numpy as np

from ptxscope.cpu.formats import Array
from ptxscope.cpu.threads import WARP, Lanes, Threads

_THREAD_BITS = 32
SETTLING = 1  # an atomic that may be skipped if a load shows it to be needless
PEEK = 2  # a load that comes ahead of one
_BLOCK, _GRID = 0, 1  # how far a fence reaches


def thread_of(stamps: Array) -> Array:
    return stamps & (1 << _THREAD_BITS) - 1


def step_of(stamps: Array) -> Array:
    return stamps >> _THREAD_BITS


class Ordering:
    def __init__(self, total_threads: int) -> None:
        self.now, self.first, self.size = 1, 0, 0
        self.total = total_threads
        self.roles = bytearray(2)  # by step
        # By reach and thread of the grid: the step before which its accesses are published, what
        # that was the time before, and the stamp at which it changed.
        self.published: Array | None = None

    def begin(self, threads: Threads) -> None:
        self.first, self.size, self.width = self.first + self.size, threads.count, threads.width
        warps = threads.width // WARP
        # [block, a, b]: what warp b did before this step is ordered before what warp a does next.
        self.warps = np.zeros((len(threads.blocks), warps, warps), np.int64)
        self.lanes: Array | None = None  # [thread, lane]: likewise within a warp
        self.fenced = np.zeros((2, threads.count), np.int64)  # by reach
        self.received = np.zeros(threads.count, np.int64)  # stamps
        self.settled = 0  # every block has passed a full barrier since this step

    def stamps(self, threads: Array) -> Array:
        return threads + ((self.now << _THREAD_BITS) + self.first)

    def unordered(self, stamps: Array, threads: Array) -> Array:
        """The positions at which an earlier access is not ordered before the thread's next."""
        others = thread_of(stamps) - self.first
        at = np.flatnonzero((stamps != 0) & (others != threads))
        if not at.size:
            return at
        step, other, own = step_of(stamps[at]), others[at], threads[at]
        block, width = own // self.width, self.width
        seen = self.warps[block, own % width // WARP, other % width // WARP]
        ordered = (other // width == block) & (seen > step)
        if self.lanes is not None:
            ordered |= (other // WARP == own // WARP) & (self.lanes[own, other % WARP] > step)
        if self.published is not None:
            reach = np.where(other // width == block, _BLOCK, _GRID)
            latest, earlier, when = self.published[:, reach, other + self.first]
            heard = np.where(self.received[own] >= when, latest, earlier)
            ordered |= (heard > step) & (step_of(self.received[own]) > step)
        return at[~ordered]

    def is_peek(self, stamps: Array) -> Array:
        """Whether each earlier access and this one are a load and the atomic that it may spare."""
        roles = np.frombuffer(self.roles, np.uint8)
        return roles[step_of(stamps)] | roles[self.now] == PEEK | SETTLING

    def barrier(self, arrived: Array, waiting: Array) -> None:
        """By [block, warp]: the step at which each arrived, or 0, and which of them waited."""
        known = np.maximum((self.warps * (arrived > 0)[..., None]).max(axis=1), arrived)
        self.warps = np.where(
            waiting[..., None], np.maximum(self.warps, known[:, None]), self.warps
        )
        self.settled = int(self.warps.min())
        if self.received.any():
            by_warp = self.received.reshape(*arrived.shape, WARP)
            latest = (by_warp.max(axis=2) * (arrived > 0)).max(axis=1)
            np.maximum(by_warp, (latest[:, None] * waiting)[..., None], out=by_warp)

    def sync_warp(self, lanes: Lanes, members: Array) -> None:
        """`members` is [thread, lane]: the lanes that each thread synchronises with."""
        if self.lanes is None:
            self.lanes = np.zeros((self.size, WARP), np.int32)
        members = members & lanes.mask[:, None]
        if not members[lanes.mask].all():  # what each member has seen passes to the others
            square = self.lanes.reshape(-1, 1, WARP, WARP) * members.reshape(-1, WARP, WARP, 1)
            self.lanes = np.maximum(self.lanes, square.max(axis=2).reshape(-1, WARP))
        self.lanes[members] = self.now
        shared = (self.received.reshape(-1, 1, WARP) * members.reshape(-1, WARP, WARP)).max(axis=2)
        self.received = np.maximum(self.received, shared.ravel())

    def fence(self, threads: Array, scope: str | None) -> None:
        self.fenced[_BLOCK, threads] = self.now
        if scope != "cta":
            self.fenced[_GRID, threads] = self.now

    def receive(self, threads: Array) -> None:
        self.received[threads] = self.stamps(threads)

    def publish(self, threads: Array) -> None:
        for reach in (_BLOCK, _GRID):
            if (fenced := threads[self.fenced[reach, threads] > 0]).size:
                self._publish(fenced, reach)

    def _publish(self, threads: Array, reach: int) -> None:
        if self.published is None:
            self.published = np.zeros((3, 2, self.total), np.int64)
        batch, earlier, when = self.published[:, :, self.first : self.first + self.size]
        own, before = batch[reach], batch[reach].copy()
        own[threads] = self.fenced[reach, threads]
        # With it goes what the thread has itself been ordered after.
        spoke = np.zeros(self.size, bool)
        spoke[threads] = True
        speakers = spoke.reshape(*self.warps.shape[:2], WARP).any(axis=2)
        np.maximum(own, np.repeat((self.warps * speakers[..., None]).max(axis=1), WARP), out=own)
        if self.lanes is not None:
            heard = (self.lanes * spoke[:, None]).reshape(-1, WARP, WARP).max(axis=1)
            np.maximum(own, heard.ravel(), out=own)
        latest = (step_of(self.received) * spoke).reshape(-1, self.width).max(axis=1)
        np.maximum(own, np.minimum(batch[_BLOCK], np.repeat(latest, self.width)), out=own)
        moved = np.flatnonzero(own != before)
        earlier[reach, moved] = before[moved]
        when[reach, moved] = self.stamps(moved - moved % self.width)  # blocks go in their order
