"""Contexts, and each thread's stack of them."""

import dataclasses

from ptxscope.host.cudart.api import devices
from ptxscope.host.cudart.calls import CALLS, EntryPoint, Int, call, hints
from ptxscope.host.device.contexts import PRIMARY
from ptxscope.host.device.errors import Error, require
from ptxscope.host.device.runtime import Runtime

_API_VERSION = 3020


def current(runtime: Runtime) -> int:
    stack = runtime.thread.contexts
    require(stack, Error.INVALID_CONTEXT)
    require(stack[-1] in runtime.contexts.flags, Error.CONTEXT_IS_DESTROYED)
    return stack[-1]


def in_context(calls: dict[str, str]) -> None:
    """Does as `alike`, for calls that need the thread to have a context."""

    def checked(entry: EntryPoint) -> EntryPoint:
        def handler(runtime: Runtime, *arguments: object) -> int | None:
            current(runtime)
            return entry.handler(runtime, *arguments)

        return dataclasses.replace(entry, handler=handler)

    CALLS.update({name: checked(CALLS[other]) for name, other in calls.items()})


in_context(
    {
        "cuCtxGetCacheConfig": "cudaDeviceGetCacheConfig",
        "cuCtxGetDevice": "cudaGetDevice",
        "cuCtxGetLimit": "cudaDeviceGetLimit",
        "cuCtxGetStreamPriorityRange": "cudaDeviceGetStreamPriorityRange",
        "cuCtxSetCacheConfig": "cudaDeviceSetCacheConfig",
        "cuCtxSetLimit": "cudaDeviceSetLimit",
        "cuCtxSynchronize": "cudaDeviceSynchronize",
    }
)
hints("cuCtxResetPersistingL2Cache", "cuCtxSetSharedMemConfig", "cuProfilerInitialize")
hints("cuProfilerStart", "cuProfilerStop")


def _named(runtime: Runtime, context: int) -> int:
    """Checks a context's handle. A null one means the current context."""
    require(not context or context in runtime.contexts.flags, Error.INVALID_CONTEXT)
    return context or current(runtime)


def _end(runtime: Runtime, context: int) -> None:
    runtime.contexts.flags.pop(context, None)
    runtime.ordering.host_waits()
    runtime.memory.release_all(context)
    if not runtime.contexts.flags:
        runtime.reset()


@call("cuDevicePrimaryCtxRetain", needs_context=False)
def retain_primary(runtime: Runtime, result: int, device: Int) -> None:
    devices.require_device(device)
    runtime.process.store_words(result, PRIMARY)
    runtime.contexts.primary_users += 1
    runtime.contexts.start_primary()


@call("cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxRelease_v2", needs_context=False)
def release_primary(runtime: Runtime, device: Int) -> None:
    devices.require_device(device)
    require((contexts := runtime.contexts).primary_users, Error.INVALID_CONTEXT)
    contexts.primary_users -= 1
    if not (contexts.primary_users or contexts.is_runtime_using):
        _end(runtime, PRIMARY)


@call("cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2", needs_context=False)
def reset_primary(runtime: Runtime, device: Int) -> None:
    devices.require_device(device)
    _end(runtime, PRIMARY)
    if runtime.contexts.primary_users:
        runtime.contexts.start_primary()


@call("cuDevicePrimaryCtxSetFlags", "cuDevicePrimaryCtxSetFlags_v2", needs_context=False)
def set_primary_flags(runtime: Runtime, device: Int, flags: Int) -> None:
    devices.require_device(device)
    runtime.contexts.primary_flags = flags


@call("cuDevicePrimaryCtxGetState", needs_context=False)
def primary_state(runtime: Runtime, device: Int, flags: int, is_active: int) -> None:
    devices.require_device(device)
    runtime.process.store_int(flags, runtime.contexts.primary_flags)
    runtime.process.store_int(is_active, PRIMARY in runtime.contexts.flags)


@call("cuCtxCreate_v2", needs_context=False)
def create(runtime: Runtime, result: int, flags: Int, device: Int) -> None:
    devices.require_device(device)
    runtime.process.store_words(result, context := runtime.contexts.create(flags))
    runtime.thread.contexts.append(context)


@call("cuCtxCreate_v3", needs_context=False)
def create_with_affinity(
    runtime: Runtime, result: int, affinities: int, count: Int, flags: Int, device: Int
) -> None:
    create(runtime, result, flags, device)


@call("cuCtxCreate_v4", needs_context=False)
def create_with_parameters(runtime: Runtime, result: int, _: int, flags: Int, device: Int) -> None:
    create(runtime, result, flags, device)


@call("cuCtxDestroy_v2", "cuCtxDetach", needs_context=False)
def destroy(runtime: Runtime, context: int) -> None:
    require(context != PRIMARY and context in runtime.contexts.flags, Error.INVALID_CONTEXT)
    if runtime.thread.contexts[-1:] == [context]:
        runtime.thread.contexts.pop()
    _end(runtime, context)


@call("cuCtxPushCurrent_v2", needs_context=False)
def push(runtime: Runtime, context: int) -> None:
    require(context == PRIMARY or context in runtime.contexts.flags, Error.INVALID_CONTEXT)
    runtime.thread.contexts.append(context)


@call("cuCtxPopCurrent_v2", needs_context=False)
def pop(runtime: Runtime, result: int) -> None:
    require(runtime.thread.contexts, Error.INVALID_CONTEXT)
    runtime.process.store_wanted({result: runtime.thread.contexts.pop()})


@call("cuCtxSetCurrent", needs_context=False)
def set_current(runtime: Runtime, context: int) -> None:
    require(context in (0, PRIMARY, *runtime.contexts.flags), Error.INVALID_CONTEXT)
    runtime.thread.contexts[-1:] = [context] if context else []


@call("cuCtxGetCurrent", needs_context=False)
def get_current(runtime: Runtime, result: int) -> None:
    runtime.process.store_words(result, [0, *runtime.thread.contexts][-1])


@call("cuCtxGetDevice_v2", needs_context=False)
def device_of(runtime: Runtime, result: int, context: int) -> None:
    _named(runtime, context)
    runtime.process.store_int(result, 0)


@call("cuCtxSynchronize_v2")
def synchronize(runtime: Runtime, context: int) -> None:
    _named(runtime, context)
    devices.synchronize(runtime)


@call("cuCtxGetFlags")
def flags_of(runtime: Runtime, result: int) -> None:
    runtime.process.store_int(result, runtime.contexts.flags[current(runtime)])


@call("cuCtxSetFlags")
def set_flags(runtime: Runtime, flags: Int) -> None:
    runtime.contexts.flags[current(runtime)] = flags


@call("cuCtxGetId")
def identity(runtime: Runtime, context: int, result: int) -> None:
    runtime.process.store_words(result, _named(runtime, context))


@call("cuCtxGetApiVersion", needs_context=False)
def api_version(runtime: Runtime, context: int, result: int) -> None:
    _named(runtime, context)
    runtime.process.store_int(result, _API_VERSION)


@call("cuCtxGetSharedMemConfig")
def bank_size(runtime: Runtime, result: int) -> None:
    four_bytes = 1
    runtime.process.store_int(result, four_bytes)
