"""Integer arithmetic, by the PTX ISA. Types of 16 bits are extended and computed in 32."""

from collections.abc import Sequence

from ptxscope.emulator.lowering.emitter import bits_type
from ptxscope.emulator.lowering.modifiers import INTEGERS, Modifiers
from ptxscope.emulator.lowering.operands import CARRY, Compute, Operands, Rule, bits_of
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.model import Operand

_PAIRS = ("u16x2", "s16x2")
S32_RANGE = (-(2**31), 2**31 - 1)


def computed_as(kind: str) -> str:
    return f"{'s' if kind[0] == 's' else 'u'}{max(bits_of(kind), 32)}"


def _apply(code: Operands, kind: str, operands: Sequence[Operand], compute: Compute) -> None:
    """Applies `compute` to the operands, or to each half of packed ones."""
    values = [code.read(each, kind) for each in operands[1:]]
    if kind in _PAIRS:
        halves = zip(*(code.unpack(each, 16, 2, kind[0] == "s") for each in values), strict=True)
        result = code.pack([compute(*each) for each in halves], 16)
    else:
        result = compute(*values)
    code.write(operands[0], result, kind)


def _with_carry(code: Operands, op: Modifiers, a: Register, b: Register) -> Register:
    """A subtraction adds the complement, so its flag is NOT borrow, as it is on hardware."""
    is_sub = op.name.startswith("sub")
    b = code.invert(b) if is_sub else b
    one, zero = (code.uniform(value, bits_type(a) == "b64") for value in (1, 0))
    carry = one if is_sub else zero
    if op.opcode.reads_carry:
        carry = code.select(code.read(CARRY, "pred"), one, zero)
    partial = code.bitwise("add", a, b)
    total = code.bitwise("add", partial, carry)
    if op.take("cc"):
        below = f"lt.u{bits_type(a)[1:]}"
        wrapped = code.bitwise("or", code.pure(below, partial, a), code.pure(below, total, partial))
        code.write(CARRY, wrapped, "pred")
    return total


def _saturated(code: Operands, name: str, a: Register, b: Register) -> Register:
    exact = code.bitwise(name, code.widened(a, True), code.widened(b, True))
    return code.narrowed(code.clamp(exact, *S32_RANGE))


def _add(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind = op.type([*INTEGERS, *_PAIRS])
    if op.opcode.reads_carry or op.opcode.writes_carry:
        _apply(code, kind, operands, lambda a, b: _with_carry(code, op, a, b))
    elif kind == "s32" and op.take("sat"):
        _apply(code, kind, operands, lambda a, b: _saturated(code, op.name, a, b))
    else:
        _apply(code, kind, operands, lambda a, b: code.bitwise(op.name, a, b))


def _product(code: Operands, name: str, part: str, kind: str, a: Register, b: Register) -> Register:
    own = computed_as(kind)
    shift = 16 if part == "hi" else 0  # for the products of 16 and 24 bits
    if name.endswith("24"):
        a, b = (code.extended(each, 24, kind[0] == "s") for each in (a, b))
        return code.narrowed(code.shifted_right(code.pure(f"mulwide.{own}", a, b), shift))
    if bits_of(kind) == 16:
        return code.shifted_right(code.bitwise("mul", a, b), shift)
    return code.pure(
        {"lo": f"mul.{bits_type(a)}", "hi": f"mulhi.{own}", "wide": f"mulwide.{own}"}[part], a, b
    )


def _multiply(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, part = op.type(INTEGERS), op.need("lo", "hi", "wide")
    result_kind = f"{kind[0]}{2 * bits_of(kind)}" if part == "wide" else kind
    if bits_of(result_kind) > 64 or (
        op.name.endswith("24") and (part == "wide" or bits_of(kind) != 32)
    ):
        raise op.unknown()
    a, b = (code.read(each, kind) for each in operands[1:3])
    if op.name.startswith("mul"):
        return code.write(operands[0], _product(code, op.name, part, kind, a, b), result_kind)
    c = code.read(operands[3], result_kind)
    if op.opcode.reads_carry or op.opcode.writes_carry:
        result = _with_carry(code, op, _product(code, op.name, part, kind, a, b), c)
    elif kind == "s32" and part == "hi" and op.take("sat"):
        result = _saturated(code, "add", _product(code, op.name, part, kind, a, b), c)
    elif op.name == "mad" and part == "lo":
        result = code.pure(f"mad.{bits_type(a)}", a, b, c)
    else:
        result = code.bitwise("add", _product(code, op.name, part, kind, a, b), c)
    return code.write(operands[0], result, result_kind)


def _extreme(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, has_floor = op.type([*INTEGERS, *_PAIRS]), op.take("relu")

    def compute(a: Register, b: Register) -> Register:
        picked = code.pure(f"{op.name}.{computed_as(kind)}", a, b)
        return code.pure("max.s32", picked, code.uniform(0)) if has_floor else picked

    _apply(code, kind, operands, compute)


def _dot(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    left, right = op.types
    count = 4 if op.name == "dp4a" else 2
    start = 2 if count == 2 and op.need("lo", "hi") == "hi" else 0
    a, b, total = (code.read(each, "b32") for each in operands[1:])
    xs = code.unpack(a, 32 // count, count, left == "s32")
    for x, y in zip(xs, code.unpack(b, 8, 4, right == "s32")[start:], strict=False):
        total = code.pure("mad.b32", x, y, total)
    code.write(operands[0], total, "b32")


def negated(code: Operands, a: Register) -> Register:
    return code.bitwise("sub", code.uniform(0, bits_type(a) == "b64"), a)


def distance(code: Operands, kind: str, a: Register, b: Register) -> Register:
    return code.bitwise("sub", code.pure(f"max.{kind}", a, b), code.pure(f"min.{kind}", a, b))


def _plain(compute: Compute) -> Rule:
    """Makes a rule of a function of the emitter, the type to compute in, and the sources."""

    def rule(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
        kind = op.type(INTEGERS)
        _apply(code, kind, operands, lambda *values: compute(code, computed_as(kind), *values))

    return rule


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mad", "madc", "mul24", "mad24"), _multiply),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("dp4a", "dp2a"), _dot),
    "div": _plain(lambda code, kind, a, b: code.pure(f"div.{kind}", a, b)),
    "rem": _plain(lambda code, kind, a, b: code.pure(f"rem.{kind}", a, b)),
    "abs": _plain(lambda code, kind, a: code.pure(f"max.{kind}", a, negated(code, a))),
    "neg": _plain(lambda code, kind, a: negated(code, a)),
    "sad": _plain(lambda code, kind, a, b, c: code.bitwise("add", c, distance(code, kind, a, b))),
}
