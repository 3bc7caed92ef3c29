"""What the tensor-core instructions share. sums.cpp does their arithmetic."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ptxscope.emulator.lowering import noise
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.program import Register
from ptxscope.emulator.lowering.warps import converge
from ptxscope.ptx.model import Operand
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

# Each one's bits, and the kind of FLOP that it is multiplied in.
ELEMENTS = {
    "f16": (16, "f16"),
    "bf16": (16, "bf16"),
    "tf32": (32, "tf32"),
    "f32": (32, ""),
    "f64": (64, "f64"),
    "e4m3": (8, "fp8"),
    "e5m2": (8, "fp8"),
    "e2m3": (6, "fp8"),
    "e3m2": (6, "fp8"),
    "e2m1": (4, "fp4"),
    "ue8m0": (8, ""),
    "b1": (1, "int1"),
    "s4": (4, "int4"),
    "u4": (4, "int4"),
    "s8": (8, "int8"),
    "u8": (8, "int8"),
    "s32": (32, ""),
    "s32.satfinite": (32, ""),
}
_SHAPE = re.compile(r"m([1-9]\d?)n([1-9]\d{0,2})k([1-9]\d{0,2})")


class Sparsity(NamedTuple):
    metadata: Register
    selector: int  # which lanes of each four hold it
    is_ordered: bool


def element_bits(op: Modifiers, kind: str) -> int:
    if kind not in ELEMENTS:
        raise op.unknown()
    return ELEMENTS[kind][0]


def element_number(kind: str) -> int:
    return core_interface.names("Element").index(kind.replace(".", "_"))


def flops_type(kind: str) -> str:
    return f"tensor_{ELEMENTS[kind][1]}"


def sum_type(op: Modifiers, result: str, left: str, right: str) -> str:
    """Returns the type of a product's sums, once it has checked that the types suit each other."""
    families = {ELEMENTS[each][1] if each in ELEMENTS else "" for each in (left, right)}
    wanted = ("s32",) if families <= {"int1", "int4", "int8"} else ("f16", "f32")
    if "" in families or result not in (("f64",) if "f64" in families else wanted):
        raise op.unknown()
    return "s32.satfinite" if result == "s32" and op.take("satfinite") else result


def shape_of(op: Modifiers) -> tuple[int, int, int]:
    match = _SHAPE.fullmatch(op.need(*filter(_SHAPE.fullmatch, op.left)))
    assert match
    return int(match[1]), int(match[2]), int(match[3])


def scale_stretches(op: Modifiers, kind: str, depth: int) -> int:
    """Into how many parts a block-scaled product cuts its depth, each with its own scale."""
    op.need("block_scale")
    counts = {f"scale_vec::{n}X": n for n in (1, 2, 4)} | {
        f"block{n}": depth // n for n in (16, 32)
    }
    return counts[op.need(*counts) if kind == "mxf4nvf4" else op.take(*counts) or "block32"]


def sparsity(code: Operands, op: Modifiers, operands: list[Operand], at: int) -> Sparsity | None:
    """Takes the metadata and the selector out of the operands, where they start at `at`."""
    if not (word := op.take("sp", "sp::ordered_metadata")):
        return None
    metadata, selector = operands.pop(at), operands.pop(at)
    if not isinstance(selector, int) or selector not in range(4):
        raise op.unknown()
    return Sparsity(code.read(metadata, "b32"), selector, word != "sp")


def noise_seed(code: Operands) -> Register:
    return noise.seed(code) if code.variant.is_noisy else code.uniform(0)


def by_second_word(name: str, rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """A table for instructions such as `wgmma.fence`, in which that word is taken."""

    def rule(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
        rules[op.need(*rules)](code, op, operands)

    return {name: rule}


def gather_warp(code: Operands, op: Modifiers, orders_memory: bool = False) -> None:
    op.need("sync")
    op.take("aligned")
    converge(code, mode=CORE.kImpliesOrder if orders_memory else 0)
    code.emit("require_whole")
