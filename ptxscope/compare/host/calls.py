"""What a call in host code does: it is arithmetic, or is inlined, or is a request to the device."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from ptxscope.compare.host import library, terms
from ptxscope.compare.host.definitions import Definition
from ptxscope.compare.host.interpreter import GUARDED, Interpreter
from ptxscope.compare.host.paths import Frame, Variables
from ptxscope.compare.host.terms import NONE, ONE, ZERO, Term, constant, make

GEOMETRY = ("the grid", "the block", "the shared memory", "the stream")
KERNEL, TEMPLATE, OBJECT = "the kernel", "the list of template arguments", "the object"
UNPARSED = "code that cannot be parsed"
_LONGEST_INLINED = 600  # characters, of a function that is not edited


class Caller(Interpreter):
    def _call(self, node: Any) -> Term:
        function, templates = _without_template(node.func)
        name = getattr(function, "id", None) or getattr(function, "attr", "")
        if name == "$launch":
            return self._launch(node, node.args[0], node.args[1], node.args[2:])
        if isinstance(function, ast.Subscript) and self._kernels_in(self(function.value)):
            return self._launch(node, function.value, function.slice, node.args)
        args, keywords = self._arguments(node.args, node.keywords)
        if name == "$unparsed" and re.search(r"<<<|\bcu(da)?[A-Z]|=", args[0].value):
            self.emit("cuda", UNPARSED, {"its text": args[0]}, node)
        if name == "$guard":
            self._device = GUARDED
        elif library.sets_device(name) and args and (self._device or args[0] is not ZERO):
            self._device = args[0]
        if name.startswith("$"):
            return library.special(name[1:], args)
        is_method = isinstance(function, ast.Attribute)
        if not is_method and name in self.frame.variables:
            found = self.call_closure(self.frame.variables[name], args, keywords)
            return found or self._unknown(node, function, name, args, keywords)
        if callees := self._callees(function, name, len(args)):
            return self._known(node, function, callees, [*map(self, templates)], args, keywords)
        return self._unknown(node, function, name, args, keywords)

    def _arguments(
        self, args: Sequence[Any], keywords: Sequence[Any]
    ) -> tuple[list[Term], Variables]:
        listed: list[Term] = []
        for each in args:
            value = self(each.value if isinstance(each, ast.Starred) else each)
            is_spread = isinstance(each, ast.Starred)
            listed += (
                (value.args if value.op == "tuple" else [make("*", value)])
                if is_spread
                else [value]
            )
        by_name: Variables = {}
        for each in keywords:
            value = self(each.value)
            by_name |= {each.arg: value} if each.arg else terms.fields_of(value) or {"**": value}
        return listed, by_name

    def _callees(self, function: Any, name: str, count: int) -> list[Definition]:
        own = self.frame.definition
        if own.is_python and isinstance(function, ast.Attribute):
            found = self.members(function)
        else:
            found = (
                [each for each in self.project.meant(name, own) if each.name == name]
                if name
                else []
            )
            found = [
                each for each in found if each.owner or not isinstance(function, ast.Attribute)
            ]
        found = [
            each
            for each in found
            if each.kind == "function" or (own.is_python and each.kind == "kernel")
        ]
        if found[1:]:  # overloads
            shapes = {each: self.project.tree(each).args for each in found}
            found = [
                e
                for e, a in shapes.items()
                if len(a.args) - len(a.defaults) <= count <= len(a.args)
            ]
        return found

    def _known(
        self,
        node: Any,
        function: Any,
        callees: list[Definition],
        templates: list[Term],
        args: list[Term],
        keywords: Variables,
    ) -> Term:
        callee, tree = callees[0], self.project.tree(callees[0])
        is_method, nodes = isinstance(function, ast.Attribute), list(node.args)
        first = [each.arg for each in tree.args.args[:1]]
        if (
            callee.is_python
            and is_method
            and first in (["self"], ["cls"], ["ctx"])
            and (first != ["ctx"] or function.attr == "apply")
        ):
            args, nodes = [self(function.value), *args], [function.value, *nodes]
        given = self.bound(callee, tree, args, keywords)
        given |= zip((each.arg for each in tree.args.kwonlyargs), templates, strict=False)
        owner = [self(function.value)] if is_method and not callee.is_python else []
        label = terms.named(callee.name)
        opaque = [each for each in callees if self.policy.is_opaque(each)]
        # An edited one is inlined, since work may have moved between it and its caller.
        if opaque and not (self.policy.is_touched(callee) and self.can_inline(tree) and not owner):
            names = self.policy.parameters(callee)
            slots = {f"`{names.get(name, name)}`": term for name, term in given.items()}
            self.emit(
                "call",
                callee.name,
                slots | dict(zip([OBJECT], owner, strict=False)),
                node,
                opaque,
            )
            return make("call", label, value=sum(e.name == callee.name for e in self.effects))
        by_name = dict(zip((each.arg for each in tree.args.args), nodes, strict=False))
        if len(callee.text) > _LONGEST_INLINED and not any(map(self.policy.is_touched, callees)):
            value = make("call", label, *owner, *args, *keywords.values())
            for name, each in by_name.items():
                self.overwrite(each, make("call", value, terms.named(name)))
                if re.search(rf"\b{name}(?:\[[^;]*\]|(?:\.|->)\w+)\s*[-+*]?=[^=]", callee.text):
                    self.change(each, value)
            return value
        values = [self.call_function(each, given, by_name) for each in callees]
        if values[1:] or owner or not values[0]:
            return make("call", label, *owner, *args, *keywords.values(), *filter(None, values))
        return values[0]

    def _unknown(
        self, node: Any, function: Any, name: str, args: list[Term], keywords: Variables
    ) -> Term:
        callee, own = self(function), self.frame.definition
        if library.is_exit(name):
            return self.end()
        if library.is_check(name) and args:
            return self.assume(args[0])
        if known := library.applied(callee, args, keywords):
            return known
        is_request = library.is_request(name, callee)
        if is_request or self.policy.launches(own, name):
            slots = {f"argument {n}": term for n, term in enumerate(args, 1)}
            slots |= {f"`{key}`": term for key, term in keywords.items()}
            slots |= {OBJECT: callee} if own.is_python else {}
            if not own.is_python:  # an output argument has no value yet
                slots = {k: v for k, v in slots.items() if not library.is_output(name, k)}
            self.emit("cuda" if is_request else "call", name, slots, node)
        for each in args:  # as `AT_DISPATCH_ALL_TYPES` does
            self.call_closure(each, [], {})
        value = library.called(callee, args, keywords)
        inputs = [each for each in args if each.op != "address"]
        for index, each in enumerate(node.args):
            if library.is_output(name, f"argument {index + 1}"):
                self.overwrite(each, make("buffer"))
            elif not is_request:
                self.overwrite(each, make("call", callee, constant(index), *inputs))
        return ZERO if library.is_status(name) and not own.is_python else value

    def _kernels_in(self, term: Term) -> list[str]:
        names = (
            each.value.rpartition(".")[2]
            for each in terms.subterms(term)
            if each.op in ("name", "attr")
        )
        return sorted({each for each in names if self.policy.is_kernel(each)})

    def _launch(self, node: Any, kernel: Any, geometry: Any, given: Sequence[Any]) -> Term:
        function, templates = _without_template(kernel)
        chosen, shape = self(function), self(geometry)
        names = self._kernels_in(chosen) or [terms.show(chosen)]
        args, keywords = self._arguments(given, node.keywords)
        found = [
            e for e in self.project.meant(names[0], self.frame.definition) if e.kind == "kernel"
        ]
        found = [e for e in found if len(self.project.tree(e).args.args) >= len(args)]
        if found:
            values = self.bound(found[0], self.project.tree(found[0]), args, keywords)
            shared = self.policy.parameters(found[0])
            templated = {e.arg for e in self.project.tree(found[0]).args.kwonlyargs}
            slots = {f"`{shared.get(k, k)}`": v for k, v in values.items() if k not in templated}
        else:
            values = {f"argument {n}": term for n, term in enumerate(args, 1)} | keywords
            slots = {key if " " in key else f"`{key}`": term for key, term in values.items()}
        slots = {key: term for key, term in slots.items() if key.strip("`") not in library.TUNING}
        is_triton = self.frame.definition.is_python and not any("cuda.jit" in e.text for e in found)
        if is_triton:
            meta = terms.named("meta")
            for key, term in values.items():
                meta = terms.with_field(meta, key, term)
            slots |= self._heuristics(found[0], meta) if found else {}
            slots[GEOMETRY[0]] = library.dim3(self.call_closure(shape, [meta], {}) or shape)
        else:
            parts = [
                *(terms.element(shape, constant(n)) for n in range(2)),
                *shape.args[2:4],
                ZERO,
                ZERO,
            ]
            slots |= zip(GEOMETRY, [*map(library.dim3, parts[:2]), *parts[2:]], strict=False)
        # A kernel that is named outright pairs by that name, wherever it is imported from.
        is_named = chosen.op == "name" or getattr(function, "id", None) == chosen.value == names[0]
        slots[KERNEL] = ONE if is_named else chosen
        if templates:
            slots[TEMPLATE] = make("tuple", *map(self, templates))
        self.emit("launch", names[0], slots, node)
        return NONE

    def _heuristics(self, kernel: Definition, meta: Term) -> Variables:
        """The arguments that `triton.heuristics` computes from the others."""
        outer, self.frame = self.frame, Frame(kernel, {})
        given = (
            e for call in kernel.heuristics for e in (*call.args, *(k.value for k in call.keywords))
        )
        rules = {name: rule for each in given for name, rule in terms.fields_of(self(each)).items()}
        self.frame = outer
        return {f"`{k}`": self.call_closure(v, [meta], {}) or v for k, v in rules.items()}

    def overwrite(self, node: Any, value: Term) -> None:
        """Assigns to what an argument such as `&x` points to."""
        while isinstance(node, ast.Module) and node.body:
            node = node.body[-1]
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "$address":
            self._bind(node.args[0], value)

    def bound(
        self, callee: Definition, node: Any, args: Sequence[Term], keywords: Variables
    ) -> Variables:
        """Each parameter's value in a call. What fits no parameter goes by its place."""
        names = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        places = (names[n] if n < len(names) else f"argument {n + 1}" for n in range(len(args)))
        return self.defaults(callee, node) | dict(zip(places, args, strict=True)) | keywords

    def defaults(self, callee: Definition, node: Any) -> Variables:
        given = node.args
        pairs = [*zip(given.args[::-1], given.defaults[::-1], strict=False)]
        pairs += zip(given.kwonlyargs, given.kw_defaults, strict=True)
        outer, self.frame = self.frame, Frame(callee, {})
        found = {name.arg: self(value) for name, value in pairs if value}
        self.frame = outer
        return found

    def call_closure(self, closure: Term, args: Sequence[Term], keywords: Variables) -> Term | None:
        if closure not in self._closures:
            return None
        node, home = self._closures[closure]
        given = self.bound(home.definition, node, args, keywords)
        return self.inline(node, Frame(home.definition, home.variables | given))

    def call_function(
        self, callee: Definition, given: Variables, nodes: dict[str, Any]
    ) -> Term | None:
        """Inlines a call, and hands back what it has stored through its arguments."""
        frame = Frame(callee, dict(given))
        value = self.inline(tree := self.project.tree(callee), frame)
        references = [e.arg for e in tree.args.args if e.annotation and not callee.is_python]
        for name, term in frame.variables.items():
            is_stored = name in references or any(
                e.op in ("changed", "record") for e in (term, *term.args[1:] * (term.op == "if"))
            )
            if name in nodes and is_stored and term is not given[name]:
                self._bind(nodes[name], term)
                self.overwrite(nodes[name], term)
            elif not callee.is_python and name not in frame.locals:
                self.frame.variables[name] = term
        return value


def _without_template(function: Any) -> tuple[Any, list[Any]]:
    if isinstance(function, ast.Call) and getattr(function.func, "id", "") == "$template":
        return function.args[0], function.args[1:]
    return function, []
