"""Barriers in shared memory that count arrivals and bytes."""

from collections.abc import Sequence

from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.model import Operand
from ptxscope.support.core_interface import CORE


def _address(code: Operands, op: Modifiers, operand: Operand) -> Register:
    op.type(["b64"])
    return code.generic(code.address(operand, op.opcode.space))


def _init(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("init")
    sources = [_address(code, op, operands[0]), code.read(operands[1], "u32")]
    code.emit("mbarrier_init", (), sources)


def _invalidate(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("inval")
    code.emit("mbarrier_inval", (), [_address(code, op, operands[0])])


def _arrive(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    mode = CORE.kDrops if op.need("arrive", "arrive_drop") == "arrive_drop" else 0
    mode |= CORE.kMustNotComplete if op.take("noComplete") else 0
    none, one = code.uniform(0), code.uniform(1)
    given = code.read(operands[2], "u32") if operands[2:] else one
    counts = (one, given, none) if op.take("expect_tx") else (given, none, none)
    sources, state = [_address(code, op, operands[1]), *counts], code.temporary(True)
    how = {"order": op.order("release", "relaxed"), "scope": op.opcode.scope, "space": "shared"}
    code.emit("mbarrier_update", [state], sources, mode=mode, **how)
    code.write(operands[0], state, "b64")


def _count_bytes(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    none, given = code.uniform(0), code.read(operands[1], "u32")
    counts = (given, none) if op.need("expect_tx", "complete_tx") == "expect_tx" else (none, given)
    code.emit("mbarrier_update", (), [_address(code, op, operands[0]), none, *counts])


def _test(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Lowers a test of an mbarrier.

    A time limit changes nothing, since the test may give up sooner anyway.
    """
    op.need("test_wait", "try_wait")
    if op.take("parity"):
        phase = code.read(operands[2], "u32")
    else:
        phase = code.pure("high.b64", code.read(operands[2], "b64"))
    sources, is_complete = [_address(code, op, operands[1]), phase], code.temporary()
    how = {"order": op.order("acquire", "relaxed"), "scope": op.opcode.scope, "space": "shared"}
    code.emit("mbarrier_test", [is_complete], sources, **how)
    code.write(operands[0], is_complete, "pred")


def _pending_count(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("pending_count")
    code.write(operands[0], code.narrowed(code.read(operands[1], op.type(["b64"]))), "u32")


def _track_copies(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.ignore("async", "mbarrier", "arrive")
    arrivals = 1 if op.take("noinc") else 0
    code.emit("track_copies", (), [_address(code, op, operands[0])], immediate=arrivals)


TABLE: dict[str, Rule] = {
    "mbarrier.init": _init,
    "mbarrier.inval": _invalidate,
    **dict.fromkeys(("mbarrier.arrive", "mbarrier.arrive_drop"), _arrive),
    **dict.fromkeys(("mbarrier.expect_tx", "mbarrier.complete_tx"), _count_bytes),
    **dict.fromkeys(("mbarrier.test_wait", "mbarrier.try_wait"), _test),
    "mbarrier.pending_count": _pending_count,
    "cp.async.mbarrier.arrive": _track_copies,
}
