"""Why a review has its outcome, and what the reviewer should do. It decides no outcome."""

from collections.abc import Collection, Sequence
from typing import TypedDict

from ptxscope.gate import fail_on
from ptxscope.gate.fail_on import Ruling
from ptxscope.results import KernelDiff, Outcome, Outputs, Violation
from ptxscope.support.words import cut, plural

_ADVISORY = (*fail_on.DEFAULT_GATES, "stricter", *fail_on.TIME_GATES)
_LEADS = {"failed": "do not merge", "unknown": "to decide it"}
_LONGEST_NAME = 100


class Conclusion(TypedDict):
    """These fields of a `Diff` or a `Check`."""

    reason: str
    advice: str
    deciding_kernel: str | None


def conclude(
    outcome: Outcome,
    violations: Sequence[Violation],
    kernels: Sequence[KernelDiff],
    whole: Outputs | None,
    errors: Sequence[str],
) -> Conclusion:
    if outcome == "passed":
        waived = {each.kernel for each in violations if each.state == "waived"}
        return Conclusion(
            reason=_why_passed(kernels, whole),
            advice=_on_a_pass(kernels, whole, waived),
            deciding_kernel=None,
        )
    deciding = (each for each in violations if fail_on.outcome([each]) == outcome)
    ranks = {(k.name, k.arch): n for n, k in enumerate(sorted(kernels, key=lambda k: k.severity))}

    inherited = {(k.name, k.arch) for k in kernels if k.outputs.is_inherited}

    def rank(each: Violation) -> tuple[bool, bool, int]:
        key, is_outputs = (each.kernel or "", each.arch or ""), each.rule == "outputs"
        return is_outputs and key in inherited, not is_outputs, ranks.get(key, len(ranks))

    if not (first := min(deciding, key=rank, default=None)):
        return Conclusion(
            reason=errors[0].partition("\n")[0].removesuffix(":"),
            advice=f"{_LEADS[outcome]}: mend that, as what it concerns was left out",
            deciding_kernel=None,
        )
    whose = f"{cut(first.kernel, _LONGEST_NAME)} ({first.arch}): " if first.kernel else ""
    remedy = first.remedy or f"supply what `{first.rule}` lacks, or leave that gate out"
    return Conclusion(
        reason=whose + first.message,
        advice=f"{_LEADS[outcome]}: {remedy}",
        deciding_kernel=first.kernel,
    )


def _count(kernels: Sequence[KernelDiff]) -> int:
    return len({(each.input, each.symbol) for each in kernels})


def _why_passed(kernels: Sequence[KernelDiff], whole: Outputs | None) -> str:
    changed = [each for each in kernels if each.code != "identical"]
    facts = [] if changed else ["the device code is identical"]
    if fixed := _count([each for each in kernels if each.outputs.is_fix]):
        facts.append(f"it fixes {plural(fixed, 'kernel')}")
    agreeing = [e for e in changed if e.outputs.verdict == "same" and not e.outputs.is_wrong]
    if agreeing:
        facts.append(f"the outputs of {plural(_count(agreeing), 'changed kernel')} agree")
    if whole and whole.verdict == "same":
        facts.append("the command reads back the same")
    return "; ".join([*facts, *["no gate tripped"] * bool(changed)])


def _on_a_pass(
    kernels: Sequence[KernelDiff], whole: Outputs | None, waived: Collection[str | None]
) -> str:
    """A pass speaks only for the gates that were named, so what the others see is mentioned."""
    judged = sorted((each for each in kernels if each.name not in waived), key=lambda k: k.severity)
    rulings: list[Ruling] = fail_on.judge(judged, _ADVISORY, None if None in waived else whole)
    if alarm := next((each for each in rulings if each.state in ("fail", "warn")), None):
        return f"before you merge, weigh this, which fails no gate: {alarm}"
    clear = "nothing found blocks a merge"
    if unknown := _count([each for each in judged if each.outputs.outcome == "unknown"]):
        return f"{clear}, but the outputs of {plural(unknown, 'kernel')} were not judged"
    if any(each.outputs.launch == "guessed" for each in judged):
        return f"{clear}; its launches were guessed, and --run would try your own"
    return clear if whole or not kernels else f"{clear}; no host code was run"
