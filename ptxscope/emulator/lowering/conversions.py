"""`cvt`, by the PTX ISA."""

from collections.abc import Callable, Sequence

from ptxscope.emulator.lowering import formats, integers
from ptxscope.emulator.lowering.floats import clamp_of
from ptxscope.emulator.lowering.formats import (
    FLOATS,
    IEEE_ROUNDINGS,
    ROUNDINGS,
    decoded,
    encoded,
    flushed,
    flushed_result,
)
from ptxscope.emulator.lowering.modifiers import INTEGERS, Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule, bits_of
from ptxscope.emulator.lowering.program import Register, is_wide
from ptxscope.ptx.model import Operand

_WHOLE = ("rni", "rzi", "rmi", "rpi")
_INTEGERS = (*INTEGERS, "u8", "s8")
Convert = Callable[[Register], Register]


def integer_range(kind: str) -> tuple[int, int]:
    bits = int(kind[1:])
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if kind[0] == "s" else (0, (1 << bits) - 1)


def _saturated(code: Operands, value: Register, source: str, target: str) -> Register:
    (low, high), (least, most) = integer_range(target), integer_range(source)
    held = integers.computed_as(source)
    if low > least:
        value = code.pure(f"max.{held}", value, code.uniform(low, is_wide(value)))
    if high < most:
        value = code.pure(f"min.{held}", value, code.uniform(high, is_wide(value)))
    return value


def _integer_to_integer(code: Operands, op: Modifiers, target: str, source: str) -> Convert:
    saturates = op.take("sat")

    def convert(value: Register) -> Register:
        value = _saturated(code, value, source, target) if saturates else value
        return code.widened(value, source[0] == "s") if bits_of(target) == 64 else value

    return convert


def _float_to_integer(code: Operands, op: Modifiers, target: str, source: str) -> Convert:
    whole, held, wider = op.need(*_WHOLE), formats.computed_as(source), integers.computed_as(target)
    op.take("sat")  # it saturates either way

    def convert(value: Register) -> Register:
        rounded = code.pure(f"{whole}.{held}", decoded(code, value, source))
        result = _saturated(code, code.pure(f"cvt.{wider}.{held}", rounded), wider, target)
        if source == "f64" and target in ("u8", "u16"):  # a NaN gives the top bit alone
            top = code.uniform(1 << bits_of(target) - 1)
            return code.select(code.pure("nan.f64", value, value), top, result)
        return result

    return convert


def _integer_to_float(code: Operands, op: Modifiers, target: str, source: str) -> Convert:
    mode = op.take(*IEEE_ROUNDINGS) or "rn"
    own, clamp = integers.computed_as(source), clamp_of(code, op)

    def as_type(value: Register, kind: str, rounding: str) -> Register:
        return code.pure(f"cvt.{kind}.{own}", value, mode=ROUNDINGS.index(rounding))

    def convert(value: Register) -> Register:
        if target in ("f32", "f64"):
            return clamp(as_type(value, target, mode), target)
        if bits_of(source) <= 32:  # a double holds it exactly
            return encoded(code, clamp(as_type(value, "f64", "rn"), "f64"), "f64", target, mode)
        # An inexact double is marked in its last bit, so that rounding it again is still right.
        is_inexact = code.pure("ne.f64", as_type(value, "f64", "rm"), as_type(value, "f64", "rp"))
        mark = code.widened(code.with_constant("and", is_inexact, 1))
        odd = code.bitwise("or", as_type(value, "f64", "rz"), mark)
        return encoded(code, clamp(odd, "f64"), "f64", target, mode)

    return convert


def _float_to_float(code: Operands, op: Modifiers, target: str, source: str) -> Convert:
    whole, mode, held = op.take(*_WHOLE), op.take(*ROUNDINGS) or "rn", formats.computed_as(source)
    stays_finite, clamp = bool(op.take("satfinite")), clamp_of(code, op)

    def convert(value: Register) -> Register:
        value = decoded(code, value, source)
        value = code.pure(f"{whole}.{held}", value) if whole else value
        return encoded(code, clamp(value, held), held, target, mode, stays_finite)

    return convert


def _scalar(code: Operands, op: Modifiers, target: str, source: str) -> Convert:
    if any(kind not in FLOATS and kind not in _INTEGERS for kind in (target, source)):
        raise op.unknown()
    if source in FLOATS:
        build = _float_to_float if target in FLOATS else _float_to_integer
    else:
        build = _integer_to_float if target in FLOATS else _integer_to_integer
    inner = build(code, op, target, source)

    if not op.take("ftz") or (target, source) == ("f16", "f32"):  # the GPU ignores it there
        return inner
    if (target, source) == ("f32", "f64"):
        return lambda value: flushed_result(code, inner, value, source, target)

    def flushing(value: Register) -> Register:
        result = inner(flushed(code, value, source) if source == "f32" else value)
        return flushed(code, result, target) if target == "f32" else result

    return flushing


def _pack(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("sat")
    kind = op.types[0]
    bits = int(kind[1:])
    a, b = (code.clamp(code.read(each, "s32"), *integer_range(kind)) for each in operands[1:3])
    result = code.pack([b, a], bits)
    if bits < 16:
        result = code.bitwise(
            "or", result, code.with_constant("shl", code.read(operands[3], "b32"), 2 * bits)
        )
    code.write(operands[0], result, "b32")


def _convert(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    if op.take("pack"):
        return _pack(code, op, operands)
    target, source = op.types
    to, of = target.removesuffix("x2"), source.removesuffix("x2")
    convert = _scalar(code, op, to, of)
    # Of two sources, the first goes in the upper half.
    values = [code.read(each, source) for each in reversed(operands[1:])]
    if of != source:
        values = code.unpack(values[0], bits_of(of), 2)
    if len(values) != (1 if to == target else 2):
        raise op.unknown()
    return code.write(operands[0], code.pack(list(map(convert, values)), bits_of(to)), target)


TABLE: dict[str, Rule] = {"cvt": _convert}
