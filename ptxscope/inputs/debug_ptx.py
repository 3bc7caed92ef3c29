"""The PTX that `-lineinfo` leaves in a cubin, for a program that was built to hold no other.

It is the text that ptxas was given, line for line, with comments and `.loc` lines left blank. Each
stretch between blanks had one source line, which the machine code made from it still names.
"""

import bisect
import itertools
import re
from typing import NamedTuple

from ptxscope.inputs import linker
from ptxscope.ptx.model import Instruction, Location, Module
from ptxscope.sass.cubin import Cubin
from ptxscope.sass.listing import disassemble


class DebugPtx(NamedTuple):
    cubin: Cubin
    texts: list[str]  # a linked cubin has one for each file
    target: str


def held_by(cubin: Cubin) -> DebugPtx | None:
    sections = (each for each in cubin.elf.sections if each.name.startswith(".nv_debug_ptx_txt"))
    texts = [each.data.decode(errors="replace").replace("\0", "\n") for each in sections]
    target = re.search(r"^\.target\s+(sm_\w+)", "".join(texts), re.MULTILINE)
    return DebugPtx(cubin, texts, target[1]) if target else None


def parsed(found: DebugPtx, name: str, use_cache: bool) -> Module:
    """Parses the PTX, and restores its source lines from the machine code made of each stretch."""
    # The files' lines are numbered on from one another, so that a line tells its file.
    starts = [0, *itertools.accumulate(text.count("\n") + 1 for text in found.texts)]
    moved = ["\n" * start + text for start, text in zip(starts, found.texts, strict=False)]
    module, cubin = linker.linked(moved, name), found.cubin
    lines = "\n".join(found.texts).split("\n")
    stretches = [0, *itertools.accumulate(not line.strip() for line in lines)]
    listings = disassemble(cubin, [f for f in module.functions if cubin.code(f)], use_cache)
    numbers: dict[str, int] = {}

    def location(where: tuple[tuple[str, int], ...]) -> Location | None:
        if not where:
            return None
        file, line = where[0]
        number = numbers.setdefault(file, len(numbers) + 1)
        return Location(number, line, 0, caller=location(where[1:]))

    def start_of(function: str) -> int:
        return starts[bisect.bisect_left(starts, module.functions[function].line) - 1]

    known = {
        stretches[start_of(function) + each.ptx_line]: each.where
        for function, listing in listings.items()
        for each in listing
        if each.ptx_line
    }
    for function in module.functions.values():
        if listing := listings.get(function.name):
            function.location = location(listing[0].where)
        for index, each in enumerate(body := function.body or []):
            if isinstance(each, Instruction):
                body[index] = each._replace(location=location(known.get(stretches[each.line], ())))
    module.files = {number: file for file, number in numbers.items()}
    return module
