"""Guesses a small launch from a kernel's signature, bounds and accesses.

Each candidate is tried with oversized buffers, at one round size and one ragged. The first under
which the kernel runs cleanly is kept, and its buffers are then cut to what it touched.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ptxscope.emulator.runs import Budget
from ptxscope.errors import PtxscopeError
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch import draft
from ptxscope.launch.expressions import Expression, Shape
from ptxscope.launch.plan import bind
from ptxscope.launch.spec import Argument, Launch
from ptxscope.launch.target import Target
from ptxscope.outputs.execution import Execution, execute
from ptxscope.pipeline import fitting
from ptxscope.pipeline.fitting import OVERSIZED
from ptxscope.ptx.decode import names_in
from ptxscope.ptx.model import Variable

STEPS = 1_500_000_000  # about two seconds, for all the guessing in one diff
NAME = Path("the guessed launch")
TOO_LONG = "it runs too long"
_DYNAMIC_SHARED = 16384
_STRIDE = re.compile(r"stride|pitch|^ld", re.IGNORECASE)


class Guesser:
    def __init__(self, seed: int = 0) -> None:
        self.seed, self.steps_left = seed, STEPS
        self.last_cost = 0  # of the launch that was kept
        self.obstacle = ""  # why the last candidate was dropped
        self._is_hopeless = False  # the emulator lacks something that the kernel needs

    def guess(self, kernel: Kernel) -> Launch | None:
        self.obstacle, self._is_hopeless = "", False
        for launch in _candidates(kernel):
            if runs := self._try(kernel, launch):
                return self._refined(kernel, launch, runs)
            if self.steps_left <= 0 or self._is_hopeless:
                break
        return None

    def _refined(self, kernel: Kernel, launch: Launch, runs: list[Execution]) -> Launch:
        filled = fitting.with_tables(launch, target_of(kernel), runs[0])
        if filled != launch and (again := self._try(kernel, filled)):
            launch, runs = filled, again
        launch = fitting.fitted(launch, runs)
        # A kernel that reads the size of the grid most likely strides over it.
        for passes in (3, 1) if "%nctaid.x" in _names_used(kernel) else (1,):
            spread = fitting.grid_from_size(launch, passes)
            if (
                spread
                and (again := self._try(kernel, spread))
                and fitting.is_covered(spread, again[0])
            ):
                return fitting.fitted(spread, again)
        return launch

    def _try(self, kernel: Kernel, launch: Launch) -> list[Execution] | None:
        target, runs = target_of(kernel), []
        for shape in launch.check_shapes:
            try:
                plan = bind(launch, target, shape, NAME)
            except PtxscopeError as error:
                self.obstacle = self.obstacle or str(error)
                return None
            # A quarter, since the comparison itself needs as much again on each side.
            runs.append(done := execute(kernel, plan, self.seed, Budget(self.steps_left // 4)))
            self.steps_left -= done.steps + STEPS // 200
            if done.run.fault or done.run.skipped or not done.run.written:
                reason = done.run.fault or done.run.skipped or "it writes nothing"
                self.obstacle = self.obstacle or (TOO_LONG if done.run.is_over_budget else reason)
                self._is_hopeless = bool(done.run.skipped) and not done.run.is_over_budget
                return None
        self.last_cost = sum(run.steps for run in runs)
        return runs


def _names_used(kernel: Kernel) -> set[str]:
    return set(names_in(operand for each in kernel.ptx for operand in each.operands))


def _candidates(kernel: Kernel) -> Iterator[Launch]:
    target, used = target_of(kernel), _names_used(kernel)
    variables = [each for each in kernel.reachable if isinstance(each, Variable)]
    variables += kernel.function.variables.values() if kernel.function else ()
    shared = [each.size for each in variables if each.space == "shared"]
    constants = _constants(kernel, target)
    sizes: list[str] = []
    args = [
        _oversized(draft.argument(n, each), n, sizes) for n, each in enumerate(target.parameters)
    ]
    grid: list[Expression] = ["blocks"]
    if "%ctaid.y" in used or "%ctaid.z" in used:
        grid.append("blocks" if "%ctaid.y" in used else 1)
    if "%ctaid.z" in used:
        grid.append(2)
    for block, round_size, ragged in _extents(_blocks(kernel, used, shared), len(grid), len(sizes)):
        for distinct in (True, False) if len(sizes) > 1 else (True,):
            yield Launch(
                kernel=target.name,
                grid=grid,
                block=[*block],
                shared_bytes=_DYNAMIC_SHARED if 0 in shared else 0,
                args=args,
                globals=constants,
                check=[
                    {"blocks": 2, **dict.fromkeys(sizes, round_size)},
                    {"blocks": 3, **_ragged(sizes, ragged, distinct)},
                ],
            )


def _extents(
    blocks: list[tuple[int, ...]], axes: int, sizes: int
) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """Each block, with a round size and a ragged one."""
    for block in blocks if axes > 1 and sizes else ():
        if len(block) > 1:  # several tiles each way, or a swapped block index would not show
            yield block, 2 * max(block), 3 * max(block) - 7
    for block in blocks:
        # A lone size may be that of a row which one block covers; several multiply, so stay small.
        size = block[0] if len(block) == axes == 1 and sizes < 3 else 32
        yield block, size, size * 25 // 32


def _oversized(argument: Argument, index: int, sizes: list[str]) -> Argument:
    """Every buffer is large and filled, and every integer a size of its own, added to `sizes`."""
    if argument.fields is not None:
        fields = [_oversized(each, n, sizes) for n, each in enumerate(argument.fields)]
        return replace(argument, fields=fields)
    if argument.shape is not None:
        if "int" in str(argument.dtype):  # small, since they may be indices
            argument = replace(argument, fill="integers", high=16)
        return replace(argument, shape=[OVERSIZED], output=False)
    if argument.value == "n":
        sizes.append(argument.name)
        return replace(argument, value=argument.name)
    if isinstance(argument.value, float):
        return replace(argument, value=0.5 + 0.25 * index)
    return argument


def _ragged(sizes: list[str], largest: int, distinct: bool) -> Shape:
    """Unlike sizes expose a swapped one. A stride must cover its row, so it stays the largest."""
    ranks = {
        name: 0 if _STRIDE.search(name) else len(sizes) - 1 - n for n, name in enumerate(sizes)
    }
    return {name: max(largest - 2 * rank * distinct, 1) for name, rank in ranks.items()}


def _blocks(kernel: Kernel, used: set[str], shared: list[int]) -> list[tuple[int, ...]]:
    attributes = kernel.machine.attributes
    if required := attributes.get("reqntid"):
        return [required]
    bound = math.prod(attributes.get("maxntid", (1024,)))
    tiles = sorted((size // 4 for size in shared if size), reverse=True)  # one float for a thread
    counts = ([bound] if bound < 1024 else []) + [n for n in tiles if n % 32 == 0 and n > 32]
    counts += [32 * n for n in tiles if n in (4, 8, 16)]  # one for a warp
    shapes: list[tuple[int, ...]] = [(n,) for n in (*counts, 128, 256, 32, 1024)]
    # A kernel that reads all three axes is more likely ranking its threads than using them.
    if "%tid.y" in used and ("%tid.z" not in used or "%ctaid.y" in used):
        squares = [(side, side) for side in map(math.isqrt, tiles) if side in (8, 16, 32)]
        shapes = [*squares, (16, 16), (32, 8), (8, 8)]
    return [shape for shape in dict.fromkeys(shapes) if math.prod(shape) <= bound]


def _constants(kernel: Kernel, target: Target) -> dict[str, Argument]:
    """The host would fill these, and zeros would hide most changes."""
    loads = " ".join(each.opcode for each in kernel.ptx if each.opcode.startswith("ld.const"))
    width = next((bits for bits in (32, 64) if f".f{bits}" in loads), None)
    fills = {}
    for name in (name for name, space in target.blank.items() if space == "const"):
        variable = target.variables[name]
        if width and variable.nbytes % (width // 8) == 0:
            fills[name] = Argument(dtype=f"float{width}")
        else:
            fills[name] = Argument(dtype=variable.dtype, fill="integers", low=1, high=8)
    return fills
