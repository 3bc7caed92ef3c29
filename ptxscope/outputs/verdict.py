"""The one way from observations to `outputs`. The worst wins, and any gap withholds `same`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from ptxscope.outputs.labels import CPU
from ptxscope.outputs.observations import EXACT, Observation, SideFault
from ptxscope.results import (
    OUTCOMES_WORST_FIRST,
    Finding,
    Gap,
    LaunchCounts,
    Origin,
    Outputs,
    OutputsVerdict,
    Right,
    worst_outcome,
)
from ptxscope.support.words import plural


def verdict(
    observations: Sequence[Observation],
    launch: Origin | None = None,
    home: Mapping[str, Any] | None = None,
    guess: str | None = None,
    recorded: LaunchCounts | None = None,
    unit: str = "shape",
) -> Outputs:
    """Decides `outputs` from one observation or more.

    `home` is the place of the gaps that have none of their own.
    """
    first = worst(observations)
    firsts: dict[object, Gap] = {}
    for gap in (gap for each in observations for gap in each.gaps):
        firsts.setdefault((gap.kind, gap.path, gap.line, gap.remedy), gap)
    gaps = tuple(gap if gap.path else replace(gap, **(home or {})) for gap in firsts.values())
    agreeing = [each for each in observations if each.values == "same"]
    labels = {each.label for each in observations if each.values or each.fault}
    tried = sum(label.is_affected for label in labels)
    word: OutputsVerdict
    if first.fault:
        word, reason = "fault", _fault_in_words(first.fault, observations)
    elif first.values == "differ":
        word, reason = "differ", first.reason or ""
    elif gaps and first.outcome != "failed":
        word, reason = "not_run", f"{gaps[0].message}; {gaps[0].remedy}"
        first = next(each for each in observations if each.gaps)
    elif agreeing:
        word, reason = "same", _agreement(agreeing, tried, unit)
    else:
        word, reason = "not_run", first.reason or ""
    is_wrong = word in ("fault", "differ")
    inputs = _inputs(observations)
    gpu = next((name for name in inputs if name != CPU), None) if word == "same" else None
    witnesses = (each.witness for each in (first, *observations) if each.witness)
    return Outputs(
        verdict=word,
        outcome=worst_outcome(each.outcome for each in observations),
        gaps=gaps,
        launch=launch,
        device=gpu or first.device or next(iter(inputs), None),
        inputs=inputs,
        side=first.fault and first.fault.side,
        reason=reason or None,
        fault_kind=first.fault and first.fault.kind,
        values=_values(observations) if first.fault else None,
        witness=next(witnesses, None) if is_wrong else None,
        reference=next((each.reference for each in observations if each.reference), None),
        right=_right(observations, first),
        guess=guess,
        caller=None if word == "same" else first.label.caller or None,
        recorded=recorded,
        tried=tried if labels else None,
        stricter=tuple(dict.fromkeys(each.demand for each in observations if each.demand)),
        **(first.fault.place if first.fault else {}),
    )


def findings(observations: Sequence[Observation], home: Mapping[str, Any]) -> tuple[Finding, ...]:
    """Returns the first finding of each rule.

    `home` is the place of those that have none of their own.
    """
    first: dict[str, Finding] = {}
    for each in observations:
        for found in each.findings:
            place = {} if found.path else home
            first.setdefault(found.rule, replace(found, guessed=each.label.is_guessed, **place))
    return tuple(first.values())


def worst(observations: Sequence[Observation]) -> Observation:
    """Returns the first observation of those that matter most.

    What a gate may waive must not hide what it may not.
    """

    def rank(each: Observation) -> tuple[int, ...]:
        fault = each.fault
        is_new = bool(fault and fault.side != "old")
        is_waivable = bool(fault and (fault.side, fault.kind) == ("both", "race"))
        alarms = is_new and not is_waivable, is_new, each.values == "differ", bool(fault)
        is_telling = any(alarms) or each.shows_failure
        return not is_telling, OUTCOMES_WORST_FIRST.index(each.outcome), *(not x for x in alarms)

    return min(observations, key=rank)


def _fault_in_words(fault: SideFault, observations: Sequence[Observation]) -> str:
    """Describes a fault, and names its input unless there were several and all show it."""
    ran = [each for each in observations if each.values or each.fault]
    alike = {
        each.label
        for each in ran
        if each.fault and (each.fault.kind, each.fault.place) == (fault.kind, fault.place)
    }
    is_general = len(alike) > 1 and alike == {each.label for each in ran}
    return fault.without_input if is_general and fault.without_input else fault.message


def _agreement(agreeing: Sequence[Observation], tried: int, unit: str) -> str:
    listed = [each for each in agreeing if not each.label.is_searched] or agreeing
    loosest = max(listed, key=lambda each: (each.error, len(each.reason or "")))
    cases = {tuple(e.label.shape.items()) if unit == "shape" else e.label for e in listed}
    text = f"{loosest.reason or EXACT} on {plural(len(cases), unit)}"
    is_searched = any(each.label.is_searched for each in agreeing)
    return f"{text}; {plural(tried, 'input')} tried" if is_searched else text


def _inputs(observations: Sequence[Observation]) -> dict[str, int]:
    labels: dict[str, set[object]] = {}
    for each in observations:
        if each.device and (each.values or each.fault):
            labels.setdefault(each.device, set()).add(each.label)
    return {device: len(own) for device, own in labels.items()}


def _values(observations: Sequence[Observation]) -> Literal["same", "differ"] | None:
    """Says how the values compare beside a fault.

    They are the same only if they are in every case.
    """
    if any(each.values == "differ" for each in observations):
        return "differ"
    is_open = any(not each.values and (each.fault or each.gap) for each in observations)
    return None if is_open else "same"


def _right(observations: Sequence[Observation], first: Observation) -> Right | None:
    """Says which side is right. One must be so on every case that was put to the reference."""
    rulings = {each.right for each in observations if each.right}
    if not rulings or (first.shows_failure and not first.right):
        return None
    is_old, is_new = rulings <= {"old", "both"}, rulings <= {"new", "both"}
    found = right_of(is_old, is_new)
    return first.right if first.shows_failure and found == "new" else found


def right_of(is_old_right: bool, is_new_right: bool) -> Right:
    if is_new_right:
        return "both" if is_old_right else "new"
    return "old" if is_old_right else "neither"
