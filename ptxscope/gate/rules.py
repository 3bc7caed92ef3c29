"""Applies a configuration's rules to one kernel."""

import fnmatch
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import structs

from ptxscope.compare.blame import located
from ptxscope.gate import advice, fail_on
from ptxscope.gate.config import METRICS, Delta, Level, Limit, Patterns, Rules
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Where
from ptxscope.results import COUNTER_NAMES, GapKind, KernelDiff, Located, Outputs, Side, Violation

_DEFAULT_LEVELS: dict[str, Level] = {"stricter": "warn"}
_MOST_CHANGES = 5
_PLACE = [field.name for field in structs.fields(Located)]
PlaceFields = dict[str, Any]  # the fields of Located


class _Breach(NamedTuple):
    rule: str
    level: Level
    message: str
    place: PlaceFields  # empty for the kernel's own line
    is_judged: bool = True
    gap: GapKind | None = None
    remedy: str | None = None  # where there is more to say than its rule's own


def apply(rules: Rules, result: KernelDiff, kernel: Kernel | None) -> Iterator[Violation]:
    """`kernel` is the new side, if there is one."""
    home = located(kernel.build.sources, kernel.place) if kernel else {}
    breaches = (
        *_findings(rules, result),
        *_gates(rules, result),
        *_deltas(rules, result),
        *_limits(rules, result),
        *(_instructions(rules, kernel) if kernel else ()),
    )
    return _violations(breaches, home, kernel=result.name, arch=result.arch)


def apply_to_whole(rules: Rules, whole: Outputs | None) -> Iterator[Violation]:
    """Applies the rules to the command's results, and to the gaps that belong to no kernel."""
    breaches = (
        _of_gap(each, level)
        if each.gap
        else _Breach(gate, level, each.reason, {}, remedy=each.remedy)
        for gate, level in rules.rules.items()
        for each in fail_on.judge_whole(whole, gate)
        if each.state != "pass"
    )
    return _violations(breaches, {})


def _violations(
    breaches: Iterable[_Breach], home: PlaceFields, **whose: Any
) -> Iterator[Violation]:
    for breach in breaches:
        if breach.level != "off":
            own = advice.of_rule(breach.rule).remedy if breach.is_judged else None
            yield Violation(
                rule=breach.rule,
                gap=breach.gap,
                state=breach.level if breach.is_judged or breach.level == "warn" else "not_judged",
                message=breach.message,
                remedy=breach.remedy or own,
                **whose,
                **(breach.place or home),
            )


def _of_gap(ruling: fail_on.Ruling, level: Level) -> _Breach:
    place, kind = (place_of(ruling.gap), ruling.gap.kind) if ruling.gap else ({}, None)
    return _Breach(
        ruling.gate, level, ruling.reason, place, is_judged=False, gap=kind, remedy=ruling.remedy
    )


def _findings(rules: Rules, result: KernelDiff) -> Iterator[_Breach]:
    for finding in result.findings:
        # A finding's own rule says more than `regression` does.
        level = rules.rules.get(finding.rule, rules.rules.get("regression", "off"))
        state, message, *_ = fail_on.on_finding(finding)
        yield _Breach(finding.rule, _at_most(state, level), message, place_of(finding))


def _at_most(state: fail_on.State, level: Level) -> Level:
    return "warn" if state == "warn" and level == "fail" else level


def _gates(rules: Rules, result: KernelDiff) -> Iterator[_Breach]:
    for gate, level in (_DEFAULT_LEVELS | rules.rules).items():
        for ruling in fail_on.judge_kernel(result, gate):
            if ruling.state == "pass" or (ruling.gap and gate not in rules.rules):
                continue
            if ruling.state == "not_judged":
                yield _of_gap(ruling, level)
            elif gate in fail_on.RUN_GATES:
                fault = place_of(result.outputs) if gate == "outputs" else {}
                own = _at_most(ruling.state, level)
                yield _Breach(
                    gate, own, ruling.reason, fault or _first_edit(result), remedy=ruling.remedy
                )
            elif gate in fail_on.CODE_GATES:
                for change in result.changes[:_MOST_CHANGES]:
                    sides = " -> ".join(filter(None, (change.old, change.new))) or change.detail
                    yield _Breach(gate, level, f"{change.kind} {sides}", place_of(change))
                if not result.changes:
                    yield _Breach(gate, level, ruling.reason, {})


