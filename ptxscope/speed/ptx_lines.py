"""What each line of PTX did in a launch."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ptxscope.emulator.traffic import Counted
from ptxscope.ptx.model import Instruction

# The emulator keeps their arrays in rows, and a GPU in tiles, so no waste can be told.
_TEXTURE_ACCESSES = ("tex", "tld4", "suld", "sust")


@dataclass(slots=True)
class Requests:
    """A line's requests to one memory space, as `Requests` in the core's interface.h has them."""

    requests: float
    lanes: float
    addresses: float
    sectors: float
    ideal_sectors: float
    lines: float
    misses: float
    missed_lines: float
    missed_requests: float
    partial_sectors: float
    turns: float
    blocks: float
    warps: float
    wavefronts: list[float]
    ideal_wavefronts: list[float]
    worst_excess: int
    worst_lanes: int
    worst_addresses: list[int]

    @property
    def address(self) -> int:
        """Some address that these requests touched."""
        return self.worst_addresses[max(self.worst_lanes.bit_length() - 1, 0)]

    def take_as_ideal(self) -> None:
        self.ideal_sectors, self.wavefronts = self.sectors, self.ideal_wavefronts

    def add(self, other: "Requests") -> None:
        for each in dataclasses.fields(self):
            own, more = getattr(self, each.name), getattr(other, each.name)
            if each.name.endswith("wavefronts"):
                setattr(self, each.name, [a + b for a, b in zip(own, more, strict=True)])
            elif not each.name.startswith("worst"):
                setattr(self, each.name, own + more)


@dataclass(slots=True)
class PtxLine:
    instruction: Instruction  # the last on it, where inline assembly has several
    warps: int = 0  # that came, whatever its guard
    threads: int = 0
    active: int = 0  # of those threads, the ones that its guard let through
    flops: Counter[str] = field(default_factory=Counter)
    spaces: dict[str, Requests] = field(default_factory=dict)  # "global", "shared" or "const"

    @property
    def name(self) -> str:
        return self.instruction.name

    @property
    def active_warps(self) -> float:
        """An upper bound on the warps in which some lane passed the guard."""
        requests = sum(each.requests for each in self.spaces.values())
        return min(requests or self.active, self.active)

    def writes(self, space: str) -> bool:
        """A copy names the space that it writes first."""
        opcode = self.instruction.opcode
        if opcode.startswith("cp."):
            return (opcode.find(".shared") < opcode.find(".global")) == (space == "shared")
        return opcode.startswith(("st", "sust", "wmma.store", "tensormap.replace"))


def ptx_lines(counted: Counted) -> dict[int, PtxLine]:
    """What each line did, keyed by its number in the PTX text."""
    found: dict[int, PtxLine] = {}
    kind = ""
    for op, (threads, skipped, _, _, warps, flops) in zip(
        counted.ops, counted.tallies.tolist(), strict=True
    ):
        if not op.instruction:
            continue
        line = found.setdefault(op.instruction.line, PtxLine(op.instruction))
        if op.is_counted and warps >= line.warps:
            line.instruction, line.warps, line.threads = op.instruction, warps, threads
            line.active = threads - skipped
        if op.flops:
            kind = op.flops[0]
            line.flops[kind] += op.flops[1] * (threads - skipped)
        if flops:  # of the instruction whose kind came last
            line.flops[kind] += flops
    for site, is_shared, *counts in counted.requests.tolist():
        if instruction := counted.ops[site].instruction:
            is_constant = ".const" in instruction.opcode or ".param" in instruction.opcode
            space = "shared" if is_shared else "const" if is_constant else "global"
            fields: list[Any] = [n if isinstance(n, int) else n.tolist() for n in counts]
            requests = Requests(*fields)
            if instruction.name in _TEXTURE_ACCESSES:
                requests.take_as_ideal()
            spaces = found[instruction.line].spaces
            if space in spaces:
                spaces[space].add(requests)
            else:
                spaces[space] = requests
    return found
