"""Threads that wait at a block's barriers, and when they may go on."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxscope.cpu.code import Code, Decoded
from ptxscope.cpu.formats import Array
from ptxscope.cpu.state import Frame, State
from ptxscope.cpu.stops import CannotRun
from ptxscope.cpu.threads import WARP, Lanes


@dataclass
class Group:
    """Threads that are at the same place."""

    frame: Frame
    at: int
    lanes: Lanes


@dataclass
class _Named:
    arrived: Array  # by thread: the step at which it came, or 0
    wanted: Array  # by block: how many threads; 0 for all that have not exited
    votes: Array
    waiting: list[tuple[Group, Code, Decoded]] = field(default_factory=list)


class Barriers:
    def __init__(self, state: State) -> None:
        self.state = state
        self.named: dict[int, _Named] = {}

    @property
    def waiting(self) -> list[Group]:
        return [group for barrier in self.named.values() for group, _, _ in barrier.waiting]

    def arrive(self, code: Code, decoded: Decoded, at: int) -> None:
        state, threads, barrier = self.state, self.state.threads, decoded.barrier
        assert barrier is not None
        names = state.defined(barrier.name(state), "a barrier")
        for name in np.unique(state.lanes.pick(names)[: 1 if names.size == 1 else None]).tolist():
            lanes = state.lanes if names.size == 1 else Lanes(state.lanes.mask & (names == name))
            if name not in self.named:
                arrived, votes = np.zeros((2, threads.count), np.int64)
                self.named[name] = _Named(arrived, np.zeros(len(threads.blocks), np.int64), votes)
            named = self.named[name]
            if named.arrived[lanes.mask].any():
                raise CannotRun(f"a thread comes to barrier {name} twice before it opens")
            named.arrived[lanes.mask] = state.memory.order.now
            count = (
                lanes.pick(state.defined(barrier.count(state), "a barrier")) if barrier.count else 0
            )
            named.wanted[threads.block[lanes.mask]] = count
            if barrier.vote:
                named.votes[lanes.mask] = lanes.pick(
                    state.defined(barrier.vote(state), "a barrier")
                )
            if barrier.mode != "arrive":
                named.waiting.append((Group(state.frame, at, lanes), code, decoded))

    def release(self) -> Iterator[Group]:
        """The groups that may go on, each just past its barrier."""
        for named in self.named.values():
            if named.waiting:
                yield from self._release(named)

    def _release(self, named: _Named) -> Iterator[Group]:
        state, threads = self.state, self.state.threads
        shape = (len(threads.blocks), -1, WARP)
        steps = named.arrived.reshape(shape).max(axis=2)
        live = threads.live.mask.reshape(shape)
        # Exits count as arrivals.
        is_whole = ((named.arrived > 0).reshape(shape) | ~live).all(axis=2)
        came = is_whole & (steps > 0)
        has_enough = (named.wanted > 0) & (WARP * came.sum(axis=1) >= named.wanted)
        opens = came.any(axis=1) & (is_whole.all(axis=1) | has_enough)
        if not opens.any():
            return
        if (opens & (named.wanted > 0) & (WARP * came.sum(axis=1) > named.wanted)).any():
            raise CannotRun("more threads come to a barrier than it counts, so their order matters")
        passing = np.repeat((came & opens[:, None]).ravel(), WARP) & (named.arrived > 0)
        yes, total = (
            each.reshape(len(opens), -1).sum(axis=1)[threads.block]
            for each in (named.votes * passing, passing)
        )
        waited = np.zeros_like(passing)
        groups = named.waiting
        named.waiting = []
        for group, code, decoded in groups:
            going, staying = Lanes(group.lanes.mask & passing), Lanes(group.lanes.mask & ~passing)
            if staying.count:
                named.waiting.append((Group(group.frame, group.at, staying), code, decoded))
            if going.count:
                waited |= going.mask
                if decoded.barrier and decoded.barrier.result is not None:
                    result = {"popc": yes.astype(np.uint32), "and": yes == total, "or": yes > 0}
                    state.frame, state.lanes = group.frame, going
                    code.make.writer(decoded.barrier.result)(
                        state, result[decoded.barrier.mode], None
                    )
                yield Group(group.frame, group.at + 1, going)
        order = state.memory.order
        gone = ~live.any(axis=2) & (named.wanted == 0)[:, None]
        arrivals = np.where(gone, order.now, steps * came) * opens[:, None]
        order.barrier(arrivals, waited.reshape(shape).any(axis=2) | (gone & opens[:, None]))
        named.arrived[passing] = 0
