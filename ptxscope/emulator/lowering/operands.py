"""Reads and writes one function's operands."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ptxscope.emulator.lowering.emitter import TRUE, Emitter, LoweringMode, bits_type
from ptxscope.emulator.lowering.layout import SHARED_WINDOW, Layout
from ptxscope.emulator.lowering.modifiers import Modifiers, Unsupported
from ptxscope.emulator.lowering.program import FIXED, WARP, Draft, Register, Uniform, is_wide
from ptxscope.emulator.lowering.specials import CLOCKS, LANE_VALUES, is_uniform
from ptxscope.ptx.data import literal_bits
from ptxscope.ptx.decode import names_in, sources, writes
from ptxscope.ptx.model import Compound, Float, Function, Operand, Variable, type_bits

CARRY = "<carry>"  # the register that `.cc` writes and `addc` reads
_COMPONENTS = {letter: n % 4 for n, letter in enumerate("xyzwrgba")}
_NARROW_BITS = {**dict.fromkeys(("e4m3", "e5m2", "e2m3", "e3m2", "ue8m0"), 8), "e2m1": 4}
_PACKED_BITS = {"pred": 32, **_NARROW_BITS, **{f"{k}x2": 2 * n for k, n in _NARROW_BITS.items()}}


@functools.cache
def bits_of(kind: str) -> int:
    if bits := _PACKED_BITS.get(kind) or type_bits(kind):
        return bits
    raise Unsupported(f"the emulator does not know the type `.{kind}`")


def as_s64(value: int) -> int:
    """Wraps a value round to fit an operation's immediate."""
    return (value + 2**63) % 2**64 - 2**63


class Address(NamedTuple):
    base: Register
    displacement: int
    space: str | None  # as the core knows it


