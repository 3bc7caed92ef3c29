"""Counts of requests, and the estimate of time that rests on them."""

from typing import Literal

from msgspec import Struct

from ptxscope.results.common import Located, Origin

EstimateVerdict = Literal["likely_faster", "likely_slower", "unclear"]

COUNTER_NAMES = (
    "warp_instructions",
    "active_lanes",
    "global_requests",
    "global_sectors",
    "sectors_per_request",
    "sectors_per_ideal",
    "shared_requests",
    "shared_wavefronts",
    "wavefronts_per_ideal",
    "atomic_collisions",
    "bulk_sectors",
    "bulk_wavefronts",
)


class Counters(Struct, frozen=True, kw_only=True):
    """Counts of machine instructions and their accesses, as Nsight Compute has them.

    Each adds up over lines and launches.

    A request is one warp's access. `ideal` is what the same bytes would take at best.
    """

    warp_instructions: int = 0
    thread_instructions: int = 0
    global_load_requests: int = 0
    global_load_sectors: int = 0
    global_store_requests: int = 0
    global_store_sectors: int = 0
    global_ideal_sectors: int = 0
    shared_load_requests: int = 0
    shared_load_wavefronts: int = 0
    shared_store_requests: int = 0
    shared_store_wavefronts: int = 0
    shared_ideal_wavefronts: int = 0
    atomic_requests: int = 0
    atomic_collisions: int = 0  # lanes that wait for another of their request, at one address
    # What bulk copies and tensor cores move with no request. None of it is in the counts above.
    bulk_sectors: int = 0
    bulk_wavefronts: int = 0

    @property
    def global_requests(self) -> int:
        return self.global_load_requests + self.global_store_requests

    @property
    def shared_requests(self) -> int:
        return self.shared_load_requests + self.shared_store_requests

    @property
    def sectors(self) -> int:
        return self.global_load_sectors + self.global_store_sectors

    @property
    def wavefronts(self) -> int:
        return self.shared_load_wavefronts + self.shared_store_wavefronts

    @property
    def totals(self) -> dict[str, int | float]:
        """The totals and ratios named in COUNTER_NAMES. A ratio of nothing is left out.

        Bulk traffic counts as ideal, so that turning to it does not seem to add waste.
        """
        ratios = {
            "active_lanes": (self.thread_instructions, self.warp_instructions),
            "sectors_per_request": (self.sectors, self.global_requests),
            "sectors_per_ideal": (
                self.sectors + self.bulk_sectors,
                self.global_ideal_sectors + self.bulk_sectors,
            ),
            "wavefronts_per_ideal": (
                self.wavefronts + self.bulk_wavefronts,
                self.shared_ideal_wavefronts + self.bulk_wavefronts,
            ),
        }
        return {
            "warp_instructions": self.warp_instructions,
            "global_requests": self.global_requests,
            "global_sectors": self.sectors,
            "shared_requests": self.shared_requests,
            "shared_wavefronts": self.wavefronts,
            "atomic_collisions": self.atomic_collisions,
            "bulk_sectors": self.bulk_sectors,
            "bulk_wavefronts": self.bulk_wavefronts,
            **{name: round(a / b, 2) for name, (a, b) in ratios.items() if b},
        }


class LineCounters(Located, frozen=True, kw_only=True):
    """The counters of one source line, numbered as on its own side."""

    counters: Counters
    global_pattern: str | None = None  # of a request that wastes: "lanes are 4,096 bytes apart"
    shared_pattern: str | None = None


class Traffic(Struct, frozen=True, kw_only=True):
    """What one launch does, for its whole grid."""

    shape: dict[str, int | float]
    launch: Origin
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    sampled_blocks: int  # that were run; if fewer than the grid's, the counts are scaled up
    basis: Literal["sass", "ptx"]  # "ptx" where the machine code has no line table
    counters: Counters
    lines: tuple[LineCounters, ...]


class LineChange(Located, frozen=True, kw_only=True):
    old: LineCounters | None
    new: LineCounters | None


class TrafficDiff(Struct, frozen=True, kw_only=True):
    old: Traffic | None  # None for a kernel that was added
    new: Traffic
    lines: tuple[LineChange, ...]  # those whose accesses changed, the largest change first


class Forecast(Struct, frozen=True, kw_only=True):
    """One launch's time by the model. It is no measurement."""

    time_us: float
    limit: str  # the largest of `parts_us`
    parts_us: dict[str, float]  # what each unit, latency and the launch would take alone
    resident_blocks: int  # on one multiprocessor
    waves: float
    dram_bytes: int
    sampling_error_pct: float  # from how the sampled blocks differ


class Estimate(Struct, frozen=True, kw_only=True):
    """The verdict on two forecasts. With no times it is `unclear`, and `reason` says why."""

    verdict: EstimateVerdict
    device: str | None = None
    shape: dict[str, int | float] | None = None
    delta_pct: float | None = None
    old_us: float | None = None
    new_us: float | None = None
    limit: str | None = None  # of the new side
    old_limit: str | None = None
    reason: str
    old: Forecast | None = None
    new: Forecast | None = None
