"""Integer arithmetic, by the PTX ISA."""

from collections.abc import Callable

import numpy as np

from ptxscope.cpu.formats import Array, bits, dtype_of, halves
from ptxscope.cpu.opcodes import INTEGERS, Opcode, Rule, paired, uniform

CARRY = "<carry>"  # the register that `.cc` writes and `addc` reads


def _wider(kind: str) -> str:
    return f"{kind[0]}{2 * int(kind[1:])}"


def _high(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        wide = np.dtype(f"{a.dtype.kind}{2 * a.itemsize}")
        return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)
    x, y = bits(a), bits(b)
    (x0, x1), (y0, y1) = ((v & 0xFFFFFFFF, v >> 32) for v in (x, y))
    middle = x1 * y0 + (x0 * y0 >> 32)
    high: Array = x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & 0xFFFFFFFF) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


def _quotient(a: Array, b: Array) -> Array:
    """Truncates. The ISA leaves division by zero open; GPUs give all ones."""
    safe = np.where(b == 0, b.dtype.type(1), b)
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, safe)) // safe)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~np.zeros_like(a), a - _quotient(a, b) * b)


def _saturated(compute: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *v: np.clip(
        compute(*(x.astype(np.int64) for x in v)), -(2**31), 2**31 - 1
    ).astype(np.int32)


def _with_carry(op: Opcode, kind: str, first: Callable[..., Array], count: int) -> Rule:
    """add, sub and mad in their extended-precision forms. For sub, the flag is a borrow."""
    reads, writes = op.name.endswith("c"), bool(op.take("cc"))

    def compute(*values: Array) -> Array | tuple[Array, Array]:
        a, b = bits(first(*values[: count - 1])), bits(values[count - 1])
        carry = values[count].astype(a.dtype) if reads else np.zeros(1, a.dtype)
        if op.name.startswith("sub"):
            total, out = a - b - carry, (a < b) | (a - b < carry)
        else:
            total, out = a + b + carry, (a + b < a) | (a + b + carry < carry)
        return (total, out) if writes else total

    return Rule(
        compute, [kind] * count + (["pred"] if reads else []), [kind] + (["pred"] if writes else [])
    )


def _add(op: Opcode) -> Rule:
    kind = op.type([*INTEGERS, "u16x2", "s16x2"])
    compute = np.add if op.name.startswith("add") else np.subtract
    if op.name.endswith("c") or "cc" in op.left:
        return _with_carry(op, kind, lambda a: a, 2)
    if kind.endswith("x2"):
        return paired(uniform(compute, kind[:-2], 2), kind)
    return uniform(_saturated(compute) if kind == "s32" and op.take("sat") else compute, kind, 2)


def _product(op: Opcode, kind: str) -> tuple[Callable[[Array, Array], Array], str]:
    part = op.need("lo", "hi", "wide")
    if "24" in op.name:
        shift = 16 * (part == "hi")

        def narrow(a: Array, b: Array) -> Array:
            x, y = ((v << 8 >> 8).astype(np.int64) for v in (a, b))
            return (x * y >> shift).astype(a.dtype)

        return narrow, kind
    if part == "wide":
        dtype = dtype_of(_wider(kind))
        return lambda a, b: a.astype(dtype) * b.astype(dtype), _wider(kind)
    return np.multiply if part == "lo" else _high, kind


def _multiply(op: Opcode) -> Rule:
    kind = op.type(INTEGERS)
    product, result = _product(op, kind)
    if op.name.startswith("mul"):
        return Rule(product, [kind] * 2, [result])
    if op.name == "madc" or "cc" in op.left:
        return _with_carry(op, kind, product, 3)
    return Rule(lambda a, b, c: product(a, b) + c, [kind, kind, result], [result])


def _extreme(op: Opcode) -> Rule:
    kind = op.type([*INTEGERS, "u16x2", "s16x2"])
    pick = np.minimum if op.name == "min" else np.maximum
    floor = op.take("relu")
    rule = uniform(
        (lambda a, b: np.maximum(pick(a, b), 0)) if floor else pick, kind.removesuffix("x2"), 2
    )
    return paired(rule, kind) if kind.endswith("x2") else rule


def _dot(op: Opcode) -> Rule:
    if len(op.types) != 2:
        raise op.unknown()
    start = 0 if op.name == "dp4a" else 2 * (op.need("lo", "hi") == "hi")
    left, right = op.types

    def octets(value: Array, letter: str) -> list[Array]:
        return [byte for half in halves(value, "u16") for byte in halves(half, f"{letter}8")]

    def compute(a: Array, b: Array, c: Array) -> Array:
        xs = octets(a, left[0]) if op.name == "dp4a" else halves(a, f"{left[0]}16")
        for x, y in zip(xs, octets(b, right[0])[start:], strict=False):
            c = c + x.astype(np.int32) * y.astype(np.int32)
        return c

    return Rule(compute, [left, right, "s32"], ["s32"])


def _plain(compute: Callable[..., Array], count: int) -> Callable[[Opcode], Rule]:
    return lambda op: uniform(compute, op.type(INTEGERS), count)


TABLE: dict[str, Callable[[Opcode], Rule]] = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), _add),
    **dict.fromkeys(("mul", "mad", "madc", "mul24", "mad24"), _multiply),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("dp4a", "dp2a"), _dot),
    "div": _plain(_quotient, 2),
    "rem": _plain(_remainder, 2),
    "abs": _plain(np.abs, 1),
    "neg": _plain(np.negative, 1),
    "sad": _plain(lambda a, b, c: c + np.maximum(a, b) - np.minimum(a, b), 3),
}
