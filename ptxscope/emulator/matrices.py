"""Tensor-core instructions: ldmatrix, stmatrix, movmatrix, mma.sync and wmma.

NVIDIA leaves wmma's fragment layout unspecified. Here element e of lane l, of n in a fragment, is
element (l * n + e) modulo the matrix's size, counted along its rows. A kernel that treats every
element of a fragment alike, as it must to be portable, cannot tell.

A warp makes each load and store of a matrix as one, so each orders its memory as __syncwarp does.
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from ptxscope.emulator import accesses, noise
from ptxscope.emulator.device import Array
from ptxscope.emulator.emitter import TRUE
from ptxscope.emulator.formats import FLOATS, TF32_BITS, computed_as, decoded, encoded, magnitude
from ptxscope.emulator.modifiers import Modifiers
from ptxscope.emulator.operands import Address, Operands, Rule
from ptxscope.emulator.program import WARP, Register
from ptxscope.emulator.warps import converge
from ptxscope.ptx.model import Operand

_LANE = np.arange(WARP)
_SHAPE = re.compile(r"m(8|16|32)n(8|16|32)k(4|8|16|32|64)")
_ELEMENT_BITS = {
    **{kind: each.bits for kind, each in FLOATS.items()},
    **{f"{sign}{bits}": bits for sign in "su" for bits in (4, 8)},
    "s32": 32,
}
_INPUT_FAMILIES = {
    "e4m3": "fp8",
    "e5m2": "fp8",
    "s8": "int8",
    "u8": "int8",
    "s4": "int4",
    "u4": "int4",
}
_SUMS = ("f32", "f64", "s32", "saturated")  # in the order of core/warps.cpp's Elements
_ROW_WORDS = 4  # of an 8x8 matrix of 16-bit elements


def _gather_whole(code: Operands, op: Modifiers, orders_memory: bool) -> None:
    op.need("sync")
    op.take("aligned")
    converge(code, orders_memory=orders_memory)
    code.emit("require_whole")


@contextlib.contextmanager
def _first_lanes(code: Operands, count: int) -> Iterator[None]:
    """What is emitted within runs on those lanes alone, under the instruction's own guard."""
    outer = code.guard, code.negated
    mask = code.by_lane(TRUE * (count > _LANE))
    code.guard, code.negated = 0, False
    if outer[0]:
        mask = code.bitwise("and", mask, code.invert(outer[0]) if outer[1] else outer[0])
    code.guard = mask
    yield
    code.guard, code.negated = outer


