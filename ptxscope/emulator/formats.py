"""Moves values between floating-point formats. The core computes only in f32 and f64."""

import math
import sys
from typing import NamedTuple

from ptxscope.emulator import noise
from ptxscope.emulator.emitter import Emitter
from ptxscope.emulator.program import Register

ROUNDINGS = ("rn", "rz", "rm", "rp", "rna")  # in the order of core/formats.h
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
}


def computed_as(kind: str) -> str:
    return "f64" if kind == "f64" else "f32"


def decoded(code: Emitter, value: Register, kind: str) -> Register:
    """Exactly, in the type that it is computed as."""
    return value if FLOATS[kind].bits >= 32 else code.pure(f"cvt.f32.{kind}", value)


def magnitude(code: Emitter, value: Register, kind: str) -> Register:
    return code.with_constant("and", value, (1 << FLOATS[kind].bits - 1) - 1)


def flushed(code: Emitter, value: Register, kind: str) -> Register:
    """Subnormals become zeros of the same sign."""
    if FLOATS[kind].bits >= 32:
        return code.pure(f"flush.{computed_as(kind)}", value)
    least_normal = code.uniform(1 << FLOATS[kind].precision - 1)
    is_tiny = code.pure("lt.u32", magnitude(code, value, kind), least_normal)
    return code.select(is_tiny, code.with_constant("and", value, 1 << FLOATS[kind].bits - 1), value)


def _limited(code: Emitter, value: Register, held: str, low: float, high: float) -> Register:
    """A NaN stays one."""
    least, most = code.real(low, held), code.real(high, held)
    value = code.select(code.pure(f"lt.{held}", most, value), most, value)
    return code.select(code.pure(f"lt.{held}", value, least), least, value)


def randomly_nudged(code: Emitter, value: Register, held: str, kind: str) -> Register:
    """By under half a last place of the format, so that only an inexact value rounds otherwise."""
    return noise.shaken(code, value, held, value, 0.49 * 2.0 ** -FLOATS[kind].precision)


def encoded(
    code: Emitter,
    value: Register,
    held: str,
    kind: str,
    mode: str = "rn",
    stays_finite: bool = False,
) -> Register:
    """Rounds a value that is held as f32 or f64 to a format."""
    precision, least_exponent, largest, bits = FLOATS[kind]
    if code.variant.is_noisy and mode in ("rn", "rna") and precision < FLOATS[held].precision:
        value = randomly_nudged(code, value, held, kind)
    if stays_finite:
        value = _limited(code, value, held, -largest, largest)
    if kind in ("f32", "f64"):
        rounding = ROUNDINGS[:4].index(mode)
        return value if held == kind else code.pure(f"cvt.{kind}.{held}", value, mode=rounding)
    if (held, kind, mode) == ("f32", "tf32", "rna"):
        is_nan = code.pure("nan.f32", value, value)
        half_a_unit = (~TF32_BITS % 2**32 + 1) // 2
        rounded = code.select(
            is_nan, code.uniform(2**31 - 1), code.with_constant("add", value, half_a_unit)
        )
        return code.with_constant("and", rounded, TF32_BITS)
    if (held, bits, mode) != ("f32", 16, "rn"):
        double = value if held == "f64" else code.pure("cvt.f64.f32", value)
        described = code.uniform(precision | -least_exponent << 8)
        value = code.pure("round.f64", double, described, code.uniform(ROUNDINGS.index(mode)))
        if mode in ("rz", "rm", "rp"):  # these overflow to the largest number, on one side or both
            low, high = (
                (-math.inf if mode == "rm" else -largest),
                (math.inf if mode == "rp" else largest),
            )
            is_finite = code.pure(
                "lt.f64", magnitude(code, double, "f64"), code.real(math.inf, "f64")
            )
            value = code.select(is_finite, _limited(code, value, "f64", low, high), value)
        value = code.pure("cvt.f32.f64", value)
    return value if bits == 32 else code.fitting(code.pure(f"cvt.{kind}.f32", value), bits)
