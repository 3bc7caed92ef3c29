"""`cp.async`: copies to shared memory that arrive when they are waited for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ptxscope.cpu.accesses import Access, drop_hints, space_of
from ptxscope.cpu.formats import Array
from ptxscope.cpu.opcodes import Opcode
from ptxscope.cpu.state import Action, Operands, State
from ptxscope.ptx.model import Operand


@dataclass
class _Copy:
    groups: Array
    addresses: Array
    threads: Array
    data: Array
    poison: Array


def decode(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    """The destination is poison until its group is waited for."""
    op.need("async")
    if step := op.take("commit_group", "wait_group", "wait_all"):
        return _finish_copies(step, operands)
    has_policy = "L2::cache_hint" in op.left
    drop_hints(op)
    size = operands[2]
    if {space_of(op), space_of(op)} != {"shared", "global"} or not isinstance(size, int):
        raise op.unknown()
    target, source = (make.reader(each, "u64") for each in operands[:2])
    given = operands[3] if len(operands) - has_policy > 3 else size
    is_switch = make.is_register(given) and make.storage(str(given)).kind == "b"
    wanted = make.reader(given, "pred" if is_switch else "u32")

    def action(state: State) -> None:
        lanes = state.lanes
        to, of, count = (
            lanes.pick(state.defined(r(state), "an address")) for r in (target, source, wanted)
        )
        count = size * ~count if is_switch else count
        data, poison = np.zeros((2, lanes.count, size), np.uint8)  # the rest is filled with zeros
        for length in np.unique(count[count > 0]).tolist():
            at = np.flatnonzero(count == length)
            unit = size if length >= size else 1
            for start in range(0, min(length, size), unit):
                access = Access("global", min(unit, 4), max(unit // 4, 1))
                for into, got in zip(
                    (data, poison), access.load(state, of[at] + start, lanes.index[at]), strict=True
                ):
                    if got is not None:
                        into[at, start : start + unit] = np.ascontiguousarray(got.T).view(np.uint8)
        words, masks = data.view(np.uint32).T, poison.view(np.uint32).T
        Access("shared", 4, size // 4).store(state, to, lanes.index, words, ~np.zeros_like(words))
        state.copies.append(_Copy(lanes.pick(state.committed), to, lanes.index, words, masks))

    return action


def _finish_copies(step: str, operands: Sequence[Operand]) -> Action:
    allowed = operands[0] if operands and isinstance(operands[0], int) else 0

    def action(state: State) -> None:
        if step != "wait_group":
            state.committed = state.committed + state.lanes.mask
        if step == "commit_group":
            return
        committed = np.broadcast_to(state.committed, state.threads.count)
        flying = []
        for each in state.copies:
            due = state.lanes.mask[each.threads] & (each.groups < committed[each.threads] - allowed)
            arrival = each.addresses[due], each.threads[due], each.data[:, due], each.poison[:, due]
            Access("shared", 4, len(each.data)).store(state, *arrival)
            if not due.all():
                flying.append(_Copy(*(values[..., ~due] for values in vars(each).values())))
        state.copies = flying

    return action
