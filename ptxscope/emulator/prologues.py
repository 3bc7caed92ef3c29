"""What a programmatic dependent touches before it waits for the kernel ahead of it.

A copy of the kernel is run in which `griddepcontrol.wait` never returns. Whatever that still does
is not ordered after the wait, by the thread's own order or by any barrier.
"""

import dataclasses
import math
import weakref
from collections.abc import Iterator

from ptxscope.emulator.device import Allocation
from ptxscope.emulator.lowering.kernels import lower
from ptxscope.emulator.lowering.program import Program
from ptxscope.emulator.reports import Use
from ptxscope.emulator.runs import Launch, Runner, Schedule
from ptxscope.inputs.build import Kernel
from ptxscope.ptx.model import Function, Instruction, Label

WAIT = "griddepcontrol.wait"
_programs = weakref.WeakKeyDictionary[Kernel, Program]()


def waits(kernel: Kernel) -> bool:
    return any(each.opcode == WAIT for each in kernel.ptx)


def stalled(launch: Launch, kernel: Kernel) -> Launch:
    if kernel not in _programs:
        module = launch.module.module
        functions = {name: _stalled(each) for name, each in module.functions.items()}
        module = dataclasses.replace(module, functions=functions)
        _programs[kernel] = lower(module, functions[kernel.symbol], arch=kernel.build.arch).program
    return dataclasses.replace(launch, kernel=launch.kernel._replace(program=_programs[kernel]))


def _stalled(function: Function) -> Function:
    body: list[Instruction | Label] = []
    for number, item in enumerate(function.body or ()):
        if isinstance(item, Instruction) and item.opcode == WAIT:
            label = Label(f"$stall{number}")
            body += [label, item._replace(opcode="bra", operands=(label.name,))]
        else:
            body.append(item)
    return dataclasses.replace(function, body=body) if body else function


def uses(launch: Launch) -> Iterator[tuple[Allocation, Use]]:
    """Yields what a `stalled` launch's first and last blocks touch. Nothing is committed."""
    for block in {0, math.prod(launch.grid) - 1}:
        with Runner(dataclasses.replace(launch, sample=[block])) as runner:
            found = runner.run(Schedule()).uses()
        allocations = launch.device.allocations
        yield from ((allocations[use.address], use) for use in found if use.address in allocations)
