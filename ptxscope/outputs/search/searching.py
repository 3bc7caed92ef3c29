"""The search from one launch: which inputs, in what order, and what a failure means."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ptxscope.launch.buffers import Buffer, Snapshot
from ptxscope.launch.dtypes import is_float, numpy_type
from ptxscope.launch.expressions import Shape
from ptxscope.launch.patterns import Normal
from ptxscope.outputs.search import contents, shrinking, sizes
from ptxscope.outputs.search.contents import Contents
from ptxscope.outputs.search.probes import (
    STEPS,
    Found,
    Probe,
    Prober,
    Result,
    Sides,
    coverage,
    shared_buffers,
)
from ptxscope.outputs.search.shrinking import Resize, Shrinker

_CHEAP = STEPS // 200  # steps of a run that the search can afford to repeat for every kind of data
_WHOLE_THREADS = 1 << 18  # a launch with more is sampled
_WIDEST_ACCESS = 16  # bytes
_PAST_INDEX_TYPES = (1 << 31, 1 << 32)  # elements
_RAGGED_KINDS = 8  # of data that are tried again at an awkward shape


@dataclass(frozen=True)
class Start:
    """One launch, at the shapes on which both sides agree."""

    checks: Sequence[Sides]
    timings: Sequence[Sides] = ()
    listed: Sequence[Shape] = ()  # every shape that the user gave
    resize: Resize | None = None  # None where sizes cannot be varied safely
    is_resizing_free: bool = False  # it needs no compiling
    may_shift: bool = False


@dataclass
class Findings:
    failure: Result | None = None
    remedy: str = ""  # what would rule that input out
    fixed: Result | None = None
    stricter: dict[str, str] = field(
        default_factory=dict
    )  # each demand, with the line that accepts it
    has_passed_32_bits: bool = False


def _elements(sides: Sides) -> int:
    return max((math.prod(each.shape) for each in sides[0][1].buffers), default=0)


def _in_turns(*sources: Iterable[Probe]) -> Iterator[Probe]:
    return (each for turn in itertools.zip_longest(*sources) for each in turn if each)


class Search:
    def __init__(self, start: Start, prober: Prober, findings: Findings) -> None:
        self.start, self.prober, self.findings = start, prober, findings
        self.multiples: dict[str, int] = {}  # that the new side turned out to demand
        self.passed: list[Result] = []  # with ordinary data
        self.base = start.checks[0]

    def run(self) -> None:
        self._survey()
        for probe in self._probes():
            if self.prober.is_spent or self.findings.failure:
                return
            if not any(probe.shape[name] % each for name, each in self.multiples.items()):
                self._take(self.prober.search(probe))

    def _survey(self) -> None:
        """Learns from the listed shapes what the old side touches, and which shape to build on."""
        prober, runs = self.prober, []
        for sides in self.start.checks:
            done = prober.execute(0, Probe(sides))
            prober.goals.note("old", sides[0][0], done)
            prober.goals.note("new", sides[1][0], prober.execute(1, Probe(sides)))
            runs.append((done.steps, coverage(sides[0][1], done), sides))
        prober.covered = set.intersection(*(covered for _, covered, _ in runs))
        # The last shape is most often the ragged one.
        affordable = [sides for steps, _, sides in runs if steps <= _CHEAP and _elements(sides)]
        self.base = affordable[-1] if affordable else min(runs, key=lambda run: run[0])[2]
        self._calibrate(max(self.start.checks, key=lambda sides: math.prod(sides[0][1].grid)))

    def _calibrate(self, sides: Sides) -> None:
        """A few blocks can be compared by value only if each does the same work on both sides."""
        if math.prod(sides[0][1].grid) > 2 and sides[0][1].grid == sides[1][1].grid:
            self.prober.are_blocks_alike = True
            self.prober.are_blocks_alike = (
                self.prober.run(Probe(sides, is_sampled=True)).found == Found.SAME
            )

    def _probes(self) -> Iterator[Probe]:
        goals = self.prober.goals
        yield from (Probe(each, is_sampled=True) for each in self.start.timings)
        varied = self._safe_to_vary()
        kinds = self._kinds()
        data = self._data(self.base, kinds, [varied])
        if not self.start.is_resizing_free:
            yield from data  # which may spare the compiling
        small, large = self._shapes()
        yield from _in_turns(data, small, self._shifted())
        if self.passed:
            self._calibrate(
                max(
                    (each.probe.sides for each in self.passed),
                    key=lambda s: math.prod(s[0][1].grid),
                )
            )
        yield from large
        for start in range(0, len(goals.other_constants), contents.MOST_CONSTANTS):
            if not goals.are_met:
                guards = contents.around(goals.other_constants[start:])
                yield from self._data(self.base, guards, [varied])
        affordable = [each for each in self.passed if each.steps <= _CHEAP]
        awkward = max(affordable, key=lambda each: _elements(each.probe.sides), default=None)
        again = self._data(awkward.probe.sides, contents.HARSH, [varied]) if awkward else ()
        floats, integers = (
            [each for each in varied if is_float(each.dtype) == kind] for kind in (True, False)
        )
        alone = [[each] for group in (floats, integers) if len(group) > 1 for each in group]
        yield from _in_turns(
            itertools.islice(again, _RAGGED_KINDS), self._data(self.base, kinds, alone)
        )

    def _kinds(self) -> list[Contents]:
        return [*contents.around(self.prober.goals.constants), *contents.HARSH]

    def _safe_to_vary(self) -> list[Buffer]:
        """A program's buffers may follow from one another, as a saved mean does from its input."""

        def is_independent(buffer: Buffer) -> bool:
            return (
                self.prober.run(Probe(self.base, patterns={buffer.name: Normal()})).found
                == Found.SAME
            )

        own = [each for each in shared_buffers(self.base) if each.limits]
        return [each for each in own if not isinstance(each.fill, Snapshot) or is_independent(each)]

    @staticmethod
    def _data(
        sides: Sides, kinds: Iterable[Contents], groups: Sequence[Sequence[Buffer]]
    ) -> Iterator[Probe]:
        for kind, group in itertools.product(kinds, groups):
            if patterns := {each.name: kind.pattern(each) for each in group if kind.suits(each)}:
                yield Probe(sides, kind.words, patterns)

    def _shifted(self) -> Iterator[Probe]:
        """Each by itself, since the old side may demand the alignment of one and not another."""
        for each in shared_buffers(self.base) if self.start.may_shift else ():
            itemsize = numpy_type(each.dtype).itemsize
            step = max(each.align or 1, itemsize)
            if (
                step < _WIDEST_ACCESS
                and isinstance(each.fill, str)
                and each.fill != "arange"
                and not each.symbol
            ):
                yield Probe(
                    self.base,
                    f"`{each.name}` at an odd offset",
                    shifts={each.name: step // itemsize},
                )

    def _shapes(self) -> tuple[Iterator[Probe], Iterator[Probe]]:
        """Small ones and large ones. They are bound together, so that Triton compiles once."""
        shape, block = self._own_shape(self.base), self.base[0][1].block
        if not self.start.resize:
            return iter(()), iter(())
        constants = [*self.prober.goals.constants, *self.prober.goals.other_constants]
        by_name = (
            [
                shape | {name: value}
                for value in sizes.small_values(int(shape[name]), block, constants)
            ]
            for name in sizes.names_of(shape)
        )
        small = [each for turn in itertools.zip_longest(*by_name) for each in turn if each][
            : self.prober.inputs_left // 2
        ]
        bound = self.start.resize([*small, *self._large_shapes(shape)])
        return self._sized(bound[: len(small)]), self._sized(bound[len(small) :])

    def _own_shape(self, sides: Sides) -> Shape:
        """Without the labels of its launch and its configuration."""
        names = self.start.listed[0] if self.start.listed else {}
        return {name: value for name, value in sides[0][1].shape.items() if name in names}

    def _large_shapes(self, shape: Shape) -> Iterator[Shape]:
        """Each keeps the divisibility of the listed shapes."""
        names = sizes.names_of(shape)
        multiples = {name: sizes.common_power_of_two(name, self.start.listed) for name in names}
        for name in names:
            yield shape | {
                name: sizes.rounded_up(sizes.PAST_16_BITS + shape[name], multiples[name])
            }
        for target in _PAST_INDEX_TYPES if self.start.is_resizing_free else _PAST_INDEX_TYPES[:1]:
            growth = 1.1 * target / max(_elements(self.base), 1)
            for group in dict.fromkeys(
                [*((name,) for name in names), *itertools.combinations(names, 2)]
            ):
                each = growth ** (1 / len(group))
                yield shape | {
                    name: sizes.rounded_up(max(shape[name], 1) * each, multiples[name])
                    for name in group
                }

    def _sized(self, bound: Iterable[Sides | None]) -> Iterator[Probe]:
        threads, grid = math.prod(self.base[0][1].block), self.base[0][1].grid
        for sides in filter(None, bound):
            plan = sides[0][1]
            # A block's size is seldom free: a tree of sums needs a power of two.
            if math.prod(plan.block) != threads and math.prod(plan.block).bit_count() > 1:
                continue
            is_huge = _elements(sides) >= _PAST_INDEX_TYPES[0]
            if (
                is_huge
                and self.findings.has_passed_32_bits
                and len(self._changed(Probe(sides))) > 1
            ):
                continue  # growing two sizes costs more, and is for where one alone cannot grow
            if not (is_huge and plan.grid == grid):  # or each block would have too much to do
                is_sampled = (
                    is_huge or math.prod(plan.grid) * math.prod(plan.block) > _WHOLE_THREADS
                )
                yield Probe(sides, is_sampled=is_sampled)

    def _take(self, result: Result) -> None:
        probe, findings = result.probe, self.findings
        if result.found != Found.ILLEGAL:
            findings.has_passed_32_bits |= _elements(probe.sides) >= _PAST_INDEX_TYPES[0]
        if result.found == Found.SAME and not (probe.patterns or probe.shifts or probe.is_sampled):
            self.passed.append(result)
        elif result.found == Found.FIXED:
            findings.fixed = findings.fixed or _named(result)
        elif result.found == Found.FAILS and probe.patterns:
            self._fail_on_data(result)
        elif result.found == Found.FAILS and not (
            self._is_alignment(result) or self._is_divisibility(result)
        ):
            findings.failure, findings.remedy = result, self._size_remedy(probe)

    def _fail_on_data(self, result: Result) -> None:
        shrinker = Shrinker(self.prober, result)
        shrinker.fewer_buffers()
        whole = Shrinker(self.prober, shrinker.best)
        if self.start.resize and self.start.is_resizing_free:
            shrinker.smaller_shape(self.start.resize)
        shrinker.best = _named(shrinker.best)
        shrinker.single_value()
        self.findings.remedy = whole.range_to_paste(self._kinds())
        self.findings.failure = shrinker.best

    def _is_alignment(self, result: Result) -> bool:
        """Every listed buffer starts on a line, so any failure of a view is a demand for that."""
        for name in result.probe.shifts:
            (itemsize,) = (
                numpy_type(each.dtype).itemsize
                for each in shared_buffers(self.base)
                if each.name == name
            )
            wider = (size for size in (2, 4, 8) if size > itemsize * result.probe.shifts[name])
            runs = (
                (
                    size,
                    self.prober.run(
                        dataclasses.replace(result.probe, shifts={name: size // itemsize})
                    ),
                )
                for size in wider
            )
            size = next((size for size, run in runs if run.found == Found.SAME), _WIDEST_ACCESS)
            self.findings.stricter[f"{name} aligned to {size} bytes"] = (
                f"add `align = {size}` to `{name}`"
            )
        return bool(result.probe.shifts)

    def _changed(self, probe: Probe) -> dict[str, int]:
        base = self._own_shape(self.base)
        return {
            name: int(value)
            for name, value in self._own_shape(probe.sides).items()
            if value != base[name]
        }

    def _is_divisibility(self, result: Result) -> bool:
        """Whether the multiples of some divisor on either side of the failing size pass."""
        changed, shape = self._changed(result.probe), self._own_shape(self.base)
        if len(changed) != 1 or result.probe.is_sampled or not self.start.resize:
            return False
        ((name, value),) = changed.items()
        constants = (each for each in self.prober.goals.constants if isinstance(each, int))
        tiles = [*self.base[1][1].block, *constants]
        for divisor in sizes.divisors(name, value, self.start.listed, tiles):
            (alike,) = self.start.resize([shape | {name: shape[name] + value % divisor}])
            if alike and self.prober.run(Probe(alike)).found == Found.SAME:
                continue  # so it is the size that fails, and not the remainder
            above = sizes.rounded_up(value, divisor)
            # With an odd multiple, so that a larger divisor is not taken for this one.
            near = {above, above + divisor, max(above - divisor, divisor)}
            bound = self.start.resize([shape | {name: each} for each in sorted(near)])
            found = {self.prober.run(Probe(sides)).found for sides in bound if sides}
            if Found.SAME in found and Found.FAILS not in found:
                self.multiples[name] = math.lcm(divisor, self.multiples.get(name, 1))
                demand = f"{name} % {divisor} == 0"
                self.findings.stricter[demand] = f'add `require = ["{demand}"]`'
                return True
        return False

    def _size_remedy(self, probe: Probe) -> str:
        if any(probe.sides is each for each in self.start.timings):
            return "take it out of `time`"
        bounds = []
        for name, value in self._changed(probe).items():
            own = [each[name] for each in self.start.listed]
            test = (
                f"< {value}"
                if value > max(own)
                else f"> {value}"
                if value < min(own)
                else f"!= {value}"
            )
            bounds.append(f'"{name} {test}"')
        return f"add `require = [{', '.join(bounds)}]`"


def _named(result: Result) -> Result:
    """With the names of the buffers in its words."""
    probe = result.probe
    words = (
        f"{shrinking.listed(list(probe.patterns))} {probe.words}" if probe.patterns else probe.words
    )
    return result._replace(probe=dataclasses.replace(probe, words=words))
