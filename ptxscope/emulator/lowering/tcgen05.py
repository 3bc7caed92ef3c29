"""`tcgen05`: tensor memory, and the products and copies that one thread starts in it."""

import functools
from collections.abc import Sequence

from ptxscope.emulator.lowering import accesses, products, summations
from ptxscope.emulator.lowering.fragments import first_lanes
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands
from ptxscope.emulator.lowering.products import gather_warp
from ptxscope.emulator.lowering.program import Register
from ptxscope.emulator.lowering.warps import converge
from ptxscope.ptx.model import Compound, Operand
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

# Each with the registers that one repeat of it takes.
_MOVES = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}
# Each with an element that stands for it in the counts.
_KINDS = {
    "f16": "f16",
    "tf32": "tf32",
    "f8f6f4": "e4m3",
    "i8": "s8",
    "mxf8f6f4": "e4m3",
    "mxf4": "e2m1",
}
_BF16_INPUT = 1 << 7  # in an instruction descriptor
# By shape and multicast: a row's chunks, and which 32 rows each quarter of the lanes gets.
_COPIES = {
    ("128x256b", None): (2, (0, 1, 2, 3)),
    ("128x128b", None): (1, (0, 1, 2, 3)),
    ("64x128b", "warpx2::02_13"): (1, (0, 1, 0, 1)),
    ("64x128b", "warpx2::01_23"): (1, (0, 0, 1, 1)),
    ("32x128b", "warpx4"): (1, (0, 0, 0, 0)),
}
_REMEDY = "wait on the mbarrier of its tcgen05.commit"


def _blocks(op: Modifiers) -> int:
    return int(op.need("cta_group::1", "cta_group::2")[-1])


def _is_address(operand: Operand) -> bool:
    return isinstance(operand, Compound) and operand.kind == "address"


def _tensor_address(code: Operands, operand: Operand) -> Register:
    base, displacement, _ = code.address(operand, None)
    return code.with_constant("add", code.narrowed(base), displacement)


def _allocate(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    _blocks(op)
    gather_warp(code, op, orders_memory=True)
    code.emit("allocate_columns", [address := code.temporary()], [code.read(operands[1], "u32")])
    with first_lanes(code, 1):  # Triton reuses the place for a bulk copy, with no proxy fence
        accesses.store(code, code.address(operands[0], op.opcode.space), 32, [address], mode=1)
    converge(code, mode=CORE.kImpliesOrder)


def _release(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    _blocks(op)
    gather_warp(code, op, orders_memory=True)
    code.emit("release_columns", (), [code.read(each, "u32") for each in operands])


def _relinquish(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    _blocks(op)
    gather_warp(code, op)
    code.emit("relinquish_permit")


def _move(code: Operands, op: Modifiers, operands: Sequence[Operand], is_load: bool) -> None:
    shape = op.need(*_MOVES)
    repeats = int(op.need(*(f"x{2**n}" for n in range(8)))[1:])
    is_packed = bool(op.take("pack::16b" if is_load else "unpack::16b"))
    values, address, *rest = operands if is_load else (operands[-1], *operands[:-1])
    (split,) = rest if shape == "16x32bx2" else (0, *rest)
    registers = code.items(values)
    if len(registers) != _MOVES[shape] * repeats or not isinstance(split, int):
        raise op.unknown()
    gather_warp(code, op, orders_memory=True)
    fields = {
        "mode": core_interface.names("MoveShape").index(f"s{shape}"),
        "immediate": split,
        "size": is_packed,
    }
    sources = [_tensor_address(code, address)]
    if is_load:
        code.emit(
            "load_columns", results := [code.temporary() for _ in registers], sources, **fields
        )
        code.write_all(values, results, "b32")
    else:
        sources += (code.read(each, "b32") for each in registers)
        code.emit("store_columns", (), sources, **fields)


def _wait(code: Operands, op: Modifiers, mode: int) -> None:
    gather_warp(code, op)
    code.emit("wait_for_moves", mode=mode)


def _multiply(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    blocks = _blocks(op)
    named = op.need(*(f"kind::{each}" for each in (*_KINDS, "mxf4nvf4"))).removeprefix("kind::")
    kind = named.removesuffix("nvf4")
    op.ignore("collector::a")  # a hint that A may be kept for the next product
    if "sp" in op.left or "ws" in op.left:  # their operands differ
        op.finish()
    d, a, b, form, *rest = operands
    zero = code.uniform(0)
    stretches, scales, masks = 0, [zero, zero], [zero] * 4 * blocks
    if kind.startswith("mx"):
        stretches = products.scale_stretches(op, named, 64 if kind == "mxf4" else 32)
        scales = [_tensor_address(code, rest.pop(0)) for _ in "ab"]
    elif len(code.items(rest[0])) == len(masks):
        masks = [code.read(each, "b32") for each in code.items(rest.pop(0))]
    adds, halvings = rest if rest[1:] else (*rest, 0)
    if not isinstance(halvings, int):
        raise op.unknown()
    sources = [
        products.noise_seed(code),
        _tensor_address(code, d),
        _tensor_address(code, a) if _is_address(a) else code.read(a, "b64"),
        code.read(b, "b64"),
        code.read(form, "b32"),
        code.read(adds, "pred"),
    ]
    table = [core_interface.names("MmaKind").index(kind), _is_address(a), stretches, halvings]
    table += summations.summation(code, op, _KINDS[kind], is_scaled_fp4=kind == "mxf4").encoded()
    code.emit(
        "tensor_mma", (), [*sources, *scales, *masks], mode=blocks, table=table, remedy=_REMEDY
    )
    literal = code.literal(form)
    is_bf16 = kind == "f16" and isinstance(literal, int) and literal & _BF16_INPUT
    # Its shape is in a register, so the core counts them.
    code.flops = (products.flops_type("bf16" if is_bf16 else _KINDS[kind]), 0)


def _copy(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    shape = op.need(*(shape for shape, _ in _COPIES))
    chunks, quarters = _COPIES[shape, op.take(*(each for _, each in _COPIES if each))]
    if op.types:  # it would widen 4- or 6-bit elements
        raise op.unknown()
    sources = [_tensor_address(code, operands[0]), code.read(operands[1], "b64")]
    code.emit(
        "tensor_copy", (), sources, mode=_blocks(op), size=chunks, table=quarters, remedy=_REMEDY
    )


def _commit(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    _blocks(op)
    op.need("mbarrier::arrive::one")
    address = code.generic(code.address(operands[0], op.opcode.space))
    blocks = code.read(operands[1] if op.take("multicast::cluster") else 0, "b16")
    code.emit("tensor_commit", (), [address, blocks])


def _fence(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Emits nothing.

    Triton leaves these fences out, so barriers order tensor memory without them.
    """


TABLE = products.by_second_word(
    "tcgen05",
    {
        "alloc": _allocate,
        "dealloc": _release,
        "relinquish_alloc_permit": _relinquish,
        "ld": functools.partial(_move, is_load=True),
        "st": functools.partial(_move, is_load=False),
        "wait::ld": lambda code, op, _: _wait(
            code, op, core_interface.names("TensorUse").index("load")
        ),
        "wait::st": lambda code, op, _: _wait(
            code, op, core_interface.names("TensorUse").index("store")
        ),
        "mma": _multiply,
        "cp": _copy,
        "commit": _commit,
        "fence::before_thread_sync": _fence,
        "fence::after_thread_sync": _fence,
    },
)
