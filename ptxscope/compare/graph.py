"""A routine as a graph of values, in which register names and free order no longer appear.

Two routines with equal graphs compute the same thing. Each node records what its result depends
on: its inputs, the block it must run in, and its `epoch` among the accesses that it may not pass.
Baselines store a digest of the graph, so the names of its ops and the shape of an epoch are fixed.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ptxscope.compare.steps import Leaf, Routine, Step, StepKind
from ptxscope.ptx.flow import Flow

FLOATING = -1  # the block of a value that is the same wherever it is computed
_WITHIN_EPOCH, _ENDS_EPOCH = 0, 1  # an ordered effect sorts after the accesses that precede it


@dataclass(eq=False, slots=True)
class Node:
    op: str
    kind: StepKind
    inputs: list["Node"]
    block: int = FLOATING
    epoch: tuple[Any, ...] = ()  # accesses that share one may run in any order
    form: str = ""
    step: Step | None = None
    leaf: Leaf | None = None
    position: int = 0
    digest: int = 0  # of the value's whole history; orders and pairs nodes, and proves nothing

    @property
    def order(self) -> tuple[Any, ...]:
        """The node's sort key within its block. Stores of one epoch sort by offset."""
        if self.step and self.kind is StepKind.STORE and len(self.step.spaces) == 1:
            return (*self.epoch, self.step.span.start if self.step.span else 0)
        return self.epoch

    @property
    def commutes(self) -> bool:
        return self.step is not None and self.step.commutes and self.kind is not StepKind.MOVE


@dataclass
class Graph:
    layout: tuple[str, ...]
    blocks: int
    roots: list[Node]  # whatever has an effect, in canonical order
    nodes: list[Node]  # all that the roots need, in canonical order


@dataclass
class _Epochs:
    """Counts, within a block, the effects that an access may not be moved across."""

    ordered: int = 0  # atomics, barriers, calls and the like, which nothing may pass
    stores: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    # The latest stores to a space that are known not to overlap: their base and their bytes.
    runs: dict[str, tuple[Node, set[int]]] = field(default_factory=dict)

    def take(self, step: Step, inputs: list[Node]) -> tuple[Any, ...]:
        """The ordered effects so far, whether this is the next, and the stores that it follows."""
        if step.kind is StepKind.PURE:
            return ()
        if step.kind is StepKind.PINNED:
            return (self.ordered,)
        if step.kind is StepKind.ORDERED or (step.kind is StepKind.STORE and len(step.spaces) > 1):
            self.ordered += 1
            self.stores.clear()
            self.runs.clear()
            return (self.ordered - 1, _ENDS_EPOCH)
        if len(step.spaces) > 1:
            self.runs.clear()
            return (self.ordered, _WITHIN_EPOCH, *(self.stores[space] for space in step.spaces))
        space, span = step.spaces[0], step.span
        base, written = self.runs.get(space, (None, set()))
        apart = span is not None and base is inputs[0] and written.isdisjoint(span)
        if step.kind is StepKind.LOAD:
            if not apart:  # it follows this run, so a later store may not join the run
                self.runs.pop(space, None)
            return (self.ordered, _WITHIN_EPOCH, space, self.stores[space] - apart)
        if not apart:
            self.stores[space] += 1
            written = set()
            self.runs.pop(space, None)
        if span is not None:
            written.update(span)
            self.runs[space] = (inputs[0], written)
        return (self.ordered, _WITHIN_EPOCH, space, self.stores[space])


