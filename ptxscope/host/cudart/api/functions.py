"""Registering kernels and variables, and asking about them: attributes and occupancy."""

import bisect
import enum
import math

from ptxscope.hardware.architectures import MAX_BLOCK_THREADS, WARP_SIZE, capability
from ptxscope.host.cudart.calls import Int, call, hints
from ptxscope.host.cudart.configurations import Portability
from ptxscope.host.device import toolkit
from ptxscope.host.device.errors import require
from ptxscope.host.device.modules import CudaFunction
from ptxscope.host.device.properties import DEFAULT_SHARED_BYTES
from ptxscope.host.device.runtime import Runtime
from ptxscope.launch.spec import Triple


class Attribute(enum.IntEnum):
    """The values of `cudaFuncAttribute` that we read."""

    MOST_DYNAMIC_SHARED, CARVEOUT = 8, 9
    CLUSTER_WIDTH, CLUSTER_HEIGHT, CLUSTER_DEPTH, NON_PORTABLE = range(11, 15)
    SHARED_MODE = 17


hints("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig")


@call("__cudaRegisterFunction", is_deferred=True, needs_context=False)
def register_function(runtime: Runtime, module: int, address: int, _: int, name: int) -> None:
    function = CudaFunction(runtime.modules.at(module), runtime.process.load_string(name))
    runtime.modules.functions[address] = function


@call("__cudaRegisterVar", is_deferred=True, needs_context=False)
def register_variable(runtime: Runtime, module: int, address: int, _: int, name: int) -> None:
    variable = runtime.modules.at(module), runtime.process.load_string(name)
    runtime.modules.variables[address] = variable


@call("__cudaRegisterManagedVar", is_deferred=True, needs_context=False)
def register_managed(runtime: Runtime, module: int, pointer: int, _: int, name: int) -> None:
    runtime.modules.at(module).managed[runtime.process.load_string(name)] = pointer


@call("__cudaRegisterHostVar", "__cudaRegisterUnifiedTable", is_deferred=True, needs_context=False)
def register_unused(runtime: Runtime, module: int) -> None:
    """Ignores a registration that serves only calls that we lack."""


@call("ptxscopeUnregister", is_deferred=True, needs_context=False)
def unregister(runtime: Runtime, module: int) -> None:
    runtime.modules.forget(module)


@call("__cudaInitModule", needs_context=False)
def initialise_module(runtime: Runtime, module: int) -> int:
    """Loads a module, as the host is about to use one of its `__managed__` variables."""
    runtime.modules.at(module).load()
    return True


@call("cudaGetSymbolAddress")
def variable_address(runtime: Runtime, result: int, symbol: int) -> None:
    runtime.process.store_words(result, runtime.modules.variable(symbol).address)


@call("cudaGetSymbolSize")
def variable_size(runtime: Runtime, result: int, symbol: int) -> None:
    runtime.process.store_words(result, runtime.modules.variable(symbol).data.size)


@call("cudaGetKernel", "cudaGetFuncBySymbol")
def handle(runtime: Runtime, result: int, address: int) -> None:
    runtime.modules.function(address)
    runtime.process.store_words(result, address)


@call("cudaFuncGetName")
def function_name(runtime: Runtime, result: int, address: int) -> None:
    runtime.process.store_words(result, runtime.string(runtime.modules.function(address).symbol))


@call("cudaFuncGetParamInfo")
def parameter(runtime: Runtime, address: int, index: int, offset: int, size: int) -> None:
    parameters = runtime.modules.function(address).kernel.machine.parameters
    require(index < len(parameters))
    runtime.process.store_words(offset, parameters[index][0])
    if size:
        runtime.process.store_words(size, parameters[index][1])


def resident_blocks(
    runtime: Runtime, function: CudaFunction, threads: int, shared_bytes: int
) -> int:
    return runtime.gpu.resident_blocks(function.kernel.machine, threads, shared_bytes)


def most_dynamic_shared_bytes(
    runtime: Runtime, function: CudaFunction, mode: Portability = Portability.BY_FUNCTION
) -> int:
    static = function.kernel.machine.shared_bytes
    mode = mode or Portability.of(function.attributes.get(Attribute.SHARED_MODE, 0))
    most = runtime.gpu.most_shared_bytes if mode == Portability.WAIVED else DEFAULT_SHARED_BYTES
    own = function.attributes.get(Attribute.MOST_DYNAMIC_SHARED)
    return most - static if mode or own is None else own


