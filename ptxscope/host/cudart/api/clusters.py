"""Clusters of blocks: which sizes a kernel may be launched with, and how many fit at once."""

import math

from ptxscope.host.cudart.api import functions
from ptxscope.host.cudart.api.functions import Attribute
from ptxscope.host.cudart.calls import call
from ptxscope.host.cudart.configurations import LaunchShape, Portability, read_configuration
from ptxscope.host.device.errors import CudaError, Error
from ptxscope.host.device.modules import CudaFunction
from ptxscope.host.device.runtime import Runtime

_PORTABLE_BLOCKS, _MOST_BLOCKS = 8, 16  # of a cluster


def _most_blocks(function: CudaFunction, shape: LaunchShape) -> int:
    is_waived = shape.cluster_mode == Portability.WAIVED
    is_large = is_waived if shape.cluster_mode else function.attributes.get(Attribute.NON_PORTABLE)
    most = _MOST_BLOCKS if is_large else _PORTABLE_BLOCKS
    return min([most, *function.kernel.machine.attributes.get("maxclusterrank", ())])


def objection(runtime: Runtime, function: CudaFunction, shape: LaunchShape) -> str | None:
    required = functions.required_cluster(function)
    if not (cluster := shape.cluster or required):
        is_needed = "explicitcluster" in function.kernel.machine.attributes
        return "it needs a cluster size, and is given none" if is_needed else None
    if required and cluster != required:
        return f"its cluster is {cluster}, and it requires {required}"
    if math.prod(cluster) != 1 and not runtime.gpu.is_hopper_or_newer:
        return f"{runtime.gpu.arch} has no clusters"
    if not all(unit and size % unit == 0 for size, unit in zip(shape.grid, cluster, strict=True)):
        return f"its cluster, {cluster}, does not divide its grid, {shape.grid}"
    if math.prod(cluster) > (most := _most_blocks(function, shape)):
        return f"its cluster has {math.prod(cluster)} blocks, and may have {most}"
    return None


def _resident_blocks(runtime: Runtime, address: int, shape: LaunchShape) -> int:
    """Returns how many blocks fit on the whole GPU at once."""
    each = functions.active_blocks_of(
        runtime, address, math.prod(shape.block), shape.shared_bytes, shape.shared_mode
    )
    return each * runtime.gpu.multiprocessors


def largest_of(runtime: Runtime, address: int, shape: LaunchShape) -> int:
    function = runtime.modules.function(address)
    required = functions.required_cluster(function)
    size = math.prod(required) if required else _most_blocks(function, shape)
    fits = runtime.gpu.is_hopper_or_newer and _resident_blocks(runtime, address, shape)
    return size if fits else 0


def active_of(runtime: Runtime, address: int, shape: LaunchShape) -> int:
    """Returns how many clusters fit at once.

    Any multiprocessors may share one, since a device file does not group them.
    """
    function = runtime.modules.function(address)
    cluster = shape.cluster or functions.required_cluster(function)
    if not cluster or objection(runtime, function, shape._replace(grid=cluster)):
        raise CudaError(Error.INVALID_CLUSTER_SIZE)
    return _resident_blocks(runtime, address, shape) // math.prod(cluster)


@call("cudaOccupancyMaxPotentialClusterSize")
def largest_cluster(runtime: Runtime, result: int, address: int, configuration: int) -> None:
    shape = read_configuration(runtime.process, configuration).shape
    runtime.process.store_int(result, largest_of(runtime, address, shape))


@call("cudaOccupancyMaxActiveClusters")
def active_clusters(runtime: Runtime, result: int, address: int, configuration: int) -> None:
    shape = read_configuration(runtime.process, configuration).shape
    runtime.process.store_int(result, active_of(runtime, address, shape))
