"""What each machine instruction asks of a multiprocessor's units, and when its result comes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ptxscope.emulator.traffic import LINE_BYTES, SECTOR_BYTES
from ptxscope.hardware import rates
from ptxscope.hardware.architectures import WARP_SIZE
from ptxscope.hardware.rates import Speeds
from ptxscope.speed.machine import WORD_BYTES, MachineStep, SpaceAccess, bulk_accesses, bytes_of
from ptxscope.speed.products import product_size, rated_as
from ptxscope.speed.ptx_lines import PtxLine
from ptxscope.speed.reuse import Memory

Busy = dict[str, float]  # cycles by unit, summed over the multiprocessors

_PIPES = {
    "FP32": "FFMA FADD FMUL IMAD IMUL IDP HFMA2 HADD2 HMUL2",
    "integer multiply": "IMAD IMUL IDP",
    "FP64": "DFMA DADD DMUL DSETP",
    "special functions": "MUFU F2I I2F F2F FRND FCHK POPC FLO BREV REDUX",
    "integer": "IADD3 IADD VIADD LEA LOP3 SHF SEL FSEL ISETP FSETP FSET IMNMX VIMNMX FMNMX PRMT "
    "PLOP3 MOV IABS I2FP F2FP VIADDMNMX SGXT BMSK",
}
_PIPES_OF = {
    name: [pipe for pipe, names in _PIPES.items() if name in names.split()]
    for name in " ".join(_PIPES.values()).split()
}
_WIDE_PASSES = 2  # of a product's upper half
_RESULT_CYCLES = 24  # from within the multiprocessor, as from shared memory or a shuffle
_SPECIAL_CYCLES = 17
_CONSTANT_CYCLES = 2  # for each address
_SWAP_WAVEFRONTS = 10  # for a trip of the loop that adds a float in shared memory
ASYNCHRONOUS_PRODUCTS = ("wgmma", "tcgen05")


class Cost(NamedTuple):
    step: MachineStep
    busy: Busy
    result_cycles: float
    serial: float  # a block's warps, over those of them that run it


def summed(parts: Iterable[tuple[str, float]]) -> Busy:
    total: Busy = defaultdict(float)
    for unit, cycles in parts:
        total[unit] += cycles
    return total


class Pricing:
    """Works out what each instruction costs, for one launch on one device."""

    def __init__(self, speeds: Speeds, memory: Memory) -> None:
        self.speeds, self.model, self.memory = speeds, speeds.model, memory

    def of_steps(
        self, steps: Sequence[MachineStep], lines: Mapping[int, PtxLine], warps: int
    ) -> list[Cost]:
        """A warp's own products are counted in the PTX, and shared out by size among these."""
        steps = [each for each in steps if each.warps]
        own = (each for each in lines.values() if each.name not in ASYNCHRONOUS_PRODUCTS)
        tensor = sum(map(self.tensor_cycles, own))
        sizes = [
            each.warps * product_size(each.sass.opcode) * ("GMMA" not in each.name)
            for each in steps
        ]
        whole = sum(sizes)
        serial = _serial(steps, warps)
        costs = [
            Cost(
                each, summed(self._busy(each)), self._result_cycles(each), serial.get(each.warps, 1)
            )
            for each in steps
        ]
        for cost, size in zip(costs, sizes, strict=True):
            if size:
                cost.busy["tensor cores"] = tensor * size / whole
        return costs

    def of_engines(self, line: PtxLine) -> Busy:
        """What goes on beside the warps. It is counted in the PTX, wherever ptxas starts it."""
        busy = summed(
            part for each in bulk_accesses(line) for part in self._of_access(each, line, 1)
        )
        if line.name in ASYNCHRONOUS_PRODUCTS:
            busy["tensor cores"] = self.tensor_cycles(line)
        return busy

    def load_cycles(self, access: SpaceAccess, warps: float) -> float:
        """The latency of a load, which waits for its slowest cache line."""
        model, source = self.model, self.memory.source_of(access.address)
        lines = access.missed_lines / access.missed_requests if access.missed_requests else 1
        from_dram = 1 - (1 - source.from_dram) ** lines
        beyond = model.L2_cycles + from_dram * (model.DRAM_cycles - model.L2_cycles)
        waits = 1 if access.is_bulk else min(access.missed_requests * source.awaited / warps, 1)
        return float(model.L1_cycles + waits * (beyond - model.L1_cycles))

    def tensor_cycles(self, line: PtxLine) -> float:
        share = 1 if line.name in ASYNCHRONOUS_PRODUCTS else self.model.mma_sync_share
        return sum(
            flops / share / self.speeds.flops(rated_as(kind, line.instruction.opcode))
            for kind, flops in line.flops.items()
            if flops and kind.startswith("tensor_")
        )

    def _result_cycles(self, step: MachineStep) -> float:
        if "special functions" in _PIPES_OF.get(step.name, ()):
            return _SPECIAL_CYCLES
        if step.name == "LDL":
            model = self.model
            return model.L1_cycles + self.memory.stack.beyond_l1 * (
                model.L2_cycles - model.L1_cycles
            )
        loads = (each for each in step.accesses if each.space == "global")
        cycles = max((self.load_cycles(each, step.warps) for each in loads), default=_RESULT_CYCLES)
        return cycles + sum(each.wavefronts for each in step.accesses) / step.warps

    def _busy(self, step: MachineStep) -> Iterator[tuple[str, float]]:
        yield "issue", step.warps / rates.SCHEDULERS
        passes = _WIDE_PASSES if step.sass.opcode.startswith(("IMAD.WIDE", "IMAD.HI")) else 1
        for pipe in _PIPES_OF.get(step.name, ()):
            yield pipe, passes * step.warps * WARP_SIZE / self.speeds.lanes[pipe]
        words = bytes_of(step.sass) // WORD_BYTES
        if step.name in ("LDL", "STL", "SHFL"):
            yield "load-store", step.warps * max(self.speeds.sm.request_cycles, words)
        if step.name in ("LDL", "STL"):
            stack, moved = self.memory.stack, step.warps * WARP_SIZE * bytes_of(step.sass)
            weight = stack.beyond_l1 if step.name == "LDL" else self.model.L2_write_sectors
            yield "L2", moved * weight / self.model.L2_bytes_per_SM_cycle
            yield "DRAM", moved * stack.from_dram / self.speeds.dram_bytes
        for each in step.accesses:
            assert step.ptx
            if each.space == "shared" and step.name.startswith("ATOM"):
                each = each._replace(wavefronts=_atomic_wavefronts(each, step.sass.opcode))
            yield from self._of_access(each, step.ptx, words)

    def _of_access(
        self, access: SpaceAccess, line: PtxLine, words: int
    ) -> Iterator[tuple[str, float]]:
        sm, model = self.speeds.sm, self.model
        if access.space == "const":  # it gives one address at a time
            yield "constant cache", access.addresses * _CONSTANT_CYCLES
            return
        cycles = access.wavefronts * sm.wavefront_cycles
        if access.space == "global":
            # A copy passes L1 once, which is counted where it lands. A load that misses, twice.
            fills = 0 if line.writes("global") else access.misses * SECTOR_BYTES / LINE_BYTES
            cycles = max(cycles, access.requests * words * sm.wavefront_cycles) + fills
            cycles = 0 if access.is_bulk or line.name == "cp" else cycles
        least = max(access.requests * sm.request_cycles, access.lines / rates.LINES_PER_CYCLE)
        yield "load-store", max(cycles, least)
        if access.space != "global":
            return
        if line.writes("global"):
            partial = min(access.partial_sectors, access.missed_lines)
            sectors = max(
                access.misses * model.L2_write_sectors, partial * model.L2_partial_write_sectors
            )
        else:
            sectors = max(access.misses, access.missed_lines * model.L2_request_sectors)
            source = self.memory.source_of(access.address)
            sectors *= source.beyond_l1 if access.requests else 1
            sectors *= (1 + (source.readers - 1) * model.L2_common_read_sectors) / source.readers
        yield "L2", sectors * SECTOR_BYTES / model.L2_bytes_per_SM_cycle


def _serial(steps: Sequence[MachineStep], warps: int) -> dict[float, float]:
    """Maps an instruction's run count to the block's warps over those that run it.

    The accesses that run equally often tell which warps those are.
    """
    found: dict[float, float] = {}
    for step in steps:
        for access in (each for each in step.accesses if each.requests >= step.warps):
            assert step.ptx
            asked = step.ptx.spaces[access.space]
            own = warps * asked.blocks / max(asked.warps, 1)
            found[step.warps] = min(found.get(step.warps, own), own)
    return found


def _atomic_wavefronts(access: SpaceAccess, opcode: str) -> float:
    """Lanes at one address take turns, unless they only count."""
    if ".CAS" in opcode:
        return access.wavefronts + access.turns * _SWAP_WAVEFRONTS
    return access.wavefronts + (0 if ".POPC" in opcode else access.turns - access.requests)
