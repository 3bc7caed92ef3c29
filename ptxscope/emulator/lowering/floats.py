"""Floating-point arithmetic, by the PTX ISA. An `.approx` function gives the rounded true value."""

import functools
import math
from collections.abc import Callable, Sequence

from ptxscope.emulator.lowering import approximations, noise
from ptxscope.emulator.lowering.formats import (
    FLOATS,
    IEEE_ROUNDINGS,
    computed_as,
    decoded,
    encoded,
    flushed,
    flushed_result,
    magnitude,
)
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Compute, Operands, Rule
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.model import Operand

TYPES = ("f16", "bf16", "f32", "f64", "f16x2", "bf16x2", "f32x2")
COARSE_FUNCTIONS = tuple(approximations.ALLOWED)
_UPPER_WORD = 0xFFFFFFFF_00000000
_OUT_OF_BOUNDS = 0x7FF7  # the NaN that a tensor copy fills with, in either type of half


def _mode(op: Modifiers) -> int:
    return IEEE_ROUNDINGS.index(op.take(*IEEE_ROUNDINGS) or "rn")


def _rounding(code: Operands, name: str, mode: int) -> Compute:
    if code.variant.is_noisy and not mode:
        return lambda *values: code.pure(f"random_{name}", *values, noise.seed(code))
    return lambda *values: code.pure(name, *values, mode=mode)


def _flushing(code: Operands, op: Modifiers, kind: str) -> str:
    """Returns the `.ftz` of an operation's name, where the core does the flushing itself."""
    return ".ftz" if kind == "f32" and not code.variant.is_noisy and op.take("ftz") else ""


def _basic(code: Operands, op: Modifiers, kind: str) -> Compute:
    """A sum of halves is safe to round twice. A product is not, so it is first rounded to odd."""
    name, mode = op.name.replace("mad", "fma"), _mode(op)
    held = computed_as(kind)
    if code.variant.is_noisy and not mode and (seed := _seed(code, name, kind)):
        return lambda *values: code.pure(f"random_{name}.{held}", *values, seed)
    if FLOATS[kind].bits == 16 and name in ("mul", "fma") and not mode:
        return lambda a, b, c=None: code.pure("odd_fma.f32", a, b, c or code.real(-0.0, "f32"))
    flushes = _flushing(code, op, kind)
    return lambda *values: code.pure(f"{name}{flushes}.{held}", *values, mode=mode)


def _seed(code: Operands, name: str, kind: str) -> Register | None:
    """Returns the seed for random rounding, or None for a sum that must keep to nearest."""
    if name == "mul" or not code.instruction:
        return noise.seed(code)
    addends = code.instruction.operands[-1 if code.instruction.name in ("fma", "mad") else 1 :]
    constants = [abs(value) for each in addends if (value := code.constant(each, kind)) is not None]
    # The maths library rounds to an integer by adding a huge constant, and cancels exactly.
    if constants and max(constants) >= 2.0 ** (FLOATS[computed_as(kind)].precision - 2):
        return None
    return noise.seed(code, FLOATS[kind].precision, is_doubted=not constants)


def _divide(code: Operands, op: Modifiers, kind: str) -> Compute:
    approximation = op.take("approx", "full") if kind == "f32" else None
    if not approximation:
        return _rounding(code, f"div{_flushing(code, op, kind)}.{computed_as(kind)}", _mode(op))

    def compute(a: Register, b: Register) -> Register:
        quotient = approximations.with_noise(code, "div", kind, b, code.pure("div.f32", a, b))
        if approximation == "full":
            return quotient
        # It is a times the reciprocal, which is zero for a huge divisor.
        is_huge = code.pure("lt.f32", code.real(2.0**126, "f32"), magnitude(code, b, "f32"))
        vanished = code.pure("mul.f32", a, code.with_constant("and", b, 1 << 31))
        return code.select(is_huge, vanished, quotient)

    return compute


