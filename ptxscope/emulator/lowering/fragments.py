"""`ldmatrix`, `stmatrix` and `movmatrix`, which share a matrix's rows out among a warp's lanes.

A warp makes each load and store of a matrix as one, so each orders its memory as __syncwarp does.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from ptxscope.emulator.lowering import accesses
from ptxscope.emulator.lowering.emitter import TRUE
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.products import gather_warp
from ptxscope.emulator.lowering.program import WARP, Register
from ptxscope.emulator.lowering.warps import converge
from ptxscope.ptx.model import Operand
from ptxscope.support.core_interface import CORE

_ROW_WORDS = 4
# By instruction and shape: the bits of an element, and the registers that one matrix takes.
_SHAPES = {
    ("ldmatrix", "m8n8"): (16, 1),
    ("stmatrix", "m8n8"): (16, 1),
    ("ldmatrix", "m16n16"): (8, 2),
    ("stmatrix", "m16n8"): (8, 1),
}


def first_lanes(code: Operands, count: int) -> AbstractContextManager[None]:
    """Makes what is emitted within the `with` run on the first `count` lanes alone."""
    return code.only_where(code.by_lane(TRUE if lane < count else 0 for lane in range(WARP)))


@functools.cache
def _row_parts(shape: str, registers: int, transposes: bool) -> list[int]:
    """For each element of each fragment in each lane, its place among the words of the rows."""
    in_word = 2 if shape == "m8n8" else 4
    register, lane, part = np.indices((registers, WARP, in_word))
    first, row, column = 8 * register, lane // 4, in_word * (lane % 4) + part
    if shape == "m16n16":
        first, row = 16 * (register // 2), row + 8 * (register % 2)
    elif shape == "m16n8":
        row, column = row + 8 * (part // 2), 2 * (lane % 4) + part % 2
    row, column = (column, row) if transposes else (row, column)
    places = (column // in_word * WARP + first + row) * in_word + column % in_word
    return list(map(int, places.ravel()))


def _rearranged(
    code: Operands, sources: Sequence[Register], bits: int, table: Sequence[int]
) -> list[Register]:
    results = [code.temporary() for _ in range(len(table) * bits // (32 * WARP))]
    code.emit(f"rearrange.b{bits}", results, sources, table=table)
    return results


def _move_rows(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Each of the first lanes moves a row of 16 bytes, and the warp shares them out."""
    is_load = op.name == "ldmatrix"
    shape = op.need(*(shape for name, shape in _SHAPES if name == op.name))
    bits, registers = _SHAPES[op.name, shape]
    op.type([f"b{bits}"])
    registers *= int(op.need("x1", "x2", "x4")[1])
    transposes = bool(op.take("trans") if bits == 16 else op.need("trans"))
    held, place = operands[:2] if is_load else (operands[1], operands[0])
    fragments = code.items(held)
    if len(fragments) != registers or registers > _ROW_WORDS:
        raise op.unknown()
    table = _row_parts(shape, registers, transposes)
    gather_warp(code, op, orders_memory=True)
    address = code.address(place, op.opcode.space)
    if is_load:
        with first_lanes(code, 8 * registers):
            rows = accesses.load(code, address, 32, _ROW_WORDS)
        converge(code, mode=CORE.kImpliesOrder)
        code.write_all(operands[0], _rearranged(code, rows, bits, table), "b32")
        return
    inverse = np.zeros(_ROW_WORDS * WARP * 32 // bits, int)
    inverse[table] = np.arange(len(table))
    values = [code.read(each, "b32") for each in fragments]
    rows = _rearranged(code, values, bits, inverse.tolist())
    with first_lanes(code, 8 * registers):
        accesses.store(code, address, 32, rows)
    converge(code, mode=CORE.kImpliesOrder)


def _transpose(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("m8n8")
    op.need("trans")
    gather_warp(code, op)
    code.write_all(operands[0], [transposed(code, code.read(operands[1], "b32"))], "b32")


def transposed(code: Operands, tile: Register) -> Register:
    """Transposes a tile of 8 by 8 elements of 16 bits."""
    return _rearranged(code, [tile], 16, np.arange(2 * WARP).reshape(8, 8).T.ravel().tolist())[0]


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("ldmatrix", "stmatrix"), _move_rows),
    "movmatrix": _transpose,
}
