"""Moves values between floating-point formats. The core computes only in f32 and f64."""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

from ptxscope.emulator.lowering import noise
from ptxscope.emulator.lowering.emitter import Emitter
from ptxscope.emulator.lowering.program import Register
from ptxscope.support import core_interface

ROUNDINGS = core_interface.names("Rounding")
IEEE_ROUNDINGS = ROUNDINGS[: ROUNDINGS.index("rna")]  # those that the core's arithmetic takes
TF32_BITS = 0xFFFFE000  # those of an f32 that a tf32 keeps


class Format(NamedTuple):
    precision: int  # bits, with the hidden one
    least_exponent: int  # of a normal number
    largest: float
    bits: int


FLOATS = {
    "f16": Format(11, -14, 65504, 16),
    "bf16": Format(8, -126, (2 - 2**-7) * 2.0**127, 16),
    "tf32": Format(11, -126, (2 - 2**-10) * 2.0**127, 32),
    "f32": Format(24, -126, (2 - 2**-23) * 2.0**127, 32),
    "f64": Format(53, -1022, sys.float_info.max, 64),
    "e4m3": Format(4, -6, 448, 8),
    "e5m2": Format(3, -14, 57344, 8),
    "e2m3": Format(4, 0, 7.5, 6),
    "e3m2": Format(3, -2, 28, 6),
    "e2m1": Format(2, 0, 6, 4),
    "ue8m0": Format(1, -127, 2.0**127, 8),
}
_HALF = FLOATS["f16"]
_LEAST_SCALE = 1 << 22  # the bits of 2^-127 as an f32


def computed_as(kind: str) -> str:
    return "f64" if kind == "f64" else "f32"


def decoded(code: Emitter, value: Register, kind: str) -> Register:
    """Converts a value exactly, to the type that it is computed in."""
    precision, least_exponent, _, bits = FLOATS[kind]
    if kind == "ue8m0":
        power = code.pure(
            "max.u32", code.with_constant("shl", value, 23), code.uniform(_LEAST_SCALE)
        )
        return code.select(code.with_constant("eq", value, 0xFF), code.real(math.nan, "f32"), power)
    if bits < 8:  # moved into an f16's fields, it is off by a power of two
        sign = code.with_constant("and", code.with_constant("shl", value, 16 - bits), 0x8000)
        size = code.with_constant("shl", magnitude(code, value, kind), _HALF.precision - precision)
        factor = code.real(2.0 ** (least_exponent - _HALF.least_exponent), "f32")
        return code.pure("mul.f32", decoded(code, code.bitwise("or", sign, size), "f16"), factor)
    return value if bits >= 32 else code.pure(f"cvt.f32.{kind}", value)


def magnitude(code: Emitter, value: Register, kind: str) -> Register:
    return code.with_constant("and", value, (1 << FLOATS[kind].bits - 1) - 1)


def flushed(code: Emitter, value: Register, kind: str) -> Register:
    """Subnormals become zeros of the same sign."""
    if FLOATS[kind].bits >= 32:
        return code.pure(f"flush.{computed_as(kind)}", value)
    least_normal = code.uniform(1 << FLOATS[kind].precision - 1)
    is_tiny = code.pure("lt.u32", magnitude(code, value, kind), least_normal)
    return code.select(is_tiny, code.with_constant("and", value, 1 << FLOATS[kind].bits - 1), value)


def limited(code: Emitter, value: Register, held: str, low: float, high: float) -> Register:
    """Clamps a float, and leaves a NaN as it is."""
    least, most = code.real(low, held), code.real(high, held)
    value = code.select(code.pure(f"lt.{held}", most, value), most, value)
    return code.select(code.pure(f"lt.{held}", value, least), least, value)


def _described(code: Emitter, kind: str) -> Register:
    """Encodes a format as the core's operations take it."""
    return code.uniform(FLOATS[kind].precision | -FLOATS[kind].least_exponent << 8)


