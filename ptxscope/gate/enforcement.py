"""Holds each kernel to the rules and waivers that a configuration has for it."""

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ptxscope.gate import advice, fail_on, rules
from ptxscope.gate.config import SHARED_RACE, Config, Rules, Waiver
from ptxscope.hardware.architectures import normalise
from ptxscope.inputs.names import template_name
from ptxscope.outputs.observations import Observation, missing
from ptxscope.outputs.verdict import verdict
from ptxscope.results import FINDING_RULES, KernelDiff, Outputs, Violation
from ptxscope.review.subjects import Subject

Judged = tuple[Subject | None, KernelDiff]  # a kernel that is only in a baseline has no subject


@dataclass
class Enforced:
    violations: list[Violation] = field(default_factory=list)
    used_waivers: list[Waiver] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unjudged: tuple[str, ...] = ()

    def add(self, violations: Iterable[Violation], waivers: Sequence[Waiver]) -> None:
        for violation in dict.fromkeys(violations):
            group = "regression" if violation.rule in FINDING_RULES else violation.gap
            if waiver := next((w for w in waivers if w.rule in (violation.rule, group)), None):
                self.used_waivers.append(waiver)
                violation = replace(violation, state="waived", waiver=waiver.reason)
            self.violations.append(violation)


def enforce(
    config: Config, base: Rules, judged: list[Judged], whole: Outputs | None = None
) -> Enforced:
    enforced, under_outputs = Enforced(), []
    for each in judged:
        subject, result = each
        own = _rules_for(each, config, base)
        waivers = [
            waiver
            for waiver in config.waivers
            if waiver.kernel and matches(waiver.kernel, each)
            if normalise(waiver.arch or result.arch) == result.arch
        ]
        if own.rules.get("outputs", "off") != "off":
            result = _past_waived_race(result, waivers, enforced)
            under_outputs.append(result)
            enforced.notes += (
                f"outputs passes for {ruling}"
                for ruling in fail_on.judge_kernel(result, "outputs")
                if ruling.state == "pass"
            )
        enforced.add(rules.apply(own, result, subject.new if subject else None), waivers)
    waivers = [each for each in config.waivers if not each.kernel]
    enforced.add(rules.apply_to_whole(base, whole), waivers)
    enforced.unjudged = fail_on.unjudged(under_outputs)
    return enforced


def _rules_for(judged: Judged, config: Config, base: Rules) -> Rules:
    own = base
    for override in config.kernels:
        if matches(override.match, judged):
            own = own.overridden(override)
    return own


def matches(pattern: str, judged: Judged) -> bool:
    subject, result = judged
    if subject:
        return subject.matches(pattern)
    names = (result.name, template_name(result.name))
    return any(fnmatch.fnmatchcase(name, pattern) for name in names)


def _past_waived_race(result: KernelDiff, waivers: list[Waiver], enforced: Enforced) -> KernelDiff:
    """What is left to judge once a race that both sides have is waived: the values."""
    outputs = result.outputs
    is_waived = any(each.rule == SHARED_RACE for each in waivers)
    if not (is_waived and outputs.fault_kind == "race" and outputs.side == "both"):
        return result
    race = Violation(
        rule=SHARED_RACE,
        state="fail",
        message=outputs.reason or "both sides race",
        remedy=advice.on_outputs(outputs, result),
        kernel=result.name,
        arch=result.arch,
        **rules.place_of(outputs),
    )
    enforced.add([race], waivers)
    rest = [Observation(gap=each) for each in outputs.gaps]
    rest.append(Observation(values=outputs.values, witness=outputs.witness))
    if not outputs.values:
        rest.append(missing("no-result", "the race left no values to compare", "mend the race"))
    return replace(result, outputs=verdict(rest, outputs.launch))
