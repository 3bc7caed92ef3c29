"""Shuffles, votes, matches and reductions across a warp."""

from collections.abc import Callable, Sequence

import numpy as np

from ptxscope.cpu.formats import Array
from ptxscope.cpu.opcodes import Opcode, ones_where
from ptxscope.cpu.state import Action, Operands, Reader, State, items
from ptxscope.cpu.threads import WARP
from ptxscope.ptx.model import Operand

_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def ballot(flags: Array) -> Array:
    """For each thread, the flags of its warp as 32 bits."""
    return np.repeat(np.packbits(flags, bitorder="little").view(np.uint32), WARP)


def as_lanes(masks: Array, count: int) -> Array:
    """32-bit masks as [thread, lane]."""
    octets = np.ascontiguousarray(np.broadcast_to(masks, count)).view(np.uint8)
    return np.unpackbits(octets, bitorder="little").view(bool).reshape(count, WARP)


def _full(state: State, values: Array) -> Array:
    return np.broadcast_to(values, state.threads.count)


def _peers(state: State, values: Array) -> Array:
    """[thread, lane]: the values in each thread's warp."""
    return np.repeat(_full(state, values).reshape(-1, WARP), WARP, axis=0)


def _members(state: State, mask: Reader) -> Array:
    return mask(state).data & ballot(state.lanes.mask)


def _spoilt(state: State, poison: Array | None, members: Array, like: Array) -> Array | None:
    if poison is None:
        return None
    return ones_where(ballot(_full(state, poison) != 0) & members != 0, like.dtype)


def _shuffle(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    mode = op.need("up", "down", "bfly", "idx")
    kind = op.type(["b32"])
    writers = [make.writer(each) for each in items(operands[0])]
    source, *controls, mask = (make.reader(each, kind) for each in operands[1:])

    def action(state: State) -> None:
        b, c = (
            state.defined(read(state), "a shuffle's lane").astype(np.int64) for read in controls
        )
        lane, b, segment = state.threads.within % WARP, b & 31, c >> 8 & 31
        first = lane & segment
        limit = first | c & 31 & ~segment
        named = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | b & ~segment}
        is_valid = named[mode] >= limit if mode == "up" else named[mode] <= limit
        other = np.where(is_valid, named[mode], lane)
        index = np.arange(lane.size) - lane + other
        data, poison = source(state)
        # A lane that takes no part has no value to give.
        absent = ones_where(
            (_members(state, mask) >> other & 1 == 0) & state.lanes.mask, data.dtype
        )
        writers[0](
            state,
            _full(state, data)[index],
            absent if poison is None else absent | _full(state, poison)[index],
        )
        for write in writers[1:]:
            write(state, is_valid, None)

    return action


def _vote(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    mode = op.need("all", "any", "uni", "ballot")
    write = make.writer(operands[0])
    source, mask = make.reader(operands[1], "pred"), make.reader(operands[2], "b32")

    def action(state: State) -> None:
        (data, poison), members = source(state), _members(state, mask)
        yes = ballot(_full(state, data)) & members
        results = {"all": yes == members, "any": yes != 0, "uni": (yes == 0) | (yes == members)}
        if mode == "ballot":
            write(state, yes, None if poison is None else ballot(_full(state, poison)) & members)
        else:
            write(state, results[mode], _spoilt(state, poison, members, results[mode]))

    return action


def _match(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    is_all = op.need("any", "all") == "all"
    writers = [make.writer(each) for each in items(operands[0])]
    source = make.reader(operands[1], op.type(["b32", "b64"]))
    mask = make.reader(operands[2], "b32")

    def action(state: State) -> None:
        (data, poison), members = source(state), _members(state, mask)
        equal = _peers(state, data) == _full(state, data)[:, None]
        alike = np.packbits(equal, bitorder="little").view(np.uint32) & members
        results = (alike * (alike == members) if is_all else alike, alike == members)
        for write, result in zip(writers, results, strict=False):
            write(state, result, _spoilt(state, poison, members, result))

    return action


def _reduce(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    name, write = op.need(*_REDUCTIONS), make.writer(operands[0])
    source = make.reader(operands[1], op.type(["u32", "s32", "b32"]))
    mask = make.reader(operands[2], "b32")

    def action(state: State) -> None:
        (data, poison), members = source(state), _members(state, mask)
        # An absent lane gives what changes nothing: zero, or a copy of the thread's own value.
        filler = data.dtype.type(0) if name in ("add", "xor") else _full(state, data)[:, None]
        terms = np.where(as_lanes(members, members.size), _peers(state, data), filler)
        result = _REDUCTIONS[name].reduce(terms, axis=1, dtype=data.dtype)
        write(state, result, _spoilt(state, poison, members, result))

    return action


# In each of these the last operand is the mask of the lanes that take part.
TABLE: dict[str, Callable[[Opcode, Sequence[Operand], Operands], Action]] = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
}
