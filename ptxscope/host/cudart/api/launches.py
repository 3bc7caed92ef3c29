"""Launching a kernel: what CUDA refuses at the call, and what it reports later."""

import math

from ptxscope.emulator.checking import CheckedRun
from ptxscope.hardware.architectures import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID
from ptxscope.host.cudart.api import clusters, functions, streams
from ptxscope.host.cudart.calls import call
from ptxscope.host.cudart.configurations import Configuration, LaunchShape, read_configuration
from ptxscope.host.cudart.structures import Dim3
from ptxscope.host.device import arguments, kernel_steps, toolkit
from ptxscope.host.device.errors import CudaError, Error, ProgramStopped
from ptxscope.host.device.modules import CudaFunction
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.launches import HostLaunch
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel

_COOPERATIVE_CALL = "cudaLaunchCooperativeKernel"
_BUFFER, _BUFFER_SIZE = 1, 2  # the keys of a launch's `extra`
_ERRORS = {
    "misaligned": Error.MISALIGNED_ADDRESS,
    "out-of-bounds": Error.ILLEGAL_ADDRESS,
    "deadlock": Error.LAUNCH_TIMEOUT,
    "endless": Error.LAUNCH_TIMEOUT,
    "assert": Error.ASSERT,
}


def _objection(
    runtime: Runtime, function: CudaFunction, shape: LaunchShape
) -> tuple[Error, str] | None:
    threads, blocks = math.prod(shape.block), math.prod(shape.grid)
    sizes = zip((*shape.grid, *shape.block), (*MAX_GRID, *MAX_BLOCK), strict=True)
    if threads > MAX_BLOCK_THREADS or not all(0 < size <= most for size, most in sizes):
        error = Error.INVALID_CONFIGURATION if runtime.is_cuda_12 else Error.INVALID_VALUE
        return error, f"its grid is {shape.grid} and its block {shape.block}"
    if threads > (most := functions.launch_bound(function)):
        return Error.INVALID_VALUE, f"it has {threads} threads a block, and a bound of {most}"
    most = functions.most_dynamic_shared_bytes(runtime, function, shape.shared_mode)
    if shape.shared_bytes > most:
        return Error.INVALID_VALUE, f"it asks for {shape.shared_bytes} shared bytes, of {most}"
    if not (resident := functions.resident_blocks(runtime, function, threads, shape.shared_bytes)):
        registers = function.kernel.machine.registers
        return Error.LAUNCH_OUT_OF_RESOURCES, f"it has {threads} threads of {registers} registers"
    if shape.is_cooperative and blocks > (most := resident * runtime.gpu.multiprocessors):
        return Error.COOPERATIVE_LAUNCH_TOO_LARGE, f"it has {blocks} blocks, and {most} fit at once"
    if reason := clusters.objection(runtime, function, shape):
        return Error.INVALID_CLUSTER_SIZE, reason
    return None


def arguments_of(runtime: Runtime, address: int, pointers: int, extra: int) -> int | bytes:
    """Returns a launch's arguments as `prepare` takes them.

    `extra` lists keys and values, which give all the arguments in one buffer.
    """
    kernel, process = runtime.modules.function(address).kernel, runtime.process
    needed = max((offset + size for offset, size in kernel.machine.parameters), default=0)
    values = {}
    while extra and (key := process.load_words(extra, 1)[0]):
        values[key], extra = process.load_words(extra + 8, 1)[0], extra + 16
    if bool(pointers) == bool(values) and (needed or pointers):
        reason = "its arguments must be given in just one way"
        raise _refusal(runtime, kernel, Error.INVALID_VALUE, reason)
    if not values:
        return pointers
    (size,) = process.load_words(values.get(_BUFFER_SIZE, 0), 1)
    if size > needed:
        reason = f"it takes {needed} bytes of arguments, and is given {size}"
        raise _refusal(runtime, kernel, Error.LAUNCH_OUT_OF_RESOURCES, reason)
    return process.read(values.get(_BUFFER, 0), size).ljust(needed, b"\0")


def _refusal(runtime: Runtime, kernel: Kernel, error: Error, reason: str) -> CudaError:
    """Records a refused launch as a fault, since programs often ignore its error."""
    words = f"{kernel.name} was not launched ({toolkit.error_name(error)}): {reason}"
    runtime.session.fault("refused", words, runtime.callers.current(kernel.symbol))
    return CudaError(error)


def prepare(runtime: Runtime, address: int, shape: LaunchShape, given: int | bytes) -> QueuedWork:
    """Reads the arguments now, as CUDA does. It is given an array of their addresses, or bytes."""
    function = runtime.modules.function(address)
    kernel, caller = function.kernel, runtime.callers.current(function.symbol)
    runtime.callers.log(runtime.session.calls, names.identifier(function.symbol))
    if function.accepted != (shape, function.attributes):
        if objection := _objection(runtime, function, shape):
            raise _refusal(runtime, kernel, *objection)
        function.accepted = shape, dict(function.attributes)
    parameters = (
        given if isinstance(given, bytes) else arguments.read(runtime.process, kernel, given)
    )
    cluster = shape.cluster or functions.required_cluster(function)
    views = runtime.views.given(runtime.memory, parameters)

    def run() -> None:
        if runtime.crash:
            return
        launch = HostLaunch(
            kernel,
            function.module.load(),
            shape.grid,
            shape.block,
            parameters,
            shape.shared_bytes,
            shape.is_cooperative,
            cluster,
            caller,
            runtime.process.test,
        )
        arguments.describe(runtime.memory, kernel, parameters)
        outcome = kernel_steps.run(runtime, launch, views)
        if outcome.obstacle and not outcome.is_complete:
            raise ProgramStopped
        runtime.crash = _crash(outcome)

    return QueuedWork(NodeType.KERNEL, run, function.symbol)


def _crash(outcome: CheckedRun) -> Error | None:
    """Returns the error of a launch that could not finish.

    A fault that the emulator can run past is only reported, so the program goes on to show more.
    """
    if outcome.is_complete:
        return None
    fatal = next((each for each in outcome.faults if each.kind in _ERRORS), None)
    is_trap = fatal and fatal.instruction and fatal.instruction.name == "trap"
    return _ERRORS[fatal.kind] if fatal and not is_trap else Error.LAUNCH_FAILURE


@call("cudaLaunchKernel", "__cudaLaunchKernel", _COOPERATIVE_CALL)
def launch(
    runtime: Runtime,
    address: int,
    grid: Dim3,
    block: Dim3,
    pointers: int,
    shared_bytes: int,
    stream: int,
) -> None:
    shape = LaunchShape(
        grid.triple, block.triple, shared_bytes, runtime.call_name == _COOPERATIVE_CALL
    )
    runtime.enqueue(stream, prepare(runtime, address, shape, pointers))


@call("cudaLaunchKernelExC")
def launch_configured(runtime: Runtime, configuration: int, address: int, pointers: int) -> None:
    enqueue(runtime, read_configuration(runtime.process, configuration), address, pointers)


def enqueue(runtime: Runtime, how: Configuration, address: int, given: int | bytes) -> None:
    work = prepare(runtime, address, how.shape, given)
    if how.start_event:  # it says nothing of what the kernel has written
        streams.record(runtime, how.start_event, how.stream)
    is_early = how.is_programmatic and runtime.gpu.is_hopper_or_newer
    runtime.enqueue(how.stream, work._replace(is_early=is_early))
    if how.trigger_event:
        streams.record(runtime, how.trigger_event, how.stream)
