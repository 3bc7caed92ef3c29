"""Reads C++ and CUDA with tree-sitter, and translates host code to Python's syntax tree.

One interpreter then serves both languages. What Python lacks becomes a call of a name that starts
with `$`, and a statement may stand where an expression does.
"""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any

import tree_sitter
import tree_sitter_cuda
from tree_sitter import Node

_OPERATORS: dict[str, Any] = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "<<": ast.LShift, ">>": ast.RShift,
    "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor,
}  # fmt: skip
_COMPARISONS: dict[str, Any] = {
    "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "==": ast.Eq, "!=": ast.NotEq,
}  # fmt: skip
_CASTS = {
    "$wide": r"s?size_t|ptrdiff_t|u?int(64|ptr)_t|(unsigned )?long( long)?( int)?",
    "$int": r"int|unsigned( int)?|uint|u?int32_t",
    "$short": r"(unsigned )?short|u?int16_t",
    "$float": r"float|double",
    "$truth": r"bool",
}
_QUALIFIERS = re.compile(r"\b(?:const|constexpr|static|volatile|__restrict_*|std::)\s*|&")
_GUARD = re.compile(r"(?:CUDA|Device|Stream)Guard\b")
_NAMES = ("identifier", "field_identifier", "type_identifier", "operator_name", "destructor_name")
_SKIPPED = ("comment", "preproc_call", "preproc_def", "preproc_function_def", "preproc_include")


@functools.cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_cuda.language())


def parse(text: str) -> Node:
    return tree_sitter.Parser(_language()).parse(text.encode(errors="replace")).root_node


