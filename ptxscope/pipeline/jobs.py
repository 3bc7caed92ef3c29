"""A pair of kernels with its bound launches: the one value that `outputs` and `speed` work on."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch.plan import Plan, bind
from ptxscope.outputs.judging import Trial
from ptxscope.pipeline.calls import Call, CallPair, Purpose
from ptxscope.results import Executed, Outputs

Origin = Literal["file", "guessed"]


class Runnable(NamedTuple):
    """Compiled code, and a launch that is bound to it."""

    kernel: Kernel
    plan: Plan


@dataclass(frozen=True, eq=False)
class Case:
    """One launch of each side. It is whole, and does not depend on where it came from."""

    old: Runnable
    new: Runnable
    purpose: Purpose

    @property
    def plans(self) -> tuple[Plan, Plan]:
        return self.old.plan, self.new.plan


@dataclass(frozen=True, eq=False)
class Job:
    old: Kernel  # for its name, sources and architecture; what runs is in the cases
    new: Kernel
    cases: list[Case]
    origin: Origin

    @property
    def checks(self) -> list[Case]:
        return [case for case in self.cases if case.purpose == "check"]

    @property
    def timings(self) -> list[Case]:
        return [case for case in self.cases if case.purpose == "time"]


class Checked(NamedTuple):
    outputs: Outputs
    trial: Trial | None = None  # the one that decided it
    executed: Executed | None = None


def prepare(old: Kernel, new: Kernel, calls: Iterable[CallPair], origin: Origin = "file") -> Job:
    """Raises if a launch does not fit either side, before anything has run."""
    target = functools.cache(target_of)

    def bound(call: Call, side: str) -> Runnable:
        label = "" if old is new else f" ({side} side)"
        plan = bind(call.launch, target(call.kernel), call.shape, call.path, label)
        return Runnable(call.kernel, plan)

    cases = [Case(bound(each.old, "old"), bound(each.new, "new"), each.purpose) for each in calls]
    return Job(old, new, cases, origin)
