"""How many blocks of a launch run at once on the device that the emulator stands in for."""

import functools
import math
from typing import NamedTuple

from ptxscope.hardware import descriptions
from ptxscope.hardware.occupancy import occupancy
from ptxscope.inputs.build import Kernel
from ptxscope.launch.spec import Triple

_default = functools.cache(descriptions.nearest)


class Residency(NamedTuple):
    device: str
    multiprocessors: int
    blocks_on_each: int
    limit: str  # the resource that runs out

    @property
    def blocks(self) -> int:
        return self.multiprocessors * self.blocks_on_each


def of(
    kernel: Kernel, block: Triple, shared_bytes: int, device: str | None, arch: str | None = None
) -> Residency | None:
    """Returns how many blocks fit at once, or None if unknown.

    `arch` is the GPU's, where it is not that of the code.
    """
    machine, arch = kernel.machine, arch or kernel.build.arch
    shared = machine.shared_bytes + shared_bytes
    held = occupancy(arch, math.prod(block), machine.registers, shared, machine.barriers)
    if not (held and held.blocks):
        return None
    chosen = descriptions.find(device) if device else None
    if not (chosen and "SM_count" in chosen.numbers):
        chosen = _default(arch)
    return Residency(chosen.name, chosen.multiprocessors, held.blocks, held.limit)
