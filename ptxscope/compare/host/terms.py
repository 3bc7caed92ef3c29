"""A value that host code computes, as an expression of its function's inputs.

Variables are inlined, so a term has no local names. Equal terms are one object.
"""

import functools
import itertools
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ptxscope.compare.host import effort
from ptxscope.support.words import cut

INFIX = ("+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "<", "<=", "==")
# `narrow` is C's arithmetic in 32 bits, and `div` and `rem` are its `/` and `%`.
CASTS = ("narrow", "int", "short", "wide", "float", "truth")
SIZES = ("shape", "numel", "stride")
_LAYOUT_FREE = ("shape", "numel", "dtype", "device", "ndim")  # `contiguous` leaves these alone
_UNSHOWN = ("loop", "each", "all", "either", "lambda", "template")  # source has no such words
_LONGEST_SHOWN, _DEEPEST_SHOWN = 70, 6
_numbers = itertools.count()


@functools.lru_cache(1 << 14, typed=True)
def _salt(op: str, value: Any) -> int:
    """A hash that is the same in every run."""
    return zlib.crc32(f"{op} {value!r}".encode())


class Term:
    __slots__ = ("__weakref__", "args", "is_wide", "number", "op", "salt", "value")

    def __init__(self, op: str, args: tuple["Term", ...], value: Any) -> None:
        self.op, self.args, self.value = op, args, value
        self.number = next(_numbers)  # above those of its arguments
        self.salt = _salt(op, value)
        self.is_wide: bool = op in ("wide", "sizeof") or (op == "attr" and value in SIZES)
        if op in (*INFIX[:-3], "div", "rem", "if", "min", "max", "index"):
            self.is_wide = any(each.is_wide for each in args[op == "if" :])


_made = weakref.WeakValueDictionary[object, Term]()


def make(op: str, *args: Term, value: Any = None) -> Term:
    effort.spend(2)
    key = op, args, value, type(value)
    if (term := _made.get(key)) is None:
        term = _made[key] = Term(op, args, value)
    return term


def constant(value: Any) -> Term:
    return make("constant", value=value)


def named(name: str) -> Term:
    """A parameter, or a name that the project does not define."""
    return make("name", value=name)


NONE, ZERO, ONE = constant(None), constant(0), constant(1)


def truth(term: Term) -> Term:
    if term.op == "constant":
        return constant(int(bool(term.value)))
    return term if term.op in ("truth", "not", "<", "<=", "==") else make("truth", term)


def negated(term: Term) -> Term:
    term = truth(term)
    if term.op == "constant":
        return constant(1 - term.value)
    return term.args[0] if term.op == "not" else make("not", term)


def choice(test: Term, yes: Term, no: Term) -> Term:
    test = truth(test)
    if test.op == "constant" or yes is no:
        return no if test is ZERO else yes
    return make("if", test.args[0], no, yes) if test.op == "not" else make("if", test, yes, no)


def all_of(tests: Iterable[Term]) -> Term:
    found = ONE
    for each in reversed(list(tests)):
        found = truth(each) if found is ONE else choice(each, found, ZERO)
    return found


def equal(left: Term, right: Term) -> Term:
    if left.op == right.op == "constant":
        return constant(int(left.value == right.value))
    return make("==", left, right)


def have_one_form(a: Term, b: Term) -> bool:
    """Whether they can differ only in their arguments."""
    return (a.op, a.value, len(a.args)) == (b.op, b.value, len(b.args))


def bare(term: Term) -> Term:
    """Without its casts."""
    while term.op in CASTS:
        term = term.args[0]
    return term


def fields_of(term: Term) -> dict[str, Term]:
    """The members that were assigned to it."""
    return dict(zip(term.value, term.args[1:], strict=True)) if term.op == "record" else {}


def with_field(term: Term, name: str, value: Term) -> Term:
    if term.op == "tuple" and name in ("x", "y", "z"):
        parts = zip("xyz", term.args, strict=False)
        return make("tuple", *(value if axis == name else each for axis, each in parts))
    fields = dict(sorted((fields_of(term) | {name: value}).items()))
    if list(fields) == ["x", "y", "z"]:  # a `dim3`, set one member at a time
        return make("tuple", *fields.values())
    base = term.args[0] if term.op == "record" else term
    return make("record", base, *fields.values(), value=tuple(fields))


def attribute(term: Term, name: str) -> Term:
    if term.op == "record":
        return fields_of(term).get(name) or attribute(term.args[0], name)
    if term.op == "tuple" and name in ("x", "y", "z")[: len(term.args)]:
        return term.args["xyz".index(name)]
    if term.op == "if" and any(each.op in ("record", "tuple", "if") for each in term.args[1:]):
        return choice(term.args[0], *(attribute(each, name) for each in term.args[1:]))
    if (term.op == "contiguous" and name in _LAYOUT_FREE) or (
        term.op == "filled" and name in (*_LAYOUT_FREE, "stride")
    ):
        return attribute(term.args[0], name)
    return make("attr", term, value=name)


def element(term: Term, index: Term) -> Term:
    count = len(term.args)
    if term.op == "tuple" and type(index.value) is int and -count <= index.value < count:
        return term.args[index.value]
    if term.op == "if" and any(each.op in ("tuple", "if") for each in term.args[1:]):
        return choice(term.args[0], *(element(each, index) for each in term.args[1:]))
    if term.op == "record" and index.op == "constant" and index.value in term.value:
        return attribute(term, index.value)
    return make("index", term, index)


def subterms(*roots: Term) -> list[Term]:
    """Each comes after its own arguments."""
    found, queue = set(roots), list(roots)
    for each in queue:
        fresh = set(each.args) - found
        found |= fresh
        queue += fresh
    effort.spend(len(found))
    return sorted(found, key=lambda each: each.number)


def rewritten(root: Term, rule: Callable[[Term], Term]) -> Term:
    """Applies a rule to every subterm, the innermost first."""
    done: dict[Term, Term] = {}
    for each in subterms(root):
        args = [done[arg] for arg in each.args]
        if each.op == "if":
            term = choice(*args)
        elif each.op == "index":
            term = element(*args)
        elif each.op == "attr":
            term = attribute(args[0], each.value)
        else:
            term = make(each.op, *args, value=each.value)
        done[each] = rule(term)
    return done[root]


def replaced(root: Term, others: Mapping[Term, Term]) -> Term:
    return rewritten(root, lambda each: others.get(each, each))


def show(term: Term) -> str:
    return cut(_text(term, _DEEPEST_SHOWN), _LONGEST_SHOWN)


def _text(term: Term, depth: int, is_operand: bool = False) -> str:
    op = {"div": "/", "rem": "%"}.get(term.op, term.op)
    if op == "constant":
        return repr(term.value)
    if op in ("name", "buffer", "global"):
        return str(term.value)
    if op in (*CASTS, "record", "changed", "address"):
        return _text(term.args[0], depth, is_operand)
    if not depth or op in _UNSHOWN:
        return "..."
    has_operands = op in (*INFIX, "if", "not", "attr", "index", "contiguous")
    args = [_text(each, depth - 1, has_operands) for each in term.args]
    if op in ("+", "-") and bare(term.args[0]).op in ("+", "-"):
        args[0] = _text(term.args[0], depth - 1)
    if op in INFIX:
        text = f" {op} ".join(args) if args[1:] else op + args[0]
    elif op == "if":
        text = f"{args[1]} if {args[0]} else {args[2]}"
    elif op == "not":
        text = f"not {args[0]}"
    else:
        return _applied(term, args)
    return f"({text})" if is_operand else text


def _applied(term: Term, args: list[str]) -> str:
    match term.op:
        case "attr":
            return f"{args[0]}.{term.value}"
        case "index":
            return f"{args[0]}[{args[1]}]"
        case "contiguous":
            return f"{args[0]}.contiguous()"
        case "keyword":
            return f"{term.value}={args[0]}"
        case "call":
            return f"{args[0]}({', '.join(args[1:])})"
        case "decorated":
            return f"@{term.value} {args[0]}"
        case "filled":
            name = {ZERO: "zeros", ONE: "ones"}.get(term.args[1])
            return args[0].replace("empty", name, 1) if name else f"{args[0]}.fill_({args[1]})"
    return f"{'' if term.op == 'tuple' else term.op}({', '.join(args)})"
