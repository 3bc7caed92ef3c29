"""A kernel's two sides, each bound to its launch at every shape."""

from dataclasses import dataclass
from typing import NamedTuple

from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch.plan import Plan, bind
from ptxscope.launch.spec import Launch, LaunchPair
from ptxscope.outputs.judging import Trial
from ptxscope.results import Executed, Outputs

Plans = tuple[Plan, Plan]


@dataclass(eq=False)
class Job:
    old: Kernel
    new: Kernel
    checks: list[Plans]
    timings: list[Plans]  # their shapes are numbered after those of `checks`


class Checked(NamedTuple):
    outputs: Outputs
    trial: Trial | None = None  # the one that decided it
    executed: Executed | None = None


def prepare(old: Kernel, new: Kernel, launch: LaunchPair) -> Job:
    """Raises if the launch does not fit either side, before anything has run."""

    def plans(kernel: Kernel, own: Launch, side: str) -> list[Plan]:
        targets = {each: target_of(each) for each in kernel.distinct_variants}
        return [
            bind(own, targets[kernel.at(index)], shape, launch.path, side)
            for index, shape in enumerate(own.shapes)
        ]

    before = plans(old, launch.old, "" if old is new else " (old side)")
    bound = list(zip(before, plans(new, launch.new, " (new side)"), strict=True))
    split = len(launch.old.check_shapes)
    return Job(old, new, bound[:split], bound[split:])
