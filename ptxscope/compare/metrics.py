"""One kernel's numbers."""

import math
from typing import NamedTuple

from msgspec.structs import asdict

from ptxscope.hardware.occupancy import occupancy
from ptxscope.inputs.build import Kernel
from ptxscope.ptx import counts
from ptxscope.results import Metrics

DEFAULT_BLOCK = 256


class Geometry(NamedTuple):
    """How a kernel is launched, as far as occupancy cares."""

    threads: int
    source: str  # "--block", "launch file", "launch bounds" or "default"
    dynamic_shared_bytes: int | None = None


def bounded_threads(kernel: Kernel) -> int | None:
    bounds = kernel.machine.attributes.get("reqntid") or kernel.machine.attributes.get("maxntid")
    return math.prod(bounds) if bounds else None


def own_geometry(kernel: Kernel, partner: Kernel | None = None) -> Geometry:
    """A bound that only one side has holds for both, so that the two can be compared."""
    threads = bounded_threads(kernel) or (partner and bounded_threads(partner))
    source = "launch bounds" if threads else "default"
    return Geometry(threads or DEFAULT_BLOCK, source, kernel.build.dynamic_shared_bytes)


def measure(kernel: Kernel, geometry: Geometry) -> Metrics:
    machine, threads = kernel.machine, geometry.threads
    shared = machine.shared_bytes + (geometry.dynamic_shared_bytes or 0)
    resident = occupancy(kernel.build.arch, threads, machine.registers, shared, machine.barriers)
    fraction, limit = (resident.fraction, resident.limit) if resident else (None, None)
    bound = bounded_threads(kernel)
    if bound and (threads > bound or (threads != bound and "reqntid" in machine.attributes)):
        fraction, limit = 0.0, "launch bounds"
    return Metrics(
        **(counts.count(kernel.reachable) if kernel.function else {}),
        registers=machine.registers,
        spill_store_bytes=machine.spill_store_bytes,
        spill_load_bytes=machine.spill_load_bytes,
        stack_bytes=machine.stack_bytes,
        shared_bytes=machine.shared_bytes,
        dynamic_shared_bytes=geometry.dynamic_shared_bytes,
        sass_instructions=machine.instructions,
        occupancy=fraction,
        occupancy_limit=limit,
        block_threads=threads,
        block_source=geometry.source,
    )


def delta(old: Metrics, new: Metrics) -> dict[str, int | float]:
    before, after = asdict(old), asdict(new)
    return {
        name: after[name] - was
        for name, was in before.items()
        if isinstance(was, int | float) and isinstance(after[name], int | float)
    }
