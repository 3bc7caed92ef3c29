"""What an edit asks of the search: lines to reach, comparisons to turn, and constants to try."""

import contextlib
import functools
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.compare.blame import Blame
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place
from ptxscope.outputs.execution import EmulatedRun
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.search import loops
from ptxscope.outputs.work import place_of
from ptxscope.ptx import offsets
from ptxscope.ptx.decode import decode
from ptxscope.ptx.model import Float, Instruction
from ptxscope.results import KernelRun, Origin, Side

Number = int | float
_LITERAL = re.compile(
    r"(?<![\w.])(0[xX][0-9a-fA-F]+|\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+(?:[eE][-+]?\d+)?)"
)
_MANTISSA_BITS = 23  # an integer with higher bits set may be a float's
_REMEDIES: dict[Origin | None, str] = {
    "file": "add a shape or fill that reaches it",
    "guessed": "write a launch file that reaches it",
    "recorded": "add a test that reaches it",
}


class _Goal(NamedTuple):
    side: Side
    place: Place
    outcome: bool | None = None  # that a comparison there has yet to have


class Goals:
    def __init__(self, old: Kernel, new: Kernel, summaries: Mapping[Side, KernelRun]) -> None:
        """A program's summaries cover all its launches, and all that they were compiled into."""
        self._kernels: dict[Side, Kernel] = {"old": old, "new": new}
        self.blame = Blame(old.build.sources, new.build.sources)
        self._left: set[_Goal] = set()
        for side, kernel in self._kernels.items():
            if run := summaries.get(side):
                found = (self.blame.line_of(replace(each, side=side)) for each in run.never_ran)
                self._add_lines(side, (place for place, _ in filter(None, found)))
            else:
                variants = kernel.distinct_variants
                self._add_lines(side, (place for k in variants for _, place in _placed(k)))
        for _, place in self._edited_comparisons("new"):
            self._left |= {_Goal("new", place, False), _Goal("new", place, True)}
        # The outcomes so far of each edited comparison with a whole number, by its line of PTX.
        self._bounds: dict[tuple[Side, int], tuple[int, set[bool]]] = {
            (side, each.line): (operand, set())
            for side in self._kernels
            for each, _ in self._edited_comparisons(side)
            for operand in each.operands
            if isinstance(operand, int)
        }

        # The old side's comparisons that the edit changed or dropped, with their outcomes so far.
        self._changed: dict[Place, set[bool]] = {each: set() for each in self._changed_tests()}

        # The old side's loops that hand the edit a value from their last trip, and had no second.
        self._single_trips = {
            each.place: edit
            for each in loops.of(old)
            if (edit := next((e for e in each.carrying if self._is_edited_or_gone(e)), None))
        }

    @property
    def unrepeated(self) -> list[Place]:
        return sorted({*self._single_trips.values()})

    def _is_edited_or_gone(self, old: Place) -> bool:
        now = self.blame.forward(old)
        return now is None or self.blame.is_edited(now)

    def _changed_tests(self) -> Iterator[Place]:
        before, after = (
            Counter((each.opcode, place) for each, place in _placed(kernel) if each.name == "setp")
            for kernel in self._kernels.values()
        )
        lost = Counter(op for op, _ in before.elements()) - Counter(
            op for op, _ in after.elements()
        )
        for each, place in self._edited_comparisons("old"):
            now = self.blame.forward(place)
            if each.opcode in lost and not (now and after[each.opcode, now]):
                yield place

    @property
    def unturned(self) -> list[Place]:
        return [place for place, outcomes in self._changed.items() if len(outcomes) == 1]

    def _add_lines(self, side: Side, places: Iterable[Place]) -> None:
        """Makes goals of the edited lines.

        An old line that was rewritten is left to the new one.
        """
        blame = self.blame
        for place in set(places):
            if blame.is_edited(place) if side == "new" else blame.forward(place) is None:
                self._left.add(_Goal(side, place))

    def _edited_comparisons(self, side: Side) -> Iterator[tuple[Instruction, Place]]:
        for each, place in _placed(self._kernels[side]):
            is_edited = self.blame.is_edited if side == "new" else self._is_edited_or_gone
            if each.name == "setp" and is_edited(place):
                yield each, place

    @functools.cached_property
    def constants(self) -> list[Number]:
        """The constants that the edit touches."""
        compared = (each for side in self._kernels for each, _ in self._edited_comparisons(side))
        before, after = (Counter(_immediates(each.ptx)) for each in self._kernels.values())
        touched = [*self._literals(), *_immediates(compared), *(before - after), *(after - before)]
        return list(dict.fromkeys(touched))

    @functools.cached_property
    def other_constants(self) -> list[Number]:
        """The constants of every comparison, edited or not."""
        kernels = reversed(self._kernels.values())
        guards = (each for kernel in kernels for each in kernel.ptx if each.name == "setp")
        return list(dict.fromkeys(_immediates(guards)))

    @functools.cached_property
    def new_bounds(self) -> list[int]:
        """The whole numbers that only the new side compares with, or clamps to."""
        before, after = (
            {*_immediates(each for each in kernel.ptx if each.name in ("setp", "min"))}
            for kernel in self._kernels.values()
        )
        return sorted((each for each in after - before if isinstance(each, int)), reverse=True)

    @property
    def narrows_an_offset(self) -> bool:
        old, new = (each.function for each in self._kernels.values())
        return bool(old and new and offsets.narrows_an_offset(old, new))

    def _literals(self) -> Iterator[Number]:
        """Yields the numbers on the edited lines, first those that came or went."""
        blame = self.blame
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

    def note(self, side: Side, kernel: Kernel, done: EmulatedRun) -> None:
        if side == "old" and self._single_trips:
            for loop in loops.repeated(kernel, done):
                self._single_trips.pop(loop, None)
        is_open = kernel is self._kernels[side] and bool(self.unpassed_bounds)
        changed = self._changed if side == "old" else {}
        for instruction, outcomes in done.reached() if self._left or is_open or changed else ():
            if is_open and (bound := self._bounds.get((side, instruction.line))):
                bound[1].update(outcomes)
            if place := place_of(kernel, instruction):
                self._left -= {_Goal(side, place, each) for each in (None, *outcomes)}
                changed.get(place, set()).update(outcomes)

    @property
    def unpassed_bounds(self) -> list[int]:
        """The constants of edited comparisons that have gone only one way, the largest first."""
        return sorted({most for most, seen in self._bounds.values() if len(seen) < 2}, reverse=True)

    @functools.cached_property
    def edits_an_old_comparison(self) -> bool:
        return any(self._edited_comparisons("old"))

    def turns(self, kernel: Kernel, done: EmulatedRun) -> set[tuple[int, bool]]:
        """The outcomes that the edited comparisons had in a run of the old side, by line of PTX."""
        edited = {place for _, place in self._edited_comparisons("old")}
        return {
            (instruction.line, each)
            for instruction, outcomes in done.reached()
            for each in outcomes
            if place_of(kernel, instruction) in edited
        }

    @property
    def are_met(self) -> bool:
        return not self._left

    def unreached(self, origin: Origin | None) -> Iterator[Observation]:
        """Yields a gap for each stretch of edited lines that have code, none of which ran."""
        lines = {(side, place) for side, place, outcome in self._left if outcome is None}
        for side, place in sorted(lines):
            if (side, place._replace(line=place.line - 1)) not in lines:
                at = self.blame.fields(place, side)
                message = f"the edit at {at['file']}:{place.line}{' (old)' * (side == 'old')}"
                yield missing("never-ran", f"{message} never ran", _REMEDIES[origin], **at)


def _placed(kernel: Kernel) -> Iterator[tuple[Instruction, Place]]:
    return ((each, place) for each in kernel.ptx if (place := place_of(kernel, each)))


def _immediates(instructions: Iterable[Instruction]) -> Iterator[Number]:
    for each in instructions:
        types = decode(each.opcode).types
        for operand in each.operands:
            if isinstance(operand, Float):
                yield operand.value
            elif (
                isinstance(operand, int)
                and types[-1:] == ("b32",)
                and abs(operand) >> _MANTISSA_BITS
            ):
                # A float, as Triton writes one.
                yield from struct.unpack("<f", (operand % 2**32).to_bytes(4, "little"))
            elif isinstance(operand, int):
                yield operand
