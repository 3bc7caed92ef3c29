"""Bit operations, comparisons and selection, by the PTX ISA."""

from collections.abc import Callable, Sequence

import numpy as np

from ptxscope.cpu.formats import FLOATS, Array, bits, dtype_of, flush, halves, pack
from ptxscope.cpu.opcodes import BITS, INTEGERS, Opcode, Rule, moving, ones_where, paired, uniform

_BOOLEAN = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_ORDERED: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    "num": lambda a, b: (a == a) & (b == b),
}
# Each unordered comparison is the negation of an ordered one.
_UNORDERED = {
    "equ": "ne",
    "neu": "eq",
    "ltu": "ge",
    "leu": "gt",
    "gtu": "le",
    "geu": "lt",
    "nan": "num",
}
_SCALARS = [*BITS, *INTEGERS, "f16", "bf16", "f32", "f64"]


def _boolean(op: Opcode) -> Rule:
    def spread(values: Sequence[Array], masks: Sequence[Array]) -> Array:
        """A known 0 settles an `and`, and a known 1 an `or`."""
        either = masks[0] | masks[1]
        for value, mask in zip(values, masks, strict=True) if op.name != "xor" else ():
            either = either & (mask | (value if op.name == "and" else ~value))
        return either

    return uniform(_BOOLEAN[op.name], op.type([*BITS, "pred"]), 2)._replace(spread=spread)


