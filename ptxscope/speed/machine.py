"""The machine instructions that a launch runs, each with the requests that it makes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ptxscope.emulator.traffic import SECTOR_BYTES, WIDTHS
from ptxscope.inputs.build import Kernel
from ptxscope.sass.control import Control, controls
from ptxscope.sass.listing import SassInstruction
from ptxscope.speed.frequencies import executions
from ptxscope.speed.ptx_lines import PtxLine, Requests

WORD_BYTES = 4
# The spaces that each reaches. A generic access reaches whichever its addresses lie in.
_SPACES = {
    **dict.fromkeys(("LDG", "STG", "ATOMG", "RED", "REDG", "SULD", "SUST"), ("global",)),
    **dict.fromkeys(("TEX", "TLD", "TLD4"), ("global",)),
    **dict.fromkeys(("LDS", "STS", "ATOMS", "LDSM", "STSM"), ("shared",)),
    **dict.fromkeys(("LD", "ST", "ATOM", "LDGSTS"), ("global", "shared")),
    "LDC": ("const",),
}
_ATOMICS = ("atom", "red")
_FIRST_TRIES = {(ptx, sass) for ptx in _ATOMICS for sass in ("LD", "LDS", "LDG")}
_PAST_L1 = re.compile(r"\.(BYPASS|STRONG\.(GPU|SYS))")


class SpaceAccess(NamedTuple):
    """All that one instruction asks of one space."""

    space: str
    requests: float
    wavefronts: float
    ideal_wavefronts: float
    sectors: float
    ideal_sectors: float
    lines: float
    addresses: float
    lanes: float
    turns: float  # that lanes at one address take
    misses: float  # sectors that go to L2
    missed_lines: float
    missed_requests: float
    partial_sectors: float
    address: int  # one that it touched

    @property
    def is_bulk(self) -> bool:
        return not self.requests


class MachineStep(NamedTuple):
    """One instruction of the listing, and what it did for the whole grid."""

    sass: SassInstruction
    control: Control
    warps: float  # that come to it
    ptx: PtxLine | None
    accesses: tuple[SpaceAccess, ...]

    @property
    def name(self) -> str:
        return name_of(self.sass)


def name_of(instruction: SassInstruction) -> str:
    return instruction.opcode.partition(".")[0]


def bytes_of(instruction: SassInstruction) -> int:
    """The bytes that each lane moves. Less than a word counts as a word."""
    bits = re.search(r"\.(64|128|256)\b", instruction.opcode)
    return int(bits[1]) // 8 if bits else WORD_BYTES


def steps_of(kernel: Kernel, lines: Mapping[int, PtxLine]) -> list[MachineStep]:
    """The kernel's machine instructions with their counts; empty if there is no line table."""
    functions = kernel.machine.functions
    steps: list[MachineStep] = []
    for function, listing in zip(functions, kernel.build.listings(functions), strict=True):
        counts = executions(listing, lines, _entries(kernel, function, lines))
        accesses = _accesses(listing, counts, lines)
        steps += (
            MachineStep(
                each, control, count, lines.get(each.ptx_line), tuple(accesses[each.address])
            )
            for each, control, count in zip(
                listing, controls(kernel.build.cubin.code(function)), counts, strict=True
            )
        )
    return steps if any(each.ptx for each in steps) else []


def _entries(kernel: Kernel, function: str, lines: Mapping[int, PtxLine]) -> int | None:
    """The warps that start it."""
    own = (each for each in kernel.functions if each.name == function)
    numbers = (instruction.line for each in own for instruction in each.instructions)
    return next((lines[number].warps for number in numbers if number in lines), None)


