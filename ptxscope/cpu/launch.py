"""One launch of a module: where its symbols lie, the calls between its functions, its budget."""

import array
import math

import numpy as np

from ptxscope.cpu.accesses import Access
from ptxscope.cpu.code import Code
from ptxscope.cpu.formats import Array
from ptxscope.cpu.memory import Memory, Region
from ptxscope.cpu.ordering import Ordering
from ptxscope.cpu.state import Frame, State, Tally, items
from ptxscope.cpu.stops import CannotRun, Fault
from ptxscope.cpu.threads import Lanes, Threads, block_width
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.launch.plan import Plan
from ptxscope.ptx import data
from ptxscope.ptx.model import Compound, Function, Instruction, Operand, Variable

LEAST_STEP = 4096  # an instruction costs NumPy about this many threads' worth, however few run it
_MAX_DEPTH = 200
_LEAST_SPARSE = 1 << 24
_RESERVED = Variable("%reserved_smem_offset_1", "shared", "b8", dimensions=(1024,))
_FUNCTIONS = 1 << 62  # where function pointers point


class Launch:
    def __init__(
        self, kernel: Kernel, plan: Plan, blocks: int, max_steps: int, max_bytes: int, races: bool
    ) -> None:
        assert kernel.build.module and kernel.function
        self.module, self.function, self.plan = kernel.build.module, kernel.function, plan
        self.offsets = [offset for offset, _ in kernel.machine.parameters]
        self.max_steps, self.steps = max_steps, 0
        self.memory = Memory(Ordering(blocks * block_width(plan)), max_bytes, races)
        self.rough = False
        self.tallies: list[Tally] = []
        self.history = array.array("i", [0, 0])  # the site that ran at each step
        self.current: Instruction | None = None
        self.buffers: dict[str, Region] = {}
        self._codes: dict[str, Code] = {}
        self._symbols: dict[str, int] = {}
        self._shared: dict[str, int] = {}

    def fill(self, seed: int, is_sample: bool) -> None:
        """A sample touches little, so its buffers may be zeros where they would not fit."""
        is_tight = 4 * sum(buffer.nbytes for buffer in self.plan.buffers) > self.memory.budget
        for buffer in self.plan.buffers:
            variable = self.module.variables.get(buffer.symbol or "")
            space, size = (variable.space, variable.size) if variable else ("global", buffer.nbytes)
            element = buffer.nbytes // max(math.prod(buffer.shape), 1) or 1
            is_arbitrary = isinstance(buffer.fill, str) and buffer.fill != "arange" and not variable
            is_sparse = is_sample and is_tight and is_arbitrary and size > _LEAST_SPARSE
            region = self.memory.allocate(buffer.name, space, size, element, is_sparse)
            if variable:
                self._initialise(region, variable)
            if not is_sparse:
                region.data[: buffer.nbytes] = buffer.initial(seed).reshape(-1).view(np.uint8)
            region.poison = region.poison if buffer.fill == "poison" else None
            self.buffers[buffer.name] = region
        arguments = self.plan.packed({name: region.base for name, region in self.buffers.items()})
        self.parameters = self.memory.allocate("parameters", "param", len(arguments))
        self.parameters.data[: len(arguments)] = np.frombuffer(arguments, np.uint8)
        self.parameters.poison = None

    def begin(self, blocks: Array) -> State:
        threads = Threads(self.plan, blocks)
        frame = Frame(self.function)
        self.memory.order.begin(threads)
        self.memory.begin(threads)
        self._shared = {}
        for parameter, offset in zip(self.function.parameters, self.offsets, strict=True):
            frame.addresses[parameter.name] = self.parameters.base + offset
        idle = Tally(Instruction("", (), None, None, 0))
        self.state = State(threads, self.memory, self.address_of, frame, threads.live, idle)
        return self.state

    def code(self, function: Function) -> Code:
        if function.name not in self._codes:
            self._codes[function.name] = Code(function, self.tallies, self.rough)
        return self._codes[function.name]

    def step(self, state: State, threads: int) -> None:
        state.tally.threads += threads
        self.memory.order.now += 1
        self.history.append(state.site)
        self.memory.order.roles.append(state.tally.role)
        self.steps += max(state.threads.count, LEAST_STEP) + LEAST_STEP * state.extra_steps
        state.extra_steps = 0
        if self.steps > self.max_steps:
            raise CannotRun(
                f"it runs past {self.max_steps:,} steps, and may never end; "
                "use a smaller shape, or raise --max-steps"
            )

    def address_of(self, frame: Frame, name: str) -> int | None:
        if name == _RESERVED.name:  # cooperative groups keep their scratch there
            return self._place(_RESERVED, frame.function)
        if name not in frame.addresses:
            if (symbol := self.module.symbol(name, frame.function)) is None:
                return None
            frame.addresses[name] = self._place(symbol, frame.function)
        return frame.addresses[name]

    def _place(self, symbol: Variable | Function, scope: Function) -> int:
        if isinstance(symbol, Function):
            return _FUNCTIONS + list(self.module.functions).index(symbol.name)
        label = names.name(symbol.name).rpartition("::")[2]
        if symbol.space in ("local", "param"):
            label = "arrays" if symbol.space == "local" else label
            return self.memory.allocate(label, "local", symbol.size).base
        key = f"{scope.name}:{symbol.name}" if symbol.name in scope.variables else symbol.name
        if symbol.space == "shared":
            key, size = (key, symbol.size) if symbol.size else ("", self.plan.shared_bytes)
            if key not in self._shared:
                region = self.memory.allocate(label, "shared", size)
                self._shared[key] = region.base
                if symbol is _RESERVED:  # its users clear their own bits, and ignore the rest
                    region.poison = None
            return self._shared[key]
        if symbol.linkage == "extern" or symbol.space not in ("global", "const"):
            raise CannotRun(f"`{label}` is defined outside this file")
        if key not in self._symbols:
            self._initialise(self.memory.allocate(label, symbol.space, symbol.size), symbol, key)
        return self._symbols[key]

    def _initialise(self, region: Region, variable: Variable, key: str | None = None) -> None:
        self._symbols[key or variable.name] = region.base
        content, addresses = data.image(variable)
        region.data[: len(content)] = np.frombuffer(content, np.uint8)
        region.poison = None
        size = variable.element_bytes
        for offset, operand in addresses:
            value = self._evaluate(operand) % 256**size
            region.data[offset : offset + size] = list(value.to_bytes(size, "little"))

    def _evaluate(self, operand: Operand) -> int:
        if isinstance(operand, int):
            return operand
        if isinstance(operand, str) and (symbol := self.module.symbol(operand)):
            return self._place(symbol, self.function)
        if isinstance(operand, Compound) and operand.kind in ("generic", "offset", "mask"):
            first, *rest = map(self._evaluate, operand.items)
            return (
                (rest[0] & first) // (first & -first)
                if operand.kind == "mask"
                else first + sum(rest)
            )
        raise CannotRun(f"the CPU executor does not know the initializer `{operand}`")

    def function_at(self, address: int, lanes: Lanes) -> str:
        if not 0 <= address - _FUNCTIONS < len(self.module.functions):
            raise Fault(
                f"{{thread}} calls address {address:#x}, which is no function", lanes.index[0]
            )
        return list(self.module.functions)[address - _FUNCTIONS]

    def enter(
        self, caller: Frame, at: int, call: Instruction, name: str, lanes: Lanes
    ) -> Frame | None:
        """The callee's frame; None for a function of the runtime, which is dealt with here."""
        function = self.module.symbol(name)
        groups = [each for each in call.operands if isinstance(each, Compound)]
        actuals = [str(item) for group in groups for item in items(group)]
        addresses = [self.address_of(caller, each) for each in actuals]
        if name == "vprintf":  # what it prints is no output
            return None
        if name == "__assertfail" and addresses[0]:
            text = self._string(addresses[0], lanes.index[:1]).replace("{", "(").replace("}", ")")
            raise Fault(f"assert `{text}` fails in {{thread}}", lanes.index[0])
        if not isinstance(function, Function) or function.body is None:
            raise CannotRun(f"it calls `{names.name(name)}`, which is defined outside this file")
        if None in addresses or len(addresses) != len(function.returns + function.parameters):
            raise CannotRun(f"the CPU executor cannot pass the arguments of `{names.name(name)}`")
        if len(caller.path) > 2 * _MAX_DEPTH:
            raise CannotRun(f"its calls nest deeper than {_MAX_DEPTH}")
        if (at, name) not in caller.callees:
            register_bytes = 4 * lanes.mask.size * len(function.instructions)
            self.memory.reserve(register_bytes, "local")
            frame = Frame(function, (*caller.path, at, len(caller.callees)), caller)
            formals = (each.name for each in function.returns + function.parameters)
            frame.addresses.update(zip(formals, filter(None, addresses), strict=True))
            caller.callees[at, name] = frame
        return caller.callees[at, name]

    def _string(self, pointer_at: int, thread: Array) -> str:
        address = int(Access(None, 8).load(self.state, np.array([pointer_at]), thread)[0][0, 0])
        region = self.memory.region_at(address)
        content = region.data[address - region.base :].tobytes() if region else b""
        return content.partition(b"\0")[0].decode(errors="replace")
