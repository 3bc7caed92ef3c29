"""Two kernels' instructions side by side."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from ptxscope.compare.align import aligned
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Where
from ptxscope.ptx.model import Instruction
from ptxscope.results import Row

LANGUAGES = ("source", "ptx", "sass")
_PTX_NAME = re.compile(r"%[a-zA-Z]+\d+|(?<![\w.%])[_$][\w$]+|#\d+")
_SASS_NAME = re.compile(r"\b(?:U?[RP]|B)\d+|`\(.*?\)|\.reuse")


class _Line(NamedTuple):
    text: str
    key: str  # the text without the names that a compiler makes up
    line: int | None
    origin: int = 0


def side_by_side(
    old: Kernel | None, new: Kernel | None, language: str, marked: Collection[int] = ()
) -> tuple[Row, ...]:
    """`marked` holds the ids of instructions that changed in ways their text may not show."""
    left, right = (_lines(kernel, language) if kernel else [] for kernel in (old, new))
    rows = []
    for tag, before, after in aligned(left, right, (a.key for a in left), (b.key for b in right)):
        for a, b in itertools.zip_longest(before, after):
            mark: Literal["same", "changed", "removed", "added"]
            if a is None or b is None:
                mark = "same" if not (old and new) else "added" if a is None else "removed"
            else:
                mark = "same" if tag == "equal" and b.origin not in marked else "changed"
            rows.append(Row(mark, a and a.text, b and b.text, a and a.line, b and b.line))
    return tuple(rows)


def _lines(kernel: Kernel, language: str) -> list[_Line]:
    return list({"source": _source, "ptx": _ptx, "sass": _sass}[language](kernel))


def _line_of(kernel: Kernel, where: Where) -> int | None:
    sources = kernel.build.sources
    places = sources.places(where)
    return next((p.line for p in places if p.path == sources.main or not sources.main), None)


def _source(kernel: Kernel) -> Iterator[_Line]:
    """The stretch of the input that the kernel's code comes from."""
    sources = kernel.build.sources
    wheres = [kernel.build.where(i) for i in kernel.ptx] or [each.where for each in kernel.sass]
    used = [line for where in wheres if (line := _line_of(kernel, where))]
    if kernel.place and kernel.place.path == sources.main:
        used.append(kernel.place.line)
    first, last = max(min(used, default=0) - 3, 1), max(used, default=-1) + 1
    for number, text in enumerate(sources.lines.get(sources.main, [])[first - 1 : last], first):
        yield _Line(text, text.strip(), number)


def _ptx(kernel: Kernel) -> Iterator[_Line]:
    for function in kernel.functions:
        for item in function.body or ():
            if isinstance(item, Instruction):
                text = re.sub(r"#\d+", "", str(item).replace(f"{function.name}_param", "param"))
                line = _line_of(kernel, kernel.build.where(item))
                yield _Line(text, _PTX_NAME.sub("", text), line, id(item))
            else:
                yield _Line(f"{item.name.partition('#')[0]}:", ":", None)


def _sass(kernel: Kernel) -> Iterator[_Line]:
    for each in kernel.sass:
        yield _Line(str(each), _SASS_NAME.sub("", str(each)), _line_of(kernel, each.where))
