"""Judges one pair of recorded launches, and works out whose inputs to do that on.

A pair is first run on each side's own inputs. If those differ and so do the outputs, the kernel
may not be to blame, so both are run on one side's. If they agree then, each changed input must be
the work of an earlier pair that was judged, or differ by no more than rounding. Otherwise the host
code has changed it, and no kernel can say whether it should have.
"""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ptxscope.compare import verdict
from ptxscope.emulator.runs import Budget
from ptxscope.launch.dtypes import is_float
from ptxscope.outputs.calls import Purpose
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.labels import CPU, Label
from ptxscope.outputs.observations import EXACT, Observation, gap
from ptxscope.outputs.search.recordings import as_computed
from ptxscope.recording.matching import Match
from ptxscope.recording.runs import Runs
from ptxscope.recording.writers import Writers, difference
from ptxscope.results import GapKind, Side
from ptxscope.support.words import first_few, plural, show_shape

_NEAR = 0.02  # of a buffer's norm: the most that rounding may be taken to have moved it
_OTHER_INPUTS = "seed the command's data, or look at the code that runs before it"
_UNPAIRED = "let the command read the final results back, or compare it by a launch file"


class Replayed(NamedTuple):
    match: Match
    observation: Observation
    case: Case | None = None  # on one side's inputs, if both sides agreed on it
    is_spoilt: bool = False  # it faults only as an earlier launch gave it wrong inputs


def label_of(match: Match) -> Label:
    old, new = match.old.kernel, match.new.kernel
    is_affected = not (
        verdict.same_bytes(old, new) and verdict.same_bytes(old.general, new.general)
    )
    return Label(match.old.plan.shape, match.new.caller, is_affected=is_affected)


def case_of(
    match: Match, purpose: Purpose, label: Label, lender: Side = "old", lent: Collection[str] = ()
) -> Case | None:
    """Makes a case of a match, or gives None if its inputs were not kept."""
    old, new = match.plans(lender, lent)
    if match.old.is_too_large or match.new.is_too_large or not (old.is_stored and new.is_stored):
        return None
    return Case(Runnable(match.old.kernel, old), Runnable(match.new.kernel, new), purpose, label)


