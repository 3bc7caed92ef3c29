"""time ≥ launches × overhead + max(FLOPs / peak, bytes / bandwidth). A bound, not a forecast."""

from collections.abc import Mapping

from msgspec.structs import replace

from ptxscope.hardware.descriptions import ASSUMED_LAUNCH_US, DeviceDescription
from ptxscope.results import Bound


def bound(
    device: DeviceDescription,
    flops: Mapping[str, float],
    dram_bytes: float,
    launches: int = 1,
    launch_us: float | None = None,
) -> Bound:
    """`flops` is by kind. Kinds run on units of their own, so the busiest sets the peak."""
    busy = {kind: count / device.teraflops(kind) / 1e6 for kind, count in flops.items() if count}
    compute_us = max(busy.values(), default=0.0)
    total = sum(flops.values())
    memory_us = dram_bytes / device.gigabytes_per_second / 1e3
    given = device.numbers.get("launch_overhead_us") if launch_us is None else launch_us
    overhead_us = launches * (ASSUMED_LAUNCH_US if given is None else given)
    peak = total / compute_us / 1e6 if compute_us else device.peaks.get("fp32_sm")
    parts = {"launch": overhead_us, "memory": memory_us, "compute": compute_us}
    return Bound(
        flops=total,
        bytes=dram_bytes,
        intensity=total / dram_bytes if dram_bytes else None,
        peak_teraflops=peak,
        peak_gigabytes_per_second=device.gigabytes_per_second,
        ridge=peak and 1e3 * peak / device.gigabytes_per_second,
        launch_us=overhead_us,
        launch_assumed=given is None,
        memory_us=memory_us,
        compute_us=compute_us,
        bound_us=overhead_us + max(memory_us, compute_us),
        limit=max(parts, key=parts.__getitem__),
    )


def achieved(of: Bound, measured_us: float) -> Bound:
    return replace(
        of,
        measured_us=measured_us,
        teraflops=of.flops / measured_us / 1e6,
        gigabytes_per_second=of.bytes / measured_us / 1e3,
        share_of_bound=of.bound_us / measured_us,
    )
