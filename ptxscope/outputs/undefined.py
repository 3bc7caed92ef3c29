"""Finds undefined source that the optimiser hides, by running an unoptimised build.

An index past an array in registers, or a variable that is never set, may compile to the very code
that is right. The next compiler or edit need not be so kind.
"""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

from ptxscope.compare.blame import Blame
from ptxscope.compare.outline import Statement
from ptxscope.compare.tracer import Tracer
from ptxscope.emulator.runs import Budget
from ptxscope.errors import PtxscopeError
from ptxscope.inputs.build import Kernel
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.observations import Observation

_HIDDEN = ("out-of-bounds", "unwritten")


def unoptimised(kernel: Kernel) -> Kernel | None:
    """The kernel as `-G` builds it, if it comes from a source file."""
    with contextlib.suppress(PtxscopeError):
        built = kernel.unoptimised().kernels if kernel.unoptimised else ()
        return next((each for each in built if each.symbol == kernel.symbol), None)
    return None


def observe(
    cases: Sequence[Case], blame: Blame, seed: int, budget: Budget
) -> Iterator[Observation]:
    """Yields the first failure that only the new side has under `-G`. The cases agree as built."""

    def failure(case: Case, side: Runnable) -> Observation | None:
        if not (literal := unoptimised(side.kernel)):
            return None
        own = dataclasses.replace(case, old=side, new=side._replace(kernel=literal))
        seen = emulator.observe(own, seed, budget).observation
        is_failure = seen.fault.kind in _HIDDEN if seen.fault else seen.values == "differ"
        return seen if is_failure else None

    if not (cases and cases[0].new.kernel.unoptimised):
        return
    old, new = (side.kernel for side in cases[0].sides)
    if not _bears_on_a_local(Tracer(old, new, blame), blame):
        return
    for case in cases:
        if (seen := failure(case, case.new)) and not failure(case, case.old):
            fault = seen.fault and seen.fault._replace(
                message=f"under -G, {seen.fault.message}", without_input=None
            )
            note = "the optimised build hides this, but the source's behaviour is undefined"
            reason = None if fault else "under -G"
            yield dataclasses.replace(seen, fault=fault, reason=reason, notes=(note,), pair=None)
            return


def _bears_on_a_local(tracer: Tracer, blame: Blame) -> bool:
    """Whether an edit reaches a local array's subscript, or what sets a variable declared bare.

    Any other edit is spared the second compile.
    """
    gone = (blame.statement(*line) for line in tracer.own_edits if line[1] == "old")
    no_longer_set = {name for each in gone if each for name in each.sets}
    for function in tracer.functions:
        body = function.statements[1:] or function.statements
        for name in {name for each in body for name in _at_risk(each)}:
            uses = re.compile(rf"\b{name}\b((?:\s*\[[^;=]*?\])*)")
            found = ((each, uses.findall(each.text)) for each in body)
            if name in no_longer_set or any(
                tracer.edit_behind(each, " ".join(subscripts))
                for each, subscripts in found
                if any(subscripts) or name in each.sets
            ):
                return True
    return False


def _at_risk(statement: Statement) -> Iterator[str]:
    """Yields the local arrays that a statement declares, and the variables that it leaves unset."""
    text = statement.text
    if statement.declares and "__shared__" not in text:
        more = re.findall(r",\s*(\w+)", re.sub(r"\([^;]*\)", "", text))
        for name in sorted(statement.declares.union(more)):
            if re.search(rf"[\w>*&,]\s*\b{name}\s*[\[;,]", text):
                yield name
