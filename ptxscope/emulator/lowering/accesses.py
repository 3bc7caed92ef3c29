"""Loads, stores, atomics, fences and asynchronous copies."""

from collections.abc import Sequence
from typing import Any

from ptxscope.emulator.lowering import noise
from ptxscope.emulator.lowering.formats import FLOATS
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Address, Operands, Rule, as_s64, bits_of
from ptxscope.emulator.lowering.program import Register, Uniform
from ptxscope.ptx.model import Compound, Operand
from ptxscope.support.core_interface import CORE

_MOST_BYTES = 32
_ATOMICS = ("add", "and", "or", "xor", "exch", "cas", "inc", "dec", "min", "max")
_SWAPS = {"cas": CORE.kCompares, "exch": CORE.kReplaces}


def load(code: Operands, address: Address, bits: int, count: int, **fields: Any) -> list[Register]:
    values = [code.fitting(code.temporary(bits == 64), bits) for _ in range(count)]
    code.emit(
        f"ld.b{bits}",
        values,
        [address.base],
        immediate=address.displacement,
        space=address.space,
        **fields,
    )
    return values


def store(
    code: Operands, address: Address, bits: int, values: Sequence[Register], **fields: Any
) -> None:
    sources = [address.base, *values]
    code.emit(
        f"st.b{bits}", (), sources, immediate=address.displacement, space=address.space, **fields
    )


def _drop_hints(op: Modifiers) -> None:
    op.ignore("L1::", "L2::", "mmio")
    op.take("ca", "cg", "cs", "lu", "cv", "wb", "wt")


def _ordering(code: Operands, op: Modifiers) -> dict[str, Any]:
    order = "acq_rel" if op.opcode.order == "sc" else op.opcode.order or "weak"
    code.draft.acquires |= order in ("acquire", "acq_rel")
    return {"order": order, "scope": op.opcode.scope or "gpu"}


def _elements(code: Operands, op: Modifiers, operand: Operand) -> tuple[str, int]:
    """Returns the type and the number of the elements that an access moves."""
    (kind,), count = op.types, op.opcode.vector
    kind, count = ("b64", 2 * count) if kind == "b128" else (kind, count)
    is_whole = len(code.items(operand)) == count and count.bit_count() == 1
    if kind == "pred" or not is_whole or bits_of(kind) * count > 8 * _MOST_BYTES:
        raise op.unknown()
    return kind, count


def _parameter(code: Operands, address: Operand, size: int, count: int) -> list[Register] | None:
    """Reads a kernel's parameter at a fixed offset as a constant of the launch, if it is one."""
    base, start = address.items if isinstance(address, Compound) else (address, None)
    offset = code.parameter_offset(base)
    if offset is None or not isinstance(start, int):
        return None
    if not 0 <= offset + start <= code.layout.parameter_bytes - size * count:
        return None
    parts = (Uniform("parameter", "", offset + start + n * size, size) for n in range(count))
    return [code.fitting(code.uniform(each, size == 8), 8 * size) for each in parts]


def _used_part(code: Operands, target: Operand) -> int:
    """Returns a bit for each element that is used, or 0 for all.

    NVVM widens loads past their end.
    """
    used = [code.is_used(each) for each in code.items(target)]
    return 0 if all(used) else sum(each << n for n, each in enumerate(used))


