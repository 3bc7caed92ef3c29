"""Runs one batch of blocks: always the threads that are furthest back, all at once."""

from typing import NoReturn

import numpy as np

from ptxscope.cpu import warps
from ptxscope.cpu.barriers import Barriers, Group
from ptxscope.cpu.code import Code, Decoded
from ptxscope.cpu.formats import Array
from ptxscope.cpu.launch import Launch
from ptxscope.cpu.state import Frame, State
from ptxscope.cpu.stops import CannotRun, Fault
from ptxscope.cpu.threads import Lanes
from ptxscope.ptx.counts import callee_of

Place = tuple[int, ...]


def _add(groups: dict[Place, Group], frame: Frame, at: int, lanes: Lanes) -> None:
    if not lanes.count:
        return
    if present := groups.get(place := (*frame.path, at)):
        lanes = Lanes(lanes.mask | present.lanes.mask)
    groups[place] = Group(frame, at, lanes)


class Scheduler:
    def __init__(self, launch: Launch, state: State) -> None:
        self.launch, self.state = launch, state
        self.ready: dict[Place, Group] = {}
        self.resting: dict[Place, Group] = {}  # in a loop that may be waiting for another thread
        self.parked: dict[Place, Group] = {}  # until the rest of their warp comes
        self.barriers = Barriers(state)

    def run(self) -> None:
        _add(self.ready, self.state.frame, 0, self.state.threads.live)
        while self.state.threads.live.count:
            while self.ready:
                self._advance(self.ready.pop(min(self.ready)))
            for group in [*self.barriers.release(), *self._unpark(), *self.resting.values()]:
                _add(self.ready, group.frame, group.at, group.lanes)
            self.resting = {}
            if not self.ready and self.state.threads.live.count:
                self._stuck()

    def _advance(self, group: Group) -> None:
        """Runs a group until it branches, waits, or comes to where others may join it."""
        state, launch = self.state, self.launch
        frame, at, lanes = group.frame, group.at, group.lanes
        code, state.frame = launch.code(frame.function), frame
        while True:
            launch.current = code.instructions[at]
            decoded = code.at(at)
            state.tally, state.site, state.lanes = decoded.tally, decoded.site, lanes
            if decoded.members and not (lanes := self._converge(frame, at, lanes, decoded)).count:
                return
            launch.step(state, lanes.count)
            skipping = self._apply_guard(decoded, lanes)
            if decoded.control and state.lanes.count:
                if skipping:
                    _add(self.ready, frame, at + 1, skipping)
                self._control(code, decoded, at)
                return
            if state.lanes.count:
                decoded.action(state)
            at += 1
            if self.ready and (at in code.joins or (*frame.path, at) in self.ready):
                _add(self.ready, frame, at, lanes)
                return

    def _apply_guard(self, decoded: Decoded, lanes: Lanes) -> Lanes | None:
        """Narrows the state to the threads whose guard holds. For a branch, gives the others."""
        state = self.state
        state.lanes = lanes
        if decoded.guard is None:
            return None
        holds = state.defined(decoded.guard(state), "a branch")
        if holds.size == 1 and holds[0]:
            return None
        state.lanes = Lanes(lanes.mask & holds)
        return Lanes(lanes.mask & ~holds) if decoded.control else None

    def _members(self, decoded: Decoded) -> Array:
        assert decoded.members is not None
        return self.state.defined(decoded.members(self.state), "a warp mask")

    def _lacking(self, masks: Array, present: Array) -> Array:
        """By thread: whether a live lane that it names is not here."""
        return np.asarray(masks & warps.ballot(self.state.threads.live.mask & ~present) != 0)

    def _converge(self, frame: Frame, at: int, lanes: Lanes, decoded: Decoded) -> Lanes:
        """Parks the threads whose partners have not come yet, and gives the rest."""
        if earlier := self.parked.pop((*frame.path, at), None):
            lanes = Lanes(lanes.mask | earlier.lanes.mask)
        self._apply_guard(decoded, lanes)
        masks = self._members(decoded)
        taking_part = self.state.lanes.mask
        own = self.state.threads.special("%lanemask_eq")
        if (outside := taking_part & (masks & own == 0)).any():
            raise Fault(
                "{thread} is not in the mask of its own warp operation", int(np.argmax(outside))
            )
        if lanes.count == self.state.threads.live.count:
            return lanes
        early = taking_part & self._lacking(masks, lanes.mask)
        _add(self.parked, frame, at, Lanes(early))
        return Lanes(lanes.mask & ~early)

    def _unpark(self) -> list[Group]:
        """Partners may have exited, or have come to a __syncwarp elsewhere."""
        state, going, syncing = self.state, [], []
        for place, group in list(self.parked.items()):
            decoded = self.launch.code(group.frame.function).at(group.at)
            state.frame, state.lanes = group.frame, group.lanes
            masks = self._members(decoded) * group.lanes.mask
            if (group.lanes.mask & ~self._lacking(masks, group.lanes.mask)).any():
                going.append(self.parked.pop(place))
            elif decoded.control == "syncwarp":
                syncing.append((place, masks))
        if syncing:
            masks = np.bitwise_or.reduce([each for _, each in syncing])
            done = Lanes((masks != 0) & ~self._lacking(masks, masks != 0))
            self.launch.step(state, 0)
            state.memory.order.sync_warp(done, warps.as_lanes(masks, masks.size))
            for group in [self.parked.pop(place) for place, _ in syncing]:
                _add(self.parked, group.frame, group.at, Lanes(group.lanes.mask & ~done.mask))
                going.append(Group(group.frame, group.at + 1, Lanes(group.lanes.mask & done.mask)))
        return going

    def _stuck(self) -> NoReturn:
        waiting = self.barriers.waiting
        parked = list(self.parked.values())
        opcodes = [self.launch.code(g.frame.function).instructions[g.at].opcode for g in parked]
        group = (parked or waiting)[0]
        self.launch.current = self.launch.code(group.frame.function).instructions[group.at]
        if len(set(opcodes)) < len(opcodes):
            raise CannotRun("the lanes of a warp meet at two different shuffles or votes")
        what = (
            "for lanes of its warp that never come"
            if parked
            else "at a barrier that can never complete"
        )
        raise Fault(f"deadlock: {{thread}} waits {what}", group.lanes.index[0])

    def _control(self, code: Code, decoded: Decoded, at: int) -> None:
        state, instruction = self.state, code.instructions[at]
        frame, lanes = state.frame, state.lanes
        if decoded.control == "bra":
            target = code.labels[str(instruction.operands[0])]
            yields = target <= at and state.polled
            state.polled = state.polled and not yields
            _add(self.resting if yields else self.ready, frame, target, lanes)
        elif decoded.control == "brx":
            labels = frame.function.targets[str(instruction.operands[1])]
            for index, part in self._split(code, str(instruction.operands[0]), "u32"):
                if index >= len(labels):
                    raise Fault("{thread} branches past the end of a table", part.index[0])
                _add(self.ready, frame, code.labels[labels[index]], part)
        elif decoded.control == "call":
            self._call(code, at)
        elif decoded.control == "ret" and frame.caller:
            _add(self.ready, frame.caller, frame.path[-2] + 1, lanes)
        elif decoded.control in ("ret", "exit"):
            state.threads.live = Lanes(state.threads.live.mask & ~lanes.mask)
        elif decoded.control == "barrier":
            self.barriers.arrive(code, decoded, at)
            if decoded.barrier and decoded.barrier.mode == "arrive":
                _add(self.resting, frame, at + 1, lanes)
        else:
            members = warps.as_lanes(self._members(decoded), state.threads.count)
            state.memory.order.sync_warp(lanes, members)
            _add(self.ready, frame, at + 1, lanes)

    def _split(self, code: Code, register: str, kind: str) -> list[tuple[int, Lanes]]:
        lanes = self.state.lanes
        values = self.state.defined(code.make.reader(register, kind)(self.state), "a branch")
        return [
            (v, Lanes(lanes.mask & (values == v))) for v in np.unique(lanes.pick(values)).tolist()
        ]

    def _call(self, code: Code, at: int) -> None:
        state, call = self.state, code.instructions[at]
        name = callee_of(call) or ""
        targets = [(name, state.lanes)]
        if code.make.is_register(name):
            parts = self._split(code, name, "u64")
            targets = [(self.launch.function_at(address, part), part) for address, part in parts]
        for name, lanes in targets:
            if callee := self.launch.enter(state.frame, at, call, name, lanes):
                _add(self.ready, callee, 0, lanes)
            else:
                _add(self.ready, state.frame, at + 1, lanes)
