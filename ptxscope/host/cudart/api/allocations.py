"""Allocating and freeing memory of each kind."""

from ptxscope.host.cudart.api.devices import require_device
from ptxscope.host.cudart.calls import Int, call, hints, lacking
from ptxscope.host.cudart.structures import Extent, PitchedPointer, PointerAttributes
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.guard import HostTouch
from ptxscope.host.device.memory import MemoryBlock, MemoryKind
from ptxscope.host.device.process import MOST_ARENA_BYTES
from ptxscope.host.device.properties import PITCH_ALIGNMENT
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime

_MEMORY_TYPES = {  # `cudaMemoryType`
    MemoryKind.PINNED: 1,
    MemoryKind.PINNED_TENSOR: 1,
    MemoryKind.REGISTERED: 1,
    MemoryKind.DEVICE: 2,
    MemoryKind.TENSOR: 2,
    MemoryKind.VARIABLE: 2,
    MemoryKind.MANAGED: 3,
}
_ON_DEVICE, _MANAGED_POOL = 1, 2  # a `cudaMemLocationType`, and a `cudaMemAllocationType`
_POOL_KINDS = {1: MemoryKind.DEVICE, 2: MemoryKind.PINNED, 3: MemoryKind.MANAGED}  # by handle
_POOLS = {kind: handle for handle, kind in _POOL_KINDS.items()}  # one serves for all of a kind
_RELEASE_THRESHOLD = 4  # the `cudaMemPoolAttr` before it are ints, and those after it statistics

hints(
    "cudaDeviceGraphMemTrim",
    "cudaDeviceSetMemPool",
    "cudaMemAdvise",
    "cudaMemPoolDestroy",
    "cudaMemPoolSetAccess",
    "cudaMemPoolTrimTo",
    "cudaStreamAttachMemAsync",
)


def _allocate(runtime: Runtime, kind: MemoryKind, size: int, flags: int = 0) -> int:
    runtime.forbid_in_capture()
    if not size:
        return 0
    block = runtime.memory.allocate(kind, size, runtime.call_site(), flags)
    block.context = [0, *runtime.thread.contexts][-1]
    return block.address


def allocated(runtime: Runtime, address: int, *kinds: MemoryKind) -> MemoryBlock:
    block = runtime.memory.holder(address)
    if block and block.address == address and block.kind in kinds:
        return block
    runtime.session.note(
        f"{runtime.callers.current()}: {runtime.call_name} failed, "
        "since its pointer is freed already or is not one that it frees"
    )
    raise CudaError(Error.INVALID_VALUE)


@call("cudaMalloc")
def allocate(runtime: Runtime, result: int, size: int) -> None:
    runtime.process.store_words(result, _allocate(runtime, MemoryKind.DEVICE, size))


@call("cudaMallocManaged")
def allocate_managed(runtime: Runtime, result: int, size: int) -> None:
    runtime.process.store_words(result, _allocate(runtime, MemoryKind.MANAGED, size))


@call("cudaHostAlloc")
def allocate_pinned(runtime: Runtime, result: int, size: int, flags: Int) -> None:
    runtime.process.store_words(result, _allocate(runtime, MemoryKind.PINNED, size, flags))


@call("cudaMallocHost")
def allocate_plain_pinned(runtime: Runtime, result: int, size: int) -> None:
    allocate_pinned(runtime, result, size, 0)


def _pitch(width: int) -> int:
    return width + -width % PITCH_ALIGNMENT


@call("cudaMallocPitch")
def allocate_2d(runtime: Runtime, result: int, pitch: int, width: int, height: int) -> None:
    allocate(runtime, result, _pitch(width) * height)
    runtime.process.store_words(pitch, _pitch(width))


@call("cudaMalloc3D")
def allocate_3d(runtime: Runtime, result: int, extent: Extent) -> None:
    address = _allocate(runtime, MemoryKind.DEVICE, _pitch(extent.x) * extent.y * extent.z)
    runtime.process.write(
        result, bytes(PitchedPointer(address, _pitch(extent.x), extent.x, extent.y))
    )


@call("cudaFree")
def free(runtime: Runtime, address: int) -> None:
    runtime.forbid_in_capture()
    runtime.wait()
    if address:
        runtime.memory.release(allocated(runtime, address, MemoryKind.DEVICE, MemoryKind.MANAGED))


@call("cudaFreeHost")
def free_pinned(runtime: Runtime, address: int) -> None:
    runtime.ordering.host_waits()
    if address:
        runtime.memory.release(allocated(runtime, address, MemoryKind.PINNED))


@call("cudaMallocAsync")
def allocate_in_stream(runtime: Runtime, result: int, size: int, stream: int) -> None:
    allocate_from_pool(runtime, result, size, _POOLS[MemoryKind.DEVICE], stream)


@call("cudaMallocFromPoolAsync")
def allocate_from_pool(runtime: Runtime, result: int, size: int, pool: int, stream: int) -> None:
    """Allocates in stream order.

    In a graph, the address is settled now and the memory exists from each launch.
    """
    memory = runtime.memory
    if not size:
        return runtime.process.store_words(result, 0)
    require(pool in _POOL_KINDS)
    block = memory.allocate(_POOL_KINDS[pool], size, runtime.call_site())
    memory.release(block)

    def run() -> None:
        if memory.holder(block.address):
            memory.release(block)
        memory.add(block)
        memory.claim(block.address, size, size, "allocates", on_device=True)

    runtime.enqueue(stream, QueuedWork(NodeType.ALLOCATE, run))
    runtime.process.store_words(result, block.address)


