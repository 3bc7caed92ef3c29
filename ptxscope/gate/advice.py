"""What each rule guards against, and what to do when it trips."""

from typing import NamedTuple

from ptxscope.results import KernelDiff, Outputs


class Rule(NamedTuple):
    summary: str
    remedy: str


_REVIEW = "review the change to the compiled code"
_RULES = {
    "outputs": Rule("The kernel faults, or its outputs changed", "mend the kernel"),
    "stricter": Rule(
        "The kernel demands more of its callers",
        "handle the other inputs too, or see that every caller keeps to it",
    ),
    "slower": Rule("The kernel was timed as slower", "undo what slowed it, or accept the cost"),
    "likely-slower": Rule(
        "The kernel is slower by estimate", "undo what slowed it, or time it on a GPU"
    ),
    "spills": Rule(
        "More registers are spilled",
        "keep fewer values live, or loosen the launch bounds or the register limit",
    ),
    "local-memory": Rule(
        "An array moved to local memory", "index the array by constants, or unroll its loop"
    ),
    "occupancy": Rule(
        "Fewer warps fit on a multiprocessor",
        "use fewer registers or less shared memory, or show with --bench that it is no slower",
    ),
    "unlaunchable": Rule(
        "The block no longer fits the GPU",
        "use a smaller block, fewer registers or less shared memory",
    ),
    "fp64": Rule(
        "The kernel has more double arithmetic",
        "unless double is meant, write float literals and functions, such as 0.5f and expf",
    ),
    "narrower-access": Rule(
        "Wide loads or stores became narrow ones", "restore the vector type or the alignment"
    ),
    "lost-readonly": Rule(
        "Loads left the read-only cache", "declare the pointers `const` and `__restrict__`"
    ),
    "lost-tensor-core": Rule(
        "The kernel no longer uses tensor cores", "restore the types and tiles that they take"
    ),
    "lost-barrier": Rule(
        "A barrier, fence or wait is gone",
        "put back the barrier, fence or wait that went, unless no thread reads another's data",
    ),
    "uncoalesced": Rule(
        "Global accesses take more sectors than their bytes need",
        "have neighbouring threads access neighbouring elements",
    ),
    "bank-conflicts": Rule(
        "Shared accesses conflict on their banks", "pad or swizzle the shared array"
    ),
    "lost-precision": Rule("The rounding error grew", "accumulate in the wider type"),
    "nondeterministic": Rule(
        "The results depend on the order of atomics",
        "reduce in a fixed order, unless results may vary from run to run",
    ),
    "lost-pipelining": Rule(
        "No asynchronous copy is left", "restore the loop that the compiler could pipeline"
    ),
    "compiler-warning": Rule("ptxas has a new warning", "mend what ptxas warns of"),
    "deltas": Rule(
        "A number moved further than the configuration allows", "undo that, or widen the bound"
    ),
    "limits": Rule("A number is past its limit", "bring it back, or move the limit"),
    "instructions": Rule(
        "A required instruction is missing, or a forbidden one is there",
        "mend the kernel, or the list of patterns",
    ),
}
_CODE = Rule("The compiled code changed", _REVIEW)


def of_rule(name: str) -> Rule:
    """`deltas.registers` is a rule of the family `deltas`."""
    return _RULES.get(name.partition(".")[0], _CODE)


def on_outputs(outputs: Outputs, kernel: KernelDiff | None) -> str:
    """For outputs that failed."""
    at = f" at {outputs.file}:{outputs.line}" if outputs.line else ""
    if outputs.side == "new":
        return f"mend the fault{at}"
    # An edit may have made the race worse, as by dropping a `volatile`.
    is_untouched = kernel and kernel.code == "identical"
    if outputs.side == "both" and outputs.fault_kind == "race" and is_untouched:
        return f"mend the race{at}; the old side has it too, so you may waive it in `check`"
    if outputs.side == "both":
        return f"mend the fault{at}, which the old side has too; or the launch, if that is at fault"
    if outputs.reference:
        return f"mend the kernel until it agrees with {outputs.reference}"
    if not kernel:
        return "mend the change; if it is meant, waive `outputs` in `check`"
    show = "give a launch file's `reference`, or waive it in `check`"
    if outputs.side == "old":
        return f"the old side faults, so this may be a fix; if it is, {show}"
    edits = [each for each in kernel.edits if each.effects]
    what = f"the edit at {edits[0].file}:{edits[0].line}" if len(edits) == 1 else "the change"
    return f"mend {what}; if it is meant, {show}"
