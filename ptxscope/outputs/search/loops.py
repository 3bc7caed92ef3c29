"""A kernel's loops: which lines use a value from the trip before, and whether there was one."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.outputs.execution import EmulatedRun
from ptxscope.outputs.work import place_of
from ptxscope.ptx.decode import names_in, reads, writes
from ptxscope.ptx.flow import flow_of, jumps
from ptxscope.ptx.model import Compound, Function, Instruction


class Loop(NamedTuple):
    place: Place  # of its test
    line: int  # of PTX, where that test is
    repeats_on: bool
    size: int  # instructions
    carrying: tuple[Place, ...]


@functools.lru_cache(maxsize=16)
def of(kernel: Kernel) -> list[Loop]:
    """Returns the loops that end in a comparison, which are those whose trips can be seen."""
    if not (function := kernel.function):
        return []
    flow, found = flow_of(function), []
    for loop in flow.loops:
        body = [each for block in sorted(loop.blocks) for each in flow.blocks[block]]
        branch = next(iter(flow.blocks[loop.latches[0]][-1:]), None)
        if len(loop.latches) > 1 or not (branch and branch.guard and jumps(branch, function)):
            continue
        (guard,) = names_in([branch.guard])
        tests = [each for each in body if guard in writes(each, function)]
        if len(tests) == 1 and tests[0].name == "setp" and (place := place_of(kernel, tests[0])):
            goes_back = flow.block_of[jumps(branch, function)[0]] == loop.header
            repeats_on = goes_back != isinstance(branch.guard, Compound)
            places = filter(None, (place_of(kernel, each) for each in _carrying(body, function)))
            found.append(Loop(place, tests[0].line, repeats_on, len(body), (*places,)))
    return found


def _carrying(body: Sequence[Instruction], function: Function) -> Iterator[Instruction]:
    """Yields what depends on a register that is read before it is set. A load starts afresh."""
    carried = {name for each in body for name in writes(each, function)}
    for each in body:
        is_carrying = not carried.isdisjoint(reads(each, function))
        if is_carrying and each.name != "ld":
            carried.update(writes(each, function))
        else:
            carried.difference_update(writes(each, function))
        if is_carrying and each.name != "mov":
            yield each


def repeated(kernel: Kernel, done: EmulatedRun) -> Iterator[Place]:
    """Yields the loops that took a second trip. One of an unrolled copy counts for several."""
    outcomes = {each.line: seen for each, seen in done.reached() if seen}
    for loop in of(kernel):
        is_unrolled = any(each.place == loop.place and each.size < loop.size for each in of(kernel))
        if loop.repeats_on in outcomes.get(loop.line, ()) or (
            is_unrolled and loop.line in outcomes
        ):
            yield loop.place
