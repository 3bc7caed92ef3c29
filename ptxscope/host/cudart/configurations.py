"""What a launch is given besides its kernel and its arguments."""

import collections
import ctypes
import enum
from typing import NamedTuple

from ptxscope.host.cudart.structures import Dim3, LaunchAttribute, LaunchConfiguration
from ptxscope.host.device.errors import require
from ptxscope.host.device.process import CudaProcess
from ptxscope.launch.spec import Triple

# `cudaLaunchAttributeID`. The others only change how fast a kernel runs.
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC_SERIALIZATION = 2, 4, 6
_PROGRAMMATIC_EVENT, _COMPLETION_EVENT = 7, 12
_CLUSTER_MODE, _SHARED_MODE = 17, 18


class Portability(enum.IntEnum):
    """Whether a cluster, or shared memory, may be larger than every GPU allows."""

    BY_FUNCTION, REQUIRED, WAIVED = range(3)

    @classmethod
    def of(cls, mode: int) -> "Portability":
        """Reads a mode.

        The later ones ask for oversized shared memory, which none of our GPUs has.
        """
        return cls(min(mode, cls.WAIVED))


class LaunchShape(NamedTuple):
    grid: Triple
    block: Triple
    shared_bytes: int
    is_cooperative: bool = False
    cluster: Triple | None = None
    cluster_mode: Portability = Portability.BY_FUNCTION
    shared_mode: Portability = Portability.BY_FUNCTION


class Configuration(NamedTuple):
    shape: LaunchShape
    stream: int
    is_programmatic: bool  # it may start before the kernel ahead of it ends
    start_event: int  # recorded once its blocks have begun, if it is not 0
    trigger_event: int  # and once they have let dependents start


def read_configuration(process: CudaProcess, address: int) -> Configuration:
    """Reads a `cudaLaunchConfig_t`."""
    return configuration_of(process, process.load(address, LaunchConfiguration))


def configuration_of(process: CudaProcess, given: LaunchConfiguration) -> Configuration:
    size = ctypes.sizeof(LaunchAttribute)
    places = (given.attributes + number * size for number in range(given.attribute_count))
    attributes = (process.load(place, LaunchAttribute) for place in places)
    values = collections.defaultdict(Dim3, {each.id: each.value for each in attributes})
    cluster = values[_CLUSTER_DIMENSION].triple
    require(values[_CLUSTER_MODE].x <= Portability.WAIVED)
    events = values[_COMPLETION_EVENT], values[_PROGRAMMATIC_EVENT]
    return Configuration(
        LaunchShape(
            given.grid.triple,
            given.block.triple,
            given.shared_bytes,
            bool(values[_COOPERATIVE].x),
            cluster if any(cluster) else None,
            Portability.of(values[_CLUSTER_MODE].x),
            Portability.of(values[_SHARED_MODE].x),
        ),
        given.stream,
        bool(values[_PROGRAMMATIC_SERIALIZATION].x),
        *(each.x | each.y << 32 for each in events),
    )
