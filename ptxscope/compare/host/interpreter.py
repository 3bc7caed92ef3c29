"""Runs a host function on unknown inputs, and lists what it asks of the device."""

import ast
from collections.abc import Sequence
from typing import Any, Protocol

from ptxscope.compare.host import effort, library, terms
from ptxscope.compare.host.definitions import Definition
from ptxscope.compare.host.paths import Effect, Frame, Paths, Variables
from ptxscope.compare.host.project import Project
from ptxscope.compare.host.terms import NONE, ZERO, Term, constant, make, named

RESULT, DEVICE = "its result", "the device"
GUARDED = named("a guard's device")
_MOST_DEPTH = 8  # of inlined calls
_MOST_STEPS = 60_000  # after which no more calls are inlined
_LONGEST_CONSTANT = 20_000  # characters; a longer one is a table, and is compared as text
_SIGNS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|",
    ast.BitXor: "^", ast.MatMult: "@",
}  # fmt: skip


class Policy(Protocol):
    """What both sides must treat alike."""

    def is_opaque(self, callee: Definition) -> bool:
        """Whether it reaches the device, and is compared on its own."""

    def launches(self, caller: Definition, callee: str) -> bool:
        """Whether the command was seen to launch a kernel through this call."""

    def is_touched(self, callee: Definition) -> bool:
        """Whether it is edited on either side, or uses something that is."""

    def is_kernel(self, name: str) -> bool: ...

    def parameters(self, function: Definition) -> dict[str, str]:
        """Maps its parameters to names that are the same on both sides."""

    def is_shared(self, function: Definition, variable: str) -> bool:
        """Whether both sides of a function have a variable of this name."""


