"""`--fail-on`: which gates a result trips, and which it cannot answer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.results import CODE_WORST_FIRST, FINDING_RULES, KernelDiff, KernelInfo, Outputs, Speed
from ptxscope.support.words import suggestion

CODE_GATES: dict[str, set[str]] = {
    "change": set[str](CODE_WORST_FIRST) - {"identical"},
    "logic": {"semantic", "structural"},
    **{str(verdict): {verdict} for verdict in CODE_WORST_FIRST},
}
FINDING_GATES = ("regression", *FINDING_RULES)
RUN_GATES = ("outputs", "slower")
GATES = (*CODE_GATES, *FINDING_GATES, *RUN_GATES)
NO_LAUNCH = "no kernel has a launch file; draft one with `ptxscope init`"


class Ruling(NamedTuple):
    gate: str
    tripped: bool  # False: it could not be judged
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
    return 1 if any(ruling.tripped for ruling in rulings) else 2 if rulings else 0


def judge(kernels: Sequence[KernelDiff | KernelInfo], gates: Sequence[str]) -> list[Ruling]:
    rulings = [ruling for gate in gates for k in kernels for ruling in judge_kernel(k, gate)]
    if not any(isinstance(k, KernelDiff) and k.outputs.launch == "file" for k in kernels):
        rulings += (Ruling(gate, False, NO_LAUNCH) for gate in gates if gate in RUN_GATES)
    return rulings


def judge_kernel(kernel: KernelDiff | KernelInfo, gate: str) -> Iterator[Ruling]:
    """Yields nothing when the gate passes."""
    for finding in kernel.findings:
        if gate in ("regression", finding.rule):
            yield Ruling(gate, True, finding.message, kernel)
    if unknown := _unknown_figure(kernel, gate):
        yield Ruling(gate, False, unknown, kernel)
    if isinstance(kernel, KernelInfo):
        return
    if kernel.code in CODE_GATES.get(gate, ()):
        yield Ruling(gate, True, f"{kernel.code}: {kernel.summary}", kernel)
    elif gate in CODE_GATES and kernel.unseen_edits:
        yield Ruling(gate, False, f"edited but not compiled: {kernel.unseen_edits[0]}", kernel)
    if kernel.outputs.launch != "file":
        return
    if gate == "outputs" and kernel.outputs.verdict != "same":
        yield Ruling(gate, *_judge_outputs(kernel.outputs), kernel)
    for speed in kernel.speed if gate == "slower" else ():
        if speed.verdict == "slower":
            yield Ruling(gate, True, f"{speed.delta_pct:+.1f}% on {speed.gpu}", kernel)
        elif not _is_no_slower(speed):
            yield Ruling(gate, False, speed.reason or speed.verdict, kernel)


def _judge_outputs(outputs: Outputs) -> tuple[bool, str]:
    if witness := outputs.witness:
        element = f"{witness.buffer}{list(witness.index)}"
        return True, f"the outputs differ: {element} {witness.old} -> {witness.new}"
    if outputs.side == "old":
        return False, f"the old side faults: {outputs.reason}"
    return outputs.verdict != "not_run", outputs.reason or outputs.verdict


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
