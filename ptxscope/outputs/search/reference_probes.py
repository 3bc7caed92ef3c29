"""Probes that a reference judges, where the old side is absent or wrong."""

import dataclasses
from collections.abc import Sequence

from ptxscope.errors import PtxscopeError
from ptxscope.launch.side_run import SideRun
from ptxscope.outputs import values
from ptxscope.outputs.engines import reference
from ptxscope.outputs.search.probes import (
    SURE_IN_A_SAMPLE,
    Found,
    Prober,
    ProbeRun,
    SearchProbe,
    Sides,
    new_plan,
)

_STEPS_FOR_AN_ELEMENT = 64  # what calling a reference is taken to cost


class ReferenceProber(Prober):
    """Probes against the reference.

    An input is legal if the reference takes it, and a value if single precision can give it.
    """

    varies_fills = False  # a reference takes it for granted that a total starts at 0

    @staticmethod
    def can_start(checks: Sequence[Sides]) -> bool:
        return all(new_plan(each).reference for each in checks)

    def can_tell_apart(self, sides: Sides) -> bool:
        """Always true, since it is the reference that may differ here, and not the old side."""
        return True

    def run(self, probe: SearchProbe) -> ProbeRun:
        plan, illegal = probe.plans[1], ProbeRun(Found.ILLEGAL, probe)
        # A reference knows no addresses, and seldom says what NaN should give.
        if probe.shifts or probe.has_nan or not plan.reference:
            return illegal
        done = self.execute("new", probe)
        if probe.is_sampled:
            return self._of_a_sample(probe, done.run)
        self.goals.note("new", probe.sides[1][0], done)
        self.steps_left -= _STEPS_FOR_AN_ELEMENT * reference.elements(plan)
        written = done.run.written | {name for name, use in self.covered if use == "written"}
        label = probe.case.label
        try:
            seen = reference.observe(plan, done.run, written, self.seed, label, self.megabytes)
        except PtxscopeError:
            return illegal
        if seen.shows_failure and not self._was_wrong(probe, written):
            return ProbeRun(Found.FAILS, probe, seen, done.steps)
        return ProbeRun(Found.SAME, probe, steps=done.steps) if seen.agrees else illegal

    def _of_a_sample(self, probe: SearchProbe, run: SideRun) -> ProbeRun:
        """A reference knows no blocks, so a few of them can show only a fault."""
        (old, _), (new, _) = probe.sides
        if run.fault_kind not in SURE_IN_A_SAMPLE or (
            old is not new and self.execute("old", probe).run.fault
        ):
            return ProbeRun(Found.ILLEGAL, probe)
        seen = values.observe_alone(probe.plans[1], run, self.seed, probe.case.label)
        return ProbeRun(Found.FAILS, probe, seen)

    def _was_wrong(self, probe: SearchProbe, written: set[str]) -> bool:
        """Whether the old side is wrong there too. A fix need not mend all that it gets wrong."""
        (old, _), (new, _) = probe.sides
        if old is new:
            return False
        plan = dataclasses.replace(probe.plans[0], reference=probe.plans[1].reference)
        run, label = self.execute("old", probe).run, probe.case.label
        return not reference.observe(plan, run, written, self.seed, label, self.megabytes).agrees
