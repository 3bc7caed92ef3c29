"""Bulk copies, tensor copies, and asynchronous stores to another block."""

import re
from collections.abc import Sequence

from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule, bits_of
from ptxscope.emulator.lowering.program import Op, Register
from ptxscope.ptx.model import Compound, Operand
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")
# An H100 keeps the subnormals of a bulk sum of f32.
_TYPES = {
    kind: core_interface.names("ElementType").index(re.sub(r"^b(?=\d)", "u", kind))
    for kind in ("b32", "u32", "s32", "b64", "u64", "s64", "f16", "bf16", "f32", "f64")
}
_COPIES = ("bulk_load", "bulk_store", "tensor_store", "async_store")  # those that may reduce
_FOUR_ROWS_COORDINATES = 5  # a column, and the rows

_ON_MBARRIER = "mbarrier::complete_tx::bytes"
_WAIT_ON_MBARRIER = "wait on the copy's mbarrier first"
_WAIT_FOR_GROUP = (
    "commit the copy and wait with `cp.async.bulk.wait_group` first (`.read` frees only its source)"
)


def _address(code: Operands, operand: Operand, space: str | None) -> Register:
    return code.generic(code.address(operand, space))


def _reduction(op: Modifiers) -> bytes:
    """Returns the reduction's name, to be the operation's table. It is empty for a plain copy."""
    op.take("noftz")
    reduces = op.take("reduce") or op.name == "red"
    return op.need(*_REDUCTIONS).encode() if reduces else b""


def _multicast(code: Operands, op: Modifiers, rest: Sequence[Operand]) -> tuple[Register, int]:
    """Returns the mask of ranks that a copy goes to, and its mode."""
    if op.take("multicast::cluster"):
        return code.read(rest[0], "b16"), CORE.kMulticasts
    return code.uniform(0), 0


def _bulk(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("async")
    op.need("bulk")
    op.take("L2::cache_hint")
    if op.take("prefetch"):
        op.ignore("")
    elif op.take("commit_group"):
        code.emit("commit_bulk")
    elif op.take("wait_group"):
        code.emit("wait_for_bulk", immediate=int(str(operands[0])), mode=bool(op.take("read")))
    elif op.take("tensor"):
        _tensor(code, op, operands)
    else:
        _range(code, op, operands)


def _range(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    target_space, source_space = op.opcode.spaces
    if source_space not in ("global", "shared"):
        raise op.unknown()
    target = _address(code, operands[0], target_space)
    source = _address(code, operands[1], source_space)
    size, reduction = code.read(operands[2], "u32"), _reduction(op)
    kind = _TYPES[op.type(_TYPES)] if reduction else 0
    if op.need("bulk_group", _ON_MBARRIER) == "bulk_group":
        _store(code, "bulk_store", [target, source, size], kind, reduction)
        return
    ranks, mode = _multicast(code, op, operands[4:])
    code.emit(
        "bulk_load",
        (),
        [target, _address(code, operands[3], "shared"), ranks, source, size],
        space=source_space,
        mode=mode | kind,
        table=reduction,
        remedy=_WAIT_ON_MBARRIER,
    )


def reduces_in_bulk(op: Op) -> bool:
    return op.name in _COPIES and bool(op.table)


def adds_in_bulk(op: Op) -> bool:
    return op.name in ("bulk_store", "tensor_store") and op.table == b"add"


def _store(code: Operands, name: str, sources: list[Register], mode: int, reduction: bytes) -> None:
    order = "relaxed" if reduction else "weak"
    code.emit(name, (), sources, mode=mode, table=reduction, order=order, remedy=_WAIT_FOR_GROUP)


def _tensor(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    rank, reduction = int(op.need("1d", "2d", "3d", "4d", "5d")[0]), _reduction(op)
    op.take("tile")
    mode = CORE.kHasFourRows if op.take("tile::gather4", "tile::scatter4") else 0
    is_store = op.need("bulk_group", _ON_MBARRIER) == "bulk_group"
    given, tile = operands[:2] if is_store else (operands[1], operands[0])
    if not (isinstance(given, Compound) and given.kind == "tensor"):
        raise op.unknown()
    tensor_map, corner = given.items
    box = [code.read(tensor_map, "u64"), *(code.read(each, "s32") for each in code.items(corner))]
    if len(box) != 1 + (_FOUR_ROWS_COORDINATES if mode else rank):
        raise op.unknown()
    shared = _address(code, tile, "shared")
    if is_store:
        _store(code, "tensor_store", [shared, *box], mode, reduction)
        return
    if op.take("cta_group::1", "cta_group::2") == "cta_group::2":
        mode |= CORE.kSignalsPair
    ranks, multicasts = _multicast(code, op, operands[3:])
    sources = [shared, _address(code, operands[2], "shared"), ranks, *box]
    code.emit("tensor_load", (), sources, mode=mode | multicasts, remedy=_WAIT_ON_MBARRIER)


def _remote_store(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("async")
    op.take(_ON_MBARRIER)
    kind = op.type(_TYPES)
    if len(operands) != 3 or bits_of(kind) < 32:
        raise op.unknown()
    target, mbarrier = (_address(code, each, op.opcode.space) for each in operands[::2])
    values = [code.read(each, kind) for each in code.items(operands[1])]
    code.emit(
        "async_store",
        (),
        [target, mbarrier, code.uniform(0), *values],
        space="shared",
        order="release",
        size=bits_of(kind) // 8,
        mode=_TYPES[kind],
        table=_reduction(op),
        remedy="wait on the store's mbarrier first",
    )


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("cp.async.bulk", "cp.reduce.async.bulk"), _bulk),
    **dict.fromkeys(("st.async", "red.async"), _remote_store),
}
