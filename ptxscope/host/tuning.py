"""Checks an autotuner's trials: any configuration may win on a GPU, and none may leave a trace."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation
from ptxscope.emulator.runs import Budget
from ptxscope.host.contents import Content
from ptxscope.host.launches import HostLaunch
from ptxscope.inputs.targets import target_of
from ptxscope.launch.buffers import Buffer, Snapshot
from ptxscope.launch.dtypes import RTOLS, numpy_type
from ptxscope.launch.plan import Plan
from ptxscope.outputs.cases import Case, Runnable
from ptxscope.outputs.configurations import of_traces
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.labels import Label
from ptxscope.outputs.observations import Observation
from ptxscope.results import Witness
from ptxscope.support import scratch


class _Held(NamedTuple):
    digest: str
    content: Content


class _Trial(NamedTuple):
    launch: HostLaunch
    plan: Plan  # with no contents
    inputs: Mapping[str, _Held]  # as the host made them, with nothing from an earlier trial
    outputs: Mapping[str, str]  # digests


@dataclass
class _Round:
    """The trials that lead up to one launch."""

    first: _Trial | None = None
    callers: set[str] = field(default_factory=set)
    given: dict[str, _Held] = field(default_factory=dict)  # what the host last put in each buffer
    left: dict[str, str] = field(default_factory=dict)  # what the last launch left there


class Objection(NamedTuple):
    message: str
    is_fault: bool  # or else it could not be checked


class Tuning:
    """Watches the autotuners of one device."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._rounds: dict[object, _Round] = {}

    def watch(
        self, launch: HostLaunch, run: Callable[[], CheckedRun]
    ) -> tuple[CheckedRun, list[Objection]]:
        key = launch.kernel.name, launch.kernel.place
        tuned = self._rounds.pop(key, None)
        if launch.is_trial and (not tuned or launch.caller in tuned.callers):
            tuned = _Round()
        if not tuned:
            return run(), []
        plan, allocations = _plan(launch)
        device, before = launch.module.device, {}
        for name, allocation in allocations.items():
            content = Content.of(device, allocation)
            before[name] = _Held(content.digest(), content.copy())
            if before[name].digest != tuned.left.get(name):
                tuned.given[name] = before[name]
        outcome = run()
        uses = {name: use for name, each in allocations.items() if (use := outcome.uses.get(each))}
        names = {allocation: name for name, allocation in allocations.items()}
        outputs = {
            names.get(each, each.name): Content.of(device, each).digest()
            for each, use in outcome.uses.items()
            if use.written and each.space == "global"
        }
        tuned.left = {name: each.digest for name, each in before.items()} | outputs
        own = _Trial(launch, plan, {name: tuned.given[name] for name in before}, outputs)
        altered = [name for name in uses if before[name].digest != own.inputs[name].digest]
        if launch.is_trial:
            tuned.callers.add(launch.caller)
            self._rounds[key] = tuned
        if outcome.faults or not outcome.is_complete:
            return outcome, []  # which is reported as it is
        if not launch.is_trial:
            read = [name for name in altered if uses[name].read]
            return outcome, list(self._of_traces(own, before, read)) if read else []
        first = tuned.first = tuned.first or own
        is_settled = first is own or (outputs == first.outputs and not altered)
        return outcome, [] if is_settled else list(self._of_agreement(first, own))

    def _of_traces(
        self, launch: _Trial, found: Mapping[str, _Held], altered: list[str]
    ) -> Iterator[Objection]:
        """Objects if what the trials left changes a result.

        It may not, as when a buffer is clamped in place.
        """
        seen = self._compared(launch, launch._replace(inputs=found))
        if seen.witness:
            yield Objection(of_traces(altered[0], seen.witness), is_fault=True)
        else:
            yield from _unless_compared(seen)

    def _of_agreement(self, first: _Trial, other: _Trial) -> Iterator[Objection]:
        seen = self._compared(first, other)
        if seen.witness and not seen.fault:
            ours, theirs = (_set_apart(*each) for each in ((first, other), (other, first)))
            yield Objection(
                f"the autotuner's configurations disagree: {_in_words(seen.witness)} at {theirs}, "
                f"against {ours}; correct the kernel, or prune the configuration",
                is_fault=True,
            )
        else:
            yield from _unless_compared(seen)

    def _compared(self, first: _Trial, second: _Trial) -> Observation:
        with scratch.folder() as folder:
            sides = _runnable(first, folder), _runnable(second, folder)
            seen, old, new = emulator.observe(Case(*sides, "check", Label()), 0, self._budget)
            if not (witness := seen.witness) or sides[0].plan.grid == sides[1].plan.grid:
                return seen
            # Each block may leave a partial sum, so that another grid leaves more or fewer.
            written = witness.buffer, "written"
            if old.distinct.get(written) == new.distinct.get(written):
                return seen
            a, b = (_as_sum(each, witness.buffer) for each in sides)
            again = emulator.observe(Case(a, b, "check", Label()), 0, self._budget).observation
            return again if again.agrees else seen


