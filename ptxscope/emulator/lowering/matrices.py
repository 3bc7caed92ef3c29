"""Products in one warp's registers: `mma.sync` and `wmma`.

NVIDIA leaves wmma's fragment layout unspecified, but real kernels index fragments. They lie here as
they do on an H100.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ptxscope.emulator.device import Array
from ptxscope.emulator.lowering import accesses, products, summations
from ptxscope.emulator.lowering.emitter import TRUE
from ptxscope.emulator.lowering.fragments import transposed
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Address, Operands, Rule
from ptxscope.emulator.lowering.products import element_bits, element_number, gather_warp, shape_of
from ptxscope.emulator.lowering.program import WARP, Register
from ptxscope.emulator.lowering.summations import Method
from ptxscope.emulator.lowering.warps import converge
from ptxscope.ptx.model import Operand
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

_LANE = np.arange(WARP)
_KINDS = ("f8f6f4", "mxf8f6f4", "mxf4", "mxf4nvf4")
_QUAD_SHAPE = (8, 8, 4)  # in f16, a warp makes four such products, each in two quads of lanes
_QUAD_PAIR = _LANE // 4 % 4


class _Fragment(NamedTuple):
    matrix: str
    rows: int
    columns: int
    kind: str
    bits: int  # that an element takes in its register, with any padding
    registers: int
    order: str = ""  # "row" or "col", for the one shape whose registers depend on it

    @property
    def in_register(self) -> int:
        return max(32 // self.bits, 1)

    @property
    def elements(self) -> Array:
        return np.arange(self.registers * self.in_register)[:, None]


def _words(code: Operands, fragment: Operand, bits: int) -> list[Register]:
    return [code.read(each, "b64" if bits == 64 else "b32") for each in code.items(fragment)]


def _layout(own: _Fragment) -> tuple[Array, Array]:
    """[element, lane] -> the row and the column.

    A matrix is cut into tiles of eight lines, in which four lanes share a line and each holds a run
    of neighbours. Two tiles that lie one above the other come together. A fragment with room for
    more than its matrix repeats it.
    """
    is_transposed = own.matrix == "b" or (own.matrix in "cd" and (own.rows, own.columns) == (8, 32))
    lines, length = (own.columns, own.rows) if is_transposed else (own.rows, own.columns)
    run = own.in_register if own.matrix in "ab" else 2
    stacked = 1 if lines == 8 or (own.matrix == "b" and lines == 16) else 2
    across = length // (4 * run)
    tile, part = np.divmod(own.elements % (lines * length // WARP), run)
    line = _LANE // 4 + 8 * (tile % stacked + tile // (stacked * across) * stacked)
    along = _LANE % 4 * run + part + 4 * run * (tile // stacked % across)
    return (along, line) if is_transposed else (line, along)


def _quad_layout(own: _Fragment) -> tuple[Array, Array]:
    """Does as `_layout`, within each of the four products of an f16 `mma.m8n8k4`."""
    element, low, high = own.elements, _LANE % 4, _LANE // 16 * 4
    if own.matrix in "cd" and own.bits == 32:
        row, column = low % 2 + (element & 2) + high, (element & 5) + (low & 2)
    elif own.matrix in "cd" or (own.matrix, own.order) in (("a", "row"), ("b", "col")):
        row, column = np.broadcast_arrays(low + high, element)
    else:
        row, column = np.broadcast_arrays(element + high, low)
    return (column, row) if own.matrix == "b" else (row, column)


def _scale_places(lanes: Array, stretches: int, register: int) -> Array:
    """Returns where the scales lie.

    `lanes` has the lane that holds each line's, in its low bytes.
    """
    return np.asarray(
        (register * WARP + lanes) * CORE.kPlaceBits + 8 * np.arange(stretches)[:, None]
    )


@functools.cache
def _places(fragments: tuple[_Fragment, ...], stretches: int, pair: int | None) -> list[int]:
    """Returns each element's place as matrices.cpp reads it, or [] for too few fragments.

    With a `pair` of quads, they are those of its product alone.
    """
    found, first = {}, 0
    lanes = _LANE if pair is None else _LANE[pair == _QUAD_PAIR]
    for own in fragments:
        row, column = _layout(own) if pair is None else _quad_layout(own)
        layout = row * own.columns + column
        held, places = np.unique(layout[:, lanes], return_index=True)
        if not np.array_equal(held, np.arange(own.rows * own.columns)):
            return []
        if own.matrix == "d":
            found["d"] = layout.reshape(own.registers, -1, WARP).swapaxes(1, 2)
            break
        element, holder = np.divmod(places, len(lanes))
        register, part = np.divmod(element, own.in_register)
        padding = 2 if own.kind == "e2m1" and own.bits == 8 else 0  # in the middle of its byte
        bit = (
            ((first + register) * WARP + lanes[holder]) * CORE.kPlaceBits
            + part * own.bits
            + padding
        )
        found[own.matrix] = bit.reshape(own.rows, own.columns)
        first += own.registers
    m, n = found["c"].shape
    parts = (
        found["a"].T,
        found["b"],
        _scale_places(np.arange(m) % 8 * 4 + np.arange(m) // 8, stretches, first),
        _scale_places(np.arange(n) * 4, stretches, first + 1),
        found["c"],
        found["d"],
    )
    return [int(each) for part in parts for each in np.ravel(part)]


def _chosen_scales(code: Operands, data: Operand, selector: Operand, holders: int) -> Register:
    """Shuffles the chosen scales to the low bytes of the first `holders` lanes of each four."""
    byte, group = (code.read(each, "u16") for each in code.items(selector))
    lane = code.pure(
        "mad.b32", group, code.uniform(holders), code.by_lane(_LANE // 4 * 4 + _LANE % holders)
    )
    results = value, _ = code.temporary(), code.temporary()
    sources = [code.read(data, "b32"), lane, code.uniform(WARP - 1), code.uniform(-1)]
    code.emit("shuffle", results, sources, mode=core_interface.names("Shuffle").index("idx"))
    return code.pure("shr.u32", value, code.with_constant("shl", byte, 3))


def _multiply(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    shape = m, n, k = shape_of(op)
    orders = op.need("row", "col"), op.need("row", "col")  # a wmma fragment is held one way
    family = (op.take(*(f"kind::{each}" for each in _KINDS)) or "").removeprefix("kind::")
    types = (op.types[0], "f16", "f16", op.types[1]) if len(op.types) == 2 else op.types
    result, left, right, addend = types[:4]
    written = products.sum_type(op, result, left, right)
    products.sum_type(op, addend, left, right)
    has_quads = shape == _QUAD_SHAPE and left == "f16"
    if op.name == "mma" and orders != ("row", "col") and not has_quads:
        raise op.unknown()
    sparsity = products.sparsity(code, op, operands := list(operands), at=4)
    stored = k // 2 if sparsity else k
    if has_quads:
        how = summations.of_quads(code, op, result)
    else:
        how = summations.summation(code, op, left, stored, family.startswith("mxf4"))
    gather_warp(code, op)

    def fragment(at: int, size: tuple[int, int], kind: str, order: str = "") -> _Fragment:
        is_padded = family.endswith("f8f6f4") and element_bits(op, kind) < 8
        bits = 8 if is_padded else element_bits(op, kind)
        return _Fragment("dabc"[at], *size, kind, bits, len(code.items(operands[at])), order)

    fragments = (
        fragment(1, (m, stored), left, orders[0]),
        fragment(2, (k, n), right, orders[1]),
        fragment(3, (m, n), addend),
        fragment(0, (m, n), result),
    )
    sources = [products.noise_seed(code)]
    for operand, own in zip(operands[1:4], fragments, strict=False):
        sources += _words(code, operand, own.bits)
    stretches, scale = 0, "ue8m0"
    if family.startswith("mx"):
        stretches = products.scale_stretches(op, family, stored)
        scale = {"ue8m0": "ue8m0", "ue4m3": "e4m3"}[types[4]]
        sources.append(_chosen_scales(code, operands[4], operands[5], holders=2))
        sources.append(_chosen_scales(code, operands[6], operands[7], holders=1))
    sources += [sparsity.metadata] if sparsity else []
    sums = "f32" if addend == "f32" else written
    fields = [*shape, stretches, *map(element_number, (left, right, scale, addend, sums, written))]
    fields += [*((fragments[0].bits, sparsity.selector) if sparsity else (0, 0)), *how.encoded()]

    def product(pair: int | None) -> list[Register]:
        if not (places := _places(fragments, stretches, pair)):
            raise op.unknown()
        results = [code.temporary(result == "f64") for _ in code.items(operands[0])]
        mode = CORE.kHasOrderedMetadata if sparsity and sparsity.is_ordered else 0
        code.emit("multiply", results, sources, table=fields + places, mode=mode)
        return results

    results = product(0 if has_quads else None)
    for pair in range(1, 4) if has_quads else ():
        is_own = code.by_lane(TRUE * (pair == _QUAD_PAIR))
        results = [code.select(is_own, *each) for each in zip(product(pair), results, strict=True)]
    code.write_all(operands[0], results, "b64" if result == "f64" else "b32")
    counted_as = products.flops_type("e4m3" if family.endswith("f8f6f4") else left)
    flops = 2 * m * n * stored * (4 if has_quads else 1) // WARP
    code.flops = ("f32" if how.method == Method.SCALAR else counted_as, flops)


def _move_fragment(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Lowers a `wmma` load or store.

    A warp makes it as one, so it orders memory as __syncwarp does.
    """
    is_load, matrix = op.need("load", "store") == "load", op.need("a", "b", "c", "d")
    by_rows, (m, n, k), (kind,) = op.need("row", "col") == "row", shape_of(op), op.types
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    held, place = operands[:2] if is_load else (operands[1], operands[0])
    own = _Fragment(matrix, rows, columns, kind, element_bits(op, kind), len(code.items(held)))
    row, column = (each[: rows * columns // WARP] for each in _layout(own))  # without its repeats
    outer, inner = (row, column) if by_rows else (column, row)
    # A GPU loads such tiles along the lines of memory, and then transposes them.
    transposes = is_load and own.bits == 16 and outer[0, 0] != outer[1, 0]
    if transposes:
        part = np.arange(len(outer))[:, None] % 2
        outer, inner = outer[:, :1] - part + _LANE // 4, inner[:, :1] + _LANE % 4 * 2 + part
    # Where a register's elements are neighbours in memory too, they move as one.
    together = own.in_register if (outer[: own.in_register] == outer[0]).all() else 1
    bits, in_register = own.bits * together, own.in_register // together
    if bits < 8:
        raise op.unknown()
    gather_warp(code, op, orders_memory=True)
    start = code.address(place, op.opcode.space)
    packed_stride = columns if by_rows else rows
    stride = code.read(operands[2] if operands[2:] else packed_stride, "u32")
    addresses = []
    for line, along in zip(outer[::together], inner[::together], strict=True):
        index = code.pure("mad.b32", code.by_lane(line), stride, code.by_lane(along))
        offset = code.shifted_right(code.pure("mulwide.u32", index, code.uniform(own.bits)), 3)
        addresses.append(Address(code.bitwise("add", offset, code.widened(start.base)), *start[1:]))
    if is_load:
        values = [accesses.load(code, each, bits, 1)[0] for each in addresses]
        words = [
            code.pack(values[at : at + in_register], bits)
            for at in range(0, len(values), in_register)
        ]
        words = [transposed(code, each) for each in words] if transposes else words
        code.write_all(held, words * (own.registers // len(words)), "b64" if bits == 64 else "b32")
    else:
        words = _words(code, held, bits)
        values = [part for word in words for part in code.unpack(word, bits, in_register)]
        for address, value in zip(addresses, values, strict=True):
            accesses.store(code, address, bits, [value])
    converge(code, mode=CORE.kImpliesOrder)


def _wmma(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    (_multiply if op.take("mma") else _move_fragment)(code, op, operands)


TABLE: dict[str, Rule] = {"mma": _multiply, "wmma": _wmma}