@dataclasses.dataclass(frozen=True)
class Replay:
    """Judges one pair of launches. Earlier pairs must be judged first, so `writers` knows them."""

    match: Match
    label: Label
    runs: Runs
    writers: Writers
    seed: int
    budget: Budget

    def judged(self, is_wanted: bool) -> Replayed:
        """`is_wanted` has it run even if equal digests settle it, to start a search from."""
        match = self.match
        if match.has_equal_outputs and not any(each.is_faulty for each in match.sides):
            found = self._run() if is_wanted and match.old.outputs else None
            if found and found.values:
                return Replayed(match, found.without_runs(), self._for_search())
            # Launches that wrote nothing, or only NaN, show nothing and hide nothing.
            if not match.old.outputs or (found and found.gap and found.gap.kind == "no-result"):
                return Replayed(match, Observation(label=self.label))
            return Replayed(match, Observation(label=self.label, device=CPU, values="same"))
        if match.ends_alike and not any(each.is_faulty for each in match.sides):
            return Replayed(match, Observation(label=self.label, device=CPU, values="same"))
        own = self._run()
        if own and (own.agrees or not (match.changed_inputs or match.changed_scalars)):
            return self._concluded(own, [])
        lent = [name for name in match.changed_inputs if match.can_lend(name)]
        found = self._run_lent(lent) if lent else own
        if found and found.shows_failure and (scalars := self._scalars_that_are_data()):
            found = self._run_lent(lent := [*lent, *scalars])
        if not found:
            size = "is too large to keep" if match.old.is_too_large else "was not kept"
            return self._gap("not-kept", f"a launch {size}, and differs", "raise --max-recorded")
        is_spoilt = bool(own and _is_new_faulty(own) and not _is_new_faulty(found))
        if own and is_spoilt and "reported" not in map(self._cause, match.changed_inputs):
            found, is_spoilt = dataclasses.replace(own, values=None, witness=None), False
        changed = [*dict.fromkeys([*match.changed_inputs, *lent])]
        return self._concluded(found, changed)._replace(is_spoilt=is_spoilt)

    def _run(self, lender: Side = "old", lent: Collection[str] = ()) -> Observation | None:
        if not (case := case_of(self.match, "check", self.label, lender, lent)):
            return None
        seen, *executions = emulator.observe(case, self.seed, self.budget)
        for side, launch, done in zip(("old", "new"), self.match.sides, executions, strict=True):
            if done.run.fault and not launch.is_faulty and not (lent and side != lender):
                message = "it uses memory that a recording cannot hold, such as the device's heap"
                return self._gap("not-kept", message, "compare it by a launch file").observation
        if lent and seen.agrees:
            reason = f"{seen.reason or EXACT} (given the {lender} side's inputs)"
            seen = dataclasses.replace(seen, reason=reason)
        return seen

    def _run_lent(self, lent: Collection[str]) -> Observation | None:
        return self._run("old", lent) or self._run("new", lent)

    def _concluded(self, seen: Observation, changed: Collection[str]) -> Replayed:
        """`changed` has the inputs and scalars that must be accounted for."""
        match, causes = self.match, {self._cause(name) for name in changed}
        if seen.values == "differ" and not seen.fault and (why := self._incomparable(changed)):
            return self._gap(*why)
        if seen.values == "same" and not _is_new_faulty(seen):
            stray = [name for name in changed if not (self._cause(name) or self._is_near(name))]
            if stray:
                message = (
                    f"{_listed(stray)} now reaches it with other values, so its outputs change; "
                    "on the same inputs they agree"
                )
                return self._gap("other-inputs", message, _OTHER_INPUTS)
        if not seen.agrees:
            if seen.fault or seen.values == "differ":
                self.writers.blame(match, "reported")
            notes = (*seen.notes, *self._of_new_parameters(seen))
            return Replayed(match, dataclasses.replace(seen, notes=notes))
        if "reported" in causes:
            self.writers.blame(match, "reported")
        elif not seen.error and (causes == {"order"} or (seen.is_unordered and not changed)):
            self.writers.blame(match, "order")
        else:
            self.writers.blame(match, "drift" if changed else "rounding", seen.error)
        return Replayed(match, seen.without_runs(), self._for_search())

    def _gap(self, kind: GapKind, message: str, remedy: str) -> Replayed:
        at = f"{show_shape(self.label.shape)}: " if self.label.shape else ""
        lack = gap(kind, at + message, remedy)
        return Replayed(self.match, Observation(label=self.label, device=CPU, gap=lack))

    def _cause(self, name: str) -> str | None:
        match = self.match
        if name not in match.inputs:  # it is a scalar
            return None
        return self.writers.cause(match.old.inputs[name], match.new.inputs[match.inputs[name]])

    def _is_near(self, name: str) -> bool:
        if name not in self.match.inputs or not self.match.can_lend(name):
            return False
        buffers = self.match.buffers(name)
        if not all(is_float(e.dtype) and e.is_stored and e.fill != "poison" for e in buffers):
            return False
        with np.errstate(all="ignore"):
            old, new = (each.initial(0).reshape(-1).astype(np.float64) for each in buffers)
            finite = np.isfinite(old)
            error, size = np.linalg.norm(new[finite] - old[finite]), np.linalg.norm(old[finite])
        slack = self.writers.slack(self.match.test)
        return bool(error <= _NEAR * size) and not difference(*buffers, slack)

    def _scalars_that_are_data(self) -> list[str]:
        """Names the scalars that change between two runs of the new side, as a seed does."""
        match = self.match
        if not match.changed_scalars:
            return []
        family = self.runs.new_again().family_of(match.new.kernel)
        series = family.series.get(match.test) if family else None
        again = series.at(match.ordinal) if series else None
        scalars = match.new.scalars
        return [n for n in match.changed_scalars if again and again.scalars.get(n) != scalars[n]]

    def _incomparable(self, changed: Collection[str]) -> tuple[GapKind, str, str] | None:
        """Says why other bytes prove nothing, if the host now lays them out or splits them anew."""
        match, (before, after) = self.match, self.match.counts
        read = (name for name in changed if name in match.old.read)
        if names := [name for name in read if not match.can_lend(name)]:
            message = f"the outputs differ, but {_listed(names)} has another type or layout too"
            return "other-inputs", message, _UNPAIRED
        if names := match.rearranged_outputs:
            return "unpaired", f"{_listed(names)} is now laid out with other strides", _UNPAIRED
        geometries = {(each.plan.grid, each.plan.block) for each in match.sides}
        if before != after and (len(geometries) > 1 or match.changed_scalars):
            message = f"the work of {plural(before, 'launch')} is now done in {after}"
            return "unpaired", message, _UNPAIRED
        return None

    def _for_search(self) -> Case | None:
        match, lent = self.match, self.match.changed_inputs
        is_same_work = len(set(match.counts)) == 1 and not match.rearranged_outputs
        if not is_same_work or match.has_pointers_in_memory:
            return None
        # Inputs that are further apart than rounding may each suit only their own side's kernel,
        # and a scalar may go with its own side's data.
        if lent and (match.changed_scalars or not all(map(self._is_near, lent))):
            return None
        if not (case := case_of(match, "check", self.label, "old", lent)):
            return None
        assert self.runs.old
        earlier = (e for family in self.runs.old.recorder.families for e in family.launches)
        # A kernel that reads nothing makes a test's data, as the host might.
        makers = [each for each in earlier if each.number < match.old.number and each.read]
        made = {digest for each in makers for digest in each.outputs.values()}
        computed = [name for name, digest in match.old.inputs.items() if digest in made]
        old, new = (each._replace(plan=as_computed(each.plan, computed)) for each in case.sides)
        return dataclasses.replace(case, old=old, new=new)

    def _of_new_parameters(self, seen: Observation) -> list[str]:
        """Warns that new parameters may mean that work moved between host and kernel."""
        old, new = ({*each.signature.parameters, *each.constants} for each in self.match.sides)
        is_unnoticed = all(each.run.ending.is_success for each in self.runs.sides.values())
        if not (seen.values == "differ" and is_unnoticed and new - old):
            return []
        return [
            f"it now takes {_listed(sorted(new - old))}, and the command succeeds on both sides, "
            "so see whether its caller makes up for the difference"
        ]


def _is_new_faulty(seen: Observation) -> bool:
    return bool(seen.fault and seen.fault.side != "old")


def _listed(names: Collection[str]) -> str:
    return first_few([f"`{name}`" for name in names], 1)
