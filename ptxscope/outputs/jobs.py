"""A pair of kernels with its bound launches: the one value that `outputs` and `speed` work on."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch import tuning
from ptxscope.launch.expressions import Shape
from ptxscope.launch.plan import bind
from ptxscope.launch.spec import LaunchPair, LaunchRefused
from ptxscope.outputs.calls import Call, CallPair, Purpose
from ptxscope.outputs.cases import Case, Runnable, is_unchanged
from ptxscope.outputs.labels import Label
from ptxscope.outputs.observations import Observation
from ptxscope.results import KernelRun, LaunchCounts, Origin, Side


class Unbound(NamedTuple):
    """A launch that does not fit its kernel."""

    purpose: Purpose
    shape: Shape
    reason: str
    is_refused: bool = False  # by CUDA, on the new side alone


@dataclass(frozen=True, eq=False)
class Job:
    old: Kernel  # for its name, sources and architecture; what runs is in the cases
    new: Kernel  # the same object, if the kernel has no old side
    cases: list[Case]
    origin: Origin | None
    known: tuple[Observation, ...] = ()  # what was seen, or missed, as the cases were made
    unbound: tuple[Unbound, ...] = ()
    launches: tuple[LaunchPair, ...] = ()  # that the cases came from, unless they were recorded
    guess: str | None = None  # as a launch file
    counts: LaunchCounts | None = None
    summaries: Mapping[Side, KernelRun] = field(default_factory=dict)  # of a program's launches
    other_shapes: Callable[[], Iterable[Case]] = tuple  # one of those launches at each shape

    @property
    def checks(self) -> list[Case]:
        return [case for case in self.cases if case.purpose == "check"]

    @property
    def timings(self) -> list[Case]:
        return [case for case in self.cases if case.purpose == "time"]

    @property
    def is_alone(self) -> bool:
        return self.old is self.new


def prepare(old: Kernel, new: Kernel, calls: Iterable[CallPair], origin: Origin = "file") -> Job:
    """Binds a job's launches. Raises if one does not fit either side."""
    job = prepare_some(old, new, calls, origin)
    for each in job.unbound:
        raise PtxscopeError(each.reason)
    return job


def prepare_some(
    old: Kernel, new: Kernel, calls: Iterable[CallPair], origin: Origin = "file"
) -> Job:
    """Binds the launches that fit, and keeps the reason for each that does not."""
    target = functools.cache(target_of)

    def bound(call: Call, label: Shape, side: str) -> Runnable:
        side = "" if old is new else f" ({side} side)"
        launch, variant = call.launch, call.kernel.build.triton
        if variant and call.tuned:
            launch = tuning.applied(launch, call.shape, call.tuned, variant.names, f"{call.path}")
        plan = bind(launch, target(call.kernel), call.shape, call.path, side)
        return Runnable(call.kernel, dataclasses.replace(plan, shape=call.shape | label))

    cases, unbound = [], []
    launches: list[LaunchPair] = []
    for each in calls:
        if (pair := LaunchPair(each.old.path, each.old.launch, each.new.launch)) not in launches:
            launches.append(pair)
        before = None
        try:
            before = bound(each.old, each.label, "old")
            sides = before, bound(each.new, each.label, "new")
        except PtxscopeError as error:
            is_refused = bool(before) and isinstance(error, LaunchRefused)
            unbound.append(Unbound(each.purpose, each.shape, str(error), is_refused))
            continue
        is_affected = old is new or not is_unchanged(sides)
        label = Label(each.shape, is_guessed=origin == "guessed", is_affected=is_affected)
        cases.append(Case(*sides, each.purpose, label))
    return Job(old, new, cases, origin, unbound=tuple(unbound), launches=tuple(launches))