@call("cudaFreeAsync")
def free_in_stream(runtime: Runtime, address: int, stream: int) -> None:
    def run() -> None:
        block = allocated(runtime, address, *_POOLS)
        runtime.memory.claim(address, block.size, block.size, "frees", on_device=True)
        runtime.memory.release(block)

    if address:
        runtime.enqueue(stream, QueuedWork(NodeType.FREE, run))


@call("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def default_pool(runtime: Runtime, result: int, device: Int) -> None:
    require_device(device)
    runtime.process.store_words(result, _POOLS[MemoryKind.DEVICE])


def _pool(location: int, kind: int) -> int:
    unmanaged = MemoryKind.DEVICE if location == _ON_DEVICE else MemoryKind.PINNED
    return _POOLS[MemoryKind.MANAGED if kind == _MANAGED_POOL else unmanaged]


@call("cudaMemGetDefaultMemPool", "cudaMemGetMemPool")
def pool_at(runtime: Runtime, result: int, location: int, kind: Int) -> None:
    runtime.process.store_words(result, _pool(runtime.process.load_int(location), kind))


@call("cudaMemPoolCreate")
def create_pool(runtime: Runtime, result: int, properties: int) -> None:
    pool_at(runtime, result, properties + 8, runtime.process.load_int(properties))


@call("cudaMemPoolSetAttribute")
def set_pool_attribute(runtime: Runtime, pool: int, which: Int, value: int) -> None:
    data = runtime.process.read(value, 4 if which < _RELEASE_THRESHOLD else 8)
    runtime.settings["pool", pool, which] = int.from_bytes(data, "little")


@call("cudaMemPoolGetAttribute")
def pool_attribute(runtime: Runtime, pool: int, which: Int, result: int) -> None:
    if which > _RELEASE_THRESHOLD:
        raise lacking(f"{runtime.call_name} for a pool's statistics or properties")
    store = runtime.process.store_int if which < _RELEASE_THRESHOLD else runtime.process.store_words
    store(result, runtime.settings.get(("pool", pool, which), int(which < _RELEASE_THRESHOLD)))


@call("cudaMemPrefetchAsync")
def prefetch(
    runtime: Runtime, address: int, size: int, location: int, flags: Int, handle: int
) -> None:
    """Moves nothing, but in the legacy stream a prefetch puts other streams in order."""
    block = runtime.memory.checked(address, size, "fetches") if size else None
    require(block and block.kind == MemoryKind.MANAGED)
    if not (stream := runtime.stream(handle)).capture:
        runtime.ordering.follow(stream, {})


@call("cudaHostRegister")
def register(runtime: Runtime, address: int, size: int, flags: Int) -> None:
    require(address and size)
    runtime.memory.register(address, size, runtime.call_site(), flags)


@call("cudaHostUnregister")
def unregister(runtime: Runtime, address: int) -> None:
    runtime.ordering.host_waits()
    block = runtime.memory.holder(address)
    if not (block and block.address == address and block.kind == MemoryKind.REGISTERED):
        raise CudaError(Error.HOST_MEMORY_NOT_REGISTERED)
    runtime.memory.release(block)


def _on_host(runtime: Runtime, address: int) -> MemoryBlock:
    block = runtime.memory.holder(address)
    if not block or _MEMORY_TYPES[block.kind] != _MEMORY_TYPES[MemoryKind.PINNED]:
        raise CudaError(Error.INVALID_VALUE)
    return block


@call("cudaHostGetDevicePointer")
def device_pointer(runtime: Runtime, result: int, address: int) -> None:
    _on_host(runtime, address)
    runtime.process.store_words(result, address)


@call("cudaHostGetFlags")
def host_flags(runtime: Runtime, result: int, address: int) -> None:
    runtime.process.store_int(result, _on_host(runtime, address).flags)


@call("cudaPointerGetAttributes")
def pointer_attributes(runtime: Runtime, result: int, address: int) -> None:
    block = runtime.memory.nearest(address)
    if block and 0 <= address - block.address < block.size:
        on_host = 0 if block.is_private else address
        found = PointerAttributes(_MEMORY_TYPES[block.kind], 0, address, on_host)
    else:
        no_device = -2
        found = PointerAttributes(0, no_device, 0, address)
    runtime.process.write(result, bytes(found))


@call("cudaMemGetInfo")
def room(runtime: Runtime, free: int, total: int) -> None:
    capacity = runtime.memory.capacity
    runtime.process.store_wanted({free: capacity - runtime.memory.used, total: capacity})


@call("ptxscopeTouch", needs_context=False)
def touch(
    runtime: Runtime, address: int, least: int, most: int, writes: int, is_tired: int, result: int
) -> int:
    made = HostTouch(address, least, most, bool(writes), runtime.callers.lazily())
    protection, closed = runtime.guard.answer(made, bool(is_tired))
    runtime.process.write(result, closed)
    return protection


@call("ptxscopeSystemCall", needs_context=False)
def system_call(runtime: Runtime, address: int, size: int, writes: int) -> None:
    size = min(size, MOST_ARENA_BYTES)
    # One that fills a buffer may be given more room than it needs.
    least = 1 if writes else size
    runtime.guard.report(HostTouch(address, least, size, bool(writes), runtime.callers.lazily()))
