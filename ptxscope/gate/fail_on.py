"""`--fail-on`: which gates a result trips, and which it cannot answer."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.gate import advice
from ptxscope.results import (
    CODE_WORST_FIRST,
    FINDING_RULES,
    GAP_KINDS,
    Finding,
    Gap,
    KernelDiff,
    KernelInfo,
    Outcome,
    Outputs,
    Speed,
    Violation,
    worst_outcome,
)
from ptxscope.support.words import suggestion

CODE_GATES: dict[str, set[str]] = {
    "change": set[str](CODE_WORST_FIRST) - {"identical"},
    "logic": {"semantic", "structural"},
    **{str(verdict): {verdict} for verdict in CODE_WORST_FIRST},
}
DEFAULT_GATES = ("outputs", "regression")
FINDING_GATES = ("regression", *FINDING_RULES)
COUNTED_GATES = ("uncoalesced", "bank-conflicts")  # findings that take a run
COMPARED_GATES = ("lost-precision", "nondeterministic")  # those that take the values
TIME_GATES = ("slower", "likely-slower")
_HIDE_CODE = ("never-compiled", "stale-build")  # these gaps could hide a change in `code` too
NOT_COUNTED = (
    "its launch was not counted: --static, --no-estimate, a baseline with no counters or a "
    "launch that cannot be run prevents it"
)
NO_LAUNCH = "no kernel has a launch file; draft one with `ptxscope init`"
NO_REFERENCE = "no kernel was checked against a `reference`; add one to its launch file"

# The last two leave the exit status alone.
State = Literal["fail", "not_judged", "warn", "pass"]
_OUTCOMES: dict[str, Outcome] = {"fail": "failed", "not_judged": "unknown"}


class Answer(NamedTuple):
    state: State
    reason: str
    gap: Gap | None = None  # that left it unjudged
    remedy: str | None = None  # where there is more to say than its gate's own


class Ruling(NamedTuple):
    gate: str
    state: State
    reason: str
    gap: Gap | None = None
    remedy: str | None = None
    kernel: KernelDiff | KernelInfo | None = None

    def __str__(self) -> str:
        whose = f"{self.kernel.name[:100]} ({self.kernel.arch}): " if self.kernel else ""
        return f"{whose}{self.reason}; {self.gap.remedy}" if self.gap else whose + self.reason


def parse(words: Sequence[str], allowed: Sequence[str] = ()) -> list[str]:
    allowed = allowed or GATES
    gates = [word.lower().replace("_", "-") for word in ",".join(words).replace(",", " ").split()]
    if words and not gates:
        raise PtxscopeError(f"--fail-on is empty; use one of {', '.join(allowed)}")
    for gate in gates:
        if gate not in allowed:
            raise PtxscopeError(f"--fail-on {gate}: not a gate here; {suggestion(gate, allowed)}")
    return gates


def outcome(rulings: Iterable[Ruling | Violation], errors: Sequence[str] = ()) -> Outcome:
    """`errors` say what could not be built, and so was not judged."""
    found = [_OUTCOMES[each.state] for each in rulings if each.state in _OUTCOMES]
    return worst_outcome([*found, "unknown"] if errors else found)


def judge(
    kernels: Sequence[KernelDiff | KernelInfo], gates: Sequence[str], whole: Outputs | None = None
) -> list[Ruling]:
    """`whole` is the `outputs` that belong to no one kernel."""
    rulings = [ruling for gate in gates for k in kernels for ruling in judge_kernel(k, gate)]
    for gate in gates:
        rulings += judge_whole(whole, gate)
        rulings += (Ruling(gate, "not_judged", reason) for reason in _lacks(kernels, gate))
    return rulings


def judge_whole(whole: Outputs | None, gate: str) -> Iterator[Ruling]:
    if whole and gate == "outputs":
        yield from (Ruling(gate, *each) for each in _on_outputs(whole))
    elif whole and gate in CODE_GATES:
        yield from (Ruling(gate, *each) for each in _on_gaps(whole, _HIDE_CODE))


def _lacks(kernels: Sequence[KernelDiff | KernelInfo], gate: str) -> Iterator[str]:
    """Why no kernel at all could trip it."""
    is_launched = any(each.outputs and each.outputs.has_launch for each in kernels)
    if any(isinstance(each, KernelInfo) for each in kernels):
        yield from [NO_REFERENCE] * (gate == "outputs" and not is_launched)
    elif gate in TIME_GATES and not is_launched:
        yield NO_LAUNCH
    if gate in COUNTED_GATES and not (is_launched or any(_is_counted(each) for each in kernels)):
        yield "no kernel was counted; that takes a launch file, and no --static"


def _is_counted(kernel: KernelDiff | KernelInfo) -> bool:
    return isinstance(kernel, KernelInfo) and kernel.traffic is not None


def unjudged(kernels: Sequence[KernelDiff | KernelInfo]) -> tuple[str, ...]:
    """The names of the kernels on which `outputs` gives no verdict."""
    left = ((k.input, k.name) for k in kernels if k.outputs and k.outputs.outcome == "unknown")
    return tuple(name for _, name in dict.fromkeys(left))


def judge_kernel(kernel: KernelDiff | KernelInfo, gate: str) -> Iterator[Ruling]:
    """Yields nothing when the gate passes with nothing to say."""
    answers = [on_finding(each) for each in kernel.findings if gate in ("regression", each.rule)]
    if unknown := _unknown_figure(kernel, gate):
        answers.append(Answer("not_judged", unknown))
    if gate == "outputs" and kernel.outputs:
        answers += _on_outputs(kernel.outputs, kernel if isinstance(kernel, KernelDiff) else None)
    elif isinstance(kernel, KernelDiff) and gate in CODE_GATES:
        answers += _on_code(kernel, CODE_GATES[gate])
    elif isinstance(kernel, KernelDiff) and gate in _RUN_GATES:
        answers += _RUN_GATES[gate](kernel)
    return (Ruling(gate, *each, kernel) for each in answers)


def on_finding(finding: Finding) -> Answer:
    remedy = advice.of_rule(finding.rule).remedy
    if finding.guessed:
        return Answer("warn", f"with a guessed launch, {finding.message}", remedy=remedy)
    return Answer("fail", finding.message, remedy=remedy)


def _on_code(kernel: KernelDiff, verdicts: set[str]) -> Iterator[Answer]:
    if kernel.code in verdicts:
        yield Answer("fail", f"{kernel.code}: {kernel.summary}")
    else:
        yield from _on_gaps(kernel.outputs, _HIDE_CODE)


def _on_gaps(outputs: Outputs, kinds: Sequence[str] = GAP_KINDS) -> Iterator[Answer]:
    for gap in outputs.gaps:
        if gap.kind in kinds:
            yield Answer("not_judged", gap.message, gap, gap.remedy)


def _on_outputs(outputs: Outputs, kernel: KernelDiff | None = None) -> Iterator[Answer]:
    """Puts the outcome of `outputs` into words. It decides nothing."""
    if outputs.outcome == "failed":
        yield Answer("fail", failure_in_words(outputs), remedy=advice.on_outputs(outputs, kernel))
    elif outputs.right == "new":
        yield Answer("pass", f"a fix: only the new side agrees with {outputs.reference}")
    elif outputs.is_fix and outputs.outcome == "passed":
        yield Answer("pass", f"a fix: only the old side faults: {outputs.reason}")
    yield from _on_gaps(outputs)


def failure_in_words(outputs: Outputs) -> str:
    calls = "".join(f", called from {each.file}:{each.line}" for each in outputs.calls)
    at = f", at {outputs.file}:{outputs.line}{calls}" if calls else ""
    is_own = outputs.verdict == "fault" and not (outputs.side == "old" and outputs.witness)
    parts = [f"{outputs.reason}{at}"] if is_own else []
    if witness := outputs.witness:
        parts.append(f"the outputs differ: {witness.element} {witness.old} -> {witness.new}")
    if outputs.side == "old" and outputs.witness:
        parts.append(f"only the old side faults: {outputs.reason}{at}")
    return "; ".join(parts) or f"the new side does not agree with {outputs.reference}"


def _on_demands(kernel: KernelDiff) -> Iterator[Answer]:
    outputs = kernel.outputs
    for demand in outputs.stricter:
        yield Answer("fail" if outputs.has_launch else "not_judged", f"it now needs {demand}")
    if outputs.verdict == "not_run":
        yield from _on_gaps(outputs)


def _on_timings(kernel: KernelDiff) -> Iterator[Answer]:
    for speed in kernel.speed if _may_take_longer(kernel) else ():
        if speed.verdict == "slower":
            yield Answer("fail", f"{speed.delta_pct:+.1f}% on {speed.gpu}")
        elif not _is_no_slower(speed):
            yield Answer("not_judged", speed.reason or speed.verdict)


def _on_estimates(kernel: KernelDiff) -> Iterator[Answer]:
    """`unclear` passes where it has times: the change is then within the model's error."""
    for each in kernel.estimates if _may_take_longer(kernel) else ():
        if each.verdict == "likely_slower":
            change = f"about {each.delta_pct:+.0f}% on {each.device}"
            yield Answer("fail", f"by estimate, {change}: {each.reason}")
        elif each.delta_pct is None:
            yield Answer("not_judged", each.reason)
    if _may_take_longer(kernel) and not kernel.estimates and kernel.code != "identical":
        reason = "an estimate takes a launch and a revision, and no --static or --no-estimate"
        yield Answer("not_judged", reason)