def _deltas(rules: Rules, result: KernelDiff) -> Iterator[_Breach]:
    if not (result.old and result.new):
        return
    old, new = _numbers(result, "old"), _numbers(result, "new")
    for name, delta in rules.deltas.items():
        if name not in old or name not in new:
            continue
        before, after = old[name], new[name]
        if result.code == "identical" and name not in COUNTER_NAMES:  # a launch can change those
            continue
        if problem := _past_delta(delta, before, after):
            is_known = None not in (before, after)
            yield _Breach(
                f"deltas.{name}", delta.level, f"{name} {problem}", _first_edit(result), is_known
            )


def _limits(rules: Rules, result: KernelDiff) -> Iterator[_Breach]:
    numbers = _numbers(result, "new")
    for name, given in rules.limits.items():
        limit = given if isinstance(given, Limit) else Limit(max=given)
        if name in numbers and (problem := _past_limit(limit, value := numbers[name])):
            yield _Breach(f"limits.{name}", limit.level, f"{name} {problem}", {}, value is not None)


def _numbers(result: KernelDiff, side: Side) -> dict[str, float | None]:
    """One side's metrics and counters, with None for unknown.

    Counters are left out where there is no launch or no change.
    """
    if not (metrics := getattr(result, side)):
        return {}
    numbers = {name: getattr(metrics, name) for name in METRICS}
    traffic = getattr(result.traffic, side, None)
    if traffic and traffic.launch != "guessed":
        return numbers | traffic.counters.totals
    is_due = result.outputs.has_launch and result.code != "identical"
    return numbers | dict.fromkeys(COUNTER_NAMES if is_due else ())


def _first_edit(result: KernelDiff) -> PlaceFields:
    """A line of the pull request itself, if one had an effect."""
    edits = (edit for edit in result.edits if edit.effects)
    return next(filter(None, map(place_of, (*edits, *result.changes))), {})


def place_of(item: Located | Outputs) -> PlaceFields:
    place = {name: getattr(item, name) for name in _PLACE} if item.line else {}
    return place | {"side": None} if place and item.side == "both" else place


def _past_delta(rule: Delta, before: float | None, after: float | None) -> str | None:
    if before is None or after is None:
        return "is not known on both sides"
    change = after - before
    from_nothing = math.inf if change > 0 else 0
    percent = 100 * change / before if before else from_nothing
    measured = {
        "max_increase": change,
        "max_decrease": -change,
        "max_change": abs(change),
        "max_increase_pct": percent,
    }
    for name, value in measured.items():
        if (bound := getattr(rule, name)) is not None and value > bound:
            return f"{_shown(before)} -> {_shown(after)}, past {name} = {_shown(bound)}"
    return None


def _past_limit(rule: Limit, value: float | None) -> str | None:
    if value is None:
        return "is not known"
    if rule.max is not None and value > rule.max:
        return f"is {_shown(value)}, over the limit of {_shown(rule.max)}"
    if rule.min is not None and value < rule.min:
        return f"is {_shown(value)}, under the limit of {_shown(rule.min)}"
    return None


def _shown(value: float) -> str:
    return f"{round(value, 4):.15g}"  # a count in full, however large


def _instructions(rules: Rules, kernel: Kernel) -> Iterator[_Breach]:
    for name, given in rules.instructions.items():
        wanted = given if isinstance(given, Patterns) else Patterns(patterns=given)
        rule, (verb, language) = f"instructions.{name}", name.split("_")
        if wanted.level == "off" or not wanted.patterns:
            continue
        if language == "ptx" and not kernel.function:
            yield _Breach(rule, wanted.level, "the input has no PTX", {}, is_judged=False)
            continue
        for variant, pattern in itertools.product(kernel.distinct_variants, wanted.patterns):
            hits = _matching(variant, language, pattern)
            if verb == "require" and not hits:
                yield _Breach(rule, wanted.level, f"no `{pattern}` instruction", {})
            elif verb == "forbid" and hits:
                sources = variant.build.sources
                place = next((p for _, where in hits for p in sources.places(where)), None)
                message = f"{len(hits)} x `{pattern}`, such as {hits[0][0]}"
                yield _Breach(rule, wanted.level, message, located(sources, place))


def _matching(kernel: Kernel, language: str, pattern: str) -> list[tuple[str, Where]]:
    """A pattern is a glob for an opcode, or for its leading parts: `mma.sync`, `*.f64`, `STL`."""
    if language == "ptx":
        opcodes = [(each.opcode, kernel.build.where(each)) for each in kernel.ptx]
    else:
        opcodes = [(each.opcode, each.where) for each in kernel.sass]
    glob = f"{pattern.lower()}.*"
    return [each for each in opcodes if fnmatch.fnmatchcase(f"{each[0].lower()}.", glob)]
