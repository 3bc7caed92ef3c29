"""Follows values through a function's registers, whatever the order of the instructions.

PTX seldom sets one register for two purposes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from ptxscope.ptx.decode import decode, destination, names_in, sources
from ptxscope.ptx.model import Function, Instruction

PRODUCTS = ("mma", "wmma", "wgmma")
_OWN_MEMORY = ("shared", "local")  # each is followed as one register
Label = TypeVar("Label", bound=Hashable)


class Step(NamedTuple):
    instruction: Instruction
    name: str
    kind: str  # of its result, or of each half of it
    takes: Sequence[str]  # but for addresses
    gives: Sequence[str]


def steps_of(function: Function) -> Iterator[Step]:
    for each in function.instructions:
        opcode, target = decode(each.opcode), destination(each)
        operands = [x for x in sources(each) if getattr(x, "kind", "") != "address"]
        if opcode.name in PRODUCTS and "mma" in (opcode.name, *opcode.modifiers):
            operands = operands[2:3]  # the sum so far
        elif opcode.name == "wgmma":
            operands = operands[:1]
        takes, gives = [*names_in(operands)], [*names_in([] if target is None else [target])]
        if opcode.space in _OWN_MEMORY:
            (takes if gives else gives).append(opcode.space)
        kind = opcode.types[0].removesuffix("x2") if opcode.types else ""
        yield Step(each, opcode.name, kind, takes, gives)


def spread(
    steps: Sequence[Step], rule: Callable[[Step, set[Label]], Iterable[Label]]
) -> dict[str, set[Label]]:
    """Labels each register. `rule` gives those of a step's results from those of its sources."""
    labels: dict[str, set[Label]] = defaultdict(set)
    users = defaultdict(list)
    for number, step in enumerate(steps):
        for name in step.takes:
            users[name].append(number)
    waiting = dict.fromkeys(reversed(range(len(steps))))
    while waiting:
        step = steps[waiting.popitem()[0]]
        found = set(rule(step, set().union(*(labels[name] for name in step.takes))))
        for name in step.gives:
            if not found <= labels[name]:
                labels[name] |= found
                waiting |= dict.fromkeys(users[name])
    return labels


def stores_a_ticket(function: Function) -> bool:
    """Whether an atomic's result goes into a value that is stored, and not only into addresses."""
    steps = list(steps_of(function))
    tickets = spread(steps, lambda step, before: [True] if step.name == "atom" else before)
    stores = (e for e in steps if e.name == "st" and decode(e.instruction.opcode).space != "param")
    return any(tickets[name] for each in stores if not each.gives for name in each.takes)
