"""Which inputs the search tries from one launch, and in what order."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from ptxscope.launch.buffers import UNBOUNDED, Buffer
from ptxscope.launch.dtypes import integer_range, is_float, numpy_type
from ptxscope.launch.expressions import Shape
from ptxscope.launch.patterns import Integers, Shuffled
from ptxscope.outputs.search import (
    contents,
    fills,
    lengths,
    recordings,
    scalars,
    settings,
    sizes,
    strides,
    views,
)
from ptxscope.outputs.search.contents import Contents
from ptxscope.outputs.search.dimensions import has_offsets
from ptxscope.outputs.search.probes import (
    STEPS,
    Found,
    Prober,
    ProbeRun,
    SearchProbe,
    Sides,
    new_plan,
    old_plan,
    shared_buffers,
    with_buffers,
    with_limits,
)
from ptxscope.outputs.search.starts import Start

_CHEAP = STEPS // 200  # steps of a run that the search can afford to repeat for every kind of data
_WHOLE_THREADS = 1 << 18  # a launch with more is sampled
WIDEST_ACCESS = 16  # bytes
PAST_INDEX_TYPES = (1 << 31, 1 << 32)  # elements
# A float cannot count so many elements. Nearer 2^31, a correct grid-stride loop's `int` overflows.
_PAST_FLOATS = 1 << 25
_SMALL_SHARE = 0.42  # of the inputs, for small sizes
_OVERSHOOT = 1.1  # so that a size passes its target
_WIDER_KINDS = 3  # of data that are tried past the range of an earlier kernel's results
_LARGEST_BOUND, _MOST_PAST_BOUNDS = 1 << 16, 3
_RAGGED_KINDS = 8  # of data that are tried again at an awkward shape

T = TypeVar("T")


def most_elements(sides: Sides) -> int:
    """Returns the number of elements in the largest buffer."""
    return max((math.prod(each.shape) for each in old_plan(sides).buffers), default=0)


def _outline(buffer: Buffer) -> tuple[object, ...]:
    return buffer.name, buffer.dtype, buffer.shape, buffer.limits, buffer.fill == "poison"


def _in_turns(*sources: Iterable[T]) -> Iterator[T]:
    return (each for turn in itertools.zip_longest(*sources) for each in turn if each)


def _data(
    sides: Sides, kinds: Iterable[Contents], groups: Sequence[Sequence[Buffer]]
) -> Iterator[SearchProbe]:
    """Yields a probe for each kind of data in each group of buffers."""
    for kind, group in itertools.product(kinds, groups):
        if patterns := kind.patterns_for(group):
            yield SearchProbe(sides, kind.words, patterns, has_nan=kind.has_nan)


def _each_alone(buffers: Sequence[Buffer]) -> list[list[Buffer]]:
    """Puts each buffer in a group of its own.

    The only float, or the only integer, has been varied alone already.
    """
    floats = [each for each in buffers if is_float(each.dtype)]
    integers = [each for each in buffers if not is_float(each.dtype)]
    return [[each] for group in (floats, integers) if len(group) > 1 for each in group]


class Chooser:
    def __init__(self, start: Start, prober: Prober) -> None:
        if not start.resize:
            checks = [views.separated(each, prober) for each in start.checks]
            start = dataclasses.replace(start, checks=checks)
        self.start, self.prober = start, prober
        self.passed: list[ProbeRun] = []  # whole, and with ordinary data
        self.has_passed_32_bits = False
        self.has_judged_32_bits = False  # it has, the old side faults there, or it is ruled out
        # The sizes, by name, whose growth past 32 bits makes the old side fault.
        self._overflowing: set[frozenset[str]] = set()
        self.has_resized = False  # on an input that the old side takes
        self.tied: list[str] = []  # the buffers that the new side needs to follow from others
        base = self._choose_base(prober.survey(start.checks))
        prober.calibrate(start.checks)
        self.base = self._with_data_unbounded(recordings.opened(base, prober.written))
        self.start = start.inferred_from(self.base, prober)
        self._has_offsets = any(map(has_offsets, old_plan(self.base).buffers))

    def _with_data_unbounded(self, sides: Sides) -> Sides:
        """Lifts the limits of integers that are data: no value changes the old side's accesses."""
        plan = old_plan(sides)
        unsure = [each for each in plan.buffers if recordings.may_be_data(each, plan)]
        usual = self.prober.execute("old", SearchProbe(sides)) if unsure else None
        for each in unsure:
            order = "sorted" if each.order else None
            wider = with_buffers(sides, {each.name: {"limits": UNBOUNDED, "order": order}})
            patterns = {each.name: Integers(*integer_range(each.dtype))}
            done = self.prober.execute("old", SearchProbe(wider, patterns=patterns))
            if (
                usual
                and done.work
                and (done.distinct, done.extents) == (usual.distinct, usual.extents)
            ):
                sides = wider
        return sides

    def _choose_base(self, steps: Sequence[int]) -> Sides:
        """The listed launch that the probes are made from."""
        listed = list(zip(steps, self.start.checks, strict=True))
        listed = [each for each in listed if self.prober.can_tell_apart(each[1])] or listed
        affordable = [sides for cost, sides in listed if cost <= _CHEAP and most_elements(sides)]
        # The last shape is most often the ragged one.
        return affordable[-1] if affordable else min(listed, key=lambda each: each[0])[1]

    def learn(self, result: ProbeRun) -> None:
        """Notes a probe's result, since later probes build on those that passed."""
        probe = result.probe
        if most_elements(probe.sides) >= PAST_INDEX_TYPES[0]:
            self.has_passed_32_bits |= result.found not in (Found.ILLEGAL, Found.UNFINISHED)
            self.has_judged_32_bits |= self.has_passed_32_bits or bool(result.old_fault)
            if result.old_fault:
                self._overflowing.add(frozenset(self.start.changed_sizes(self.base, probe.sides)))
        if result.found != Found.ILLEGAL and self.start.changed_sizes(self.base, probe.sides):
            self.has_resized |= not (probe.scalar or self._has_offsets)
        is_plain = not (probe.patterns or probe.shifts or probe.scalar or probe.demand)
        is_plain &= not probe.is_stretched
        if result.found == Found.SAME and is_plain and not probe.is_sampled:
            self.passed.append(result)

    def probes(self) -> Iterator[SearchProbe]:
        """Yields the probes in order. Each is chosen only once those before it have run."""
        yield from (SearchProbe(each, is_sampled=True) for each in self.start.timings)
        varied = self._safe_to_vary()
        if not self.tied:
            yield from strides.probes(self.base)
        yield from self._aimed_at_the_edit(varied)
        kinds = contents.kinds_for(self.prober.goals)
        opposed = (SearchProbe(self.base, *each) for each in contents.opposed(varied))
        data = itertools.chain(_data(self.base, kinds, [varied]), opposed)
        if not self.start.is_resizing_free:
            yield from data  # which may spare the compiling
        small, large = self._shapes()
        yield from _in_turns(data, small, self._shifted())
        if self.passed:
            self.prober.calibrate([each.probe.sides for each in self.passed])
        if not self.tied and self.prober.can_tell_apart(self.base):
            yield from lengths.probes(self.base, varied, self.start, self.prober)
        yield from large
        yield from self._past_earlier_results(varied)
        yield from self._around_other_constants(varied)
        yield from _in_turns(
            self._at_an_awkward_shape(varied), _data(self.base, kinds, _each_alone(varied))
        )

    def _aimed_at_the_edit(self, varied: Sequence[Buffer]) -> Iterator[SearchProbe]:
        prober, base = self.prober, self.base
        if not prober.can_tell_apart(base):
            return
        # What only the new side reads may hold anything, and NaN is not undone by a factor of 0.
        further = [[each] for each in varied if each.name in prober.read_further]
        yield from _data(base, contents.NANS, further)
        yield from self._past_bounds(varied)
        yield from scalars.probes(base, self.start.checks, prober)
        if prober.varies_fills:
            yield from fills.probes(base, prober)
        if any(each.is_sample for each in old_plan(base).buffers):
            yield from settings.markers(base, [e for e in varied if e.is_sample], prober)
            yield from settings.lowered_limits(base, prober)
            yield from settings.smaller_blocks(base)

    def _past_bounds(self, varied: Sequence[Buffer]) -> Iterator[SearchProbe]:
        """Yields probes that are both large and crowded into one bin, to pass a capacity."""
        start, goals = self.start, self.prober.goals
        if not (start.resize and start.is_resizing_free) or (self.tied and start.dimensions):
            return
        shape, threads = start.shape_of(self.base), math.prod(old_plan(self.base).block)
        bounds = [each for each in goals.unpassed_bounds if threads < each <= _LARGEST_BOUND]
        names = sorted(sizes.names_of(shape), key=lambda name: -shape[name])
        for bound, name in itertools.islice(itertools.product(bounds, names), _MOST_PAST_BOUNDS):
            if bound not in goals.unpassed_bounds:
                continue
            size = sizes.rounded_up(2 * bound, sizes.common_power_of_two(name, start.listed))
            for probe in self._sized(start.resize([shape | {name: size}])):
                yield probe
                if self.passed and self.passed[-1].probe is probe:
                    yield from _data(probe.sides, contents.CROWDED, [varied])

    def _safe_to_vary(self) -> list[Buffer]:
        """Returns the buffers that may be varied.

        A pattern gives both sides the same values only if they describe its buffer alike.
        """
        theirs = set(map(_outline, new_plan(self.base).buffers))
        return [
            each
            for each in old_plan(self.base).buffers
            if each.limits and _outline(each) in theirs and self._is_independent(each)
        ]

    def _is_independent(self, buffer: Buffer) -> bool:
        """Whether a buffer may be varied alone.

        A program's buffers may follow from one another, as a saved mean does from its input.
        """
        inputs = [each for each in old_plan(self.base).buffers if each.fill != "poison"]
        if not buffer.is_sample or len(inputs) < 2 or not self.prober.can_tell_apart(self.base):
            return True
        patterns = {buffer.name: Shuffled(may_repeat=bool(buffer.order))}
        found, _, seen, *_ = self.prober.run(SearchProbe(self.base, patterns=patterns))
        is_tied = found == Found.FAILS and not (seen and seen.fault and seen.fault.kind == "race")
        self.tied += [buffer.name] * is_tied
        return not is_tied

    def _past_earlier_results(self, varied: Sequence[Buffer]) -> Iterator[SearchProbe]:
        for each in (each for each in varied if each.is_computed and is_float(each.dtype)):
            if each.limits and each.limits != UNBOUNDED:
                sides = with_limits(self.base, {each.name: UNBOUNDED})
                demand = f"{each.name} from {each.limits[0]:.3g} to {each.limits[1]:.3g}"
                for probe in itertools.islice(_data(sides, contents.HARSH, [[each]]), _WIDER_KINDS):
                    yield dataclasses.replace(probe, demand=demand, is_doubtful=True)

    def _around_other_constants(self, varied: Sequence[Buffer]) -> Iterator[SearchProbe]:
        """Yields data around the other constants, for as long as some of the edit has not run."""
        goals = self.prober.goals
        for first in range(0, len(goals.other_constants), contents.MOST_CONSTANTS):
            if not goals.are_met:
                kinds = contents.around(goals.other_constants[first:])
                yield from _data(self.base, kinds, [varied])

    def _at_an_awkward_shape(self, varied: Sequence[Buffer]) -> Iterator[SearchProbe]:
        if affordable := [each.probe.sides for each in self.passed if each.steps <= _CHEAP]:
            again = _data(max(affordable, key=most_elements), contents.HARSH, [varied])
            yield from itertools.islice(again, _RAGGED_KINDS)

    def _shifted(self) -> Iterator[SearchProbe]:
        """Shifts each buffer by itself, since the old side may need one aligned and not another."""
        if not self.start.may_shift:
            return
        for each in shared_buffers(self.base):
            itemsize = numpy_type(each.dtype).itemsize
            step = max(each.align or 1, itemsize)
            # In a table or a list of indices, the place of each value matters.
            is_same_throughout = isinstance(each.fill, str) and each.fill != "arange"
            if step < WIDEST_ACCESS and is_same_throughout and not each.symbol:
                words = f"`{each.name}` at an odd offset"
                yield SearchProbe(self.base, words, shifts={each.name: step // itemsize})

    def _shapes(self) -> tuple[Iterator[SearchProbe], Iterator[SearchProbe]]:
        """Returns probes at small shapes and at large.

        They are bound together, so that Triton compiles once.
        """
        if not self.start.resize or (self.tied and self.start.dimensions):
            return iter(()), iter(())
        shape = self.start.shape_of(self.base)
        by_name = [self._small_shapes(shape, name) for name in sizes.names_of(shape)]
        small = list(_in_turns(*by_name))[: int(self.prober.inputs_left * _SMALL_SHARE)]
        # Only an old side can say that a kernel is meant for more than 32 bits can index.
        (old, _), (new, _) = self.base
        # Beside offsets the last block may be idle, and an overflow of the old side go unseen.
        huge = [] if old is new or self._has_offsets else list(self._huge_shapes(shape))
        self.has_judged_32_bits |= bool(huge) and not any(map(self.start.allows, huge))
        bound = self.start.resize([*small, *self._large_shapes(shape), *huge])
        return self._sized(bound[: len(small)]), self._sized(bound[len(small) :])

    def _small_shapes(self, shape: Shape, name: str) -> list[Shape]:
        constants = [*self.prober.goals.constants, *self.prober.goals.other_constants]
        values = sizes.small_values(int(shape[name]), old_plan(self.base).block, constants)
        return [shape | {name: value} for value in values]

    def _large_shapes(self, shape: Shape) -> Iterator[Shape]:
        """Yields shapes past 16 bits and past 25, which keep the listed ones' divisibility."""
        growth = _OVERSHOOT * _PAST_FLOATS / max(most_elements(self.base), 1)
        for name in sizes.names_of(shape):
            multiple = sizes.common_power_of_two(name, self.start.listed)
            for size in (sizes.PAST_16_BITS + shape[name], max(shape[name], 1) * growth):
                yield shape | {name: sizes.rounded_up(size, multiple)}

    def _huge_shapes(self, shape: Shape) -> Iterator[Shape]:
        """Yields shapes past what 32 bits can index, which keep that divisibility too."""
        names = sizes.names_of(shape)
        multiples = {name: sizes.common_power_of_two(name, self.start.listed) for name in names}
        groups = [*itertools.combinations(names, 1), *itertools.combinations(names, 2)]
        targets = PAST_INDEX_TYPES if self.start.is_resizing_free else PAST_INDEX_TYPES[:1]
        for target, group in itertools.product(targets, groups):
            growth = (_OVERSHOOT * target / max(most_elements(self.base), 1)) ** (1 / len(group))
            yield shape | {
                name: sizes.rounded_up(max(shape[name], 1) * growth, multiples[name])
                for name in group
            }

    def _sized(self, bound: Iterable[Sides | None]) -> Iterator[SearchProbe]:
        base = old_plan(self.base)
        for sides in filter(None, bound):
            plan = old_plan(sides)
            threads = math.prod(plan.block)
            # A block's size is seldom free: a tree of sums needs a power of two.
            if threads != math.prod(base.block) and threads.bit_count() > 1:
                continue
            if most_elements(sides) < _PAST_FLOATS:
                yield SearchProbe(sides, is_sampled=math.prod(plan.grid) * threads > _WHOLE_THREADS)
                continue
            # Growing two sizes costs more, and is for where one alone cannot grow.
            grown = frozenset(self.start.changed_sizes(self.base, sides))
            grows_two = len(grown) > 1
            if grown in self._overflowing:  # further on, the old offset wraps back into its buffer
                continue
            # On the listed grid, each block would have too much to do.
            if plan.grid != base.grid and not (grows_two and self.has_passed_32_bits):
                yield SearchProbe(sides, is_sampled=True)
