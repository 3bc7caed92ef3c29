"""Watches a session's launches and reads: it notes each, and keeps its data while there is room."""

import bisect
import itertools
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxscope.emulator.checking import CheckedRun
from ptxscope.host.launches import HostLaunch, HostRead
from ptxscope.host.session import PendingRun
from ptxscope.inputs.build import Kernel
from ptxscope.launch.buffers import Snapshot
from ptxscope.recording.capture import Capture, Recorded
from ptxscope.recording.signatures import Signature
from ptxscope.recording.store import Store
from ptxscope.toolchain import cache

_MOST_NOTED = 4096  # launches of one kernel, leaving out runs of repeats
_MOST_SUSPECTS = 4  # of one kernel
_MOST_TRIALS = 64  # of one kernel's autotuner
_MOST_READBACKS = 1 << 16  # in one test


class Readback(NamedTuple):
    """A `HostRead`, with its content on disk if there was room."""

    name: str
    digest: str
    snapshot: Snapshot
    size: int
    source: str
    start: int
    dtype: str | None
    caller: str


@dataclass
class Series:
    """One kernel's launches in one test. Each entry stands for its repeats too."""

    count: int = 0
    starts: list[int] = field(default_factory=list)
    entries: list[Recorded | None] = field(default_factory=list)  # None where none was noted

    def add(self, recorded: Recorded | None) -> bool:
        """Whether it took a new entry."""
        is_new = not self.entries or self.entries[-1] is not recorded
        if is_new:
            self.starts.append(self.count)
            self.entries.append(recorded)
        self.count += 1
        return is_new

    def at(self, ordinal: int) -> Recorded | None:
        is_there = ordinal < self.count
        return self.entries[bisect.bisect(self.starts, ordinal) - 1] if is_there else None


@dataclass(eq=False)
class Family:
    """One kernel in the source, with all that Triton specialised it into."""

    kernel: Kernel  # the first that was launched
    series: dict[str, Series] = field(default_factory=lambda: defaultdict(Series))  # by test
    trials: dict[str, Recorded] = field(default_factory=dict)  # by test and configuration
    noted: int = 0
    suspects: int = 0
    alike: Counter[Hashable] = field(default_factory=Counter)  # those that differ only in data

    @property
    def has_room(self) -> bool:
        return self.noted < _MOST_NOTED

    def note(self, test: str, recorded: Recorded | None) -> None:
        if self.series[test].add(recorded):
            self.noted += 1

    def wants_trial(self, test: str, kernel: Kernel) -> bool:
        """Whether to record an autotuner's trial. Past the limit, only a new specialisation is."""
        if test in self.trials:
            return False
        is_known = any(each.kernel is kernel for each in self.trials.values())
        return len(self.trials) < _MOST_TRIALS or not is_known

    @property
    def count(self) -> int:
        return sum(each.count for each in self.series.values())

    @property
    def launches(self) -> list[Recorded]:
        """The distinct ones that were noted, in order."""
        entries = (entry for each in self.series.values() for entry in each.entries if entry)
        return sorted(set(entries), key=lambda each: each.number)

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(each.kernel for each in self.launches)) or [self.kernel]