def _as_scale(code: Emitter, value: Register, rounds_up: bool, stays_finite: bool) -> Register:
    """The exponent of an f32's size, as ue8m0. Infinity is that format's NaN."""
    size = magnitude(code, value, "f32")
    raised = code.with_constant("add", size, 2**23 - 1 if rounds_up else 0)
    largest = code.uniform(0xFE if stays_finite else 0xFF)
    exponent = code.pure("min.u32", code.shifted_right(raised, 23), largest)
    is_least = code.pure("le.u32", size, code.uniform(_LEAST_SCALE))
    exponent = code.select(is_least, code.uniform(0), exponent)
    return code.select(code.pure("nan.f32", value, value), code.uniform(0xFF), exponent)


def _under_a_byte(code: Emitter, value: Register, kind: str) -> Register:
    """Encodes an f32 that a 4- or 6-bit format can hold.

    These have no NaN, so one gives the largest number.
    """
    precision, least_exponent, largest, bits = FLOATS[kind]
    value = code.select(code.pure("nan.f32", value, value), code.real(largest, "f32"), value)
    factor = code.real(2.0 ** (_HALF.least_exponent - least_exponent), "f32")
    half = code.pure("cvt.f16.f32", code.pure("mul.f32", value, factor))
    sign = code.with_constant("shl", code.shifted_right(half, 15), bits - 1)
    size = code.shifted_right(magnitude(code, half, "f16"), _HALF.precision - precision)
    return code.bitwise("or", sign, size)


def encoded(
    code: Emitter,
    value: Register,
    held: str,
    kind: str,
    mode: str = "rn",
    stays_finite: bool = False,
    has_noise: bool = False,
) -> Register:
    """Rounds a value that is held as f32 or f64 to a format; at random, unless it `has_noise`."""
    precision, _, largest, bits = FLOATS[kind]
    if kind == "ue8m0":
        return _as_scale(code, value, mode == "rp", stays_finite)
    is_random = code.variant.is_noisy and mode in ("rn", "rna") and not has_noise
    if is_random and precision < FLOATS[held].precision:
        value = noise.narrowed(code, value, held, _described(code, kind))
    if stays_finite:
        value = limited(code, value, held, -largest, largest)
    if kind in ("f32", "f64"):
        rounding = IEEE_ROUNDINGS.index(mode)
        return value if held == kind else code.pure(f"cvt.{kind}.{held}", value, mode=rounding)
    if (held, kind, mode) == ("f32", "tf32", "rna"):
        # It works on the bits. A NaN is cut short, and `.satfinite` takes a unit off that too.
        unit = ~TF32_BITS % 2**32 + 1
        nan = code.with_constant("sub", value, unit) if stays_finite else value
        rounded = code.select(
            code.pure("nan.f32", value, value), nan, code.with_constant("add", value, unit // 2)
        )
        return code.with_constant("and", rounded, TF32_BITS)
    if (held, bits, mode) != ("f32", 16, "rn"):
        double = value if held == "f64" else code.pure("cvt.f64.f32", value)
        rounding = code.uniform(ROUNDINGS.index(mode))
        value = code.pure("round.f64", double, _described(code, kind), rounding)
        if mode in ("rz", "rm", "rp"):  # these overflow to the largest number, on one side or both
            low = -math.inf if mode == "rm" else -largest
            high = math.inf if mode == "rp" else largest
            is_finite = code.pure(
                "lt.f64", magnitude(code, double, "f64"), code.real(math.inf, "f64")
            )
            value = code.select(is_finite, limited(code, value, "f64", low, high), value)
        value = code.pure("cvt.f32.f64", value)
    if bits < 8:
        return _under_a_byte(code, value, kind)
    return value if bits == 32 else code.fitting(code.pure(f"cvt.{kind}.f32", value), bits)


def flushed_result(
    code: Emitter, encode: Callable[[Register], Register], value: Register, held: str, kind: str
) -> Register:
    """`.ftz` rounds as if the exponent had no bound, and flushes what is then below normal.

    So a value that rounds up to the least normal number only as a subnormal becomes zero.
    """
    result = encode(value)
    if held == kind:
        return flushed(code, result, kind)
    doubled = magnitude(code, encode(code.pure(f"add.{held}", value, value)), kind)
    is_tiny = code.pure("lt.u32", doubled, code.uniform(1 << FLOATS[kind].precision))
    sign = code.with_constant("and", result, 1 << FLOATS[kind].bits - 1)
    return code.select(is_tiny, sign, result)
