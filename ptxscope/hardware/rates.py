"""How fast a GPU's parts work, by capability or device file. See docs/reference/speed.md."""

from dataclasses import replace
from typing import NamedTuple

from ptxscope.hardware.architectures import capability
from ptxscope.hardware.descriptions import ASSUMED_LAUNCH_US, DeviceDescription
from ptxscope.hardware.parameters import TimeModel

SCHEDULERS = 4  # each issues one instruction a cycle, to pipes of its own
HALF_LANES = 64  # for integers, and for the products of integers
SPECIAL_LANES = 16  # for transcendental functions and conversions
_FEWEST_FP64_LANES = 2
LINES_PER_CYCLE = 4  # that L1 looks up
PORT_BYTES = 64  # that one multiprocessor gets from L2 in a cycle, however idle the others are


class Rates(NamedTuple):
    fp32_lanes: int
    request_cycles: int  # the least that a load or store takes
    wavefront_cycles: int
    l1_kb: int  # shared memory included
    model: TimeModel


_HOPPER = TimeModel(
    32.3,
    280,
    677,
    L2_useful_share=0.6,
    L2_common_read_sectors=0.8,
    mma_sync_share=0.62,
    tensor_clock_share=0.92,
)
_BLACKWELL = TimeModel(32.3, 295, 860, L2_useful_share=0.6, mma_sync_share=0.27)
_RATES = {
    70: Rates(64, 1, 1, 128, TimeModel(22, 212, 430)),
    75: Rates(64, 2, 2, 96, TimeModel(17, 212, 430)),
    80: Rates(64, 1, 1, 192, TimeModel(36, 206, 550, L2_useful_share=0.6)),
    86: Rates(128, 2, 1, 128, TimeModel(15, 250, 550)),
    89: Rates(128, 2, 1, 128, TimeModel(15, 274, 625)),
    90: Rates(128, 1, 1, 256, _HOPPER),
    100: Rates(128, 1, 1, 256, _BLACKWELL),
    120: Rates(128, 2, 1, 128, TimeModel(15, 355, 900)),
}


def rates_of(arch: str) -> Rates:
    """An architecture's rates. An unlisted one takes those of the nearest before it."""
    return _RATES[max((each for each in _RATES if each <= capability(arch)), default=min(_RATES))]


class Speeds:
    """One multiprocessor of a device. Raises PtxscopeError if its file lacks what is asked for."""

    def __init__(self, device: DeviceDescription, arch: str) -> None:
        self.device, self.sm = device, rates_of(device.arch or arch)
        self.model = replace(self.sm.model, **device.time_model)
        self.count = device.multiprocessors
        self.cycles_per_us = device.numbers["freq_GHz"] * 1000
        self.launch_us = device.numbers.get("launch_overhead_us", ASSUMED_LAUNCH_US)
        self.l2_capacity = device.numbers.get("SRAM_capacity", 0) * self.model.L2_useful_share
        dram = device.numbers["DRAM_byte_per_cycle"] * self.model.DRAM_efficiency
        self.dram_bytes = dram / self.count
        fp64 = device.numbers.get("MAC_per_cycle_fp64_sm", _FEWEST_FP64_LANES * self.count)
        self.lanes = {
            "FP32": self.sm.fp32_lanes,
            "FP64": fp64 / self.count,
            "integer": HALF_LANES,
            "integer multiply": HALF_LANES,
            "special functions": SPECIAL_LANES,
        }

    def flops(self, kind: str) -> float:
        """One multiprocessor's FLOPs per cycle."""
        return self.device.teraflops(kind) * 1e6 / self.cycles_per_us / self.count
