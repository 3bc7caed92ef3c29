"""All that the services call: the emulated GPU's description, its launches and its faults."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from ptxscope import results
from ptxscope.emulator import checking, residency
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Device
from ptxscope.emulator.faults import Obstacle
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.runs import Budget, Launch
from ptxscope.hardware import descriptions
from ptxscope.host.call_log import CallLog
from ptxscope.host.launches import HostLaunch, HostRead
from ptxscope.host.originals import Originals
from ptxscope.host.repeats import Repeats
from ptxscope.host.tallies import FaultTally, KernelTally
from ptxscope.host.tuning import Tuning
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.provenance import Provenance
from ptxscope.options import Options
from ptxscope.outputs import execution
from ptxscope.results import Ending, FaultKind, GapKind, ProgramFault, ProgramRun

_QUIET_SECONDS = 1  # that a launch runs before its progress is shown
_MOST_NOTES = 30
_MOST_ERRORS = 3
_MOST_RESIDENCIES = 32  # that are remembered, each of which keeps its kernel alive


Check = Callable[[Launch], CheckedRun]


class PendingRun(Protocol):
    def __call__(self, check: Check = checking.check) -> CheckedRun:
        """Runs the launch. Another `check` may run only some of the blocks."""


class Observer(Protocol):
    checks_tuning: bool  # or else an autotuner tries one configuration, and that is not checked

    @property
    def leaves_out_blocks(self) -> bool:
        """Whether some results may be missing, since a launch was not run whole."""

    def wants_general(self, kernel: Kernel) -> bool:
        """Whether Triton should also compile it without its specialisation of 1."""

    def watch(self, launch: HostLaunch, run: PendingRun) -> CheckedRun:
        """Calls `run` once, and so sees the device before and after it."""

    def wants_run(self, launch: HostLaunch) -> bool:
        """Whether it must watch this launch, even if that is a repeat."""

    def repeat(self, launch: HostLaunch) -> None:
        """Is told of a launch that is not run, since its inputs are those of the last like it."""

    def read_back(self, read: HostRead) -> None:
        """Is told of bytes that go to the host. They may change once this returns."""


class Doubt(NamedTuple):
    """What may be a fault of the host's, and may be correct."""

    message: str
    remedy: str
    caller: str
    shape: Hashable = ()  # of the bytes or code in doubt, where another would be another doubt
    topic: str = ""  # if it rests on the host's own code; those of one topic count as one
    kind: GapKind = "unproven-order"


class CommandEnded(ConnectionError):
    """Stops a launch that nothing waits for any more."""


