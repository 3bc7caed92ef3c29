"""A module on a device: its variables in memory, and its kernels lowered."""

import numpy as np

from ptxscope.emulator.device import Allocation, Device
from ptxscope.emulator.layout import FUNCTIONS
from ptxscope.emulator.modifiers import Unsupported
from ptxscope.inputs import names
from ptxscope.ptx import data
from ptxscope.ptx.model import Compound, Function, Module, Operand, Variable

_MOST_VARIABLE_BYTES = 1 << 36


class LoadedModule:
    """A variable is placed when it is first named, and keeps its value between launches."""

    def __init__(self, device: Device, module: Module) -> None:
        self.device, self.module = device, module
        self.variables: dict[str, Allocation] = {}

    def variable(self, symbol: str) -> Allocation:
        """`symbol` is `FUNCTION:NAME` for one that is declared inside a function."""
        if symbol not in self.variables:
            scope, _, name = symbol.rpartition(":")
            declared = self.module.symbol(name, self.module.functions.get(scope))
            label = names.name(name).rpartition("::")[2]
            is_here = isinstance(declared, Variable) and declared.linkage != "extern"
            if not (
                is_here and isinstance(declared, Variable) and declared.space in ("global", "const")
            ):
                raise Unsupported(f"`{label}` is defined outside this file")
            if declared.size > _MOST_VARIABLE_BYTES:
                raise MemoryError
            content = np.zeros(declared.size, np.uint8)
            self.variables[symbol] = self.device.add(
                Allocation(label, content, space=declared.space)
            )
            self._initialise(self.variables[symbol], declared)
        return self.variables[symbol]

    def address_of(self, symbol: str) -> int:
        found = self.module.symbol(symbol)
        if isinstance(found, Function):
            return FUNCTIONS + list(self.module.functions).index(found.name)
        return self.variable(symbol).address

    def _initialise(self, allocation: Allocation, declared: Variable) -> None:
        content, addresses = data.image(declared)
        image, size = bytearray(content), declared.element_bytes
        for offset, operand in addresses:
            image[offset : offset + size] = (self._evaluate(operand) % 256**size).to_bytes(
                size, "little"
            )
        allocation.data[: len(image)] = np.frombuffer(image, np.uint8)[: declared.size]

    def _evaluate(self, operand: Operand) -> int:
        if isinstance(operand, int):
            return operand
        if isinstance(operand, str):
            return self.address_of(operand)
        if isinstance(operand, Compound) and operand.kind in ("generic", "offset", "mask"):
            first, *rest = map(self._evaluate, operand.items)
            if operand.kind != "mask":
                return first + sum(rest)
            return (rest[0] & first) // (first & -first or 1)
        raise Unsupported(f"the emulator does not know the initializer `{operand}`")
