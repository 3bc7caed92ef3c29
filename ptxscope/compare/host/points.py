"""Evaluates two terms at many values of their inputs, to find a point where they differ.

Whatever is not arithmetic, such as a call, is an arbitrary function of its arguments' values. So
`f((n + 3) // 4)` equals `f(cdiv(n, 4))`, and `f(n)` differs from `g(n)`.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ptxscope.compare.host import effort, terms
from ptxscope.compare.host.terms import NONE, ZERO, Term

_POINTS = 600
_MOST_STEPS = 200_000  # so a huge term gets fewer points
_FEWEST_POINTS = 3  # that must meet the premises, or else they are dropped
_SIZES = (1, 2, 3, 5, 7, 12, 33, 100, 257, 1000, 1025, 4097, 65537, 100003, 1 << 20, 3000017)
_WORDS = 1 << 100  # strings and None are numbers from here on
_MOST_BITS = 256  # of a number, and items of a tuple; a larger result counts as a call
_NOTHING = _WORDS + NONE.salt
_GROWING = {"+", "*", "**", "<<"}
_ARITHMETIC = (*terms.INFIX, *terms.CASTS, "div", "rem")


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return a / b


def _wrapped(value: Any, bits: int) -> Any:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half if isinstance(value, int) else value


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": lambda a, b: +a * +b,  # so not a tuple's repetition
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": lambda a, b: math.pow(a, b) if b < 0 or b > 64 or b % 1 else a**b,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "not": operator.not_,
    "truth": lambda a: a not in (0, _NOTHING),
    "if": lambda test, yes, no: yes if test else no,
    "tuple": lambda *parts: tuple(hash(_rounded(e)) if type(e) is tuple else e for e in parts),
    "div": _quotient,
    "rem": lambda a, b: a - b * _quotient(a, b),
    "narrow": lambda a: _wrapped(a, 32),
    "int": lambda a: _wrapped(int(a), 32),
    "short": lambda a: _wrapped(int(a), 16),
    "wide": int,
    "float": float,
    "min": min,
    "max": max,
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "next_power_of_2": lambda a: 1 << (a - 1).bit_length(),
    "bit_length": int.bit_length,
}
FUNCTIONS = ("min", "max", "abs", "ceil", "floor", "sqrt", "log2", "next_power_of_2")


class Point(NamedTuple):
    old: Any
    new: Any
    inputs: dict[Term, Any]  # those that the two terms' arithmetic starts from


def _number(term: Term) -> Any:
    is_plain = isinstance(term.value, int | float) and _is_small(term.value)
    return term.value if is_plain else _WORDS + term.salt


def _is_small(value: Any) -> bool:
    if isinstance(value, tuple):
        return len(value) <= _MOST_BITS
    return not isinstance(value, int) or value.bit_length() <= _MOST_BITS


def _rounded(value: Any) -> Any:
    """Another order of operations moves a float's last digits."""
    if isinstance(value, float):
        return math.inf if math.isnan(value) else float(f"{value:.10g}")
    return tuple(map(_rounded, value)) if isinstance(value, tuple) else value


def inputs_of(*roots: Term) -> list[Term]:
    queue, seen = list(dict.fromkeys(roots)), set(roots)
    for each in queue:
        for arg in each.args if each.op in _OPERATIONS else ():
            if arg not in seen:
                seen.add(arg)
                queue.append(arg)
    effort.spend(len(queue))
    return [each for each in queue if each.op not in _OPERATIONS and each.op != "constant"]


def _wishes(order: Sequence[Term]) -> dict[Term, list[Term]]:
    """What the code tests each input to equal, which a random value seldom would."""
    found: dict[Term, list[Term]] = {}
    for each in (each for each in order if each.op == "=="):
        other, own = sorted(
            map(terms.bare, each.args), key=lambda e: (e.op != "constant", e.number)
        )
        if own is not other:
            found.setdefault(own, []).append(other)
    return found


def _tested(order: Sequence[Term]) -> set[Term]:
    """The inputs that may be 0 or None, since the code asks. Others are taken to be positive."""
    found: set[Term] = set()
    for each in order:
        is_with_nothing = each.op in ("==", "<", "<=") and {ZERO, NONE} & set(each.args)
        if each.op == "truth" or is_with_nothing:
            found.update(map(terms.bare, each.args))
    return found


def _pool(order: Sequence[Term]) -> list[Any]:
    """Ordinary sizes, and those on either side of each number in the code."""
    given = {_number(each) for each in order if each.op == "constant" and each is not NONE}
    whole = {each for each in given if isinstance(each, int) and 0 < each < 1 << 30}
    near = {value for each in whole for value in (each - 1, each, each + 1, 4 * each)}
    return sorted(({*_SIZES} | near | {each for each in given if each >= _WORDS}) - {0})


