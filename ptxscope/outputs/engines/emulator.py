"""Runs a case on the CPU, with every check on."""

import dataclasses
from collections import Counter
from typing import NamedTuple

from ptxscope.emulator.lowering.emitter import LoweringMode
from ptxscope.emulator.lowering.floats import COARSE_FUNCTIONS
from ptxscope.emulator.runs import Budget
from ptxscope.options import RunOptions
from ptxscope.outputs import values
from ptxscope.outputs.cases import Case, RunPair
from ptxscope.outputs.execution import EmulatedRun, execute
from ptxscope.outputs.observations import Observation, gap


class Emulated(NamedTuple):
    observation: Observation
    old: EmulatedRun
    new: EmulatedRun


def budget(options: RunOptions) -> Budget:
    return Budget(int(options.max_steps), options.max_memory, options.device)


def observe(case: Case, seed: int, budget: Budget) -> Emulated:
    def attempt(mode: LoweringMode) -> Emulated:
        old = new = execute(*case.old, seed, budget, variant=mode)
        if case.new != case.old:
            new = execute(*case.new, seed, budget, variant=mode)
        pair = RunPair(case.plans, (old.run, new.run), seed, case.label, case=case)
        return Emulated(values.observe(pair), old, new)

    found = attempt(LoweringMode())
    if found.observation.agrees and (name := _unevenly_written(case, found)):
        message = f"the sides write unequal parts of `{name}`, where 0xA5 is a result or unwritten"
        doubt = gap("no-result", message, "give it a `fill`")
        return found._replace(observation=dataclasses.replace(found.observation, gap=doubt))
    coarse = found.observation.agrees and _changed_approximation(case)
    if not coarse or attempt(LoweringMode(is_rough=True)).observation.agrees:
        return found
    doubt = gap("needs-gpu", f"the error of `{coarse}` may pass the tolerance", "run it on a GPU")
    return found._replace(observation=dataclasses.replace(found.observation, gap=doubt))


def _unevenly_written(case: Case, found: Emulated) -> str | None:
    """Names an 8-bit output of which the sides write unequal amounts.

    Its poison is also a valid result, so equal values do not settle it.
    """
    for each in case.new.plan.buffers:
        is_blind = each.dtype in ("int8", "uint8") and each.fill == "poison"
        counts = {done.distinct.get((each.name, "written")) for done in (found.old, found.new)}
        if (
            is_blind
            and each.compare == "elements"
            and each in case.old.plan.buffers
            and len(counts) > 1
        ):
            return each.name
    return None


def _changed_approximation(case: Case) -> str | None:
    """Names an `.approx` function whose use changed.

    The CPU gives these functions' true values, which a GPU does not.
    """
    before, after = (
        Counter(i.opcode for i in kernel.ptx if i.name in COARSE_FUNCTIONS)
        for kernel, _ in case.sides
    )
    return next(iter((after - before) + (before - after)), None)
