"""Tells the order between streams what a launch has touched."""

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ptxscope.emulator import prologues
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation
from ptxscope.emulator.reports import Use
from ptxscope.emulator.runs import Launch
from ptxscope.host.device.memory import CudaMemory
from ptxscope.host.device.ordering import BufferAccess
from ptxscope.host.launches import HostLaunch
from ptxscope.host.session import budget
from ptxscope.inputs.build import Kernel
from ptxscope.outputs import execution

_ORDERING_WORDS = {"fence", "membar", "acquire", "release", "acq_rel", "volatile"}
_HOST_WORDS = {"sys", "volatile"}


class _Habits(NamedTuple):
    """How a kernel's code synchronises."""

    has_fences: bool  # with atomics, those order its other accesses
    may_signal_host: bool
    waits_for_grid: bool
    releases_early: bool  # it lets its dependents start, or ends, before it has waited


class Touch(NamedTuple):
    allocation: Allocation
    access: BufferAccess


_habits = weakref.WeakKeyDictionary[Kernel, _Habits]()


def _habits_of(kernel: Kernel) -> _Habits:
    if kernel not in _habits:
        opcodes = {each.opcode for each in kernel.ptx}
        words = {word for each in opcodes if ".shared" not in each for word in each.split(".")}
        found = bool(words & _ORDERING_WORDS), bool(words & _HOST_WORDS), prologues.waits(kernel)
        signals = (each.opcode for each in kernel.ptx if each.name == "griddepcontrol")
        _habits[kernel] = _Habits(*found, next(signals, None) != prologues.WAIT)
    return _habits[kernel]


def _touches(kernel: Kernel, uses: Iterable[tuple[Allocation, Use]]) -> Iterator[Touch]:
    for allocation, use in uses:
        is_atomic = bool(use.is_strong)
        is_fenced = is_atomic and _habits_of(kernel).has_fences
        signals = is_atomic and _habits_of(kernel).may_signal_host
        for verb, size in (("reads", use.read), ("writes", use.written)):
            if size:
                is_exact = not (use.read and use.written)  # the ends are of both together
                access = BufferAccess(
                    use.start,
                    use.end,
                    size,
                    verb,
                    is_atomic,
                    is_fenced,
                    is_exact,
                    may_signal=signals,
                )
                yield Touch(allocation, access)


def before_waiting(memory: CudaMemory, launch: HostLaunch) -> list[Touch]:
    """Returns what a programmatic dependent, about to run, touches before its wait."""
    kernel, habits = launch.kernel, _habits_of(launch.kernel)
    if not (habits.waits_for_grid and memory.ordering.may_overtake):
        return []
    whole = Launch(
        launch.module,
        execution.lowered(kernel),
        launch.grid,
        launch.block,
        launch.parameters,
        launch.shared_bytes,
        budget=budget(memory.ordering.session.options),
        cluster=launch.cluster,
    )
    return list(_touches(kernel, prologues.uses(prologues.stalled(whole, kernel))))


def record(memory: CudaMemory, kernel: Kernel, outcome: CheckedRun, early: list[Touch]) -> None:
    """Tells the ordering what the current step touched. `early` is what `before_waiting` gave."""
    ordering, habits = memory.ordering, _habits_of(kernel)
    touches = list(_touches(kernel, outcome.uses.items()))
    if ordering.may_overtake:
        for each in early if habits.waits_for_grid else touches:
            ordering.touch_early(*each)
        if habits.releases_early:
            ordering.pass_on()
    # Flags go first, since they may order the rest.
    for allocation, access in sorted(touches, key=lambda each: not each.access.is_fenced):
        ordering.touch(allocation, access)
        if access.verb == "writes":
            memory.kernel_wrote(allocation, access)
        if access.may_signal and memory.registered(allocation.address, 1):
            ordering.host_waits(ordering.stream.clock)  # the guard cannot see the host poll there
