"""What an edit asks of the search: lines to reach, comparisons to turn, and constants to try."""

import contextlib
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator

from ptxscope.compare.blame import Blame
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.outputs.execution import Execution
from ptxscope.outputs.work import place_of
from ptxscope.ptx.decode import decode
from ptxscope.ptx.model import Float, Instruction
from ptxscope.support.words import first_few

Number = int | float
_LITERAL = re.compile(
    r"(?<![\w.])(0[xX][0-9a-fA-F]+|\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+(?:[eE][-+]?\d+)?)"
)
_PRODUCTS = ("mul", "mad", "shl")


class Goals:
    def __init__(self, old: Kernel, new: Kernel) -> None:
        self._kernels = {"old": old, "new": new}
        self._blame = blame = Blame(old.build.sources, new.build.sources)
        edited = {side: list(self._edited(side)) for side in self._kernels}
        # Each is a side, a line, and for a comparison the outcome that it has yet to have.
        self._left: set[tuple[str, Place, bool | None]] = set()
        for side, found in edited.items():
            for instruction, place in found:
                if side == "new" or blame.forward(place) is None:
                    self._left.add((side, place, None))
                if side == "new" and instruction.name == "setp":
                    self._left |= {(side, place, False), (side, place, True)}
        compared = [each for found in edited.values() for each, _ in found if each.name == "setp"]
        before, after = (Counter(_immediates(kernel.ptx)) for kernel in (old, new))
        touched = [*self._literals(), *_immediates(compared), *(before - after), *(after - before)]
        self.constants = list(dict.fromkeys(touched))
        guards = _immediates(
            each for kernel in (new, old) for each in kernel.ptx if each.name == "setp"
        )
        self.other_constants = list(dict.fromkeys(guards))
        wide, narrow = ([_products(kernel, bits) for kernel in (old, new)] for bits in (64, 32))
        self.narrows_an_offset = wide[1] < wide[0] and narrow[1] > narrow[0]

    def _edited(self, side: str) -> Iterator[tuple[Instruction, Place]]:
        kernel, blame = self._kernels[side], self._blame
        for each in kernel.ptx:
            if place := place_of(kernel, each):
                now = place if side == "new" else blame.forward(place)
                if now is None or blame.is_edited(now):
                    yield each, place

    def _literals(self) -> Iterator[Number]:
        """Those that came or went first, then the others on the edited lines."""
        blame = self._blame
        lines = [
            (blame.text_before(place) or "", blame.new.code_lines[place.path][place.line - 1])
            for place in blame.edited
        ]
        found = [
            (set(_LITERAL.findall(before)), set(_LITERAL.findall(after))) for before, after in lines
        ]
        for words in (*(a ^ b for a, b in found), *(a & b for a, b in found)):
            for word in sorted(words):
                with contextlib.suppress(ValueError):  # an octal number
                    yield float(word) if re.search(r"^[\d.]*[.eE]", word) else int(word, 0)

    def note(self, side: str, kernel: Kernel, done: Execution) -> None:
        for instruction, outcomes in done.reached() if self._left else ():
            if place := place_of(kernel, instruction):
                self._left -= {(side, place, each) for each in (None, *outcomes)}

    @property
    def are_met(self) -> bool:
        return not self._left

    def unreached(self) -> str | None:
        """In words, edited lines that have code, none of which ran."""
        places = [
            f"{self._blame.new.short_name(place.path)}:{place.line}"
            if side == "new"
            else f"{self._blame.old.short_name(place.path)}:{place.line} (old)"
            for side, place in sorted(each[:2] for each in self._left if each[2] is None)
        ]
        remedy = "add a shape or fill that reaches it"
        return f"the edit at {first_few(places, 1)} never ran; {remedy}" if places else None


def _immediates(instructions: Iterable[Instruction]) -> Iterator[Number]:
    for each in instructions:
        types = decode(each.opcode).types
        for operand in each.operands:
            if isinstance(operand, Float):
                yield operand.value
            elif isinstance(operand, int) and types[-1:] == ("b32",) and abs(operand) >> 23:
                yield struct.unpack("<f", (operand % 2**32).to_bytes(4, "little"))[
                    0
                ]  # as Triton writes one
            elif isinstance(operand, int):
                yield operand


def _products(kernel: Kernel, bits: int) -> int:
    """Integer ones, by the width of their result."""
    opcodes = (decode(each.opcode) for each in kernel.ptx)
    own = (
        each
        for each in opcodes
        if each.name in _PRODUCTS and each.types[0][0] in "sub" and "f" not in each.types[0]
    )
    return sum(
        ("wide" in each.modifiers or each.types[0].endswith("64")) == (bits == 64) for each in own
    )
