"""Memory, modules and launches on the current context. Only the worker imports this."""

from typing import Any

import numpy as np
import pycuda.driver as cuda

from ptxscope.gpu.launch_attributes import ExtendedEntry
from ptxscope.gpu.messages import Gpu, Loadable, RunOnFiles
from ptxscope.gpu.tensor_maps import encode_in_place
from ptxscope.launch.buffers import Array, Buffer, Excerpt, link
from ptxscope.launch.side_run import SideRun
from ptxscope.launch.spec import Triple

GUARD_BYTES = 1 << 16  # on each side of a buffer; a multiple of cudaMalloc's alignment
_GUARD_BYTE = 0xFE  # a huge number in most types, so that a stray read shows in the outputs


def describe(ordinal: int) -> Gpu:
    device, attribute = cuda.Device(ordinal), cuda.device_attribute
    major, minor = device.compute_capability()
    return Gpu(
        ordinal=ordinal,
        name=device.name(),
        arch=f"sm_{major}{minor}",
        pci_bus_id=device.pci_bus_id(),
        multiprocessors=device.get_attribute(attribute.MULTIPROCESSOR_COUNT),
        clock_khz=device.get_attribute(attribute.CLOCK_RATE),
        memory_bytes=device.total_memory(),
        l2_bytes=device.get_attribute(attribute.L2_CACHE_SIZE),
    )


def octets(array: Array) -> Array:
    # The buffer protocol knows nothing of bfloat16 or float8.
    return array.reshape(-1).view(np.uint8)


def download(address: int, size: int) -> Array:
    data = np.empty(size, np.uint8)
    if size:
        cuda.memcpy_dtoh(data, address)
    return data


class Region:
    """A buffer's place on the device, filled with its initial values."""

    def __init__(self, buffer: Buffer, seed: int, address: int | None = None) -> None:
        self.buffer, self.initial = buffer, buffer.initial(seed)
        self.allocation = None
        if address is None:
            self.allocation = cuda.mem_alloc(buffer.nbytes + 2 * GUARD_BYTES)
            cuda.memset_d8(self.allocation, _GUARD_BYTE, buffer.nbytes + 2 * GUARD_BYTES)
            address = int(self.allocation) + GUARD_BYTES
        self.address = address
        self.reset()

    def reset(self) -> None:
        if self.buffer.nbytes:
            cuda.memcpy_htod(self.address, octets(self.initial))

    def read(self) -> Array:
        data = download(self.address, self.buffer.nbytes)
        return data.view(self.initial.dtype).reshape(self.initial.shape)

    def differs(self, values: Array) -> bool:
        return not np.array_equal(octets(values), octets(self.initial))

    def trespass(self) -> str | None:
        """Says where a write landed in a guard band, if one did."""
        if self.allocation is None:
            return None
        for offset in (self.buffer.nbytes, -GUARD_BYTES):
            touched = np.flatnonzero(download(self.address + offset, GUARD_BYTES) != _GUARD_BYTE)
            if touched.size:
                element = (offset + int(touched[0])) // self.initial.itemsize
                return (
                    f"write out of bounds: element {element} of `{self.buffer.name}`, "
                    f"which has {self.initial.size}"
                )
        return None


def launch(
    function: Any, grid: Triple, block: Triple, arguments: bytes, stream: Any, shared: int = 0
) -> None:
    # One opaque string: PyCUDA's own packing misaligns structs and rejects float16.
    function.prepare([f"{len(arguments)}s"])
    function.prepared_async_call(grid, block, stream, arguments, shared_size=shared)


class _PlainEntry:
    """A kernel that PyCUDA can launch."""

    def __init__(self, kernel: Loadable) -> None:
        self.plan = plan = kernel.plan
        self.module = cuda.module_from_buffer(kernel.cubin)
        self.function = self.module.get_function(plan.symbol)
        if plan.shared_bytes:  # static and dynamic together may pass the default of 48 KB
            limit = cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            self.function.set_attribute(limit, plan.shared_bytes)

    def address_of(self, variable: str) -> int:
        return int(self.module.get_global(variable)[0])

    def launch(self, arguments: bytes, stream: Any) -> None:
        plan = self.plan
        launch(self.function, plan.grid, plan.block, arguments, stream, plan.shared_bytes)


class LoadedKernel:
    """A fresh load of a cubin. `pool` shares argument buffers between loads."""

    def __init__(self, kernel: Loadable, seed: int, pool: dict[Buffer, Region]) -> None:
        plan = kernel.plan
        is_extended = kernel.cluster or kernel.cooperative
        self.entry = ExtendedEntry(kernel) if is_extended else _PlainEntry(kernel)
        self.regions: dict[str, Region] = {}
        for buffer in plan.buffers:
            if buffer.symbol:
                address = self.entry.address_of(buffer.symbol)
                self.regions[buffer.name] = Region(buffer, seed, address)
            else:
                shared = {} if buffer.pointers else pool  # its pointers are this load's own
                shared[buffer] = shared.get(buffer) or Region(buffer, seed)
                self.regions[buffer.name] = shared[buffer]
        addresses = {name: each.address for name, each in self.regions.items()}
        holders = [each for each in self.regions.values() if each.buffer.pointers]
        for region in holders:
            link(octets(region.initial), region.buffer.pointers, addresses)
        arguments = bytearray(plan.packed(addresses))
        for holder, offset, tensor_map in plan.tensor_maps:
            data = octets(self.regions[holder].initial).data if holder else memoryview(arguments)
            encode_in_place(data, offset, tensor_map)
        for region in holders:
            region.reset()
        self.arguments = bytes(arguments)

    def launch(self, stream: Any = None) -> None:
        self.entry.launch(self.arguments, stream)

    def run(self) -> SideRun:
        self.launch()
        cuda.Context.synchronize()
        values = {name: region.read() for name, region in self.regions.items()}
        written = {name for name, region in self.regions.items() if region.differs(values[name])}
        fault = next(filter(None, (region.trespass() for region in self.regions.values())), None)
        return SideRun(values, written, fault)


def run_on_files(request: RunOnFiles, pool: dict[Buffer, Region]) -> SideRun:
    """`pool` keeps this launch's buffers on the device for the next. The run holds no values."""
    for buffer in pool.keys() - set(request.kernel.plan.buffers):
        del pool[buffer]
    loaded = LoadedKernel(request.kernel, 0, pool)
    loaded.launch()
    cuda.Context.synchronize()
    run = SideRun()
    for name, region in loaded.regions.items():
        run.fault = run.fault or region.trespass()
        may_change = request.outputs is None or name in request.outputs
        if may_change and region.differs(values := region.read()):
            assert isinstance(region.buffer.fill, Excerpt)
            values.tofile(region.buffer.fill.path)
            region.initial = values
            run.written.add(name)
    return run
