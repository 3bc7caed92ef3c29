"""PTX text to a typed module, with errors as file:line:column."""

import functools
import importlib
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from ptxscope.errors import PtxscopeError
from ptxscope.ptx.model import Module
from ptxscope.support import collector
from ptxscope.support.files import MAX_TEXT_BYTES
from ptxscope.toolchain import cache

if TYPE_CHECKING:
    from lark import Lark

    from ptxscope.ptx.builder import Builder

MAX_NESTING = 100
_MAX_STATES = 20 * MAX_NESTING  # on the parser's stack, where `- - - x` nests with no brackets
_NESTING = {"{": 1, "(": 1, "[": 1, "}": -1, ")": -1, "]": -1}
_MOST_SUGGESTED = 3
_lock = threading.Lock()  # the builder holds the state of one parse


def grammar(shortcuts: bool) -> str:
    names = ["ptx.lark", "ptx_shortcuts.lark"] if shortcuts else ["ptx.lark"]
    (folder,) = importlib.import_module("ptxscope.grammars").__path__  # `resources` loads slowly
    return "\n".join(Path(folder, name).read_text() for name in names)


def load_parser() -> None:
    """Loads the parser early, so that the first parse does not wait for it."""
    with _lock:
        _parser(True)


@functools.cache
def _parser(shortcuts: bool) -> tuple["Lark", "Builder"]:
    import io

    import lark

    from ptxscope.ptx.builder import Builder

    text = grammar(shortcuts)
    key = cache.digest(text, lark.__version__)
    if saved := cache.load(key, bytes):
        parser = lark.Lark.load(io.BytesIO(saved))
    else:
        parser = lark.Lark(text, parser="lalr", transformer=Builder())
        parser.save(buffer := io.BytesIO())
        cache.store(key, buffer.getvalue())
    assert isinstance(parser.options.transformer, Builder)
    return parser, parser.options.transformer


def parse_ptx(text: str, name: str = "<ptx>") -> Module:
    """Parses PTX text. `name` is the file that error messages speak of."""
    return parse(text, name, shortcuts=True)


def parse(text: str, name: str, shortcuts: bool) -> Module:
    if len(text) > MAX_TEXT_BYTES:
        raise PtxscopeError(f"{name}: PTX past the limit of {MAX_TEXT_BYTES >> 20} MB; split it")
    with _lock, collector.paused():
        parser, builder = _parser(shortcuts)
        builder.reset()
        try:
            return _feed(parser, text.removeprefix("\ufeff"), name)
        finally:
            builder.reset()


def _feed(parser: "Lark", text: str, name: str) -> Module:
    from lark import Token, UnexpectedCharacters, UnexpectedToken

    state = parser.parse_interactive(text)
    token, depth = Token("START", "", line=1, column=1), 0
    try:
        for token in state.iter_parse():
            depth += _NESTING.get(token, 0) if len(token) == 1 else 0
            if depth > MAX_NESTING or len(state.parser_state.state_stack) > _MAX_STATES:
                raise ValueError(f"nested deeper than the limit of {MAX_NESTING}")
        module: Module = state.feed_eof(token)
        return module
    except UnexpectedToken as error:
        if error.token.type == "$END":
            line, column = text.count("\n") + 1, len(text) - text.rfind("\n")
            problem = "the PTX ends early; the file looks truncated, so generate it again"
        else:
            line, column = error.line, error.column
            problem = _unexpected(error.token.value, parser, error.expected)
    except UnexpectedCharacters as error:
        line, column = error.line, error.column
        problem = _unexpected(error.char, parser, error.allowed)
    except (ValueError, ArithmeticError) as error:
        line, column, problem = token.line or 1, token.column or 1, f"{error}; correct it"
    raise PtxscopeError(f"{name}:{line}:{column}: {problem}")


def _unexpected(found: str, parser: "Lark", expected: set[str]) -> str:
    spelt = {t.name: t.pattern.value for t in parser.terminals if t.pattern.type == "str"}
    wanted = sorted(f"`{spelt[kind]}`" for kind in expected if kind in spelt)
    if wanted == ["`.version`"]:
        return "this is not PTX, which starts with `.version`; check that it is the right file"
    shown = re.split(r"(?<=.)[\s;,]", found)[0][:40]
    if 0 < len(wanted) <= _MOST_SUGGESTED:
        return f"syntax error at {shown!r}; is a {' or '.join(wanted)} missing?"
    if {"`;`", "`,`", "`)`", "`]`", "`}`"} & set(wanted):
        return f"syntax error at {shown!r}; is a separator or closing bracket missing?"
    return f"syntax error at {shown!r}; correct it"
