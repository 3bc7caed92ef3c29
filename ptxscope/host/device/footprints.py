"""Tells the order between streams what a launch has touched."""

import re
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ptxscope.emulator import prologues
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation
from ptxscope.emulator.reports import Use
from ptxscope.emulator.runs import Launch
from ptxscope.host.device import ranges
from ptxscope.host.device.accesses import BufferAccess
from ptxscope.host.device.memory import CudaMemory
from ptxscope.host.launches import HostLaunch
from ptxscope.host.session import budget
from ptxscope.inputs.build import Kernel
from ptxscope.outputs import execution

_ORDERING_WORDS = {"fence", "membar", "acquire", "release", "acq_rel", "volatile"}
_HOST_WORDS = {"sys", "volatile"}
_FLOAT_ARITHMETIC = re.compile(r"(?!ld|st|atom|red|setp|bar|cp)\w+\..*\bb?f\d\d")
_NUMBERING = re.compile(r"%[a-z]{1,2}\d+|\$\w+|\w+_param_\d+|\b_Z\w+")


class _Habits(NamedTuple):
    """How a kernel's code synchronises."""

    has_fences: bool  # with atomics, those order its other accesses
    may_signal_host: bool
    waits_for_grid: bool
    releases_early: bool  # it lets its dependents start, or ends, before it has waited
    protocol: int  # a hash of all but its float arithmetic, if it may use a flag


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
        steps = (e for e in kernel.ptx if any(found[:2]) and not _FLOAT_ARITHMETIC.match(e.opcode))
        protocol = zlib.crc32(_NUMBERING.sub("", "".join(map(str, steps))).encode())
        _habits[kernel] = _Habits(*found, next(signals, None) != prologues.WAIT, protocol)
    return _habits[kernel]


def _touches(kernel: Kernel, uses: Iterable[tuple[Allocation, Use]]) -> Iterator[Touch]:
    for allocation, use in uses:
        yield from (Touch(allocation, each) for each in _accesses(kernel, use))


def _accesses(kernel: Kernel, use: Use) -> Iterator[BufferAccess]:
    as_flags: dict[str, Any] = {}
    if use.is_strong:
        habits = _habits_of(kernel)
        as_flags = {"is_atomic": True, "is_fenced": habits.has_fences}
        as_flags |= {"may_signal": habits.may_signal_host, "protocol": habits.protocol}
    if not use.stretches:
        is_apart = not (use.read and use.written)  # the ends are of both together
        for verb, size in (("reads", use.read), ("writes", use.written)):
            if size:
                yield BufferAccess(
                    use.start, use.end, size, verb, has_exact_ends=is_apart, **as_flags
                )
        return
    read, written, strong = (np.frombuffer(each, np.int64) for each in use.stretches)
    for verb, bounds in (("reads", read), ("writes", written)):
        if (flags := ranges.common(bounds, strong)).size:
            yield BufferAccess.of(flags, verb, **as_flags)
        if (plain := ranges.without(bounds, strong)).size:
            yield BufferAccess.of(plain, verb)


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
        keeps_stretches=True,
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
        memory.touch(allocation, access)
        if access.verb == "writes":
            memory.kernel_wrote(allocation, access)
