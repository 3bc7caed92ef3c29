"""Watches a benchmark. It counts every launch, and checks and keeps the first of each kind.

Launches are of one kind if they differ only in their data. A small one is emulated whole. Of a
large one the first and last blocks are; then it runs on a GPU, or with none is skipped.
"""

import dataclasses
import functools
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from ptxscope.compare.blame import located
from ptxscope.emulator import checking
from ptxscope.emulator.checking import CheckedRun
from ptxscope.emulator.device import Allocation
from ptxscope.emulator.reports import Use
from ptxscope.emulator.runs import Launch
from ptxscope.host import block_samples
from ptxscope.host.launches import HostLaunch, HostRead
from ptxscope.host.session import PendingRun
from ptxscope.inputs.build import Kernel
from ptxscope.launch.plan import Plan
from ptxscope.options import Options
from ptxscope.outputs.engines import emulator
from ptxscope.recording.bench import unknowns
from ptxscope.recording.bench.capture import BenchCapture, edge_blocks
from ptxscope.recording.bench.gpu import RealGpu
from ptxscope.recording.bench.unknowns import Doubt, Unknowns
from ptxscope.recording.capture import Recorded
from ptxscope.recording.recorder import Family, Recorder
from ptxscope.recording.signatures import Signature
from ptxscope.recording.store import Store
from ptxscope.results import KernelRun, ProgramFault, ProgramRun

MOST_KINDS = 32  # of one kernel
_WHOLE_STEPS = 10**8  # that the launches of one kind may take in all: some tenths of a second
_LEAST_STEPS = 10**6  # that each is charged
_DONE = CheckedRun(is_complete=True)


@dataclass(eq=False)
class Kind:
    """The launches of one kernel that differ only in their data."""

    is_whole: bool  # the first was emulated whole
    written: frozenset[str] = frozenset()  # the buffers that they may write
    is_idempotent: bool = False  # none of those is read
    shares_results: bool = False  # its blocks add to one another's
    count: int = 0
    steps: int = 0
    recorded: Recorded | None = None  # the first, if its kernel is under review
    doubts: dict[str, Doubt] = field(default_factory=dict)  # on that one's inputs
    unchecked: str | None = None  # why its blocks could not be checked
    gpu_fault: str | None = None
    is_for_gpu: bool = True


