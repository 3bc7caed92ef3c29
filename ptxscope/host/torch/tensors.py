"""Answers PyTorch's backend, which keeps tensors in the arena and works on them there."""

import itertools

import msgspec
import numpy as np

from ptxscope.host.contents import Content
from ptxscope.host.cudart.calls import call
from ptxscope.host.device import arguments
from ptxscope.host.device.accesses import BufferAccess
from ptxscope.host.device.memory import CudaMemory, MemoryBlock, MemoryKind
from ptxscope.host.device.queues import NodeType, QueuedWork
from ptxscope.host.device.runtime import LEGACY_STREAM, Runtime
from ptxscope.host.launches import HostRead
from ptxscope.host.session import Doubt
from ptxscope.host.torch.messages import ChangedBlock, Journal, TensorAccess
from ptxscope.launch.dtypes import RTOLS

# Those that c10 does not name as NumPy does.
_C10_TYPES = {
    **{"Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"},
    **{"Half": "float16", "Float": "float32", "Double": "float64"},
}
_NAME = "tensor"  # until a kernel's parameter names it


@call("ptxscopeReserve", needs_context=False)
def reserve(runtime: Runtime, result: int, size: int, released: int, count: int) -> None:
    """Reserves a place for tensors, and takes back those that the backend no longer wants."""
    memory = runtime.memory
    for address in runtime.process.load_words(released, count):
        if block := memory.starting_at(address):
            memory.release(block)
    if 0 < size <= memory.capacity:
        runtime.process.store_words(result, memory.reserve(size))


@call("ptxscopeJournal", needs_context=False)
def take_journal(runtime: Runtime, text: int, size: int) -> None:
    journal = msgspec.json.decode(runtime.process.read(text, size), type=Journal)
    runtime.process.caller, runtime.process.test = journal.caller, journal.test
    _update_blocks(runtime, journal)
    runtime.views.add(journal.views, journal.caller)
    stream = runtime.stream(LEGACY_STREAM if journal.is_late else journal.stream or LEGACY_STREAM)
    caller = f"before {journal.caller}" if journal.is_late else journal.caller
    for operation, accesses in itertools.groupby(journal.accesses, lambda each: each.operation):
        with runtime.ordering.step(stream, _OPERATION, f"PyTorch's `{operation}`", caller.__str__):
            for each in accesses:
                _touch(runtime.memory, each)


_OPERATION = QueuedWork(NodeType.HOST, lambda: None)


@call("ptxscopeRecordStream", needs_context=False)
def record_stream(runtime: Runtime, address: int, stream: int) -> None:
    if block := runtime.memory.holder(address):
        runtime.reuse.record(block.allocation, runtime.stream(stream or LEGACY_STREAM))


@call("ptxscopeLiftGuard", needs_context=False)
def lift_guard(runtime: Runtime, is_lifted: int) -> None:
    runtime.guard.lift(1 if is_lifted else -1)


@call("ptxscopeCapture")
def capture(runtime: Runtime, stream: int, replay: int, node: int, result: int) -> None:
    """Adds one of PyTorch's operations to a graph."""
    process = runtime.process

    def run() -> None:
        process.invoke(replay, node, result)
        said = process.load_string(*process.load_words(result, 1))
        if not said.startswith("{"):
            return runtime.session.fault("assert", f"in a graph: {said}", process.caller)
        journal = msgspec.json.decode(said, type=Journal)
        for each in journal.accesses if follows_unwritten(runtime, 0) else ():
            if not each.writes and runtime.memory.holder(each.address):
                bits = runtime.memory.device.unwritten_bits(each.address, each.span)
                # The gaps of a strided view may be unwritten.
                if (count := np.count_nonzero(bits)) > each.span - each.size:
                    _lose_track(runtime, f"PyTorch's `{each.operation}` in a graph", count)
        _update_blocks(runtime, journal)
        for each in journal.accesses:
            _touch(runtime.memory, each)

    runtime.enqueue(stream, QueuedWork(NodeType.HOST, run))


@call("ptxscopeReadBack", needs_context=False)
def read_back(runtime: Runtime, address: int, size: int, type_name: int) -> None:
    process = runtime.process
    if observer := runtime.session.observer:
        process.read_into(address, data := np.empty(size, np.uint8))
        content, dtype = Content(data, None), _known(process.load_string(type_name))
        observer.read_back(
            HostRead(_NAME, content, content.digest(), 0, dtype, process.caller, process.test)
        )


