"""What one run of a plan leaves behind, on the CPU or a GPU."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ptxscope.launch.buffers import Array
from ptxscope.results import FaultKind

# The numbers of the runs under random rounding. Run 0 rounds as usual.
NOISY_RUNS = range(1, 65)
WIDE_RUNS = range(65, 73)  # only float32 and float64 round at random
LOUD_RUNS = range(73, 81)  # the noise is magnified, so that whatever was rounded moves


def no_run(_: int) -> None:
    return None


@dataclass(frozen=True)
class Variation:
    """How the results of a run with no fault depend on its schedule."""

    # Of each buffer whose bits vary, its first bytes: a row for each schedule, the kept one first.
    # One that is too large has no bytes.
    contents: Mapping[str, Array] = field(default_factory=dict)
    beyond_rounding: frozenset[str] = frozenset()
    uses_atomic_results: bool = False
    may_vary_unseen: bool = False  # its sums agreed by luck, or its atomics had no rivals
    place: dict[str, Any] = field(default_factory=dict)  # of the likeliest cause, as in Located


@dataclass
class SideRun:
    """One side at one shape. With `skipped` set, the buffers mean nothing."""

    buffers: dict[str, Array] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    fault: str | None = None
    skipped: str | None = None
    remedy: str = ""  # for that
    place: dict[str, Any] = field(default_factory=dict)  # where the fault lies, as in Located
    fault_kind: FaultKind | None = None
    is_exact: bool = False  # it is a reference, whose values were rounded only once
    # Only the emulator knows the rest.
    read: set[str] = field(default_factory=set)  # of global memory
    is_complete: bool = False  # it ran to its end, so its values can be compared despite a fault
    is_over_budget: bool = False  # that is why it was skipped
    printed: str = ""
    read_clock: bool = False
    depends_on_order: bool = False  # of its atomics
    variation: Variation = field(default_factory=Variation)
    notes: list[str] = field(default_factory=list)
    stretches: dict[str, set[int]] = field(default_factory=dict)  # touched, of each large buffer
    undefined: dict[str, Array] = field(default_factory=dict)  # elements that a fault spoilt
    alternatives: Callable[[], Iterable["SideRun"]] = tuple  # of a race: under other schedules
    # The same launch on the emulator: as it is for 0, then under random rounding.
    noisy: Callable[[int], "SideRun | None"] = field(default_factory=lambda: no_run)
