"""The core's operations as they are emitted, and their assembly into the form that it reads."""

import ctypes
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ptxscope.emulator import native
from ptxscope.hardware.architectures import DEFAULT_ARCH, capability
from ptxscope.ptx.model import Instruction
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

WARP: int = CORE.kLanes
# Twice a register's number, and 1 more if it has 64 bits. Numbers become slots at assembly.
Register: TypeAlias = int
Label: TypeAlias = Hashable

# The special registers that the core sets.
FIXED: dict[str, Register] = {
    "%warpid": 2 * CORE.kWarpId,
    **{f"%tid.{axis}": 2 * (CORE.kThreadX + n) for n, axis in enumerate("xyz")},
    **{f"%ctaid.{axis}": 2 * (CORE.kBlockX + n) for n, axis in enumerate("xyz")},
}


def is_wide(register: Register) -> bool:
    return bool(register & 1)


@dataclass(slots=True, eq=False)
class Op:
    name: str
    results: Sequence[Register] = ()
    sources: Sequence[Register] = ()
    guard: Register = 0
    negated: bool = False
    space: str | None = None
    order: str = "weak"
    scope: str = "gpu"
    size: int = 0
    mode: int = 0
    immediate: int = 0
    table: Sequence[int] = ()
    targets: Sequence[Label] = ()  # they take the table's place
    instruction: Instruction | None = None  # the one that it comes from
    is_counted: bool = False  # it is the one that stands for that instruction in the counts
    flops: tuple[str, int] | None = None  # the type, and how many for one thread
    reason: str = ""  # for `unknown`
    remedy: str = ""  # for an asynchronous one whose memory is touched too soon


class Uniform(NamedTuple):
    """A value that is the same in all threads of a block, but that only a launch can give."""

    kind: str  # "special", "symbol", "shared", "frame", "parameter", or "parameters" (an address)
    name: str = ""
    offset: int = 0
    size: int = 0


@dataclass
class Draft:
    """A program in the making, with as many registers as it likes."""

    capability: int = capability(DEFAULT_ARCH)  # of the GPU that it stands in for
    ops: list[Op] = field(default_factory=list)
    labels: dict[Label, int] = field(default_factory=dict)
    uniforms: dict[tuple[int | Uniform, bool], Register] = field(default_factory=dict)
    lane_constants: dict[tuple[int, ...], Register] = field(default_factory=dict)
    temporaries: set[Register] = field(default_factory=set)  # used within one instruction
    counters: list[Register] = field(default_factory=list)  # that start at zero
    registers: int = CORE.kFirstConstant
    acquires: bool = False

    def register(self, wide: bool) -> Register:
        self.registers += 1
        return 2 * (self.registers - 1) + wide


class Program:
    """A draft with its registers in slots, ready for the core."""

    def __init__(self, draft: Draft, entry: Label) -> None:
        self.ops = draft.ops
        self.uniforms = [value for value, _ in draft.uniforms]
        self.uniform_registers = frozenset(draft.uniforms.values())
        self._draft, self._entry = draft, entry

    @functools.cached_property
    def handle(self) -> native.CoreHandle:
        draft = self._draft
        slots = _Slots(draft)
        names = {name: n for n, name in enumerate(dict.fromkeys(op.name for op in draft.ops))}
        place = slots.places.__getitem__
        ops, operands = draft.ops, list[int]()
        for op in ops:
            operands += map(place, (*op.results, *op.sources))
            operands += op.table or (draft.labels[target] for target in op.targets)
        spaces, orders, scopes = map(core_interface.names, ("Space", "Order", "Scope"))
        rows = np.zeros(len(ops), core_interface.c_type("EncodedOp"))
        rows["operation"] = [names[op.name] for op in ops]
        rows["guard"] = [place(op.guard) for op in ops]
        rows["space"] = [spaces.index(op.space or "generic") for op in ops]
        rows["order"] = [orders.index(op.order) for op in ops]
        rows["scope"] = [scopes.index("gpu" if op.scope == "sys" else op.scope) for op in ops]
        for name in ("negated", "size", "mode", "immediate"):
            rows[name] = np.array([getattr(op, name) for op in ops], np.int64)
        rows["results"] = [len(op.results) for op in ops]
        rows["sources"] = [len(op.sources) for op in ops]
        rows["table"] = [len(op.table or op.targets) for op in ops]
        words = np.array(operands, np.int64)
        uniforms = np.array([*map(place, draft.uniforms.values())], np.int64)
        by_lane = [(place(own), *values) for values, own in draft.lane_constants.items()]
        lane_constants = np.array(by_lane, np.int64)
        encoded = core_interface.struct(
            "EncodedProgram",
            names=f"{' '.join(names)} ".encode(),
            ops=rows.ctypes.data,
            op_count=len(rows),
            operands=words.ctypes.data,
            operand_count=len(words),
            uniforms=uniforms.ctypes.data,
            uniform_count=len(uniforms),
            lane_constants=lane_constants.ctypes.data,
            lane_constant_count=len(lane_constants),
            entry=draft.labels[self._entry],
            slots=slots.count,
            first_variable_slot=slots.first_variable,
            acquires=draft.acquires,
        )
        return native.CoreHandle("program", ctypes.byref(encoded))


class _Slots:
    """Registers that live within one straight run share slots, which keeps a warp in the cache."""

    def __init__(self, draft: Draft) -> None:
        self.places = {2 * slot: 2 * slot for slot in range(CORE.kFirstConstant)}
        self.count = CORE.kFirstConstant
        for register in (*draft.uniforms.values(), *draft.lane_constants.values()):
            self.places[register] = self._new(register)
        self.first_variable = self.count
        last_uses, lasting = _lifetimes(draft)
        for register in sorted(lasting - self.places.keys()):
            self.places[register] = self._new(register)
        free: tuple[list[int], list[int]] = ([], [])  # narrow and wide
        for at, op in enumerate(draft.ops):
            for register in op.results:
                if register not in self.places:
                    pool = free[is_wide(register)]
                    self.places[register] = pool.pop() if pool else self._new(register)
            for register in (*op.results, *op.sources, op.guard):
                if register not in lasting and last_uses.get(register) == at:
                    del last_uses[register]
                    free[is_wide(register)].append(self.places[register])

    def _new(self, register: Register) -> int:
        slot = self.count
        self.count += 1 + is_wide(register)
        return 2 * slot + is_wide(register)


def _lifetimes(draft: Draft) -> tuple[dict[Register, int], set[Register]]:
    """Returns each register's last use, and the registers that outlive a straight run of code."""
    joins = set(draft.labels.values())
    last_uses: dict[Register, int] = {}
    lasting: set[Register] = set()
    fresh: set[Register] = set()
    for at, op in enumerate(draft.ops):
        if at in joins or op.name == "call":
            fresh = set()
        for register in (*op.sources, op.guard):
            if register not in fresh:
                lasting.add(register)
            last_uses[register] = at
        for register in op.results:
            if register not in fresh:
                # Threads that a guard turns off keep what they had.
                if register in last_uses or (op.guard and register not in draft.temporaries):
                    lasting.add(register)
                fresh.add(register)
            last_uses[register] = at
    return last_uses, lasting
