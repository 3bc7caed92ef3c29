"""PTX's types as NumPy's, and IEEE rounding in every mode."""

import math
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxscope.launch.dtypes import numpy_type

Array: TypeAlias = NDArray[Any]

TYPES = {
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"{letter}{bits}": f"uint{bits}" for letter in "bu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **dict.fromkeys(("f16x2", "bf16x2", "u16x2", "s16x2"), "uint32"),
    **dict.fromkeys(("e4m3x2", "e5m2x2"), "uint16"),
    "f32x2": "uint64",
    "bf16": "bfloat16",
    "tf32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "pred": "bool",
}
UNSIGNED = {size: np.dtype(f"uint{8 * size}") for size in (1, 2, 4, 8)}


class Format(NamedTuple):
    precision: int  # bits, with the hidden one
    least_exponent: int  # of a normal number
    largest: float


FLOATS = {
    "f16": Format(11, -14, 65504),
    "bf16": Format(8, -126, (2 - 2**-7) * 2.0**127),
    "tf32": Format(11, -126, (2 - 2**-10) * 2.0**127),
    "f32": Format(24, -126, (2 - 2**-23) * 2.0**127),
    "f64": Format(53, -1022, sys.float_info.max),
    "e4m3": Format(4, -6, 448),
    "e5m2": Format(3, -14, 57344),
}
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


def dtype_of(kind: str) -> np.dtype[Any]:
    return numpy_type(TYPES[kind])


def bits(values: Array) -> Array:
    return values if values.dtype == bool else values.view(UNSIGNED[values.itemsize])


def wide(values: Array) -> Array:
    return values.astype(np.float64)


def halves(packed: Array, kind: str) -> list[Array]:
    """The low and high elements of a packed pair."""
    pairs = np.ascontiguousarray(packed).view(dtype_of(kind))
    return [pairs[0::2], pairs[1::2]]


def pack(*parts: Array) -> Array:
    """The first part goes in the lowest bits."""
    stacked = np.stack(np.broadcast_arrays(*map(bits, parts)), axis=-1)
    return stacked.view(UNSIGNED[parts[0].itemsize * len(parts)])[..., 0]


def flush(values: Array, kind: str) -> Array:
    """Subnormals become zeros of the same sign."""
    tiny = np.abs(values) < values.dtype.type(2.0 ** FLOATS[kind].least_exponent)
    return np.where(tiny, values * values.dtype.type(0), values)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def to_odd(value: Array, error: Array) -> Array:
    """Marks an inexact double in its last bit, so that rounding it again is still right."""
    inexact = ((error > 0) | (error < 0)) & (value.view(np.uint64) & 1 == 0) & np.isfinite(value)
    return np.where(inexact, np.nextafter(value, np.copysign(np.inf, error)), value)


def rounded(value: Array, kind: str, mode: str = "rn", error: Array | None = None) -> Array:
    """The double `value`, plus an `error` of which only the sign matters, in another format."""
    if kind == "f64":
        return value if mode == "rn" or error is None else _directed_double(value, error, mode)
    value = value if error is None else to_odd(value, error)
    if mode == "rn" and kind in ("f32", "f16"):
        return value.astype(dtype_of(kind))
    precision, least, largest = FLOATS[kind]
    unit = np.maximum(np.frexp(value)[1] - 1, least) - (precision - 1)
    result = np.ldexp(TO_INTEGER[mode](np.ldexp(value, -unit)), unit)
    stays_finite = {"rz": True, "rm": value > 0, "rp": value < 0}.get(mode, False)
    limit = np.where(np.isfinite(value) & stays_finite, largest, np.inf)
    result = np.where(np.abs(result) > largest, np.copysign(limit, value), result)
    return result.astype(dtype_of(kind))


def _directed_double(value: Array, error: Array, mode: str) -> Array:
    overshot = {"rm": error < 0, "rp": error > 0, "rz": np.sign(error) * np.sign(value) < 0}[mode]
    return np.where(overshot, np.nextafter(value, np.copysign(np.inf, error)), value)


def exact_error(formula: Callable[..., Fraction], result: Array, *inputs: Array) -> Array:
    """The sign of `formula(result, *inputs)` in exact arithmetic. Slow, and rarely needed."""

    def sign(value: float, *numbers: float) -> float:
        if math.isnan(value) or not all(map(math.isfinite, numbers)):
            return 0
        try:
            clamped = (
                Fraction(value)
                if math.isfinite(value)
                else 2**4000 * Fraction(math.copysign(1, value))
            )
            difference = formula(clamped, *map(Fraction, numbers))
        except ZeroDivisionError:
            return 0
        return (difference > 0) - (difference < 0)

    return wide(np.frompyfunc(sign, 1 + len(inputs), 1)(result, *inputs))


def fused_double(a: Array, b: Array, c: Array) -> Array:
    """a * b + c rounded once, by Boldo and Melquiond's method of rounding to odd."""
    a, b, c = np.broadcast_arrays(a, b, c)
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    product = a * b
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    high, low = two_sum(c, product)
    tail = to_odd(*two_sum(low, lost))
    is_plain = ~(np.isfinite(a) & np.isfinite(b)) | (a == 0) | (b == 0)
    result = np.where(is_plain, product + c, np.where(tail == 0, high, high + tail))
    result = np.where(~is_plain & ~np.isfinite(c), c, result)
    is_extreme = ~np.isfinite(result) | (np.abs(product) < 1e-250)
    for at in np.flatnonzero(is_extreme & ~is_plain & np.isfinite(c)):
        exact = Fraction(a[at]) * Fraction(b[at]) + Fraction(c[at])
        overflows = abs(exact) >= 2**1024 - 2**970
        result[at] = (math.inf if exact > 0 else -math.inf) if overflows else float(exact)
    return result


def _split(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high