def build_graph(routine: Routine) -> Graph:
    flow = Flow[Step](routine.body, _jumps, lambda step: step.falls_through)
    builder = _Builder(flow.block_of, _variables(flow), routine.keeps_unused)
    for index, block in enumerate(flow.blocks):
        builder.add_block(index, block)
    builder.fill_phis()
    _add_digests(builder.nodes, list(builder.phis.values()))
    roots = sorted(builder.roots, key=lambda node: (node.block, node.order))
    nodes = list(roots)
    if routine.keeps_unused:
        read = {each for node in builder.nodes for each in node.inputs}.union(roots)
        nodes += _by_history(node for node in builder.nodes if node not in read)
    needed = _with_inputs(nodes)
    waiting = (node for node in builder.nodes if node.step and node.step.waits)
    if unused := _by_history(n for n in waiting if n.kind is StepKind.PINNED and n not in needed):
        needed = _with_inputs([*needed, *unused])
    return Graph(routine.layout, len(flow.blocks), roots, list(needed))


def _by_history(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (node.block, node.digest))


def _with_inputs(first: list[Node]) -> dict[Node, None]:
    """Breadth first, which is the canonical order."""
    queue, seen = list(first), dict.fromkeys(first)
    for node in queue:
        for each in canonical_inputs(node):
            if each not in seen:
                seen[each] = None
                queue.append(each)
    return seen


def canonical_inputs(node: Node) -> list[Node]:
    inputs = node.inputs
    if node.commutes and inputs[1].digest < inputs[0].digest:
        return [inputs[1], inputs[0], *inputs[2:]]
    return inputs


def _jumps(step: Step) -> list[str]:
    if step.kind is not StepKind.ORDERED:
        return []
    return [str(r.value) for r in step.reads if isinstance(r, Leaf) and r.kind == "label"]


GraphVariable = tuple[
    str, tuple[int, ...]
]  # a register, and the blocks whose last write it may hold


def _variables(flow: Flow[Step]) -> dict[Any, GraphVariable]:
    """For each (register, block) read before it is written there, the writes that it may see."""
    writers: dict[str, set[int]] = defaultdict(set)
    exposed: dict[str, list[int]] = defaultdict(list)
    for index, block in enumerate(flow.blocks):
        seen: set[str | Leaf] = set()
        for step in block:
            for read in step.reads + step.writes if step.guarded else step.reads:
                if isinstance(read, str) and read not in seen:
                    seen.add(read)
                    exposed[read].append(index)
            for register in step.writes:
                seen.add(register)
                writers[register].add(index)
    found: dict[Any, GraphVariable] = {}
    for register, readers in exposed.items():
        for entries, sources in _webs(readers, writers[register], flow.predecessors):
            variable = (register, tuple(sorted(sources)))
            found.update(dict.fromkeys(((register, entry) for entry in entries), variable))
    return found


def _webs(
    readers: list[int], writers: set[int], predecessors: list[list[int]]
) -> list[tuple[list[int], set[int]]]:
    """Splits one register's uses into groups that share no write, as when it is reused."""
    if len(writers) <= 1:
        return [(readers, writers)]
    owner: dict[int, int] = {}  # the entry of block n, or as ~n its exit -> the web that holds it
    parent = list(range(len(readers)))

    def find(web: int) -> int:
        while parent[web] != web:
            parent[web] = web = parent[parent[web]]
        return web

    for web, reader in enumerate(readers):
        stack = [reader]
        while stack:
            point = stack.pop()
            if point in owner:
                parent[find(owner[point])] = find(web)
                continue
            owner[point] = web
            if point >= 0:
                stack += (~p if p in writers else p for p in predecessors[point])
    webs: dict[int, tuple[list[int], set[int]]] = defaultdict(lambda: ([], set()))
    for web, reader in enumerate(readers):
        webs[find(web)][0].append(reader)
    for point, web in owner.items():
        if point < 0:
            webs[find(web)][1].add(~point)
    return list(webs.values())


