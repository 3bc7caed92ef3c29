"""Counts each side's accesses and estimates its time, with no GPU."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ptxscope.compare.blame import Blame
from ptxscope.errors import PtxscopeError
from ptxscope.hardware import descriptions
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.options import Options
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.jobs import Job
from ptxscope.results import Estimate, Finding, Origin, Speed, Traffic, TrafficDiff
from ptxscope.review import signals
from ptxscope.review.signals import Signals
from ptxscope.review.subjects import Subject
from ptxscope.speed import findings, line_changes, model, verdicts
from ptxscope.speed.counters import traffic_of
from ptxscope.speed.demand import Demand
from ptxscope.speed.sampling import NoSample, sample
from ptxscope.toolchain import tools

_GUESSED = "a guessed launch says nothing of speed; give a launch file, or --run"


class _Side(NamedTuple):
    demand: Demand
    traffic: Traffic

    def on(self, device: DeviceDescription) -> "_Side":
        if device is self.demand.device:
            return self
        return self._replace(demand=Demand(self.demand.sample, device))


class Estimated(NamedTuple):
    estimates: tuple[Estimate, ...] = ()
    traffic: TrafficDiff | None = None
    findings: tuple[Finding, ...] = ()  # that only a run can give


def estimated(ran: Signals, is_same_code: bool, options: Options) -> Estimated:
    job, outcome = ran.job, Estimated()
    if not job.origin or (job.origin == "guessed" and not ran.executed):
        return outcome
    if job.is_alone:
        alone, found = _count_new_side(job, options)
        return Estimated((), TrafficDiff(old=None, new=alone, lines=()) if alone else None, found)
    cases = _cases(job)
    if is_same_code and all(_is_launched_alike(each) for each in cases):
        return outcome
    devices = _devices(job.new.build.arch, ran.speed, options)
    count = functools.partial(_side, origin=job.origin, device=devices[0], options=options)
    estimates: list[Estimate] = []
    for case in cases:
        try:
            with tools.threads(min(options.workers, 2)) as pool:
                old, new = pool.map(count, ("old", "new"), case.sides)
        except NoSample as error:
            shape = case.old.plan.shape
            estimates.append(Estimate(verdict="unclear", shape=shape, reason=str(error)))
            continue
        estimates += (_estimate(old.on(each), new.on(each)) for each in devices)
        outcome = _with_counts(outcome, old, new)
    return outcome._replace(estimates=tuple(estimates))


def count_alone(subject: Subject, options: Options) -> tuple[Traffic | None, tuple[Finding, ...]]:
    """Counts the new side of a kernel that has a launch and has not been run."""
    return _count_new_side(signals.job_of(subject, with_timings=True), options)


def _count_new_side(job: Job, options: Options) -> tuple[Traffic | None, tuple[Finding, ...]]:
    if not (job.origin and (cases := _cases(job))):
        return None, ()
    device = _devices(job.new.build.arch, (), options)[0]
    try:
        side = _side("new", cases[0].new, job.origin, device, options)
    except NoSample:
        return None, ()
    return side.traffic, _findings(side, None)


def _cases(job: Job) -> Sequence[Case]:
    """The cases that would be timed, or else the largest that is checked."""
    by_size = sorted(job.checks, key=lambda each: -sum(b.nbytes for b in each.new.plan.buffers))
    return job.timings or by_size[:1]


def _is_launched_alike(case: Case) -> bool:
    old, new = ((plan.grid, plan.block, plan.shared_bytes, plan.arguments) for plan in case.plans)
    return old == new


def _devices(arch: str, speeds: Sequence[Speed], options: Options) -> list[DeviceDescription]:
    """The one that was asked for and those that timed it, or else one that suits the code."""
    timed = [speed.gpu or "" for speed in speeds if speed.old]
    return descriptions.chosen(options.device, timed) or [descriptions.nearest(arch)]


def _side(
    name: str, side: Runnable, origin: Origin, device: DeviceDescription, options: Options
) -> _Side:
    try:
        found = sample(*side, options.running.seed, emulator.budget(options.running))
    except NoSample as error:
        raise NoSample(f"{name} side: {error}") from None
    return _Side(Demand(found, device), traffic_of(found, origin))


def _estimate(old: _Side, new: _Side) -> Estimate:
    device = new.demand.device.name

    def with_no_times(reason: str) -> Estimate:
        return Estimate(verdict="unclear", device=device, shape=old.traffic.shape, reason=reason)

    if new.traffic.launch == "guessed":
        return with_no_times(_GUESSED)
    try:
        before, after = (
            verdicts.Estimated(
                model.forecast(each.demand), each.traffic, each.demand.sample.listing
            )
            for each in (old, new)
        )
    except PtxscopeError as error:
        return with_no_times(str(error))
    return verdicts.estimate(before, after, device)


def _with_counts(outcome: Estimated, old: _Side, new: _Side) -> Estimated:
    """The first shape gives the counts, and any shape may give a finding."""
    blame = Blame(old.demand.sample.kernel.build.sources, new.demand.sample.kernel.build.sources)
    pairs = line_changes.paired(old.traffic, new.traffic, blame)
    former = {(each.path, each.line): each.old.counters for each in pairs if each.old and each.new}
    before = findings.Before(old.demand, old.traffic.counters, former)
    known = {each.rule for each in outcome.findings}
    more = [each for each in _findings(new, before) if each.rule not in known]
    traffic = TrafficDiff(old=old.traffic, new=new.traffic, lines=line_changes.changed(pairs))
    return outcome._replace(traffic=outcome.traffic or traffic, findings=(*outcome.findings, *more))


def _findings(new: _Side, old: findings.Before | None) -> tuple[Finding, ...]:
    try:
        return tuple(findings.findings(new.demand, new.traffic, old))
    except PtxscopeError:  # the user's device file lacks a rate, which the estimate names
        device = descriptions.nearest(new.demand.sample.kernel.build.arch)
        old = old._replace(demand=Demand(old.demand.sample, device)) if old else None
        return tuple(findings.findings(new.on(device).demand, new.traffic, old))
