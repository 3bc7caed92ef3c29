"""Moves and bit operations, by the PTX ISA. Each passes on just the undefined bits that it must."""

from collections.abc import Sequence

from ptxscope.emulator.lowering.clusters import rank_of
from ptxscope.emulator.lowering.emitter import bits_type
from ptxscope.emulator.lowering.integers import computed_as
from ptxscope.emulator.lowering.layout import LOCAL_WINDOW, SHARED_WINDOW
from ptxscope.emulator.lowering.modifiers import BITS, INTEGERS, Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule, bits_of
from ptxscope.emulator.lowering.program import Register, is_wide
from ptxscope.ptx.model import Operand

_WINDOWS = {"shared": SHARED_WINDOW, "local": LOCAL_WINDOW}
# For each mode, the ordinary selector that each value of the low two bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _move(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    (kind,), (targets, sources) = op.types, map(code.items, operands)
    total = bits_of(kind) * op.opcode.vector
    if len(targets) == len(sources) and kind != "b128":
        return code.write_all(operands[0], [code.read(each, kind) for each in sources], kind)
    given, wanted = total // len(sources), total // len(targets)
    values = [code.read(each, f"b{given}") for each in sources]
    if wanted >= given:
        step = wanted // given
        values = [code.pack(values[at : at + step], given) for at in range(0, len(values), step)]
    else:
        values = [part for each in values for part in code.unpack(each, wanted, given // wanted)]
    return code.write_all(operands[0], values, f"b{wanted}")


def _convert_address(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Global and constant addresses are generic already."""
    kind, window = op.type(["u64"]), _WINDOWS.get(op.opcode.space or "")
    value = code.read(operands[1], kind)
    if op.take("to"):
        value = code.with_constant("and", value, 2**32 - 1) if window else value
    elif window:
        value = code.with_constant("or", code.with_constant("and", value, 2**32 - 1), window)
    elif op.opcode.space == "param":
        value = code.in_parameters(value)
    code.write(operands[0], value, kind)


def _is_in_space(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    address, space = code.read(operands[1], "u64"), op.opcode.space
    if space == "global":
        holds = code.pure("lt.u64", address, code.uniform(SHARED_WINDOW, True))
    elif space in _WINDOWS:
        holds = code.with_constant("eq", code.pure("high.b64", address), _WINDOWS[space] >> 32)
        if space == "shared" and op.opcode.subspaces != ("cluster",):
            is_own = code.bitwise(
                "eq", rank_of(code, address), code.read("%cluster_ctarank", "u32")
            )
            holds = code.bitwise("and", holds, is_own)
    else:
        raise op.unknown()
    code.write(operands[0], holds, "pred")


def _boolean(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind = op.type([*BITS, "pred"])
    a, *rest = (code.read(each, kind) for each in operands[1:])
    if op.name == "cnot":
        result = code.with_constant("and", code.with_constant("eq", a, 0), 1)
    else:
        result = code.invert(a) if op.name == "not" else code.bitwise(op.name, a, *rest)
    code.write(operands[0], code.widened(result) if kind == "b64" else result, kind)


def _from_truth_table(code: Operands, table: int, inputs: Sequence[Register]) -> Register:
    """Builds a function of bits by cases on its first input.

    The table's upper half is for a set bit.
    """
    if not inputs:
        return code.uniform(-table)
    first, *rest = inputs
    rows = 1 << len(rest)
    high, low = table >> rows, table % (1 << rows)
    if high == low:
        return _from_truth_table(code, low, rest)
    cases = [(first, high), (code.invert(first) if low else first, low)]
    terms = [
        when
        if part == (1 << rows) - 1
        else code.bitwise("and", when, _from_truth_table(code, part, rest))
        for when, part in cases
        if part
    ]
    return terms[0] if len(terms) == 1 else code.bitwise("or", *terms)


def _lop3(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Lowers `lop3`.

    With `.and` or `.or`, a predicate also gets the test `result != 0`, joined to another.
    """
    join = op.take("and", "or")
    target, *sources, table = operands[:-1] if join else operands
    if not isinstance(table, int) or len(sources) != 3:
        raise op.unknown()
    values = [code.read(each, op.type(["b32"])) for each in sources]
    result = _from_truth_table(code, table % 256, values)
    if join:
        target, predicate = code.items(target)
        is_set, other = code.with_constant("ne", result, 0), code.read(operands[-1], "pred")
        code.write(predicate, code.bitwise(join, is_set, other), "pred")
    code.write(target, result, "b32")


def _shift(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind = op.type([*BITS, *INTEGERS])
    a, count = code.read(operands[1], kind), code.read(operands[2], "u32")
    name = f"shl.{bits_type(a)}" if op.name == "shl" else f"shr.{computed_as(kind)}"
    code.write(operands[0], code.pure(name, a, count), kind)


def _limited(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> list[Register]:
    """Reads counts of bits, and limits them as `.wrap` or `.clamp` says."""
    name, limit = ("and.b32", 31) if op.need("wrap", "clamp") == "wrap" else ("min.u32", 32)
    return [code.pure(name, code.read(each, "u32"), code.uniform(limit)) for each in operands]


def _funnel(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    joined = code.pack([code.read(each, op.type(["b32"])) for each in operands[1:3]], 32)
    (count,) = _limited(code, op, operands[3:])
    if op.need("l", "r") == "l":
        result = code.pure("high.b64", code.pure("shl.b64", joined, count))
    else:
        result = code.pure("shr.u64", joined, count)
    code.write(operands[0], result, "b32")


def _field(code: Operands, a: Register, length: Register, kind: str) -> Register:
    """The low bits of a value, extended by the type's sign; zero if there are none."""
    width = code.uniform(bits_of(kind))
    spare = code.bitwise("sub", width, code.pure("min.u32", length, width))
    return code.pure(f"shr.{kind}", code.bitwise("shl", a, spare), spare)


def _ones(code: Operands, start: Register, length: Register, wide: bool) -> Register:
    return code.bitwise(
        "shl", code.invert(code.bitwise("shl", code.uniform(-1, wide), length)), start
    )


def _counts(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> list[Register]:
    """Reads a bit field's start and length.

    The ISA allows 0 to 255. Past that the GPU takes the low byte, but not for 64-bit types.
    """
    if bits_of(op.types[0]) == 64:
        return [code.read(each, "u32") for each in operands]
    return [
        code.uniform(each % 256) if isinstance(each, int) else code.read(each, "u8")
        for each in operands
    ]


def _extract(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, (start, length) = op.type(["u32", "s32", "u64", "s64"]), _counts(code, op, operands[2:])
    moved = code.pure(f"shr.{kind}", code.read(operands[1], kind), start)
    code.write(operands[0], _field(code, moved, length, kind), kind)


def _insert(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, (start, length) = op.type(["b32", "b64"]), _counts(code, op, operands[3:])
    field, base = (code.read(each, kind) for each in operands[1:3])
    mask = _ones(code, start, length, is_wide(base))
    placed = code.bitwise("and", code.bitwise("shl", field, start), mask)
    code.write(
        operands[0], code.bitwise("or", code.bitwise("and", base, code.invert(mask)), placed), kind
    )


def _mask(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    start, length = _limited(code, op, operands[1:])
    code.write(operands[0], _ones(code, start, length, False), op.type(["b32"]))


def _extend(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, (length,) = op.type(["u32", "s32"]), _limited(code, op, operands[2:])
    code.write(operands[0], _field(code, code.read(operands[1], kind), length, kind), kind)


def _find(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind = op.type(["u32", "s32", "u64", "s64"])
    a, width = code.read(operands[1], kind), bits_of(kind)
    if kind[0] == "s":
        a = code.bitwise("xor", a, code.shifted_right(a, width - 1, "s"))
    zeros = code.pure(f"clz.{bits_type(a)}", a)
    found = zeros if op.take("shiftamt") else code.bitwise("sub", code.uniform(width - 1), zeros)
    code.write(
        operands[0], code.bitwise("or", found, code.with_constant("eq", zeros, width)), "u32"
    )


def _permute(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    a, b, selector = (code.read(each, op.type(["b32"])) for each in operands[1:])
    if mode := op.take(*_PERMUTATIONS):
        choices = code.uniform(
            sum(each << 16 * n for n, each in enumerate(_PERMUTATIONS[mode])), True
        )
        start = code.with_constant("shl", code.with_constant("and", selector, 3), 4)
        selector = code.narrowed(code.pure("shr.u64", choices, start))
    code.write(operands[0], code.pure("prmt.b32", a, b, selector), "b32")


def _direct(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind = op.type(["b32"] if op.name == "fns" else ["b32", "b64"])
    if len(operands) != (4 if op.name == "fns" else 2):
        raise op.unknown()
    result = code.pure(f"{op.name}.{kind}", *(code.read(each, kind) for each in operands[1:]))
    code.write(operands[0], result, bits_type(result))


def _create_policy(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.ignore("")  # a cache policy changes no result
    code.write(operands[0], code.uniform(0, True), "b64")


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("and", "or", "xor", "not", "cnot"), _boolean),
    **dict.fromkeys(("shl", "shr"), _shift),
    **dict.fromkeys(("popc", "clz", "brev", "fns"), _direct),
    "mov": _move,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "createpolicy": _create_policy,
    "lop3": _lop3,
    "shf": _funnel,
    "bfe": _extract,
    "bfi": _insert,
    "bfind": _find,
    "bmsk": _mask,
    "szext": _extend,
    "prmt": _permute,
}
