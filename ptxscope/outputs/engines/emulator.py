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
    coarse = found.observation.agrees and _changed_approximation(case)
    if not coarse or attempt(LoweringMode(is_rough=True)).observation.agrees:
        return found
    doubt = gap("needs-gpu", f"the error of `{coarse}` may pass the tolerance", "run it on a GPU")
    return found._replace(observation=dataclasses.replace(found.observation, gap=doubt))


def _changed_approximation(case: Case) -> str | None:
    """The CPU gives these functions' true values, which a GPU does not."""
    before, after = (
        Counter(i.opcode for i in kernel.ptx if i.name in COARSE_FUNCTIONS)
        for kernel, _ in case.sides
    )
    return next(iter((after - before) + (before - after)), None)
