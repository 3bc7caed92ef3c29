"""Comparison and selection, by the PTX ISA."""

from collections.abc import Sequence

from ptxscope.emulator.lowering import formats, integers
from ptxscope.emulator.lowering.emitter import bits_type
from ptxscope.emulator.lowering.formats import FLOATS, decoded, flushed
from ptxscope.emulator.lowering.modifiers import BITS, INTEGERS, Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.model import Operand

# Each as one of the core's tests, whether its sources are swapped, and whether it is negated.
TESTS = {
    "eq": ("eq", False, False),
    "ne": ("ne", False, False),
    **dict.fromkeys(("lt", "lo"), ("lt", False, False)),
    **dict.fromkeys(("le", "ls"), ("le", False, False)),
    **dict.fromkeys(("gt", "hi"), ("lt", True, False)),
    **dict.fromkeys(("ge", "hs"), ("le", True, False)),
}
_FLOAT_TESTS = {
    "equ": ("ne", False, True),
    "neu": ("eq", False, True),
    "ltu": ("le", True, True),
    "leu": ("lt", True, True),
    "gtu": ("le", False, True),
    "geu": ("lt", False, True),
    "nan": ("nan", False, False),
    "num": ("nan", False, True),
}
_SCALARS = [*BITS, *INTEGERS, "f16", "bf16", "f32", "f64"]
_ONES = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}


def compare(code: Operands, word: str, held: str, a: Register, b: Register) -> Register:
    name, swaps, negates = (TESTS | _FLOAT_TESTS)[word]
    kind = bits_type(a) if held[0] != "f" and name in ("eq", "ne") else held
    holds = code.pure(f"{name}.{kind}", *((b, a) if swaps else (a, b)))
    return code.invert(holds) if negates else holds


def _tests(
    code: Operands, op: Modifiers, packed: str, operands: Sequence[Operand]
) -> list[Register]:
    """Compares two operands, and returns a predicate for each of their elements."""
    kind = packed.removesuffix("x2")
    if kind not in _SCALARS or (kind != packed and kind not in ("f16", "bf16")):
        raise op.unknown()
    a, b = (code.read(each, packed) for each in operands)
    if kind not in FLOATS:
        return [compare(code, op.need(*TESTS), integers.computed_as(kind), a, b)]
    word, flushes = op.need(*TESTS, *_FLOAT_TESTS), op.take("ftz")

    def elements(whole: Register) -> list[Register]:
        parts = [whole] if kind == packed else code.unpack(whole, 16, 2)
        return [
            decoded(code, flushed(code, each, kind) if flushes else each, kind) for each in parts
        ]

    pairs = zip(elements(a), elements(b), strict=True)
    return [compare(code, word, formats.computed_as(kind), *pair) for pair in pairs]


def _joined(
    code: Operands, op: Modifiers, tests: list[Register], operands: Sequence[Operand]
) -> list[Register]:
    if not (name := op.take("and", "or", "xor")):
        return tests
    other = code.read(operands[3], "pred")
    return [code.bitwise(name, each, other) for each in tests]


def _set_predicate(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """`p|q` gets the test and its negation, or one test for each half."""
    (kind,) = op.types
    tests = _tests(code, op, kind, operands[1:3])
    if code.variant.observes:
        code.emit("observe", (), tests[:1])
    if len(code.items(operands[0])) > len(tests):
        tests.append(code.invert(tests[0]))
    code.write_all(operands[0], _joined(code, op, tests, operands), "pred")


def _set(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    target, source = op.types
    tests = _joined(code, op, _tests(code, op, source, operands[1:3]), operands)
    if one := _ONES.get(target.removesuffix("x2")):
        tests = [code.with_constant("and", each, one) for each in tests]
    code.write(operands[0], code.pack(tests, 16), target)


def _select(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, *tested = op.types
    a, b = (code.read(each, kind) for each in operands[1:3])
    if op.name == "selp":
        condition = code.read(operands[3], "pred")
    elif tested in (["s32"], ["f32"]):
        value = code.read(operands[3], tested[0])
        value = flushed(code, value, "f32") if op.take("ftz") else value
        condition = compare(code, "ge", tested[0], value, code.uniform(0))
    else:
        raise op.unknown()
    code.write(operands[0], code.select(condition, a, b), kind)


TABLE: dict[str, Rule] = {"setp": _set_predicate, "set": _set, "selp": _select, "slct": _select}
