"""Starting the driver, its one device, and its errors."""

from ptxscope.host.cudart.api.devices import require_device
from ptxscope.host.cudart.calls import Int, alike, call
from ptxscope.host.device import toolkit
from ptxscope.host.device.errors import require
from ptxscope.host.device.runtime import Runtime

_BUS_ID = b"0000:00:00.0"

alike(
    {
        "cuCtxDisablePeerAccess": "cudaDeviceDisablePeerAccess",
        "cuCtxEnablePeerAccess": "cudaDeviceEnablePeerAccess",
        "cuDeviceCanAccessPeer": "cudaDeviceCanAccessPeer",
        "cuDeviceGetTexture1DLinearMaxWidth": "cudaDeviceGetTexture1DLinearMaxWidth",
    }
)


@call("cuInit", needs_context=False)
def initialise(runtime: Runtime, flags: Int) -> None:
    require(not flags)
    runtime.contexts.is_initialised = True


@call("cuDeviceGet", needs_context=False)
def device(runtime: Runtime, result: int, number: Int) -> None:
    require_device(number)
    runtime.process.store_int(result, 0)


def _store_text(runtime: Runtime, result: int, room: int, number: int, text: bytes) -> None:
    require_device(number)
    require(room > 0)
    runtime.process.write(result, text[: room - 1] + b"\0")


@call("cuDeviceGetName", needs_context=False)
def name(runtime: Runtime, result: int, room: Int, number: Int) -> None:
    _store_text(runtime, result, room, number, runtime.gpu.name)


@call("cuDeviceGetPCIBusId", "cudaDeviceGetPCIBusId", needs_context=False)
def bus_id(runtime: Runtime, result: int, room: Int, number: Int) -> None:
    _store_text(runtime, result, room, number, _BUS_ID)


@call("cuDeviceGetByPCIBusId", "cudaDeviceGetByPCIBusId", needs_context=False)
def device_on_bus(runtime: Runtime, result: int, text: int) -> None:
    is_ours = set(runtime.process.load_string(text)) <= set(_BUS_ID.decode())
    device(runtime, result, not is_ours)


@call("cuDeviceGetUuid", "cuDeviceGetUuid_v2", needs_context=False)
def uuid(runtime: Runtime, result: int, number: Int) -> None:
    require_device(number)
    runtime.process.write(result, runtime.gpu.uuid)


@call("cuDeviceTotalMem_v2", needs_context=False)
def memory_bytes(runtime: Runtime, result: int, number: Int) -> None:
    require_device(number)
    runtime.process.store_words(result, runtime.gpu.memory_bytes)


@call("cuDeviceComputeCapability", needs_context=False)
def capability(runtime: Runtime, major: int, minor: int, number: Int) -> None:
    require_device(number)
    for result, value in zip((major, minor), divmod(runtime.gpu.capability, 10), strict=True):
        runtime.process.store_int(result, value)


@call("cuGetErrorName", "cuGetErrorString", needs_context=False)
def error_text(runtime: Runtime, error: Int, result: int) -> None:
    """Gives an error's name, or its description in the runtime's words."""
    text = toolkit.enumerators("cudaError_enum", "cuda.h").get(error)
    if text and runtime.call_name.endswith("String"):
        text = toolkit.error_text(error)
    runtime.process.store_words(result, runtime.string(text) if text else 0)
    require(text)
