"""The names of a struct's members by their offsets, which compiled code does not keep.

It reads plain declarations and lays them out as C does. It stops at the first one whose size it
cannot tell, since a wrong name is worse than none.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ptxscope.inputs import names
from ptxscope.launch.buffers import POINTER_BYTES
from ptxscope.launch.target import element_type

_STANDARD = {
    **{f"{u}int{bits}_t": kind for u in ("", "u") for bits, kind in
       ((8, "char"), (16, "short"), (32, "int"), (64, "long"))},
    **dict.fromkeys(("size_t", "ssize_t", "ptrdiff_t", "intptr_t", "uintptr_t"), "long"),
    **dict.fromkeys(("cudaTextureObject_t", "cudaSurfaceObject_t", "cudaStream_t"), "long"),
    **dict.fromkeys(("half", "nv_bfloat16"), "short"),
    **dict.fromkeys(("half2", "nv_bfloat162", "unsigned"), "int"),
    "dim3": "int3",
}  # fmt: skip
_IGNORED = re.compile(
    r"\b(const|volatile|mutable|typename|__restrict_*)\b|\b(public|private|protected)\s*:|\bstd::"
)
_UNKNOWN = re.compile(r"#|\b(alignas|__align__|__attribute__|union)\b|\(\s*\*|(?<!:):\s*\d")
_NO_DATA = re.compile(
    r"(static|static_assert|using|typedef|friend|template)\b|[^={]*(\(|\boperator\b)"
    r"|(struct|class|enum)\b.*}$|$",
    re.DOTALL,
)
_DECLARATOR = re.compile(r"([\w\s:<>,]*?)\s*([*&][*&\s]*)?\b(\w+)\s*(?:\[(\w+)\])?", re.DOTALL)
_STRUCT = re.compile(
    r"(?:template\s*<([^;{}]*)>\s*)?(?<!enum )\b(?:struct|class)\s+(\w+)\s*(?::([^;{()]+))?{"
)
_USING = re.compile(r"\busing\s+(\w+)\s*=([^;]+);")
_MOST_STEPS = 200  # names that are looked up for one struct
_LONGEST_ARRAY = 64  # whose elements are named


class _Layout(NamedTuple):
    size: int | None  # None if it was read only in part
    alignment: int = 1
    members: tuple[tuple[int, str], ...] = ((0, ""),)


_UNREAD = _Layout(None, members=())


class _Struct(NamedTuple):
    parameters: str  # of its template
    bases: str
    start: int  # of its body, in the code


class _Index(NamedTuple):
    """What the code declares, by name."""

    structs: dict[str, list[_Struct]]
    aliases: dict[str, set[str]]


def members(code: str, c_type: str, size: int) -> dict[int, str]:
    """`code` is without comments. Of several structs of one name, the size must single one out."""
    layouts = set(_Reader(code).structs(_IGNORED.sub("", c_type).strip(), {}))
    fitting = [each for each in layouts if each.size in (size, None)]
    found = fitting[0].members if len(fitting) == 1 else ()
    is_within = all(offset < size for offset, _ in found)
    return {offset: name.removeprefix(".") for offset, name in found if is_within}


@functools.lru_cache(maxsize=4)
def _index(code: str) -> _Index:
    index = _Index(defaultdict(list), defaultdict(set))
    is_packed = "#pragma pack" in code
    for match in () if is_packed else _STRUCT.finditer(code):
        index.structs[match[2]].append(_Struct(match[1] or "", match[3] or "", match.end()))
    for match in () if is_packed else re.finditer(r"typedef\s+struct\s*\w*\s*{", code):
        end = match.end() + len(_body(code, match.end()))
        if (name := re.compile(r"}\s*(\w+)\s*;").match(code, end)) and name[1] not in index.structs:
            index.structs[name[1]].append(_Struct("", "", match.end()))
    for name, meaning in _USING.findall(code):
        index.aliases[name].add(meaning.strip())
    for meaning, name in re.findall(r"typedef\s([^;{}]+)\b(\w+)\s*;", code):
        index.aliases[name].add(meaning.strip())
    for name, meaning in re.findall(r"enum\s+(?:class\s+)?(\w+)\s*(?::([\w\s:]+))?{", code):
        index.aliases[name].add(meaning.strip() or "int")
    return index


class _Reader:
    def __init__(self, code: str) -> None:
        self._code, self._index = code, _index(code)
        self._steps_left = _MOST_STEPS

    def _take(self, steps: int) -> bool:
        """Names may be circular, or have thousands of meanings in a library of templates."""
        self._steps_left -= steps
        return self._steps_left >= 0

    def structs(self, c_type: str, known: Mapping[str, str]) -> Iterator[_Layout]:
        """Yields a layout for each definition of a type's name."""
        template = names.template_name(c_type)
        given = [known.get(e, e) for e in names.split_list(c_type[len(template) + 1 : -1])]
        definitions = self._index.structs.get(template.rpartition("::")[2], [])
        for parameters, bases, start in definitions if self._take(len(definitions)) else ():
            body = _body(self._code, start)
            declared = (
                re.findall(r"\w+", e.partition("=")[0]) for e in names.split_list(parameters)
            )
            own = {words[-1]: value for words, value in zip(declared, given, strict=False) if words}
            own |= dict(_USING.findall(body))
            parents = names.split_list(re.sub(r"\b(public|private|protected)\b", "", bases))
            is_plain = not re.search(r"\bvirtual\b", f"{bases} {body}")
            yield self._laid_out(parents, body, own) if is_plain else _UNREAD

    def _layout(self, c_type: str, known: Mapping[str, str]) -> _Layout:
        c_type = _IGNORED.sub("", c_type).strip().removeprefix("struct ")
        if c_type.endswith(("*", "&")):
            return _Layout(POINTER_BYTES, POINTER_BYTES)
        if found := element_type(re.sub(r"(?<=long|hort) int$", "", _STANDARD.get(c_type, c_type))):
            width, lanes = int((re.findall(r"\d+", found[0]) or [8])[0]) // 8, found[1]
            return _Layout(width * lanes, width if lanes == 3 else min(width * lanes, 16))
        meanings = [known[c_type]] if c_type in known else self._index.aliases.get(c_type, ())
        if not self._take(len(meanings)):
            return _UNREAD
        layouts = {self._layout(each, known) for each in meanings} or {*self.structs(c_type, known)}
        return layouts.pop() if len(layouts) == 1 else _UNREAD

    def _laid_out(self, bases: list[str], body: str, known: Mapping[str, str]) -> _Layout:
        end, alignment, found = 0, 1, list[tuple[int, str]]()
        for c_type, name, length in [*((each, "", None) for each in bases), *_declarations(body)]:
            own = self._layout(c_type, known)
            count = re.fullmatch(r"(\d+)[ul]*", known.get(length, length) if length else "1")
            if own.size is None or not count or (name and not own.size):
                # A first base lies at 0, however it is aligned.
                return _Layout(None, members=tuple(found) if found or name else own.members)
            end += -end % own.alignment
            for index in range(min(int(count[1]), _LONGEST_ARRAY)):
                element = f"{name}[{index}]" if length else name
                found += ((end + index * own.size + at, element + rest) for at, rest in own.members)
            end, alignment = end + own.size * int(count[1]), max(alignment, own.alignment)
        return _Layout(end + -end % alignment, alignment, tuple(found))


def _declarations(body: str) -> Iterator[tuple[str, str, str | None]]:
    """Each data member's type, name and array length. An empty type is one that cannot be read."""
    for statement in _statements(_IGNORED.sub("", body)):
        if _UNKNOWN.search(statement.partition("{")[0]):
            yield "", "?", None
        elif not _NO_DATA.match(statement):
            base = ""
            for each in names.split_list(statement):
                match = _DECLARATOR.fullmatch(re.split(r"[={]", each)[0].strip())
                if not match or re.match(r"(struct|class|enum)\b.*{", each, re.DOTALL):
                    yield "", "?", None
                    return
                base = base or match[1]
                yield base + "*" * bool(match[2]), f".{match[3]}", match[4]


def _statements(body: str) -> Iterator[str]:
    """A function's body ends one, as a semicolon does."""
    start = depth = 0
    for at, character in enumerate(body):
        depth += (character == "{") - (character == "}")
        if depth == 0 and character in ";}":
            text = body[start : at + 1]
            if character == ";" or "(" in text.partition("{")[0]:
                yield text.removesuffix(";").strip()
                start = at + 1


def _body(code: str, start: int) -> str:
    depth = 1
    for brace in re.compile("[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return code[start : brace.start()]
    return ""
