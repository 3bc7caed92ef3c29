"""The emulated GPU as `cudaGetDeviceProperties` and `cudaDeviceGetAttribute` describe it."""

import functools
import hashlib
from dataclasses import dataclass

from ptxscope.errors import PtxscopeError
from ptxscope.hardware import architectures as limits
from ptxscope.hardware.descriptions import DeviceDescription
from ptxscope.hardware.occupancy import occupancy
from ptxscope.host.device import toolkit
from ptxscope.host.launches import DEFAULT_STACK_BYTES
from ptxscope.launch.textures import MOST_LINEAR_TEXELS, MOST_TEXELS, ROW_ALIGNMENT
from ptxscope.sass.cubin import MachineKernel

DEFAULT_SHARED_BYTES = 48 << 10  # for a block, unless its kernel opts in to more
REGISTERS = 1 << 16  # of a multiprocessor, and at most of a block
PITCH_ALIGNMENT = 512
MOST_PITCH = 2**31 - 1
_HOPPER = 90
_AMPERE = 80
_DATA_CENTRE = (70, 80, 90, 100, 103)
_LAYERS, _SIDE = 2048, 32768
# By the end of their field's name in `cudaDeviceProp`: the attributes' axes, and the sizes.
_PLAIN_AXES = ("Width", "Height", "Depth")
_ARRAY_LIMITS: dict[str, dict[str, int]] = {
    **{
        f"{kind}{axes}D": dict(zip(_PLAIN_AXES, sizes, strict=False))
        for kind in ("Texture", "Surface")
        for axes, sizes in MOST_TEXELS.items()
    },
    **{
        f"{kind}{shape}": sizes
        for kind in ("Texture", "Surface")
        for shape, sizes in {
            "1DLayered": {"Width": _SIDE, "Layers": _LAYERS},
            "2DLayered": {"Width": _SIDE, "Height": _SIDE, "Layers": _LAYERS},
            "Cubemap": {"Width": _SIDE},
            "CubemapLayered": {"Width": _SIDE, "Layers": 2046},
        }.items()
    },
    "Surface1D": {"Width": _SIDE},
    "Texture1DLinear": {"Width": MOST_LINEAR_TEXELS},
    "Texture2DLinear": {"Width": 131072, "Height": 65000, "Pitch": 2097120},
    "Texture2DGather": {"Width": _SIDE, "Height": _SIDE},
    "Texture1DMipmap": {"pedWidth": _SIDE},
    "Texture2DMipmap": {"pedWidth": _SIDE, "pedHeight": _SIDE},
}
_ALTERNATE_3D = 8192, 8192, _SIDE
# What an H100 answers, and any GPU on Linux would. A program that goes on to use a feature that we
# lack is stopped at the call, which is better than a test that skips itself unseen.
_FEATURES = {
    "asyncEngineCount": ("AsyncEngineCount", 3),
    "deviceOverlap": ("GpuOverlap", 1),
    "canMapHostMemory": ("CanMapHostMemory", 1),
    "canUseHostPointerForRegisteredMem": ("CanUseHostPointerForRegisteredMem", 1),
    "computePreemptionSupported": ("ComputePreemptionSupported", 1),
    "concurrentKernels": ("ConcurrentKernels", 1),
    "concurrentManagedAccess": ("ConcurrentManagedAccess", 1),
    "cooperativeLaunch": ("CooperativeLaunch", 1),
    "cooperativeMultiDeviceLaunch": ("COOPERATIVE_MULTI_DEVICE_LAUNCH", 1),
    "deferredMappingCudaArraySupported": ("DeferredMappingCudaArraySupported", 1),
    "globalL1CacheSupported": ("GlobalL1CacheSupported", 1),
    "gpuDirectRDMAFlushWritesOptions": ("GPUDirectRDMAFlushWritesOptions", 1),
    "gpuDirectRDMASupported": ("GPUDirectRDMASupported", 1),
    "gpuDirectRDMAWritesOrdering": ("GPUDirectRDMAWritesOrdering", 100),
    "hostRegisterReadOnlySupported": ("HostRegisterReadOnlySupported", 1),
    "hostRegisterSupported": ("HostRegisterSupported", 1),
    "ipcEventSupported": ("IpcEventSupport", 1),
    "localL1CacheSupported": ("LocalL1CacheSupported", 1),
    "managedMemory": ("ManagedMemory", 1),
    "memoryPoolsSupported": ("MemoryPoolsSupported", 1),
    "sparseCudaArraySupported": ("SparseCudaArraySupported", 1),
    "streamPrioritiesSupported": ("StreamPrioritiesSupported", 1),
    "timelineSemaphoreInteropSupported": ("TimelineSemaphoreInteropSupported", 1),
    "unifiedAddressing": ("UnifiedAddressing", 1),
    "deviceNumaId": ("NumaId", -1),
}
_DRIVER_FEATURES = (
    "CAN_TEX2D_GATHER",
    "CAN_USE_64_BIT_STREAM_MEM_OPS",
    "CAN_USE_STREAM_WAIT_VALUE_NOR",
    "DMA_BUF_SUPPORTED",
    "GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED",
    "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED",
    "HOST_MEMORY_POOLS_SUPPORTED",
    "HOST_NUMA_MEMORY_POOLS_SUPPORTED",
    "HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED",
    "HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED",
    "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED",
)


