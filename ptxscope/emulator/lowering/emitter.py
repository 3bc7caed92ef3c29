"""Emits the core's operations, with the small sequences that many instructions share."""

import contextlib
import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ptxscope.emulator.lowering.program import WARP, Draft, Op, Register, Uniform, is_wide
from ptxscope.ptx.model import Instruction

TRUE = 0xFFFFFFFF  # a predicate is all ones or zero
_NARROW_RESULTS = ("eq", "ne", "lt", "le", "nan", "popc", "clz", "low", "high")


@functools.cache
def _gives_wide(name: str) -> bool:
    stem, *words = name.split(".")
    result_type = words[0] if stem == "cvt" else words[-1]
    return stem == "mulwide" or (stem not in _NARROW_RESULTS and result_type.endswith("64"))


def bits_type(value: Register) -> str:
    return "b64" if is_wide(value) else "b32"


class LoweringMode(NamedTuple):
    """Ways to lower a kernel. The defaults give it as ptxas usually builds it."""

    is_rough: bool = False  # the coarser `.approx` functions err by as much as the ISA allows
    is_noisy: bool = False  # it rounds at random
    observes: bool = False  # it counts how each comparison comes out
    fuses: bool = True  # ptxas was free to make an `fma` of a `mul` and an `add`


class Emitter:
    """Emits operations. Values of under 32 bits lie in the low bits of a narrow register."""

    def __init__(self, draft: Draft, variant: LoweringMode) -> None:
        self.draft, self.variant = draft, variant
        self.instruction: Instruction | None = None
        self.guard: Register = 0
        self.negated = False
        self.used_bits: dict[Register, int] = {}  # where those above are known to be zero

    def emit(
        self,
        name: str,
        results: Sequence[Register] = (),
        sources: Sequence[Register] = (),
        **fields: Any,
    ) -> Op:
        op = Op(
            name, results, sources, self.guard, self.negated, instruction=self.instruction, **fields
        )
        self.draft.ops.append(op)
        return op

    @contextlib.contextmanager
    def only_where(self, condition: Register) -> Iterator[None]:
        """Guards what is emitted within by a predicate, as well as by the instruction's own."""
        guard, negated = self.guard, self.negated
        try:
            self.guard, self.negated = 0, False
            if guard:
                condition = self.bitwise("and", condition, self.invert(guard) if negated else guard)
            self.guard = condition
            yield
        finally:
            self.guard, self.negated = guard, negated

    def temporary(self, wide: bool = False) -> Register:
        register = self.draft.register(wide)
        self.draft.temporaries.add(register)
        return register

    def pure(self, name: str, *sources: Register, mode: int = 0) -> Register:
        """Emits an operation of core/instructions/arithmetic.cpp. `mode` is its rounding."""
        result = self.temporary(_gives_wide(name))
        self.emit(name, [result], sources, mode=mode)
        return result

    def uniform(self, value: int | Uniform, wide: bool = False) -> Register:
        if isinstance(value, int):
            value %= 1 << (64 if wide else 32)
        if (value, wide) not in self.draft.uniforms:
            self.draft.uniforms[value, wide] = self.draft.register(wide)
        return self.draft.uniforms[value, wide]

    def real(self, value: float, kind: str) -> Register:
        packed = struct.pack("<d" if kind == "f64" else "<f", value)
        return self.uniform(int.from_bytes(packed, "little"), kind == "f64")

    def by_lane(self, values: Iterable[int]) -> Register:
        key = tuple(int(value) % 2**32 for value in values)
        assert len(key) == WARP
        if key not in self.draft.lane_constants:
            self.draft.lane_constants[key] = self.draft.register(False)
        return self.draft.lane_constants[key]

    def bitwise(self, name: str, a: Register, b: Register) -> Register:
        """An operation that needs no sign, at the width of its first source."""
        return self.pure(f"{name}.{bits_type(a)}", a, b)

    def with_constant(self, name: str, a: Register, value: int) -> Register:
        return self.bitwise(name, a, self.uniform(value, is_wide(a) and name != "shl"))

    def shifted_right(self, a: Register, count: int, letter: str = "u") -> Register:
        name = f"shr.{letter}{64 if is_wide(a) else 32}"
        return self.pure(name, a, self.uniform(count)) if count else a

    def invert(self, a: Register) -> Register:
        return self.with_constant("xor", a, -1)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return self.pure(f"select.{bits_type(a)}", a, b, condition)

    def clamp(self, a: Register, low: int, high: int) -> Register:
        """Clamps a signed value."""
        kind, wide = ("s64", True) if is_wide(a) else ("s32", False)
        raised = self.pure(f"max.{kind}", a, self.uniform(low, wide))
        return self.pure(f"min.{kind}", raised, self.uniform(high, wide))

    def extended(self, a: Register, bits: int, is_signed: bool) -> Register:
        """The low bits of a narrow register, filled out to 32."""
        if bits >= 32 or (not is_signed and self.used_bits.get(a, 32) <= bits):
            return a
        if is_signed:
            return self.shifted_right(self.with_constant("shl", a, 32 - bits), 32 - bits, "s")
        return self.fitting(self.with_constant("and", a, (1 << bits) - 1), bits)

    def fitting(self, a: Register, bits: int) -> Register:
        """Notes that the register is zero above its low `bits`, and returns it."""
        self.used_bits[a] = bits
        return a

    def widened(self, a: Register, is_signed: bool = False) -> Register:
        if is_wide(a):
            return a
        return self.pure("cvt.s64.s32" if is_signed else "cvt.u64.u32", a)

    def narrowed(self, a: Register) -> Register:
        return self.pure("low.b64", a) if is_wide(a) else a

    def unpack(
        self, whole: Register, bits: int, count: int, is_signed: bool = False
    ) -> list[Register]:
        """Splits a register into `count` parts, from the lowest bits up."""
        if count == 1 and bits >= 32:
            return [whole]
        if is_wide(whole):
            words = (self.pure("low.b64", whole), self.pure("high.b64", whole))
            return [
                part for word in words for part in self.unpack(word, bits, count // 2, is_signed)
            ]
        parts = [self.shifted_right(whole, n * bits) for n in range(count)]
        if count * bits == 32:
            self.fitting(parts[-1], bits)
        return [self.extended(part, bits, is_signed) for part in parts]

    def pack(self, parts: Sequence[Register], bits: int) -> Register:
        if len(parts) < 2:
            return parts[0]
        half = len(parts) // 2
        low, high = self.pack(parts[:half], bits), self.pack(parts[half:], bits)
        if half * bits >= 16:
            return self.pure(f"pack.b{2 * half * bits}", low, high)
        moved = self.with_constant("shl", self.extended(high, half * bits, False), half * bits)
        joined = self.bitwise("or", self.extended(low, half * bits, False), moved)
        return self.fitting(joined, 2 * half * bits)
