"""Where two versions of a host function ask different things of the device, for some input."""

import ast
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from ptxscope.compare.host import effort, library, points, terms
from ptxscope.compare.host.calls import GEOMETRY, Caller
from ptxscope.compare.host.definitions import Definition
from ptxscope.compare.host.interpreter import DEVICE, GUARDED, RESULT
from ptxscope.compare.host.paths import Effect
from ptxscope.compare.host.points import Point
from ptxscope.compare.host.project import Project
from ptxscope.compare.host.sides import CUDA, Sides, Unseen
from ptxscope.compare.host.terms import NONE, ONE, ZERO, Term, make, named

CONDITION, ORDER = "the condition", "the order"
_MOST_WITNESSES, _MOST_PAIRS = 200, 36
_MOST_CANDIDATES = 40  # values tried for an input that only the new side has
_MOST_STEPS = 100_000  # for two expressions
# These leave a function's arguments and results as they are.
_INERT = ("staticmethod", "classmethod", "no_grad", "cache", "lru_cache", "wraps", "disable")


class Difference(NamedTuple):
    """A request that only one side makes, or one slot of a request that both make."""

    functions: tuple[Definition, Definition]
    old: Effect | None
    new: Effect | None
    slot: str = ""
    values: tuple[Term, Term] = (NONE, NONE)
    point: Point | None = None
    siblings: tuple[Sequence[Effect], Sequence[Effect]] = ((), ())  # all of each side's requests

    @property
    def effect(self) -> Effect:
        effect = self.new or self.old
        assert effect
        return effect


class _Policy(NamedTuple):
    sides: Sides
    side: Project

    def is_opaque(self, callee: Definition) -> bool:
        return self.sides.is_opaque(self.side, callee)

    def launches(self, caller: Definition, callee: str) -> bool:
        return self.sides.launches(self.side, caller, callee)

    def is_touched(self, callee: Definition) -> bool:
        other, touched = self.sides.partner(self.side, callee), self.sides.touched
        return callee in touched(self.side) or other in touched(self.side.other)

    def is_kernel(self, name: str) -> bool:
        return self.sides.is_kernel(name)

    def parameters(self, function: Definition) -> dict[str, str]:
        other = self.sides.partner(self.side, function)
        return self.sides.shared_parameters(self.side, function, other)

    def is_shared(self, function: Definition, variable: str) -> bool:
        other = self.sides.partner(self.side, function)
        return not other or variable in other.words


def between(sides: Sides, old: Definition, new: Definition) -> Iterator[Difference]:
    names = (
        sides.shared_parameters(sides.old, old, new),
        sides.shared_parameters(sides.new, new, old),
    )
    wrappers = [each for each in _decorators(old) if _label(each) not in _INERT]
    effects, defaults = [], []
    for side, own, mine, theirs in ((sides.old, old, *names), (sides.new, new, *names[::-1])):
        caller = Caller(side, _Policy(sides, side), own)
        defaults.append({mine[k]: v for k, v in caller.defaults(own, side.tree(own)).items()})
        # A parameter that only one side has takes its default, as earlier callers leave it.
        given = {
            k: named(v) if v in theirs.values() else defaults[-1].get(v, named(v))
            for k, v in mine.items()
        }
        for each in _decorators(own):
            if _label(each) in map(_label, wrappers):
                wrapper = library.decorator(caller(each))
                given = {
                    k: v
                    if k in ("self", "ctx")
                    else make("decorated", v, wrapper, value=_label(each))
                    for k, v in given.items()
                }
        effects.append(caller.run(given))
    for requests, values in zip(effects, defaults, strict=True):
        requests[-1].slots.update({f"the default of `{k}`": v for k, v in values.items()})
    fresh = {named(each) for each in names[1].values() if each not in names[0].values()}
    blank = Difference((old, new), None, None, siblings=(effects[0], effects[1]))

    def is_fresh(term: Term) -> bool:
        """Whether only the new side has this input: a parameter, or a member that it assigns."""
        is_member = term.op == "attr" and term.args[0].value in ("self", "ctx")
        return term in fresh or (is_member and term.value not in sides.old.texts[old.path])

    pairs = _paired(*effects)
    if sides.reached(sides.new, new) == {CUDA}:  # it launches nothing, so its result is no kernel's
        pairs = [(a, b) for a, b in pairs if not (a and a.kind == "result")]
    for before, after in pairs:
        found = blank._replace(old=before, new=after)
        if before and after:
            yield from _of_pair(found, before, after, is_fresh, sides.seen.written)
        elif before or not (
            library.is_wait(found.effect.name) or _is_unreachable(found.effect, is_fresh)
        ):
            yield found
    yield from (blank._replace(old=a, new=b, slot=ORDER) for a, b in _reordered(pairs, *effects))


def _decorators(function: Definition) -> list[ast.expr]:
    return getattr(function.node, "decorator_list", [])


