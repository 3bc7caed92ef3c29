"""PTX functions and variables as steps and data."""

import functools
import re

from ptxscope.compare.steps import Data, Leaf, Routine, Step, StepKind
from ptxscope.inputs import names
from ptxscope.inputs.build import Build
from ptxscope.ptx import data, flow
from ptxscope.ptx.decode import (
    ARITHMETIC,
    WARP_WIDE,
    Opcode,
    Role,
    callee_of,
    can_be_destination,
    decode,
    names_in,
    words,
)
from ptxscope.ptx.model import Compound, Function, Instruction, Label, Operand, Variable

_COMMUTATIVE = words("add addc and fma mad mad24 madc max min mul mul24 or xor")
_ORDERING = words("mmio async bulk")
# Any other instruction is taken to update its first operand, which is always safe. The set is
# part of the canonical form, so a change to it would outdate every stored baseline.
_EXACT_ROLES = (
    ARITHMETIC
    | WARP_WIDE
    | words("atom bra brx call elect ld ldmatrix ldu nanosleep red st stmatrix suld tex tld4 wmma")
)
_FIXED_SPECIAL = re.compile(
    r"%(n?tid|n?ctaid|n?clusterid|cluster_\w+|laneid|lanemask_\w+|\w+_smem_size|envreg\d+)\b|WARP_SZ"
)
_GENERIC = ("global", "local", "shared")
_CARRY = "<carry>"
_ASSERTS = ("__assertfail", "__assert_fail")
_CALL_SETUP_STEPS = 40  # an assert's arguments are stored within this many steps of its call
DYNAMIC_SHARED = "dynamic shared memory"


@functools.cache
def _classify(opcode: str) -> tuple[Opcode, Role, StepKind, tuple[str, ...], int | None]:
    """Decodes an opcode, with its first operand's role, its kind, its spaces and its size.

    An unknown opcode is ORDERED, so it keeps its place.
    """
    op = decode(opcode)
    role = op.first if op.name in _EXACT_ROLES else "updated"
    if op.name in ARITHMETIC:
        return op, role, StepKind.PURE, (), None
    if op.name in WARP_WIDE or opcode.startswith("wmma.mma"):
        return op, role, StepKind.PINNED, (), None
    is_plain = op.order == "weak" and _ORDERING.isdisjoint(op.modifiers)
    if op.name not in ("ld", "ldu", "st") or not is_plain:
        return op, role, StepKind.ORDERED, (), None
    kind = StepKind.STORE if op.name == "st" else StepKind.LOAD
    return op, role, kind, op.spaces or _GENERIC, op.access_bytes


def data_of(symbol: Variable | Function) -> Data:
    if isinstance(symbol, Function):
        return Data("function", 0, "extern", is_named=True)
    content, addresses = data.image(symbol)
    pointers = []
    for offset, operand in addresses:
        name = next(names_in([operand]), "")
        pointers.append((offset, name, str(operand).replace(name, "_")))
    is_extern = symbol.linkage == "extern"
    traits = " ".join(
        [f"align {symbol.alignment}", *symbol.qualifiers, *(["extern"] if is_extern else [])]
    )
    is_named = symbol.space in ("global", "const") and not names.is_made_up(symbol.name)
    return Data(symbol.space, symbol.size, traits, content.rstrip(b"\0"), tuple(pointers), is_named)


def layout_of(parameters: tuple[Variable, ...]) -> tuple[str, ...]:
    return tuple(
        f"{each.size} bytes, align {each.alignment}" if each.dimensions else each.type
        for each in parameters
    )


def _is_dynamic(variable: Variable) -> bool:
    return variable.space == "shared" and not variable.size


