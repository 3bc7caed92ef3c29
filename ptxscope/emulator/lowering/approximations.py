"""How far an `.approx` instruction may be from the rounded true value that the emulator gives.

The errors are the largest that an H100 made, which tests/conformance/test_noise.py holds them to.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ptxscope.emulator.lowering import noise
from ptxscope.emulator.lowering.emitter import Emitter
from ptxscope.emulator.lowering.formats import FLOATS, computed_as, limited, magnitude
from ptxscope.emulator.lowering.program import Register


class _Band(NamedTuple):
    """The error for arguments up to a size, as a sum of three parts."""

    reach: float = math.inf
    absolute: float = 0
    of_argument: float = 0
    of_result: float = 0


# The argument is first scaled to turns, in f32, so its own last place becomes an error.
_TURNING = _Band(2**24, 2**-21.5, of_argument=2**-22.55), _Band(absolute=2)
_MEASURED: dict[tuple[str, str], Sequence[_Band]] = {
    ("div", "f32"): [_Band(of_result=2**-22.6)],
    **{(name, "f32"): [_Band(of_result=2**-23)] for name in ("rcp", "sqrt", "rsqrt")},
    ("ex2", "f32"): [_Band(of_result=2**-22.6)],
    ("lg2", "f32"): [_Band(0.25, of_result=2**-23), _Band(4, 2**-22), _Band(of_result=2**-23)],
    ("sin", "f32"): [_Band(2**-22, of_argument=1), _Band(2**-7, 2**-22.2), *_TURNING],
    ("cos", "f32"): [_Band(2**-20), _Band(0.25, 2**-23), *_TURNING],
    ("tanh", "f32"): [
        _Band(2**-12),
        _Band(2**-10, of_result=2**-21.4),
        _Band(2**-9, of_result=2**-19.4),
        _Band(2**-5, of_result=2**-16.5),
        _Band(2**-3, of_result=2**-16.9),
        _Band(2**-2, of_result=2**-17.9),
        _Band(2, of_result=2**-16.4),
        _Band(8, 2**-18.5),
        _Band(16, 2**-22),
        _Band(),
    ],
    ("rsqrt", "f64"): [_Band(of_result=2**-52)],
    **{
        (name, kind): bands
        for kind in ("f16", "bf16")
        for share in [1.6 * 2.0 ** -FLOATS[kind].precision]  # enough to round to a neighbour
        for name, bands in (
            ("ex2", [_Band(of_result=share)]),
            ("tanh", [_Band(2**-8), _Band(8, of_result=share), _Band()]),
        )
    },
}
_ALLOWED_TURNING = _Band(2 * math.pi, 2**-20.5), _Band(100 * math.pi, 2**-14.7), _Band(absolute=1)
# By the PTX ISA, for the functions whose error may be many times their result's last place.
ALLOWED: dict[str, Sequence[_Band]] = {
    **dict.fromkeys(("sin", "cos"), _ALLOWED_TURNING),
    "tanh": [_Band(of_result=2**-11)],
    "lg2": [_Band(0.5), _Band(2, 2**-22), _Band()],
}
_WITHIN_ONE = ("sin", "cos", "tanh")


def _error(
    code: Emitter, bands: Sequence[_Band], kind: str, a: Register, value: Register
) -> Register:
    held = computed_as(kind)
    argument, result = magnitude(code, a, held), magnitude(code, value, held)
    # A subnormal result has a last place too.
    least = code.real(2.0 ** (FLOATS[kind].least_exponent + 1), held)
    result = code.pure(f"max.{held}", result, least)

    def within(band: _Band) -> Register:
        error = code.real(band.absolute, held)
        for share, size in ((band.of_argument, argument), (band.of_result, result)):
            error = (
                code.pure(f"fma.{held}", code.real(share, held), size, error) if share else error
            )
        return error

    error = within(bands[-1])
    for band in reversed(bands[:-1]):
        is_within = code.pure(f"lt.{held}", argument, code.real(band.reach, held))
        error = code.select(is_within, within(band), error)
    return error


def _is_exact(code: Emitter, name: str, held: str, a: Register, value: Register) -> Register:
    """Tests for the arguments at which the GPU makes no error.

    For a division, `a` is the divisor.
    """
    is_zero = code.pure(f"eq.{held}", value, code.real(0, held))
    if name == "ex2":
        return code.bitwise("or", is_zero, code.pure("eq.f32", a, code.pure("rzi.f32", a)))
    if name in ("div", "rcp"):
        fraction = code.with_constant("and", a, 2**23 - 1)
        return code.bitwise("or", is_zero, code.with_constant("eq", fraction, 0))
    return is_zero


def with_noise(code: Emitter, name: str, kind: str, a: Register, value: Register) -> Register:
    """Under random rounding, a result moves up or down by its largest error."""
    if not code.variant.is_noisy:
        return value
    held = computed_as(kind)
    moved = noise.shaken(code, value, held, _error(code, _MEASURED[name, kind], kind, a, value))
    moved = limited(code, moved, held, -1, 1) if name in _WITHIN_ONE else moved
    return code.select(_is_exact(code, name, held, a, value), value, moved)


def at_worst(code: Emitter, name: str, a: Register, value: Register) -> Register:
    """Lowers a result by the error that the ISA allows, or by the measured one if larger."""
    errors = (_error(code, x, "f32", a, value) for x in (ALLOWED[name], _MEASURED[name, "f32"]))
    moved = code.pure("sub.f32", value, code.pure("max.f32", *errors))
    is_kept = code.bitwise(
        "or", _is_exact(code, name, "f32", a, value), code.pure("nan.f32", moved, moved)
    )
    return code.select(is_kept, value, moved)