def _root_or_reciprocal(code: Operands, op: Modifiers, kind: str) -> Compute:
    held, is_approximate = computed_as(kind), op.take("approx")
    mode = 0 if is_approximate else _mode(op)
    if kind == "f64" and not is_approximate:
        op.take("ftz")  # the GPU ignores it
    is_coarse = kind == "f64" and "ftz" in op.left and op.name != "sqrt"
    flushes = _flushing(code, op, kind) if op.name == "rcp" else ""

    def compute(a: Register) -> Register:
        if code.variant.is_noisy and is_approximate and op.name != "rsqrt" and kind == "f32":
            operation = ("div.f32", code.real(1, held), a) if op.name == "rcp" else ("sqrt.f32", a)
            return approximations.with_noise(code, op.name, held, a, code.pure(*operation))
        if op.name == "rcp":
            return _rounding(code, f"div{flushes}.{held}", mode)(code.real(1, held), a)
        if op.name == "sqrt":
            return _rounding(code, f"sqrt.{held}", mode)(a)
        return approximations.with_noise(code, "rsqrt", held, a, code.pure(f"rsqrt.{held}", a))

    def in_upper_word(a: Register) -> Register:
        """Computes on a double's upper word alone, which sets the last place and the error."""
        a = code.with_constant("and", a, _UPPER_WORD)
        is_root = op.name == "rsqrt"
        value = (
            code.pure("rsqrt.f64", a) if is_root else code.pure("div.f64", code.real(1, held), a)
        )
        if code.variant.is_noisy:
            value = noise.shaken(
                code, value, held, code.pure("mul.f64", value, code.real(2.0**-20, held))
            )
        return code.with_constant("and", value, _UPPER_WORD)

    return in_upper_word if is_coarse else compute


def _extreme(code: Operands, op: Modifiers, kind: str) -> Compute:
    held, keeps_nan = computed_as(kind), op.take("NaN")
    mixes_signs, is_absolute = op.take("xorsign"), op.take("abs")

    def of_two(a: Register, b: Register) -> Register:
        x, y = (magnitude(code, each, held) if is_absolute else each for each in (a, b))
        picked = code.pure(f"{op.name}.{held}", x, y)
        if mixes_signs:
            picked = code.bitwise(
                "or", picked, code.with_constant("and", code.bitwise("xor", a, b), 1 << 31)
            )
        if keeps_nan:
            picked = code.select(code.pure(f"nan.{held}", a, b), code.real(math.nan, held), picked)
        return picked

    return lambda *values: functools.reduce(of_two, values)


def _function(code: Operands, op: Modifiers, kind: str) -> Compute:
    op.need("approx")
    if kind == "f64":
        raise op.unknown()

    def compute(a: Register) -> Register:
        value = code.pure(f"{op.name}.f32", a)
        if code.variant.is_rough and op.name in COARSE_FUNCTIONS:
            return approximations.at_worst(code, op.name, a, value)
        return approximations.with_noise(code, op.name, kind, a, value)

    return compute


def _sign(code: Operands, op: Modifiers, kind: str) -> Compute:
    held = computed_as(kind)
    sign = 1 << FLOATS[held].bits - 1
    if op.name == "copysign":
        return lambda a, b: code.bitwise(
            "or", code.with_constant("and", a, sign), magnitude(code, b, held)
        )
    return lambda a: (
        magnitude(code, a, held) if op.name == "abs" else code.with_constant("xor", a, sign)
    )


# A name -> what builds it, the numbers of sources that it takes, and its FLOPs.
_OPERATIONS: dict[
    str, tuple[Callable[[Operands, Modifiers, str], Compute], tuple[int, ...], int]
] = {
    **dict.fromkeys(("add", "sub", "mul"), (_basic, (2,), 1)),
    **dict.fromkeys(("fma", "mad"), (_basic, (3,), 2)),
    **dict.fromkeys(("min", "max"), (_extreme, (2, 3), 0)),
    **dict.fromkeys(("rcp", "sqrt", "rsqrt"), (_root_or_reciprocal, (1,), 1)),
    **dict.fromkeys(("ex2", *COARSE_FUNCTIONS), (_function, (1,), 1)),
    **dict.fromkeys(("abs", "neg"), (_sign, (1,), 0)),
    "copysign": (_sign, (2,), 0),
    "div": (_divide, (2,), 1),
}