def _unless_compared(seen: Observation) -> Iterator[Objection]:
    if seen.fault or (seen.gap and seen.gap.kind == "not-run"):
        why = seen.fault.message if seen.fault else seen.gap and seen.gap.message
        yield Objection(
            f"the autotuner's trials could not be compared, as on a copy of their inputs: {why}; "
            "give the kernel one configuration at a time",
            is_fault=False,
        )


def _plan(launch: HostLaunch) -> tuple[Plan, dict[str, Allocation]]:
    """Makes a plan of a launch.

    Each buffer is named after the first parameter that points into it.
    """
    target, device = target_of(launch.kernel), launch.module.device
    dtypes = {each.offset: each.dtype for each in launch.tensors}
    hidden = target.parameters[len(target.parameters) - target.hidden_parameters :]
    arguments, names = bytearray(launch.parameters), dict[Allocation, str]()
    pointers, buffers = [], []
    for parameter in (each for each in target.parameters if each.is_pointer is not False):
        word = np.frombuffer(arguments, np.int64, 1, parameter.offset)
        if not (word[0] and (allocation := device.nearest(int(word[0])))):
            continue
        if allocation not in names:
            name = names[allocation] = parameter.name or f"arg{len(names)}"
            dtype, size = dtypes.get(parameter.offset, ""), allocation.data.size
            dtype = dtype if dtype in RTOLS and size % numpy_type(dtype).itemsize == 0 else "uint8"
            buffer = Buffer(name, dtype, (size // numpy_type(dtype).itemsize,), "poison")
            buffers.append(
                dataclasses.replace(buffer, compare="none") if parameter in hidden else buffer
            )
        word -= allocation.address
        pointers.append((parameter.offset, names[allocation]))
    plan = Plan(
        launch.kernel.symbol,
        {},
        launch.grid,
        launch.block,
        launch.shared_bytes,
        bytes(arguments),
        tuple(pointers),
        tuple(buffers),
        cluster=launch.cluster,
        cooperative=launch.is_cooperative,
    )
    return plan, {name: allocation for allocation, name in names.items()}


def _runnable(trial: _Trial, folder: Path) -> Runnable:
    def filled(buffer: Buffer) -> Buffer:
        digest, content = trial.inputs[buffer.name]
        if content.unwritten is not None and (content.unwritten == 0xFF).all():
            return buffer
        (folder / digest).write_bytes(b"".join(e.tobytes() for e in content if e is not None))
        return dataclasses.replace(buffer, fill=Snapshot(folder / digest))

    plan = dataclasses.replace(trial.plan, buffers=tuple(map(filled, trial.plan.buffers)))
    return Runnable(trial.launch.kernel, plan)


def _as_sum(side: Runnable, name: str) -> Runnable:
    buffers = (
        dataclasses.replace(each, compare="sum") if each.name == name else each
        for each in side.plan.buffers
    )
    return side._replace(plan=dataclasses.replace(side.plan, buffers=tuple(buffers)))


def _set_apart(own: _Trial, other: _Trial) -> str:
    theirs = other.launch.constants
    return " ".join(f"{n}={v}" for n, v in own.launch.constants.items() if theirs.get(n) != v)


def _in_words(witness: Witness) -> str:
    return f"{witness.element} goes from {witness.old} to {witness.new}"
