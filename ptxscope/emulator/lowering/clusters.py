"""A cluster's barrier, and addresses in the shared memory of its other blocks."""

from collections.abc import Sequence

from ptxscope.emulator.lowering.layout import SHARED_WINDOW
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.program import Register
from ptxscope.emulator.lowering.specials import RANK_SHIFT
from ptxscope.ptx.model import Instruction, Operand


def reaches_cluster(instruction: Instruction) -> bool:
    """Whether the instruction's effect depends on the size of the cluster."""
    opcode = instruction.opcode
    return opcode.startswith(("barrier.cluster", "mapa")) or ".multicast::cluster" in opcode


def rank_of(code: Operands, address: Register) -> Register:
    """Returns the rank of the block that a shared address, generic or not, lies in."""
    return code.shifted_right(code.narrowed(address), RANK_SHIFT)


def _barrier(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.take("aligned")
    if op.need("arrive", "wait") == "arrive":
        code.emit("cluster_arrive", order=op.order("release", "relaxed"), space="shared")
    else:
        code.emit("cluster_wait")


def _map_address(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind = op.type(["u32", "u64"])
    offset = code.with_constant(
        "and", code.narrowed(code.read(operands[1], kind)), (1 << RANK_SHIFT) - 1
    )
    # Too high a rank must stay so, where a shift would wrap it round.
    rank = code.pure("min.u32", code.read(operands[2], "u32"), code.uniform(0x7F))
    address = code.bitwise("or", offset, code.with_constant("shl", rank, RANK_SHIFT))
    if kind == "u64":
        address = code.widened(address)
        address = address if op.opcode.space else code.with_constant("or", address, SHARED_WINDOW)
    code.write(operands[0], address, kind)


def _rank(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    code.write(operands[0], rank_of(code, code.read(operands[1], op.type(["u32", "u64"]))), "u32")


TABLE: dict[str, Rule] = {"barrier.cluster": _barrier, "mapa": _map_address, "getctarank": _rank}
