"""One side's source files, as the functions, constants and macros that they define."""

import ast
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ptxscope.compare.host import library, macros
from ptxscope.compare.host.macros import Macro
from ptxscope.inputs.sources import uncommented
from ptxscope.support.files import decode, read_bytes
from ptxscope.support.python import parse_python

if TYPE_CHECKING:
    from tree_sitter import Node

MODULE = "<module>"  # the name of a Python file's own statements
Kind = Literal["function", "kernel", "constant", "variable", "macro"]

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu")
_WORD = re.compile(r"[A-Za-z_]\w*")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_ON_DEVICE = re.compile(r"__global__|__device__")
_JIT = re.compile(r"\b(?:triton|cuda)\.jit\b|^jit\b")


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
        return ast.unparse(self.node) if self.is_python else "".join(self.text.split())

    @property
    def heuristics(self) -> list[ast.Call]:
        """A Triton kernel's decorators that hold host code."""
        calls = (e for e in getattr(self.node, "decorator_list", ()) if isinstance(e, ast.Call))
        return [each for each in calls if ast.unparse(each.func).endswith("heuristics")]

    @functools.cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(_STRING.sub("", self.text)))


class Project:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = dict(texts)
        self.other = self  # the side that it is compared with
        self._definitions: dict[str, list[Definition]] = {}
        self._imports: dict[str, dict[str, tuple[str, int]]] = defaultdict(dict)
        self._named: dict[str, list[Definition]] = {}
        self._trees: dict[Definition, Any] = {}

    def load(self, path: str) -> bool:
        """Adds a file, if there is one."""
        if path not in self.texts and os.path.isfile(path):
            self.texts[path] = decode(read_bytes(Path(path)))
        return path in self.texts

    def definitions(self, path: str) -> list[Definition]:
        if path not in self._definitions:
            text = self.texts.get(path, "")
            found = self._of_python(path, text) if path.endswith(".py") else _of_cpp(path, text)
            self._definitions[path] = list(found)
        return self._definitions[path]

    def users(self, name: str) -> Iterator[Definition]:
        word = re.compile(rf"\b{re.escape(name)}\b")
        for path in [path for path, text in self.texts.items() if name in text]:
            if word.search(self.texts[path]):
                yield from (each for each in self.definitions(path) if name in each.words)

    def meant(self, name: str, user: Definition) -> list[Definition]:
        """What a name may stand for there. A class stands for its methods."""
        if not user.is_python:
            if name not in self._named:
                cpp = [p for p in self.texts if not p.endswith(".py")]
                paths = [path for path in cpp if name in _maybe_defined(self.texts[path])]
                found = (each for path in paths for each in self.definitions(path))
                self._named[name] = [e for e in found if e.name == name and e.kind != "macro"]
            own = [each for each in self._named[name] if each.path == user.path]
            return own or self._named[name]
        return self.in_module(user.path, name)

    def in_module(self, path: str, name: str, depth: int = 3) -> list[Definition]:
        own = [each for each in self.definitions(path) if name == (each.owner or each.name)]
        if own or not depth or name not in self._imports[path]:
            return own
        module, _, original = self._imports[path][name][0].rpartition(".")
        source = self._file_of(module, self._imports[path][name][1], path)
        return self.in_module(source, original, depth - 1) if source else []

    def module(self, name: str, user: Definition) -> str | None:
        """The file that an imported name stands for, if it is one of the project's."""
        found = self._imports[user.path].get(name)
        return self._file_of(*found, user.path) if found else None

    def imported(self, name: str, user: Definition) -> str:
        """The full name of an import."""
        return self._imports[user.path].get(name, (name, 0))[0]

    def _file_of(self, module: str, level: int, importer: str) -> str | None:
        folders = Path(importer).parents
        relative = module.strip(".").replace(".", os.sep)
        for folder in folders[level - 1 : level] if level else folders:
            for path in (f"{folder / relative}.py", str(folder / relative / "__init__.py")):
                if self.load(path):
                    return path
        return None

    @functools.cached_property
    def _macros(self) -> dict[str, list[tuple[str, Macro]]]:
        """A project that renames CUDA's own calls does so for another platform."""
        found: dict[str, list[tuple[str, Macro]]] = defaultdict(list)
        for path, text in list(self.texts.items()):
            if "define" in text and not path.endswith(".py"):
                for macro, _ in macros.defined_in(uncommented(path, text)):
                    found[macro.name] += [(path, macro)] * (not library.is_status(macro.name))
        return dict(found)

    def macro(self, path: str, name: str) -> Macro | None:
        """The file's own, or else a header's. Of several under `#if`s, it takes an edited one."""
        known = self._macros.get(name, [])
        own = [macro for home, macro in known if home == path]
        own = own or [macro for home, macro in known if not home.endswith(_COMPILED)]
        others = [macro for _, macro in self.other._macros.get(name, ())]
        return next((each for each in own if each not in others), own[0] if own else None)

    def tree(self, definition: Definition) -> Any:
        """A function's or a constant's code, as Python's syntax tree."""
        if definition.is_python:
            return definition.node
        if definition not in self._trees:
            from ptxscope.compare.host import cpp

            root = cpp.parse(
                macros.expanded(definition.text, functools.partial(self.macro, definition.path))
            )
            translator = cpp.Translator(definition.lines.start)
            if definition.kind in ("function", "kernel"):
                translator.note_parameters(root)
                self._trees[definition] = translator.function(root)
            else:
                self._trees[definition] = translator(
                    root.named_children[0] if root.named_children else None
                )
        return self._trees[definition]

    def _of_python(self, path: str, text: str) -> Iterator[Definition]:
        try:
            module = parse_python(text)
        except (SyntaxError, ValueError):
            return
        lines = text.split("\n")

        def definition(kind: Kind, name: str, owner: str, node: Any) -> Definition:
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            own = "\n".join(lines[first - 1 : node.end_lineno])
            return Definition(kind, name, owner, path, range(first, node.end_lineno + 1), own, node)

        def within(body: list[Any], owner: str) -> Iterator[Definition]:
            for node in body:
                if isinstance(node, ast.FunctionDef):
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
            if isinstance(node, ast.Import | ast.ImportFrom):
                is_from = isinstance(node, ast.ImportFrom)
                start, level = (
                    (f"{node.module or ''}.", node.level)
                    if isinstance(node, ast.ImportFrom)
                    else ("", 0)
                )
                for each in node.names:
                    if is_from or each.asname or "." not in each.name:
                        self._imports[path][each.asname or each.name] = start + each.name, level
        yield from within(module.body, "")
        others = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
        rest = [each for each in module.body if not isinstance(each, others)]
        node = parse_python("def _(): pass").body[0]
        node.body = rest or node.body
        own = "\n".join(line for e in rest for line in lines[e.lineno - 1 : e.end_lineno])
        yield Definition("function", MODULE, "", path, range(1, len(lines) + 1), own, node)


@functools.lru_cache(4096)
def _maybe_defined(text: str) -> set[str]:
    """Spares parsing the many headers that only use a name."""
    return set(re.findall(r"\b(\w++)\s*(?=[=;\[{]|\([^;{}]*+\{)", text))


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


def _of_cpp(path: str, text: str) -> Iterator[Definition]:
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
    yield from within(cpp.parse(code), "")
