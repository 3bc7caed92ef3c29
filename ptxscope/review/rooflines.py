"""Places each side of a kernel on a device's roofline, at the shapes that are timed."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.gpu.discovery import Survey
from ptxscope.hardware import descriptions
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.launch.expressions import Shape
from ptxscope.options import Options
from ptxscope.outputs.engines import emulator, gpu
from ptxscope.outputs.jobs import Job, prepare
from ptxscope.results import Bound, KernelRooflines, Roofline, Speed, Timing
from ptxscope.review import caveats, signals
from ptxscope.review.signals import Signals
from ptxscope.review.subjects import Subject
from ptxscope.speed import roofline
from ptxscope.speed.statistics import agreement
from ptxscope.speed.workload import UnknownWorkload, Workload, workload


class Loads(NamedTuple):
    old: Workload | None
    new: Workload | None
    reason: str | None  # why a side has none


def placed(
    subject: Subject,
    ran: Signals | None,
    is_same_code: bool,
    speeds: tuple[Speed, ...],
    options: Options,
) -> tuple[tuple[Roofline, ...], tuple[Speed, ...], tuple[str, ...]]:
    """A pair's rooflines, its timings with what limits them, and any notes."""
    if not subject.origin:
        return (), speeds, ("no roofline without a launch file",) * bool(options.device)
    job = ran.job if ran else signals.job_of(subject, with_timings=True)
    rooflines = _on_devices(job, is_same_code, speeds, options)
    return rooflines, tuple(_explained(each, rooflines) for each in speeds), (*_warnings(options),)


def of_kernels(
    found: Sequence[Subject], survey: Survey, options: Options
) -> tuple[KernelRooflines, ...]:
    """Rooflines of kernels with no old side. They are timed if there is a GPU."""
    jobs = {each: prepare(each.kernel, each.kernel, each.calls) for each in found}
    is_timed = options.speed.timing and not options.static
    requests = [gpu.Request(job, {}, job.timings if is_timed else []) for job in jobs.values()]
    measured = dict(zip(jobs.values(), gpu.observe(requests, survey, options), strict=True))

    def alone(subject: Subject, job: Job) -> KernelRooflines:
        speeds = [speed for _, speed in measured[job].speeds]
        doubts = caveats.of_launch(dataclasses.replace(subject, old=job.new))
        return KernelRooflines(
            name=job.new.name,
            arch=job.new.build.arch,
            notes=(*job.new.caveats.notes, *doubts, *_warnings(options)),
            rooflines=tuple(
                replace(each, old=None) for each in _on_devices(job, True, speeds, options)
            ),
        )

    return tuple(alone(*each) for each in jobs.items())


def _warnings(options: Options) -> Sequence[str]:
    return tuple(descriptions.find(options.device).warnings()) if options.device else ()


def _on_devices(
    job: Job, is_same_code: bool, speeds: Sequence[Speed], options: Options
) -> tuple[Roofline, ...]:
    """Rooflines on the device that was asked for, and on each known one that timed the kernel."""
    timed = [speed for speed in speeds if speed.old]
    devices = descriptions.chosen(options.device, [speed.gpu or "" for speed in timed])
    return tuple(
        _roofline(device, shape, loads, timed)
        for shape, loads in (_workloads(job, is_same_code, options) if devices else ())
        for device in devices
    )


def _workloads(job: Job, is_same_code: bool, options: Options) -> Iterator[tuple[Shape, Loads]]:
    budget = None if options.static else emulator.budget(options.running)
    for case in job.timings or job.checks[:1]:
        is_alike = is_same_code and case.old.plan == case.new.plan
        found: list[Workload | None] = []
        reason = None
        for side in case.sides[: 1 if is_alike else 2]:
            try:
                found.append(workload(*side, options.running.seed, budget))
            except UnknownWorkload as error:
                found.append(None)
                reason = reason or str(error)
        yield case.old.plan.shape, Loads(found[0], found[-1], reason)


def _roofline(
    device: DeviceDescription, shape: Shape, loads: Loads, timed: list[Speed]
) -> Roofline:
    speed = next((s for s in timed if s.shape == shape and device.describes(s.gpu or "")), None)
    return Roofline(
        device=device.name,
        gpu=speed.gpu if speed else None,
        shape=shape,
        old=_place(device, loads.old, speed, speed.old if speed else None),
        new=_place(device, loads.new, speed, speed.new if speed else None),
        reason=loads.reason,
    )


def _place(
    device: DeviceDescription, load: Workload | None, speed: Speed | None, timing: Timing | None
) -> Bound | None:
    if load is None:
        return None
    found = roofline.bound(
        device, load.flops, load.bytes, launch_us=speed.empty_us if speed else None
    )
    found = replace(found, basis=load.basis)
    return roofline.achieved(found, timing.median_us) if timing and timing.median_us else found


def _explained(speed: Speed, rooflines: Sequence[Roofline]) -> Speed:
    own = next(
        (r for r in rooflines if r.new and (r.gpu, r.shape) == (speed.gpu, speed.shape)), None
    )
    if not (own and own.new):
        return speed
    speed = replace(speed, limit=own.new.limit)
    return replace(speed, agreement=agreement.sentence(speed))
