"""What recording works out once for each compiled kernel."""

import functools
from collections.abc import Collection

from ptxscope.emulator.device import Allocation
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.clusters import reaches_cluster
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.ptx import data as initializers
from ptxscope.ptx import float_flow
from ptxscope.ptx.model import Variable
from ptxscope.recording import pointers


class Signature:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        target = target_of(kernel)
        declared = enumerate(target.parameters)
        self.parameters = {each.name or f"arg{index}": each for index, each in declared}
        # Triton's hidden parameters point to its scratch memory, which holds no input or result.
        self.scratch = list(self.parameters)[len(self.parameters) - target.hidden_parameters :]
        # A program that sets no size gets clusters of one. In a launch file, that may be a slip.
        is_free = "reqnctapercluster" not in target.attributes
        self.cluster = (1, 1, 1) if is_free and any(map(reaches_cluster, kernel.ptx)) else None
        self.loads_pointers = pointers.loads_pointers(kernel)
        variables = [each for each in kernel.reachable if isinstance(each, Variable)]
        self._starts_with_addresses = {
            each.name: bool(initializers.image(each).addresses)
            for each in variables
            if _is_state(each)
        }

    @functools.cached_property
    def _accesses(self) -> float_flow.Accesses:
        function = self.kernel.function
        return float_flow.global_accesses(function) if function else float_flow.Accesses({}, {})

    def types_through(self, offsets: Collection[int]) -> tuple[set[str], set[str]]:
        """What it stores, and what it loads, through the pointers at these parameter offsets.

        With none, through the pointers that it finds in memory.
        """
        function, places = self.kernel.function, self.kernel.machine.parameters
        own = zip(function.parameters if function else (), places, strict=False)
        origins: list[float_flow.Parameter | None] = [
            (parameter.name, offset - start)
            for parameter, (start, size) in own
            for offset in offsets
            if 0 <= offset - start < size
        ]
        stored, loaded = (
            {kind for origin in origins or [None] for kind in table.get(origin, ())}
            for table in self._accesses
        )
        return stored, loaded

    def variables(self, module: LoadedModule) -> dict[Allocation, str]:
        """The module variables that a recording must hold, with their symbols.

        One that starts with addresses is left to the loader until the program changes it, since
        each side numbers its functions in its own way.
        """
        found = {}
        for symbol, has_addresses in self._starts_with_addresses.items():
            allocation = module.variable(symbol)
            if not has_addresses or (allocation.data != module.initial(symbol)).any():
                found[allocation] = symbol
        return found


def _is_state(variable: Variable) -> bool:
    """Whether the host can set it."""
    is_own = variable.linkage != "extern" and not names.is_made_up(variable.name)
    return is_own and variable.space in ("global", "const") and bool(variable.size)
