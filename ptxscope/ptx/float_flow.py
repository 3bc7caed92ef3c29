"""Where floats go in a function: what it accumulates in, and what it loads and stores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ptxscope.ptx.decode import decode
from ptxscope.ptx.model import Compound, Function, Instruction, type_bits
from ptxscope.ptx.value_flow import PRODUCTS, Step, spread, steps_of

PRECISIONS = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}
INTEGER = "integer"
_SUMS = ("add", "sub", "fma", "mad", *PRODUCTS)
_MOVES = ("mov", "selp", "shfl", "ld", "ldu", "st", "ldmatrix", "stmatrix")
_REARRANGEMENTS = ("prmt", "and", "or", "xor", "shl", "shr")
_ATOMICS = ("atom", "red")
_LONG_SUM = 4  # roundings in a row
Parameter = tuple[str, int]  # its name, and an offset in it


class Accumulator(NamedTuple):
    kind: str
    instruction: Instruction


def narrowest_accumulator(functions: Iterable[Function]) -> Accumulator | None:
    """The narrowest type in which a long sum is rounded at each step, or None if that is f64."""
    bodies = [list(steps_of(each)) for each in functions]
    found = (_accumulator(steps, kind) for kind in ("bf16", "f16", "f32") for steps in bodies)
    return next(filter(None, found), None)


def _accumulator(steps: Sequence[Step], kind: str) -> Accumulator | None:
    def lengths(step: Step, before: set[float]) -> Iterator[float]:
        """How many roundings lie behind a value; and a half for a wider sum since the last."""
        length = max(before, default=0)
        if step.name in _SUMS and step.kind in PRECISIONS:
            length = math.floor(length) + (1 if step.kind == kind else 0.5)
        elif step.name == "cvt" and step.kind == kind:
            length = math.ceil(length)
        elif step.name not in (*_MOVES, *_REARRANGEMENTS, "cvt", "mul", "neg"):
            return
        yield min(length, _LONG_SUM)

    rounding = [e for e in steps if e.kind == kind and e.name in (*_SUMS, *_ATOMICS, "cvt")]
    labels = spread(steps, lengths) if rounding else {}
    for each in rounding:
        is_atomic = each.name in _ATOMICS and "add" in decode(each.instruction.opcode).modifiers
        if is_atomic or any(_LONG_SUM in labels[name] for name in each.gives):
            return Accumulator(kind, each.instruction)
    return None


class Accesses(NamedTuple):
    """Types, by the parameter that an address comes from; by None, if it comes from memory."""

    stored: dict[Parameter | None, set[str]]  # of the instructions that made the values
    loaded: dict[Parameter | None, set[str]]  # of the arithmetic that takes them


def global_accesses(kernel: Function) -> Accesses:
    steps = list(steps_of(kernel))
    made, origins = spread(steps, _made_as), spread([*_by_element(steps)], _origins)
    taken: dict[str, set[str]] = defaultdict(set)
    for step in steps:
        types = decode(step.instruction.opcode).types
        if types and step.name not in (*_MOVES, *_REARRANGEMENTS):
            kind = types[-1].removesuffix("x2")
            for name in step.takes:
                taken[name].add(kind if kind in PRECISIONS else INTEGER)
    found = Accesses(defaultdict(set), defaultdict(set))
    for step in steps:
        address = _address(step.instruction)
        if not address or decode(step.instruction.opcode).space not in ("global", None):
            continue
        for origin in origins[address[0]] or [None]:
            found.loaded[origin].update(*(taken[name] for name in step.gives))
            if step.name in _ATOMICS:
                found.stored[origin].add(step.kind if step.kind in PRECISIONS else INTEGER)
            elif step.name == "st":
                kinds = {each for name in step.takes for each in made[name]}
                bits = type_bits(decode(step.instruction.opcode).types[0]) or 0
                found.stored[origin] |= {
                    e if (type_bits(e) or 0) <= bits else INTEGER for e in kinds
                }
    return found


def _made_as(step: Step, before: set[str]) -> Iterable[str]:
    if step.name in _MOVES:
        return before
    if step.name in _REARRANGEMENTS:  # which is how halves are packed
        return before & {"f16", "bf16"} or [INTEGER]
    return [] if step.name == "setp" else [step.kind if step.kind in PRECISIONS else INTEGER]


def _address(instruction: Instruction) -> Parameter | None:
    for each in instruction.operands:
        if isinstance(each, Compound) and each.kind == "address":
            base, offset = each.items
            return str(base), offset if isinstance(offset, int) else 0
    return None


def _by_element(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps that can give an address, with one for each pointer that a parameter holds."""
    for step in steps:
        opcode, address = decode(step.instruction.opcode), _address(step.instruction)
        if step.name == "ld" and opcode.space == "param" and address and step.kind.endswith("64"):
            for number, name in enumerate(step.gives):
                own = Compound("address", (address[0], address[1] + 8 * number))
                yield step._replace(
                    instruction=step.instruction._replace(operands=(own,)), gives=[name]
                )
        elif step.name in ("mov", "selp", "cvta", "add", "mad"):
            yield step


def _origins(step: Step, before: set[Parameter | None]) -> Iterable[Parameter | None]:
    return [_address(step.instruction)] if step.name == "ld" else before