class _Builder:
    def __init__(
        self, block_of: dict[str, int], variables: dict[Any, GraphVariable], keeps_unused: bool
    ) -> None:
        self.keeps_unused = keeps_unused
        self.block_of, self.variables = block_of, variables
        self.nodes: list[Node] = []
        self.roots: list[Node] = []
        self.leaves: dict[Leaf, Node] = {}
        self.phis: dict[GraphVariable, Node] = {}
        self.exits: list[dict[str, Node]] = []  # each block's registers as it leaves them
        self.setters: list[dict[str, Step]] = []

    def add_block(self, block: int, steps: list[Step]) -> None:
        values: dict[str, Node] = {}
        setters: dict[str, Step] = {}
        epochs = _Epochs()
        for step in steps:
            reads = step.reads + step.writes if step.guarded else step.reads
            inputs = [
                (values.get(read) or self._on_entry(read, block))
                if isinstance(read, str)
                else self._leaf(read)
                for read in reads
            ]
            node = (
                inputs[0] if step.kind is StepKind.COPY else self._add(step, inputs, block, epochs)
            )
            if self.keeps_unused and step.kind is StepKind.COPY and node.leaf:
                self._keep(Node("set", StepKind.MOVE, [node], step=step))
            for index, register in enumerate(step.writes):
                setters[register], values[register] = step, node
                if len(step.writes) > 1:
                    part = Node("result", StepKind.MOVE, [node], node.block, (), str(index), step)
                    values[register] = self._keep(part)
        self.exits.append(values)
        self.setters.append(setters)

    def _add(self, step: Step, inputs: list[Node], block: int, epochs: _Epochs) -> Node:
        floats = step.kind is StepKind.PURE and all(each.block == FLOATING for each in inputs)
        epoch = epochs.take(step, inputs)
        node = Node(
            step.op, step.kind, inputs, FLOATING if floats else block, epoch, step.form, step
        )
        if step.kind in (StepKind.STORE, StepKind.ORDERED):
            self.roots.append(node)
        return self._keep(node)

    def _keep(self, node: Node) -> Node:
        node.position = len(self.nodes)
        self.nodes.append(node)
        return node

    def _leaf(self, leaf: Leaf) -> Node:
        if leaf.kind == "label":
            leaf = Leaf("label", self.block_of.get(str(leaf.value), -1))
        if leaf not in self.leaves:
            anonymous = leaf.kind in ("symbol", "label")
            digest = zlib.crc32((leaf.kind if anonymous else repr(leaf)).encode())
            self.leaves[leaf] = Node(leaf.kind, StepKind.LEAF, [], leaf=leaf, digest=digest)
        return self.leaves[leaf]

    def _on_entry(self, register: str, block: int) -> Node:
        variable = self.variables[register, block]
        sources = variable[1]
        if not sources:
            return self._leaf(Leaf("special", "undefined"))
        if len(sources) == 1 and sources[0] < block:
            value = self.exits[sources[0]][register]
            # A copy of a value from a third block may be older than that value is now.
            if value.block in (FLOATING, sources[0]) and value.kind is not StepKind.PHI:
                return value
        if variable not in self.phis:
            self.phis[variable] = self._keep(Node("merge", StepKind.PHI, [], 0))
        return self.phis[variable]

    def fill_phis(self) -> None:
        for (register, sources), phi in self.phis.items():
            for block in sources:
                value, step = self.exits[block][register], self.setters[block][register]
                phi.inputs.append(self._keep(Node("set", StepKind.MOVE, [value], block, step=step)))


def _add_digests(nodes: list[Node], phis: list[Node]) -> None:
    """Loops make the graph cyclic, so phis take their digests from the pass before."""
    labels: dict[tuple[str, str], int] = {}
    plain = [node for node in nodes if node.kind is not StepKind.PHI]
    for last_pass in (False, True) if phis else (True,):
        for node in plain:
            if (label := labels.get(key := (node.op, node.form))) is None:
                label = labels[key] = zlib.crc32(" ".join(key).encode())
            node.digest = hash((label, *[each.digest for each in canonical_inputs(node)]))
        for phi in () if last_pass else phis:
            phi.digest = hash(tuple(each.digest for each in phi.inputs))