def _accesses(
    listing: Sequence[SassInstruction], counts: Sequence[float], lines: Mapping[int, PtxLine]
) -> dict[int, list[SpaceAccess]]:
    """Maps each instruction's address to its accesses.

    A line of PTX that ptxas dropped or merged makes no request.
    """
    made: dict[tuple[int, str], list[tuple[SassInstruction, float]]] = defaultdict(list)
    for each, count in zip(listing, counts, strict=True):
        line = lines.get(each.ptx_line)
        # ptxas pads copies with loads that never run, and loads what an atomic's loop starts from.
        if (
            count
            and line
            and each.guard != "@!PT"
            and (line.name, name_of(each)) not in _FIRST_TRIES
        ):
            for space in _SPACES.get(name_of(each), ()):
                made[each.ptx_line, space].append((each, count))
    # One lane makes a warp's atomic, where ptxas can tell that they all have one address.
    voting = (lines.get(each.ptx_line) for each in listing if name_of(each) in ("VOTE", "VOTEU"))
    has_leader = any(each and each.name in _ATOMICS for each in voting)
    found: dict[int, list[SpaceAccess]] = defaultdict(list)
    for (number, space), own in made.items():
        line = lines[number]
        if (asked := line.spaces.get(space)) and asked.requests:
            # Guards skip some, and no instruction makes more requests than its PTX did.
            runs = sum(count for _, count in own)
            came = max(line.warps, runs) if any(each.guard for each, _ in own) else runs
            rate = min(asked.requests / came, 1)
            for each, count in own:
                access = access_of(space, asked, count * rate, bytes_of(each))
                if name_of(each) == "LDSM" and line.instruction.name == "wmma":
                    # The emulator loads its tiles one by one.
                    access = access_of(space, asked, asked.requests * count / runs, WORD_BYTES)
                    access = access._replace(requests=count)
                if has_leader and each.guard and asked.addresses == asked.requests:
                    access = access._replace(turns=access.requests)
                found[each.address].append(_with_misses(access, asked, count / runs, each))
    return found


def _with_misses(
    access: SpaceAccess, asked: Requests, share: float, instruction: SassInstruction
) -> SpaceAccess:
    """Adds the L1 misses. Merged accesses make fewer requests, but miss as many sectors."""
    if access.space == "global" and _PAST_L1.search(instruction.opcode):
        missed = access.sectors, access.lines, access.requests
    else:
        missed = (
            min(asked.misses * share, access.sectors),
            min(asked.missed_lines * share, access.lines),
            min(asked.missed_requests * share, access.requests),
        )
    access = access._replace(misses=missed[0], missed_lines=missed[1], missed_requests=missed[2])
    # Stores that ptxas merged fill sectors that each would have written in part.
    wasted = 2 * max(access.sectors - access.ideal_sectors, 0)
    is_merged = bytes_of(instruction) > WORD_BYTES and access.partial_sectors > wasted
    return access._replace(partial_sectors=wasted) if is_merged else access


def access_of(space: str, asked: Requests, requests: float, width: int) -> SpaceAccess:
    """Some of a PTX line's requests, at the width that ptxas gave them."""
    share, at = requests / asked.requests, WIDTHS.index(min(width, WIDTHS[-1]))
    merged_sectors = min(asked.addresses * width / SECTOR_BYTES, asked.sectors) if at else 0
    return SpaceAccess(
        space=space,
        requests=requests,
        wavefronts=asked.wavefronts[at] * share,
        ideal_wavefronts=asked.ideal_wavefronts[at] * share,
        sectors=asked.sectors * share,
        ideal_sectors=max(asked.ideal_sectors, merged_sectors) * share,
        lines=asked.lines * share,
        addresses=asked.addresses * share,
        lanes=asked.lanes * share,
        turns=asked.turns * share,
        misses=asked.misses * share,
        missed_lines=asked.missed_lines * share,
        missed_requests=asked.missed_requests * share,
        partial_sectors=asked.partial_sectors * share,
        address=asked.address,
    )


def bulk_accesses(line: PtxLine) -> Iterator[SpaceAccess]:
    """The accesses of copy engines and tensor cores, which make no request."""
    for space, own in line.spaces.items():
        if not own.requests:
            yield SpaceAccess(
                space=space,
                requests=0,
                wavefronts=own.wavefronts[0],
                ideal_wavefronts=own.wavefronts[0],
                sectors=own.sectors,
                ideal_sectors=own.sectors,
                lines=0,
                addresses=0,
                lanes=0,
                turns=0,
                misses=own.misses,
                missed_lines=own.missed_lines,
                missed_requests=0,
                partial_sectors=0,
                address=own.address,
            )
