"""A function made ready to run. Each instruction is decoded once, when it is first reached."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxscope.cpu import accesses, arithmetic, atomics, copies, matrices, warps
from ptxscope.cpu.opcodes import Opcode
from ptxscope.cpu.ordering import PEEK, SETTLING
from ptxscope.cpu.state import Action, Operands, Reader, State, Tally, items
from ptxscope.cpu.stops import Fault
from ptxscope.ptx.counts import names_in
from ptxscope.ptx.model import Function, Instruction, Label, Operand

_CONTROL = ("bra", "brx", "call", "ret", "exit")
# Threads may part company at these, so no register is a temporary across one.
_BREAKS = (*_CONTROL, "bar", "barrier", *warps.TABLE, *matrices.NAMES)
_NO_EFFECT = ("nanosleep", "prefetch", "prefetchu", "pmevent", "griddepcontrol")
_SETTLING = frozenset(("cas", "min", "max", "and", "or"))
_SETS_NOTHING = ("st", "red", "cp", *_NO_EFFECT, *_BREAKS)


@dataclass
class Barrier:
    mode: str  # "sync", "arrive", or a reduction: "popc", "and", "or"
    name: Reader
    count: Reader | None
    vote: Reader | None = None
    result: Operand | None = None


@dataclass
class Decoded:
    tally: Tally
    site: int
    guard: Reader | None
    control: str | None = None  # one of _CONTROL, "barrier" or "syncwarp": the scheduler's work
    action: Action = field(default=lambda state: None)
    members: Reader | None = None  # the lanes of its warp that a thread must wait for
    barrier: Barrier | None = None


class Code:
    def __init__(self, function: Function, tallies: list[Tally], rough: bool) -> None:
        self.function, self.tallies, self.rough = function, tallies, rough
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        for item in function.body or ():
            if isinstance(item, Label):
                self.labels[item.name] = len(self.instructions)
            else:
                self.instructions.append(item)
        self.instructions.append(Instruction("ret", (), None, None, function.line))
        self.joins = set(self.labels.values())
        self.make = Operands(function, self._temporaries())
        self.loops = list(self._loops())
        self.flags, self.roles = self._flags(), self._roles()
        self._decoded: dict[int, Decoded] = {}

    def _temporaries(self) -> set[str]:
        """Registers that every straight run which uses them sets first, and with no guard."""
        lasting: set[str] = set()
        every: set[str] = set()
        fresh: set[str] = set()
        for at, each in enumerate(self.instructions):
            if at in self.joins or each.name in _BREAKS:
                fresh = set()
            targets = items(each.operands[0]) if each.operands else ()
            sets = each.name not in _SETS_NOTHING
            written = {name for name in targets if isinstance(name, str)} if sets else set()
            if each.guard is not None:  # the threads that skip it keep what they had
                lasting |= set(names_in(each.operands[:1]))
            read = [*each.operands[sets:], *([each.guard] if each.guard else [])]
            lasting |= set(names_in(read)) - fresh
            fresh |= written
            every |= written
        return every - lasting

    def _loops(self) -> Iterator[range]:
        for at, each in enumerate(self.instructions):
            if each.name == "bra" and (start := self.labels.get(str(each.operands[0]), at)) < at:
                yield range(start, at)

    def _flags(self) -> set[Operand]:
        """Addresses whose volatile accesses synchronise: a lock's, or one that a loop waits on."""
        found = {
            i.operands[1] for i in self.instructions if i.name == "atom" and ".cas" in i.opcode
        }
        for loop in ([self.instructions[at] for at in span] for span in self.loops):
            if not any(inner.name in ("st", "bar", "barrier") for inner in loop):
                changed = set(names_in(inner.operands[0] for inner in loop if inner.operands))
                polls = (i.operands[1] for i in loop if i.opcode.startswith("ld.volatile"))
                found |= {a for a in polls if changed.isdisjoint(names_in([a]))}
        return found

    def _roles(self) -> dict[int, int]:
        """A load is a peek if a settling atomic can follow it with no barrier between."""
        roles = {}
        for at, each in enumerate(self.instructions):
            if each.name in ("atom", "red") and _SETTLING.intersection(each.opcode.split(".")):
                roles[at] = SETTLING
                ends = [loop.stop for loop in self.loops if at in loop]
                for start in (at, *ends):
                    for before in reversed(range(start)):
                        if self.instructions[before].name in ("bar", "barrier"):
                            break
                        if self.instructions[before].name == "ld":
                            roles[before] = PEEK
        return roles

    def at(self, index: int) -> Decoded:
        if index not in self._decoded:
            instruction = self.instructions[index]
            self.tallies.append(Tally(instruction, self.roles.get(index, 0)))
            guard = (
                None if instruction.guard is None else self.make.reader(instruction.guard, "pred")
            )
            decoded = Decoded(self.tallies[-1], len(self.tallies) - 1, guard)
            op = Opcode(instruction.opcode, len(instruction.operands) - 1, self.rough)
            self._decode(op, instruction.operands, decoded)
            op.finish()
            self._decoded[index] = decoded
        return self._decoded[index]

    def _decode(self, op: Opcode, operands: tuple[Operand, ...], into: Decoded) -> None:
        make, name = self.make, op.name
        if name in _CONTROL:
            op.take("uni")
            op.take("idx")
            into.control = name
        elif name in ("bar", "barrier"):
            self._decode_barrier(op, operands, into)
        elif name in warps.TABLE:
            op.need("sync")
            into.action = warps.TABLE[name](op, operands, make)
            into.members = make.reader(operands[-1], "b32")
        elif name in matrices.NAMES:
            into.action = matrices.decode(op, operands, make)
            into.members = make.reader(-1, "b32")
        elif name in ("ld", "ldu"):
            is_flag = "volatile" in op.left and operands[1] in self.flags
            into.action = accesses.load(op, operands, make, is_flag)
        elif name == "st":
            is_flag = "volatile" in op.left and operands[0] in self.flags
            into.action = accesses.store(op, operands, make, is_flag)
        elif name in ("atom", "red"):
            into.action = atomics.decode(op, operands, make)
        elif name == "cp":
            into.action = copies.decode(op, operands, make)
        elif name in _NO_EFFECT:
            op.left = []
        else:
            into.action = arithmetic.decode(op, operands, make) or self._other(op, operands)

    def _other(self, op: Opcode, operands: tuple[Operand, ...]) -> Action:
        if op.name in ("membar", "fence"):
            op.take("sc", "acq_rel", "acquire", "release")
            scope = op.need("gl", *accesses.SCOPES)
            return lambda state: state.memory.order.fence(state.lanes.index, scope)
        if op.name == "activemask":
            write = self.make.writer(operands[0])
            return lambda state: write(state, warps.ballot(state.lanes.mask), None)
        if op.name == "isspacep":
            space = accesses.space_of(op)
            write = self.make.writer(operands[0])
            read = self.make.reader(operands[1], "u64")

            def test(state: State) -> None:
                data, poison = read(state)
                spaces = np.frompyfunc(state.memory.space_at, 1, 1)(data)
                write(state, spaces == space, None if poison is None else poison != 0)

            return test
        if op.name == "trap":
            return _trap
        raise op.unknown()

    def _decode_barrier(self, op: Opcode, operands: tuple[Operand, ...], into: Decoded) -> None:
        make = self.make
        op.take("cta")
        op.take("aligned")
        mode = op.need("sync", "arrive", "red")
        if op.take("warp"):
            into.control = "syncwarp"
            into.members = make.reader(operands[0], "b32")
            return
        result = vote = None
        if mode == "red":
            mode = op.need("popc", "and", "or")
            result = operands[0]
            vote = make.reader(operands[-1], "pred")
            operands = operands[1:-1]
        count = make.reader(operands[1], "u32") if operands[1:] else None
        into.control = "barrier"
        into.barrier = Barrier(mode, make.reader(operands[0], "u32"), count, vote, result)


def _trap(state: State) -> None:
    raise Fault("{thread} traps", state.lanes.index[0])