def text_of(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def descendants(node: Node, *kinds: str) -> Iterator[Node]:
    """The outermost nodes of these kinds."""
    queue = [node]
    while queue:
        if (each := queue.pop()).type in kinds:
            yield each
        else:
            queue += reversed(each.named_children)


def declared(node: Node | None) -> Node | None:
    """The name in a declarator, with its scope."""
    while node and node.type not in (*_NAMES, "qualified_identifier", "template_function"):
        is_wrapped = node.type in ("reference_declarator", "parenthesized_declarator")
        node = node.named_children[-1] if is_wrapped else node.child_by_field_name("declarator")
    return node


def last_name(node: Node | None) -> str:
    while node and (inner := node.child_by_field_name("name")):
        node = inner
    return text_of(node)


def _name(text: str) -> ast.Name:
    return ast.Name(text)


def _call(function: str, *args: Any) -> ast.Call:
    return ast.Call(_name(function), list(args), [])


def _block(parts: list[Any]) -> Any:
    """Its value is that of its last part."""
    return ast.Module(parts, [])


def _cast(kind: str, value: Any) -> Any:
    plain = " ".join(_QUALIFIERS.sub("", kind).split())
    if plain == "dim3":
        return _call("$dim3", value)
    casts = (name for name, pattern in _CASTS.items() if re.fullmatch(pattern, plain))
    return _call(name, value) if (name := next(casts, None)) else value


class Translator:
    """Translates one definition, whose text starts on line `first`."""

    def __init__(self, first: int) -> None:
        self._first = first
        self._types: dict[str, str] = {}  # of variables; or of their elements, after a `*`
        self._lengths: dict[str, Any] = {}  # of arrays

    def function(self, root: Node) -> ast.FunctionDef:
        """A template's parameters are keyword-only, and only a reference has an annotation."""
        for each in descendants(root, "parameter_declaration", "optional_parameter_declaration"):
            kind = text_of(each.child_by_field_name("type"))
            self._note(kind, each.child_by_field_name("declarator"))
        own = next(descendants(root, "function_definition"), root)
        header = next(descendants(own, "function_declarator"), None)
        lists = descendants(root, "template_parameter_list", own.type)
        templates = [p for e in lists if e.type != own.type for p in e.named_children]
        initial = [
            ast.Assign(
                [_name(text_of(each.named_children[0]))], self._initial(each.named_children[-1])
            )
            for group in own.named_children
            if group.type == "field_initializer_list"
            for each in group.named_children
        ]
        body = [*initial, self(own.child_by_field_name("body"))]
        return self._function(header, body, templates)

    def _function(self, header: Node | None, body: list[Any], templates: list[Node]) -> Any:
        listed = header and header.child_by_field_name("parameters")
        given = [e for e in listed.named_children if text_of(e) != "void"] if listed else []
        args, casts = [], []
        for index, each in enumerate([*given, *templates]):
            declarator = each.child_by_field_name("declarator")
            is_type = "type_parameter" in each.type
            own = next(descendants(each, "type_identifier"), None) if is_type else declarator
            name = text_of(declared(own)) or f"argument {index + 1}"
            is_reference = declarator and declarator.type == "reference_declarator"
            args.append(ast.arg(name, _name("&") if is_reference else None))
            kind = text_of(each.child_by_field_name("type"))
            if declarator and declarator.type == "identifier":
                casts.append(
                    ast.AnnAssign(_name(name), ast.Constant(None), _cast(kind, _name(name)), 1)
                )
        values = [each.child_by_field_name("default_value") for each in (*given, *templates)]
        defaults = [self(each) if each else None for each in values]
        count = len(given)
        ordinary = [each for each in defaults[:count] if each]
        parameters = ast.arguments(
            [], args[:count], None, args[count:], defaults[count:], None, ordinary
        )
        return ast.FunctionDef("", parameters, [*casts, *body], [], None)

    def __call__(self, node: Node | None) -> Any:
        if node is None or node.type in _SKIPPED:
            return ast.Pass()
        found = self._translated(node)
        if not hasattr(found, "lineno"):
            found.lineno = self._first + node.start_point[0]
            found.end_lineno = self._first + node.end_point[0]
        return found

    def _note(self, kind: str, declarator: Node | None) -> None:
        is_indirect = declarator and declarator.type in ("pointer_declarator", "array_declarator")
        self._types["*" * bool(is_indirect) + text_of(declared(declarator))] = kind

    def _all(self, node: Node | None) -> list[Any]:
        return [self(e) for e in node.named_children if e.type != "comment"] if node else []

    def _translated(self, node: Node) -> Any:
        def part(field: str) -> Any:
            return self(node.child_by_field_name(field))

        def words(field: str) -> str:
            return text_of(node.child_by_field_name(field))

        match node.type:
            case "number_literal":
                return _number(text_of(node))
            case "true" | "false" | "null":
                return ast.Constant(int(node.type == "true"))
            case "string_literal" | "concatenated_string" | "raw_string_literal" | "char_literal":
                return ast.Constant(text_of(node))
            case "qualified_identifier" if words("scope") in ("thrust", "cub"):
                return _name("".join(text_of(node).split()))
            case "qualified_identifier":
                return part("name")
            case "ERROR":
                return _call(
                    "$unparsed", ast.Constant(" ".join(text_of(node).split())), *self._all(node)
                )
            case "template_function" | "template_type" | "template_method":
                return _call(
                    "$template", part("name"), *self._all(node.child_by_field_name("arguments"))
                )
            case "type_descriptor" | "sized_type_specifier":
                return _name(" ".join(_QUALIFIERS.sub("", text_of(node)).split()))
            case "parenthesized_expression" | "condition_clause" | "comma_expression":
                return _block(self._all(node))
            case "compound_statement" | "else_clause" | "preproc_else" | "init_statement":
                return _block(self._all(node))
            case "expression_statement":
                return ast.Expr(_block(self._all(node)))
            case "initializer_list":
                return ast.Tuple(self._all(node))
            case "binary_expression":
                return _binary(words("operator"), part("left"), part("right"))
            case "unary_expression":
                signs = {"-": ast.USub, "+": ast.UAdd, "~": ast.Invert}
                return ast.UnaryOp(signs.get(words("operator"), ast.Not)(), part("argument"))
            case "pointer_expression" if words("operator") == "&":
                return _call("$address", part("argument"))
            case "pointer_expression":
                return ast.Subscript(part("argument"), ast.Constant(0))
            case "subscript_expression":
                return ast.Subscript(part("argument"), _block(self._all(node.named_children[-1])))
            case "field_expression":
                field = last_name(node.child_by_field_name("field"))
                return (
                    _name(field)
                    if words("argument") == "this"
                    else ast.Attribute(part("argument"), field)
                )
            case "conditional_expression":
                return ast.IfExp(part("condition"), part("consequence"), part("alternative"))
            case "cast_expression":
                return _cast(words("type"), part("value"))
            case "sizeof_expression":
                return self._size(words("type") or words("value"))
            case "assignment_expression":
                left, sign = part("left"), words("operator")[:-1]
                value = _binary(sign, left, part("right")) if sign else part("right")
                return ast.Assign([left], _cast(self._types.get(words("left"), ""), value))
            case "update_expression":
                left = part("argument")
                return ast.Assign([left], _binary(words("operator")[0], left, ast.Constant(1)))
            case "call_expression":
                return self._call(node)
            case "new_expression":
                return _call("$buffer", *self._all(node))
            case "lambda_expression":
                return self._function(node.child_by_field_name("declarator"), [part("body")], [])
            case "declaration" | "field_declaration":
                return ast.Module(list(self._declarations(node)), [])
            case "alias_declaration":
                return ast.AnnAssign(_name(words("name")), ast.Constant(None), part("type"), 1)
            case "type_definition":
                kind = _name(words("type"))
                return ast.AnnAssign(_name(words("declarator")), ast.Constant(None), kind, 1)
            case "if_statement":
                return ast.If(part("condition"), [part("consequence")], [part("alternative")])
            case "preproc_if" | "preproc_ifdef" | "preproc_elif" | "preproc_elifdef":
                return self._directive(node)
            case "preproc_defined":
                return _name(f"defined({text_of(node.named_children[0])})")
            case "switch_statement":
                return self._switch(node)
            case "for_statement" | "while_statement":
                start = part("initializer")
                test = part("condition") if words("condition") else ast.Constant(1)
                return ast.Module([start, ast.While(test, [part("body")], [part("update")])], [])
            case "do_statement" if words("condition").strip("() ") in ("0", "false"):
                return ast.Try([part("body")], [], [], [])
            case "do_statement":
                return ast.While(part("condition"), [part("body")], [])
            case "for_range_loop":
                name = _name(text_of(declared(node.child_by_field_name("declarator"))))
                return ast.For(name, part("right"), [part("body")], [])
            case "try_statement":
                return part("body")
            case "labeled_statement":
                block = _block(self._all(node)[1:])
                block.label = words("label")
                return block
            case "return_statement":
                return ast.Return(next(iter(self._all(node)), None))
            case "break_statement" | "continue_statement" | "goto_statement":
                return ast.Break() if node.type == "break_statement" else ast.Continue()
            case "throw_statement":
                return ast.Raise()
        return (
            _call(f"${node.type}", *self._all(node))
            if node.named_children
            else _name(text_of(node))
        )

    def _call(self, node: Node) -> Any:
        function = node.child_by_field_name("function")
        args = self._all(node.child_by_field_name("arguments"))
        if shape := next((e for e in node.named_children if e.type == "kernel_call_syntax"), None):
            return _call("$launch", self(function), ast.Tuple(self._all(shape)), *args)
        cast = re.fullmatch(r"\w+_cast\s*<(.*)>", text_of(function), re.DOTALL)
        if len(args) == 1 and (cast or _cast(text_of(function), None)):
            return _cast(cast[1] if cast else text_of(function), args[0])
        return ast.Call(self(function), args, [])

    def _size(self, text: str) -> Any:
        plain = re.sub(r"^(\w+)\[0\]$", r"*\1", text.strip("() "))
        if length := self._lengths.get(plain):
            return _binary("*", length, self._size(f"*{plain}"))
        return _call("$sizeof", _name(self._types.get(plain, plain)))

    def _initial(self, values: Node) -> Any:
        given = self._all(values)
        return given[0] if len(given) == 1 else ast.Tuple(given)

    def _declarations(self, node: Node) -> Iterator[Any]:
        kind = text_of(node.child_by_field_name("type"))
        for each in node.children_by_field_name("declarator"):
            has_value = each.type == "init_declarator"
            inner = each.child_by_field_name("declarator") if has_value else each
            given = (each if has_value else node).child_by_field_name("value")
            given = given or node.child_by_field_name("default_value")
            if not inner:
                continue
            self._note(kind, inner)
            name = text_of(declared(inner))
            if inner.type == "structured_binding_declarator":
                yield ast.Assign([ast.Tuple(self._all(inner))], self(given))
                continue
            if size := inner.child_by_field_name("size"):
                self._lengths[name] = self(size)
            if inner.type == "function_declarator":  # `dim3 grid(a, b)` reads as a function
                parts = inner.named_children[-1].named_children
                args = [self(parse_expression(text_of(part))) for part in parts]
            elif given and given.type in ("argument_list", "initializer_list"):
                args = self._all(given)
            else:
                args = [self(given)] if given else []
            is_listed = inner.type == "function_declarator" or (given and "_list" in given.type)
            if _GUARD.search(kind):
                value = _call("$guard")
            elif kind == "dim3" and (is_listed or not args):
                value = _call("$dim3", *args)
            elif len(args) == 1 and (not is_listed or _cast(kind, None)) and not size:
                value = args[0] if "*" in text_of(inner) else _cast(kind, args[0])
            else:
                value = _call("$object", *args)
            yield ast.AnnAssign(_name(name), ast.Constant(None), value, 1)

    def _directive(self, node: Node) -> Any:
        head, *rest = node.named_children
        other = node.child_by_field_name("alternative")
        test = _name(f"defined({text_of(head)})") if "def" in node.type else self(head)
        if re.match(r"#\s*(el)?ifndef", text_of(node)):
            test = ast.UnaryOp(ast.Not(), test)
        return ast.If(test, [self(each) for each in rest if each != other], [self(other)])

    def _switch(self, node: Node) -> Any:
        """A chain of `if`s, in each of which a case runs on into those after it."""
        subject, body = self(node.child_by_field_name("condition")), node.named_children[-1]
        cases = list(descendants(body, "case_statement"))
        labels = [each.child_by_field_name("value") for each in cases]
        bodies = [self._all(e)[bool(label) :] for e, label in zip(cases, labels, strict=True)]
        chain: list[Any] = []
        for index in sorted(range(len(cases)), key=lambda n: (bool(labels[n]), -n)):
            rest = [statement for each in bodies[index:] for statement in each]
            test = ast.Compare(subject, [ast.Eq()], [self(labels[index])])
            chain = [ast.If(test, rest, chain)] if labels[index] else rest
        return ast.Try(chain, [], [], [])  # which a `break` leaves


def parse_expression(text: str) -> Node | None:
    found = next(descendants(parse(f"auto _ = ({text});"), "init_declarator"), None)
    return found and found.child_by_field_name("value")


def _binary(sign: str, left: Any, right: Any) -> Any:
    if sign in _COMPARISONS:
        return ast.Compare(left, [_COMPARISONS[sign]()], [right])
    if sign in ("&&", "and", "||", "or"):
        both: list[Any] = [_call("$truth", left), _call("$truth", right)]
        return ast.BoolOp(ast.And() if sign in ("&&", "and") else ast.Or(), both)
    if sign in _OPERATORS:
        return _call("$narrow", ast.BinOp(left, _OPERATORS[sign](), right))
    return _call({"/": "$div", "%": "$rem"}.get(sign, f"${sign}"), left, right)


def _number(text: str) -> Any:
    plain = text.lower().replace("'", "")
    if match := re.fullmatch(r"([-+]?(?:0x[\da-f]+|0b[01]+|0|[1-9]\d*))([ulz]*)", plain):
        value = ast.Constant(int(match[1], 0))
        return (
            _call("$wide", value) if match[2].strip("u") or int(match[1], 0) >= 1 << 31 else value
        )
    try:
        return ast.Constant(float(plain.rstrip("fl")))
    except ValueError:
        return _name(plain)
