"""Floating-point arithmetic, by the PTX ISA. An `.approx` function gives the rounded true value."""

import functools
from collections.abc import Callable

import numpy as np

from ptxscope.cpu import formats
from ptxscope.cpu.formats import FLOATS, Array, bits, exact_error, flush, rounded, two_sum, wide
from ptxscope.cpu.opcodes import Opcode, Rule, paired, uniform

TYPES = ("f16", "bf16", "f32", "f64", "f16x2", "bf16x2", "f32x2")
Compute = Callable[..., Array]


def _mode(op: Opcode) -> str:
    return op.take("rn", "rz", "rm", "rp") or "rn"


def _rounded_sum(a: Array, b: Array, kind: str, mode: str) -> Array:
    total, error = two_sum(a, b)
    error = np.where(np.isinf(total) & np.isfinite(a) & np.isfinite(b), -total, error)
    if mode == "rm":  # an exact zero is negative in this mode alone
        total = np.where(total == 0, -(-a - b), total)
    return rounded(total, kind, mode, error)


def _add(op: Opcode, kind: str) -> Compute:
    mode, sign = _mode(op), 1 if op.name == "add" else -1
    if mode == "rn" and kind != "bf16":
        return np.add if sign > 0 else np.subtract
    return lambda a, b: _rounded_sum(wide(a), sign * wide(b), kind, mode)


def _correctly(op: Opcode, kind: str, compute: Compute, residual: Callable[..., object]) -> Compute:
    """For * / and sqrt, where a double holds enough of a narrower result to round it right."""
    mode = "rn" if op.take("approx", "full") else _mode(op)
    if mode == "rn" and kind != "bf16":
        return compute
    if kind != "f64":
        return lambda *values: rounded(compute(*map(wide, values)), kind, mode)
    return lambda *v: rounded(near := compute(*v), kind, mode, exact_error(residual, near, *v))  # type: ignore[arg-type]


def _divide(op: Opcode, kind: str) -> Compute:
    if op.take("approx"):  # a times the reciprocal, which is zero for a huge divisor
        return lambda a, b: np.where(np.abs(b) > 2.0**126, a * (np.sign(b) * 0), a / b)
    return _correctly(op, kind, np.divide, lambda near, a, b: a / b - near)


def _fused(op: Opcode, kind: str) -> Compute:
    mode = _mode(op)

    def double(a: Array, b: Array, c: Array) -> Array:
        near = formats.fused_double(a, b, c)
        if mode == "rn":
            return near
        error = exact_error(lambda r, x, y, z: x * y + z - r, near, a, b, c)
        if mode == "rm":
            near = np.where(near == 0, -formats.fused_double(-a, b, -c), near)
        return rounded(near, kind, mode, error)

    def narrow(a: Array, b: Array, c: Array) -> Array:
        product = wide(a) * wide(b)  # exact
        if mode == "rn":
            total = product + wide(c)
            # Rounding twice goes wrong only on a tie, whose low bits are all zero.
            if (total.view(np.uint64) & 0xFFFFFFF).all():
                return rounded(total, kind)
        return _rounded_sum(product, wide(c), kind, mode)

    return double if kind == "f64" else narrow


def _extreme(op: Opcode, kind: str) -> Compute:
    is_min, keeps_nan = op.name == "min", op.take("NaN")
    pick = (np.minimum if is_min else np.maximum) if keeps_nan else np.fmin if is_min else np.fmax

    def of_two(a: Array, b: Array) -> Array:
        zeros = (bits(a) | bits(b) if is_min else bits(a) & bits(b)).view(a.dtype)  # -0 < +0
        return np.where(a == b, zeros, pick(a, b))

    return lambda *values: functools.reduce(of_two, values)


def _sine_error(a: Array) -> Array:
    size = np.abs(a)
    return np.select([size <= 2 * np.pi, size <= 100 * np.pi], [2**-20.5, 2**-14.7], 1.0)


# The PTX ISA's bounds, for the functions that may be out by more than a few last places.
ERROR_BOUNDS: dict[str, Compute] = {
    "sin": _sine_error,
    "cos": _sine_error,
    "tanh": lambda a: 2**-11 * np.tanh(a),
}


