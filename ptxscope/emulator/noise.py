"""Random rounding, which measures how much a kernel's results owe to the way that it rounds.

Each inexact result goes up or down by the toss of a coin, as in CESTAC and Verrou. The coin is a
hash of the value, so equal values stay equal, and lanes that compute one total still agree.
"""

import random
from collections.abc import Callable

from ptxscope.emulator.emitter import Emitter
from ptxscope.emulator.program import Register, Uniform, is_wide

SEED = "%noise"  # an odd number that each launch gives
_DOWN, _UP = 2, 3  # as core/formats.h numbers them
_ODD = 0x9E3779B1  # spreads the sites apart
_CANCELLED = 0.25  # of an operand: a sum this small has lost leading bits


def multiplier(seed: int) -> int:
    """Seeds go in pairs whose coins fall opposite ways, so no rounding is left untried."""
    pair, is_second = divmod(seed + 1, 2)
    odd = random.Random(pair).getrandbits(32) | 1
    return -odd % 2**32 if is_second else odd


def _coin(code: Emitter, value: Register) -> Register:
    if is_wide(value):
        value = code.bitwise("xor", code.pure("low.b64", value), code.pure("high.b64", value))
    salted = code.with_constant("xor", value, len(code.draft.ops) * _ODD)
    return code.shifted_right(
        code.bitwise("mul", salted, code.uniform(Uniform("special", SEED))), 31, "s"
    )


def rounded(code: Emitter, compute: Callable[[int], Register]) -> Register:
    """`compute` is given a rounding mode. An exact result stays as it is."""
    down = compute(_DOWN)
    return code.select(_coin(code, down), down, compute(_UP))


def rounding_of_sum(code: Emitter, a: Register, b: Register, held: str) -> Register:
    """What to add to a sum that was rounded to nearest, for one that was rounded at random."""
    own = rounded(code, lambda mode: code.pure(f"add.{held}", a, b, mode=mode))
    step = code.pure(f"sub.{held}", own, code.pure(f"add.{held}", a, b))
    return code.select(code.pure(f"nan.{held}", step, step), code.real(0, held), step)


def shaken(code: Emitter, value: Register, held: str, size: Register, share: float) -> Register:
    """Plus or minus a share of `size`."""
    step = code.select(_coin(code, value), code.real(share, held), code.real(-share, held))
    moved = code.pure(f"fma.{held}", size, step, value)
    return code.select(code.pure(f"nan.{held}", moved, moved), value, moved)


def after_cancelling(
    code: Emitter, total: Register, held: str, addend: Register, precision: int
) -> Register:
    """A sum that cancels is exact, but only as good as its terms, which others may round."""
    sign = 1 << (63 if is_wide(total) else 31)
    size, left = (code.with_constant("and", each, sign - 1) for each in (addend, total))
    has_cancelled = code.pure(
        f"lt.{held}", left, code.pure(f"mul.{held}", size, code.real(_CANCELLED, held))
    )
    coin_of = code.bitwise("xor", total, addend)
    step = code.select(
        _coin(code, coin_of), *(code.real(s * 2.0**-precision, held) for s in (1, -1))
    )
    return code.select(has_cancelled, code.pure(f"fma.{held}", size, step, total), total)
