"""Times the kernels of probes.ptx, which each do one thing. Only the worker imports this."""

import functools
import statistics
import struct
from collections.abc import Callable
from pathlib import Path

import pycuda.driver as cuda

from ptxscope.gpu.device import launch
from ptxscope.gpu.messages import Gpu, Probed
from ptxscope.hardware.parameters import TimeModel

_SECTOR, _LINE, _VECTOR = 32, 128, 16  # bytes
_LOAD, _STORE, _STORE_WORD, _ADD_INTEGER, _ADD_FLOAT = range(5)  # the modes of `touch`
_THREADS, _ACCESSES = 256, 16  # of a block of `touch`, and of each of its threads
_IDLE_BLOCKS, _CHASE_STEPS, _ATOMICS, _L2_ACCESSES = 1 << 18, 1 << 13, 1 << 20, 1 << 26
_WITHIN_L1, _BEYOND_L1 = 1 << 12, 1 << 20  # bytes
_REPEATS = 7


def _power_of_two(at_most: int) -> int:
    return 1 << at_most.bit_length() - 1


class _Prober:
    def __init__(self, gpu: Gpu) -> None:
        ptx = Path(__file__).with_name("probes.ptx").read_bytes()
        self.module, self.stream = cuda.module_from_buffer(ptx + b"\0"), cuda.Stream()
        self.size = _power_of_two(min(1 << 30, gpu.memory_bytes // 8))
        self.buffer = cuda.mem_alloc(self.size)
        cuda.memset_d8(self.buffer, 0, self.size)

    def queue(self, name: str, blocks: int, threads: int, *words: int) -> None:
        arguments = struct.pack("<Q3I", int(self.buffer), *words) if words else b""
        function = self.module.get_function(f"ptxscope_{name}")
        launch(function, (blocks, 1, 1), (threads, 1, 1), arguments, self.stream)

    def touch(self, accesses: int, stride: int, span: int, mode: int) -> None:
        self.queue("touch", accesses // _THREADS // _ACCESSES, _THREADS, stride, span - 1, mode)

    def read_all(self) -> None:
        self.touch(self.size // _VECTOR, _VECTOR, self.size, _LOAD)

    def microseconds(self, run: Callable[[], None]) -> float:
        """The read before it empties L2, and keeps the GPU busy while the host queues the rest."""
        start, stop, times = cuda.Event(), cuda.Event(), []
        for _ in range(_REPEATS):
            self.read_all()
            start.record(self.stream)
            run()
            stop.record(self.stream)
            self.stream.synchronize()
            times.append(1000 * stop.time_since(start))
        return statistics.median(times)


def measure(gpu: Gpu) -> Probed:
    prober = _Prober(gpu)

    def cycles_each(count: int, run: Callable[[int], None]) -> float:
        """Cycles per step. It times `count` and twice that, so that fixed costs cancel."""
        once, twice = (prober.microseconds(functools.partial(run, n * count)) for n in (1, 2))
        return (twice - once) * gpu.clock_khz / 1000 / count

    def chase(span: int) -> float:
        return cycles_each(_CHASE_STEPS, lambda n: prober.queue("chase", 1, 1, _LINE, span - 1, n))

    def touch(count: int, stride: int, span: int, mode: int) -> float:
        return cycles_each(count, lambda n: prober.touch(n, stride, span, mode))

    in_l2 = functools.partial(
        touch, _L2_ACCESSES, span=_power_of_two(max(gpu.l2_bytes // 4, _LINE))
    )
    sector = in_l2(_VECTOR, mode=_LOAD) * _SECTOR / _VECTOR
    # What the chase takes beside its load is the same wherever the load is served.
    arithmetic = chase(_WITHIN_L1) - TimeModel.L1_cycles
    ratios = {
        "L2_cycles": (chase(_BEYOND_L1) - arithmetic, 1),
        "DRAM_cycles": (chase(prober.size) - arithmetic, 1),
        "L2_bytes_per_SM_cycle": (_SECTOR / gpu.multiprocessors, sector),
        "L2_request_sectors": (in_l2(_LINE, mode=_LOAD), sector),
        "L2_write_sectors": (in_l2(_VECTOR, mode=_STORE) * _SECTOR / _VECTOR, sector),
        "L2_partial_write_sectors": (in_l2(_LINE, mode=_STORE_WORD), sector),
        "block_dispatch_cycles": (
            cycles_each(_IDLE_BLOCKS, lambda n: prober.queue("idle", n, 32)),
            1,
        ),
        "atomic_sector_cycles": (touch(_ATOMICS, _SECTOR, _LINE, _ADD_INTEGER), 1),
        "atomic_float_cycles": (touch(_ATOMICS, 0, _LINE, _ADD_FLOAT), 1),
    }
    return Probed(
        launch_us=prober.microseconds(lambda: prober.queue("idle", 1, 1)),
        read_gigabytes_per_second=prober.size / prober.microseconds(prober.read_all) / 1000,
        time_model={name: a / b for name, (a, b) in ratios.items() if a > 0 and b > 0},
    )
