"""Texture fetches, and loads and stores of surfaces."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxscope.emulator.lowering import accesses
from ptxscope.emulator.lowering.emitter import TRUE
from ptxscope.emulator.lowering.modifiers import Modifiers, Unsupported
from ptxscope.emulator.lowering.operands import Address, Operands, Rule, bits_of
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.model import Compound, Operand
from ptxscope.support import core_interface

_FETCHES = core_interface.names("Fetch")
_BOUNDARIES = core_interface.names("Boundary")
_SIZES = ("width", "height", "depth")
_CHANNELS = ("r", "g", "b", "a")
_LEVEL_OPERANDS = {None: 0, "base": 0, "level": 1, "grad": 2}


class _Place(NamedTuple):
    handle: Register
    coordinates: list[Register]  # always three; a layer is the last
    axes: int


def _padded(code: Operands, values: Sequence[Register]) -> list[Register]:
    return [*values, *[code.uniform(0)] * (3 - len(values))]


def _place(code: Operands, op: Modifiers, operand: Operand, kind: str) -> _Place:
    geometry = op.need("1d", "2d", "3d", "a1d", "a2d")
    if not (isinstance(operand, Compound) and operand.kind == "tensor" and len(operand.items) == 2):
        raise Unsupported(f"the emulator does not know the operand `{operand}`")
    handle, vector = operand.items
    axes, is_layered = int(geometry[-2]), geometry.startswith("a")
    given = code.items(vector)
    first = 1 if is_layered else 0
    coordinates = _padded(code, [code.read(given[first + n], kind) for n in range(axes)])
    if is_layered:
        coordinates[-1] = code.read(given[0], "u32")
    return _Place(code.read(handle, "u64"), coordinates, axes)


def _fetch(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """No texture here has mipmaps, so every level of detail is the first."""
    result_type, coordinate_type = op.types
    channel = _CHANNELS.index(op.need(*_CHANNELS)) if op.name == "tld4" else 0
    extras = operands[2 + _LEVEL_OPERANDS[op.take("base", "level", "grad")] :]
    compares_depth = any(not isinstance(each, Compound) for each in extras)
    if result_type not in ("u32", "s32", "f32") or op.opcode.vector != 4 or compares_depth:
        raise op.unknown()
    handle, coordinates, axes = _place(code, op, operands[1], coordinate_type)
    offsets = [code.read(each, "s32") for vector in extras for each in code.items(vector)[:axes]]
    values = [code.temporary() for _ in _CHANNELS]
    plain_fetch = "sample" if coordinate_type == "f32" else "by_index"
    code.emit(
        "ld.texture",
        values,
        [handle, *coordinates, *_padded(code, offsets)],
        space="global",
        mode=_FETCHES.index("gather" if op.name == "tld4" else plain_fetch),
        immediate=axes,
        table=[channel],
    )
    targets = code.items(operands[0])
    for target, value in zip(targets, values, strict=False):
        code.write(target, value, result_type)
    for is_resident in targets[len(values) :]:
        code.write(is_resident, code.uniform(TRUE), "pred")


@contextlib.contextmanager
def _in_surface(
    code: Operands, op: Modifiers, operand: Operand
) -> Iterator[tuple[Address, Register, Register]]:
    """Guards an access by the surface's bounds.

    Yields its address, that test, and what a load gives outside.
    """
    op.need("b")
    op.take("ca", "cg", "cs", "cv", "wb", "wt")
    bits = bits_of(op.type(("b8", "b16", "b32", "b64")))
    handle, coordinates, _ = _place(code, op, operand, "s32")
    address, is_inside, outside = code.temporary(True), code.temporary(), code.temporary(bits == 64)
    code.emit(
        "locate_in_surface",
        [address, is_inside, outside],
        [handle, *coordinates],
        mode=_BOUNDARIES.index(op.take(*_BOUNDARIES) or "trap"),
        immediate=op.opcode.vector * bits // 8,
    )
    with code.only_where(is_inside):
        yield Address(address, 0, "global"), is_inside, outside


def _load(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """A surface is read through the texture cache, which does not see the kernel's own writes."""
    (kind,) = op.types
    with _in_surface(code, op, operands[1]) as (address, is_inside, outside):
        values = accesses.load(code, address, bits_of(kind), op.opcode.vector, mode=True)
    code.write_all(operands[0], [code.select(is_inside, each, outside) for each in values], kind)


def _store(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    (kind,) = op.types
    values = [code.read(each, kind) for each in code.items(operands[1])]
    if len(values) != op.opcode.vector:
        raise op.unknown()
    with _in_surface(code, op, operands[0]) as (address, _, _):
        accesses.store(code, address, bits_of(kind), values)


def _query(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    axis, handle = _SIZES.index(op.need(*_SIZES)), code.address(operands[1], None).base
    size = code.temporary()
    code.emit("texture_size", [size], [handle], mode=op.name == "suq", immediate=axis)
    code.write(operands[0], size, op.type(["b32"]))


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("tex", "tld4"), _fetch),
    **dict.fromkeys(("txq", "suq"), _query),
    "suld": _load,
    "sust": _store,
}
