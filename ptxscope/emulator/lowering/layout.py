"""Where a kernel's parameters and shared variables lie. core/interface.h explains the addresses."""

from collections.abc import Iterator
from typing import NamedTuple

from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.ptx import counts
from ptxscope.ptx.decode import names_in
from ptxscope.ptx.model import Function, Module, Variable
from ptxscope.support.core_interface import CORE

SHARED_WINDOW: int = CORE.kSharedWindow
LOCAL_WINDOW: int = CORE.kLocalWindow
FUNCTIONS = 1 << 62  # where function pointers point
SHARED_OFFSET_BITS: int = CORE.kSharedOffsetBits
_DYNAMIC_ALIGNMENT = 16
# Cooperative groups keep their scratch in the first kilobyte. Leaving it free on every target
# changes no bank and no alignment.
_RESERVED = Variable(
    "%reserved_smem_offset_1", "shared", "b8", dimensions=(CORE.kReservedSharedBytes,)
)


class SharedVariable(NamedTuple):
    name: str
    offset: int
    size: int


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % max(alignment, 1)


def packed(variables: tuple[Variable, ...]) -> tuple[dict[str, int], int]:
    """The offset of each, laid out as in C, and where the last ends."""
    offsets, end = {}, 0
    for each in variables:
        offsets[each.name] = aligned(end, each.alignment)
        end = offsets[each.name] + each.size
    return offsets, end


def scoped_name(name: str, function: Function) -> str:
    return f"{function.name}:{name}" if name in function.variables else name


class Layout:
    def __init__(self, module: Module, kernel: Function) -> None:
        self.module = module
        reached = counts.reachable(module, kernel)
        self.functions = [
            each for each in reached if isinstance(each, Function) and each.body is not None
        ]
        self.parameters, self.parameter_bytes = packed(kernel.parameters)
        self.shared: list[SharedVariable] = []  # the first is the dynamic one; none if none is used
        self._shared_addresses: dict[str, int] = {}
        self._place_shared(kernel)

    def shared_address(self, name: str, function: Function) -> int | None:
        return self._shared_addresses.get(scoped_name(name, function))

    def symbol(self, name: str, function: Function) -> str | None:
        """A loaded module's name for a global or constant variable, or for a function."""
        found = self.module.symbol(name, function)
        if isinstance(found, Variable) and found.linkage == "extern":
            raise Unsupported(f"`{name}` is defined outside this file")
        if isinstance(found, Variable):
            return scoped_name(name, function) if found.space in ("global", "const") else None
        return found.name if found else None

    def _place_shared(self, kernel: Function) -> None:
        """Lays out the shared variables in use as ptxas does: aligned, with no holes filled."""
        used = {
            scoped_name(name, function)
            for function in self.functions
            for name in set(names_in(o for each in function.instructions for o in each.operands))
        }
        static: list[SharedVariable] = []
        dynamic: list[SharedVariable] = []
        end = _RESERVED.size
        if _RESERVED.name in used:
            static.append(SharedVariable(_RESERVED.name, 0, end))
        for key, variable in self._shared_in_order(kernel):
            if variable.size and key in used:
                static.append(SharedVariable(key, aligned(end, variable.alignment), variable.size))
                end = static[-1].offset + variable.size
        for key, variable in self._shared_in_order(kernel):
            if not variable.size:
                end = aligned(end, max(variable.alignment, _DYNAMIC_ALIGNMENT))
                dynamic += [SharedVariable(key, end, 0)] if key in used else []
        if len(static) >= CORE.kSharedVariables:
            raise Unsupported("it has too many shared variables")
        if static or dynamic:
            self.shared = [dynamic[0] if dynamic else SharedVariable("", end, 0), *static]
        self._shared_addresses = {each.name: each.offset for each in dynamic} | {
            each.name: number << SHARED_OFFSET_BITS | each.offset
            for number, each in enumerate(static, 1)
        }

    def _shared_in_order(self, kernel: Function) -> Iterator[tuple[str, Variable]]:
        def own(function: Function) -> list[tuple[str, Variable]]:
            return [
                (scoped_name(name, function), each) for name, each in function.variables.items()
            ]

        module_wide = self.module.variables.items()
        ordered = [item for item in module_wide if item[1].linkage in ("visible", "weak")]
        ordered += own(kernel)
        ordered += (item for item in module_wide if item[1].linkage not in ("visible", "weak"))
        for function in self.module.functions.values():
            ordered += [] if function.is_kernel else own(function)
        return (item for item in ordered if item[1].space == "shared")