@dataclass(eq=False)
class Session:
    """One run of one command. Its methods may be called from any thread."""

    options: Options
    device: descriptions.DeviceDescription
    arch: str
    folder: Path  # private, and removed at the end
    observer: Observer | None = None
    device_code: list[Provenance] = field(default_factory=list)  # of each CUDA module in use
    binaries: set[Path] = field(default_factory=set)  # the user's, that such a process has loaded
    originals: Originals = field(default_factory=Originals)
    doubts: dict[Doubt, None] = field(default_factory=dict)
    calls: CallLog | None = None  # kept for a review
    _is_over: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _kernels: dict[object, KernelTally] = field(default_factory=dict)
    _faults: FaultTally = field(default_factory=FaultTally)
    _refusals: FaultTally = field(default_factory=FaultTally)
    _notes: dict[str, None] = field(default_factory=dict)
    _errors: dict[str, None] = field(default_factory=dict)  # of CUDA's calls, the latest last
    _under_way: dict[int, HostLaunch] = field(default_factory=dict)  # by thread
    _histories: weakref.WeakKeyDictionary[Device, tuple[Repeats, Tuning]] = field(
        default_factory=weakref.WeakKeyDictionary
    )

    @functools.cached_property
    def budget(self) -> Budget:
        return budget(self.options)

    @functools.cached_property
    def _residency(self) -> Callable[..., residency.Residency | None]:
        of = functools.partial(residency.of, device=self.options.device, arch=self.arch)
        return functools.lru_cache(_MOST_RESIDENCIES)(of)

    @functools.cached_property
    def _workers(self) -> int:
        return self.options.workers

    @property
    def checks_tuning(self) -> bool:
        return not self.observer or self.observer.checks_tuning

    def launch(self, launch: HostLaunch) -> CheckedRun:
        """Runs a launch, and leaves its results on the device.

        The caller passes on what the kernel printed.
        """
        thread = threading.get_ident()
        with self._lock:
            if (device := launch.module.device) not in self._histories:
                self._histories[device] = Repeats(), Tuning(self.budget)
            repeats, tuning = self._histories[device]
            self._under_way[thread] = launch
            self._errors.clear()  # the program got past them, so they were its probes

        def run() -> CheckedRun:
            outcome, is_repeat = self._recall_or_run(launch, repeats)
            with self._lock:
                self._tally(launch.kernel).add(launch, outcome, is_repeat)
            return outcome

        try:
            outcome, objections = tuning.watch(launch, run) if self.checks_tuning else (run(), [])
            with self._lock:
                for message, is_fault in objections:
                    self._tally(launch.kernel).add_of_tuning(launch, message, is_fault)
            return outcome
        finally:
            with self._lock:
                del self._under_way[thread]

    def _recall_or_run(self, launch: HostLaunch, repeats: Repeats) -> tuple[CheckedRun, bool]:
        """Returns a launch's run, and whether it was recalled."""

        def run(check: Check = checking.check) -> CheckedRun:
            return repeats.run(launch, lambda: self._check(launch, check))

        repeats.start()
        must_run = self.observer and self.observer.wants_run(launch)
        if not must_run and (recalled := repeats.recall(launch)):
            if self.observer:
                self.observer.repeat(launch)
            return recalled, True
        return self.observer.watch(launch, run) if self.observer else run(), False

    def _tally(self, kernel: Kernel) -> KernelTally:
        if (key := (kernel.name, kernel.place)) not in self._kernels:
            self._kernels[key] = KernelTally(kernel.name, kernel.build.sources, kernel.place)
        return self._kernels[key]

    def _check(self, launch: HostLaunch, check: Check) -> CheckedRun:
        try:
            program = execution.lowered(launch.kernel)
        except Unsupported as error:
            return CheckedRun(obstacle=Obstacle("unsupported", str(error)))
        start, is_shown = time.monotonic(), False

        def progress(done: int, total: int) -> None:
            nonlocal is_shown
            if self._is_over:
                raise CommandEnded
            if self.options.progress and time.monotonic() > start + _QUIET_SECONDS:
                is_shown = True
                self.options.progress(min(done, total - 1), total, launch.kernel.name)

        bound = Launch(
            launch.module,
            program,
            launch.grid,
            launch.block,
            launch.parameters,
            launch.shared_bytes,
            launch.is_cooperative,
            budget=self.budget,
            residency=self._residency(launch.kernel, launch.block, launch.shared_bytes),
            progress=progress,
            workers=self._workers,
            counts_traffic=not self.observer,  # a review samples its own
            cluster=launch.cluster,
            is_triton=bool(launch.kernel.build.triton),
            keeps_stretches=True,
        )
        outcome = check(bound)
        if is_shown and self.options.progress:
            self.options.progress(bound.blocks, bound.blocks, launch.kernel.name)
        return outcome

    def fault(self, kind: FaultKind, message: str, caller: str = "") -> None:
        """Records a fault of the host's own, such as a copy out of range."""
        with self._lock:
            problem = ProgramFault(kind=kind, message=message, caller=caller or None)
            self._faults.add((kind, caller or message), problem)

    def doubt(self, doubt: Doubt) -> None:
        """A review makes it a gap if the change may bear on it."""
        with self._lock:
            self.doubts[doubt] = None

    def refuse(self, message: str, caller: str = "") -> None:
        """Records a call or launch that cannot be run here. The message gives the remedy."""
        with self._lock:
            self._refusals.add(message, ProgramFault(message=message, caller=caller or None))

    def note(self, message: str) -> None:
        """Records something that the summary should say once, and that changes no status."""
        with self._lock:
            if len(self._notes) < _MOST_NOTES:
                self._notes[message] = None

    def failed_call(self, message: str) -> None:
        """Keeps a call's error.

        The last few are noted if the command fails, since programs seldom say which it was.
        """
        with self._lock:
            self._errors.pop(message, None)
            self._errors[message] = None

    def stop(self) -> None:
        with self._lock:
            self._is_over, unfinished = True, list(self._under_way.values())
        for launch in unfinished:
            caller = f", launched by {launch.caller}," if launch.caller else ""
            self.note(f"`{launch.kernel.name}`{caller} was still running, and is not checked")

    def result(self, command: tuple[str, ...], ending: Ending) -> ProgramRun:
        # Counters take a disassembly, and no tool may start after Ctrl-C.
        with_counters = ending.how != "interrupted"
        with self._lock:
            kernels = tuple(each.result(with_counters) for each in self._kernels.values())
            faults, not_run = self._faults.all(), self._refusals.all()
            # A program fails when its launch cannot be run, so only a fault outranks that.
            outcome: results.Outcome = "passed" if kernels else "unknown"
            if faults or any(each.faults for each in kernels):
                outcome = "failed"
            elif not_run or any(each.not_run for each in kernels):
                outcome = "unknown"
            elif not ending.is_success:
                outcome = "failed"
            return ProgramRun(
                outcome=outcome,
                command=command,
                device=self.device.name,
                arch=self.arch,
                ending=ending,
                kernels=kernels,
                faults=faults,
                not_run=not_run,
                notes=(
                    *self._notes,
                    *([] if ending.is_success else [*self._errors][-_MOST_ERRORS:]),
                ),
            )


def budget(options: Options) -> Budget:
    """Returns the budget for one of a program's launches."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    program = options.program
    return Budget(int(program.run_steps), program.run_memory or installed // 2, options.device)