def _load(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, count = _elements(code, op, operands[0])
    bits, is_cached = bits_of(kind), bool(op.take("nc"))
    _drop_hints(op)
    values = _parameter(code, operands[1], bits // 8, count) or load(
        code,
        code.address(operands[1], op.opcode.space),
        bits,
        count,
        mode=is_cached | _used_part(code, operands[0]) << 1,
        **_ordering(code, op),
    )
    code.write_all(operands[0], values, kind)


def _store(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    kind, _ = _elements(code, op, operands[1])
    _drop_hints(op)
    raw = kind if kind in FLOATS else f"b{bits_of(kind)}"
    values = [code.read(each, raw) for each in code.items(operands[1])]
    store(
        code,
        code.address(operands[0], op.opcode.space),
        bits_of(kind),
        values,
        **_ordering(code, op),
    )


def _atomic(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """The ISA makes each element of a vector or a packed pair atomic by itself."""
    name, (packed,) = op.need(*_ATOMICS), op.types
    if packed == "b128":
        _wide_atomic(code, op, name, operands)
        return
    kind = packed.removesuffix("x2")
    bits, parts = bits_of(kind), 1 if kind == packed else 2
    is_float = kind in FLOATS
    if bits not in (16, 32, 64) or (
        is_float and name not in (("add", "min", "max") if bits == 16 else ("add",))
    ):
        raise op.unknown()
    op.take("noftz")
    _drop_hints(op)
    place, *given = operands[1:] if op.name == "atom" else operands
    address = code.address(place, op.opcode.space)
    firsts = [
        part
        for each in code.items(given[0])
        for part in code.unpack(code.read(each, packed), bits, parts)
    ]
    second = code.read(given[1], packed) if name == "cas" else code.uniform(0)
    # ptxas makes a `red` of an atomic whose result is never read.
    olds = (
        [code.temporary(bits == 64) for _ in firsts]
        if op.name == "atom" and code.is_used(operands[0])
        else []
    )
    names_no_order = f".{op.opcode.order}." not in op.opcode.text
    is_ticket = bool(olds) and names_no_order and name in ("add", "inc", "dec") and not is_float
    code.draft.acquires |= is_ticket
    mode = _SWAPS.get(name, 0)
    mode |= CORE.kIsTicket if is_ticket else 0
    mode |= CORE.kFlushesGlobal if kind == "f32" else 0
    is_typed = is_float or (name in ("min", "max") and kind in ("s32", "s64"))
    operation = f"atom.{name}.{kind}" if is_typed else f"atom.{name}"
    if code.variant.is_noisy and is_float and name == "add":
        operation, second = f"atom.random_add.{kind}", noise.seed_of_atomic(code)

    for n, first in enumerate(firsts):
        code.emit(
            operation,
            olds[n : n + 1],
            [address.base, first, second],
            immediate=as_s64(address.displacement + n * bits // 8),
            space=address.space,
            size=bits // 8,
            mode=mode,
            **(_ordering(code, op) if olds else _without_acquire(op)),
        )
    if olds:
        code.write_all(
            operands[0],
            [code.pack(olds[n : n + parts], bits) for n in range(0, len(olds), parts)],
            packed,
        )
    code.flops = (kind, len(firsts)) if is_float and name == "add" else None


def _wide_atomic(code: Operands, op: Modifiers, name: str, operands: Sequence[Operand]) -> None:
    """Lowers a 128-bit atomic.

    The core takes the lower halves of both operands, and then the upper.
    """
    if op.name != "atom" or name not in _SWAPS:
        raise op.unknown()
    _drop_hints(op)
    address = code.address(operands[1], op.opcode.space)
    given = operands[2], operands[3 if name == "cas" else 2]
    halves = zip(*map(code.items, given), strict=True)
    sources = [code.read(each, "b64") for pair in halves for each in pair]
    olds = [code.temporary(True), code.temporary(True)] if code.is_used(operands[0]) else []
    if len(sources) != 4:
        raise op.unknown()
    code.emit(
        f"atom.{name}.b128",
        olds,
        [address.base, *sources],
        immediate=address.displacement,
        space=address.space,
        size=16,
        mode=_SWAPS[name],
        **(_ordering(code, op) if olds else _without_acquire(op)),
    )
    if olds:
        code.write_all(operands[0], olds, "b64")


def _without_acquire(op: Modifiers) -> dict[str, Any]:
    releases = op.opcode.order in ("release", "acq_rel")
    return {"order": "release" if releases else "relaxed", "scope": op.opcode.scope or "gpu"}


def _fence(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    if operands or not op.opcode.scope:
        raise op.unknown()
    mode = CORE.kIsSequential if op.opcode.order == "sc" else 0
    restrictions = "mbarrier_init", "sync_restrict::"
    mode |= CORE.kIsRestricted if any(each.startswith(restrictions) for each in op.left) else 0
    op.ignore(*restrictions)
    code.emit("fence", mode=mode, **_ordering(code, op))


def _copy(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("async")
    if step := op.take("commit_group", "wait_group", "wait_all"):
        if step != "wait_group":
            code.emit("commit_copies")
        if step != "commit_group":
            code.emit("wait_for_copies", immediate=int(str(operands[0])) if operands else 0)
        return
    if "L2::cache_hint" in op.left and len(operands) > 3:
        operands = operands[:-1]  # the policy
    _drop_hints(op)
    op.finish()
    size = operands[2]
    if op.opcode.spaces != ("shared", "global") or size not in (4, 8, 16):
        raise op.unknown()
    given = operands[3] if len(operands) > 3 else size
    declared = code.declaration(given)
    if declared and declared.type == "pred":  # whether to ignore the source
        length = code.select(code.read(given, "pred"), code.uniform(0), code.read(size, "u32"))
    else:
        length = code.read(given, "u32")
    target, source = (
        code.generic(code.address(*each)) for each in zip(operands, op.opcode.spaces, strict=False)
    )
    code.emit("copy", (), [target, source, length], size=size, remedy="wait for the copy first")


def _no_effect(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.ignore("")


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("ld", "ldu"), _load),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("fence", "membar"), _fence),
    **dict.fromkeys(
        ("nanosleep", "prefetch", "prefetchu", "pmevent", "griddepcontrol", "applypriority"),
        _no_effect,
    ),
    "st": _store,
    "cp": _copy,
}
