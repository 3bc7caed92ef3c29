"""A module on a device: its variables in memory, and its kernels lowered."""

import numpy as np

from ptxscope.emulator.device import Allocation, Array, Device
from ptxscope.emulator.lowering.layout import FUNCTIONS
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.inputs import names
from ptxscope.ptx import data
from ptxscope.ptx.model import Compound, Function, Module, Operand, Variable

_MOST_VARIABLE_BYTES = 1 << 36


def label_of(symbol: str) -> str:
    return names.name(symbol.rpartition(":")[2]).rpartition("::")[2]


class LoadedModule:
    """A module on a device.

    A variable is placed when first named, and keeps its value between launches.
    """

    def __init__(self, device: Device, module: Module) -> None:
        self.device, self.module = device, module
        self.variables: dict[str, Allocation] = {}

    def variable(self, symbol: str) -> Allocation:
        """Returns a variable's allocation.

        `symbol` is `FUNCTION:NAME` for one declared inside a function.
        """
        if symbol not in self.variables:
            declared = self._declaration(symbol)
            content = np.zeros(declared.size, np.uint8)
            allocation = Allocation(label_of(symbol), content, space=declared.space)
            self.variables[symbol] = self.device.add(allocation)  # first, as it may name itself
            self._initialise(content, declared)
        return self.variables[symbol]

    def initial(self, symbol: str) -> Array:
        """The bytes that a variable starts with."""
        declared = self._declaration(symbol)
        content = np.zeros(declared.size, np.uint8)
        self._initialise(content, declared)
        return content

    def address_of(self, symbol: str) -> int:
        found = self.module.symbol(symbol)
        if isinstance(found, Function):
            return FUNCTIONS + list(self.module.functions).index(found.name)
        return self.variable(symbol).address

    def _declaration(self, symbol: str) -> Variable:
        scope, _, name = symbol.rpartition(":")
        declared = self.module.symbol(name, self.module.functions.get(scope))
        if (
            not isinstance(declared, Variable)
            or declared.linkage == "extern"
            or declared.space not in ("global", "const")
        ):
            raise Unsupported(f"`{label_of(symbol)}` is defined outside this file")
        if declared.size > _MOST_VARIABLE_BYTES:
            raise MemoryError
        return declared

    def _initialise(self, content: Array, declared: Variable) -> None:
        literal, addresses = data.image(declared)
        image, size = bytearray(literal), declared.element_bytes
        for offset, operand in addresses:
            value = self._evaluate(operand) % 256**size
            image[offset : offset + size] = value.to_bytes(size, "little")
        content[: len(image)] = np.frombuffer(image, np.uint8)[: declared.size]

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
