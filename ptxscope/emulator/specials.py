"""PTX's special registers, but for the thread and block indices, which the core sets."""

import re
from collections.abc import Callable

from ptxscope.emulator.program import WARP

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
_UNIFORM = re.compile(r"%n(tid|ctaid)\.[xyz]|%envreg[12]|%dynamic_smem_size|WARP_SZ")


def is_uniform(name: str) -> bool:
    return bool(_UNIFORM.fullmatch(name))


def uniform_values(
    grid: tuple[int, int, int], block: tuple[int, int, int], shared_bytes: int, workspace: int
) -> dict[str, int]:
    """`workspace` is where the blocks of a cooperative launch count themselves in."""
    return {
        **{f"%ntid.{axis}": size for axis, size in zip("xyz", block, strict=True)},
        **{f"%nctaid.{axis}": size for axis, size in zip("xyz", grid, strict=True)},
        "%envreg1": workspace >> 32,
        "%envreg2": workspace % 2**32,
        "%dynamic_smem_size": shared_bytes,
        "WARP_SZ": WARP,
    }
