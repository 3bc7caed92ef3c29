"""One input to try, and what comes of running both sides on it."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ptxscope.emulator.lowering.emitter import LoweringMode
from ptxscope.emulator.runs import Budget
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import STRETCH, Array, Buffer, link
from ptxscope.launch.dtypes import numpy_type
from ptxscope.launch.expressions import Shape
from ptxscope.launch.patterns import ALL_MASKED, AllButOne, Pattern
from ptxscope.launch.plan import Plan
from ptxscope.launch.side_run import SideRun
from ptxscope.outputs import values
from ptxscope.outputs.cases import Case, Runnable, RunPair, is_unchanged
from ptxscope.outputs.execution import NOISY_COST, EmulatedRun, execute
from ptxscope.outputs.labels import Label
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.result_buffers import ResultBuffer
from ptxscope.outputs.search.goals import Goals
from ptxscope.results import Side
from ptxscope.support.words import show_shape

Sides = tuple[tuple[Kernel, Plan], tuple[Kernel, Plan]]
STEPS = 2 * 10**9  # for one kernel's search: a few seconds at most
_STEPS_FOR_A_RUN = STEPS // 16
_MEGABYTES_FOR_A_RUN = 96
_OVERHEAD = 1 << 20  # what setting up a run costs, as steps
_STEPS_FOR_A_BYTE = 2  # of a buffer that is filled and compared
# A few blocks alone may wait for others, or read what those would write, so only these count.
SURE_IN_A_SAMPLE = ("out-of-bounds", "misaligned", "assert", "refused")
# Ragged edges vary a block's steps. Past so many times the listed shapes', it has more work to do.
_MOST_BLOCK_GROWTH = 4
_MOST_SLOWDOWN = 16  # in steps: the new side is given so many times what the old one took


def old_plan(sides: Sides) -> Plan:
    return sides[0][1]


def new_plan(sides: Sides) -> Plan:
    return sides[1][1]


def shared_buffers(sides: Sides) -> Sequence[Buffer]:
    """Returns the old side's buffers that the new side has too."""
    theirs = {each.name for each in new_plan(sides).buffers}
    return [each for each in old_plan(sides).buffers if each.name in theirs]


def with_limits(sides: Sides, limits: Mapping[str, tuple[float, float] | None]) -> Sides:
    """Sets what the search may put in some buffers, by name."""
    return with_buffers(sides, {name: {"limits": each} for name, each in limits.items()})


def with_buffers(sides: Sides, fields: Mapping[str, Mapping[str, Any]]) -> Sides:
    def limited(plan: Plan) -> Plan:
        buffers = (dataclasses.replace(each, **fields.get(each.name, {})) for each in plan.buffers)
        return dataclasses.replace(plan, buffers=tuple(buffers))

    (old, before), (new, after) = sides
    return (old, limited(before)), (new, limited(after))


@dataclass(frozen=True)
class SearchProbe:
    sides: Sides
    words: str = ""  # what is special about it, beyond its shape
    patterns: Mapping[str, Pattern] = field(default_factory=dict)  # by buffer
    shifts: Mapping[str, int] = field(default_factory=dict)  # elements, by buffer
    is_sampled: bool = False  # only its first and last blocks run
    has_nan: bool = False  # in its patterns
    stride: str = ""  # the integer that is 2, and was 1
    scalar: str = ""  # the one that was given another value
    pin: str = ""  # the buffer that was given other values than its one
    is_stretched: bool = False  # its sequences are longer
    demand: str = ""  # that the new side makes if it fails, since no caller may pass this
    is_doubtful: bool = False  # that demand; for all that is known, one may

    @property
    def shape(self) -> Shape:
        return old_plan(self.sides).shape

    @functools.cached_property
    def plans(self) -> tuple[Plan, Plan]:
        old, new = (self._applied(plan) for _, plan in self.sides)
        return old, new

    @property
    def case(self) -> Case:
        old, new = (Runnable(k, plan) for (k, _), plan in zip(self.sides, self.plans, strict=True))
        return Case(old, new, "check", Label(self.shape, is_searched=True))

    def _applied(self, plan: Plan) -> Plan:
        arguments, buffers = bytearray(plan.arguments), []
        for each in plan.buffers:
            each = dataclasses.replace(each, pattern=self.patterns.get(each.name))
            if shift := self.shifts.get(each.name):
                each = dataclasses.replace(each, shape=(math.prod(each.shape) + shift,))
                moved = tuple((at, name) for at, name in plan.pointers if name == each.name)
                link(arguments, moved, {each.name: shift * numpy_type(each.dtype).itemsize})
            buffers.append(each)
        return dataclasses.replace(plan, arguments=bytes(arguments), buffers=tuple(buffers))


