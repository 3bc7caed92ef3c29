"""Makes a failing input as small and as plain as it can, and says how to rule it out."""

import dataclasses
import math
from collections.abc import Sequence

from ptxscope.launch.buffers import UNBOUNDED, Buffer
from ptxscope.launch.patterns import Among
from ptxscope.outputs.search import sizes
from ptxscope.outputs.search.contents import Contents
from ptxscope.outputs.search.probes import (
    Found,
    Prober,
    ProbeRun,
    SearchProbe,
    shared_buffers,
    with_limits,
)
from ptxscope.outputs.search.starts import Start
from ptxscope.support.words import first_few

_SHRINKS, _SHRINK_FACTOR = 4, 4  # of each size
_BISECTIONS = 10
# The ranges to suggest, the widest first.
_TAME_FLOATS = ((-4, 4), (0, 4), (0.5, 4))
_TAME_INTEGERS = ((0, 100), (1, 100))


def quoted_names(names: Sequence[str]) -> str:
    return first_few([f"`{name}`" for name in names], 3)


class Shrinker:
    def __init__(self, prober: Prober, failure: ProbeRun) -> None:
        self.prober, self.best = prober, failure

    def _still_fails(self, probe: SearchProbe) -> bool:
        if self.prober.steps_left <= 0:
            return False
        if (result := self.prober.run(probe)).found != self.best.found:
            return False
        self.best = result
        return True

    def fewer_buffers(self) -> None:
        for name in list(self.best.probe.patterns):
            left = {key: value for key, value in self.best.probe.patterns.items() if key != name}
            if left:
                self._still_fails(dataclasses.replace(self.best.probe, patterns=left))

    def smaller_shape(self, start: Start) -> None:
        """Shrinks to sizes at which the ordinary data passes, so that the cause stays the same."""
        if not (start.resize and start.is_resizing_free):
            return
        for name in sizes.names_of(start.shape_of(self.best.probe.sides)):
            for _ in range(_SHRINKS):
                shape = start.shape_of(self.best.probe.sides)
                if shape[name] < _SHRINK_FACTOR:
                    break
                (sides,) = start.resize([shape | {name: shape[name] // _SHRINK_FACTOR}])
                if not sides or self.prober.run(SearchProbe(sides)).found != Found.SAME:
                    break
                if not self._still_fails(dataclasses.replace(self.best.probe, sides=sides)):
                    break

    def single_value(self) -> None:
        """Where one value is to blame, finds the mildest that still fails."""
        probe, seen = self.best.probe, self.best.seen
        if len(probe.patterns) != 1 or not (seen and seen.witness):
            return
        (name,), witness = probe.patterns, seen.witness
        buffers = {each.name: each for each in probe.plans[0].buffers}
        varied, result = buffers[name], buffers[witness.buffer]
        if (
            varied.is_large
            or varied.fill == "arange"
            or math.prod(varied.shape) != math.prod(result.shape)
            or result.compare != "elements"
        ):
            return

        def fails_with(value: int | float) -> bool:
            words = f"{name} = {value if isinstance(value, int) else format(value, '.9g')}"
            patterns = {name: Among((value,))}
            return self._still_fails(dataclasses.replace(probe, patterns=patterns, words=words))

        own = varied.initial(self.prober.seed).reshape(result.shape)[witness.index]
        bad = int(own) if varied.holds_integers else float(str(own))
        if not fails_with(bad) or not math.isfinite(bad) or not bad:
            return
        good = _mildest(varied, bad)
        for _ in range(_BISECTIONS):
            middle = _between(good, bad)
            if not min(good, bad) < middle < max(good, bad):
                break
            good, bad = (good, middle) if fails_with(middle) else (middle, bad)

    def range_to_paste(self, kinds: Sequence[Contents]) -> str:
        """The first ordinary range within which every kind of data passes."""
        probe = self.best.probe
        varied = [each for each in shared_buffers(probe.sides) if each.name in probe.patterns]
        names = quoted_names([each.name for each in varied])
        patterns = filter(None, (kind.patterns_for(varied) for kind in kinds if not kind.has_nan))
        probes = [probe, *(dataclasses.replace(probe, patterns=each) for each in patterns)]
        if any(each.varies for each in varied):
            return f"take `vary` off {names}"
        ranges = _TAME_INTEGERS if varied[0].holds_integers else _TAME_FLOATS
        for low, high in () if varied[0].fill == "arange" else ranges:
            if self.prober.steps_left > 0 and not self._any_fails_within(probes, low, high):
                return f"add `low = {low}, high = {high}` to {names}"
        return f'give {names} its real data, with `fill = "FILE.npy"`'

    def _any_fails_within(self, probes: Sequence[SearchProbe], low: float, high: float) -> bool:
        """Whether any of these probes fails within a range, of as many as there are steps for."""
        return any(
            self.prober.run(_within(each, low, high)).found == Found.FAILS
            for each in probes
            if self.prober.steps_left > 0
        )


def _mildest(buffer: Buffer, bad: int | float) -> int | float:
    """Returns the mildest value within the buffer's limits, which it cannot hold values outside."""
    low, high = buffer.limits or UNBOUNDED
    if isinstance(bad, int):
        return int(min(max(0, low), high))
    return min(max(math.copysign(1, bad), low), high)


def _between(good: int | float, bad: int | float) -> int | float:
    """Returns the midpoint; for floats, the geometric mean, to three digits."""
    if isinstance(bad, int):
        return int(good + bad) // 2
    return float(f"{math.copysign(math.sqrt(good * bad), bad):.3g}")


def _within(probe: SearchProbe, low: float, high: float) -> SearchProbe:
    limits = dict.fromkeys(probe.patterns, (low, high))
    return dataclasses.replace(probe, sides=with_limits(probe.sides, limits))