def _label(decorator: ast.expr) -> str:
    return ast.unparse(decorator).partition("(")[0].rpartition(".")[2]


def _paired(old: list[Effect], new: list[Effect]) -> list[tuple[Effect | None, Effect | None]]:
    """Pairs each request with the most similar one of the same name that is still unpaired."""

    def same(a: Effect, b: Effect) -> bool:
        return a.slots == b.slots and a.tests == b.tests

    def same_path(a: Effect, b: Effect) -> bool:
        return a.tests == b.tests and _has_equal_slots(a, b)

    def same_tests(a: Effect, b: Effect) -> bool:
        return points.are_equal(terms.all_of(a.tests), terms.all_of(b.tests))

    rules: list[Callable[[Effect, Effect], bool]] = [
        same,
        same_path,
        _has_equal_slots,
        same_tests,
        lambda *_: True,
    ]
    left, right = dict(enumerate(old)), dict(enumerate(new))
    found: list[tuple[Effect | None, Effect | None]] = []
    counts = Counter(each.name for each in old) | Counter(each.name for each in new)
    for rule in rules:
        # Evaluating every pair of a long dispatch would take minutes, so those pair in order.
        if rule not in (same, rules[-1]) and len(left) * len(right) > _MOST_PAIRS:
            continue
        for index, a in list(left.items()):
            alike = (
                n
                for n, b in right.items()
                if a.kind == b.kind
                and (a.name == b.name or a.kind == "result")
                and (counts[a.name] == 1 or rule(a, b))
            )
            if (other := next(alike, None)) is not None:
                found.append((left.pop(index), right.pop(other)))
    return [*found, *((e, None) for e in left.values()), *((None, e) for e in right.values())]


def _has_equal_slots(old: Effect, new: Effect) -> bool:
    shared = old.slots.keys() & new.slots.keys()
    return all(points.are_equal(old.slots[each], new.slots[each]) for each in sorted(shared))


