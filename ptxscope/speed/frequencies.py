"""How often each machine instruction runs, from how often the PTX that it came from did.

The emulator runs PTX. ptxas then unrolls, hoists, merges and drops, but its line table says which
line of PTX each instruction came from. A region's instructions run equally often, so they vote.
"""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ptxscope.ptx.flow import Flow
from ptxscope.sass import regions
from ptxscope.sass.listing import SassInstruction
from ptxscope.sass.regions import Region
from ptxscope.speed.products import product_size
from ptxscope.speed.ptx_lines import PtxLine

# ptxas makes one of these from one line of PTX, and seldom moves it to another block.
_ANCHORS = re.compile(
    r"FFMA|FADD|FMUL|D(FMA|ADD|MUL)|HFMA2$|LD[GS]|ST[GS]|ATOM|RED|BAR|MUFU|SHFL|SYNCS|\w*MMA\.\d"
)
_JOINS = ("BSSY", "BSYNC", "NOP")  # their lines are those of whatever came before


class _Vote(NamedTuple):
    """What one line says of how often a region runs."""

    line: int
    ptx_warps: int
    warps: float
    is_anchor: bool


def executions(
    listing: Sequence[SassInstruction], lines: Mapping[int, PtxLine], entries: float | None
) -> list[float]:
    """For each instruction, the warps that come to it. `entries` come to the first, if known."""
    found: dict[int, float] = {}
    routines = regions.routines(listing)
    for name in sorted(routines, key=regions.is_library):
        flow = regions.usual_flow(routines[name])
        if regions.is_library(name):  # it has no PTX, so only what each call must run is counted
            calls = (each for each in listing if regions.target_of(each) == name and not each.guard)
            warps = sum(found.get(each.address, 0) for each in calls)
            found |= {each.address: warps for each in regions.regions(flow)[0].instructions}
        else:
            counts = _Election(flow, lines).counts(None if name else entries)
            found |= {each.address: n for block, n in counts.items() for each in flow.blocks[block]}
    return [found.get(each.address, 0.0) for each in listing]


class _Election:
    """Shares each line's runs out among its copies in one routine, region by region."""

    def __init__(self, flow: Flow[SassInstruction], lines: Mapping[int, PtxLine]) -> None:
        self.flow, self.lines = flow, lines
        self.regions = regions.regions(flow)
        known = [
            each for own in self.regions for each in own.instructions if self._is_telling(each)
        ]
        self.anchored = {each.ptx_line for each in known if _ANCHORS.match(each.opcode)}
        self.copies = [self._copies(each) for each in self.regions]
        self.left = {each.ptx_line: float(lines[each.ptx_line].warps) for each in known}
        self.alike = Counter(lines[line].warps for line in self.left)  # as a rule, one block of PTX
        self.places: dict[int, list[int]] = defaultdict(list)  # the regions that hold each line
        for index, own in enumerate(self.copies):
            for line in own:
                self.places[line].append(index)

    def counts(self, entries: float | None) -> dict[int, float]:
        """How many warps run each basic block."""
        found: dict[int, float] = {}
        for index, region in enumerate(self.regions):
            outer = region.outer
            while outer and not found[outer.blocks[0]]:  # a few moves' votes may have been wrong
                outer = outer.outer
            entered = found[outer.blocks[0]] if outer else None
            count = self._count(index, entered, found) if index or not entries else entries
            found |= dict.fromkeys(region.blocks, count)
            for line, copies in self.copies[index].items():
                self.left[line] = max(self.left[line] - count * copies, 0)
        # Moves that lead only to code that never ran did not run either.
        for region, own in reversed(list(zip(self.regions, self.copies, strict=True))):
            following = self.flow.successors[region.blocks[-1]]
            if following and not self.anchored & own.keys() and not region.loop:
                most = sum(found[each] for each in following)
                found |= dict.fromkeys(region.blocks, min(found[region.blocks[0]], most))
        return found

    def _is_telling(self, instruction: SassInstruction) -> bool:
        line = self.lines.get(instruction.ptx_line)
        if not line or instruction.opcode.startswith(_JOINS):
            return False
        if product_size(instruction.opcode):
            return bool(product_size(line.instruction.opcode))  # else the line table misplaced it
        return line.instruction.name != "wmma"  # which moves a fragment in any number of accesses

    def _copies(self, region: Region) -> dict[int, float]:
        """How many times over each line of PTX stands in it."""
        made: dict[int, Counter[str]] = defaultdict(Counter)
        for each in filter(self._is_telling, region.instructions):
            # Beside an anchor, whatever else is put down to its line is a move or a join.
            if each.ptx_line not in self.anchored or _ANCHORS.match(each.opcode):
                made[each.ptx_line][each.opcode] += 1
        copies: dict[int, float] = {}
        for line, own in made.items():
            size = sum(product_size(opcode) * count for opcode, count in own.items())
            whole = product_size(self.lines[line].instruction.opcode)
            copies[line] = size / whole if size else min(own.values())
        return copies

    def _count(self, index: int, entered: float | None, found: Mapping[int, float]) -> float:
        """`entered` is how often the code around it runs."""
        region, lines = self.regions[index], self.lines
        votes = [
            _Vote(n, lines[n].warps, self._vote(index, n, entered), n in self.anchored)
            for n in self.copies[index]
        ]
        most = entered or math.inf
        if region.loop:
            ends = [lines.get(self.flow.blocks[each][-1].ptx_line) for each in region.loop.latches]
            most = sum(n.warps if n and n.instruction.name == "bra" else math.inf for n in ends)
        elif index and not any(each.is_anchor for each in votes):
            before = self.flow.predecessors[region.blocks[0]]
            most = min(most, sum(found.get(each, 0) for each in before))
            # Its branch stayed in place, whatever ptxas works out again before it.
            votes = [each for each in votes if lines[each.line].name == "bra"] or votes
        own = [lines[each.line] for each in [n for n in votes if n.is_anchor] or votes]
        if own and all(each.instruction.guard and each.instruction.name != "bra" for each in own):
            most = min(most, max(each.active_warps for each in own))  # a guard that became a branch
        return min(most, self._elected(votes) if votes else entered or 0)

    def _vote(self, index: int, line: int, entered: float | None) -> float:
        """ptxas unrolls a loop far, and leaves what trips remain to shorter copies of it."""
        copies, is_loop = self.copies[index][line], bool(self.regions[index].loop)
        if not is_loop and line not in self.anchored:  # it may have been hoisted, or done again
            return self.lines[line].warps / copies
        later = [each for each in self.places[line] if each > index]
        if not later or not entered or line not in self.anchored:
            return self.left[line] / copies
        trips = self.left[line] / entered
        longest = max((self.copies[n][line] for n in later if self.regions[n].loop), default=0)
        if longest > copies:
            trips %= longest
        elif all(self.copies[each][line] >= copies for each in later):
            return self.left[line] / copies
        return entered * (trips // copies)

    def _elected(self, votes: Sequence[_Vote]) -> float:
        """ptxas folds short branches into the block before them, which then runs as often as that.

        So the busiest block of PTX decides, if most of it is here. A few lines were only hoisted.
        """
        groups: dict[int, list[_Vote]] = defaultdict(list)
        for each in votes:
            groups[each.ptx_warps].append(each)
        whole = [own for warps, own in groups.items() if 2 * len(own) > self.alike[warps]]
        return max(map(_median, [votes, *whole]))


def _median(votes: Sequence[_Vote]) -> float:
    anchors = [each for each in votes if each.is_anchor]
    return statistics.median_high([each.warps for each in anchors or votes])
