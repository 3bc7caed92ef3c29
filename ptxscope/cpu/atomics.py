"""`atom` and `red`. Threads that meet at one address take their turns in thread order."""

from collections.abc import Callable, Sequence

import numpy as np

from ptxscope.cpu.accesses import SCOPES, drop_hints, lanes_of, note_poison, space_of
from ptxscope.cpu.formats import FLOATS, TYPES, Array, bits, dtype_of
from ptxscope.cpu.memory import Part, cells_of
from ptxscope.cpu.opcodes import Opcode, ones_where
from ptxscope.cpu.state import Action, Operands, State, items
from ptxscope.ptx.model import Operand

_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def decode(op: Opcode, operands: Sequence[Operand], make: Operands) -> Action:
    name = op.need(*_OPERATIONS)
    packed = op.type(TYPES)
    space = space_of(op)
    order = op.take("relaxed", "acquire", "release", "acq_rel")
    scope = op.take(*SCOPES)
    op.take("noftz")
    drop_hints(op)
    count, kind = lanes_of(op), packed.removesuffix("x2")
    targets = items(operands[0]) if op.name == "atom" else ()
    place, *given = operands[op.name == "atom" :]
    address = make.reader(place, "u64")
    writers = [make.writer(each) for each in targets]
    readers = [
        [make.reader(item, packed) for item in items(each)] for each in given[: 1 + (name == "cas")]
    ]
    size = dtype_of(packed).itemsize * count

    def action(state: State) -> None:
        lanes, ordering = state.lanes, state.memory.order
        values = [[read(state) for read in row] for row in readers]
        # [operand, thread, element], with packed pairs taken apart
        inputs = np.stack([np.stack([lanes.pick(v.data) for v in row], 1) for row in values]).view(
            dtype_of(kind)
        )
        spoilt = np.zeros(lanes.count, bool)
        for value in (v for row in values for v in row if v.poison is not None):
            spoilt |= lanes.pick(np.asarray(value.poison)) != 0
        olds = np.empty_like(inputs[0])
        addresses = lanes.pick(state.defined(address(state), "an address"))
        for part in state.memory.locate(addresses, lanes.index, size, space, "updates"):
            olds[part.at], spoilt[part.at] = _update(
                state, part, name, scope, inputs[:, part.at], spoilt[part.at]
            )
        if order in ("release", "acq_rel"):
            ordering.fence(lanes.index, scope)
        ordering.publish(lanes.index)
        if writers:
            ordering.receive(lanes.index)
            state.polled = True
        for write, old in zip(writers, olds.view(dtype_of(packed)).T, strict=False):
            write(state, lanes.place(old), lanes.place(ones_where(spoilt, old.dtype)))
        if name == "add" and kind in FLOATS:
            state.tally.flops[kind] += olds.size

    return action


def _update(
    state: State, part: Part, name: str, scope: str | None, inputs: Array, spoilt: Array
) -> tuple[Array, Array]:
    """Applies the operation in one region. Gives what each thread saw, and whether it is poison."""
    region, unit, width = part.region, inputs.itemsize, inputs.shape[2]
    index = (part.offsets // unit)[:, None] + np.arange(width)
    memory = region.data.view(inputs.dtype)
    before = bits(memory[index])
    olds, passes = _in_turn(memory, index.ravel(), name, inputs.reshape(len(inputs), -1))
    state.extra_steps += passes
    was_spoilt = spoilt & False
    if region.poison is not None:
        was_spoilt = (cells_of(region.poison, unit)[index] != 0).any(axis=1)
    if (now_spoilt := spoilt | (was_spoilt & (name != "exch"))).any():
        note_poison(state, part, index[now_spoilt, 0] * unit, np.flatnonzero(now_spoilt))
    if region.poison is not None:
        masks = cells_of(region.poison, unit)
        masks[index], masks[index[now_spoilt]] = 0, ~masks.dtype.type(0)
    region.was_stored = True
    state.tally.requested += 2 * unit * index.size * (region.space == "global")
    if tracked := state.memory.track(part, unit * width, ("read", "written"), state.site):
        assert region.shadow is not None
        if scope == "cta" and region.space == "global":
            region.shadow.atomic_in_block(*tracked)
        changes = (before != bits(memory[index])).any(axis=1)
        region.shadow.strong(*tracked, np.repeat(changes, tracked[0].size // changes.size))
    return olds.reshape(index.shape), was_spoilt


def _in_turn(memory: Array, index: Array, name: str, inputs: Array) -> tuple[Array, int]:
    """The value that each access found, and how many passes that took."""
    operation = _OPERATIONS[name]
    olds = np.empty(index.size, memory.dtype)
    waiting = np.argsort(index, kind="stable")
    cells, starts, counts = np.unique(index[waiting], return_index=True, return_counts=True)
    if isinstance(operation, np.ufunc) and cells.size < counts.max():
        for cell, start, count in zip(cells, starts, counts, strict=True):
            turn = waiting[start : start + count]
            chain = np.concatenate([memory[cell : cell + 1], inputs[0][turn]])
            running = operation.accumulate(chain, dtype=memory.dtype)
            olds[turn], memory[cell] = running[:-1], running[-1]
        return olds, cells.size // 4
    passes = 0
    while waiting.size:
        # In each cell's queue, all see one value up to the first access that changes it.
        cells = index[waiting]
        olds[waiting] = seen = memory[cells]
        results = operation(seen, *inputs[:, waiting]).astype(memory.dtype)
        changes = bits(results) != bits(seen)
        earlier = np.cumsum(changes) - changes
        is_done = earlier == earlier[np.searchsorted(cells, cells)]
        memory[cells[is_done & changes]] = results[is_done & changes]
        waiting, passes = waiting[~is_done], passes + 1
    return olds, passes
