"""The FLOPs and memory traffic of one launch, however large, for its roofline.

Unlike sampling.py it runs its blocks together, so that bytes which they share count once.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

from ptxscope.emulator.races import FORWARD
from ptxscope.emulator.runs import Budget
from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import WARP_SIZE
from ptxscope.inputs.build import Kernel
from ptxscope.launch.plan import Plan
from ptxscope.outputs.execution import execute
from ptxscope.speed import strata
from ptxscope.speed.products import rated_as

_WHOLE_THREADS = 1 << 14
_SAMPLED_BLOCKS = 16
# By what their opcodes show. Any other is taken for half precision.
_TENSOR_KINDS = {
    "tensor_bf16": "bf16",
    "tensor_tf32": "tf32",
    "tensor_fp8": "e4m3|e5m2",
    "tensor_int8": r"\.[su]8",
    "tensor_int4": r"\.[su]4",
    "tensor_int1": r"\.popc",
    "tensor_f64": r"\.f64|dmma",
}


class UnknownWorkload(PtxscopeError):
    """The launch file gives no FLOPs and bytes, and they could not be counted."""


class Workload(NamedTuple):
    flops: dict[str, float]
    bytes: float  # that must cross DRAM at least: each byte read or written, once
    basis: str  # "launch file", "counted" or "estimate"


def workload(kernel: Kernel, plan: Plan, seed: int, budget: Budget | None) -> Workload:
    """Takes FLOPs and bytes from the launch file, or else from a run. Raises UnknownWorkload."""
    given = None if plan.flops is None else {_rated(_main_kind(kernel, plan), kernel): plan.flops}
    if given is not None and plan.bytes_moved is not None:
        return Workload(given, plan.bytes_moved, "launch file")
    remedy = "give `flops` and `bytes` in the launch file"
    if budget is None:
        raise UnknownWorkload(f"--static runs nothing; {remedy}")
    blocks = math.prod(plan.grid)
    most_whole = _WHOLE_THREADS // max(math.prod(plan.block), WARP_SIZE)
    is_whole = blocks <= max(most_whole, _SAMPLED_BLOCKS)
    picked = range(blocks) if is_whole else strata.of_equal_weight(blocks, _SAMPLED_BLOCKS)
    done = execute(kernel, plan, seed, budget, sample=picked, schedule=FORWARD)
    if done.work is None:
        if done.run.fault:
            raise UnknownWorkload(f"{done.run.fault}; check the launch, or {remedy}")
        raise UnknownWorkload(f"{done.run.skipped}; {done.run.remedy}; or {remedy}")
    scale = blocks / done.blocks
    sizes = {buffer.name: buffer.nbytes for buffer in plan.buffers}
    # Blocks share what they read, so the sample's traffic is scaled up only to a buffer's size.
    moved = sum(
        min(count * scale, sizes.get(name, count)) for (name, _), count in done.distinct.items()
    )
    return Workload(
        given or {_rated(kind, kernel): count * scale for kind, count in done.work.flops.items()},
        moved if plan.bytes_moved is None else plan.bytes_moved,
        "counted" if is_whole else "estimate",
    )


def _rated(kind: str, kernel: Kernel) -> str:
    """The fastest rate at which the kernel does this kind of FLOP, as a bound must assume."""
    return max((rated_as(kind, each.opcode) for each in kernel.ptx), default=kind, key=len)


def _main_kind(kernel: Kernel, plan: Plan) -> str:
    """The units that FLOPs given as one number run on."""
    opcodes = [each.opcode for each in kernel.ptx] or [each.opcode.lower() for each in kernel.sass]
    if tensor := " ".join(opcode for opcode in opcodes if re.search(r"mma\b", opcode)):
        shown = (kind for kind, pattern in _TENSOR_KINDS.items() if re.search(pattern, tensor))
        return next(shown, "tensor_f16")
    dtypes = Counter(buffer.dtype for buffer in plan.buffers)
    return "f64" if dtypes["float64"] and not dtypes["float32"] else "f32"
