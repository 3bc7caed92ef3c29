"""Tensor-core instructions: ldmatrix, stmatrix, mma.sync and wmma.

Products are summed in double precision and rounded once; hardware keeps fewer bits.

NVIDIA leaves wmma's fragment layout unspecified. Here element e of lane l, of n in a fragment, is
element (l * n + e) modulo the matrix's size, counted along its rows. A kernel that treats every
element of a fragment alike, as it must to be portable, cannot tell.
"""

import re
from collections.abc import Sequence

import numpy as np

from ptxscope.cpu.accesses import Access, space_of
from ptxscope.cpu.formats import UNSIGNED, Array, bits, dtype_of, rounded, wide
from ptxscope.cpu.opcodes import Opcode, ones_where
from ptxscope.cpu.state import Action, Operands, State, items
from ptxscope.cpu.stops import Fault
from ptxscope.cpu.threads import WARP
from ptxscope.ptx.model import Operand

_LANE = np.arange(WARP)[:, None]
_INPUTS = ("f16", "bf16", "tf32")
_MMA_SHAPES = {"m16n8k16": ("f16", "bf16"), "m16n8k8": _INPUTS, "m16n8k4": ("tf32",)}
_WMMA_SHAPES = ("m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8")


class Fragment:
    """A list of 32-bit registers, seen as [thread, element] over the threads that run."""

    def __init__(self, operand: Operand, kind: str, make: Operands) -> None:
        self.registers = items(operand)
        self.make = make
        self.dtype = dtype_of(kind)
        self.elements = len(self.registers) * 4 // self.dtype.itemsize
        self.readers = [make.reader(each, "b32") for each in self.registers]

    def read(self, state: State) -> tuple[Array, Array]:
        values = [read(state) for read in self.readers]
        clean = np.zeros(1, np.uint32)
        data = np.stack([state.lanes.pick(value.data) for value in values], axis=1)
        poison = np.stack(
            [state.lanes.pick(clean if v.poison is None else v.poison) for v in values], 1
        )
        return data.view(self.dtype), poison.view(UNSIGNED[self.dtype.itemsize])

    def write(self, state: State, data: Array, poison: Array | None) -> None:
        def words(values: Array) -> Array:
            return (
                np.ascontiguousarray(bits(values)).reshape(state.lanes.count, -1).view(np.uint32).T
            )

        masks = words(poison) if poison is not None else [None] * len(self.registers)
        for register, word, mask in zip(self.registers, words(data), masks, strict=True):
            place = state.lanes.place
            self.make.writer(register)(state, place(word), None if mask is None else place(mask))


def _transfer(
    state: State, fragment: Fragment, space: str | None, addresses: Array, is_load: bool
) -> None:
    """Moves a fragment to or from `addresses`, one for each of its elements."""
    access = Access(space, fragment.dtype.itemsize)
    threads = np.repeat(state.lanes.index, fragment.elements)
    if is_load:
        fragment.write(state, *access.load(state, addresses.ravel(), threads))
    else:
        data, poison = fragment.read(state)
        access.store(
            state, addresses.ravel(), threads, bits(data).reshape(1, -1), poison.reshape(1, -1)
        )


