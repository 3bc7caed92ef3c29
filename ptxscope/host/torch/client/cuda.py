"""What a build of PyTorch for CUDA has in `torch._C` and `torch.cuda`, for the emulated GPU."""

import functools
import os
import types
import uuid
from collections.abc import Callable
from typing import Any

import torch

from . import backend, streams
from .connection import GPU, call

_IDLE = """init emptyCache ipc_collect sleep setMemoryFraction resetAccumulatedMemoryStats
    set_sync_debug_mode clearCublasWorkspaces"""


def _properties() -> Any:
    major, minor = divmod(GPU.capability, 10)
    return types.SimpleNamespace(
        name=GPU.name,
        gcnArchName=GPU.name,
        uuid=uuid.UUID(int=0),
        major=major,
        minor=minor,
        total_memory=GPU.memory_bytes,
        L2_cache_size=GPU.cache_bytes,
        multi_processor_count=GPU.multiprocessors,
        max_threads_per_multi_processor=GPU.multiprocessor_threads,
        max_threads_per_block=1024,
        regs_per_multiprocessor=GPU.registers,
        shared_memory_per_multiprocessor=GPU.multiprocessor_shared_bytes,
        shared_memory_per_block_optin=GPU.block_shared_bytes,
        shared_memory_per_block=48 << 10,
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
    )


def _giving(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def _choose_device(index: int) -> int:
    if index > 0:
        call("cudaSetDevice", index)
    return -1 if index < 0 else 0


def _room(device: Any = None) -> tuple[int, int]:
    """Returns the free and total memory.

    Some programs take all that is free, which here is the host's.
    """
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free = min(GPU.memory_bytes, host_bytes // 4) - backend.call("allocated_bytes")
    return max(free, 0), GPU.memory_bytes


def _statistics(device: int) -> dict[str, Any]:
    counts = {"current": backend.call("allocated_bytes"), "peak": backend.call("peak_bytes")}
    kinds = "allocated", "reserved", "active", "requested"
    return {f"{kind}_bytes": {"all": counts} for kind in kinds}


def _bindings() -> dict[str, Callable[..., Any]]:
    """Returns the functions for `torch._C`, by their names after `_cuda_`."""
    return {
        "getDeviceCount": _giving(1),
        "getDevice": _giving(0),
        "setDevice": _choose_device,
        "exchangeDevice": _choose_device,
        "maybeExchangeDevice": lambda index: _choose_device(index),  # Dynamo tells the two apart
        "hasPrimaryContext": _giving(True),
        "isInBadFork": _giving(False),
        "getArchFlags": _giving(f"sm_{GPU.capability}"),
        "getAllocatorBackend": _giving("native"),
        "cudaCachingAllocator_is_enabled": _giving(False),
        "get_sync_debug_mode": _giving(0),
        "synchronize": lambda: call("cudaDeviceSynchronize"),
        "getCurrentRawStream": lambda device: backend.call("current_stream"),
        "getCurrentStream": lambda device: (backend.call("current_stream"), 0, streams.CUDA),
        "getDefaultStream": _giving((0, 0, streams.CUDA)),
        "getStreamFromExternal": lambda handle, device: (handle, 0, streams.CUDA),
        "setStream": lambda stream_id, **_: backend.call("use_stream", stream_id),
        "isCurrentStreamCapturing": streams.is_capturing,
        "memoryStats": _statistics,
        "resetPeakMemoryStats": lambda device: backend.call("reset_peak"),
        **{name: _giving(None) for name in _IDLE.split()},
    }


def _install_bindings() -> None:
    native: Any = torch._C
    for name, function in _bindings().items():
        setattr(native, f"_cuda_{name}", function)
    native._has_cuda, native._has_cudnn = True, False
    native._set_cudnn_enabled(False)
    native._dynamo.guards._empty_strided_cuda = lambda sizes, strides, dtype: torch.empty_strided(
        sizes, strides, dtype=dtype, device="cuda"
    )
    native._cuda_CUDAAllocator_AllocatorState = object  # these two are only ever imported
    native._set_cached_tensors_enabled = _giving(None)
    native._host_emptyCache = _giving(None)
    native._accelerator_emptyCache = _giving(None)
    native._accelerator_getDeviceStats = _statistics
    native._accelerator_getMemoryInfo = _room
    native._accelerator_resetPeakStats = native._cuda_resetPeakMemoryStats
    native._accelerator_resetAccumulatedStats = _giving(None)


def install() -> None:
    _install_bindings()
    cuda: Any = torch.cuda
    torch.version.cuda = backend.installed["version"]
    cuda._initialized, cuda._is_in_bad_fork = True, _giving(False)
    cuda._exchange_device = torch._C._cuda_exchangeDevice
    cuda._maybe_exchange_device = torch._C._cuda_maybeExchangeDevice
    cuda._get_device_properties = _giving(_properties())
    cuda._nvml_based_avail, cuda._device_count_nvml = _giving(False), _giving(1)
    cuda._cached_device_count = 1
    cuda.mem_get_info = cuda.memory.mem_get_info = functools.wraps(cuda.mem_get_info)(_room)
    cuda.default_generators = (torch.ops.ptxscope.default_generator(),)
    for name in ("Stream", "ExternalStream", "Event"):
        setattr(cuda, name, getattr(streams, name))
        setattr(cuda.streams, name, getattr(streams, name))
    cuda.CUDAGraph = cuda.graphs.CUDAGraph = streams.CUDAGraph
    cuda.graphs._cuda_isCurrentStreamCapturing = streams.is_capturing
    cuda.graphs._graph_pool_handle = streams.new_pool
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(cuda.nvtx, name, _giving(0))
