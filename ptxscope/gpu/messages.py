"""What passes between ptxscope and a GPU worker. Nothing here imports PyCUDA."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ptxscope.launch.plan import Plan
    from ptxscope.launch.spec import Triple


class Gpu(NamedTuple):
    ordinal: int
    name: str
    arch: str
    pci_bus_id: str
    multiprocessors: int
    clock_khz: int
    memory_bytes: int
    l2_bytes: int


class Loadable(NamedTuple):
    cubin: bytes
    plan: "Plan"
    cluster: "Triple | None" = None  # the plan's, or the one compiled in
    cooperative: bool = False  # as the plan asks, or the code needs
    obstacle: str | None = None  # why it must not be launched


class ListGpus(NamedTuple):
    pass


@dataclass(frozen=True)
class RunOnce:
    kernel: Loadable
    seed: int


@dataclass(frozen=True)
class RunOnFiles:
    """Runs a kernel on buffers that are files, and writes the results back to them.

    A file that the last launch had is not read again.
    """

    kernel: Loadable
    outputs: frozenset[str] | None  # the buffers that it may write; None for any


@dataclass(frozen=True)
class TimePair:
    old: Loadable
    new: Loadable
    seed: int
    cold: bool
    margin: float
    max_time: float
    comparisons: int


class Probe(NamedTuple):
    pass


class Probed(NamedTuple):
    launch_us: float
    read_gigabytes_per_second: float
    time_model: dict[str, float]


class Heartbeat(NamedTuple):
    """Reports progress, and restarts the timeout."""

    text: str


class Failure(NamedTuple):
    """The worker exits after sending this, since a faulted context cannot be used again."""

    message: str
    is_fault: bool = False