def _approximate(function: Compute) -> Callable[[Opcode, str], Compute]:
    def build(op: Opcode, kind: str) -> Compute:
        op.need("approx")
        if op.rough and (error := ERROR_BOUNDS.get(op.name)):
            return lambda a: rounded(function(wide(a)) - error(wide(a)), kind)
        return lambda a: rounded(function(wide(a)), kind)

    return build


# A name -> what builds it, its number of sources (0: as written), and its FLOPs.
_OPERATIONS: dict[str, tuple[Callable[[Opcode, str], Compute], int, int]] = {
    **dict.fromkeys(("add", "sub"), (_add, 2, 1)),
    **dict.fromkeys(("fma", "mad"), (_fused, 3, 2)),
    **dict.fromkeys(("min", "max"), (_extreme, 0, 0)),
    "mul": (lambda op, k: _correctly(op, k, np.multiply, lambda r, a, b: a * b - r), 2, 1),
    "div": (_divide, 2, 1),
    "rcp": (lambda op, k: _correctly(op, k, np.reciprocal, lambda r, a: 1 / a - r), 1, 1),
    "sqrt": (lambda op, k: _correctly(op, k, np.sqrt, lambda r, a: a - r * r), 1, 1),
    "rsqrt": (_approximate(lambda a: 1 / np.sqrt(a)), 1, 1),
    "ex2": (_approximate(np.exp2), 1, 1),
    "lg2": (_approximate(np.log2), 1, 1),
    "sin": (_approximate(np.sin), 1, 1),
    "cos": (_approximate(np.cos), 1, 1),
    "tanh": (_approximate(np.tanh), 1, 1),
    "abs": (lambda op, k: np.abs, 1, 0),
    "neg": (lambda op, k: np.negative, 1, 0),
    "copysign": (lambda op, k: lambda sign, size: np.copysign(size, sign), 2, 0),
}


def clamped(op: Opcode, compute: Compute) -> Compute:
    """Applies `.sat` or `.relu` to a float result."""
    if op.take("sat"):
        return lambda *v: np.where(
            (r := compute(*v)) > 0, np.minimum(r, r.dtype.type(1)), r.dtype.type(0)
        )
    if op.take("relu"):
        return lambda *v: np.where((r := compute(*v)) <= 0, r.dtype.type(0), r)
    return compute


def _mixed(op: Opcode) -> Rule:
    """`add.f32.bf16` and its kin: every source but the last is narrow, and is widened first."""
    narrow = op.types.pop()
    if narrow not in ("f16", "bf16") or op.name not in ("add", "sub", "fma"):
        raise op.unknown()
    rule = _arithmetic(op)
    return rule._replace(
        compute=lambda *values: rule.compute(*(each.astype(np.float32) for each in values)),
        sources=[*(narrow for _ in rule.sources[1:]), "f32"],
    )


def _arithmetic(op: Opcode) -> Rule:
    if len(op.types) == 2 and op.types[0] == "f32":
        return _mixed(op)
    packed = op.type(TYPES)
    kind = packed.removesuffix("x2")
    build, count, flops = _OPERATIONS[op.name]
    inner = build(op, kind)

    def flushing(*values: Array) -> Array:
        return flush(inner(*(flush(value, kind) for value in values)), kind)

    compute = clamped(op, flushing if op.take("ftz") else inner)
    rule = uniform(compute, kind, count or op.sources)._replace(
        flops=(kind, flops) if flops else None
    )
    return rule if packed == kind else paired(rule, packed)


def _test(op: Opcode) -> Rule:
    kind = op.type(["f32", "f64"])
    tiny = 2.0 ** FLOATS[kind].least_exponent
    tests: dict[str, Compute] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: a == a,
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= tiny) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < tiny) & (a != 0),
    }
    return Rule(tests[op.need(*tests)], [kind], ["pred"])


TABLE: dict[str, Callable[[Opcode], Rule]] = {
    **dict.fromkeys(_OPERATIONS, _arithmetic),
    "testp": _test,
}
