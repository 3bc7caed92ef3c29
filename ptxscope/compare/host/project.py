"""One side's source files, as the functions, constants and macros that they define."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ptxscope.compare.host import definitions, effort, library, macros
from ptxscope.compare.host.definitions import Definition, Imports
from ptxscope.compare.host.macros import Macro
from ptxscope.inputs.sources import uncommented
from ptxscope.support.files import decode, read_bytes

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu")


class Project:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = dict(texts)
        self.other = self  # the side that it is compared with
        self._definitions: dict[str, list[Definition]] = {}
        self._imports: dict[str, Imports] = defaultdict(dict)
        self._by_name: dict[str, dict[str, list[Definition]]] = {}
        self._named: dict[str, list[Definition]] = {}
        self._trees: dict[Definition, Any] = {}
        self._file_of = functools.cache(self._find_file)

    def load(self, path: str) -> bool:
        """Adds a file, if there is one."""
        if path not in self.texts and os.path.isfile(path):
            self.texts[path] = decode(read_bytes(Path(path)))
        return path in self.texts

    def definitions(self, path: str) -> list[Definition]:
        if path not in self._definitions:
            text = self.texts.get(path, "")
            self._definitions[path] = list(
                definitions.of_python(path, text, self._imports[path])
                if path.endswith(".py")
                else definitions.of_cpp(path, text, functools.partial(self.macro, path))
            )
        return self._definitions[path]

    def by_name(self, path: str) -> Mapping[str, list[Definition]]:
        if path not in self._by_name:
            found: dict[str, list[Definition]] = {}
            for each in self.definitions(path):
                found.setdefault(each.name, []).append(each)
            self._by_name[path] = found
        return self._by_name[path]

    def users(self, name: str) -> Iterator[Definition]:
        for path in [path for path, text in self.texts.items() if name in _words(text)]:
            yield from (each for each in self.definitions(path) if name in each.words)

    def meant(self, name: str, user: Definition) -> list[Definition]:
        """What a name may stand for there. A class stands for its methods."""
        if not user.is_python:
            if name not in self._named:
                cpp = [p for p in self.texts if not p.endswith(".py")]
                paths = [path for path in cpp if name in _maybe_defined(self.texts[path])]
                found = (each for path in paths for each in self.by_name(path).get(name, ()))
                self._named[name] = [each for each in found if each.kind != "macro"]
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

    def _find_file(self, module: str, level: int, importer: str) -> str | None:
        folders = Path(importer).parents
        relative = module.strip(".").replace(".", os.sep)
        for folder in folders[level - 1 : level] if level else folders:
            for path in (f"{folder / relative}.py", str(folder / relative / "__init__.py")):
                if self.load(path):
                    return path
        return None

    @functools.cached_property
    def _macros(self) -> dict[str, list[tuple[str, Macro]]]:
        """Macros that rename CUDA's own calls are left out, being meant for another platform."""
        found: dict[str, list[tuple[str, Macro]]] = defaultdict(list)
        for path, text in list(self.texts.items()):
            if "define" in text and not path.endswith(".py"):
                for macro, _ in macros.defined_in(uncommented(path, text)):
                    found[macro.name] += [(path, macro)] * (not library.is_status(macro.name))
        return dict(found)

    def macro(self, path: str, name: str) -> Macro | None:
        """The file's own, or else a header's. Of several under `#if`s, an edited one is chosen."""
        if not (known := self._macros.get(name)):
            return None
        own = [macro for home, macro in known if home == path]
        own = own or [macro for home, macro in known if not home.endswith(_COMPILED)]
        others = [macro for _, macro in self.other._macros.get(name, ())]
        return next((each for each in own if each not in others), own[0] if own else None)

    def tree(self, definition: Definition) -> Any:
        """A function's or a constant's code, as Python's syntax tree."""
        if definition.is_python or definition.is_unread:
            return definition.node
        if definition not in self._trees:
            try:
                self._trees[definition] = self._translated(definition)
            except (effort.NotComparable, RecursionError, ValueError) as error:
                reason = effort.TOO_DEEP if isinstance(error, RecursionError) else effort.TOO_LARGE
                self._trees[definition] = definitions.unread(reason)
        return self._trees[definition]

    def _translated(self, definition: Definition) -> Any:
        from ptxscope.compare.host import cpp

        find = functools.partial(self.macro, definition.path)
        root = cpp.parse(macros.expanded(definition.text, find))
        translator = cpp.Translator(definition.lines.start)
        if definition.kind in ("function", "kernel"):
            return translator.function(root)
        return translator(root.named_children[0] if root.named_children else None)


@functools.lru_cache(4096)
def _maybe_defined(text: str) -> set[str]:
    """The names that a file may define. Headers that only use a name need not be parsed."""
    return set(re.findall(r"\b(\w++)\s*(?=[=;\[{]|\([^;{}]{0,4000}+\{)", text))


@functools.lru_cache(4096)
def _words(text: str) -> set[str]:
    return set(definitions.WORD.findall(text))