class Recorder:
    """Records one side. Given the other's recorder, it also keeps launches that seem to differ."""

    checks_tuning = True
    leaves_out_blocks = False

    def __init__(
        self, store: Store, admit: Callable[[Kernel], bool], other: "Recorder | None" = None
    ) -> None:
        """`admit` sees each kernel once, and says whether to record it."""
        self._store, self._admit = store, admit
        self._families: dict[Hashable, Family] = {}
        self._signatures = weakref.WeakKeyDictionary[Kernel, Signature | None]()
        self._by_code: dict[Hashable, Signature] = {}  # each process has its own Kernel
        self._latest: dict[Hashable, Recorded] = {}  # by launch key: what a repeat stands for
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._other = other
        self.readbacks: dict[str, list[Readback]] = {}  # by test
        self._shared: dict[int, dict[int, str]] = {}  # digests, by device and address

    @property
    def families(self) -> list[Family]:
        return [each for each in self._families.values() if each.count]

    @property
    def left_in_shared_memory(self) -> list[str]:
        """What kernels last wrote to each managed or pinned buffer, in the order of allocation."""
        return [own[address] for own in self._shared.values() for address in sorted(own)]

    def family_of(self, kernel: Kernel) -> Family | None:
        return self._families.get((kernel.symbol, kernel.place))

    def wants_general(self, kernel: Kernel) -> bool:
        with self._lock:
            signature = self._signature(kernel)
            return bool(signature and signature.kernel is kernel)

    def watch(self, launch: HostLaunch, run: PendingRun) -> CheckedRun:
        with self._lock:
            signature = self._signature(launch.kernel)
            family = self._family(signature) if signature else None
            self._latest.pop(launch.key, None)
            number = next(self._numbers)
        if not (signature and family):
            return run()
        if launch.is_trial and not family.wants_trial(launch.test, signature.kernel):
            return run()
        capture = Capture(launch, signature, self._store) if family.has_room else None
        outcome = run()
        recorded = capture.finish(outcome, number) if capture else None
        with self._lock:
            if not launch.is_trial:
                if capture and recorded:
                    self._latest[launch.key] = recorded
                    self._sample(family, recorded, capture)
                    for name in recorded.exposed:
                        own = self._shared.setdefault(id(launch.module.device), {})
                        own[capture.address_of(name)] = recorded.outputs[name]
                family.note(launch.test, recorded)
            elif capture and recorded:
                family.trials[launch.test] = recorded
                if not recorded.is_too_large:
                    self._store.save(capture.contents, "sample")
        return outcome

    def wants_run(self, launch: HostLaunch) -> bool:
        """Whether a repeat must be run all the same, as only an autotuner's trial came before."""
        with self._lock:
            signature = None if launch.is_trial else self._signature(launch.kernel)
            has_room = bool(signature and self._family(signature).has_room)
            return has_room and launch.key not in self._latest

    def repeat(self, launch: HostLaunch) -> None:
        with self._lock:
            if not launch.is_trial and (signature := self._signature(launch.kernel)):
                family = self._family(signature)
                recorded = self._latest.get(launch.key) if family.has_room else None
                family.note(launch.test, recorded)

    def read_back(self, read: HostRead) -> None:
        digest, size = read.content.digest(), read.content.data.size
        with self._lock:
            own = self.readbacks.setdefault(read.test, [])
            if len(own) >= _MOST_READBACKS:  # the last entry stands for all the rest
                digest = cache.digest(own.pop().digest, digest)
            elif size <= self._store.largest_launch:
                self._store.save({digest: read.content}, "sample")
            facts = read.source, read.start, read.dtype, read.caller
            own.append(Readback(read.name, digest, self._store.snapshot(digest), size, *facts))

    def _signature(self, kernel: Kernel) -> Signature | None:
        if kernel not in self._signatures:
            code = kernel.symbol, kernel.place, kernel.build.cubin.data
            if self._admit(kernel) and code not in self._by_code:
                self._by_code[code] = Signature(kernel)
            self._signatures[kernel] = self._by_code.get(code)
        return self._signatures[kernel]

    def _family(self, signature: Signature) -> Family:
        kernel = signature.kernel
        return self._families.setdefault((kernel.symbol, kernel.place), Family(kernel))

    def _sample(self, family: Family, recorded: Recorded, capture: Capture) -> None:
        """Saves a launch's data if there is room.

        Of launches that differ only in data, the 1st, 2nd, 4th, 8th and so on have priority.
        """
        family.alike[recorded.kind] += 1
        is_unexpected = self._is_unexpected(family, recorded, capture.launch.test)
        is_suspect = (is_unexpected or recorded.is_faulty) and family.suspects < _MOST_SUSPECTS
        is_due = family.alike[recorded.kind].bit_count() == 1
        if is_suspect and not is_due:
            family.suspects += 1
        if not recorded.is_too_large:
            is_urgent = is_suspect or not family.noted
            self._store.save(
                capture.contents, "urgent" if is_urgent else "sample" if is_due else "any"
            )

    def _is_unexpected(self, family: Family, recorded: Recorded, test: str) -> bool:
        """Whether the other side's launch in this place read the same, and wrote something else."""
        if not self._other:
            return False
        namesakes = (f for f in self._other.families if f.kernel.name == family.kernel.name)
        series = next((each.series[test] for each in namesakes if test in each.series), None)
        twin = series.at(family.series[test].count) if series else None
        if not twin or twin.data != recorded.data:
            return False
        return set(twin.outputs.values()) != set(recorded.outputs.values())
