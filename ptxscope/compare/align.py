"""Pairs the nodes of two graphs, so that what is left over is the edit and not its effects.

Values with the same history pair first, then effects in order. From each pair the match spreads
to inputs and to users, which carries it across and past a changed instruction.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from rapidfuzz.distance import Levenshtein

from ptxscope.compare.graph import Graph, Node, canonical_inputs
from ptxscope.compare.steps import StepKind

T = TypeVar("T")
_DEPTH = 3  # how far back two histories are compared when choosing between candidates
_MANY_USERS = 64
_MOST_INPUTS = 8  # that are searched for one in common
# How alike two nodes are. Those with one opcode score from 1, and 1 more for each level alike.
_ONE_MNEMONIC, _ONE_SORT_OF_LEAF, _ONE_HISTORY, _PAIRED = 0.25, 0.5, _DEPTH + 2, _DEPTH + 3


def aligned(
    old: Sequence[T], new: Sequence[T], old_keys: Iterable[Hashable], new_keys: Iterable[Hashable]
) -> Iterator[tuple[str, Sequence[T], Sequence[T]]]:
    """Stretches of the two lists, tagged "equal", "replace", "delete" or "insert"."""
    numbers: dict[Hashable, int] = {}
    left = [numbers.setdefault(key, len(numbers)) for key in old_keys]
    right = [numbers.setdefault(key, len(numbers)) for key in new_keys]
    for op in Levenshtein.opcodes(left, right, score_hint=64):
        yield op.tag, old[op.src_start : op.src_end], new[op.dest_start : op.dest_end]


def mnemonic(node: Node) -> str:
    return node.op.partition(".")[0]


class Alignment:
    def __init__(self, old: Graph, new: Graph, line_of: Callable[[Node, bool], Hashable]) -> None:
        """`line_of(node, is_old)` gives equal keys for nodes from corresponding source lines."""
        self._line_of = line_of
        self.pairs: dict[Node, Node] = {}
        self.taken: set[Node] = set()
        self.old, self.new = (
            sorted((n for n in graph.nodes if n.leaf is None), key=lambda node: node.position)
            for graph in (old, new)
        )
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.old + self.new:
            for each in dict.fromkeys(node.inputs):
                self.users[each].append(node)
        self._shapes: dict[tuple[Node, int], int] = {}
        self._downward: deque[Node] = deque()
        self._upward: deque[Node] = deque()
        self._doubtful: deque[tuple[Node, Node]] = deque()

        self._pair_equal_histories(self._same_line)
        self._pair_in_order(old.roots, new.roots, lambda node, _: node.digest)
        self._pair_in_order(
            old.roots, new.roots, lambda node, is_old: (node.op, line_of(node, is_old))
        )
        self._pair_in_order(old.roots, new.roots, lambda node, _: node.op)
        self._pair_in_order(old.roots, new.roots, lambda node, _: mnemonic(node))
        self._spread()
        self._pair_equal_histories(lambda old, new: True)
        self._spread()
        self._pair_in_order(self.old, self.new, lambda n, is_old: (n.op, line_of(n, is_old)))
        self._spread()
        del self._line_of  # or a cycle would leave both graphs to the garbage collector

    def corresponds(self, old: Node, new: Node) -> bool:
        if old.leaf and new.leaf:
            return old.digest == new.digest
        return self.pairs.get(old) is new

    def facing_inputs(self, old: Node, new: Node) -> list[tuple[Node, Node]]:
        """The two nodes' inputs side by side, the right way round where order is free."""
        if old.kind is StepKind.PHI and len(old.inputs) != len(new.inputs):
            keys = ([self._shape(each, 1) for each in node.inputs] for node in (old, new))
            parts = aligned(old.inputs, new.inputs, *keys)
            return [pair for _, left, right in parts for pair in zip(left, right, strict=False)]
        straight = list(zip(old.inputs, new.inputs, strict=False))
        if not (old.commutes or new.commutes) or len(straight) < 2:
            return straight
        crossed = [(old.inputs[0], new.inputs[1]), (old.inputs[1], new.inputs[0]), *straight[2:]]
        return max(straight, crossed, key=lambda way: sum(self._likeness(*p) for p in way[:2]))

    def _free(self, old: Node, new: Node) -> bool:
        return not (old.leaf or new.leaf or old in self.pairs or new in self.taken)

    def _same_line(self, old: Node, new: Node) -> bool:
        return self._line_of(old, True) == self._line_of(new, False)

    def _pair(self, old: Node, new: Node) -> None:
        self.pairs[old] = new
        self.taken.add(new)
        self._downward.append(old)
        self._upward.append(old)

    def _pair_equal_histories(self, allowed: Callable[[Node, Node], bool]) -> None:
        sides: dict[int, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate((self.old, self.new)):
            for node in nodes:
                sides[node.digest][side].append(node)
        for old, new in sides.values():
            is_unique = len(old) == len(new) == 1 and self._free(old[0], new[0])
            if is_unique and allowed(old[0], new[0]):
                self._pair(old[0], new[0])

    def _pair_in_order(
        self, old: list[Node], new: list[Node], key: Callable[[Node, bool], Hashable]
    ) -> None:
        """Aligns what is still free. Pairs already made stay in the lists as landmarks."""
        if all(node in self.pairs for node in old) or all(node in self.taken for node in new):
            return
        old_keys = (self.pairs.get(node) or key(node, True) for node in old)
        new_keys = (node if node in self.taken else key(node, False) for node in new)
        for tag, left, right in list(aligned(old, new, old_keys, new_keys)):
            for pair in zip(left, right, strict=True) if tag == "equal" else ():
                if self._free(*pair):
                    self._pair(*pair)

    def _shape(self, node: Node, depth: int) -> int:
        if node.leaf:
            return node.digest
        if (node, depth) not in self._shapes:
            inputs = [self._shape(each, depth - 1) for each in node.inputs] if depth else []
            if node.commutes:
                inputs[:2] = sorted(inputs[:2])
            self._shapes[node, depth] = hash((node.op, *inputs))
        return self._shapes[node, depth]

    def _likeness(self, old: Node, new: Node) -> float:
        if self.corresponds(old, new):
            return _PAIRED
        if not self._free(old, new):
            return _ONE_SORT_OF_LEAF if old.leaf and new.leaf and old.op == new.op else 0
        if old.op != new.op:
            return _ONE_MNEMONIC * (mnemonic(old) == mnemonic(new))
        if old.digest == new.digest:
            return _ONE_HISTORY
        depth = 0
        while depth < _DEPTH and self._shape(old, depth + 1) == self._shape(new, depth + 1):
            depth += 1
        shared = self._shared_inputs(old, new) / max(len(old.inputs), 1)
        return 1 + depth + shared / 2  # which only breaks a tie

    def _shared_inputs(self, old: Node, new: Node) -> int:
        left, right = old.inputs[:_MOST_INPUTS], new.inputs[:_MOST_INPUTS]
        return sum(any(self.corresponds(a, b) for b in right) for a in left)

    def _spread(self) -> None:
        """The surest moves first: inputs of a pair, then its users, then unlike instructions."""
        while self._downward or self._upward or self._doubtful:
            if self._downward:
                old = self._downward.popleft()
                for left, right in self.facing_inputs(old, self.pairs[old]):
                    self._follow_input(left, right)
            elif self._upward:
                self._follow_users(self._upward.popleft())
            else:
                self._settle(*self._doubtful.popleft())

    def _follow_input(self, old: Node, new: Node) -> None:
        if self.corresponds(old, new):
            return
        # An instruction may have been put in, or taken out, between a value and its user.
        candidates = [(old, new)]
        if not old.leaf and old not in self.pairs:
            candidates += ((each, new) for each in old.inputs if not each.leaf)
        if not new.leaf and new not in self.taken:
            candidates += ((old, each) for each in new.inputs if not each.leaf)
        if self._free(old, new) and old.op == new.op and self._same_line(old, new):
            candidates = [pair for pair in candidates if self._same_line(*pair)]
        left, right = max(candidates, key=lambda pair: self._likeness(*pair))
        if self._free(left, right) and left.op == right.op:
            self._pair(left, right)
        elif not self.corresponds(left, right) and self._free(old, new):
            self._doubtful.append((old, new))

    def _follow_users(self, old: Node) -> None:
        left = [node for node in self.users[old] if node not in self.pairs]
        right = [node for node in self.users[self.pairs[old]] if node not in self.taken]
        if not 0 < len(left) * len(right) <= _MANY_USERS:
            return
        for node in left:
            for other in right:
                alike = node.op == other.op and self._free(node, other)
                if alike and all(self.corresponds(*p) for p in self.facing_inputs(node, other)):
                    self._pair(node, other)

    def _settle(self, old: Node, new: Node) -> None:
        """Two unlike nodes feed one user: a changed opcode, if they also read alike."""
        if not self._free(old, new):
            return
        is_work = not {old.kind, new.kind} & {StepKind.PHI, StepKind.MOVE}
        facing = zip(canonical_inputs(old), canonical_inputs(new), strict=False)
        reads_alike = self._shared_inputs(old, new) or any(a.op == b.op for a, b in facing)
        same_arity = len(old.inputs) == len(new.inputs)
        if is_work and (mnemonic(old) == mnemonic(new) or (same_arity and reads_alike)):
            self._pair(old, new)