def _may_take_longer(kernel: KernelDiff) -> bool:
    is_paired = kernel.code not in ("added", "removed")
    return is_paired and (kernel.outputs.has_launch or kernel.code != "identical")


_RUN_GATES = {"stricter": _on_demands, "slower": _on_timings, "likely-slower": _on_estimates}
RUN_GATES = ("outputs", *_RUN_GATES)
GATES = (*CODE_GATES, *FINDING_GATES, *RUN_GATES)


def _unknown_figure(kernel: KernelDiff | KernelInfo, gate: str) -> str | None:
    if isinstance(kernel, KernelInfo):
        metrics = kernel.metrics
    elif kernel.new and kernel.code != "identical":
        metrics = kernel.new
    else:
        return None
    if gate in COUNTED_GATES and kernel.outputs and kernel.outputs.has_launch:
        return None if kernel.traffic else NOT_COUNTED
    if gate in COMPARED_GATES and kernel.outputs and kernel.outputs.outcome == "unknown":
        return f"its values were not all compared: {kernel.outputs.reason}"
    if gate == "spills" and metrics.spill_store_bytes is None:
        return "this cubin does not mark its spills; build it with CUDA 12.8 or newer"
    if gate in ("occupancy", "unlaunchable") and metrics.occupancy is None:
        return f"the limits of {kernel.arch} are not known; update ptxscope"
    return None


def _is_no_slower(speed: Speed) -> bool:
    if speed.verdict == "inconclusive" and speed.high_pct is not None and speed.margin_pct:
        return speed.high_pct <= speed.margin_pct
    return speed.verdict in ("faster", "unchanged")
