"""What one engine saw of one case, and the outcome that this alone would give."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ptxscope.outputs.labels import Label
from ptxscope.results import FaultKind, FaultSide, Finding, Gap, GapKind, Outcome, Right, Witness

if TYPE_CHECKING:
    from ptxscope.outputs.cases import RunPair

EXACT = "bit for bit"


class SideFault(NamedTuple):
    side: FaultSide
    kind: FaultKind | None
    message: str
    place: dict[str, Any] = {}  # noqa: RUF012 (as in Located, but for `side`)
    without_input: str | None = None  # the message, less the words for the input that showed it


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What was seen of one case. With no values, fault or gap, there was nothing to compare."""

    label: Label = field(default_factory=Label)
    device: str | None = None  # that ran the case
    values: Literal["same", "differ"] | None = None
    fault: SideFault | None = None
    gap: Gap | None = None
    reason: str | None = None  # how near the values are, or why there are none
    error: float = 0  # the largest, among values that agree
    is_unordered: bool = False  # some of the values would agree in any order
    witness: Witness | None = None
    reference: str | None = None
    right: Right | None = None  # by that reference
    demand: str | None = None  # that the new side makes of its callers, and the old did not
    findings: tuple[Finding, ...] = ()  # regressions that the values alone do not show
    notes: tuple[str, ...] = ()
    pair: "RunPair | None" = None  # the runs behind it

    @property
    def shows_failure(self) -> bool:
        if self.fault and self.fault.side != "old":
            return True
        # That both are right excuses nothing: each side may have its own version of the reference.
        return self.right in ("old", "neither") or (self.values == "differ" and self.right != "new")

    @property
    def gaps(self) -> tuple[Gap, ...]:
        found = [self.gap] if self.gap else []
        if self.shows_failure and self.label.is_guessed:
            remedy = "give the real launch, in a launch file or by --run"
            what = self.fault.message if self.fault else "the outputs differ"
            found.append(gap("guess-differs", f"with a guessed launch, {what}", remedy))
        elif self.fault and not (self.shows_failure or self.values or self.right):
            message = "the old side faults, and leaves no values to compare"
            found.append(gap("old-fault", message, "give it a `reference` in a launch file"))
        return tuple(found)

    @property
    def outcome(self) -> Outcome:
        if self.shows_failure and not self.label.is_guessed:
            return "failed"
        return "unknown" if self.gaps else "passed"

    @property
    def agrees(self) -> bool:
        return self.values == "same" and not (self.fault or self.gap or self.shows_failure)

    def without_runs(self) -> "Observation":
        """Returns a copy without the runs, whose buffers may be large."""
        return replace(self, pair=None)


def gap(kind: GapKind, message: str, remedy: str, **place: Any) -> Gap:
    return Gap(kind=kind, message=message, remedy=remedy, **place)


def missing(kind: GapKind, message: str, remedy: str, **place: Any) -> Observation:
    """A gap that belongs to no case that was run."""
    return Observation(gap=gap(kind, message, remedy, **place))
