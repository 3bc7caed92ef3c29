"""The launches that the search starts from, and how to bind them at other sizes."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ptxscope.errors import PtxscopeError
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.triton import CompileRequest
from ptxscope.launch import spec
from ptxscope.launch.expressions import Shape, evaluate
from ptxscope.launch.plan import Plan
from ptxscope.launch.spec import LaunchPair
from ptxscope.outputs.calls import CallPair, paired
from ptxscope.outputs.cases import Case, is_unchanged
from ptxscope.outputs.jobs import Job, prepare_some
from ptxscope.outputs.labels import Label
from ptxscope.outputs.search.dimensions import GRID_AXES, Dimensions
from ptxscope.outputs.search.probes import Prober, SearchProbe, Sides, old_plan
from ptxscope.support.words import show_shape
from ptxscope.toolchain import tools

Resize = Callable[[Sequence[Shape]], Sequence[Sides | None]]
_Configurations = tuple[str, str]  # of an autotuner, on each side
_LARGEST_CONSTEXPR = 2048


@dataclass(frozen=True)
class Start:
    """One launch, at the shapes on which both sides agree."""

    checks: Sequence[Sides]
    label: Label  # of the first
    timings: Sequence[Sides] = ()
    listed: Sequence[Shape] = ()  # every shape that the user gave
    resize: Resize | None = None  # None where sizes cannot be varied safely
    is_resizing_free: bool = False  # it needs no compiling
    may_shift: bool = False
    allows: Callable[[Shape], bool] = lambda shape: True  # by its file's `require`
    dimensions: Dimensions | None = None  # if its sizes were inferred

    def inferred_from(self, base: Sides, prober: Prober) -> "Start":
        """Infers the sizes of a recorded launch, which has them only as plain numbers."""
        if self.resize or not any(each.is_sample for each in old_plan(base).buffers):
            return self
        found = Dimensions(base)
        if idle := [e for e in GRID_AXES if e in found.listed and _is_idle(e, base, found, prober)]:
            found = Dimensions(base, idle)
        if not found.listed:
            return self
        return dataclasses.replace(
            self,
            listed=[found.listed],
            resize=found.resized,
            is_resizing_free=True,
            dimensions=found,
        )

    def shape_of(self, sides: Sides) -> Shape:
        """Returns a shape in the first listed one's names, without the labels of a case."""
        first = self.listed[0] if self.listed else {}
        return {name: old_plan(sides).shape.get(name, value) for name, value in first.items()}

    def changed_sizes(self, base: Sides, sides: Sides) -> dict[str, int]:
        before, after = self.shape_of(base), self.shape_of(sides)
        return {name: int(value) for name, value in after.items() if value != before[name]}


def _is_idle(axis: str, base: Sides, found: Dimensions, prober: Prober) -> bool:
    """Whether more blocks do no more work, so that an axis only divides a buffer by chance."""
    (larger,) = found.resized([found.listed | {axis: 2 * found.listed[axis]}])
    if not larger:
        return False
    usual, done = (prober.execute("old", SearchProbe(each)) for each in (base, larger))
    return not done.run.fault and done.distinct == usual.distinct


def starts_of(job: Job, agreed: Collection[Label]) -> Iterator[Start]:
    """Yields a start for each launch in a file and each changed configuration, or for each case."""
    usable = [each for each in job.checks if each.label in agreed and _has_blocks(each)]
    if not job.launches:
        yield from (Start([each.sides], each.label) for each in usable)
    is_cuda, plans = not job.old.build.triton, [each.plans for each in usable]
    for pair in job.launches:
        by_configuration: dict[_Configurations, list[CallPair]] = defaultdict(list)
        for call in paired(job.old, job.new, [pair]):
            by_configuration[call.old.configuration, call.new.configuration].append(call)
        for number, (configurations, calls) in enumerate(by_configuration.items()):
            cases = prepare_some(job.old, job.new, calls).cases
            checks = [e.sides for e in cases if e.purpose == "check" and _is_among(e, plans)]
            if not checks or (number and all(map(is_unchanged, checks))):
                continue
            timed = (each for each in calls if each.purpose == "time" and each.shape)
            timings = list(filter(None, (_bound(job, each) for each in timed)))
            resize = None
            if pair.old.shapes == pair.new.shapes and not _is_transcribed(pair.old):
                resize = functools.partial(_resized, job, pair, configurations)
            label, allows = usable[0].label, functools.partial(spec.allows, pair.new)
            yield Start(checks, label, timings, pair.old.shapes, resize, is_cuda, is_cuda, allows)


