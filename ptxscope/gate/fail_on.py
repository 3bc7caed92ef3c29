"""`--fail-on`: which gates a result trips, and which it cannot answer."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.results import CODE_WORST_FIRST, FINDING_RULES, KernelDiff, KernelInfo, Outputs, Speed
from ptxscope.support.words import suggestion

CODE_GATES: dict[str, set[str]] = {
    "change": set[str](CODE_WORST_FIRST) - {"identical"},
    "logic": {"semantic", "structural"},
    **{str(verdict): {verdict} for verdict in CODE_WORST_FIRST},
}
FINDING_GATES = ("regression", *FINDING_RULES)
RUN_GATES = ("outputs", "stricter", "slower")
GATES = (*CODE_GATES, *FINDING_GATES, *RUN_GATES)
NO_LAUNCH = "no kernel has a launch file; draft one with `ptxscope init`"
NO_REFERENCE = "no kernel was checked against a `reference`; add one to its launch file"

# The last two leave the exit status alone.
State = Literal["fail", "not_judged", "warn", "pass"]


class Ruling(NamedTuple):
    gate: str
    state: State
    reason: str
    kernel: KernelDiff | KernelInfo | None = None


def parse(words: Sequence[str], allowed: Sequence[str] = GATES) -> list[str]:
    gates = [word.lower().replace("_", "-") for word in ",".join(words).replace(",", " ").split()]
    if words and not gates:
        raise PtxscopeError(f"--fail-on is empty; use one of {', '.join(allowed)}")
    for gate in gates:
        if gate not in allowed:
            raise PtxscopeError(f"--fail-on {gate}: not a gate here; {suggestion(gate, allowed)}")
    return gates


def exit_status(rulings: Sequence[Ruling]) -> int:
    states = {ruling.state for ruling in rulings}
    return 1 if "fail" in states else 2 if "not_judged" in states else 0


def judge(kernels: Sequence[KernelDiff | KernelInfo], gates: Sequence[str]) -> list[Ruling]:
    rulings = [ruling for gate in gates for k in kernels for ruling in judge_kernel(k, gate)]
    if not any(k.outputs and _has_launch(k.outputs) for k in kernels):
        lack = NO_REFERENCE if any(isinstance(k, KernelInfo) for k in kernels) else NO_LAUNCH
        rulings += (Ruling(gate, "not_judged", lack) for gate in gates if gate in RUN_GATES)
    return rulings


def unjudged(kernels: Sequence[KernelDiff | KernelInfo]) -> tuple[str, ...]:
    """The names of the changed kernels on which `outputs` gives no verdict."""
    left = (
        (kernel.input, kernel.name)
        for kernel in kernels
        if isinstance(kernel, KernelDiff)
        and kernel.code in ("semantic", "structural", "codegen")
        and (not _has_launch(kernel.outputs) or _judge_outputs(kernel.outputs)[0] == "not_judged")
    )
    return tuple(name for _, name in dict.fromkeys(left))


def judge_kernel(kernel: KernelDiff | KernelInfo, gate: str) -> Iterator[Ruling]:
    """Yields nothing when the gate passes with nothing to say."""
    for finding in kernel.findings:
        if gate in ("regression", finding.rule):
            yield Ruling(gate, "fail", finding.message, kernel)
    if unknown := _unknown_figure(kernel, gate):
        yield Ruling(gate, "not_judged", unknown, kernel)
    if isinstance(kernel, KernelInfo):
        if gate == "outputs" and kernel.outputs and kernel.outputs.verdict != "same":
            yield Ruling(gate, *_judge_outputs(kernel.outputs), kernel)
        return
    if kernel.code in CODE_GATES.get(gate, ()):
        yield Ruling(gate, "fail", f"{kernel.code}: {kernel.summary}", kernel)
    elif gate in CODE_GATES and kernel.unseen_edits:
        yield Ruling(
            gate, "not_judged", f"edited but not compiled: {kernel.unseen_edits[0]}", kernel
        )
    if gate == "outputs" and kernel.outputs.launch and kernel.outputs.verdict != "same":
        state, reason = _judge_outputs(kernel.outputs)
        if _has_launch(kernel.outputs):
            yield Ruling(gate, state, reason, kernel)
        elif state == "fail" and kernel.outputs.side != "both":  # or the guess may be to blame
            yield Ruling(gate, "warn", f"with a guessed launch, {reason}", kernel)
    for demand in kernel.outputs.stricter if gate == "stricter" else ():
        state = "fail" if _has_launch(kernel.outputs) else "warn"
        yield Ruling(gate, state, f"it now needs {demand}", kernel)
    if not _has_launch(kernel.outputs):
        return
    if gate == "stricter" and kernel.outputs.verdict == "not_run":
        yield Ruling(gate, "not_judged", kernel.outputs.reason or "not run", kernel)
    for speed in kernel.speed if gate == "slower" else ():
        if speed.verdict == "slower":
            yield Ruling(gate, "fail", f"{speed.delta_pct:+.1f}% on {speed.gpu}", kernel)
        elif not _is_no_slower(speed):
            yield Ruling(gate, "not_judged", speed.reason or speed.verdict, kernel)


def _has_launch(outputs: Outputs) -> bool:
    """A guess may break a rule that the kernel's callers keep, so it decides nothing."""
    return outputs.launch not in (None, "guessed")


def _judge_outputs(outputs: Outputs) -> tuple[State, str]:
    reason = outputs.reason or outputs.verdict
    if witness := outputs.witness:
        element = f"{witness.buffer}{list(witness.index)}"
        difference = f"the outputs differ: {element} {witness.old} -> {witness.new}"
        return "fail", f"{reason}; {difference}" if outputs.verdict == "fault" else difference
    if outputs.values == "differ":
        return "fail", f"{reason}; the outputs differ"
    if outputs.is_fix:
        return "pass", f"a fix: the values are the same, and only the old side faults: {reason}"
    if outputs.side == "old":
        return "not_judged", f"the old side faults: {reason}"
    if outputs.verdict == "not_run":
        return "not_judged", reason
    return "pass" if outputs.verdict == "same" else "fail", reason


def _unknown_figure(kernel: KernelDiff | KernelInfo, gate: str) -> str | None:
    metrics = kernel.metrics if isinstance(kernel, KernelInfo) else kernel.new
    if metrics is None or getattr(kernel, "code", None) == "identical":
        return None
    if gate == "spills" and metrics.spill_store_bytes is None:
        return "this cubin does not mark its spills; build it with CUDA 12.8 or newer"
    if gate in ("occupancy", "unlaunchable") and metrics.occupancy is None:
        return f"the limits of {kernel.arch} are not known; update ptxscope"
    return None


def _is_no_slower(speed: Speed) -> bool:
    if speed.verdict == "inconclusive" and speed.high_pct is not None and speed.margin_pct:
        return speed.high_pct <= speed.margin_pct
    return speed.verdict in ("faster", "unchanged")
