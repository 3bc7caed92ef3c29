"""The core's operations as they are emitted, and their assembly into the form that it reads."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ptxscope.emulator import native
from ptxscope.hardware.architectures import DEFAULT_ARCH, capability
from ptxscope.ptx.model import Instruction

WARP = 32
# Twice a register's number, and 1 more if it has 64 bits. Numbers become slots at assembly.
Register: TypeAlias = int
Label: TypeAlias = Hashable

# In the order of core/execution/program.h and core/execution/registers.h.
SPACES = (None, "global", "shared", "local")
ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
SCOPES = {"cta": 0, "cluster": 1, "gpu": 2, "sys": 2}
FIXED = ("", "", *(f"%{name}.{axis}" for name in ("tid", "ctaid") for axis in "xyz"), "%warpid")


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
    registers: int = len(FIXED)
    acquires: bool = False

    def register(self, wide: bool) -> Register:
        self.registers += 1
        return 2 * (self.registers - 1) + wide


class Program:
    """A draft with its registers in slots, ready for the core."""

    def __init__(self, draft: Draft, entry: Label) -> None:
        self.ops = draft.ops
        self.uniforms = [value for value, _ in draft.uniforms]
        self._draft, self._entry = draft, entry

    @functools.cached_property
    def handle(self) -> native.CoreHandle:
        draft = self._draft
        slots = _Slots(draft)
        names = {name: n for n, name in enumerate(dict.fromkeys(op.name for op in draft.ops))}
        place = slots.places.__getitem__
        words = [slots.count, slots.first_variable, draft.acquires, len(draft.uniforms)]
        words += map(place, draft.uniforms.values())
        words.append(len(draft.lane_constants))
        for values, register in draft.lane_constants.items():
            words += (place(register) // 2, *values)
        words += (len(draft.ops), draft.labels[self._entry])
        for op in draft.ops:
            table = op.table or [draft.labels[target] for target in op.targets]
            words += (names[op.name], place(op.guard) // 2, op.negated, SPACES.index(op.space))
            words += (ORDERS.index(op.order), SCOPES[op.scope], op.size, op.mode, op.immediate)
            words += (len(op.results), *map(place, op.results))
            words += (len(op.sources), *map(place, op.sources), len(table), *table)
        array = np.array(words, np.int64)
        return native.CoreHandle(
            "program", array.ctypes, array.size, f"{' '.join(names)} ".encode()
        )


class _Slots:
    """Registers that live within one straight run share slots, which keeps a warp in the cache."""

    def __init__(self, draft: Draft) -> None:
        self.places = {2 * slot: 2 * slot for slot in range(len(FIXED))}
        self.count = len(FIXED)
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
    """Where each register is last used; and those whose value may come from outside that run."""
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
