"""Cuts a Python or C++ file into the functions, constants and macros that it defines."""

import ast
import contextlib
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ptxscope.compare.host import effort, library, macros
from ptxscope.compare.host.macros import Macro
from ptxscope.inputs.sources import uncommented
from ptxscope.support.python import parse_python

if TYPE_CHECKING:
    from tree_sitter import Node

MODULE = "<module>"  # the name of a Python file's own statements
UNNAMED = "<code>"
Kind = Literal["function", "kernel", "constant", "variable", "macro"]
Imports = dict[str, tuple[str, int]]  # each name's full name, and the dots before that

WORD = re.compile(r"[A-Za-z_]\w*")
_STRING = re.compile(macros.STRING)
_ON_DEVICE = re.compile(r"__global__|__device__")
_JIT = re.compile(r"\b(?:triton|cuda)\.jit\b|^jit\b")
_DIRECTIVE = re.compile(macros.DIRECTIVE, re.MULTILINE)
_REQUEST = re.compile(rf"<<<|[=({{;]\s*(?:{library.CUDA_REQUEST.pattern})\s*\(")
_STATEMENT = re.compile(r"(?!(?:else|elif|except|finally)\b)[\w@]")  # at the start of a line
_MOST_UNPARSED = 20  # statements, after which the whole file counts as one
_NO_PARSE = f"ptxscope runs on Python 3.{sys.version_info.minor}, which cannot parse it"
_NO_FUNCTION = "it lies in no function that can be parsed"


class Unread(ast.stmt):
    """Stands for the code of a function that cannot be read."""

    reason: str


def unread(reason: str) -> Any:
    body = Unread()
    body.reason = reason
    return _function([body])


def _function(body: list[Any]) -> Any:
    node = parse_python("def _(): pass").body[0]
    node.body = body or node.body
    return node


@dataclass(eq=False)
class Definition:
    """`kernel` stands for any device code."""

    kind: Kind
    name: str
    owner: str  # its class
    path: str
    lines: range
    text: str
    node: Any = None  # Python's tree, or a macro

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py")

    @functools.cached_property
    def tokens(self) -> str:
        """Its text, without the layout."""
        if self.is_python and not self.is_unread:
            with contextlib.suppress(RecursionError, ValueError):
                return ast.unparse(self.node)
        return "".join(self.text.split())

    @property
    def is_unread(self) -> bool:
        return isinstance(self.node, ast.FunctionDef) and isinstance(self.node.body[0], Unread)

    @property
    def heuristics(self) -> list[ast.Call]:
        """A Triton kernel's decorators that hold host code."""
        calls = (e for e in getattr(self.node, "decorator_list", ()) if isinstance(e, ast.Call))
        return [each for each in calls if ast.unparse(each.func).endswith("heuristics")]

    @functools.cached_property
    def words(self) -> set[str]:
        return set(WORD.findall(_STRING.sub("", self.text)))


def of_python(path: str, text: str, imports: Imports) -> Iterator[Definition]:
    """Also fills in `imports`."""
    lines = text.split("\n")
    module, unparsed = _parsed(lines)

    def text_of(span: range) -> str:
        return "\n".join(lines[span.start - 1 : span.stop - 1])

    def definition(kind: Kind, name: str, owner: str, node: Any) -> Definition:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        span = range(first, node.end_lineno + 1)
        return Definition(kind, name, owner, path, span, text_of(span), node)

    def within(body: list[Any], owner: str) -> Iterator[Definition]:
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                is_kernel = any(_JIT.search(ast.unparse(e)) for e in node.decorator_list)
                yield definition("kernel" if is_kernel else "function", node.name, owner, node)
            elif isinstance(node, ast.ClassDef):
                yield from within(node.body, node.name)
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.If | ast.Try):
                inner = [*getattr(node, "body", ()), *getattr(node, "orelse", ())]
                yield from (each for each in within(inner, owner) if each.kind != "constant")
                for name in _assigned_by(node):
                    yield definition("constant", name, owner, node)

    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom):
            start = f"{node.module or ''}."
            imports |= {e.asname or e.name: (start + e.name, node.level) for e in node.names}
        elif isinstance(node, ast.Import):
            plain = (each for each in node.names if each.asname or "." not in each.name)
            imports |= {each.asname or each.name: (each.name, 0) for each in plain}
    for span in unparsed:
        own = uncommented(path, text_of(span))
        head = re.search(r"(?m)^(?:async |def |class )*(\w+) *[(\[:=]", own)
        kind: Kind = "kernel" if head and _JIT.search(own[: head.start()]) else "function"
        yield Definition(kind, head[1] if head else UNNAMED, "", path, span, own, unread(_NO_PARSE))
    yield from within(module.body, "")
    others = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
    rest = [each for each in module.body if not isinstance(each, others)]
    own = "\n".join(text_of(range(each.lineno, each.end_lineno + 1)) for each in rest)
    yield Definition("function", MODULE, "", path, range(1, len(lines) + 1), own, _function(rest))


