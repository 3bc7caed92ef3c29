"""What an instruction works on: its threads, their registers, and the launch's memory."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ptxscope.cpu.formats import UNSIGNED, Array, bits, dtype_of
from ptxscope.cpu.memory import Memory
from ptxscope.cpu.opcodes import ones_where
from ptxscope.cpu.stops import CannotRun, Fault
from ptxscope.cpu.threads import Lanes, Threads
from ptxscope.ptx.data import literal_bits
from ptxscope.ptx.model import Compound, Float, Function, Instruction, Operand, type_bits


class Value(NamedTuple):
    """One element for each thread, or one for all. Never changed in place, so freely shared."""

    data: Array
    poison: Array | None = None  # unsigned and as wide: a set bit came from nothing written


@dataclass(eq=False)
class Frame:
    """One function as called from one place. Recursion makes a frame for each level."""

    function: Function
    path: tuple[int, ...] = ()  # the calls that led here; threads further back run first
    caller: "Frame | None" = None
    registers: dict[str, Value] = field(default_factory=dict)
    addresses: dict[str, int] = field(default_factory=dict)
    callees: dict[tuple[int, str], "Frame"] = field(default_factory=dict)


@dataclass
class Tally:
    """What one instruction of the module has done so far."""

    instruction: Instruction
    role: int = 0  # in races; see ordering.PEEK
    threads: int = 0
    requested: int = 0
    flops: Counter[str] = field(default_factory=Counter)


@dataclass
class State:
    threads: Threads
    memory: Memory
    address_of: Callable[[Frame, str], int | None]
    frame: Frame
    lanes: Lanes  # those that run this instruction, its guard applied
    tally: Tally
    site: int = 0  # the instruction's number in the launch
    extra_steps: int = 0  # for work that NumPy cannot do in one pass
    polled: bool = False  # a thread has just read what another may be about to change
    copies: list[Any] = field(default_factory=list)  # asynchronous ones in flight
    committed: Array = field(default_factory=lambda: np.zeros(1, np.int64))

    def defined(self, value: Value, use: str) -> Array:
        if value.poison is not None and (spoilt := self.lanes.pick(value.poison) != 0).any():
            message = f"unwritten memory reaches {use} in {{thread}}"
            raise Fault(message, self.lanes.index[np.argmax(spoilt)])
        return value.data


Reader = Callable[[State], Value]
Writer = Callable[[State, Array, Array | None], None]
Action = Callable[[State], None]


class Operands:
    """Makes the readers and writers for one function's operands."""

    def __init__(self, function: Function, temporaries: set[str]) -> None:
        self.function = function
        self.temporaries = temporaries  # set and used within one straight run, so never merged

    def storage(self, name: str) -> np.dtype[Any]:
        register = self.function.register(name)
        kind = register.type if register else "pred"  # the carry flag has no declaration
        if kind == "pred":
            return np.dtype(bool)
        if (register and register.lanes > 1) or (type_bits(kind) or 128) > 64:
            raise CannotRun(f"the CPU executor has no vector or 128-bit registers, as `{name}` is")
        return UNSIGNED[(type_bits(kind) or 0) // 8]

    def is_register(self, operand: Operand) -> bool:
        return isinstance(operand, str) and (
            operand[0] == "<" or bool(self.function.register(operand))
        )

    def reader(self, operand: Operand, kind: str) -> Reader:
        dtype = dtype_of(kind)
        if isinstance(operand, int | Float):
            constant = Value(_literal(operand, kind))
            return lambda _: constant
        if isinstance(operand, Compound):
            return self._compound_reader(operand, kind)
        if self.is_register(operand):
            return self._register_reader(operand, dtype)

        def read(state: State) -> Value:
            data = state.threads.special(operand)
            if data is None:
                if (address := state.address_of(state.frame, operand)) is None:
                    raise CannotRun(f"the CPU executor has no value for `{operand}`")
                data = np.array([address], np.uint64)
            return Value(data.astype(UNSIGNED[dtype.itemsize], copy=False).view(dtype))

        return read

    def _register_reader(self, name: str, dtype: np.dtype[Any]) -> Reader:
        storage = self.storage(name)
        unwritten = Value(np.zeros(1, storage), ones_where(np.ones(1, bool), storage))
        raw = dtype if dtype.kind == "b" else UNSIGNED[dtype.itemsize]

        def read(state: State) -> Value:
            data, poison = state.frame.registers.get(name, unwritten)
            if storage != raw:  # cvt and st take the low part of a wider register
                data = data.astype(raw)
                poison = None if poison is None else poison.astype(raw)
            return Value(data.view(dtype), poison)

        return read

    def _compound_reader(self, operand: Compound, kind: str) -> Reader:
        if operand.kind == "vector" and len(operand.items) == 1:
            return self.reader(operand.items[0], kind)
        if operand.kind not in ("not", "offset", "address"):
            raise CannotRun(f"the CPU executor does not know the operand `{operand}`")
        base = operand.items[0]
        if operand.kind == "address":  # a 32-bit shared address wraps at 32 bits
            kind = (
                "u32" if self.is_register(base) and self.storage(str(base)).itemsize == 4 else "u64"
            )
        inner = self.reader(base, kind)
        if operand.kind == "not":
            return lambda state: (value := inner(state))._replace(data=~value.data)
        if not operand.items[1]:
            return inner
        offset = self.reader(operand.items[1], kind)
        return lambda state: (value := inner(state))._replace(data=value.data + offset(state).data)

    def writer(self, operand: Operand) -> Writer:
        if isinstance(operand, Compound) and len(operand.items) == 1:
            operand = operand.items[0]
        if operand == "_":
            return lambda state, data, poison: None
        if not self.is_register(operand):
            raise CannotRun(f"the CPU executor cannot write to `{operand}`")
        name = str(operand)
        storage = self.storage(name)
        is_temporary = name in self.temporaries
        unwritten = Value(np.zeros(1, storage), ones_where(np.ones(1, bool), storage))

        def write(state: State, data: Array, poison: Array | None) -> None:
            if data.itemsize != storage.itemsize:  # ld and cvt extend, by the type's sign
                as_data = data.dtype if data.dtype.kind == "i" else bits(data).dtype
                poison = None if poison is None else poison.view(as_data).astype(storage)
                data = data.view(as_data).astype(storage)
            data, registers = data.view(storage), state.frame.registers
            if not is_temporary and state.lanes.count != state.threads.live.count:
                before, mask = registers.get(name, unwritten), state.lanes.mask
                data = np.where(mask, data, before.data)
                if poison is not None or before.poison is not None:
                    clean = np.zeros(1, storage)
                    poison = np.where(
                        mask, *(clean if p is None else p for p in (poison, before.poison))
                    )
            if poison is not None and not state.threads.live.pick(poison).any():
                poison = None
            registers[name] = Value(data, poison)

        return write


def items(operand: Operand) -> tuple[Operand, ...]:
    is_list = isinstance(operand, Compound) and operand.kind in ("vector", "pair", "group")
    return operand.items if isinstance(operand, Compound) and is_list else (operand,)


def _literal(value: int | Float, kind: str) -> Array:
    dtype = dtype_of(kind)
    if kind == "pred":
        return np.array([bool(value)])
    if isinstance(value, int) and kind in ("f32", "f64"):
        value = Float.of(value)
    return np.array([literal_bits(value, 8 * dtype.itemsize)], UNSIGNED[dtype.itemsize]).view(dtype)