def clamp_of(code: Operands, op: Modifiers) -> Callable[[Register, str], Register]:
    """Applies `.sat` or `.relu` to a value that is held as f32 or f64."""
    word = op.take("sat", "relu")
    return lambda value, held: code.pure(f"{word}.{held}", value) if word else value


def _source_types(op: Modifiers, count: int) -> list[str]:
    """Returns each source's type.

    In `add.f32.bf16` and its kin, every source but the last is narrow.
    """
    packed, *mixed = op.types
    is_known = packed in TYPES and mixed in ([], ["f16"], ["bf16"])
    if not is_known or count not in _OPERATIONS[op.name][1]:
        raise op.unknown()
    return [*(mixed or [packed]) * (count - 1), packed]


def compute_into(
    code: Operands, op: Modifiers, target: Operand, sources: Sequence[Register]
) -> None:
    """Computes an operation into `target`, element by element if the type is a pair."""
    packed, (build, _, flops) = op.types[0], _OPERATIONS[op.name]
    kind = packed.removesuffix("x2")
    kinds = [each.removesuffix("x2") for each in _source_types(op, len(sources))]
    compute, flushes, clamp = build(code, op, kind), op.take("ftz"), clamp_of(code, op)
    held, bits, parts = computed_as(kind), FLOATS[kind].bits, 1 if packed == kind else 2
    mode = next((each for each in op.opcode.modifiers if each in IEEE_ROUNDINGS), "rn")
    drops_fill = op.name == "fma" and bits == 16 and op.take("oob")

    def encode(value: Register) -> Register:
        return encoded(code, value, held, kind, mode, has_noise="approx" in op.opcode.modifiers)

    def element(*given: Register) -> Register:
        values = (
            decoded(code, flushed(code, each, own) if flushes else each, own)
            for each, own in zip(given, kinds, strict=True)
        )
        value = clamp(compute(*values), held)
        result = flushed_result(code, encode, value, held, kind) if flushes else encode(value)
        for factor in given[:2] if drops_fill else ():
            is_fill = code.with_constant("eq", magnitude(code, factor, kind), _OUT_OF_BOUNDS)
            result = code.select(is_fill, code.uniform(0), result)
        return result

    unpacked = (
        code.unpack(x, FLOATS[own].bits, parts) for x, own in zip(sources, kinds, strict=True)
    )
    code.write(target, code.pack(list(map(element, *unpacked)), bits), packed)
    code.flops = (kind, flops * parts) if flops else None


def _arithmetic(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    target, *sources = operands
    compute_into(code, op, target, list(map(code.read, sources, _source_types(op, len(sources)))))


def _test(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind = op.type(["f32", "f64"])
    size = magnitude(code, code.read(operands[1], kind), kind)

    def below(limit: float) -> Register:
        return code.pure(f"lt.{kind}", size, code.real(limit, kind))

    def is_subnormal() -> Register:
        is_zero = code.pure(f"eq.{kind}", size, code.real(0, kind))
        return code.bitwise("xor", below(2.0 ** FLOATS[kind].least_exponent), is_zero)

    tests = {
        "finite": lambda: below(math.inf),
        "infinite": lambda: code.pure(f"eq.{kind}", size, code.real(math.inf, kind)),
        "number": lambda: code.pure(f"eq.{kind}", size, size),
        "notanumber": lambda: code.pure(f"nan.{kind}", size, size),
        "normal": lambda: code.bitwise("xor", below(math.inf), is_subnormal()),
        "subnormal": is_subnormal,
    }
    code.write(operands[0], tests[op.need(*tests)](), "pred")


TABLE: dict[str, Rule] = {**dict.fromkeys(_OPERATIONS, _arithmetic), "testp": _test}