@dataclass(frozen=True)
class EmulatedGpu:
    description: DeviceDescription
    arch: str

    def _number(self, key: str) -> float:
        if key not in self.description.numbers:
            path = self.description.path
            raise PtxscopeError(f"{path}: {key} is missing, and a CUDA program needs it; add it")
        return self.description.numbers[key]

    @property
    def capability(self) -> int:
        return limits.capability(self.arch)

    @property
    def is_hopper_or_newer(self) -> bool:
        """Whether it has clusters, tensor maps and programmatic launches."""
        return self.capability >= _HOPPER

    @property
    def memory_bytes(self) -> int:
        return int(self._number("DRAM_capacity"))

    @property
    def multiprocessors(self) -> int:
        return int(self._number("SM_count"))

    @property
    def multiprocessor(self) -> limits.Multiprocessor:
        if self.capability not in limits.MULTIPROCESSORS:
            raise PtxscopeError(f"the limits of {self.arch} are not known; give another --arch")
        return limits.MULTIPROCESSORS[self.capability]

    @property
    def reserved_shared_bytes(self) -> int:
        return limits.reserved_shared_bytes(self.arch)

    @property
    def most_shared_bytes(self) -> int:
        """The most shared memory that one block may have."""
        return self.multiprocessor.shared_kb * 1024 - self.reserved_shared_bytes

    def resident_blocks(self, machine: MachineKernel, threads: int, shared_bytes: int) -> int:
        """Returns how many blocks fit on a multiprocessor. `shared_bytes` is the dynamic part."""
        all_shared = machine.shared_bytes + shared_bytes
        found = occupancy(self.arch, threads, machine.registers, all_shared, machine.barriers)
        return found.blocks if found else 0

    @functools.cached_property
    def _facts(self) -> list[tuple[str | None, str, int]]:
        """A field of `cudaDeviceProp`, the runtime's or the driver's attribute, and the value.

        All the rest are 0.
        """
        sm, kilohertz = self.multiprocessor, round(self._number("freq_GHz") * 1e6)
        hopper, ampere = int(self.is_hopper_or_newer), int(self.capability >= _AMPERE)
        numbers = self.description.numbers
        single, double = (numbers.get(f"MAC_per_cycle_{each}_sm") for each in ("fp32", "fp64"))
        ratio = round(single / double) if single and double else 64
        return [
            ("major", "ComputeCapabilityMajor", self.capability // 10),
            ("minor", "ComputeCapabilityMinor", self.capability % 10),
            ("multiProcessorCount", "MultiProcessorCount", self.multiprocessors),
            ("l2CacheSize", "L2CacheSize", self._cache_bytes),
            ("clockRate", "ClockRate", kilohertz),
            # A device file has only the bandwidth, which is twice the product of these two.
            ("memoryClockRate", "MemoryClockRate", kilohertz),
            (
                "memoryBusWidth",
                "GlobalMemoryBusWidth",
                round(self._number("DRAM_byte_per_cycle") * 4),
            ),
            ("warpSize", "WarpSize", limits.WARP_SIZE),
            ("maxThreadsPerBlock", "MaxThreadsPerBlock", limits.MAX_BLOCK_THREADS),
            ("maxThreadsPerMultiProcessor", "MaxThreadsPerMultiProcessor", sm.threads),
            ("maxBlocksPerMultiProcessor", "MaxBlocksPerMultiprocessor", sm.blocks),
            ("regsPerBlock", "MaxRegistersPerBlock", REGISTERS),
            ("regsPerMultiprocessor", "MaxRegistersPerMultiprocessor", REGISTERS),
            ("sharedMemPerBlock", "MaxSharedMemoryPerBlock", DEFAULT_SHARED_BYTES),
            ("sharedMemPerBlockOptin", "MaxSharedMemoryPerBlockOptin", self.most_shared_bytes),
            ("sharedMemPerMultiprocessor", "MaxSharedMemoryPerMultiprocessor", sm.shared_kb * 1024),
            (
                "reservedSharedMemPerBlock",
                "ReservedSharedMemoryPerBlock",
                self.reserved_shared_bytes,
            ),
            ("totalConstMem", "TotalConstantMemory", 64 << 10),
            ("memPitch", "MaxPitch", MOST_PITCH),
            ("textureAlignment", "TextureAlignment", PITCH_ALIGNMENT),
            ("texturePitchAlignment", "TexturePitchAlignment", ROW_ALIGNMENT),
            ("surfaceAlignment", "SurfaceAlignment", PITCH_ALIGNMENT),
            ("ECCEnabled", "EccEnabled", int(self.capability in _DATA_CENTRE)),
            ("singleToDoublePrecisionPerfRatio", "SingleToDoublePrecisionPerfRatio", ratio),
            (
                "persistingL2CacheMaxSize",
                "MaxPersistingL2CacheSize",
                ampere * self._cache_bytes * 5 // 8,
            ),
            ("accessPolicyMaxWindowSize", "MaxAccessPolicyWindowSize", ampere << 27),
            ("clusterLaunch", "ClusterLaunch", hopper),
            ("unifiedFunctionPointers", "UNIFIED_FUNCTION_POINTERS", hopper),
            ("memoryPoolSupportedHandleTypes", "MemoryPoolSupportedHandleTypes", 1 + 8 * hopper),
            (None, "GENERIC_COMPRESSION_SUPPORTED", ampere),
            (None, "HANDLE_TYPE_FABRIC_SUPPORTED", hopper),
            (None, "MEM_SYNC_DOMAIN_COUNT", 4 if hopper else 1),
            (None, "TENSOR_MAP_ACCESS_SUPPORTED", hopper),
            *((field, *answer) for field, answer in _FEATURES.items()),
            *((None, each, 1) for each in _DRIVER_FEATURES),
        ]

    @property
    def _cache_bytes(self) -> int:
        return int(self.description.numbers.get("SRAM_capacity", 0))

    @property
    def limits(self) -> dict[int, int]:
        """The default of each `cudaLimit`.

        They are the stack, printf's buffer, the heap, launches, L2's fetch and its set-aside.
        """
        printed, set_aside = self.multiprocessors << 16, self._cache_bytes * 3 // 16
        return {0: DEFAULT_STACK_BYTES, 1: printed, 2: 8 << 20, 4: 2048, 5: 64, 6: set_aside}

    @functools.cached_property
    def attributes(self) -> dict[int, int]:
        """Each attribute by its number.

        The runtime and the driver number them alike, and the driver names more.
        """
        values = {attribute: value for _, attribute, value in self._facts}
        for axis, block, grid in zip("XYZ", limits.MAX_BLOCK, limits.MAX_GRID, strict=True):
            values |= {f"MaxBlockDim{axis}": block, f"MaxGridDim{axis}": grid}
        for name, sizes in _ARRAY_LIMITS.items():
            values |= {f"Max{name}{axis}": size for axis, size in sizes.items()}
        for axis, size in zip(_PLAIN_AXES, _ALTERNATE_3D, strict=True):
            values[f"MaxTexture3D{axis}Alt"] = size
        runtime = toolkit.enumerators("cudaDeviceAttr")
        return {
            number: values.get(runtime.get(number, "").removeprefix("cudaDevAttr"))
            or values.get(name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 0)
            for number, name in toolkit.enumerators("CUdevice_attribute_enum", "cuda.h").items()
        }

    @property
    def name(self) -> bytes:
        return f"{self.description.name} (emulated)".encode()[:255]

    @property
    def uuid(self) -> bytes:
        return hashlib.sha256(self.name).hexdigest()[:16].encode()

    @functools.cached_property
    def properties(self) -> dict[str, object]:
        """The fields of `cudaDeviceProp`, for CUDA 12 or 13."""
        arrays = {f"max{name}": tuple(each.values()) for name, each in _ARRAY_LIMITS.items()}
        return {
            "name": self.name,
            "uuid": self.uuid,
            "totalGlobalMem": self.memory_bytes,
            "maxThreadsDim": limits.MAX_BLOCK,
            "maxGridSize": limits.MAX_GRID,
            "maxTexture3DAlt": _ALTERNATE_3D,
            **{field: each if each[1:] else each[0] for field, each in arrays.items()},
            **{field: value for field, _, value in self._facts if field},
        }