def _lop3(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        if table[0] >> row & 1:
            x, y, z = (v if row & bit else ~v for v, bit in ((a, 4), (b, 2), (c, 1)))
            result = result | x & y & z
    return result


def _lop3_spread(values: Sequence[Array], masks: Sequence[Array]) -> Array:
    """The bits that some setting of the unwritten ones would change."""
    base, changed = _lop3(*values), np.zeros(1, np.uint32)
    for flips in range(1, 8):
        flipped = (values[n] ^ masks[n] if flips >> n & 1 else values[n] for n in range(3))
        changed = changed | base ^ _lop3(*flipped, values[3])  # type: ignore[call-arg]
    return changed


def _shift(op: Opcode) -> Rule:
    kind = op.type([*BITS, *INTEGERS])
    move = np.left_shift if op.name == "shl" else np.right_shift
    # NumPy, like PTX, shifts everything out when the count reaches the width.
    rule = Rule(lambda a, n: move(a, np.minimum(n, 64).astype(a.dtype)), [kind, "u32"], [kind])
    return moving(rule, 1)


def _funnel(op: Opcode) -> Rule:
    is_left, wraps = op.need("l", "r") == "l", op.need("wrap", "clamp") == "wrap"

    def compute(low: Array, high: Array, count: Array) -> Array:
        count = count & 31 if wraps else np.minimum(count, 32)
        return (pack(low, high) >> (32 - count if is_left else count)).astype(np.uint32)

    return moving(uniform(compute, op.type(["b32"]), 3), 2)


def _low_ones(count: Array, like: Array) -> Array:
    return ~(~np.zeros(1, bits(like).dtype) << np.minimum(count, 64).astype(bits(like).dtype))


def _extract(a: Array, start: Array, length: Array) -> Array:
    start, length = (np.minimum(v & 255, 64).astype(a.dtype) for v in (start, length))
    spare = 8 * a.itemsize - np.minimum(length, 8 * a.itemsize)
    return np.where(length == 0, a.dtype.type(0), a >> start << spare >> spare)


def _insert(field: Array, base: Array, start: Array, length: Array) -> Array:
    start = np.minimum(start & 255, 64).astype(base.dtype)
    mask = _low_ones(length & 255, base) << start
    return np.asarray(base & ~mask | field << start & mask)


def _bit_length(a: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.asarray(np.bitwise_count(a), np.uint32)


def _find(op: Opcode) -> Rule:
    kind, as_shift = op.type(INTEGERS), op.take("shiftamt")

    def compute(a: Array) -> Array:
        top = _bit_length(bits(np.where(a < 0, ~a, a))) - 1
        return np.where(top == 0xFFFFFFFF, top, 8 * a.itemsize - 1 - top) if as_shift else top

    return Rule(compute, [kind], ["u32"])


def _reverse(a: Array) -> Array:
    flipped = np.packbits(np.unpackbits(np.ascontiguousarray(a).view(np.uint8)), bitorder="little")
    return flipped.view(a.dtype).byteswap()


def _permute(a: Array, b: Array, selector: Array) -> Array:
    source, parts = pack(a, b), []
    for position in range(4):
        choice = selector >> 4 * position
        byte = (source >> 8 * (choice & 7)).astype(np.int8)
        parts.append(np.where(choice & 8, byte >> 7, byte))
    return pack(*parts)


def _limited(op: Opcode) -> Callable[[Array], Array]:
    return (lambda n: n & 31) if op.need("wrap", "clamp") == "wrap" else lambda n: np.minimum(n, 32)


def _mask(op: Opcode) -> Rule:
    limit = _limited(op)
    return uniform(lambda at, n: _low_ones(limit(n), at) << limit(at), op.type(["b32"]), 2)


def _extend(op: Opcode) -> Rule:
    limit, kind = _limited(op), op.type(["u32", "s32"])
    return Rule(lambda a, n: _extract(a, np.zeros_like(n), limit(n)), [kind, "u32"], [kind])


def _comparison(op: Opcode, kind: str) -> Callable[[Array, Array], Array]:
    word, flushes = op.need(*_ORDERED, *_UNORDERED), op.take("ftz")
    test = _ORDERED[_UNORDERED.get(word, word)]

    def compare(a: Array, b: Array) -> Array:
        result = test(flush(a, kind), flush(b, kind)) if flushes else test(a, b)
        return ~result if word in _UNORDERED else result

    return compare


def _set_predicate(op: Opcode) -> Rule:
    """Gives both destinations of `p|q`: the test and its negation, or one for each half."""
    packed = op.type([*_SCALARS, "f16x2", "bf16x2"])
    kind = packed.removesuffix("x2")
    compare, join = _comparison(op, kind), op.take(*_BOOLEAN)

    def compute(a: Array, b: Array, *other: Array) -> tuple[Array, ...]:
        if packed == kind:
            results = [first := compare(a, b), ~first]
        else:
            results = list(map(compare, halves(a, kind), halves(b, kind)))
        return tuple(_BOOLEAN[join](each, *other) if join else each for each in results)

    return Rule(compute, [packed, packed] + (["pred"] if join else []), ["pred", "pred"])


def _set(op: Opcode) -> Rule:
    if len(op.types) != 2:
        raise op.unknown()
    target, source = op.types
    kind, result = source.removesuffix("x2"), target.removesuffix("x2")
    result = "u16" if kind != source and result not in FLOATS else result
    compare = _comparison(op, kind)
    join = op.take(*_BOOLEAN) if kind == source else None

    def compute(a: Array, b: Array, *other: Array) -> Array:
        holds = _BOOLEAN[join](compare(a, b), *other) if join else compare(a, b)
        return (
            holds.astype(dtype_of(result))
            if result in FLOATS
            else ones_where(holds, dtype_of(result))
        )

    rule = Rule(compute, [kind, kind] + (["pred"] if join else []), [result])
    return rule if kind == source else paired(rule, source)


def _select(op: Opcode) -> Rule:
    kind = op.type(_SCALARS)
    return moving(Rule(lambda a, b, p: np.where(p, a, b), [kind, kind, "pred"], [kind]), 2)


def _select_by_sign(op: Opcode) -> Rule:
    if len(op.types) != 2:
        raise op.unknown()
    kind, test = op.types
    return moving(Rule(lambda a, b, c: np.where(c >= 0, a, b), [kind, kind, test], [kind]), 2)


def _counting(compute: Callable[[Array], Array]) -> Callable[[Opcode], Rule]:
    return lambda op: Rule(compute, [op.type(BITS)], ["u32"])


TABLE: dict[str, Callable[[Opcode], Rule]] = {
    **dict.fromkeys(_BOOLEAN, _boolean),
    **dict.fromkeys(("shl", "shr"), _shift),
    "not": lambda op: uniform(np.invert, op.type([*BITS, "pred"]), 1)._replace(
        spread=lambda _, m: m[0]
    ),
    "cnot": lambda op: uniform(lambda a: (a == 0).astype(a.dtype), op.type(BITS), 1),
    "lop3": lambda op: uniform(_lop3, op.type(["b32"]), 4)._replace(spread=_lop3_spread),
    "shf": _funnel,
    "bfe": lambda op: moving(Rule(_extract, [op.type(INTEGERS), "u32", "u32"], op.types), 1),
    "bfi": lambda op: moving(Rule(_insert, [op.type(BITS)] * 2 + ["u32"] * 2, op.types), 2),
    "bfind": _find,
    "brev": lambda op: moving(uniform(_reverse, op.type(BITS), 1), 1),
    "popc": _counting(lambda a: np.bitwise_count(a).astype(np.uint32)),
    "clz": _counting(lambda a: 8 * a.itemsize - _bit_length(a)),
    "prmt": lambda op: moving(uniform(_permute, op.type(["b32"]), 3), 2),
    "bmsk": _mask,
    "szext": _extend,
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select_by_sign,
}
