"""A launch of one of Triton's kernels, on tensors."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.hardware.architectures import MAX_GRID
from ptxscope.host.contents import Content
from ptxscope.host.device import kernel_steps
from ptxscope.host.device.memory import CudaMemory, MemoryBlock
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.device.views import View
from ptxscope.host.launches import HostLaunch, HostTensor
from ptxscope.host.torch import kernels, tensors
from ptxscope.host.torch.messages import Define, Generalise, LaunchRequest, TensorPointer
from ptxscope.inputs.build import Kernel
from ptxscope.launch import tensor_maps

_Given = dict[MemoryBlock, list[TensorPointer]]


class _Defined(NamedTuple):
    request: Define
    kernel: Kernel
    module: LoadedModule


def define(runtime: Runtime, request: Define) -> dict[str, object]:
    session = runtime.session
    kernel = kernels.kernel_of(request, session)
    assert kernel.build.module
    module = LoadedModule(runtime.memory.device, kernel.build.module)
    return {
        "kernel": runtime.keep(_Defined(request, kernel, module)),
        "wants_general": bool(session.observer and session.observer.wants_general(kernel)),
    }


def generalise(runtime: Runtime, request: Generalise) -> None:
    session, (special, kernel, _) = runtime.session, runtime.find(request.kernel, _Defined)
    general = msgspec.structs.replace(special, variant=request.variant)
    kernel.jit.general = kernels.kernel_of(general, session)


def launch(runtime: Runtime, request: LaunchRequest) -> str:
    """Queues a launch, and returns an error for the program to raise, if there is one."""
    defined, memory = runtime.find(request.kernel, _Defined), runtime.memory
    name, errors = defined.kernel.name, []
    if reason := _objection(runtime, defined, request):
        words = f"{name} was not launched: {reason}"
        runtime.session.fault("refused", words, runtime.process.caller)
        return words
    try:
        bound = _host_launch(runtime, defined, request)
    except ValueError as error:
        return f"{name}: a tensor descriptor cannot be made, as {error}"

    def run() -> None:
        given = _given_blocks(memory, request)
        views: list[View] = []
        with contextlib.ExitStack() as stack:
            for block, own in given.items():
                block.allocation.name = own[0].name
                tensors.set_type(memory, block, own[0].dtype)
                if not _is_pointed_to(block, request, given):
                    views += (View(e.address, e.element_bytes, e.shape, e.strides) for e in own)
                if bound.is_trial:
                    stack.enter_context(_kept_unwritten(memory, block))
            outcome = kernel_steps.run(runtime, bound, tuple(views))
        if not outcome.is_complete:
            errors.append(f"{name}: {(outcome.obstacle or outcome.faults[0]).message}")

    is_early = defined.request.is_programmatic and runtime.gpu.is_hopper_or_newer
    work = QueuedWork(NodeType.KERNEL, run, defined.kernel.symbol, is_early)
    runtime.enqueue(request.stream, work)
    return "".join(errors)


def _objection(runtime: Runtime, defined: _Defined, request: LaunchRequest) -> str | None:
    if not all(0 < size <= most for size, most in zip(request.grid, MAX_GRID, strict=True)):
        return f"its grid is {request.grid}; the most is {MAX_GRID}"
    if not defined.request.is_cooperative:
        return None
    gpu, variant = runtime.gpu, defined.request.variant
    resident = gpu.resident_blocks(defined.kernel.machine, variant.threads, variant.shared_bytes)
    blocks, most = math.prod((*request.grid, *variant.cluster)), resident * gpu.multiprocessors
    return f"it has {blocks} blocks, and {most} fit at once" if blocks > most else None


def _given_blocks(memory: CudaMemory, request: LaunchRequest) -> _Given:
    given: _Given = defaultdict(list)
    for each in request.parameters:
        if isinstance(each, TensorPointer) and (block := memory.holder(each.address)):
            given[block].append(each)
    return given


def _is_pointed_to(block: MemoryBlock, request: LaunchRequest, given: _Given) -> bool:
    """Whether a bare address points into the block, as an argument or in a table.

    That has no bounds but the storage's.
    """
    tables = [
        each.allocation.data[: each.size - each.size % 8].view(np.uint64)
        for each, own in given.items()
        if own[0].dtype in ("int64", "uint64")
    ]
    numbers = [each % 2**64 for each in request.parameters if isinstance(each, int)]
    start, end = block.address, block.address + block.size
    return any(start <= each < end for each in numbers) or any(
        ((start <= each) & (each < end)).any() for each in tables
    )


@contextlib.contextmanager
def _kept_unwritten(memory: CudaMemory, block: MemoryBlock) -> Iterator[None]:
    """Makes an unwritten block so again after a trial, whose results must not hide a later gap."""
    data, bits = Content.of(memory.device, block.allocation)
    before = data.copy() if bits is not None and bits.all() else None
    yield
    if before is not None:
        memory.write(block.address, before, bits)


def _encoded(value: int | TensorPointer, size: int) -> bytes:
    """Raises ValueError for a tensor map that the driver would refuse."""
    if isinstance(value, int):
        return (value % 256**size).to_bytes(size, "little")
    if not (tiling := value.tiling):
        return value.address.to_bytes(size, "little")
    types = {number: name for name, (_, number) in tensor_maps.TYPES.items()}
    return tensor_maps.TensorMap(
        types[tiling.element_type],
        value.address,
        tiling.sizes,
        tiling.strides,
        tiling.box,
        swizzle=list(tensor_maps.SWIZZLES)[tiling.swizzle],
        fills_nan=tiling.fills_nan,
    ).encode()


def _host_launch(runtime: Runtime, defined: _Defined, request: LaunchRequest) -> HostLaunch:
    variant, layout = defined.request.variant, defined.kernel.machine.parameters
    parameters = bytearray(max((offset + size for offset, size in layout), default=0))
    described = []
    # The kernel's last parameters are for scratch memory, and are null if it needs none.
    for (offset, size), value in zip(layout, request.parameters, strict=False):
        if isinstance(value, TensorPointer):
            described.append(HostTensor(offset, value.dtype, value.shape, value.strides))
        parameters[offset : offset + size] = _encoded(value, size)
    x, y, z = (size * blocks for size, blocks in zip(request.grid, variant.cluster, strict=True))
    trial = f", tuning at {request.configuration}" if request.configuration else ""
    return HostLaunch(
        defined.kernel,
        defined.module,
        grid=(x, y, z),
        block=(variant.threads, 1, 1),
        parameters=bytes(parameters),
        shared_bytes=variant.shared_bytes,
        is_cooperative=defined.request.is_cooperative,
        cluster=None if variant.cluster == (1, 1, 1) else variant.cluster,
        caller=runtime.process.caller + trial,
        test=runtime.process.test + trial,
        tensors=described,
        constants=defined.request.constants,
        is_trial=bool(trial),
    )
