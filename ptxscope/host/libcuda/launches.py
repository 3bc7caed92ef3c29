"""Launching kernels, and asking about them."""

from ctypes import Structure, c_uint, c_uint64

from ptxscope.hardware.architectures import WARP_SIZE
from ptxscope.host.cudart.api import clusters, functions, launches
from ptxscope.host.cudart.calls import Int, Unsigned, alike, call, hints
from ptxscope.host.cudart.configurations import Configuration, LaunchShape, configuration_of
from ptxscope.host.cudart.structures import Dim3, LaunchConfiguration
from ptxscope.host.device.errors import require
from ptxscope.host.device.runtime import Runtime

_COOPERATIVE_CALL = "cuLaunchCooperativeKernel"
_LOADED = 1
# The fields of `cudaFuncAttributes`, in the order of `CUfunction_attribute`.
_ATTRIBUTES = (
    "maxThreadsPerBlock",
    "sharedSizeBytes",
    "constSizeBytes",
    "localSizeBytes",
    "numRegs",
    "ptxVersion",
    "binaryVersion",
    "cacheModeCA",
    "maxDynamicSharedSizeBytes",
    "preferredShmemCarveout",
    "clusterDimMustBeSet",
    "requiredClusterWidth",
    "requiredClusterHeight",
    "requiredClusterDepth",
    "nonPortableClusterSizeAllowed",
    "clusterSchedulingPolicyPreference",
    "deviceNodeUpdateStatus",
    "sharedMemoryMode",
)


class _Configuration(Structure):
    """A launch's configuration.

    It differs from the runtime's only in the width of `shared_bytes`.
    """

    _fields_ = (
        ("grid", Dim3),
        ("block", Dim3),
        ("shared_bytes", c_uint),
        ("stream", c_uint64),
        ("attributes", c_uint64),
        ("attribute_count", c_uint),
    )


alike(
    {
        "cuFuncGetName": "cudaFuncGetName",
        "cuFuncGetParamInfo": "cudaFuncGetParamInfo",
        "cuFuncSetAttribute": "cudaFuncSetAttribute",
        "cuKernelGetFunction": "cudaGetKernel",
        "cuKernelGetName": "cudaFuncGetName",
        "cuKernelGetParamInfo": "cudaFuncGetParamInfo",
        "cuOccupancyAvailableDynamicSMemPerBlock": "cudaOccupancyAvailableDynamicSMemPerBlock",
    }
)
call(
    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)(functions.active_blocks)
hints("cuFuncLoad", "cuFuncSetCacheConfig", "cuFuncSetSharedMemConfig", "cuKernelSetCacheConfig")
hints(
    "cuFuncSetBlockShape", "cuFuncSetSharedSize"
)  # for `cuLaunch`, which we lack; PyCUDA calls them


@call("cuFuncGetAttribute", "cuKernelGetAttribute")
def attribute(runtime: Runtime, result: int, which: Int, function: int) -> None:
    require(which in range(len(_ATTRIBUTES)))
    known = functions.attributes_of(runtime, runtime.modules.function(function))
    runtime.process.store_int(result, known.get(_ATTRIBUTES[which], 0))


@call("cuKernelSetAttribute")
def set_attribute(runtime: Runtime, which: Int, value: Int, kernel: int) -> None:
    functions.set_attribute(runtime, kernel, which, value)


@call("cuFuncIsLoaded")
def is_loaded(runtime: Runtime, result: int, function: int) -> None:
    runtime.modules.function(function)
    runtime.process.store_int(result, _LOADED)


@call("cuFuncGetParamCount", "cuKernelGetParamCount", "cudaFuncGetParamCount")
def parameter_count(runtime: Runtime, function: int, result: int) -> None:
    parameters = runtime.modules.function(function).kernel.machine.parameters
    runtime.process.store_words(result, len(parameters))


@call("cuOccupancyMaxPotentialBlockSize", "cuOccupancyMaxPotentialBlockSizeWithFlags")
def best_block(
    runtime: Runtime, grid: int, block: int, function: int, callback: int, shared: int, limit: Int
) -> None:
    """The largest of the sizes that keep the most threads resident."""

    def resident(threads: int) -> int:
        needed = runtime.process.invoke(callback, threads) if callback else shared
        return functions.active_blocks_of(runtime, function, threads, needed)

    known = functions.attributes_of(runtime, runtime.modules.function(function))
    most = min(limit or 2**31, known["maxThreadsPerBlock"])
    require(most > 0)
    sizes = [most, *range((most - 1) & -WARP_SIZE, 0, -WARP_SIZE)]
    best = max(sizes, key=lambda threads: threads * resident(threads))
    runtime.process.store_int(grid, resident(best) * runtime.gpu.multiprocessors)
    runtime.process.store_int(block, best)


def _read(runtime: Runtime, address: int) -> Configuration:
    given = runtime.process.load(address, _Configuration)
    fields = (getattr(given, name) for name, *_ in _Configuration._fields_)
    return configuration_of(runtime.process, LaunchConfiguration(*fields))


@call("cuOccupancyMaxPotentialClusterSize")
def largest_cluster(runtime: Runtime, result: int, function: int, configuration: int) -> None:
    shape = _read(runtime, configuration).shape
    runtime.process.store_int(result, clusters.largest_of(runtime, function, shape))


@call("cuOccupancyMaxActiveClusters")
def active_clusters(runtime: Runtime, result: int, function: int, configuration: int) -> None:
    shape = _read(runtime, configuration).shape
    runtime.process.store_int(result, clusters.active_of(runtime, function, shape))


@call("cuLaunchKernel", _COOPERATIVE_CALL)
def launch(
    runtime: Runtime, function: int, grid_x: Unsigned, grid_y: Unsigned, grid_z: Unsigned,
    x: Unsigned, y: Unsigned, z: Unsigned, shared_bytes: Unsigned, stream: int,
    pointers: int, extra: int,
) -> None:  # fmt: skip
    is_cooperative = runtime.call_name == _COOPERATIVE_CALL  # which has no `extra`
    shape = LaunchShape((grid_x, grid_y, grid_z), (x, y, z), shared_bytes, is_cooperative)
    given = launches.arguments_of(runtime, function, pointers, 0 if is_cooperative else extra)
    runtime.enqueue(stream, launches.prepare(runtime, function, shape, given))


@call("cuLaunchKernelEx")
def launch_configured(
    runtime: Runtime, configuration: int, function: int, pointers: int, extra: int
) -> None:
    given = launches.arguments_of(runtime, function, pointers, extra)
    launches.enqueue(runtime, _read(runtime, configuration), function, given)


# The runtime's `cudaKernelNodeParams` starts as the driver's does.
for _name in ("GraphAddKernelNode", "GraphKernelNodeSetParams", "GraphExecKernelNodeSetParams"):
    alike({f"cu{_name}": f"cuda{_name}", f"cu{_name}_v2": f"cuda{_name}"})