class Found(enum.Enum):
    ILLEGAL = enum.auto()  # the old side does not take it, or it could not be run
    SAME = enum.auto()
    FAILS = enum.auto()
    OTHER_NANS = enum.auto()  # it has NaN in it, which the sides pass on in other ways
    FIXED = enum.auto()  # only the old side fails
    UNFINISHED = enum.auto()  # the new side, or a sample that differs, could not be run to its end


class ProbeRun(NamedTuple):
    found: Found
    probe: SearchProbe
    seen: Observation | None = None
    steps: int = 0  # the old side's
    mended: str = ""  # what was wrong there, for a fix
    old_fault: str = ""  # that makes it illegal, or a fix


def _coverage(plan: Plan, done: EmulatedRun) -> set[tuple[str, str]]:
    """The buffers that it read to their last byte, and those that it so wrote."""
    sizes = {each.name: each.nbytes for each in plan.buffers}
    return {key for key, count in done.distinct.items() if count == sizes.get(key[0])}


def _not_finite(pair: RunPair, side: int) -> list[Array]:
    """Marks one side's NaNs and infinities, in each small buffer that both sides write."""
    run, written = pair.runs[side], pair.runs[0].written & pair.runs[1].written
    shapes = [{each.name: math.prod(each.shape) for each in plan.buffers} for plan in pair.plans]
    # Where the schedule decides what goes where, it decides where the NaNs go too.
    written = written - pair.runs[0].variation.beyond_rounding
    return [
        ResultBuffer.of(each, run.buffers[each.name].reshape(-1), pair.seed).is_not_finite
        for each in sorted(pair.plans[side].buffers, key=lambda each: each.name)
        if each.name in written and shapes[0].get(each.name) == shapes[1].get(each.name)
        if not each.is_large and all(_is_by_element(plan, each.name) for plan in pair.plans)
    ]


def _is_by_element(plan: Plan, name: str) -> bool:
    return any((each.name, each.compare) == (name, "elements") for each in plan.buffers)


def _race(side: Side, run: SideRun) -> tuple[Side, object] | None:
    """Returns the side and line of a run's race, if the run has no other fault."""
    is_alone = run.fault_kind == "race" and run.is_complete and not run.undefined
    return (side, run.place.get("line")) if is_alone else None


def _ends(plan: Plan) -> list[int]:
    return sorted({0, math.prod(plan.grid) - 1})


def _bytes_filled(plan: Plan, run: SideRun) -> int:
    return sum(
        len(run.stretches.get(each.name, ())) * STRETCH * numpy_type(each.dtype).itemsize
        if each.is_large
        else each.nbytes
        for each in plan.buffers
    )