@functools.cache
def _row_halves(matrices: int, transposes: bool) -> Array:
    """For each half of each fragment in each lane, its place among the words of the rows."""
    matrix, lane, half = np.indices((matrices, WARP, 2))
    row, column = lane // 4, 2 * (lane % 4) + half
    row, column = (column, row) if transposes else (row, column)
    return np.asarray(column // 2 * 2 * WARP + 2 * (8 * matrix + row) + column % 2).ravel()


def _rearranged(code: Operands, sources: Sequence[Register], table: Array) -> list[Register]:
    results = [code.temporary() for _ in range(table.size // (2 * WARP))]
    code.emit("rearrange", results, sources, table=table.tolist())
    return results


def _move_rows(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Each of the first lanes moves a row of 16 bytes, and the warp shares them out."""
    is_load = op.name == "ldmatrix"
    op.need("m8n8")
    op.type(["b16"])
    matrices = int(op.need("x1", "x2", "x4")[1])
    table = _row_halves(matrices, bool(op.take("trans")))
    fragments = code.items(operands[not is_load])
    if len(fragments) != matrices:
        raise op.unknown()
    _gather_whole(code, op, orders_memory=True)
    address = code.address(operands[is_load], op.opcode.space)
    if is_load:
        with _first_lanes(code, 8 * matrices):
            rows = accesses.load(code, address, 32, _ROW_WORDS)
        converge(code, orders_memory=True)
        code.write_all(operands[0], _rearranged(code, rows, table), "b32")
        return
    inverse = np.zeros(_ROW_WORDS * 2 * WARP, int)
    inverse[table] = np.arange(table.size)
    rows = _rearranged(code, [code.read(each, "b32") for each in fragments], inverse)
    with _first_lanes(code, 8 * matrices):
        accesses.store(code, address, 32, rows)
    converge(code, orders_memory=True)


def _transpose(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("m8n8")
    op.need("trans")
    _gather_whole(code, op, orders_memory=False)
    table = np.arange(2 * WARP).reshape(8, 8).T.ravel()
    code.write_all(operands[0], _rearranged(code, [code.read(operands[1], "b32")], table), "b32")


def _shape(op: Modifiers) -> tuple[int, int, int]:
    match = _SHAPE.fullmatch(op.need(*filter(_SHAPE.fullmatch, op.left)))
    assert match
    return int(match[1]), int(match[2]), int(match[3])


def _bits(op: Modifiers, kind: str) -> int:
    if kind not in _ELEMENT_BITS:
        raise op.unknown()
    return _ELEMENT_BITS[kind]


def _elements(code: Operands, op: Modifiers, fragment: Operand, kind: str) -> list[Register]:
    """Those of one lane, each in a register of its own."""
    bits = _bits(op, kind)
    words = [code.read(each, "b64" if bits == 64 else "b32") for each in code.items(fragment)]
    return [
        part
        for word in words
        for part in code.unpack(word, bits, max(32 // bits, 1), kind[0] == "s")
    ]


def _write_elements(
    code: Operands, fragment: Operand, values: Sequence[Register], bits: int
) -> None:
    step = max(32 // bits, 1)
    words = [code.pack(values[at : at + step], bits) for at in range(0, len(values), step)]
    code.write_all(fragment, words, "b64" if bits == 64 else "b32")


def _mma_layout(matrix: str, elements: int, run: int, columns: int) -> Array:
    """[element, lane] -> the position along the rows. `run` elements lie side by side."""
    element = np.arange(elements)[:, None]
    group, along, register = _LANE // 4, _LANE % 4 * run + element % run, element // run
    if matrix == "b":
        return np.asarray((along + 4 * run * register) * columns + group)
    return np.asarray((group + 8 * (register % 2)) * columns + along + 4 * run * (register // 2))


def _wmma_layout(elements: int, size: int) -> Array:
    return np.asarray((_LANE * elements + np.arange(elements)[:, None]) % size)


@functools.cache
def _product_table(
    name: str, shape: tuple[int, int, int], counts: tuple[int, ...], run: int
) -> list[int]:
    """As core/warps.cpp's Product reads it; empty if the fragments do not fill the matrices."""
    m, n, k = shape
    parts, first = [np.array(shape)], 0
    for matrix, count, (rows, columns) in zip(
        "abcd", counts, ((m, k), (k, n), (m, n), (m, n)), strict=True
    ):
        layout = _wmma_layout(count, rows * columns)
        if name == "mma":
            layout = _mma_layout(matrix, count, run if matrix in "ab" else 2, columns)
        held, places = np.unique(layout, return_index=True)
        if not np.array_equal(held, np.arange(rows * columns)):
            return []
        parts.append(layout.ravel() if matrix == "d" else first + places)
        first += count * WARP
    return list(map(int, np.concatenate(parts)))


def _multiply(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    shape = m, n, k = _shape(op)
    layouts = op.need("row", "col"), op.need("row", "col")  # a wmma fragment is held one way
    kinds = (op.types[0], "f16", "f16", op.types[1]) if len(op.types) == 2 else op.types
    result, left, _, _ = kinds
    is_integer = result == "s32"
    if (op.name == "mma" and layouts != ("row", "col")) or any(
        (each in FLOATS) == is_integer for each in kinds
    ):
        raise op.unknown()
    _gather_whole(code, op, orders_memory=False)

    def widened(value: Register, kind: str) -> Register:
        if kind == "tf32" and code.variant.is_noisy:
            value = encoded(code, value, "f32", kind, "rna")
        value = code.with_constant("and", value, TF32_BITS) if kind == "tf32" else value
        return value if is_integer else decoded(code, value, kind)

    inputs = [
        [widened(each, kind) for each in _elements(code, op, fragment, kind)]
        for fragment, kind in zip(operands[1:], kinds[1:], strict=True)
    ]
    results = [code.temporary(result == "f64") for _ in inputs[2]]
    table = _product_table(
        op.name, shape, (*map(len, inputs), len(results)), max(32 // _bits(op, left), 1)
    )
    if not table or (result == "f64") != (left == "f64"):
        raise op.unknown()
    sums = ("saturated" if op.take("satfinite") else "s32") if is_integer else computed_as(result)
    op.take("rn")
    code.emit(
        "multiply",
        results,
        [each for part in inputs for each in part],
        table=table,
        mode=_SUMS.index(sums),
    )
    if code.variant.is_noisy and not is_integer:  # hardware rounds as it sums
        sizes = [code.temporary(result == "f64") for _ in results]
        terms = [magnitude(code, each, sums) for part in inputs for each in part]
        code.emit("multiply", sizes, terms, table=table, mode=_SUMS.index(sums))
        share = 2.0 ** -FLOATS[sums].precision
        results = [
            noise.shaken(code, each, sums, size, share)
            for each, size in zip(results, sizes, strict=True)
        ]
    values = results if is_integer else [encoded(code, each, sums, result) for each in results]
    _write_elements(code, operands[0], values, _bits(op, result))
    code.flops = (f"tensor_{_INPUT_FAMILIES.get(left, left)}", 2 * m * n * k // WARP)


def _move_fragment(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    is_load, matrix = op.need("load", "store") == "load", op.need("a", "b", "c", "d")
    by_rows, (m, n, k), (kind,) = op.need("row", "col") == "row", _shape(op), op.types
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    bits, fragment = _bits(op, kind), operands[not is_load]
    if bits < 8:
        raise op.unknown()
    _gather_whole(code, op, orders_memory=True)
    row, column = np.divmod(
        _wmma_layout(len(code.items(fragment)) * max(32 // bits, 1), rows * columns), columns
    )
    start = code.address(operands[is_load], op.opcode.space)
    stride = code.read(operands[2] if operands[2:] else columns if by_rows else rows, "u32")
    addresses = []
    for outer, inner in zip(*((row, column) if by_rows else (column, row)), strict=True):
        index = code.pure("mad.b32", code.by_lane(outer), stride, code.by_lane(inner))
        offset = code.pure("mulwide.u32", index, code.uniform(bits // 8))
        addresses.append(Address(code.bitwise("add", offset, code.widened(start.base)), *start[1:]))
    if is_load:
        _write_elements(
            code, fragment, [accesses.load(code, each, bits, 1)[0] for each in addresses], bits
        )
    else:
        for address, value in zip(addresses, _elements(code, op, fragment, kind), strict=True):
            accesses.store(code, address, bits, [value])
    converge(code, orders_memory=True)


def _wmma(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    (_multiply if op.take("mma") else _move_fragment)(code, op, operands)


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("ldmatrix", "stmatrix"), _move_rows),
    "movmatrix": _transpose,
    "mma": _multiply,
    "wmma": _wmma,
}
