"""Control flow: basic blocks, the edges between them, loops, and an order to run them in."""

import functools
import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ptxscope.ptx.model import Function, Instruction, Label

T = TypeVar("T")
_LEAVES_BLOCK = ("bra", "brx", "ret", "exit", "trap")


class Loop(NamedTuple):
    """Blocks that can each reach the others. With several ways in, the first is the header."""

    header: int
    blocks: frozenset[int]  # those of inner loops too
    latches: tuple[int, ...]  # the blocks that go back to the header


class Flow(Generic[T]):
    """The graph of one routine, whose instructions may be PTX or machine code.

    Blocks are numbered as written. Block 0 is empty, so that nothing jumps to the entry. A block
    that does not jump away falls into the next number, and falling off the last one returns.
    """

    def __init__(
        self,
        body: Sequence[T | Label],
        jumps: Callable[[T], Sequence[str]],
        falls_through: Callable[[T], bool],
    ) -> None:
        self.blocks: list[list[T]] = [[], []]
        self.block_of: dict[str, int] = {}  # by label
        targets = [() if isinstance(item, Label) else jumps(item) for item in body]
        used = {label for labels in targets for label in labels}
        for item, labels in zip(body, targets, strict=True):
            if isinstance(item, Label):
                if item.name in used and self.blocks[-1]:
                    self.blocks.append([])
                self.block_of[item.name] = len(self.blocks) - 1
            else:
                self.blocks[-1].append(item)
                if labels or not falls_through(item):
                    self.blocks.append([])

        self.successors: list[list[int]] = []
        self.predecessors: list[list[int]] = [[] for _ in self.blocks]
        for index, block in enumerate(self.blocks):
            labels = jumps(block[-1]) if block else ()
            following = [self.block_of[label] for label in labels if label in self.block_of]
            if index + 1 < len(self.blocks) and (not block or falls_through(block[-1])):
                following.append(index + 1)
            self.successors.append(list(dict.fromkeys(following)))
            for successor in self.successors[-1]:
                self.predecessors[successor].append(index)

    @property
    def order(self) -> list[int]:
        """The reachable blocks, such that running a warp's earliest lanes first rejoins them.

        Each loop is in one piece with its header first, and every edge but a latch's goes forward.
        So lanes wait where paths meet, and after a loop. Where a loop has several latches, they
        meet on each trip only if all go back by way of one jump, put after the loop's last block.
        """
        return self._nesting[0]

    @property
    def loops(self) -> list[Loop]:
        """Outer loops come before those inside them."""
        return self._nesting[1]

    @functools.cached_property
    def _nesting(self) -> tuple[list[int], list[Loop]]:
        """A weak topological order: each component is split again, without its header."""
        order: list[int] = []
        loops: list[Loop] = []
        reachable = set(_postorder([0], self.successors, set(range(len(self.blocks)))))
        pending = self._components(reachable)[::-1]
        while pending:
            blocks = pending.pop()
            entered = (b for b in blocks if reachable.intersection(self.predecessors[b]) - blocks)
            header = min(entered, default=0)
            order.append(header)
            if latches := tuple(b for b in self.predecessors[header] if b in blocks):
                loops.append(Loop(header, frozenset(blocks), latches))
                pending += reversed(self._components(blocks - {header}))
        return order, loops

    def _components(self, blocks: set[int]) -> list[set[int]]:
        """The strongly connected ones, each after all that lead to it, and else as written."""
        members: dict[int, set[int]] = {}  # by the component's first block
        unclaimed = set(blocks)
        for block in reversed(_postorder(sorted(blocks), self.successors, set(blocks))):
            if found := _postorder([block], self.predecessors, unclaimed):
                members[min(found)] = set(found)
        owner = {block: first for first, found in members.items() for block in found}
        edges: dict[int, list[int]] = {first: [] for first in members}
        waiting = dict.fromkeys(members, 0)
        for block in blocks:
            for successor in self.successors[block]:
                if successor in blocks and owner[successor] != owner[block]:
                    edges[owner[block]].append(owner[successor])
                    waiting[owner[successor]] += 1
        ready = sorted(first for first in members if not waiting[first])
        in_order = []
        while ready:
            first = heapq.heappop(ready)
            in_order.append(members[first])
            for later in edges[first]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, later)
        return in_order


def _postorder(roots: Iterable[int], edges: list[list[int]], unvisited: set[int]) -> list[int]:
    """A depth-first search, which takes the blocks that it visits out of `unvisited`."""
    finished = []
    stack = [(-1, iter(roots))]
    while stack:
        block = next((each for each in stack[-1][1] if each in unvisited), None)
        if block is None:
            finished.append(stack.pop()[0])
        else:
            unvisited.remove(block)
            stack.append((block, iter(edges[block])))
    return finished[:-1]


def jumps(instruction: Instruction, function: Function) -> tuple[str, ...]:
    """The labels that it may go to; for `brx`, in the order of its index."""
    if not instruction.operands or instruction.name not in ("bra", "brx"):
        return ()
    target = str(instruction.operands[-1])
    return function.targets.get(target, (target,))


def falls_through(instruction: Instruction) -> bool:
    return instruction.guard is not None or instruction.name not in _LEAVES_BLOCK


def flow_of(function: Function) -> Flow[Instruction]:
    return Flow(function.body or [], lambda each: jumps(each, function), falls_through)