def _matrix_move(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    is_load = op.name == "ldmatrix"
    space = space_of(op)
    transposes = op.take("trans")
    op.need("m8n8")
    op.need("x1", "x2", "x4")
    op.type(["b16"])
    fragment = Fragment(operands[not is_load], "b16" if transposes else "b32", make)
    address = make.reader(operands[is_load], "u64")
    element = np.arange(fragment.elements)
    # The lane whose address starts each element's row, and the element's place in that row.
    if transposes:
        giver, offset = 8 * (element // 2) + 2 * (_LANE % 4) + element % 2, 2 * (_LANE // 4)
    else:
        giver, offset = 8 * element + _LANE // 4, 4 * (_LANE % 4)

    def action(state: State) -> None:
        given = state.lanes.pick(state.defined(address(state), "an address")).astype(np.int64)
        rows = given.reshape(-1, WARP)[:, giver]
        if (rows % 16).any():
            raise Fault(
                f"misaligned: a row of {op.name} in the warp of {{thread}}", state.lanes.index[0]
            )
        _transfer(state, fragment, space, rows + offset, is_load)

    return action


def _mma_layout(matrix: str, elements: int, run: int, columns: int) -> Array:
    """[lane, element] -> the position along the rows. `run` elements lie side by side."""
    element = np.arange(elements)
    group = _LANE // 4
    within = _LANE % 4
    along, register = within * run + element % run, element // run
    if matrix == "b":
        return np.asarray((along + 4 * run * register) * columns + group)
    return np.asarray((group + 8 * (register % 2)) * columns + along + 4 * run * (register // 2))


def _wmma_layout(elements: int, size: int) -> Array:
    return np.asarray((_LANE * elements + np.arange(elements)) % size)


def _multiply(op: Opcode, operands: Sequence[Operand], make: Operands, shape: str) -> Action:
    if op.name == "wmma" and len(op.types) == 2:
        op.types[1:1] = ["f16", "f16"]
    kinds = op.types
    if len(kinds) != 4 or kinds[1] not in _MMA_SHAPES.get(shape, _INPUTS) or kinds[1] != kinds[2]:
        raise op.unknown()
    m, n, k = map(int, re.findall(r"\d+", shape))
    sizes = [(m, n), (m, k), (k, n), (m, n)]
    fragments = [Fragment(each, kind, make) for each, kind in zip(operands, kinds, strict=True)]
    run = 1 if kinds[1] == "tf32" else 2
    layouts = [
        _wmma_layout(fragment.elements, rows * columns)
        if op.name == "wmma"
        else _mma_layout(matrix, fragment.elements, run if matrix in "ab" else 2, columns)
        for matrix, fragment, (rows, columns) in zip("dabc", fragments, sizes, strict=True)
    ]

    def gather(values: Array, which: int) -> Array:
        rows, columns = sizes[which]
        matrix = np.empty((len(values) // WARP, rows * columns), values.dtype)
        matrix[:, layouts[which]] = values.reshape(len(matrix), WARP, -1)
        return matrix.reshape(-1, rows, columns)

    def action(state: State) -> None:
        matrices, spoilt = [], []
        for which in (1, 2, 3):
            data, poison = fragments[which].read(state)
            data = (bits(data) & 0xFFFFE000).view(np.float32) if kinds[which] == "tf32" else data
            matrices.append(gather(wide(data), which))
            spoilt.append(gather(poison != 0, which))
        a, b, c = matrices
        unknown = spoilt[0].any(axis=2)[:, :, None] | spoilt[1].any(axis=1)[:, None] | spoilt[2]
        result, masks = (each.reshape(len(a), -1)[:, layouts[0]] for each in (a @ b + c, unknown))
        fragments[0].write(state, rounded(result, kinds[0]), ones_where(masks, dtype_of(kinds[0])))
        state.tally.flops[f"tensor_{kinds[1]}"] += 2 * m * n * k * len(a)

    return action


def _wmma_move(op: Opcode, operands: Sequence[Operand], make: Operands, shape: str) -> Action:
    is_load = op.need("load", "store") == "load"
    matrix = op.need("a", "b", "c", "d")
    by_rows, space = op.need("row", "col") == "row", space_of(op)
    m, n, k = map(int, re.findall(r"\d+", shape))
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    fragment = Fragment(operands[not is_load], op.type([*_INPUTS, "f32"]), make)
    row, column = np.divmod(_wmma_layout(fragment.elements, rows * columns), columns)
    outer, inner = (row, column) if by_rows else (column, row)
    address = make.reader(operands[is_load], "u64")
    stride = make.reader(operands[2] if operands[2:] else columns if by_rows else rows, "u32")

    def action(state: State) -> None:
        start, step = (
            state.lanes.pick(state.defined(read(state), "an address"))
            .astype(np.int64)
            .reshape(-1, WARP, 1)
            for read in (address, stride)
        )
        _transfer(
            state,
            fragment,
            space,
            start + (outer * step + inner) * fragment.dtype.itemsize,
            is_load,
        )

    return action


def decode(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    op.need("sync")
    op.take("aligned")
    if op.name in ("ldmatrix", "stmatrix"):
        inner = _matrix_move(op, operands, make)
    else:
        shape = op.need(*(_MMA_SHAPES if op.name == "mma" else _WMMA_SHAPES))
        if op.name == "mma" or op.take("mma"):
            op.need("row", "col")
            op.need("row", "col")  # a wmma fragment is held one way, however it was loaded
            inner = _multiply(op, operands, make, shape)
        else:
            inner = _wmma_move(op, operands, make, shape)

    def action(state: State) -> None:
        present = state.lanes.mask.reshape(-1, WARP)
        if (partial := present.any(axis=1) & ~present.all(axis=1)).any():
            first = np.argmax(state.lanes.mask & np.repeat(partial, WARP))
            raise Fault(f"{op.name} needs a whole warp, but that of {{thread}} is not", int(first))
        inner(state)

    return action


NAMES = ("ldmatrix", "stmatrix", "mma", "wmma")
