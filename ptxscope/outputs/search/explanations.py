"""What a failing input means: a bug, a fix, or a demand that the new side makes of its callers."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ptxscope.launch.dtypes import numpy_type
from ptxscope.launch.expressions import Shape
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.search import contents, sizes
from ptxscope.outputs.search.probe_order import PAST_INDEX_TYPES, WIDEST_ACCESS, most_elements
from ptxscope.outputs.search.probes import (
    Found,
    Prober,
    ProbeRun,
    SearchProbe,
    Sides,
    new_plan,
    old_plan,
)
from ptxscope.outputs.search.settings import is_alike
from ptxscope.outputs.search.shrinker import Shrinker, quoted_names
from ptxscope.outputs.search.starts import Start
from ptxscope.outputs.undefined import unoptimised
from ptxscope.support.toml_writer import assignment

_NO_NAN = "free of NaN"
_WAIVE = "if every caller keeps to that, waive it in `check`"


@dataclass
class Discoveries:
    failure: ProbeRun | None = None
    remedy: str = ""  # what would rule that input out
    fixed: ProbeRun | None = None
    unfinished: Observation | None = None
    # Each demand, with the line that accepts it.
    stricter: dict[str, str] = field(default_factory=dict)
    # Those that rest on what one recorded launch happened to be, each with what would settle it.
    doubtful: dict[str, str] = field(default_factory=dict)
    ceilings: list[tuple[str, int]] = field(default_factory=list)  # of sizes, by name
    grids: list[tuple[str, int]] = field(default_factory=list)  # sizes that they must now follow
    launched: list[Shape] = field(default_factory=list)  # at which the sides agree
    has_judged_32_bits: bool = False
    has_resized: bool = False


class Explainer:
    def __init__(self, start: Start, base: Sides, prober: Prober, discoveries: Discoveries) -> None:
        """`base` is the listed launch that the probes were made from."""
        self.start, self.base, self.prober, self.discoveries = start, base, prober, discoveries
        self.multiples: dict[str, int] = {}  # that the new side turned out to demand
        self.ceilings: dict[str, int] = {}  # likewise

    def is_ruled_out(self, probe: SearchProbe) -> bool:
        shape = self.start.shape_of(probe.sides)
        is_past = any(shape[name] > each for name, each in self.ceilings.items())
        return is_past or any(shape[name] % each for name, each in self.multiples.items())

    def explain(self, result: ProbeRun) -> None:
        discoveries, probe = self.discoveries, result.probe
        if result.found == Found.FIXED:
            discoveries.fixed = discoveries.fixed or _named(result)
        if result.found == Found.OTHER_NANS:
            self._demand_numbers(result)
        if result.found != Found.FAILS:
            return
        if probe.demand:
            discoveries.stricter[probe.demand] = (
                _pin(probe) if probe.scalar or probe.pin else "say so"
            )
            if probe.is_doubtful:
                discoveries.doubtful[probe.demand] = _WAIVE
        elif probe.scalar:
            discoveries.failure, discoveries.remedy = result, _pin(probe)
        elif probe.is_stretched:
            discoveries.failure, discoveries.remedy = result, "take `vary` off the lengths"
        elif probe.stride:
            self._fail_on_stride(result)
        elif probe.patterns:
            self._fail_on_data(result)
        elif probe.shifts:
            self._demand_alignment(probe)
        elif self._is_another_grid_right(probe):
            self._demand_grid(probe)
        elif self._overflows_the_old_source(probe):
            return
        elif ceilings := self._ceilings_passed(probe):
            self._demand_ceilings(ceilings)
        elif found := self._divisor_that_explains(probe):
            self._demand_multiple(*found)
        else:
            discoveries.failure, discoveries.remedy = result, self._size_remedy(probe)

    def demand_ties(self, names: Sequence[str]) -> None:
        if names:
            demand = f"{' and '.join(names)} to match the other inputs"
            self.discoveries.stricter[demand] = f"give {quoted_names(names)} fixed data"
            self.discoveries.doubtful[demand] = _WAIVE

    def _demand_numbers(self, result: ProbeRun) -> None:
        """Records a demand for data with no NaN.

        Kernels seldom promise what NaN gives, so to pass it on in another way is no failure.
        """
        if any(each.endswith(_NO_NAN) for each in self.discoveries.stricter):
            return
        shrinker = Shrinker(self.prober, result)
        shrinker.fewer_buffers()
        names = list(shrinker.best.probe.patterns)
        remedy = f"give {quoted_names(names)} a `low` or a `high`"
        self.discoveries.stricter[f"{' and '.join(names)} {_NO_NAN}"] = remedy

    def _fail_on_stride(self, result: ProbeRun) -> None:
        """Records a failure if the integer is a stride.

        It is one if the old side then reaches further, and writes as much as before.
        """
        name = result.probe.stride
        usual, strided = (
            self.prober.execute("old", each) for each in (SearchProbe(self.base), result.probe)
        )
        before, after = (
            {key: count for key, count in each.distinct.items() if key[1] == "written"}
            for each in (usual, strided)
        )
        if before == after and strided.extents != usual.extents:
            self.discoveries.failure = result
            self.discoveries.remedy = f"declare `{name}` a `tl.constexpr`, and mark it so"
        # An old side that ignores it takes that count from its grid, which did not grow.
        elif not (is_alike(usual, strided) and self.prober.can_tell_apart(self.base)):
            message = f"the sides differ where `{name}` is not 1"
            self.discoveries.unfinished = missing(
                "never-ran", message, "launch it with another value"
            )

    def _is_another_grid_right(self, probe: SearchProbe) -> bool:
        """Whether the sides agree on another grid, as the inferred one may not be the host's."""
        dimensions = self.start.dimensions
        others = dimensions.on_other_grids(probe.shape) if dimensions else ()
        results = (self.prober.run(dataclasses.replace(probe, sides=each)) for each in others)
        return any(each.found == Found.SAME for each in results)

    def _demand_grid(self, probe: SearchProbe) -> None:
        """Records that the grid must follow a size.

        A launch with more blocks would show how the host makes it.
        """
        for name in self.start.changed_sizes(self.base, probe.sides):
            self.discoveries.grids.append((name, int(self.start.shape_of(self.base)[name])))

    def _overflows_the_old_source(self, probe: SearchProbe) -> bool:
        """Whether the old source fails there too, unoptimised.

        nvcc may widen an `int` offset that overflows, but only in optimised code.
        """
        kernel, plan = probe.sides[0]
        if most_elements(probe.sides) < PAST_INDEX_TYPES[0] or not (literal := unoptimised(kernel)):
            return False
        sides = (kernel, plan), (literal, plan)
        return self.prober.run(dataclasses.replace(probe, sides=sides)).found == Found.FAILS

    def _ceilings_passed(self, probe: SearchProbe) -> dict[str, int]:
        ceilings = self.start.dimensions.ceilings if self.start.dimensions else {}
        return {name: most for name, most in ceilings.items() if probe.shape[name] > most}

    def _demand_ceilings(self, ceilings: dict[str, int]) -> None:
        """Records a demand for smaller sizes.

        The host may choose a larger tile for a larger size, which a recording cannot show.
        """
        self.ceilings |= ceilings
        self.discoveries.ceilings += ceilings.items()
        for demand in (f"{name} <= {most}" for name, most in ceilings.items()):
            self.discoveries.stricter[demand] = "name the size, and make its tile follow it"

    def _fail_on_data(self, result: ProbeRun) -> None:
        shrinker = Shrinker(self.prober, result)
        shrinker.fewer_buffers()
        whole = Shrinker(self.prober, shrinker.best)
        shrinker.smaller_shape(self.start)
        shrinker.best = _named(shrinker.best)
        shrinker.single_value()
        self.discoveries.remedy = whole.range_to_paste(contents.kinds_for(self.prober.goals))
        self.discoveries.failure = shrinker.best

    def _demand_alignment(self, probe: SearchProbe) -> None:
        """Records the alignment that a buffer now needs.

        Every listed buffer starts on a cache line, so any failure of a view is such a demand.
        """
        ((name, shift),) = probe.shifts.items()
        (buffer,) = (each for each in old_plan(self.base).buffers if each.name == name)
        itemsize = numpy_type(buffer.dtype).itemsize
        size = 2 * shift * itemsize
        while size < WIDEST_ACCESS:
            wider = dataclasses.replace(probe, shifts={name: size // itemsize})
            if self.prober.run(wider).found == Found.SAME:
                break
            size *= 2
        demand = f"{name} aligned to {size} bytes"
        self.discoveries.stricter[demand] = f"add `align = {size}` to `{name}`"

    def _demand_multiple(self, name: str, divisor: int) -> None:
        self.multiples[name] = math.lcm(divisor, self.multiples.get(name, 1))
        demand = f"{name} % {divisor} == 0"
        self.discoveries.stricter[demand] = f"add `{assignment('require', [demand])}`"
        # A file's shapes are chosen to cover its callers. A test's may be round by habit.
        if self.start.dimensions:
            self.discoveries.doubtful[demand] = _WAIVE

    def _divisor_that_explains(self, probe: SearchProbe) -> tuple[str, int] | None:
        """A size's name, and a divisor whose multiples on either side of the failing size pass."""
        changed = self.start.changed_sizes(self.base, probe.sides)
        if len(changed) != 1 or probe.is_sampled:
            return None
        ((name, value),) = changed.items()
        listed = int(self.start.shape_of(self.base)[name])
        constants = (each for each in self.prober.goals.constants if isinstance(each, int))
        tiles = [*new_plan(self.base).block, *constants]
        for divisor in sizes.divisors(name, value, self.start.listed, tiles):
            if Found.SAME in self._found_at(name, {listed + value % divisor}):
                continue  # so it is the size that fails, and not the remainder
            above = sizes.rounded_up(value, divisor)
            # With an odd multiple, so that a larger divisor is not taken for this one.
            found = self._found_at(name, {above, above + divisor, max(above - divisor, divisor)})
            if Found.SAME in found and Found.FAILS not in found:
                return name, divisor
        return None

    def _found_at(self, name: str, values: set[int]) -> set[Found]:
        if not self.start.resize:
            return set()
        shape = self.start.shape_of(self.base)
        bound = self.start.resize([shape | {name: each} for each in sorted(values)])
        return {self.prober.run(SearchProbe(sides)).found for sides in bound if sides}

    def _size_remedy(self, probe: SearchProbe) -> str:
        if any(probe.sides is each for each in self.start.timings):
            return "take it out of `time`"
        if self.start.dimensions:
            return "name the sizes in `check`, and `require` what they must meet"
        bounds = []
        for name, value in self.start.changed_sizes(self.base, probe.sides).items():
            listed = [each[name] for each in self.start.listed if name in each]
            if value > max(listed):
                bounds.append(f"{name} < {value}")
            elif value < min(listed):
                bounds.append(f"{name} > {value}")
            else:
                bounds.append(f"{name} != {value}")
        return f"add `{assignment('require', bounds)}`"


def _pin(probe: SearchProbe) -> str:
    return f"add `vary = false` to `{probe.scalar or probe.pin}`"


def _named(result: ProbeRun) -> ProbeRun:
    """Puts the names of a probe's buffers into its words."""
    probe = result.probe
    if not probe.patterns:
        return result
    words = f"{quoted_names(list(probe.patterns))} {probe.words}"
    return result._replace(probe=dataclasses.replace(probe, words=words))