class Interpreter(Paths):
    def __init__(self, project: Project, policy: Policy, root: Definition) -> None:
        super().__init__(root)
        self.project, self.policy = project, policy
        self._open: list[object] = [root]
        self._closures: dict[Term, tuple[Any, Frame]] = {}
        self._renamed: dict[str, str] = {}
        self._lines: range | None = None  # of the statement, or of the one that holds its lambda
        self._uncalled: dict[Any, Frame] = {}  # inner functions that make requests
        self._device: Term | None = None  # if the code has chosen one
        self._sources: dict[object, int] = {}

    def run(self, given: Variables) -> list[Effect]:
        """Also gives the function's results: its value, and what it stores outside itself."""
        frame, root = self.frame, self.frame.definition
        frame.variables, frame.locals = dict(given), set(given)
        value = self._body(self.project.tree(root).body)
        while self._uncalled:  # whoever is handed one may call it
            node, scope = self._uncalled.popitem()
            self.inline(node, scope)
        results = {} if root.name == "main" else {RESULT: value}
        for name, term in frame.variables.items():
            if name in given:
                members = (m for e in terms.subterms(term) for m in terms.fields_of(e))
                is_record = any(
                    e.op == "record" and e.args[0] is given[name] for e in terms.subterms(term)
                )
                results |= {m: terms.attribute(term, m) for m in members if is_record}
                if term.op == "changed":
                    results[f"what it leaves in `{terms.show(given[name])}`"] = term
            elif not root.is_python and root.owner and name not in frame.locals:
                results[name] = term
        lines = range(root.lines.start, root.lines.stop)
        own = Effect("result", root.name, results, (), self._premises, root.path, lines)
        return [*self.effects, own]

    def emit(
        self, kind: str, name: str, slots: Variables, node: Any, callees: Sequence[Definition] = ()
    ) -> None:
        if self._tests is not None:
            own = self.frame.definition
            lines = self._lines or _lines_of(node) or own.lines
            slots = slots | {DEVICE: self._device} if self._device else slots
            effect = Effect(
                kind, name, slots, self._tests, self._premises, own.path, lines, callees
            )
            self.effects.append(effect)

    def identity(self, variable: str) -> str:
        """A name for a variable that is the same on both sides, even if it was renamed."""
        if self.policy.is_shared(self.frame.definition, variable):
            return variable
        return self._renamed.setdefault(variable, f"variable {len(self._renamed) + 1}")

    # Variables

    def _bind(self, target: Any, value: Term) -> None:
        while isinstance(target, ast.Module) and target.body:
            target = target.body[-1]
        if isinstance(target, ast.Name):
            if value.op == "buffer" and value.value is None:
                value = make("buffer", *value.args, value=self.identity(target.id))
            self.frame.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for place, each in enumerate(target.elts):
                # Saved tensors go by name, since `forward` and `backward` may reorder them.
                is_saved = value.op == "attr" and value.value == "saved_tensors"
                key = self.identity(each.id) if is_saved and isinstance(each, ast.Name) else place
                self._bind(each, terms.element(value, constant(key)))
        elif isinstance(target, ast.Starred):
            self._bind(target.value, make("starred", value))
        elif isinstance(target, ast.Attribute):
            self._bind(target.value, terms.with_field(self(target.value), target.attr, value))
        elif isinstance(target, ast.Subscript):
            whole, index = self(target.value), self(target.slice)
            if isinstance(index.value, str) and index.op == "constant":
                self._bind(target.value, terms.with_field(whole, index.value, value))
            else:
                self._bind(target.value, library.changed(whole, index, value))

    def change(self, node: Any, by: Term) -> None:
        """Notes that a call has changed the variable which an argument is, or points into."""
        variables = self.frame.variables
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        if name := next((each for each in names if each in variables), None):
            variables[name] = library.changed(variables[name], by)

    def _assign(self, node: Any) -> Term:
        value = self(node.value)
        for each in node.targets:
            self._bind(each, value)
        return value

    def _annassign(self, node: Any) -> Term:
        self.frame.locals.add(getattr(node.target, "id", ""))
        self._bind(node.target, value := self(node.value))
        return value

    _namedexpr = _annassign

    def _augassign(self, node: Any) -> Term:
        self._bind(node.target, make(_SIGNS[type(node.op)], self(node.target), self(node.value)))
        return NONE

    def _expr(self, node: Any) -> Term:
        outer = self._lines
        if not self.frame.definition.is_python:  # a macro's code is all on the line of its use
            self._lines = outer or _lines_of(node)
        value = self(node.value)
        self._lines, call = outer, node.value
        while isinstance(call, ast.Module) and call.body:
            call = call.body[-1]
        if (
            isinstance(call, ast.Call)
            and (changed := library.changed_by(call))
            and value.op == "call"
        ):
            self.change(changed, value)
        return NONE

    def _with(self, node: Any) -> Term:
        outer = self._device
        contexts = [self(each.context_expr) for each in node.items]
        for each, value in zip(node.items, contexts, strict=True):
            self._bind(each.optional_vars, value)
        if not any(map(library.is_guard, contexts)):
            return self._block(node.body)
        self._device = GUARDED
        self._block(node.body)
        self._device = outer
        return NONE

    _asyncwith = _with

    def _unread(self, node: Any) -> Term:
        own = self.frame.definition
        if own.kind != "function" or self.policy.is_touched(own):
            raise effort.NotComparable(node.reason)
        self.frame.returns += self._state(make("call", *self.frame.variables.values() or [NONE]))
        return self.end()

    def _name(self, node: Any) -> Term:
        if node.id in self.frame.variables:
            return self.frame.variables[node.id]
        own = self.frame.definition
        found = self.project.meant(node.id, own)
        plain = [each for each in found if each.name == node.id]
        return self.value_of(plain) or library.value_of(self.project.imported(node.id, own))

    def value_of(self, definitions: Sequence[Definition]) -> Term | None:
        """A constant's value; or a function's, if it is passed on and not called."""
        values = []
        for each in definitions:
            if each.kind == "kernel" or each in self._open or len(self._open) > _MOST_DEPTH:
                return None
            if each.kind == "function" and self.policy.is_opaque(each):
                return None
            if each.kind != "function" and len(each.text) > _LONGEST_CONSTANT:
                values.append(make("call", named(each.name), constant(each.tokens)))
                continue
            outer, self.frame = self.frame, Frame(each, {})
            self._open.append(each)
            count, tests, tree = len(self.effects), self._tests, self.project.tree(each)
            self._tests = ()
            value = self._closure(tree) if each.kind == "function" else self(tree)
            value = self.frame.variables.get(each.name, value)
            values.append(
                make("global", value, value=each.name) if each.kind == "variable" else value
            )
            del self.effects[count:], self._open[-1]
            self.frame, self._tests = outer, tests
        values = list(dict.fromkeys(values))
        return make("either", *values) if values[1:] else next(iter(values), None)

    def members(self, node: Any) -> list[Definition]:
        """What `self.name`, `Class.name` or `module.name` stands for in Python."""
        own, base = self.frame.definition, getattr(node.value, "id", "")
        if base in ("self", "cls") and own.owner:
            base = own.owner
        elif not (base and own.is_python) or base in self.frame.variables:
            return []
        if module := self.project.module(base, own):
            return self.project.in_module(module, node.attr)
        wanted = "forward" if node.attr == "apply" else node.attr
        return [
            each for each in self.project.meant(base, own) if each.owner and each.name == wanted
        ]

    # Expressions

    def _constant(self, node: Any) -> Term:
        value = node.value
        return (
            self._source(node)
            if library.is_source(value)
            else constant(int(value) if isinstance(value, bool) else value)
        )

    def _source(self, node: Any) -> Term:
        """A string of CUDA source is known by its number. Its text is reviewed as a template's."""
        return named(f"source text {self._sources.setdefault(node, len(self._sources) + 1)}")

    def _attribute(self, node: Any) -> Term:
        if found := self.value_of([each for each in self.members(node) if each.kind == "constant"]):
            return found
        return library.attribute(self(node.value), node.attr)

    def _subscript(self, node: Any) -> Term:
        return terms.element(self(node.value), self(node.slice))

    def _slice(self, node: Any) -> Term:
        return make("slice", self(node.lower), self(node.upper), self(node.step))

    def _tuple(self, node: Any) -> Term:
        return make("tuple", *map(self, node.elts))

    _list = _tuple

    def _dict(self, node: Any) -> Term:
        found = named("dict")
        for key, value in zip(map(self, node.keys), map(self, node.values), strict=True):
            is_word = key.op == "constant" and isinstance(key.value, str)
            found = (
                terms.with_field(found, key.value, value)
                if is_word
                else make("changed", found, key, value)
            )
        return found

    def _joinedstr(self, node: Any) -> Term:
        is_source = any(library.is_source(getattr(each, "value", None)) for each in node.values)
        return self._source(node) if is_source else make("text", *map(self, node.values))

    def _binop(self, node: Any) -> Term:
        return make(_SIGNS[type(node.op)], self(node.left), self(node.right))

    def _unaryop(self, node: Any) -> Term:
        value = self(node.operand)
        if isinstance(node.op, ast.Not | ast.UAdd):
            return terms.negated(value) if isinstance(node.op, ast.Not) else value
        if isinstance(node.op, ast.USub) and isinstance(value.value, int | float):
            return constant(-value.value)
        return make("-", constant(-isinstance(node.op, ast.Invert)), value)

    def _compare(self, node: Any) -> Term:
        values = [self(each) for each in (node.left, *node.comparators)]
        return terms.all_of(map(_comparison, node.ops, values, values[1:]))

    # Functions

    def _closure(self, node: Any) -> Term:
        """Its term is what it returns for unknown arguments."""
        count, tests, premises = len(self.effects), self._tests, self._premises
        given = {
            e.arg: named(f"argument {n} at depth {len(self._open)}")
            for n, e in enumerate(node.args.args)
        }
        scope = Frame(self.frame.definition, self.frame.variables | given)
        uncalled = dict(self._uncalled)
        value = self.inline(node, scope)
        if self.effects[count:]:
            uncalled[node] = Frame(self.frame.definition, self.frame.variables | given)
        self._uncalled = uncalled
        own = make(
            "lambda",
            value or named("..."),
            value=len(self._closures) if self.effects[count:] else None,
        )
        del self.effects[count:]
        self._tests, self._premises, self._closures[own] = tests, premises, (node, self.frame)
        return own

    def _functiondef(self, node: Any) -> Term:
        value = self._closure(node)
        if getattr(node, "name", ""):
            self.frame.variables[node.name] = value
        return value

    _lambda = _asyncfunctiondef = _functiondef

    def can_inline(self, node: Any) -> bool:
        has_room = len(self._open) <= _MOST_DEPTH and self._steps <= _MOST_STEPS
        return has_room and node not in self._open

    def inline(self, node: Any, frame: Frame) -> Term | None:
        if not self.can_inline(node):
            return None
        outer, self.frame, lines = self.frame, frame, self._lines
        self._lines = lines if frame.definition is outer.definition else None
        frame.locals |= {*frame.variables, *(each.arg for each in node.args.args)}
        self._open.append(node)
        self._uncalled.pop(node, None)
        device = self._device
        value = self._body(node.body if isinstance(node.body, list) else [ast.Return(node.body)])
        self._open.pop()
        self._device = device if self._device is GUARDED else self._device  # a guard ends here
        self.frame, self._lines = outer, lines
        return value


def _comparison(op: Any, left: Term, right: Term) -> Term:
    match op:
        case ast.Lt() | ast.LtE():
            return make("<" if isinstance(op, ast.Lt) else "<=", left, right)
        case ast.Gt() | ast.GtE():
            return make("<" if isinstance(op, ast.Gt) else "<=", right, left)
        case ast.In() | ast.NotIn() if right.op == "tuple":
            found = terms.negated(
                terms.all_of(terms.negated(terms.equal(left, e)) for e in right.args)
            )
        case ast.In() | ast.NotIn():
            found = terms.truth(make("contains", right, left))
        case _:
            is_foreign = library.is_other_platform(left) or library.is_other_platform(right)
            found = ZERO if is_foreign else terms.equal(left, right)
    return terms.negated(found) if isinstance(op, ast.NotIn | ast.NotEq | ast.IsNot) else found


def _lines_of(node: Any) -> range | None:
    return range(node.lineno, node.end_lineno + 1) if hasattr(node, "lineno") else None
