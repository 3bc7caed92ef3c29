"""Follows every path through a host function, and joins their variables where they meet.

Both ways of each branch are taken. A path that ends in an error only limits the inputs.
"""

import abc
import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptxscope.compare.host import effort, library, terms
from ptxscope.compare.host.definitions import Definition
from ptxscope.compare.host.terms import NONE, ZERO, Term, choice, constant, make, named

Variables = dict[str, Term]
Tests = tuple[Term, ...]


class Effect(NamedTuple):
    """A launch; a call of CUDA, or of a function that reaches it; or what a function leaves."""

    kind: str  # launch, cuda, call or result
    name: str
    slots: dict[str, Term]
    tests: Tests  # under which it happens
    premises: Tests  # without which the function fails before it
    path: str
    lines: range
    callees: Sequence[Definition] = ()


class _State(NamedTuple):
    variables: Variables
    tests: Tests
    value: Term = NONE


@dataclass
class Frame:
    definition: Definition
    variables: Variables
    locals: set[str] = field(default_factory=set)
    returns: list[_State] = field(default_factory=list)
    jumps: list[_State] = field(default_factory=list)


class Paths(abc.ABC):
    """A node of the syntax tree goes to the method that has its type's name."""

    def __init__(self, root: Definition) -> None:
        self.effects: list[Effect] = []
        self.frame = Frame(root, {})
        self._tests: Tests | None = ()  # None once the path has ended
        self._premises: Tests = ()
        self._steps = self._loops = 0

    @abc.abstractmethod
    def _bind(self, target: Any, value: Term) -> None: ...

    def __call__(self, node: Any) -> Term:
        self._steps += 1
        effort.spend(2)
        if node is None:
            return NONE
        if handler := getattr(self, f"_{type(node).__name__.lower()}", None):
            return handler(node)
        parts = (e for e in ast.iter_child_nodes(node) if not isinstance(e, ast.expr_context))
        return make(type(node).__name__.lower(), *map(self, parts))

    def _block(self, body: Iterable[Any]) -> Term:
        value, before = NONE, self._tests
        for each in body:
            if self._tests is None and before is not None and hasattr(each, "label"):
                self._tests = (*before, terms.truth(named(f"goto {each.label}")))
            if self._tests is not None:
                value = self(each)
        return value

    def _module(self, node: Any) -> Term:
        return self._block(node.body)

    def _body(self, body: Iterable[Any]) -> Term:
        before = self._tests or ()
        self._block(body)
        value = self._join(before, [*self.frame.returns, *self._state()])
        self._tests = before
        return value

    def _state(self, value: Term = NONE) -> list[_State]:
        return [] if self._tests is None else [_State(self.frame.variables, self._tests, value)]

    def _join(self, before: Tests, states: Sequence[_State]) -> Term:
        """Continues from several paths. Each is taken if its tests hold, and no earlier one's."""
        if not states:
            self._tests = None
            return NONE
        variables, value = dict(states[-1].variables), states[-1].value
        for each in reversed(states[:-1]):
            test = terms.all_of(each.tests[len(before) :])
            value = choice(test, each.value, value)
            effort.spend(len(variables) // 4)
            for name in each.variables.keys() | variables.keys():
                is_local = name in self.frame.locals or self.frame.definition.is_python
                mine, other = each.variables.get(name), variables.get(name)
                if mine is other:
                    continue
                absent = (mine or other) if is_local else named(name)
                assert absent
                variables[name] = choice(test, mine or absent, other or absent)
        self.frame.variables, self._tests = variables, before
        return value

    def _branch(self, test: Term, yes: Callable[[], Term], no: Callable[[], Term]) -> Term:
        frame, test = self.frame, terms.truth(test)
        if test.op == "constant" or self._tests is None:
            return yes() if test.value else no()
        before, start, premises = self._tests, frame.variables, self._premises
        first = len(self.effects)
        states: list[_State] = []
        has_left, kept = False, []
        for own, way in ((test, yes), (terms.negated(test), no)):
            count, exits = len(self.effects), len(frame.returns) + len(frame.jumps)
            frame.variables, self._tests, self._premises = dict(start), (*before, own), premises
            state = self._state(way())
            leaves = len(frame.returns) + len(frame.jumps) > exits
            if not (state or leaves):  # this way ends in an error
                del self.effects[count:]
                premises = (*premises, terms.negated(own))
            elif state:
                kept.append(self._premises)
            has_left, states = has_left or leaves, states + state
        self._premises = tuple(dict.fromkeys((*premises, *(kept[0] if len(kept) == 1 else ()))))
        value = self._join(before, states)
        if has_left and len(states) == 1:
            self._tests = states[0].tests
        elif has_left and states:
            self._tests = (
                *before,
                choice(test, *(terms.all_of(e.tests[len(before) + 1 :]) for e in states)),
            )
        elif len(states) == 1:  # what the other way needed is now a premise
            own = states[0].tests[len(before)]
            self.effects[first:] = [
                e._replace(tests=tuple(t for t in e.tests if t is not own))
                for e in self.effects[first:]
            ]
        return value

    def _if(self, node: Any) -> Term:
        return self._branch(
            self(node.test), lambda: self._block(node.body), lambda: self._block(node.orelse)
        )

    def _match(self, node: Any) -> Term:
        chain: list[Any] = []
        for each in reversed(node.cases):
            value = getattr(each.pattern, "value", None)
            value = value if isinstance(value, ast.expr) else ast.Name(ast.unparse(each.pattern))
            tests = [ast.Compare(node.subject, [ast.Eq()], [value]), *filter(None, [each.guard])]
            is_default = ast.unparse(each.pattern) == "_" and not each.guard
            chain = (
                each.body
                if is_default
                else [ast.If(ast.BoolOp(ast.And(), tests), each.body, chain)]
            )
        return self._block(chain)

    def _ifexp(self, node: Any) -> Term:
        return self._branch(self(node.test), lambda: self(node.body), lambda: self(node.orelse))

    def _boolop(self, node: Any) -> Term:
        *others, value = map(self, node.values)
        for each in reversed(others):
            value = choice(
                each, *((value, each) if isinstance(node.op, ast.And) else (each, value))
            )
        return value

    def _until_jumps(self, body: Iterable[Any]) -> None:
        frame, before = self.frame, self._tests or ()
        outer, frame.jumps, returns = frame.jumps, [], len(frame.returns)
        self._block(body)
        states, frame.jumps = [*frame.jumps, *self._state()], outer
        self._join(before, states)
        if states:
            left = (terms.all_of(each.tests[len(before) :]) for each in frame.returns[returns:])
            self._tests = (*before, *map(terms.negated, left))

    def _try(self, node: Any) -> Term:
        if self.frame.definition.is_python:
            body = [*node.body, *node.orelse]
            for each in node.handlers:
                body = [ast.If(ast.Name("an exception"), each.body, body)]
            return self._block([*body, *node.finalbody])
        self._until_jumps(node.body)
        return NONE

    def _loop(self, node: Any, enter: Callable[[], Term], step: Sequence[Any] = ()) -> Term:
        """A variable that the loop changes is a function of its start, its update and the test."""
        frame, before, start = self.frame, self._tests or (), self.frame.variables

        def once(values: Variables, is_recorded: bool) -> tuple[Term, Variables]:
            count, returns = len(self.effects), len(frame.returns)
            frame.variables, self._tests = start | values, before
            test = terms.truth(enter())
            self._tests = (*before, test)
            self._until_jumps(node.body)
            self._block(step)
            if not is_recorded:
                del self.effects[count:], frame.returns[returns:]
            return test, frame.variables

        self._loops += 1
        assigned = [name for name in _assigned(node) if name in start]
        earlier = {n: make("loop", start[n], value=self._loops) for n in assigned}
        test, after = once(earlier, False)
        carried = {n: make("loop", earlier[n], after[n], test, value=self._loops) for n in assigned}
        test, after = once(carried, True)
        frame.variables, self._tests, self._loops = dict(start), before, self._loops - 1
        for name, term in after.items():
            if term is not start.get(name):
                frame.variables[name] = make("changed", start.get(name, term), term, test)
        return NONE

    def _while(self, node: Any) -> Term:
        return self._loop(node, lambda: self(node.test), node.orelse)

    def _for(self, node: Any) -> Term:
        items = self(node.iter)

        def enter() -> Term:
            self._bind(node.target, make("each", items, constant(self._loops)))
            return make("each", items)

        return self._loop(node, enter)

    _asyncfor = _for

    def _comprehension(self, node: Any) -> Term:
        outer, parts = self.frame.variables, []
        self.frame.variables = dict(outer)
        for depth, each in enumerate(node.generators):
            self._bind(each.target, item := make("each", self(each.iter), constant(depth)))
            parts += [item, *map(self, each.ifs)]
        parts += map(self, [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        self.frame.variables = outer
        return make("all", *parts)

    _listcomp = _setcomp = _dictcomp = _generatorexp = _comprehension

    def _return(self, node: Any) -> Term:
        value, own = self(node.value), self.frame.definition
        if own.is_python or not library.is_failure(value, own.name):
            self.frame.returns += self._state(value)
        return self.end()

    def _break(self, _: Any) -> Term:
        self.frame.jumps += self._state()
        return self.end()

    _continue = _break

    def end(self, _: Any = None) -> Term:
        self._tests = None
        return NONE

    _raise = end

    def assume(self, test: Term) -> Term:
        self._premises = (*self._premises, terms.truth(test))
        return NONE

    def _assert(self, node: Any) -> Term:
        test = self(node.test)
        return self.end() if terms.truth(test) is ZERO else self.assume(test)


def _assigned(node: Any) -> list[str]:
    found = []
    for each in ast.walk(node):
        for target in (
            *getattr(each, "targets", ()),
            *filter(None, [getattr(each, "target", None)]),
        ):
            stored = getattr(target, "elts", [target])
            found += [one.id for one in stored if isinstance(one, ast.Name)]
    return list(dict.fromkeys(found))