@call("ptxscopeFollowsUnwritten", needs_context=False)
def follows_unwritten(runtime: Runtime, _: int) -> int:
    """A launch that was left out leaves its results unwritten, which is not the program's doing."""
    observer = runtime.session.observer
    return not (observer and observer.leaves_out_blocks)


@call("ptxscopeReadUnwritten", needs_context=False)
def read_unwritten(runtime: Runtime, address: int, size: int, mask: int) -> int:
    """Gives the mask, and 1, if any of a storage is unwritten."""
    if not runtime.memory.holder(address):
        return 0
    bits = runtime.memory.device.unwritten_bits(address, size)
    if found := bool(bits.any()):
        runtime.process.write(mask, bits)
    return found


@call("ptxscopeMarkUnwritten", needs_context=False)
def mark_unwritten(runtime: Runtime, address: int, size: int, mask: int) -> None:
    if block := runtime.memory.holder(address):
        runtime.process.read_into(mask, bits := np.empty(size, np.uint8))
        runtime.memory.mark_written(block, address, size, bits)


@call("ptxscopeUnwrittenEscapes", needs_context=False)
def unwritten_escapes(runtime: Runtime, operation: int, count: int, decides: int) -> None:
    """A value that the host asks for is used. A copy may yet be cut down to its written part."""
    session, caller = runtime.session, runtime.process.caller
    if decides:
        words = "unwritten memory reaches a value that the host asks for, as by `item` or `if`"
        return session.fault("unwritten", words, caller)
    name = runtime.process.load_string(operation)
    _lose_track(runtime, "the host" if name == "copy_" else f"PyTorch's `{name}`", count)


def _lose_track(runtime: Runtime, where: str, count: int) -> None:
    session, caller = runtime.session, runtime.process.caller
    session.note(f"unwritten memory reaches {where} at {caller}, and is followed no further")
    words, remedy = f"unwritten memory reaches {where}", "write it, or slice it off first"
    session.doubt(Doubt(words, remedy, caller, count, kind="unwritten-read"))


def _known(dtype: str) -> str | None:
    name = _C10_TYPES.get(dtype, dtype.lower())
    return name if name in RTOLS else None


def set_type(memory: CudaMemory, block: MemoryBlock, dtype: str) -> None:
    arguments.set_type(memory, block, _known(dtype))


def _update_blocks(runtime: Runtime, journal: Journal) -> None:
    memory = runtime.memory
    for address, tick in journal.frees:
        if block := memory.holder(address):
            runtime.reuse.free(block.allocation, tick)
    for address in journal.freed:
        if block := memory.holder(address):
            memory.replace(MemoryBlock(block.allocation, MemoryKind.RESERVED))
    for each in journal.blocks:
        block = _update(memory, each)
        if each.is_new and not each.is_pinned:
            home = runtime.stream(each.stream or LEGACY_STREAM)
            runtime.reuse.allocate(block.allocation, home, each.tick)


def _update(memory: CudaMemory, changed: ChangedBlock) -> MemoryBlock:
    block = None if changed.is_new else memory.holder(changed.address)
    if block and changed.is_marked:
        return block
    allocation = memory.in_arena(changed.address, changed.size, _NAME)
    poisoned, width = np.zeros(0, bool), changed.poison_bytes
    if width and not changed.is_pinned:
        words = allocation.data[: changed.size - changed.size % width].view(f"u{width}")
        poisoned = words == changed.poison % 256**width
    if not block:
        allocation.is_unwritten = changed.is_marked or bool(poisoned.size and poisoned.all())
        kind = MemoryKind.PINNED_TENSOR if changed.is_pinned else MemoryKind.TENSOR
        set_type(memory, block := memory.replace(MemoryBlock(allocation, kind)), changed.dtype)
    if not allocation.is_unwritten:
        memory.mark_written(block, block.address, block.size)
        bits = np.repeat(poisoned * np.uint8(0xFF), width)
        memory.device.mark_written(block.address, bits.size, bits)
    return block


def _touch(memory: CudaMemory, access: TensorAccess) -> None:
    if block := memory.holder(access.address):
        start, verb = access.address - block.address, "writes" if access.writes else "reads"
        memory.ordering.touch(
            block.allocation,
            BufferAccess(start, start + access.span, access.size, verb, is_done=True),
        )