def _reordered(
    pairs: Sequence[tuple[Effect | None, Effect | None]], old: list[Effect], new: list[Effect]
) -> Iterator[tuple[Effect, Effect]]:
    """Yields each request that has passed another, unless either only allocates."""
    places = {id(each): n for side in (old, new) for n, each in enumerate(side)}
    kept = [(a, b) for a, b in pairs if a and b and not library.is_output(a.name, "argument 1")]
    kept.sort(key=lambda pair: places[id(pair[0])])
    passed = (
        (a, b, c)
        for (a, b), (_, c) in itertools.combinations(kept, 2)
        if places[id(b)] > places[id(c)]
    )
    effort.spend(len(kept) ** 2 // 16)
    for count, (a, b, later) in enumerate(passed):
        if count > _MOST_PAIRS or not points.are_equal(
            terms.all_of((*b.tests, *later.tests)), ZERO
        ):
            yield a, b
            return


def _of_pair(
    blank: Difference,
    old: Effect,
    new: Effect,
    is_fresh: Callable[[Term], bool],
    written: Collection[str],
) -> Iterator[Difference]:
    premises = (*old.premises, *old.tests, *new.tests)
    if DEVICE in old.slots and DEVICE not in new.slots:
        yield blank._replace(slot=DEVICE, values=(old.slots[DEVICE], NONE))
    for slot in (each for each in new.slots if each in old.slots):
        before, after = old.slots[slot], new.slots[slot]
        is_status = slot == RESULT and not points.inputs_of(before, after)
        is_mended = slot == GEOMETRY[3] and before is ZERO and library.is_current_stream(after)
        # Code may choose its device in any way. Only plain numbers of devices are compared.
        parts = terms.subterms(before, after) if slot == DEVICE else ()
        is_chosen = any(each is GUARDED or each.op == "call" for each in parts)
        if before is after or is_status or is_mended or is_chosen:
            continue
        if before.op == after.op == "tuple" and old.kind == "result":  # `backward` may gain a None
            count = min(len(before.args), len(after.args))
            before, after = (make("tuple", *each.args[:count]) for each in (before, after))
        # What a kernel writes to a copy is lost, unless the copy is returned.
        is_lost = slot.strip("`") in written and after not in terms.subterms(
            *blank.siblings[1][-1].slots.values()
        )
        after = after if is_lost else _without_precautions(before, after, [*old.slots.values()])
        point = next(points.differing(before, after, premises), None)
        if point and not _can_be(before, after, premises, is_fresh):
            yield blank._replace(slot=slot, values=(before, after), point=point)
    shared = set(old.tests) & set(new.tests)
    before, after = (terms.all_of(t for t in e.tests if t not in shared) for e in (old, new))
    after, premises = (
        _without_precautions(before, after, [*old.slots.values()]),
        (*old.premises, *(t for t in old.tests if t in shared)),
    )
    sizes = set(terms.subterms(*(term for slot, term in new.slots.items() if "`" not in slot)))
    for point in points.differing(before, after, premises):
        # Skipping a request where there is nothing to do changes no result.
        is_empty = any(v == 0 and (k in sizes or k.is_wide) for k, v in point.inputs.items())
        if point.new or not is_empty:
            if not _can_be(before, after, premises, is_fresh):
                yield blank._replace(slot=CONDITION, values=(before, after), point=point)
            break


def plainest(found: Difference) -> Point | None:
    """The smallest point that differs, preferring those where neither grid is empty."""
    if not (found.point and found.old and found.new) or found.slot == CONDITION:
        return found.point
    (old, new), premises = found.values, (*found.old.premises, *found.old.tests, *found.new.tests)

    def size(point: Point) -> tuple[bool, float]:
        has_zero = any(0 in each for each in (point.old, point.new) if isinstance(each, tuple))
        return has_zero, sum(filter(points.is_number, point.inputs.values()))

    return min(
        itertools.islice(points.differing(old, new, premises), _MOST_WITNESSES),
        key=size,
        default=found.point,
    )


def _without_precautions(old: Term, new: Term, others: Sequence[Term]) -> Term:
    """Undoes what cannot break a caller: `contiguous`, `reshape` for `view`, a first fill."""
    known = set(terms.subterms(old, *others))
    unfilled = known - {each.args[0] for each in known if each.op == "filled"}

    def rule(term: Term) -> Term:
        if term in known:
            return term
        if term.op == "filled" and term.args[0] in unfilled:
            return term.args[0]
        if term.op == "attr" and term.value == "reshape":
            return terms.attribute(term.args[0], "view")
        return term.args[0] if term.op == "contiguous" else term

    return terms.rewritten(new, rule)


def _can_be(
    old: Term, new: Term, premises: Sequence[Term], is_fresh: Callable[[Term], bool]
) -> bool:
    """Whether the terms are equal for some value of the inputs that only the new side has."""
    fresh = [each for each in terms.subterms(new) if is_fresh(each)]
    values = [ZERO, ONE, NONE, *terms.subterms(old)[::-1][:_MOST_CANDIDATES]] if fresh else []
    tried = (terms.replaced(new, dict.fromkeys(fresh, each)) for each in values)
    return any(points.are_equal(old, each, tuple(premises)) for each in tried)


def _is_unreachable(new: Effect, is_fresh: Callable[[Term], bool]) -> bool:
    """Whether earlier callers never come to a new request."""
    test = terms.all_of(new.tests)
    return points.are_equal(ZERO, test) or _can_be(ZERO, test, (), is_fresh)


def arms(old: Term, new: Term) -> int:
    """Counts the branches in which two terms differ."""
    if old.op == new.op == "if" and old.args[0] is new.args[0]:
        return sum(map(arms, old.args[1:], new.args[1:]))
    if old.op == new.op and old.op in (*terms.CASTS, "tuple") and len(old.args) == len(new.args):
        return max(map(arms, old.args, new.args), default=0)
    return int(not points.are_equal(old, new))


def innermost(old: Term, new: Term) -> tuple[Term, Term]:
    """The parts in which two terms differ, for a message. Arithmetic stays whole."""
    while terms.have_one_form(old, new):
        parts = [
            pair for pair in zip(old.args, new.args, strict=True) if not points.are_equal(*pair)
        ]
        is_arithmetic = old.op in (*terms.INFIX, "div", "rem", "attr", "index", "keyword")
        if not parts or is_arithmetic or (parts[1:] and old.op in ("tuple", "if")):
            break
        old, new = parts[0]
    return old, new


def are_same_python(old: str, new: str) -> bool:
    """Whether two expressions are the same function of their names."""
    projects = [Project({"_.py": f"def _():\n return ({each}\n)"}) for each in (old, new)]
    sides = Sides(projects[0], projects[1], [("_.py", "_.py")], (), Unseen())
    before, after = (each.definitions("_.py") for each in projects)
    try:
        with effort.limited(_MOST_STEPS):
            return old == new or not any(between(sides, before[0], after[0]))
    except (effort.NotComparable, RecursionError):
        return False


def newly_empty(found: Difference) -> Point | None:
    """A point where only the new grid has no block, as when its division now rounds down."""
    assert found.old and found.new
    premises = (*found.old.premises, *found.new.premises, *found.new.tests)
    seen = list(points.points(*found.values, premises))
    seen = [
        e
        for e in seen
        if isinstance(e.old, tuple) and isinstance(e.new, tuple) and all(e.inputs.values())
    ]
    if any(0 in each.old for each in seen):
        return None
    known = set(terms.subterms(found.values[0]))
    empty = (each for each in seen if 0 in each.new and known.issuperset(each.inputs))
    return min(
        empty, key=lambda each: sum(filter(points.is_number, each.inputs.values())), default=None
    )
