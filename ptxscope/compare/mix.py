"""Sorts instructions as a reader would, and picks out those that only work out an index."""

import functools
import re
from collections import Counter

from ptxscope.compare.graph import Graph, Node
from ptxscope.compare.steps import StepKind
from ptxscope.inputs.build import Kernel
from ptxscope.ptx import counts
from ptxscope.ptx.decode import ARITHMETIC, decode

_SORTS = {
    **dict.fromkeys(("atom", "red"), "atomics"),
    **dict.fromkeys(("bar", "barrier"), "barriers"),
    **dict.fromkeys(("bra", "brx"), "branches"),
    "cp": "async copies",
    "cvt": "conversions",
    "shfl": "shuffles",
}
_ACCESSES = {"ld": "loads", "ldu": "loads", "st": "stores"}
_SASS_INTEGER = re.compile(r"U?(I(ADD|MAD|SETP|MNMX|ABS)|LEA|SHF|LOP|SEL|MOV|VIADD)")


def _is_sass(opcode: str) -> bool:
    return opcode[0].isupper()


@functools.cache
def sort_of(opcode: str) -> str:
    if _is_sass(opcode):
        return opcode.partition(".")[0]
    op = decode(opcode)
    if op.name in _ACCESSES:
        width = f" x{op.vector}" if op.vector > 1 else ""
        return f"{op.space or 'generic'} {_ACCESSES[op.name]}{width}"
    return _SORTS.get(op.name) or counts.family(opcode)


def of_kernel(kernel: Kernel, use_ptx: bool) -> Counter[str]:
    return Counter(sort_of(each.opcode) for each in (kernel.ptx if use_ptx else kernel.sass))


@functools.cache
def is_integer(opcode: str) -> bool:
    if _is_sass(opcode):
        return bool(_SASS_INTEGER.match(opcode))
    op = decode(opcode)
    return op.name in ARITHMETIC and all(re.fullmatch(r"[bsu]\d+|pred", t) for t in op.types)


def is_branch(opcode: str) -> bool:
    return sort_of(opcode) in ("branches", "BRA")


def is_test(opcode: str) -> bool:
    return opcode.startswith(("setp", "ISETP", "UISETP"))


def index_sort(opcode: str) -> str:
    """Groups index arithmetic by its width, and by whether it divides."""
    if _is_sass(opcode) or not is_integer(opcode):
        return sort_of(opcode)
    op = decode(opcode)
    return f"{64 if op.is_wide else 32}-bit{' divisions' if op.name in ('div', 'rem') else ''}"


def indexing(graph: Graph) -> set[Node]:
    """The integer tests, and the integer work that leads to one or to an address."""
    found = {node for node in graph.nodes if is_test(node.op) and is_integer(node.op)}
    queue = [each for node in found for each in node.inputs]
    for node in graph.nodes:
        if node.kind is StepKind.PURE or not node.inputs:
            continue
        pairs = zip(node.inputs, node.inputs[1:], strict=False)
        queue += (base for base, following in pairs if following.op == "offset")
        if node.kind in (StepKind.LOAD, StepKind.STORE) and _is_sass(node.op):
            queue += node.inputs[:2]  # the two halves of the address
    for node in queue:
        if node not in found and (
            node.kind in (StepKind.MOVE, StepKind.PHI) or is_integer(node.op)
        ):
            found.add(node)
            queue += node.inputs
    return found
