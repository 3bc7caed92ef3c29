"""A listing's routines, and in each the basic blocks that always run equally often."""

import functools
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxscope.ptx.flow import Flow, Loop
from ptxscope.ptx.model import Label
from ptxscope.sass.listing import SassInstruction

_TARGET = re.compile(r"`\((.+?)\)")
_LIBRARY_ROUTINE = re.compile(r"\$(.*\$)?__(internal|cuda)_")
_END = "the end"


class Region(NamedTuple):
    """Blocks of one loop, such that whoever comes to the first comes to them all."""

    instructions: list[SassInstruction]
    blocks: list[int]
    outer: "Region | None"  # the nearest that is on every way to it, and in no other loop
    loop: Loop | None  # the one that it heads


def target_of(instruction: SassInstruction) -> str | None:
    return found[1] if (found := _TARGET.search(instruction.operands)) else None


def is_library(label: str | None) -> bool:
    """Whether it names one of the compiler's own routines, such as division's."""
    return bool(label and _LIBRARY_ROUTINE.match(label))


def routines(listing: Sequence[SassInstruction]) -> dict[str, list[SassInstruction]]:
    """Splits a listing into routines by label. The function's own code is first, under ""."""
    current: list[SassInstruction] = []
    found = {"": current}
    for each in listing:
        if name := next((label for label in each.labels if label.startswith("$")), None):
            found[name] = current = []
        current.append(each)
    return found


def usual_flow(routine: Sequence[SassInstruction]) -> Flow[SassInstruction]:
    """The control flow, without ptxas's paths for rare operands and diverged warps."""
    cases = [  # of a `switch`, whose table the listing does not show
        label
        for before, each in itertools.pairwise(routine)
        if not _falls_through(before)
        for label in each.labels
    ]

    def jumps(instruction: SassInstruction) -> list[str]:
        if instruction.opcode.startswith("BRX"):
            return [label for label in cases if label not in named]
        if instruction.opcode.startswith("EXIT"):
            return [_END]
        is_usual = instruction.opcode.startswith("BRA") and ".DIV" not in instruction.opcode
        return [target_of(instruction) or _END] if is_usual else []

    named = {target_of(each) for each in routine if each.opcode.startswith("BRA")}
    body: list[SassInstruction | Label] = []
    for each in routine:
        body += (*map(Label, each.labels), each)
    flow = Flow[SassInstruction]([*body, Label(_END)], jumps, _falls_through)
    for index, block in enumerate(flow.blocks):
        lines = {each.ptx_line for each in block if _calls_library(each)}
        for before in list(flow.predecessors[index]) if lines else ():
            if len(flow.successors[before]) > 1 and flow.blocks[before][-1].ptx_line in lines:
                flow.successors[before].remove(index)
                flow.predecessors[index].remove(before)
    return flow


def regions(flow: Flow[SassInstruction]) -> list[Region]:
    """Groups the blocks into regions, each listed after those that lead to it."""
    order = flow.order
    before = _dominators(order, flow.predecessors)
    after = _dominators(order[::-1], flow.successors)
    loop_of = {block: loop for loop in flow.loops for block in loop.blocks}  # the innermost
    found: list[Region] = []
    region_of: dict[int, Region] = {}
    nearest: dict[int, int | None] = {}  # of the blocks on every way to each
    for place, block in enumerate(order):
        loop = loop_of.get(block)
        earlier = (order[n] for n in reversed(range(place)))
        outer = nearest[block] = next((n for n in earlier if before[block] >> n & 1), None)
        while outer is not None and outer in loop_of and block not in loop_of[outer].blocks:
            outer = nearest[outer]
        follows = outer is not None and loop_of.get(outer) is loop and after[outer] >> block & 1
        is_on_each_trip = not loop or all(before[each] >> block & 1 for each in loop.latches)
        region = None if outer is None else region_of[outer]
        if not (region and follows and is_on_each_trip):
            region = Region([], [], region, loop if loop and loop.header == block else None)
            found.append(region)
        region_of[block] = region
        region.blocks.append(block)
        region.instructions.extend(flow.blocks[block])
    return found


def _dominators(order: Sequence[int], sources: Sequence[Sequence[int]]) -> dict[int, int]:
    """For each block, a bit for each that lies on every path to it."""
    found = dict.fromkeys(order, -1)

    def improved() -> Iterator[bool]:
        for block in order:
            known = [found[each] for each in sources[block] if each in found]
            old, found[block] = found[block], functools.reduce(operator.and_, known or [0])
            found[block] |= 1 << block
            yield found[block] != old

    while sum(improved()):
        pass
    return found


def _calls_library(instruction: SassInstruction) -> bool:
    return instruction.opcode.startswith("CALL") and is_library(target_of(instruction))


def _falls_through(instruction: SassInstruction) -> bool:
    is_conditional = instruction.guard or "," in instruction.operands
    return bool(is_conditional) or not instruction.opcode.startswith(("BRA", "BRX", "EXIT", "RET"))