class _Sampler:
    def __init__(self, own: Sequence[Term], order: Sequence[Term]) -> None:
        """`order` has the premises' subterms too."""
        self._constants = {each: _number(each) for each in order if each.op == "constant"}
        self._order = [(e, _OPERATIONS.get(e.op)) for e in order if e.op != "constant"]
        self._pool, self._wishes = _pool(order), _wishes(order)
        self._tested = _tested(own) | {e.args[1] for e in order if e.op == "contiguous"}

    def values(self, seed: int) -> dict[Term, Any]:
        values, drawn = dict(self._constants), dict[int, Any]()
        effort.spend(len(values) // 16 + len(self._order) // 2 + 1)
        value_of = values.__getitem__
        for each, operation in self._order:
            if operation:
                try:
                    values[each] = value = operation(*map(value_of, each.args))
                    if each.op not in _GROWING or _is_small(value):
                        continue
                except (ArithmeticError, TypeError, ValueError, AttributeError):
                    pass  # it counts as a call
            args = [*map(value_of, each.args)]
            if each.op == "contiguous" and args[1] not in (0, _NOTHING):
                values[each] = args[0]
                continue
            key = hash((seed, each.salt, *map(_rounded, args))) >> 8
            if key not in drawn:
                drawn[key] = self._draw(each, key, values)
            values[each] = drawn[key]
        return values

    def _draw(self, term: Term, key: int, values: dict[Term, Any]) -> Any:
        key, way = divmod(key, 10)
        if way < 6 and (wishes := self._wishes.get(term)):
            wish = values[wishes[key % len(wishes)]]
            if wish != 0 or term in self._tested:
                return wish
        if way >= 6 and term in self._tested and term not in self._wishes:
            return 0
        return self._pool[key % len(self._pool)]


def points(old: Term, new: Term, premises: Sequence[Term] = ()) -> Iterator[Point]:
    """Yields both values wherever the premises hold, and the old side does not overflow."""
    inputs = inputs_of(old, new)
    known = set(inputs)
    related = [each for each in dict.fromkeys(premises) if not known.isdisjoint(inputs_of(each))]
    sampler = _Sampler(terms.subterms(old, new), order := terms.subterms(old, new, *related))
    casts = [e for e in terms.subterms(old) if e.op in ("narrow", "int", "short")]
    met, unmet = 0, []
    for seed in range(min(_POINTS, _MOST_STEPS // len(order) + 1) if inputs else 1):
        values = sampler.values(seed)
        point = Point(_rounded(values[old]), _rounded(values[new]), {e: values[e] for e in inputs})
        is_defined = not any(_has_overflowed(values[e], values[e.args[0]]) for e in casts)
        if is_defined and all(values[each] for each in related):
            met += 1
            yield point
        else:
            unmet.append(point)
    if met < _FEWEST_POINTS and inputs:
        yield from unmet


def _has_overflowed(result: Any, operand: Any) -> bool:
    return isinstance(operand, int) and operand < _WORDS and result != operand


def differing(old: Term, new: Term, premises: Sequence[Term] = ()) -> Iterator[Point]:
    if not _are_alike(old, new):
        yield from (each for each in points(old, new, premises) if each.old != each.new)


def _are_alike(old: Term, new: Term) -> bool:
    """Whether they differ only in small parts, which are equal. That spares evaluating the rest."""
    queue, seen = [(old, new)], set()
    for a, b in queue:
        if a is not b and (a, b) not in seen:
            seen.add((a, b))
            if terms.have_one_form(a, b) and a.op not in _ARITHMETIC:
                queue += zip(a.args, b.args, strict=True)
            elif a is old or not are_equal(a, b):
                return False
    return True


@functools.lru_cache(4096)
def are_equal(old: Term, new: Term, premises: tuple[Term, ...] = ()) -> bool:
    return next(differing(old, new, premises), None) is None


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and value < _WORDS


def described(point: Point) -> str:
    """Such as `n = 1025`; empty unless a few plain numbers say it all."""
    shown = {terms.show(term): value for term, value in point.inputs.items()}
    are_names = all(each.op in ("name", "attr", "index", "sizeof") for each in point.inputs)
    is_plain = len(shown) <= 3 and all(len(k) < 30 and is_number(v) for k, v in shown.items())
    return ", ".join(f"{k} = {v}" for k, v in shown.items()) if are_names and is_plain else ""


def is_arithmetic(*roots: Term) -> bool:
    """Whether a point would say more than the terms themselves do."""
    parts = (part for each in roots for part in (each.args if each.op == "tuple" else [each]))
    return any(terms.bare(each).op in _OPERATIONS for each in parts)
