"""The share of a multiprocessor's warps that a kernel can keep resident, and what limits it."""

import functools
from typing import NamedTuple

from ptxscope.hardware.architectures import (
    MAX_BLOCK_THREADS,
    MULTIPROCESSORS,
    WARP_SIZE,
    capability,
    reserved_shared_bytes,
)

_PARTITIONS = 4
_PARTITION_REGISTERS = 16384
_REGISTER_UNIT = 256  # a warp's registers are granted in multiples of this
_SHARED_UNIT_SINCE_AMPERE, _SHARED_UNIT_BEFORE = 128, 256  # likewise, for a block's shared memory


class Occupancy(NamedTuple):
    blocks: int  # 0 when the kernel cannot launch
    fraction: float
    limit: str  # "warps", "registers", "shared memory", "blocks", "barriers" or "block size"


@functools.lru_cache(256)
def occupancy(
    arch: str, threads: int, registers: int, shared_bytes: int, barriers: int = 1
) -> Occupancy | None:
    """The blocks that fit on a multiprocessor, or None for an unknown architecture.

    Assumes that the kernel opts in to all the shared memory.
    """
    if not (sm := MULTIPROCESSORS.get(capability(arch))):
        return None
    if threads > MAX_BLOCK_THREADS:
        return Occupancy(0, 0.0, "block size")
    shared_unit = _SHARED_UNIT_SINCE_AMPERE if capability(arch) >= 80 else _SHARED_UNIT_BEFORE
    warps = _round_up(threads, WARP_SIZE) // WARP_SIZE
    warp_registers = _round_up(max(registers, 1) * WARP_SIZE, _REGISTER_UNIT)
    block_shared = _round_up(max(shared_bytes + reserved_shared_bytes(arch), 1), shared_unit)
    limits = {
        "warps": sm.threads // WARP_SIZE // warps,
        "registers": _PARTITION_REGISTERS // warp_registers * _PARTITIONS // warps,
        "shared memory": sm.shared_kb * 1024 // block_shared,
        "blocks": sm.blocks,
    }
    if sm.barriers and barriers:
        limits["barriers"] = sm.barriers // barriers
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps * WARP_SIZE / sm.threads, limit)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
