"""Both sides' recordings of one command, and one kernel's share of them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from ptxscope.compare import verdict
from ptxscope.compare.metrics import Geometry
from ptxscope.recording import matching
from ptxscope.recording.commands import Recording
from ptxscope.recording.matching import Match
from ptxscope.recording.recorder import Family, Recorder
from ptxscope.results import KernelRun, Side


@dataclass(frozen=True, eq=False)
class Runs:
    """The recordings of one command on one architecture."""

    old: Recording | None
    new: Recording
    new_again: Callable[[], Recorder]  # tells what is repeatable

    @property
    def sides(self) -> dict[Side, Recording]:
        return {"old": self.old, "new": self.new} if self.old else {"new": self.new}


@dataclass(frozen=True, eq=False)
class Launched:
    """One kernel's launches. A side has none if the command never launched it there."""

    runs: Runs
    old: Family | None
    new: Family | None

    @property
    def families(self) -> dict[Side, Family]:
        both: dict[Side, Family | None] = {"old": self.old, "new": self.new}
        return {side: family for side, family in both.items() if family}

    @functools.cached_property
    def matches(self) -> list[Match]:
        """The pairs of launches. Those whose code changed come first."""
        if not (self.old and self.new):
            return []
        found = matching.matches(self.old, self.new)
        is_unchanged = functools.cache(verdict.same_bytes)
        trials = matching.trials(self.old, self.new, found) if found else ()
        found += [each for each in trials if not is_unchanged(each.old.kernel, each.new.kernel)]
        return sorted(found, key=lambda each: is_unchanged(each.old.kernel, each.new.kernel))

    @functools.cached_property
    def summaries(self) -> dict[Side, KernelRun]:
        runs = self.runs.sides
        found = {side: runs[side].summary(each.kernel) for side, each in self.families.items()}
        return {side: each for side, each in found.items() if each}

    def geometry(self, side: Side) -> Geometry | None:
        family = self.families.get(side)
        return family.launches[0].geometry if family and family.launches else None
