"""Allocating memory, and asking about pointers."""

import enum
import struct

from ptxscope.host.cudart.api import allocations, cuda_12
from ptxscope.host.cudart.calls import Int, Unsigned, alike, call, hints, lacking
from ptxscope.host.device.contexts import PRIMARY
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.memory import MemoryBlock, MemoryKind
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.libcuda import contexts

_HOST, _DEVICE = 1, 2  # `CUmemorytype`
_READ_WRITE = 3


class _Attribute(enum.IntEnum):
    """`CUpointer_attribute`."""

    CONTEXT, TYPE, DEVICE_POINTER, HOST_POINTER = range(1, 5)
    SYNC_MEMOPS, BUFFER_ID, IS_MANAGED, ORDINAL, IS_IPC_CAPABLE, START, SIZE, IS_MAPPED = range(
        6, 14
    )
    HANDLE_TYPES, IS_RDMA_CAPABLE, ACCESS, POOL, MAPPING_SIZE, MAPPING_START = range(14, 20)


contexts.in_context(
    {
        "cuMemAllocHost_v2": "cudaMallocHost",
        "cuMemAllocPitch_v2": "cudaMallocPitch",
        "cuMemGetInfo_v2": "cudaMemGetInfo",
        "cuMemHostAlloc": "cudaHostAlloc",
        "cuMemHostRegister": "cudaHostRegister",
        "cuMemHostRegister_v2": "cudaHostRegister",
    }
)
alike(
    {
        "cuDeviceGetDefaultMemPool": "cudaDeviceGetDefaultMemPool",
        "cuDeviceGetMemPool": "cudaDeviceGetMemPool",
        "cuMemAllocAsync": "cudaMallocAsync",
        "cuMemAllocFromPoolAsync": "cudaMallocFromPoolAsync",
        "cuMemFree_v2": "cudaFree",
        "cuMemFreeAsync": "cudaFreeAsync",
        "cuMemFreeHost": "cudaFreeHost",
        "cuMemGetDefaultMemPool": "cudaMemGetDefaultMemPool",
        "cuMemGetMemPool": "cudaMemGetMemPool",
        "cuMemHostGetDevicePointer_v2": "cudaHostGetDevicePointer",
        "cuMemHostGetFlags": "cudaHostGetFlags",
        "cuMemHostUnregister": "cudaHostUnregister",
        "cuMemPoolCreate": "cudaMemPoolCreate",
        "cuMemPoolGetAttribute": "cudaMemPoolGetAttribute",
        "cuMemPoolSetAttribute": "cudaMemPoolSetAttribute",
        "cuMemPrefetchAsync_v2": "cudaMemPrefetchAsync",
    }
)
call("cuMemPrefetchAsync")(cuda_12.prefetch)
hints(
    "cuDeviceGraphMemTrim",
    "cuDeviceSetMemPool",
    "cuMemAdvise",
    "cuMemAdvise_v2",
    "cuMemPoolDestroy",
    "cuMemPoolSetAccess",
    "cuMemPoolTrimTo",
    "cuPointerSetAttribute",
    "cuStreamAttachMemAsync",
)


@call("cuMemAlloc_v2", "cuMemAllocManaged")
def allocate(runtime: Runtime, result: int, size: int) -> None:
    contexts.current(runtime)
    require(size)
    is_managed = runtime.call_name == "cuMemAllocManaged"
    (allocations.allocate_managed if is_managed else allocations.allocate)(runtime, result, size)


def _holder(runtime: Runtime, address: int) -> MemoryBlock | None:
    block = runtime.memory.nearest(address)
    return block if block and 0 <= address - block.address < block.size else None


@call("cuMemGetAddressRange_v2")
def address_range(runtime: Runtime, start: int, size: int, address: int) -> None:
    if not (block := _holder(runtime, address)):
        raise CudaError(Error.NOT_FOUND)
    runtime.process.store_wanted({start: block.address, size: block.size})


def _attributes(runtime: Runtime, address: int) -> dict[int, bytes]:
    """Returns a pointer's attributes, each at its own width.

    They are zeros for a pointer that is not CUDA's.
    """
    block = _holder(runtime, address)
    kind, start, size = (block.kind, block.address, block.size) if block else (None, 0, 0)
    words = {
        _Attribute.CONTEXT: [PRIMARY, *runtime.thread.contexts][-1],
        _Attribute.DEVICE_POINTER: address,
        _Attribute.HOST_POINTER: 0 if block and block.is_private else address,
        _Attribute.BUFFER_ID: start,
        _Attribute.START: start,
        _Attribute.SIZE: size,
        _Attribute.HANDLE_TYPES: 0,
        _Attribute.POOL: 0,
        _Attribute.MAPPING_SIZE: size,
        _Attribute.MAPPING_START: start,
    }
    ints = {
        _Attribute.TYPE: _HOST if kind in (MemoryKind.PINNED, MemoryKind.REGISTERED) else _DEVICE,
        _Attribute.SYNC_MEMOPS: 0,
        _Attribute.IS_MANAGED: kind == MemoryKind.MANAGED,
        _Attribute.ORDINAL: 0,
        _Attribute.IS_IPC_CAPABLE: 0,
        _Attribute.IS_MAPPED: 1,
        _Attribute.IS_RDMA_CAPABLE: 0,
        _Attribute.ACCESS: _READ_WRITE,
    }
    return {
        key: struct.pack(form, value if block else 0)
        for form, values in (("Q", words), ("I", ints))
        for key, value in values.items()
    }


def _store(runtime: Runtime, result: int, which: int, known: dict[int, bytes]) -> None:
    if which not in known:
        raise lacking(f"{runtime.call_name} for attribute {which}")
    runtime.process.write(result, known[which])


@call("cuPointerGetAttribute")
def pointer_attribute(runtime: Runtime, result: int, which: Int, address: int) -> None:
    block = _holder(runtime, address)
    require(block and not (which == _Attribute.HOST_POINTER and block.is_private))
    _store(runtime, result, which, _attributes(runtime, address))


@call("cuPointerGetAttributes")
def pointer_attributes(
    runtime: Runtime, count: Unsigned, keys: int, results: int, address: int
) -> None:
    known = _attributes(runtime, address)
    for number, result in enumerate(runtime.process.load_words(results, count)):
        _store(runtime, result, runtime.process.load_int(keys + 4 * number), known)
