"""Loads and stores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ptxscope.cpu.formats import TYPES, UNSIGNED, Array, bits, dtype_of
from ptxscope.cpu.memory import Part, cells_of
from ptxscope.cpu.opcodes import Opcode
from ptxscope.cpu.state import Action, Operands, State, items
from ptxscope.cpu.stops import Fault
from ptxscope.ptx.model import Operand

SCOPES = ("cta", "cluster", "gpu", "sys")
_SPACES = {"shared::cta": "shared", "param::entry": "param", "param::func": "param"}
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release")
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}


def space_of(op: Opcode) -> str | None:
    word = op.take("global", "shared", "local", "const", "param", *_SPACES)
    return word and _SPACES.get(word, word)


def lanes_of(op: Opcode) -> int:
    return _VECTORS.get(op.take(*_VECTORS) or "", 1)


def drop_hints(op: Opcode) -> None:
    op.ignore("L1::", "L2::")
    op.take("ca", "cg", "cs", "lu", "cv", "wb", "wt")


@dataclass(frozen=True)
class Access:
    """`count` elements of `size` bytes each, next to one another and aligned as a whole."""

    space: str | None
    size: int
    count: int = 1
    strong: tuple[str, ...] = ()  # the spaces in which it synchronises, and so cannot race
    is_cached: bool = False  # it goes through the read-only cache

    def load(self, state: State, addresses: Array, threads: Array) -> tuple[Array, Array | None]:
        """The bits and their poison, as [element, thread]."""
        data = np.zeros((self.count, threads.size), UNSIGNED[self.size])
        poison = None
        for part in self._parts(state, addresses, threads, "reads"):
            if state.memory.replicated and part.region.label in state.memory.replicated:
                poison = np.zeros_like(data) if poison is None else poison
                poison[:, part.at] = ~data.dtype.type(0)
                part = _first_loads(state, part, threads.size)
                poison[:, part.at] = 0
            region, index = part.region, self._index(part)
            if tracked := state.memory.track(part, self.size * self.count, ("read",), state.site):
                assert region.shadow is not None
                if region.space in self.strong:
                    region.shadow.strong(*tracked, None)
                else:
                    region.shadow.read(*tracked)
            if self.is_cached and region.was_stored:
                _check_never_written(part)
            if region.space in self.strong:
                state.memory.order.receive(part.threads)
                state.polled = True
            data[:, part.at] = cells_of(region.data, self.size).take(index)
            if (
                region.poison is not None
                and (own := cells_of(region.poison, self.size).take(index)).any()
            ):
                poison = np.zeros_like(data) if poison is None else poison
                poison[:, part.at] = own
        return data, poison

    def store(
        self, state: State, addresses: Array, threads: Array, data: Array, poison: Array | None
    ) -> None:
        for part in self._parts(state, addresses, threads, "writes"):
            region, index = part.region, self._index(part)
            if region.space in ("const", "param"):
                raise Fault(
                    f"{{thread}} writes {region.label}, which is read-only", part.threads[0]
                )
            new = data[:, part.at]
            spoilt = None if poison is None else poison[:, part.at]
            memory = cells_of(region.data, self.size)
            changed = memory[index] ^ new
            memory[index] = new
            clashes = memory[index] ^ new
            if self.size == 4 and clashes.any():
                clashes[_is_rounding(new, memory[index])] = 0
            if spoilt is not None and spoilt.any():
                clashes &= ~spoilt
                note_poison(state, part, index[spoilt != 0] * self.size, np.nonzero(spoilt)[1])
            if region.poison is not None:
                masks = cells_of(region.poison, self.size)
                changed |= masks[index] ^ (0 if spoilt is None else spoilt)
                masks[index] = 0 if spoilt is None else spoilt
            region.was_stored = True
            if tracked := state.memory.track(
                part, self.size * self.count, ("written",), state.site
            ):
                assert region.shadow is not None
                changes, lost = (_by_cell(each, region.cell) for each in (changed, clashes))
                if region.space in self.strong:
                    region.shadow.strong(*tracked, changes)
                else:
                    region.shadow.write(*tracked, changes, lost)

    def _parts(self, state: State, addresses: Array, threads: Array, verb: str) -> list[Part]:
        if not threads.size:
            return []
        total = self.size * self.count
        parts = list(state.memory.locate(addresses, threads, total, self.space, verb))
        state.tally.requested += total * sum(
            p.threads.size for p in parts if p.region.space == "global"
        )
        for part in parts if self.size < 4 and self.count > 1 else ():
            state.memory.track(part, self.size, (), state.site)  # a cell never spans two elements
        return parts

    def _index(self, part: Part) -> Array:
        first = part.offsets >> self.size.bit_length() - 1
        return first[None] if self.count == 1 else first + np.arange(self.count)[:, None]


def note_poison(state: State, part: Part, offsets: Array, positions: Array) -> None:
    """It is a fault only if it is still in a buffer when the kernel ends."""
    region = part.region
    if region.poison is None:
        region.poison = np.zeros_like(region.data)
    if region.space == "global":
        region.spoiled.append(
            (offsets, part.threads[positions] + state.memory.order.first, state.site)
        )


def _first_loads(state: State, part: Part, count: int) -> Part:
    """Of the threads in a block that load one address, the first."""
    keys = state.threads.block[part.threads] * part.region.stride + part.offsets
    kept = np.unique(keys, return_index=True)[1]
    return Part(
        part.region, np.arange(count)[part.at][kept], part.threads[kept], part.offsets[kept]
    )


def _check_never_written(part: Part) -> None:
    """The read-only cache does not see the kernel's own stores, so it may give the old value."""
    region = part.region
    if (sites := region.touched["written"][part.offsets // region.cell]).any():
        what = f"an element of {region.label} that the kernel has written"
        message = f"stale read: {{thread}} loads {what} through the read-only cache"
        raise Fault(message, part.threads[np.argmax(sites)])


def _is_rounding(stored: Array, kept: Array) -> Array:
    """After a butterfly sum, Triton lets all lanes store totals that differ in their last bits."""
    own, other = stored.view(np.float32), kept.view(np.float32)
    scale = np.abs(other[np.isfinite(other)]).max(initial=0)
    return np.asarray((np.abs(own - other) <= 1e-4 * scale) & (1e-20 < scale < 1e20))


def _by_cell(differences: Array, cell: int) -> Array:
    """From [element, thread] to one flag for each cell, thread by thread."""
    return np.asarray(cells_of(np.ascontiguousarray(differences.T).ravel(), cell) != 0)


def _access(op: Opcode, order: str | None, is_flag: bool) -> tuple[Access, str]:
    """Volatile shared memory is checked like any other, but for a flag that a loop waits on."""
    kind, is_cached = op.type(TYPES), bool(op.take("nc"))
    drop_hints(op)
    strong: tuple[str, ...] = ("global",) if order == "volatile" else ()
    if is_flag or order in ("relaxed", "acquire", "release"):
        strong = ("global", "shared")
    return Access(space_of(op), dtype_of(kind).itemsize, lanes_of(op), strong, is_cached), kind


def load(op: Opcode, operands: Sequence[Operand], make: Operands, is_flag: bool) -> Action:
    op.take(*SCOPES)
    access, kind = _access(op, op.take(*_ORDERS), is_flag)
    writers = [make.writer(each) for each in items(operands[0])]
    address = make.reader(operands[1], "u64")

    def action(state: State) -> None:
        lanes = state.lanes
        addresses = state.defined(address(state), "an address")
        # One value serves all threads, which keeps what is computed from it cheap too.
        is_uniform = addresses.size == 1 and state.frame.caller is None and access.space == "param"
        is_uniform = is_uniform and state.memory.space_at(int(addresses[0])) == "param"
        threads = lanes.index[:1] if is_uniform else lanes.index
        data, poison = access.load(
            state, addresses if is_uniform else lanes.pick(addresses), threads
        )
        place = (lambda values: values) if is_uniform else lanes.place
        for n, write in enumerate(writers):
            write(
                state,
                place(data[n]).view(dtype_of(kind)),
                None if poison is None else place(poison[n]),
            )

    return action


def store(op: Opcode, operands: Sequence[Operand], make: Operands, is_flag: bool) -> Action:
    order, scope = op.take(*_ORDERS), op.take(*SCOPES)
    access, kind = _access(op, order, is_flag)
    if order == "volatile":  # no fence by the ISA, but blocks have long relied on it as one
        scope = "cta"
    address = make.reader(operands[0], "u64")
    readers = [make.reader(each, kind) for each in items(operands[1])]

    def action(state: State) -> None:
        lanes, values = state.lanes, [read(state) for read in readers]
        data = np.stack([lanes.pick(bits(value.data)) for value in values])
        poison = None
        if any(value.poison is not None for value in values):
            clean = np.zeros(1, data.dtype)
            poison = np.stack([lanes.pick(clean if v.poison is None else v.poison) for v in values])
        addresses = lanes.pick(state.defined(address(state), "an address"))
        access.store(state, addresses, lanes.index, data, poison)
        if order in ("release", "volatile"):
            state.memory.order.fence(lanes.index, scope)
        if order not in (None, "weak"):
            state.memory.order.publish(lanes.index)

    return action