class Prober:
    """Runs probes until its inputs or its steps are spent."""

    varies_fills = True

    def __init__(
        self, goals: Goals, seed: int, inputs: int, megabytes: int, steps: int, device: str | None
    ) -> None:
        self.goals, self.seed, self.megabytes, self.device = goals, seed, megabytes, device
        self.inputs_left, self.steps_left = inputs, steps
        self.covered: set[tuple[str, str]] = set()  # by the old side, at every listed shape
        self._usual: Mapping[tuple[str, str], int] = {}  # its bytes, at the last of them
        self._samples: set[str] = set()  # the buffers whose sizes were inferred
        self._block_steps = 0.0  # the most that one of its blocks took there, on average
        # Whether a block does the same part of the work on both sides. That is learnt at small
        # sizes, and may not hold where a capped grid gives each block more to do.
        self._are_blocks_alike = False
        # Whether the old side gives finite results for rows that are all but one -inf. Then it was
        # written for masks, and its -inf for a row with nothing left is a result too.
        self._takes_masks = False
        self._races: set[tuple[Side, object] | None] = set()  # at the listed shapes, by line
        self.written: set[str] = set()  # by the old side, at the listed shapes
        self.read: set[str] = set()  # likewise
        self.read_further: set[str] = set()  # by the new side, there
        self.written_less: set[str] = set()  # likewise

    @property
    def is_spent(self) -> bool:
        return self.inputs_left <= 0 or self.steps_left <= 0

    @staticmethod
    def can_start(checks: Sequence[Sides]) -> bool:
        return True

    def can_tell_apart(self, sides: Sides) -> bool:
        return not is_unchanged(sides)

    def survey(self, checks: Sequence[Sides]) -> list[int]:
        """Learns what the old side does at the listed shapes, and gives its steps at each."""
        steps, covered = [], []
        for sides in checks:
            probe = SearchProbe(sides)
            old, new = self.execute("old", probe), self.execute("new", probe)
            self._note(probe, old, new)
            self._races |= {_race("old", old.run), _race("new", new.run)} - {None}
            steps.append(old.steps)
            self.written |= old.run.written
            self.read |= old.run.read
            self.written_less |= {
                name
                for name in old.run.written
                if new.distinct.get((name, "written"), 0) < old.distinct[name, "written"]
            }
            self._usual = old.distinct
            self._samples = {each.name for each in old_plan(sides).buffers if each.is_sample}
            reads = ((name, count) for (name, use), count in new.distinct.items() if use == "read")
            self.read_further |= {n for n, c in reads if c > old.distinct.get((n, "read"), 0)}
            covered.append(_coverage(old_plan(sides), old))
            self._block_steps = max(self._block_steps, old.steps / max(old.blocks, 1))
        self.covered = set.intersection(*covered)
        return steps

    def calibrate(self, agreeing: Sequence[Sides]) -> None:
        """Learns whether blocks are alike, from the largest of some launches that agree."""
        sides = max(agreeing, key=lambda each: math.prod(old_plan(each).grid))
        grid = old_plan(sides).grid
        if math.prod(grid) > len(_ends(old_plan(sides))) and grid == new_plan(sides).grid:
            self._are_blocks_alike = True
            self._are_blocks_alike = (
                self.run(SearchProbe(sides, is_sampled=True)).found == Found.SAME
            )

    def search(self, probe: SearchProbe) -> ProbeRun:
        """Runs one of the inputs that are counted."""
        self.inputs_left -= 1
        result = self.run(probe)
        is_failure = result.found == Found.FAILS and result.seen and not result.seen.fault
        return self._confirmed(result) if probe.is_sampled and is_failure else result

    def _confirmed(self, sample: ProbeRun) -> ProbeRun:
        """Confirms a failure in a few blocks.

        Their values also differ where the sides share out the work in other ways.
        """
        probe, whole = sample.probe, Found.ILLEGAL
        if sum(each.nbytes for each in probe.plans[0].buffers) <= _MEGABYTES_FOR_A_RUN << 20:
            whole = self.run(dataclasses.replace(probe, is_sampled=False)).found
        block_steps = sample.steps / len(_ends(probe.plans[0]))
        has_grown = block_steps > _MOST_BLOCK_GROWTH * self._block_steps
        if whole == Found.FAILS or (whole != Found.SAME and not has_grown):
            return sample
        if whole == Found.SAME:
            return ProbeRun(Found.SAME, probe)
        message = f"the first and last blocks differ at {show_shape(probe.shape)}"
        remedy = "list that shape under `check`, to run it whole, or rule it out with `require`"
        return ProbeRun(Found.UNFINISHED, probe, missing("sampled", message, remedy))

    def execute(self, side: Side, probe: SearchProbe, least_steps: int = 0) -> EmulatedRun:
        index = 0 if side == "old" else 1
        (kernel, _), plan = probe.sides[index], probe.plans[index]
        if plan.refusal:
            fault = f"it cannot be launched: {plan.refusal}"
            return EmulatedRun(SideRun(fault=fault, fault_kind="refused"), None, 0)
        # The new side has room to be slower, but not so much that an endless loop takes the rest.
        room = 1 if side == "old" else 2
        steps = max(room * _STEPS_FOR_A_RUN, least_steps)
        budget = Budget(steps, min(self.megabytes, room * _MEGABYTES_FOR_A_RUN), self.device)
        sample = _ends(plan) if probe.is_sampled else None
        done = execute(kernel, plan, self.seed, budget, sample, LoweringMode(observes=True))
        cost = done.steps + _OVERHEAD + _STEPS_FOR_A_BYTE * _bytes_filled(plan, done.run)
        if done.run.is_over_budget and probe.is_sampled:  # it filled much that is not counted
            cost = max(cost, 2 * budget.steps)
        self.steps_left -= cost
        done.run.noisy = self._charged(done.run.noisy, NOISY_COST * cost)
        return done

    def _charged(
        self, noisy: Callable[[int], SideRun | None], cost: int
    ) -> Callable[[int], SideRun | None]:
        paid = {0}

        def run(number: int) -> SideRun | None:
            if number not in paid:
                paid.add(number)
                self.steps_left -= cost
            return noisy(number)

        return run

    def run(self, probe: SearchProbe) -> ProbeRun:
        old = self.execute("old", probe)
        if _race("old", old.run) in self._races:
            return self._despite_a_race(probe, old)
        if old.run.skipped or not (old.run.fault or self._does_all_its_work(probe, old)):
            return ProbeRun(Found.ILLEGAL, probe)
        if probe.plans[1].refusal and not old.run.written:  # a host would launch nothing
            return ProbeRun(Found.ILLEGAL, probe)
        new = self.execute("new", probe, _MOST_SLOWDOWN * old.steps)
        if old.run.fault and (new.run.fault or new.run.skipped):
            return ProbeRun(Found.ILLEGAL, probe, old_fault=old.run.fault)
        if new.run.skipped:
            return _unfinished(probe, new.run)
        fault_kind = old.run.fault_kind or new.run.fault_kind
        if probe.is_sampled and fault_kind and fault_kind not in SURE_IN_A_SAMPLE:
            return ProbeRun(Found.ILLEGAL, probe)
        if old.run.fault:
            return ProbeRun(Found.FIXED, probe, mended=old.run.fault, old_fault=old.run.fault)
        self._note(probe, old, new)
        if not ((is_comparable := self._are_comparable(probe, old, new)) or new.run.fault):
            return ProbeRun(Found.SAME, probe, steps=old.steps)
        case, runs = probe.case, (old.run, new.run)
        how: dict[str, Any] = {"is_whole": not probe.is_sampled, "is_comparable": is_comparable}
        how["case"] = None if probe.plans[1].refusal else case
        how["takes_masks"] = self._takes_masks and ALL_MASKED in probe.patterns.values()
        pair = RunPair(probe.plans, runs, self.seed, case.label, **how)
        if any(isinstance(each, AllButOne) for each in probe.patterns.values()):
            self._takes_masks |= not any(each.any() for each in _not_finite(pair, 0))
        seen = values.observe(pair)
        if probe.has_nan and not seen.fault:
            pairs = zip(_not_finite(pair, 0), _not_finite(pair, 1), strict=True)
            is_other = seen.shows_failure or not all(np.array_equal(*each) for each in pairs)
            return ProbeRun(Found.OTHER_NANS if is_other else Found.SAME, probe, steps=old.steps)
        if seen.shows_failure:
            return ProbeRun(Found.FAILS, probe, seen, old.steps)
        if seen.gap and seen.gap.kind == "unproven-order":
            return ProbeRun(Found.UNFINISHED, probe, seen)
        if mended := values.mended_value(pair):
            return ProbeRun(Found.FIXED, probe, mended=mended)
        return ProbeRun(Found.SAME, probe, steps=old.steps)

    def _despite_a_race(self, probe: SearchProbe, old: EmulatedRun) -> ProbeRun:
        """Runs a probe on which the old side has its usual race, which does not make it illegal."""
        if probe.is_sampled or probe.has_nan or not self._does_all_its_work(probe, old):
            return ProbeRun(Found.ILLEGAL, probe)
        new = self.execute("new", probe, _MOST_SLOWDOWN * old.steps)
        if new.run.skipped:
            return _unfinished(probe, new.run)
        self._note(probe, old, new)
        seen = values.observe(RunPair(probe.plans, (old.run, new.run), self.seed, probe.case.label))
        if new.run.fault and _race("new", new.run) not in self._races:
            return ProbeRun(Found.FAILS, probe, seen, old.steps)
        if seen.values != "differ":
            return ProbeRun(Found.SAME, probe, steps=old.steps)
        message = f"the sides differ at {_in_words(probe)}, where the old one races"
        remedy = "give the launch a `reference`, or waive this"
        return ProbeRun(Found.UNFINISHED, probe, missing("old-fault", message, remedy))

    def _note(self, probe: SearchProbe, old: EmulatedRun, new: EmulatedRun) -> None:
        (old_kernel, _), (new_kernel, _) = probe.sides
        self.goals.note("old", old_kernel, old)
        self.goals.note("new", new_kernel, new)

    def _are_comparable(self, probe: SearchProbe, old: EmulatedRun, new: EmulatedRun) -> bool:
        before, after = probe.plans
        # A sample takes in whole clusters.
        is_one_sample = (old.blocks, before.grid, before.cluster) == (
            new.blocks,
            after.grid,
            after.cluster,
        )
        # Putting a buffer in the other side's order takes a copy of all of it.
        varying = {*old.run.variation.contents, *new.run.variation.contents}
        sizes = (each.nbytes for each in before.buffers if each.name in varying)
        is_too_large = old.run.variation.uses_atomic_results and any(
            each > _MEGABYTES_FOR_A_RUN << 20 for each in sizes
        )
        return not probe.is_sampled or (
            self._are_blocks_alike and is_one_sample and not is_too_large
        )

    def _does_all_its_work(self, probe: SearchProbe, old: EmulatedRun) -> bool:
        """Whether the old side covers its buffers as usual.

        A kernel that leaves out part of its input at some size was not meant for that size.
        """
        plan = probe.plans[0]
        offsets = (each for each in plan.buffers if each.pattern and each.order == "offsets")
        if totals := {each.limits[1] for each in offsets if each.limits}:
            # A sequence may be past what the grid covers. An empty one may rightly have no result.
            rows = {e.name for e in plan.buffers for n in totals if math.prod(e.shape) % n == 0}
            short = self.covered - _coverage(plan, old)
            return not any(use == "written" and name in rows for name, use in short)
        if probe.is_sampled or probe.shifts or probe.patterns or probe.stride or probe.scalar:
            return True
        empty = {each.name for each in plan.buffers if not each.nbytes}
        covered = _coverage(plan, old)
        short = {key for key in self.covered - covered if key[0] not in empty}
        return not short or self._has_only_grown_in_vain(old, short, covered)

    def _has_only_grown_in_vain(
        self, old: EmulatedRun, short: set[tuple[str, str]], covered: set[tuple[str, str]]
    ) -> bool:
        """Whether an input is short only because it grew by coincidence.

        Inferred sizes go by their values, so an unrelated buffer may grow with one.
        """
        grown = {key for key, count in old.distinct.items() if count > self._usual.get(key, 0)}
        is_as_before = (old.distinct.get(key) == self._usual.get(key) for key in short)
        are_inputs = all(name in self._samples and use == "read" for name, use in short)
        return are_inputs and all(is_as_before) and any(u == "read" for _, u in grown & covered)


def _in_words(probe: SearchProbe) -> str:
    return " with ".join(filter(None, [show_shape(probe.shape), probe.words])) or "a searched input"


def _unfinished(probe: SearchProbe, run: SideRun) -> ProbeRun:
    # On another grid, a sampled block has another share of the work.
    if probe.is_sampled and probe.plans[0].grid != probe.plans[1].grid:
        return ProbeRun(Found.ILLEGAL, probe)
    message = f"only the old side ends at {_in_words(probe)}; on the new side, {run.skipped}"
    remedy = "look for a loop that does not end, or rule that input out in the launch file"
    return ProbeRun(Found.UNFINISHED, probe, missing("out-of-steps", message, remedy))