def _is_transcribed(launch: spec.LaunchSpec) -> bool:
    """Whether a launch is as `init --run` writes it, before any size is given a name."""
    shapes = (each.shape if isinstance(each.shape, list) else [each.shape] for each in launch.args)
    is_named = any(isinstance(size, str) for shape in shapes for size in shape)
    return any(each.vary for each in launch.args) and not is_named


def _is_among(case: Case, plans: Sequence[tuple[Plan, Plan]]) -> bool:
    """Whether a case has one of these plans, shapes aside.

    Where a file has several launches, their shapes also carry a number.
    """
    return any(
        case.old.plan == dataclasses.replace(old, shape=case.old.plan.shape) for old, _ in plans
    )


def _has_blocks(case: Case) -> bool:
    return all(min(plan.grid) > 0 for plan in case.plans)


def _resized(
    job: Job, pair: LaunchPair, configurations: _Configurations, shapes: Sequence[Shape]
) -> list[Sides | None]:
    """Binds a launch at each shape; None where its file rules that out, or the old side refuses."""
    names = pair.old.shapes[0].keys()
    own = [{name: shape[name] for name in names} for shape in shapes]
    wanted = [each for each in own if _can_take(pair.old, each) and _can_take(pair.new, each)]
    # As shapes to time, for which nothing else is compiled.
    before, after = (replace(each, check=[], time=wanted) for each in (pair.old, pair.new))
    requests = map(CompileRequest, (before, after), [pair.path] * 2, configurations)
    old = new = None
    with tools.threads(2) as pool, contextlib.suppress(PtxscopeError):
        old, new = pool.map(_compiled_for, (job.old, job.new), requests)
    if not (old and wanted):
        return [None] * len(own)
    bound: dict[str, Sides | None] = {}
    for call in paired(old, new, [LaunchPair(pair.path, before, after)]) if new else ():
        bound[show_shape(call.old.shape)] = _bound(job, call)
    # A configuration that does not compile is one that the autotuner passes over.
    for call in (
        () if configurations[1] else paired(old, old, [LaunchPair(pair.path, before, before)])
    ):
        if (key := show_shape(call.old.shape)) not in bound:
            bound[key] = _refused(job, call, "Triton cannot compile it")
    return [bound.get(show_shape(each)) for each in own]


def _bound(job: Job, call: CallPair) -> Sides | None:
    found = prepare_some(job.old, job.new, [call])
    if spec.is_empty(call.new.launch, call.new.shape | call.new.tuned):
        return _refused(job, call, "its grid is empty")
    for each in found.unbound:
        return _refused(job, call, each.reason) if each.is_refused else None
    return found.cases[0].sides


def _refused(job: Job, call: CallPair, why: str) -> Sides | None:
    """The old side's launch, beside a new one that CUDA would refuse."""
    for case in prepare_some(job.old, job.old, [call._replace(new=call.old)]).cases:
        return case.old, (job.new, dataclasses.replace(case.old.plan, refusal=why, reference=None))
    return None


def _can_take(launch: spec.LaunchSpec, shape: Shape) -> bool:
    """Whether a launch allows a shape.

    ptxas takes minutes over a Triton tile that is far larger than any that was listed, so that is
    refused.
    """
    for argument in (
        each for each in launch.args if each.constexpr and isinstance(each.value, str)
    ):
        with contextlib.suppress(ValueError):  # it is no number
            own, *listed = (evaluate(str(argument.value), each) for each in (shape, *launch.shapes))
            if own > max(_LARGEST_CONSTEXPR, *listed):
                return False
    return spec.allows(launch, shape)


def _compiled_for(kernel: Kernel, request: CompileRequest) -> Kernel | None:
    """Compiles a Triton kernel for other shapes, on which its code depends."""
    if not (kernel.jit.variants and kernel.jit.reload and request.launch.time):
        return kernel
    return next(iter(kernel.jit.reload([request]).kernels), None)
