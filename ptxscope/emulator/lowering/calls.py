"""Calls, and the frames that they need.

Each function has one set of registers. Arguments and results cross in registers that all functions
share, one for each position: a `.param` by its address, and a `.reg` by its value.
"""

import collections
from collections.abc import Sequence

from ptxscope.emulator.lowering import accesses
from ptxscope.emulator.lowering.layout import FUNCTIONS, Layout, packed
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.lowering.operands import Address, Operands
from ptxscope.emulator.lowering.program import Draft, Op, Register, Uniform
from ptxscope.inputs import names
from ptxscope.ptx import counts
from ptxscope.ptx.decode import callee_of
from ptxscope.ptx.model import Compound, Function, Instruction, Operand

BAD_CALL = "bad call"  # the label of where a pointer to any other function leads
# CUDA's own functions: the core's operation, how many arguments it reads, and its result's bits.
_LIBRARY = {
    "vprintf": ("print", 2, 32),
    "__assertfail": ("fail_assertion", 1, 0),
    "malloc": ("malloc", 1, 64),
    "free": ("free", 1, 0),
}


class Calls:
    def __init__(self, draft: Draft, layout: Layout) -> None:
        self.module = layout.module
        self._defined = {each.name for each in layout.functions}
        self._crossing: dict[int, Register] = collections.defaultdict(lambda: draft.register(True))
        self._saves: list[tuple[Op, Op]] = []
        # The bytes of stack that recursion has taken. The driver makes room for all other calls.
        self._stack = draft.register(False) if len(layout.functions) > 1 else None

    def enter(self, code: Operands) -> None:
        """Takes the arguments, and makes the local variables."""
        function = code.function
        if function.is_kernel and self._stack is not None:
            code.emit("mov.b32", [self._stack], [code.uniform(0)])
        formals = () if function.is_kernel else (*function.returns, *function.parameters)
        for position, formal in enumerate(formals):
            if formal.space == "param":
                code.frame[formal.name] = (code.draft.register(True), 0)
                code.emit("mov.b64", [code.frame[formal.name][0]], [self._crossing[position]])
            elif position >= len(function.returns):
                code.write(formal.name, self._crossing[position], formal.type)
        actuals = tuple(each for each in function.variables.values() if each.space == "param")
        if actuals:
            offsets, size = packed(actuals)
            start = _add_variable(code, code.uniform(size, True))
            code.frame |= {name: (start, offset) for name, offset in offsets.items()}
        for each in function.variables.values():
            if each.space == "local":
                code.frame[each.name] = (_add_variable(code, code.uniform(each.size, True)), 0)

    def leave(self, code: Operands) -> None:
        for position, formal in enumerate(code.function.returns):
            if formal.space == "reg":
                self._send(code, position, formal.name)
        code.emit("exit" if code.function.is_kernel else "ret")

    def finish(self, code: Operands) -> None:
        """Tells each save and restore the function's registers, which are only now all known."""
        own = sorted({*code.registers.values(), *(start for start, _ in code.frame.values())})
        for save, restore in self._saves:
            save.sources = restore.results = own
        self._saves = []

    def call(self, code: Operands, instruction: Instruction) -> None:
        name = callee_of(instruction) or ""
        at = instruction.operands.index(name)
        results = [item for each in instruction.operands[:at] for item in code.items(each)]
        lists = (each for each in instruction.operands[at:] if isinstance(each, Compound))
        arguments = [item for each in lists for item in code.items(each)]
        callee = self.module.symbol(name)
        if code.declaration(name):
            pointer, first = code.read(name, "u64"), FUNCTIONS
            targets = [
                each if each in self._defined else BAD_CALL for each in self.module.functions
            ]
        elif isinstance(callee, Function) and callee.name in self._defined and not callee.is_kernel:
            spaces = ["param" if each in code.frame else "reg" for each in (*results, *arguments)]
            if spaces != [each.space for each in (*callee.returns, *callee.parameters)]:
                raise Unsupported(f"the emulator cannot pass the arguments of `{names.name(name)}`")
            pointer, first, targets = code.uniform(0), 0, [callee.name]
        elif name in _LIBRARY:
            return _call_library(code, name, results, arguments)
        else:
            raise Unsupported(f"it calls `{names.name(name)}`, which is defined outside this file")
        for position, actual in enumerate((*results, *arguments)):
            if position >= len(results) or actual in code.frame:
                self._send(code, position, actual)
        may_return_here = any(
            self._reaches(each, code.function) for each in targets if each != BAD_CALL
        )
        save = self._push(code) if may_return_here else None
        code.emit("call", (), [pointer], targets=targets, immediate=first)
        if save:
            self._pop(code, save)
        for position, result in enumerate(results):
            if declared := code.declaration(result):
                code.write(result, self._crossing[position], declared.type)
        return None

    def _push(self, code: Operands) -> Op:
        """Saves the frame before a recursive call, and traps if the stack overflows."""
        assert self._stack is not None
        code.emit("add.b32", [self._stack], [self._stack, _frame_bytes(code)])
        limit = code.uniform(Uniform("special", "%stack_bytes"))
        with code.only_where(code.pure("lt.u32", limit, self._stack)):
            code.emit("trap")
        return code.emit("save")

    def _pop(self, code: Operands, save: Op) -> None:
        assert self._stack is not None
        self._saves.append((save, code.emit("restore")))
        code.emit("sub.b32", [self._stack], [self._stack, _frame_bytes(code)])

    def _send(self, code: Operands, position: int, actual: Operand) -> None:
        code.emit("mov.b64", [self._crossing[position]], [code.read(actual, "b64")])

    def _reaches(self, name: str, caller: Function) -> bool:
        if caller.is_kernel:
            return False
        return any(
            each is caller for each in counts.reachable(self.module, self.module.functions[name])
        )


def _frame_bytes(code: Operands) -> Register:
    return code.uniform(Uniform("frame", code.function.name))


def _add_variable(code: Operands, size: Register) -> Register:
    code.emit("add_variable", [start := code.draft.register(True)], [size])
    return start


def allocate_on_stack(code: Operands, operands: Sequence[Operand]) -> None:
    code.write(operands[0], _add_variable(code, code.read(operands[1], "u64")), "u64")


def _call_library(
    code: Operands, name: str, results: Sequence[Operand], arguments: Sequence[Operand]
) -> None:
    operation, count, bits = _LIBRARY[name]

    def place(actual: Operand) -> Address:
        return code.address(Compound("address", (actual, 0)), "param")

    values = [
        accesses.load(code, place(each), 64, 1)[0] if each in code.frame else code.read(each, "b64")
        for each in (arguments[n] for n in range(count))
    ]
    code.emit(operation, [result := code.temporary(bits == 64)], values)
    if not (bits and results):
        return
    if results[0] in code.frame:
        accesses.store(code, place(results[0]), bits, [result])
    else:
        code.write(results[0], result, f"b{bits}")
