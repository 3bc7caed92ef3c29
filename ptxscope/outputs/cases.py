"""One launch of each side, and both sides' runs of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ptxscope.compare.verdict import same_bytes
from ptxscope.inputs.build import Kernel
from ptxscope.launch.plan import Plan
from ptxscope.launch.side_run import SideRun
from ptxscope.outputs.calls import Purpose
from ptxscope.outputs.labels import CPU, Label


class Runnable(NamedTuple):
    """Compiled code, and a launch that is bound to it."""

    kernel: Kernel
    plan: Plan


@dataclass(frozen=True, eq=False)
class Case:
    """One launch of each side. It holds all that a run needs, whatever it was made from."""

    old: Runnable
    new: Runnable
    purpose: Purpose
    label: Label

    @property
    def sides(self) -> tuple[Runnable, Runnable]:
        return self.old, self.new

    @property
    def plans(self) -> tuple[Plan, Plan]:
        return self.old.plan, self.new.plan


@dataclass(frozen=True)
class RunPair:
    """Both sides' runs on one input."""

    plans: tuple[Plan, Plan]
    runs: tuple[SideRun, SideRun]
    seed: int
    label: Label = field(default_factory=Label)
    device: str = CPU
    case: Case | None = None  # that runs it again
    is_whole: bool = True  # not just a few of its blocks
    is_comparable: bool = True  # as a few blocks are only if they do the same part of the work
    takes_masks: bool = False  # so the old side's -inf is a result, which NaN may not replace


def is_unchanged(sides: tuple[tuple[Kernel, Plan], tuple[Kernel, Plan]]) -> bool:
    """Whether both sides are one code under one launch, as a specialisation that an edit missed."""
    (old, before), (new, after) = sides
    if not (before.is_like(after) and same_bytes(old, new)):
        return False
    return list(map(str, old.ptx)) == list(map(str, new.ptx))