def launch_bound(function: CudaFunction) -> int:
    """The most threads that its source allows a block."""
    declared = function.kernel.machine.attributes
    return math.prod(declared.get("maxntid") or declared.get("reqntid") or [MAX_BLOCK_THREADS])


def required_cluster(function: CudaFunction) -> Triple | None:
    """Returns the cluster size that `__cluster_dims__` or the program's attributes require."""
    axes = Attribute.CLUSTER_WIDTH, Attribute.CLUSTER_HEIGHT, Attribute.CLUSTER_DEPTH
    declared = function.kernel.machine.attributes.get("reqnctapercluster")
    x, y, z = declared or (function.attributes.get(axis, 0) for axis in axes)
    return (x, y, z) if x and y and z else None


def attributes_of(runtime: Runtime, function: CudaFunction) -> dict[str, int]:
    """Returns a function's attributes, under the field names of `cudaFuncAttributes`."""
    machine, module = function.kernel.machine, function.kernel.build.module
    assert module
    sizes = range(MAX_BLOCK_THREADS, 0, -WARP_SIZE)
    fitting = next((size for size in sizes if resident_blocks(runtime, function, size, 0)), 0)
    width, height, depth = required_cluster(function) or (0, 0, 0)
    return {
        "sharedSizeBytes": machine.shared_bytes,
        "constSizeBytes": sum(v.size for v in module.variables.values() if v.space == "const"),
        "localSizeBytes": machine.stack_bytes or 0,
        "maxThreadsPerBlock": min(fitting, launch_bound(function)),
        "numRegs": machine.registers,
        "ptxVersion": capability(module.target[0]),
        "binaryVersion": function.kernel.build.cubin.capability,
        "maxDynamicSharedSizeBytes": most_dynamic_shared_bytes(runtime, function),
        "preferredShmemCarveout": function.attributes.get(Attribute.CARVEOUT, -1),
        "clusterDimMustBeSet": "explicitcluster" in machine.attributes,
        "requiredClusterWidth": width,
        "requiredClusterHeight": height,
        "requiredClusterDepth": depth,
        "nonPortableClusterSizeAllowed": function.attributes.get(Attribute.NON_PORTABLE, 0),
        "sharedMemoryMode": function.attributes.get(Attribute.SHARED_MODE, 0),
    }


@call("cudaFuncGetAttributes")
def attributes(runtime: Runtime, result: int, address: int) -> None:
    fields = attributes_of(runtime, runtime.modules.function(address))
    runtime.process.write(result, toolkit.packed("cudaFuncAttributes", fields))


@call("cudaFuncSetAttribute", "cudaKernelSetAttributeForDevice")
def set_attribute(runtime: Runtime, address: int, which: Int, value: Int) -> None:
    function = runtime.modules.function(address)
    require(Attribute.MOST_DYNAMIC_SHARED <= which <= Attribute.SHARED_MODE)
    require(value >= 0 or which == Attribute.CARVEOUT)
    if which == Attribute.MOST_DYNAMIC_SHARED:
        require(value <= runtime.gpu.most_shared_bytes - function.kernel.machine.shared_bytes)
    function.attributes[which] = value


def active_blocks_of(
    runtime: Runtime,
    address: int,
    threads: int,
    shared_bytes: int,
    mode: Portability = Portability.BY_FUNCTION,
) -> int:
    function = runtime.modules.function(address)
    require(threads > 0)
    fits = shared_bytes <= most_dynamic_shared_bytes(runtime, function, mode)
    return resident_blocks(runtime, function, threads, shared_bytes) if fits else 0


@call(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)
def active_blocks(runtime: Runtime, result: int, address: int, threads: Int, shared: int) -> None:
    runtime.process.store_int(result, active_blocks_of(runtime, address, threads, shared))


@call("cudaOccupancyAvailableDynamicSMemPerBlock")
def spare_shared(runtime: Runtime, result: int, address: int, blocks: Int, threads: Int) -> None:
    def is_too_much(size: int) -> bool:
        return active_blocks_of(runtime, address, threads, size) < blocks

    require(blocks > 0 and not is_too_much(0))
    first = bisect.bisect_left(range(runtime.gpu.most_shared_bytes + 1), True, key=is_too_much)
    runtime.process.store_words(result, first - 1)
