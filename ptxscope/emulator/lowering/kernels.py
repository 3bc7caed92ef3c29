"""Lowers a kernel, and the functions that it calls, to a program for the core."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ptxscope.emulator.lowering import (
    accesses,
    bits,
    clusters,
    comparisons,
    conversions,
    copies,
    floats,
    fragments,
    integers,
    matrices,
    mbarriers,
    noise,
    proxies,
    tcgen05,
    textures,
    video,
    warps,
    wgmma,
)
from ptxscope.emulator.lowering.calls import BAD_CALL, Calls, allocate_on_stack
from ptxscope.emulator.lowering.emitter import LoweringMode
from ptxscope.emulator.lowering.fusion import Fusion
from ptxscope.emulator.lowering.layout import Layout
from ptxscope.emulator.lowering.modifiers import Modifiers, Unsupported
from ptxscope.emulator.lowering.operands import Operands, Rule
from ptxscope.emulator.lowering.program import Draft, Label, Op, Program
from ptxscope.hardware.architectures import DEFAULT_ARCH, capability
from ptxscope.launch.spec import Triple
from ptxscope.ptx.decode import names_in
from ptxscope.ptx.flow import falls_through, flow_of, jumps
from ptxscope.ptx.model import Compound, Function, Instruction, Module

PLAIN = LoweringMode()
# By the first words of an opcode; the longest match counts.
_RULES: dict[str, Rule] = {
    **accesses.TABLE,
    **bits.TABLE,
    **clusters.TABLE,
    **comparisons.TABLE,
    **conversions.TABLE,
    **copies.TABLE,
    **fragments.TABLE,
    **matrices.TABLE,
    **mbarriers.TABLE,
    **proxies.TABLE,
    **tcgen05.TABLE,
    **textures.TABLE,
    **video.TABLE,
    **warps.TABLE,
    **wgmma.TABLE,
    "alloca": lambda code, op, operands: allocate_on_stack(code, operands),
}


class Lowered(NamedTuple):
    program: Program
    layout: Layout
    cluster: Triple | None = None  # the size that it requires
    given: tuple[tuple[int, int], ...] = ()  # each parameter's offset and size in the cubin
    frames: tuple[tuple[str, int], ...] = ()  # each function's bytes of stack there

    def arranged(self, parameters: bytes) -> bytes:
        """Moves parameters from the cubin's offsets to ours.

        ptxas aligns them within the constant bank, where they do not start at 0.
        """
        laid_out = bytearray(parameters.ljust(self.layout.parameter_bytes, b"\0"))
        for to, (start, size) in zip(self.layout.parameters.values(), self.given, strict=False):
            laid_out[to : to + size] = parameters[start : start + size].ljust(size, b"\0")
        return bytes(laid_out)


def lower(
    module: Module, kernel: Function, variant: LoweringMode = PLAIN, arch: str | None = None
) -> Lowered:
    """An instruction that the emulator does not know stops a run only if it is reached.

    `arch` is that of the GPU, which may be newer than the module's own target.
    """
    own = (each for each in module.target if re.fullmatch(r"sm_\d+[af]?", each))
    layout, draft = Layout(module, kernel), Draft(capability(arch or next(own, DEFAULT_ARCH)))
    calls = Calls(draft, layout)
    draft.labels[BAD_CALL] = 0
    draft.ops.append(Op("unknown", reason="it calls a function that is defined outside this file"))
    # Callees come first, so lanes that call catch up with those that do not.
    for function in reversed(layout.functions):
        _FunctionLowering(Operands(draft, layout, function, variant), calls).emit()
    draft.ops.append(Op("exit"))
    entry = noise.start_counters(draft, kernel.name)
    return Lowered(Program(draft, entry), layout, _required_cluster(kernel))


def _required_cluster(kernel: Function) -> Triple | None:
    if "blocksareclusters" in kernel.directives:
        raise Unsupported("the emulator does not know `.blocksareclusters`")
    if not (given := kernel.directives.get("reqnctapercluster")):
        return None
    x, y, z, *_ = map(int, (*given, 1, 1))
    return x, y, z


@functools.cache
def _listed_rule(opcode: str) -> Rule | None:
    while opcode and opcode not in _RULES:
        opcode = opcode.rpartition(".")[0]
    return _RULES.get(opcode)


def _rule_for(op: Modifiers) -> Rule:
    is_float = any(kind in floats.TYPES for kind in op.types)
    arithmetic = floats.TABLE if is_float else integers.TABLE
    if rule := _listed_rule(op.opcode.text) or arithmetic.get(op.name):
        return rule
    raise op.unknown()


class _FunctionLowering:
    def __init__(self, code: Operands, calls: Calls) -> None:
        self.code, self.calls = code, calls
        self.flow = flow_of(code.function)
        # Lanes meet on each trip round a loop only if they all go back by one jump.
        self.gathered = {loop.header: loop for loop in self.flow.loops if len(loop.latches) > 1}
        self.block = 0
        self.fusion = Fusion(code, self.flow)
        self.watch = wgmma.RegisterWatch(code, self.flow.blocks)

    def emit(self) -> None:
        code, order = self.code, self.flow.order
        self._place(code.function.name)
        self._attempt(None, lambda: self.calls.enter(code))
        places = {block: place for place, block in enumerate(order)}
        # By block: the headers of the gathered loops that end there, innermost first.
        ends = defaultdict(list)
        for header, loop in reversed(self.gathered.items()):
            ends[max(loop.blocks, key=places.__getitem__)].append(header)
        for self.block, following in zip(order, [*order[1:], None], strict=True):
            self._place((code.function.name, self.block))
            instructions = self.flow.blocks[self.block]
            self.fusion.enter(self.block)
            for at, each in enumerate(instructions):
                self._attempt(each, functools.partial(self._instruction, at, each))
            if not instructions or falls_through(instructions[-1]):
                self._fall_through(None if self.block in ends else following)
            for header in ends.get(self.block, ()):
                self._place((code.function.name, header, "again"))
                code.emit("branch", targets=[(code.function.name, header)])
        self.calls.finish(code)

    def _place(self, label: Label) -> None:
        self.code.draft.labels[label] = len(self.code.draft.ops)

    def _edge(self, target: int) -> Label:
        name = self.code.function.name
        is_back = target in self.gathered and self.block in self.gathered[target].latches
        return (name, target, "again") if is_back else (name, target)

    def _fall_through(self, following: int | None) -> None:
        if self.block + 1 == len(self.flow.blocks):
            self._attempt(None, lambda: self.calls.leave(self.code))
        elif following != self.block + 1:
            self.code.emit("branch", targets=[self._edge(self.block + 1)])

    def _attempt(self, instruction: Instruction | None, emit: Callable[[], None]) -> None:
        code = self.code
        ops, start = code.draft.ops, len(code.draft.ops)
        code.instruction, code.flops = instruction or code.instruction, None
        try:
            self._set_guard(instruction)
            start = len(ops)
            emit()
            code.finish_writes(start)
        # The rest come of operands that do not suit the opcode, in PTX that ptxas has not seen.
        except (Unsupported, ValueError, LookupError, TypeError, ZeroDivisionError) as error:
            is_named = isinstance(error, Unsupported) or not instruction
            del ops[start:]
            code.discard_writes()
            code.emit(
                "unknown",
                reason=str(error) if is_named else f"the emulator does not know `{instruction}`",
            )
        if instruction:
            if len(ops) == start:  # it does nothing, but it counts
                code.pure("mov.b32", code.uniform(0))
            ops[start].is_counted, ops[start].flops = True, code.flops
        code.guard, code.negated = 0, False

    def _set_guard(self, instruction: Instruction | None) -> None:
        if not instruction or (guard := instruction.guard) is None:
            return
        code, negated = self.code, isinstance(guard, Compound) and guard.kind == "not"
        predicate = guard.items[0] if isinstance(guard, Compound) else guard
        register = code.read(predicate, "pred")
        if str(predicate) in names_in(instruction.operands[:1]):
            register = code.pure("mov.b32", register)  # the instruction may change it midway
        code.guard, code.negated = register, negated

    def _instruction(self, at: int, instruction: Instruction) -> None:
        code, op = self.code, Modifiers(instruction.opcode)
        self.watch.before(instruction)
        if self.fusion.lower(at, instruction):
            return
        if op.name in ("bra", "brx", "call", "ret"):
            op.take("uni")
            op.take("idx")
        if op.name in ("bra", "brx"):
            targets = [
                self._edge(self.flow.block_of[each]) for each in jumps(instruction, code.function)
            ]
            if op.name == "bra":
                code.emit("branch", targets=[*targets[:1]] or [BAD_CALL])
            else:
                code.emit("table", (), [code.read(instruction.operands[0], "u32")], targets=targets)
        elif op.name == "call":
            self.calls.call(code, instruction)
        elif op.name == "ret":
            self.calls.leave(code)
        elif op.name in ("exit", "trap"):
            code.emit(op.name)
        else:
            _rule_for(op)(code, op, instruction.operands)
        op.finish()
