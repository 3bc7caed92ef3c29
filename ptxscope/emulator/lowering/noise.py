"""Random rounding, which measures how much a kernel's results owe to the way that it rounds.

Each inexact result is moved by up to one last place either way, and then rounded to nearest. That
is unbiased, so the mean of many runs nears the exact result, and their spread is the kernel's own
error. Unlike a choice between the two neighbours, it also shows a term too small to change a sum.
The draw is a hash of the value, so lanes that compute one total still agree. noise.h does the
arithmetic.
"""

from ptxscope.emulator.lowering.emitter import Emitter
from ptxscope.emulator.lowering.program import FIXED, Draft, Label, Op, Register, Uniform
from ptxscope.launch.side_run import LOUD_RUNS, WIDE_RUNS
from ptxscope.support.core_interface import CORE

_PHASES = 0, 2, 1, 3  # each two runs draw opposite signs, and each four from every quarter
_GROUPS = 16
_SINGLE = 24
_PRECISIONS = 8, 11, _SINGLE, 53  # of the types that have sums


def _name(precision: int, is_doubted: bool) -> str:
    return f"%noise{precision}.{is_doubted}"


def seeds(run: int) -> dict[str, int]:
    """The special registers of the run with this number."""
    group, turn = divmod(run - 1, len(_PHASES))
    common = CORE.kNoiseOn | _PHASES[turn] << CORE.kPhaseShift | group % _GROUPS << CORE.kGroupShift
    common |= (0 if run in WIDE_RUNS else CORE.kNarrowToo) | (CORE.kLoud if run in LOUD_RUNS else 0)

    def cancelling(precision: int, is_doubted: bool) -> int:
        if run in LOUD_RUNS:
            return precision - (8 if precision >= _SINGLE else 3)
        return is_doubted * (max(precision, _SINGLE) if run in WIDE_RUNS else precision)

    return {
        _name(precision, is_doubted): common
        | cancelling(precision, is_doubted) << CORE.kCancellingShift
        for precision in _PRECISIONS
        for is_doubted in (False, True)
    }


def seed(code: Emitter, precision: int = _SINGLE, is_doubted: bool = False) -> Register:
    """A sum that cancels is exact, but only as good as its terms, which others may round.

    If it `is_doubted`, it is moved by their last place, at this precision. A loud run doubts all.
    """
    return code.uniform(Uniform("special", _name(precision, is_doubted)))


def _turn(code: Emitter) -> Register:
    """Counts a thread's visits here, to vary the draw.

    Otherwise a sum that one draw stalls would stay so.
    """
    counter = code.draft.register(False)
    code.draft.counters.append(counter)
    code.emit("add.b32", [counter], [counter, code.uniform(1)])
    return counter


def start_counters(draft: Draft, entry: Label) -> Label:
    """Adds code that zeroes the counters, and returns the label at which threads now start."""
    if not draft.counters:
        return entry
    draft.labels[entry, "counters"] = len(draft.ops)
    draft.ops += (Op("mov.b32", [each], [0]) for each in draft.counters)
    draft.ops += Op("branch", targets=[entry]), Op("exit")
    return entry, "counters"


def narrowed(code: Emitter, value: Register, held: str, described: Register) -> Register:
    """Rounds at random to a format, which is `described` as for `round.f64`."""
    return code.pure(f"random_round.{held}", value, described, seed(code), _turn(code))


def seed_of_atomic(code: Emitter) -> Register:
    """Gives each thread a seed of its own, since threads need not agree on atomic sums."""
    salt = _turn(code)
    for name in ("%tid.x", "%tid.y", "%ctaid.x", "%ctaid.y"):
        salt = code.pure("mad.b32", salt, code.uniform(37), FIXED[name])
    return code.bitwise("xor", seed(code), code.with_constant("shl", salt, CORE.kCancellingShift))


def shaken(code: Emitter, value: Register, held: str, size: Register) -> Register:
    """Adds or subtracts `size`, at random."""
    return code.pure(f"shake.{held}", value, size, seed(code))
