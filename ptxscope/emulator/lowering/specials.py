"""PTX's special registers, but for the thread and block indices, which the core sets."""

import math
import re
from collections.abc import Callable

from ptxscope.emulator.lowering.program import WARP
from ptxscope.launch.spec import Triple
from ptxscope.support.core_interface import CORE

RANK_SHIFT: int = (
    CORE.kSharedRankShift
)  # where a shared address has its block's rank in the cluster
LANE_VALUES: dict[str, Callable[[int], int]] = {
    "%laneid": lambda lane: lane,
    "%lanemask_eq": lambda lane: 1 << lane,
    "%lanemask_lt": lambda lane: (1 << lane) - 1,
    "%lanemask_le": lambda lane: (2 << lane) - 1,
    "%lanemask_gt": lambda lane: -(2 << lane),
    "%lanemask_ge": lambda lane: -(1 << lane),
}
# Each with the bits of the core's count that it leaves off.
CLOCKS = {
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), 0),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), 32),
}
_UNIFORM = re.compile(
    r"%(ntid|nctaid|nclusterid|cluster_n?ctaid)\.[xyz]|%cluster_n?ctarank|%is_explicit_cluster"
    r"|%envreg[12]|%dynamic_smem_size|WARP_SZ"
)


def is_uniform(name: str) -> bool:
    return bool(_UNIFORM.fullmatch(name))


def coordinates(number: int, sizes: Triple) -> Triple:
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])


def cluster_values(grid: Triple, cluster: Triple | None, rank: int) -> dict[str, int]:
    """Returns the cluster's special registers, for the block of this rank."""
    sizes = cluster or (1, 1, 1)
    values = {
        "%cluster_ctarank": rank,
        "%cluster_nctarank": math.prod(sizes),
        "%is_explicit_cluster": 2**32 - 1 if cluster else 0,
    }
    for axis, blocks, size, place in zip("xyz", grid, sizes, coordinates(rank, sizes), strict=True):
        values[f"%nclusterid.{axis}"] = blocks // size
        values[f"%cluster_nctaid.{axis}"] = size
        values[f"%cluster_ctaid.{axis}"] = place
    return values


def uniform_values(
    grid: Triple, block: Triple, shared_bytes: int, workspace: int
) -> dict[str, int]:
    """Returns the launch's special registers.

    `workspace` is where the blocks of a cooperative launch count themselves in.
    """
    return {
        **{f"%ntid.{axis}": size for axis, size in zip("xyz", block, strict=True)},
        **{f"%nctaid.{axis}": size for axis, size in zip("xyz", grid, strict=True)},
        "%envreg1": workspace >> 32,
        "%envreg2": workspace % 2**32,
        "%dynamic_smem_size": shared_bytes,
        "WARP_SZ": WARP,
    }