class PtxTranslator:
    """Turns one function into a routine. `symbols` collects what its leaves refer to."""

    waiting = WARP_WIDE - {"activemask"}

    def __init__(self, build: Build, function: Function, symbols: dict[str, Data]) -> None:
        assert build.module is not None
        self.build, self.module = build, build.module
        self.function, self.symbols = function, symbols
        self.meanings: dict[str, str | Leaf] = {}
        self.labels = {item.name for item in function.body or () if isinstance(item, Label)}
        self.formals = {p.name: n for n, p in enumerate(function.parameters + function.returns)}
        instructions = function.instructions
        # These write their registers later, so nothing that reads one may move past a wait.
        late = [each for each in instructions if each.name in ("wgmma", "tcgen05")]
        self.has_async_results = bool(late)
        self.async_operands = set(names_in(operand for each in late for operand in each.operands))
        touched = (o for i in instructions if not i.opcode.startswith("ld.") for o in i.operands)
        self.writable = set() if function.is_kernel else set(names_in(touched))
        self.has_assert = False

    def routine(self) -> Routine:
        function = self.function
        body: list[Step | Label] = [
            Step("mov", StepKind.COPY, [each.name], [Leaf("parameter", index)])
            for index, each in enumerate(function.parameters)
            if each.space == "reg"
        ]
        for item in function.body or ():
            body.append(item if isinstance(item, Label) else self._step(item))
            if isinstance(item, Instruction) and item.name == "call":
                self._hide_assert_location(item, body)
        return Routine(body, layout_of(function.parameters + function.returns))

    def _hide_assert_location(self, call: Instruction, body: list[Step | Label]) -> None:
        if names.identifier(callee_of(call) or "") not in _ASSERTS:
            return
        self.has_assert = True
        arguments = [self._meaning(name) for name in names_in(call.operands[-1:])]
        for step in body[-_CALL_SETUP_STEPS:]:
            if (
                isinstance(step, Step)
                and step.kind is StepKind.STORE
                and step.reads[0] in arguments
            ):
                step.reads[2:] = [Leaf("special", "assert location")]

    def _meaning(self, name: str) -> str | Leaf:
        """A register stays a str; any other name becomes a leaf."""
        if name not in self.meanings:
            self.meanings[name] = self._look_up(name)
        return self.meanings[name]

    def _look_up(self, name: str) -> str | Leaf:
        if self.function.register(name):
            return name
        if name in self.labels:
            return Leaf("label", name)
        if name in self.formals:
            return Leaf("parameter", self.formals[name])
        if not (symbol := self.module.symbol(name, self.function)):
            return Leaf("special", name)
        key = f"{self.function.name}:{name}" if name in self.function.variables else symbol.name
        if isinstance(symbol, Variable) and _is_dynamic(symbol):
            key, symbol = DYNAMIC_SHARED, self._dynamic_shared(symbol)
        if key not in self.symbols and (isinstance(symbol, Variable) or symbol.body is None):
            self.symbols[key] = data_of(symbol)
        return Leaf("symbol", key)

    def _dynamic_shared(self, named: Variable) -> Variable:
        """Every such array starts at one address, which the strictest of them aligns."""
        used = set(names_in(o for each in self.function.instructions for o in each.operands))
        symbols = (self.module.symbol(name, self.function) for name in sorted(used))
        arrays = [each for each in symbols if isinstance(each, Variable) and _is_dynamic(each)]
        return max([named, *arrays], key=lambda each: each.alignment)

    def _read(self, operand: Operand, reads: list[str | Leaf]) -> str:
        """Appends what the operand reads, and returns its form."""
        if isinstance(operand, Compound):
            if operand.kind == "address":
                form = self._read(operand.items[0], reads)
                reads.append(Leaf("offset", str(operand.items[1])))
                return f"[{form}]"
            return f"{operand.kind}({','.join(self._read(item, reads) for item in operand.items)})"
        if not isinstance(operand, str):
            reads.append(Leaf("constant", operand))
        elif operand in self.function.targets:
            return self._read(Compound("group", self.function.targets[operand]), reads)
        elif "." in operand and self.function.register(operand.partition(".")[0]):
            reads.append(operand.partition(".")[0])
            return "_." + operand.partition(".")[2]
        else:
            reads.append(self._meaning(operand))
        return "_"

    def _step(self, instruction: Instruction) -> Step:
        opcode, operands = instruction.opcode, instruction.operands
        op, role, kind, spaces, size = _classify(opcode)
        name = op.name
        targets: list[str | Leaf] = []
        result = ""
        if operands and role != "read" and can_be_destination(name, operands[0]):
            result = self._read(operands[0], targets)
            if role == "written":
                operands = operands[1:]
        reads: list[str | Leaf] = []
        form = result + "=" + ",".join([self._read(operand, reads) for operand in operands])
        step = Step(opcode, kind, [], reads, form, spaces=spaces, origin=instruction)
        step.where = self.build.where(instruction)
        step.waits = name in self.waiting
        step.commutes = form.startswith("_=_,_") and (
            name in _COMMUTATIVE or opcode.startswith(("setp.eq", "setp.ne"))
        )
        for index, target in enumerate(targets):
            if isinstance(target, str):
                step.writes.append(target)
            else:  # a sink, or the variable that a call returns into
                step.form += f" result {index}"
                reads.append(target)
        if "." in result:  # one component is written and the rest kept
            reads += step.writes
        if size and form.startswith(("=[_]", f"{result}=[_]")):
            start = int(str(reads[1][1])) if str(reads[1][1]).lstrip("-").isdigit() else None
            step.span = None if start is None else range(start, start + size)
        self._add_implicit(step, op)
        if instruction.guard is not None:
            step.form += " @" + self._read(instruction.guard, reads)
            step.guarded = True
            step.kind = StepKind.ORDERED if step.kind is StepKind.PINNED else step.kind
        else:
            step.falls_through = flow.falls_through(instruction)
            self._simplify(step, name)
        return step

    def _add_implicit(self, step: Step, op: Opcode) -> None:
        if op.reads_carry:
            step.reads.append(_CARRY)
        if op.writes_carry:
            step.writes.append(_CARRY)
        if op.name == "ret":
            step.reads += (each.name for each in self.function.returns if each.space == "reg")
        if step.kind is StepKind.PURE:
            specials = (r.value for r in step.reads if isinstance(r, Leaf) and r.kind == "special")
            if any(each != "_" and not _FIXED_SPECIAL.match(str(each)) for each in specials):
                step.kind = StepKind.ORDERED  # a clock or a counter

    def _may_race_async(self, step: Step) -> bool:
        """Whether it may read what an asynchronous instruction writes, or the reverse."""
        reads_register = any(isinstance(each, str) for each in step.reads)
        return reads_register or not self.async_operands.isdisjoint(step.writes)

    def _simplify(self, step: Step, name: str) -> None:
        """Moves and parameter loads only name a value, so they become copies."""
        first = step.reads[0] if step.reads else None
        if step.kind is StepKind.PURE and self.has_async_results and self._may_race_async(step):
            step.kind = StepKind.PINNED
        elif step.kind is StepKind.PURE and name == "mov" and step.form == "_=_":
            step.kind = StepKind.COPY
        elif isinstance(first, Leaf) and first.kind == "parameter" and step.form == "_=[_]":
            formal = (self.function.parameters + self.function.returns)[int(str(first.value))]
            if step.spaces == ("param",) and step.span and formal.name not in self.writable:
                detail = f"+{step.span.start} {step.op.rpartition('.')[2]}"
                step.kind = StepKind.COPY
                step.reads = [first._replace(detail=detail)]
