"""Barriers; and shuffles, votes, matches and reductions across a warp."""

from collections.abc import Sequence

from ptxscope.emulator.lowering.emitter import TRUE
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.model import Operand
from ptxscope.support import core_interface
from ptxscope.support.core_interface import CORE

_BARRIERS = core_interface.names("BarrierMode")
_SHUFFLES = core_interface.names("Shuffle")
_REDUCTIONS = core_interface.names("Reduction")


def converge(code: Operands, members: Operand = -1, mode: int = 0) -> Register:
    """Waits for the lanes that are named, and gives their mask."""
    mask = code.read(members, "b32")
    code.emit("converge", (), [mask], mode=mode, immediate=mask == code.uniform(TRUE))
    return mask


def meet_warpgroup(code: Operands) -> None:
    """Waits for all four warps. It orders no memory."""
    converge(code)
    code.emit("require_whole")
    code.emit("meet_warpgroup")


def _across(
    code: Operands, name: str, value: Register, members: Register, mode: int = 0
) -> Register:
    code.emit(name, [result := code.temporary()], [value, members], mode=mode)
    return result


def _barrier(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    is_aligned = bool(op.take("aligned")) or op.name == "bar"
    mode = op.need("sync", "arrive", "red")
    if op.take("warp"):
        converge(code, operands[0], CORE.kSyncsWarp)
        return
    results, vote = [], code.uniform(0)
    if mode == "red":
        mode = op.need("popc", "and", "or")
        results, vote = [code.temporary()], code.read(operands[-1], "pred")
        code.write(operands[0], results[0], op.type(["u32", "pred"]))
        operands = operands[1:-1]
    name = code.read(operands[0], "u32")
    count = code.read(operands[1] if operands[1:] else 0, "u32")
    code.emit(
        "barrier", results, [name, count, vote], mode=_BARRIERS.index(mode), immediate=is_aligned
    )


def _shuffle(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("sync")
    members = converge(code, operands[4])
    sources = [code.read(each, op.type(["b32"])) for each in operands[1:4]]
    results = [code.temporary(), code.temporary()]
    code.emit("shuffle", results, [*sources, members], mode=_SHUFFLES.index(op.need(*_SHUFFLES)))
    for target, result in zip(code.items(operands[0]), results, strict=False):
        code.write(target, result, "b32")


def _vote(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("sync")
    mode, members = op.need("all", "any", "uni", "ballot"), converge(code, operands[2])
    holds = code.read(operands[1], "pred")

    def none_of(predicate: Register) -> Register:
        return code.with_constant("eq", _across(code, "ballot", predicate, members), 0)

    results = {
        "ballot": lambda: _across(code, "ballot", holds, members),
        "any": lambda: code.invert(none_of(holds)),
        "all": lambda: none_of(code.invert(holds)),
        "uni": lambda: code.bitwise("or", none_of(holds), none_of(code.invert(holds))),
    }
    code.write(operands[0], results[mode](), "b32")


def _match(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("sync")
    members = converge(code, operands[2])
    alike = _across(code, "match", code.read(operands[1], op.type(["b32", "b64"])), members)
    results = [alike]
    if op.need("any", "all") == "all":
        are_all = code.bitwise("eq", alike, _across(code, "ballot", code.uniform(TRUE), members))
        results = [code.bitwise("and", alike, are_all), are_all]
    for target, result in zip(code.items(operands[0]), results, strict=False):
        code.write(target, result, "b32")


def _reduce(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("sync")
    name, kind = op.need("add", "and", "or", "xor", "min", "max"), op.type(["u32", "s32", "b32"])
    members = converge(code, operands[2])
    mode = _REDUCTIONS.index(name if name in _REDUCTIONS else f"{name}_{kind}")
    code.write(
        operands[0], _across(code, "reduce", code.read(operands[1], kind), members, mode), kind
    )


def _active_mask(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    everyone = code.uniform(TRUE)
    code.write(operands[0], _across(code, "ballot", everyone, everyone), op.type(["b32"]))


def _elect(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Elects the lowest lane, as hardware does.

    What that does stands for its warp, so this orders memory.
    """
    op.need("sync")
    members = converge(code, operands[1], CORE.kImpliesOrder)
    present = _across(code, "ballot", code.uniform(TRUE), members)
    below = code.bitwise("and", code.invert(present), code.with_constant("add", present, -1))
    leader = code.pure("popc.b32", below)
    number, is_leader = code.items(operands[0])
    code.write(number, leader, "u32")
    code.write(is_leader, code.bitwise("eq", leader, code.read("%laneid", "u32")), "pred")


def _set_register_limit(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.ignore("sync", "aligned")
    rises = op.need("inc", "dec") == "inc"
    code.emit("limit_registers", immediate=int(str(operands[0])), mode=rises)


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("bar", "barrier"), _barrier),
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "activemask": _active_mask,
    "elect": _elect,
    "setmaxnreg": _set_register_limit,
}
