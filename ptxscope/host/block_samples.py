"""Checks a few blocks of a launch that is too large to emulate whole."""

import dataclasses
from collections.abc import Sequence

from ptxscope.emulator import checking
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.races import FORWARD
from ptxscope.emulator.reports import Stop
from ptxscope.emulator.runs import Launch, Runner
from ptxscope.launch.spec import Triple
from ptxscope.ptx.decode import decode
from ptxscope.speed import strata

_BLOCKS_FOR_A_PROBE = 64
_WAITING = ("deadlock", "endless")  # as a block may do for one that is not in the sample


def middle_block(grid: Triple) -> int:
    x, y, z = next(strata.spread([range(size) for size in grid]))
    return x + grid[0] * (y + grid[1] * z)


def is_too_large(launch: Launch, most_steps: int, sampled_blocks: int) -> bool:
    """Whether a few blocks take more than their share of the steps."""
    if launch.blocks <= sampled_blocks * launch.cluster_blocks:
        return False
    # More than one where that is cheap, since the work may lie in a part of the grid.
    count = min(sampled_blocks, launch.blocks // launch.cluster_blocks // _BLOCKS_FOR_A_PROBE)
    blocks = sorted(
        {middle_block(launch.grid), *strata.of_equal_weight(launch.blocks, count or 1)[:count]}
    )
    probe = dataclasses.replace(launch, sample=blocks)
    share = max(most_steps * probe.blocks // launch.blocks, 1)
    probe = dataclasses.replace(probe, budget=dataclasses.replace(launch.budget, steps=share))
    with Runner(probe) as runner:
        report = runner.run(FORWARD).report
    return report.stop == Stop.STEPS or report.steps > share


def shares_results(launch: Launch, outcome: CheckedRun) -> bool:
    """Whether other blocks may add to what these wrote."""
    opcodes = (decode(each.instruction.opcode) for each in outcome.counts())
    return launch.is_cooperative or any(
        (each.name in ("atom", "red") and each.space != "shared") or "reduce" in each.modifiers
        for each in opcodes
    )


def check(launch: Launch, blocks: Sequence[int]) -> CheckedRun:
    """Checks only these blocks, and drops the faults that may come of leaving the others out."""
    outcome = checking.check(dataclasses.replace(launch, sample=blocks))
    unsure = (*_WAITING, "unwritten") if shares_results(launch, outcome) else _WAITING
    return dataclasses.replace(outcome, faults=[e for e in outcome.faults if e.kind not in unsure])
