"""The video instructions, by the PTX ISA. They work on parts of words, here in 64 bits."""

import re
from collections.abc import Callable, Sequence

from ptxscope.emulator.lowering.comparisons import TESTS, compare
from ptxscope.emulator.lowering.conversions import integer_range
from ptxscope.emulator.lowering.integers import distance, negated
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.model import Compound, Operand

_SELECTOR = re.compile(r"(.+)\.([bh])([0-7]{1,4})")
_PART_BITS = {"b": 8, "h": 16}


def _selected(operand: Operand) -> tuple[Operand, int, list[int]]:
    """A register, the bits in each part that it selects, and those parts, lowest first."""
    if match := _SELECTOR.fullmatch(str(operand)):
        return match[1], _PART_BITS[match[2]], [int(digit) for digit in reversed(match[3])]
    return operand, 32, []


def _part(code: Operands, whole: Register, bits: int, index: int, kind: str) -> Register:
    value = code.narrowed(code.shifted_right(whole, bits * index))
    return code.widened(code.extended(value, bits, kind == "s32"), kind == "s32")


def _scalar_source(code: Operands, operand: Operand, kind: str) -> Register:
    name, bits, parts = _selected(operand)
    return _part(code, code.read(name, "b32"), bits, parts[0] if parts else 0, kind)


def _merged(code: Operands, base: Register, value: Register, bits: int, index: int) -> Register:
    placed = code.with_constant(
        "shl", code.extended(code.narrowed(value), bits, False), bits * index
    )
    return code.bitwise(
        "or", code.with_constant("and", base, ~((1 << bits) - 1 << bits * index)), placed
    )


def _average(code: Operands, a: Register, b: Register) -> Register:
    """Halves round away from zero."""
    total = code.bitwise("add", a, b)
    is_not_negative = code.shifted_right(code.invert(total), 63)
    return code.shifted_right(code.bitwise("add", total, is_not_negative), 1, "s")


def _primary(code: Operands, op: Modifiers) -> Callable[[Register, Register], Register]:
    name = op.name[1:].rstrip("24")
    if name == "set":
        word = op.need(*TESTS)
        return lambda a, b: code.widened(
            code.with_constant("and", compare(code, word, "s64", a, b), 1)
        )
    if name in ("shl", "shr"):
        limit, most = ("and.b32", 31) if op.need("wrap", "clamp") == "wrap" else ("min.u32", 32)
        shift = "shl.b64" if name == "shl" else "shr.s64"
        return lambda a, b: code.pure(
            shift, a, code.pure(limit, code.narrowed(b), code.uniform(most))
        )
    if name == "absdiff":
        return lambda a, b: distance(code, "s64", a, b)
    if name == "avrg":
        return lambda a, b: _average(code, a, b)
    return lambda a, b: code.pure(f"{name}.{'b64' if name in ('add', 'sub') else 's64'}", a, b)


def _types(op: Modifiers) -> tuple[str, str, str]:
    result, left, right = ("u32", *op.types) if op.name.startswith("vset") else op.types
    return result, left, right


def _scalar(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, *kinds = _types(op)
    target, bits, parts = _selected(operands[0])
    value = _primary(code, op)(*map(_scalar_source, [code] * 2, operands[1:3], kinds))
    if op.take("sat"):
        value = code.clamp(value, *integer_range(f"{kind[0]}{bits}"))
    if second := op.take("add", "min", "max"):
        name = "add.b64" if second == "add" else f"{second}.s64"
        value = code.pure(name, value, _scalar_source(code, operands[3], kind))
    if parts:
        value = _merged(code, code.read(operands[3], "b32"), value, bits, parts[0])
    code.write(target, value, "b32")


def _packed(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Lowers an instruction on packed elements, each of which may come from either source."""
    kind, left, right = _types(op)
    count = int(op.name[-1])
    bits, compute = 32 // count, _primary(code, op)
    saturates, accumulates = op.take("sat"), op.take("add")
    (target, _, written), (a, _, from_a), (b, _, from_b) = map(_selected, operands[:3])
    both = code.pack([code.read(a, "b32"), code.read(b, "b32")], 32)
    result = code.read(operands[3], "b32")
    for n in written or range(count):
        x = _part(code, both, bits, from_a[n] if from_a else n, left)
        value = compute(x, _part(code, both, bits, from_b[n] if from_b else count + n, right))
        value = code.clamp(value, *integer_range(f"{kind[0]}{bits}")) if saturates else value
        if accumulates:
            result = code.bitwise("add", result, code.narrowed(value))
        else:
            result = _merged(code, result, value, bits, n)
    code.write(target, result, "b32")


def _multiply_add(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    minus = [isinstance(each, Compound) and each.kind == "minus" for each in operands[1:]]
    a, b, c = (each.items[0] if isinstance(each, Compound) else each for each in operands[1:])
    is_signed = "s32" in op.types[1:] or minus[0] != minus[1] or minus[2]
    saturates = op.take("sat")
    product = code.bitwise(
        "mul", _scalar_source(code, a, op.types[1]), _scalar_source(code, b, op.types[2])
    )
    if saturates and op.types[1:] == ("u32", "u32"):  # more would saturate alike, or overflow
        product = code.pure("min.u64", product, code.uniform(2**62, True))
    addend = _scalar_source(code, c, "s32" if is_signed else "u32")
    product = negated(code, product) if minus[0] != minus[1] else product
    total = code.bitwise("sub" if minus[2] else "add", product, addend)
    total = code.with_constant("add", total, 1) if op.take("po") else total
    total = code.shifted_right(total, int((op.take("shr7", "shr15") or "shr0")[3:]), "s")
    if saturates:
        total = code.clamp(total, *integer_range("s32" if is_signed else "u32"))
    code.write(operands[0], total, "b32")


_COMMON = ("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset")
TABLE: dict[str, Rule] = {
    **dict.fromkeys((*_COMMON, "vshl", "vshr"), _scalar),
    **{f"{name}{count}": _packed for name in (*_COMMON, "vavrg") for count in (2, 4)},
    "vmad": _multiply_add,
}
