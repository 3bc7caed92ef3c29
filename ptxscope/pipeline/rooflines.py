"""Places each side of a kernel on a device's roofline, at the shapes that are timed."""

from collections.abc import Iterator

from msgspec.structs import replace

from ptxscope.cpu.workload import Workload, workload
from ptxscope.estimate import roofline
from ptxscope.hardware import descriptions
from ptxscope.hardware.descriptions import Device
from ptxscope.launch.expressions import Shape
from ptxscope.options import Options
from ptxscope.pipeline import on_cpu
from ptxscope.pipeline.jobs import Job, prepare
from ptxscope.pipeline.subjects import Subject
from ptxscope.results import Bound, KernelDiff, Roofline, Speed, Timing
from ptxscope.stats import agreement

Loads = tuple[Workload | str, Workload | str]  # each side's, or why it is not known


def with_rooflines(subject: Subject, result: KernelDiff, options: Options) -> KernelDiff:
    """On the device that was asked for, and on each known one that timed the kernel."""
    if not (subject.old and subject.new):
        return result
    if not subject.launch:
        notes = ["no roofline without a launch file"] if options.device else []
        return replace(result, notes=(*result.notes, *notes))
    timed = [speed for speed in result.speed if speed.old]
    asked = [descriptions.find(options.device)] if options.device else []
    local = descriptions.bundled_for([speed.gpu or "" for speed in timed])
    devices = asked + [d for d in local if not any(a.describes(d.driver_name) for a in asked)]
    if not devices:
        return result
    job = prepare(subject.old, subject.new, subject.launch)
    rooflines = [
        _roofline(device, shape, loads, timed)
        for shape, loads in _workloads(job, result.code == "identical", options)
        for device in devices
    ]
    warnings = (warning for device in asked for warning in device.warnings())
    speeds = tuple(_explained(speed, rooflines) for speed in result.speed)
    return replace(
        result, rooflines=tuple(rooflines), speed=speeds, notes=(*result.notes, *warnings)
    )


def _workloads(job: Job, is_same_code: bool, options: Options) -> Iterator[tuple[Shape, Loads]]:
    budget = None if options.static else on_cpu.budget(options)
    first = len(job.checks) if job.timings else 0
    for index, (before, after) in enumerate(job.timings or job.checks[:1], first):
        old = new = workload(job.old.at(index), before, options.seed, budget)
        if not is_same_code or before != after:
            new = workload(job.new.at(index), after, options.seed, budget)
        yield before.shape, (old, new)


def _roofline(device: Device, shape: Shape, loads: Loads, timed: list[Speed]) -> Roofline:
    speed = next((s for s in timed if s.shape == shape and device.describes(s.gpu or "")), None)
    return Roofline(
        device=device.name,
        gpu=speed.gpu if speed else None,
        shape=shape,
        old=_place(device, loads[0], speed, speed.old if speed else None),
        new=_place(device, loads[1], speed, speed.new if speed else None),
        reason=next((each for each in loads if isinstance(each, str)), None),
    )


def _place(
    device: Device, load: Workload | str, speed: Speed | None, timing: Timing | None
) -> Bound | None:
    if isinstance(load, str):
        return None
    found = roofline.bound(
        device, load.flops, load.bytes, launch_us=speed.empty_us if speed else None
    )
    found = replace(found, basis=load.basis)
    return roofline.achieved(found, timing.median_us) if timing and timing.median_us else found


def _explained(speed: Speed, rooflines: list[Roofline]) -> Speed:
    own = next(
        (r for r in rooflines if r.new and (r.gpu, r.shape) == (speed.gpu, speed.shape)), None
    )
    if not (own and own.new):
        return speed
    speed = replace(speed, limit=own.new.limit)
    return replace(speed, agreement=agreement.sentence(speed))