def _parsed(lines: Sequence[str]) -> tuple[Any, list[range]]:
    """A file's tree, less the outermost statements that cannot be parsed, and their lines."""
    left, unparsed = list(lines), list[range]()
    while len(unparsed) <= _MOST_UNPARSED:
        try:
            return parse_python("\n".join(left)), unparsed
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            if not (line := getattr(error, "lineno", None)):
                break
        pairs = enumerate(itertools.pairwise(["", *left]), 1)
        starts = [n for n, (above, own) in pairs if _STATEMENT.match(own) and above[:1] != "@"]
        first = max((each for each in starts if each <= line), default=1)
        stop = min((each for each in starts if each > line), default=len(left) + 1)
        left[first - 1 : stop - 1] = [""] * (stop - first)
        unparsed.append(range(first, stop))
    return parse_python(""), [range(1, len(lines) + 1)]


def _assigned_by(statement: Any) -> list[str]:
    """The names that a statement gives a value to, in any branch. A script's own are left out."""
    if isinstance(statement, ast.If | ast.Try):
        is_script = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        parts = [] if is_script else [*statement.body, *statement.orelse]
        return list(dict.fromkeys(name for each in parts for name in _assigned_by(each)))
    has_value = isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
    targets = (getattr(statement, "targets", None) or [statement.target]) if has_value else []
    names = (e for each in targets for e in ast.walk(each) if isinstance(e, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def of_cpp(path: str, text: str, find: Callable[[str], Macro | None]) -> Iterator[Definition]:
    from ptxscope.compare.host import cpp

    def definition(kind: Kind, name: str, owner: str, node: "Node", own: str = "") -> Definition:
        lines = range(node.start_point[0] + 1, node.end_point[0] + 2)
        return Definition(kind, name, owner, path, lines, own or cpp.text_of(node))

    def within(parent: "Node", owner: str) -> Iterator[Definition]:
        for node in parent.named_children:
            whole, own = (
                parent if parent.type == "template_declaration" else node,
                cpp.text_of(node),
            )
            declarators = node.children_by_field_name("declarator")
            if node.type == "function_definition":
                named = cpp.declared(declarators[0]) if declarators else None
                scope = cpp.last_name(named and named.child_by_field_name("scope"))
                head = own.partition("{")[0]
                is_kernel = _ON_DEVICE.search(head) and "__host__" not in head
                kind: Kind = "kernel" if is_kernel else "function"
                yield definition(kind, cpp.last_name(named), scope or owner, whole)
            elif node.type in ("declaration", "field_declaration") and declarators:
                kind = "constant" if re.search(r"\bconst(expr)?\b", own) else "variable"
                for each in declarators:
                    if each.type == "init_declarator" or node.child_by_field_name("default_value"):
                        yield definition(kind, cpp.last_name(cpp.declared(each)), owner, node)
            elif node.type in ("alias_declaration", "type_definition"):
                name = cpp.last_name(declarators[0] if declarators else node)
                yield definition("constant", name, owner, node)
            elif node.type == "enumerator" and "=" in own:
                yield definition("constant", cpp.last_name(node), "", node, f"auto {own};")
            else:
                is_class = node.type in ("struct_specifier", "class_specifier")
                yield from within(
                    node, cpp.last_name(node.child_by_field_name("name")) if is_class else owner
                )

    code = uncommented(path, text)
    for macro, line in macros.defined_in(code):
        own = f"{macro.parameters} {macro.body}"
        yield Definition("macro", macro.name, "", path, range(line, line + 1), own, macro)
    found = list(within(cpp.parse(code), ""))
    yield from found
    yield from _leftovers(path, code, found, find)


def _leftovers(
    path: str, code: str, found: Sequence[Definition], find: Callable[[str], Macro | None]
) -> Iterator[Definition]:
    """Requests in no function that was parsed, as when a macro defines it or `#if` splits it."""
    taken = {line for each in found if each.kind in ("function", "kernel") for line in each.lines}
    lines = enumerate(_DIRECTIVE.sub(lambda e: "\n" * e[0].count("\n"), code).split("\n"), 1)
    for is_taken, group in itertools.groupby(lines, lambda each: each[0] in taken):
        if is_taken or not (own := [each for each in group if each[1].strip()]):
            continue
        whole = text = "\n".join(line for _, line in own)
        with contextlib.suppress(effort.NotComparable, RecursionError):
            whole = macros.expanded(text, find)
        if _REQUEST.search(_STRING.sub("", whole)):
            span = range(own[0][0], own[-1][0] + 1)
            yield Definition("function", UNNAMED, "", path, span, whole, unread(_NO_FUNCTION))
