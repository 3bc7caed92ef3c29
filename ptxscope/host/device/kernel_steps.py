"""Runs a kernel on a process's memory, as a step of its stream."""

import dataclasses

from ptxscope.emulator.checking import CheckedRun
from ptxscope.host.device import footprints, views
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.launches import HostLaunch


def run(runtime: Runtime, launch: HostLaunch, given: tuple[views.View, ...]) -> CheckedRun:
    memory = runtime.memory
    launch = dataclasses.replace(launch, host_writes=memory.host_writes, views=given)
    with memory.sharing_registered(), views.held_to(memory, given):
        early = footprints.before_waiting(memory, launch)
        memory.ordering.keep_unordered_writes()
        outcome = runtime.session.launch(launch)
    footprints.record(memory, launch.kernel, outcome, early)
    runtime.modules.has_used_heap |= "malloc" in launch.module.module.functions
    runtime.process.print(outcome.printed)
    return outcome