class BenchRecorder(Recorder):
    checks_tuning = False
    leaves_out_blocks = True

    def __init__(
        self,
        options: Options,
        gpu: RealGpu | None,
        store: Store,
        admit: Callable[[Kernel], bool],
        other: Recorder | None = None,
    ) -> None:
        super().__init__(store, admit, other)
        self._budget, self._gpu = emulator.budget(options.running), gpu
        self._unknowns = Unknowns()
        self._foreign = weakref.WeakKeyDictionary[Kernel, Signature]()  # not under review
        self._by_key: dict[Hashable, Kind] = {}
        self._by_kernel: dict[Hashable, list[Kind]] = {}
        self._steering: dict[Kind, tuple[str, Doubt] | None] = {}
        self.kinds: dict[Recorded, Kind] = {}
        self.left_out: Counter[Family] = Counter()  # launches of kinds past the most
        self.skipped = 0
        self.unchecked = 0  # launches that were not emulated whole, whether or not a GPU ran them
        self.notes: dict[str, None] = {}

    def wants_general(self, kernel: Kernel) -> bool:
        return False

    def wants_run(self, launch: HostLaunch) -> bool:
        return True

    def read_back(self, read: HostRead) -> None:
        """Does nothing: a benchmark's results are not compared."""

    def watch(self, launch: HostLaunch, run: PendingRun) -> CheckedRun:
        with self._lock:
            return (
                run(lambda _: _DONE)
                if launch.is_trial
                else run(functools.partial(self._run, launch))
            )

    def count(self, family: Family | None) -> int:
        if not family:
            return 0
        return sum(self.kinds[each].count for each in family.launches) + self.left_out[family]

    def steering(self, kind: Kind) -> tuple[str, Doubt] | None:
        """A buffer with doubtful contents that decides an address or a branch; the worst first."""
        if kind not in self._steering:
            assert kind.recorded
            self._steering[kind] = None
            if kind.doubts and unknowns.is_steered_by(kind.recorded, kind.doubts, self._budget):
                order = sorted(kind.doubts.items(), key=lambda each: each[1] == "derived")
                found = (
                    each
                    for each in order[:-1]
                    if unknowns.is_steered_by(kind.recorded, each[:1], self._budget)
                )
                self._steering[kind] = next(found, order[-1])
        return self._steering[kind]

    def amended(self, run: ProgramRun) -> ProgramRun:
        """Adds what the session does not know: faults on the GPU, and blocks left unchecked."""

        def own(summary: KernelRun) -> KernelRun:
            faults, not_run = list(summary.faults), list(summary.not_run)
            for launch, kind in self.kinds.items():
                at = located(launch.kernel.build.sources, launch.kernel.place)
                key = launch.kernel.name, at.get("path"), at.get("line")
                if key == (summary.name, summary.path, summary.line):
                    problem = functools.partial(ProgramFault, caller=launch.caller or None, **at)
                    faults += (
                        [problem(kind="gpu", message=kind.gpu_fault)] if kind.gpu_fault else []
                    )
                    not_run += [problem(message=kind.unchecked)] if kind.unchecked else []
            return replace(summary, faults=tuple(faults), not_run=tuple(not_run))

        return replace(run, kernels=tuple(map(own, run.kernels)), notes=(*run.notes, *self.notes))

    def _run(self, launch: HostLaunch, bound: Launch) -> CheckedRun:
        kernel = launch.kernel
        reviewed = self._signature(kernel)
        if not (reviewed or kernel in self._foreign):
            self._foreign[kernel] = Signature(kernel)
        capture = BenchCapture(launch, reviewed or self._foreign[kernel])
        family, key = self._family(reviewed) if reviewed else None, capture.key
        buffers = capture.allocations
        doubts = {n: d for n, each in buffers.items() if (d := self._unknowns.of(launch, each))}
        earlier = self._by_kernel.setdefault((kernel.symbol, kernel.place), [])
        if is_first := key not in self._by_key and len(earlier) < MOST_KINDS:
            is_whole = not block_samples.is_too_large(bound, _WHOLE_STEPS, sampled_blocks=2)
            earlier.append(self._by_key.setdefault(key, Kind(is_whole)))
        if kind := self._by_key.get(key):
            kind.count += 1
        else:
            written = frozenset(earlier[-1].written & buffers.keys())
            kind = Kind(is_whole=False, written=written, is_for_gpu=earlier[-1].is_for_gpu)
            self.left_out.update([family] if family else [])
        plan = self._gpu.stage(capture) if self._gpu and kind.is_for_gpu else None
        outcome = self._check_first(kind, capture, bound, family, doubts) if is_first else None
        is_on_gpu = bool(plan and self._on_gpu(kind, capture, plan, is_first))
        if not (outcome or is_on_gpu):
            outcome = self._check_again(kind, bound, doubts)
        is_emulated = bool(outcome and kind.is_whole and not kind.unchecked)
        written_now = [buffers[name] for name in kind.written & buffers.keys()]
        self.unchecked += not is_emulated
        if not (is_emulated or is_on_gpu):
            self.skipped += 1
            self._unknowns.skip(launch, written_now)
        elif doubts:
            worst: Doubt = "unknown" if "unknown" in doubts.values() else "derived"
            self._unknowns.mark(launch, written_now, worst)
        outcome = outcome or _DONE
        uses = _somewhere(written_now) | dict(outcome.uses)
        if self._gpu and not is_on_gpu:
            self._gpu.forget([each for each, use in uses.items() if use.written])
        return dataclasses.replace(outcome, uses=uses)

    def _check_again(
        self, kind: Kind, bound: Launch, doubts: Mapping[str, Doubt]
    ) -> CheckedRun | None:
        """Checks a repeat of a small launch, while its kind has steps left."""
        if not (kind.is_whole and kind.steps < _WHOLE_STEPS) or kind.unchecked:
            return None
        outcome = checking.check(bound)
        kind.steps += max(outcome.steps, _LEAST_STEPS)
        if doubts and outcome.faults and not (kind.recorded and kind.recorded.is_faulty):
            why = unknowns.in_words(*next(iter(doubts.items())))
            kind.unchecked = f"a later launch faults, but it is given {why}"
            return None
        return outcome

    def _check_first(
        self,
        kind: Kind,
        capture: BenchCapture,
        bound: Launch,
        family: Family | None,
        doubts: Mapping[str, Doubt],
    ) -> CheckedRun:
        unknown = [name for name, doubt in doubts.items() if doubt == "unknown"]
        kept = capture.keep(self._store, unknown) if family else {}
        steps = dataclasses.replace(bound.budget, steps=self._budget.steps)
        bound = dataclasses.replace(
            bound, budget=steps, progress=bound.progress if kind.is_whole else None
        )
        outcome = (
            checking.check(bound)
            if kind.is_whole
            else block_samples.check(bound, edge_blocks(bound.grid))
        )
        uses = {name: outcome.uses.get(each) for name, each in capture.allocations.items()}
        kind.steps, kind.written = outcome.steps, capture.may_write(outcome)
        kind.shares_results = block_samples.shares_results(bound, outcome)
        kind.is_idempotent = all((use := uses[name]) and not use.read for name in kind.written)
        if outcome.obstacle:
            kind.unchecked = (
                f"its first and last blocks were not checked: {outcome.obstacle.message}"
            )
        if not family:
            return dataclasses.replace(outcome, faults=(), obstacle=None, is_complete=True)
        kind.recorded = capture.recorded(next(self._numbers), kept, outcome, kind.written)
        self.kinds[kind.recorded] = kind
        family.note("", kind.recorded)
        # A buffer that these blocks only wrote is an output, whatever it held.
        inputs = (name for name, use in uses.items() if not use or use.read)
        for name in (name for name in inputs if kept[name].digest not in ("unwritten", "scratch")):
            if doubt := doubts.get(name) or (kept[name].is_cut and "cut"):
                kind.doubts[name] = doubt
        if outcome.faults and (found := self.steering(kind)) and found[1] != "cut":
            why = unknowns.in_words(*found)
            kind.unchecked = f"{outcome.faults[0].message}, but that may come of {why}"
            outcome = dataclasses.replace(outcome, faults=())
        kind.is_for_gpu = not outcome.faults
        is_complete = outcome.is_complete or not outcome.faults
        return dataclasses.replace(outcome, obstacle=None, is_complete=is_complete)

    def _on_gpu(self, kind: Kind, capture: BenchCapture, plan: Plan, is_first: bool) -> bool:
        """Whether its results are now on the device."""
        if not (self._gpu and kind.is_for_gpu):
            return False
        outputs = kind.written.intersection(capture.allocations)
        if not is_first and kind.is_idempotent and self._gpu.is_repeat(capture, outputs):
            return True
        run = self._gpu.run(capture, plan, outputs, is_first)
        if run.fault:
            kind.gpu_fault = f"on {self._gpu.gpu.name}: {run.fault}"
        elif run.skipped:
            name = capture.launch.kernel.name
            self.notes[f"`{name}` was not run on the GPU: {run.skipped}"] = None
        elif not run.written <= kind.written:
            kind.written, kind.is_idempotent = kind.written | run.written, False
        kind.is_for_gpu = not (run.fault or run.skipped)
        return kind.is_for_gpu


def _somewhere(written: Collection[Allocation]) -> dict[Allocation, Use]:
    """Writes with no known place, which therefore race with nothing on another stream."""
    return {each: Use(each.address, read=0, written=1, end=1 << 62) for each in written}