class Operands(Emitter):
    """An emitter that knows a function's operands.

    A register of under 32 bits is kept with zeros above them.
    """

    def __init__(
        self, draft: Draft, layout: Layout, function: Function, variant: LoweringMode
    ) -> None:
        super().__init__(draft, variant)
        self.layout, self.function = layout, function
        self.frame: dict[str, tuple[Register, int]] = {}  # each local variable's address
        self.flops: tuple[str, int] | None = None
        self.registers: dict[tuple[str, int], Register] = {}
        self._writes: list[tuple[Register, Register]] = []
        self._read_names: set[str] | None = None
        self._declarations: dict[str, Variable | None] = {CARRY: Variable(CARRY, "reg", "pred")}
        self._by_name: dict[str, tuple[Register, int]] = {}

    def declaration(self, operand: Operand) -> Variable | None:
        if not isinstance(operand, str):
            return None
        if operand not in self._declarations:
            self._declarations[operand] = self.function.register(operand.partition(".")[0])
        return self._declarations[operand]

    def is_used(self, operand: Operand) -> bool:
        """Whether any instruction reads a register that this one writes."""
        if self._read_names is None:
            read = (part for each in self.function.instructions for part in sources(each))
            names = (*names_in(read), *(each.name for each in self.function.returns))
            self._read_names = {name.partition(".")[0] for name in names}
        return any(name.partition(".")[0] in self._read_names for name in names_in([operand]))

    @functools.cached_property
    def _literals(self) -> dict[Operand, Operand]:
        """Maps each register that is set just once, by a move, to what is moved there."""
        own = self.function.instructions
        times = Counter(name for each in own for name in writes(each, self.function))
        return {
            each.operands[0]: each.operands[-1]
            for each in own
            if each.name == "mov" and times[str(each.operands[0])] == 1
        }

    def literal(self, operand: Operand) -> Operand:
        """What a register is always set to; or else the operand itself."""
        return self._literals.get(operand, operand)

    def constant(self, operand: Operand, kind: str) -> float | None:
        """The value of a float operand that is the same on every run."""
        literal = self.literal(operand)
        if isinstance(literal, int) and kind in ("f32", "f64"):
            literal = Float(literal_bits(literal, bits_of(kind)), bits_of(kind))
        return literal.value if isinstance(literal, Float) else None

    def items(self, operand: Operand) -> tuple[Operand, ...]:
        """The parts of a list or of a vector register; a 128-bit register is two of 64."""
        if isinstance(operand, Compound) and operand.kind in ("vector", "pair", "group"):
            return tuple(part for item in operand.items for part in self.items(item))
        declared = self.declaration(operand) if "." not in str(operand) else None
        if not declared:
            return (operand,)
        count = 2 if declared.type == "b128" else declared.lanes
        return (
            tuple(f"{operand}.{letter}" for letter in "xyzw"[:count]) if count > 1 else (operand,)
        )

    def register(self, name: str, declared: Variable) -> tuple[Register, int]:
        """Returns the core's register for a declared one, and its width in bits."""
        if known := self._by_name.get(name):
            return known
        whole, _, component = name.partition(".")
        if (component in _COMPONENTS) != (declared.lanes > 1 or declared.type == "b128"):
            raise Unsupported(f"the emulator does not know the operand `{name}`")
        key, bits = (whole, _COMPONENTS.get(component, 0)), min(bits_of(declared.type), 64)
        if key not in self.registers:
            self.registers[key] = self.fitting(self.draft.register(bits == 64), bits)
        return self._by_name.setdefault(name, (self.registers[key], bits))

    def read(self, operand: Operand, kind: str) -> Register:
        """Reads an operand as a type.

        An integer of under 32 bits is extended by its sign, and any other type with zeros.
        """
        bits = bits_of(kind)
        value = self._value(operand, kind, bits)
        if bits > 32:
            return self.widened(value)
        return self.extended(self.narrowed(value), bits, kind in ("s8", "s16"))

    def _value(self, operand: Operand, kind: str, bits: int) -> Register:
        if isinstance(operand, str):
            declared = self.declaration(operand)
            return self.register(operand, declared)[0] if declared else self._named(operand, bits)
        if isinstance(operand, int | Float):
            if kind == "pred":
                return self.uniform(TRUE if operand else 0)
            literal = (
                Float.of(operand)
                if isinstance(operand, int) and kind in ("f32", "f64")
                else operand
            )
            return self.uniform(literal_bits(literal, bits), bits > 32)
        if operand.kind == "vector" and len(operand.items) == 1:
            return self._value(operand.items[0], kind, bits)
        if operand.kind == "not":
            return self.invert(self.read(operand.items[0], "pred"))
        if operand.kind == "offset":
            return self.bitwise("add", *(self.read(each, kind) for each in operand.items))
        raise Unsupported(f"the emulator does not know the operand `{operand}`")

    def _named(self, name: str, bits: int) -> Register:
        """A special register, or the address of a variable or function."""
        if name in FIXED:
            return FIXED[name]
        if name in LANE_VALUES:
            return self.by_lane(map(LANE_VALUES[name], range(WARP)))
        if is_uniform(name):
            return self.uniform(Uniform("special", name), bits > 32)
        special, _, axis = name.partition(".")
        if special == "%clusterid" and axis in ("x", "y", "z"):
            place, size = (
                self._named(f"%{each}.{axis}", 32) for each in ("ctaid", "cluster_nctaid")
            )
            return self.pure("div.u32", place, size)
        if name in CLOCKS:
            self.emit("clock", [ticks := self.temporary(True)])
            return self.shifted_right(ticks, CLOCKS[name])
        if name in self.frame:
            return self.with_constant("add", *self.frame[name])
        if (shared := self.layout.shared_address(name, self.function)) is not None:
            return self.uniform(Uniform("shared", offset=shared), bits > 32)
        if (offset := self.parameter_offset(name)) is not None:
            is_whole = bits > 32
            return self.uniform(
                Uniform("parameters", offset=offset) if is_whole else offset, is_whole
            )
        if bits > 32 and (symbol := self.layout.symbol(name, self.function)):
            return self.uniform(Uniform("symbol", symbol), True)
        raise Unsupported(f"the emulator has no value for `{name}`")

    def parameter_offset(self, name: Operand) -> int | None:
        is_visible = self.function.is_kernel and name not in self.frame
        return self.layout.parameters.get(str(name)) if is_visible else None

    def in_parameters(self, address: Register) -> Register:
        """Makes a parameter's address generic. One that was taken in 32 bits is only an offset."""
        whole, start = self.widened(address), self.uniform(Uniform("parameters"), True)
        is_offset = self.with_constant("eq", self.pure("high.b64", whole), 0)
        return self.select(is_offset, self.bitwise("add", start, whole), whole)

    def address(self, operand: Operand, space: str | None) -> Address:
        if not (isinstance(operand, Compound) and operand.kind == "address"):
            raise Unsupported(f"the emulator does not know the address `{operand}`")
        base, displacement = operand.items
        if not isinstance(displacement, int):
            raise Unsupported(f"the emulator does not know the address `{operand}`")
        if isinstance(base, str) and base in self.frame:
            start, offset = self.frame[base]
            return Address(start, as_s64(offset + displacement), "local")
        if isinstance(base, str) and self.layout.shared_address(base, self.function) is not None:
            space = "shared"
        if space == "param" and self.declaration(base):
            return Address(self.in_parameters(self._value(base, "u64", 64)), displacement, None)
        # A parameter's address is generic, and constant memory is global memory that is read-only.
        known = {"param": None, "const": "global"}.get(space or "", space)
        return Address(self._value(base, "u64", 64), displacement, known)

    def generic(self, address: Address) -> Register:
        """Returns a generic address in one register, for an operation that computes others."""
        whole = self.widened(self.with_constant("add", address.base, address.displacement))
        return (
            self.with_constant("or", whole, SHARED_WINDOW) if address.space == "shared" else whole
        )

    def write(self, operand: Operand, value: Register, kind: str) -> None:
        """Writes a register when the instruction ends.

        A wider register is extended by the type's sign.
        """
        if isinstance(operand, Compound) and len(operand.items) == 1:
            operand = operand.items[0]
        if operand == "_":
            return
        if not (declared := self.declaration(operand)):
            raise Unsupported(f"the emulator cannot write to `{operand}`")
        target, width = self.register(str(operand), declared)
        bits, is_signed = bits_of(kind), kind[0] == "s"
        if min(bits, width) <= 32:
            value = self.extended(self.narrowed(value), bits, is_signed and width > bits)
            value = self.extended(value, width, False)
        self._writes.append((target, self.widened(value, is_signed) if is_wide(target) else value))

    def write_all(self, operand: Operand, values: Sequence[Register], kind: str) -> None:
        for target, value in zip(self.items(operand), values, strict=True):
            self.write(target, value, kind)

    def discard_writes(self) -> None:
        self._writes = []

    def finish_writes(self, first_op: int) -> None:
        """Makes the pending writes, straight from their operations where the old value is dead."""
        writes, self._writes = self._writes, []
        ops = self.draft.ops[first_op:]
        targets, values = [target for target, _ in writes], [value for _, value in writes]
        moves = []
        for target, value in writes:
            at = next((n for n, op in enumerate(ops) if value in op.results), None)
            later = {each for op in ops[(at or 0) + 1 :] for each in op.sources}
            is_alone = values.count(value) == 1 and targets.count(target) == 1
            if at is not None and is_alone and not {target, value} & later and target not in values:
                ops[at].results = [target if each == value else each for each in ops[at].results]
            else:
                kept = self.pure(f"mov.{bits_type(value)}", value) if value in targets else value
                moves.append((target, kept))
        for target, value in moves:
            self.emit(f"mov.{bits_type(target)}", [target], [value])


Rule: TypeAlias = Callable[[Operands, Modifiers, Sequence[Operand]], None]
Compute: TypeAlias = Callable[..., Register]
