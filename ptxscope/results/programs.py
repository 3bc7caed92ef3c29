"""What `run` gives."""

from typing import Literal

from msgspec import Struct

from ptxscope.results.benchmarks import Benchmark
from ptxscope.results.common import SCHEMA, Located, Outcome
from ptxscope.results.estimates import Counters, LineCounters
from ptxscope.results.outputs import FaultKind


class ProgramFault(Located, frozen=True, kw_only=True):
    """The first fault of its sort in a run. Without a kind, it is a call that could not be run."""

    kind: FaultKind | None = None
    message: str
    thread: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    calls: tuple[Located, ...] = ()  # through which its line was inlined, innermost first
    caller: str | None = None  # the test, or the host's file and line
    count: int = 1  # of the launches or calls that had it


class KernelRun(Located, frozen=True, kw_only=True):
    """All of a program's launches of one kernel."""

    name: str
    launches: int
    repeats: int  # those among them that were on unchanged inputs, and so not run again
    faults: tuple[ProgramFault, ...]
    not_run: tuple[ProgramFault, ...]
    notes: tuple[str, ...]
    lines: int  # of the source, that have code
    never_ran: tuple[Located, ...]
    counters: Counters | None = None  # summed over the launches that were run
    counted_lines: tuple[LineCounters, ...] = ()


class Ending(Struct, frozen=True, kw_only=True):
    how: Literal["exited", "killed", "timed_out", "interrupted"]
    status: int | None = None  # if it exited
    signal: str | None = None  # if it was killed

    @property
    def is_success(self) -> bool:
        return self.status == 0

    def __str__(self) -> str:
        return {
            "exited": f"exited with status {self.status}",
            "killed": f"was killed by {self.signal}",
            "timed_out": "ran out of time and was stopped",
            "interrupted": "was interrupted",
        }[self.how]


class ProgramRun(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    outcome: Outcome
    command: tuple[str, ...]
    device: str
    arch: str
    ending: Ending
    kernels: tuple[KernelRun, ...]
    faults: tuple[ProgramFault, ...]  # the host's own
    not_run: tuple[ProgramFault, ...]  # the host's calls
    notes: tuple[str, ...]
    unchecked: int = 0  # launches that --bench did not emulate whole
    bench: Benchmark | None = None

    @property
    def all_faults(self) -> list[ProgramFault]:
        return [*(each for kernel in self.kernels for each in kernel.faults), *self.faults]

    @property
    def all_not_run(self) -> list[ProgramFault]:
        return [*(each for kernel in self.kernels for each in kernel.not_run), *self.not_run]
