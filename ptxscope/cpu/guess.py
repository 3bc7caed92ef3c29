"""Guesses a small launch from a kernel's signature, bounds and accesses.

Each candidate is tried with roomy buffers, at one round size and one ragged. The first under
which the kernel runs cleanly is kept, and its buffers are then cut to what it touched.
"""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ptxscope.cpu.run import Budget, Execution, execute
from ptxscope.errors import PtxscopeError
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch import draft
from ptxscope.launch.expressions import Expression, Shape
from ptxscope.launch.plan import bind
from ptxscope.launch.spec import Argument, Launch
from ptxscope.launch.target import Target
from ptxscope.ptx.counts import names_in
from ptxscope.ptx.model import Variable

STEPS = 150_000_000  # about two seconds, for all the guessing in one diff
NAME = Path("the guessed launch")
ROOMY = 1 << 17
_DYNAMIC_SHARED = 16384
_STRIDE = re.compile(r"stride|pitch|^ld", re.IGNORECASE)


class Guesser:
    def __init__(self, seed: int = 0) -> None:
        self.seed, self.steps_left = seed, STEPS
        self.last_cost = 0  # of the launch that was kept
        self.obstacle = ""  # why the last candidate was dropped

    def guess(self, kernel: Kernel) -> Launch | None:
        self.obstacle = ""
        for launch in _candidates(kernel):
            if runs := self._try(kernel, launch):
                fitted = _fitted(launch, runs)
                spread = _one_thread_each(fitted)
                return spread if spread and self._try(kernel, spread) else fitted
            if self.steps_left <= 0 or "does not know" in self.obstacle:
                break
        return None

    def _try(self, kernel: Kernel, launch: Launch) -> list[Execution] | None:
        runs = []
        for shape in launch.check_shapes:
            try:
                plan = bind(launch, target_of(kernel), shape, NAME)
            except PtxscopeError as error:
                self.obstacle = self.obstacle or str(error)
                return None
            # A quarter, since the comparison itself needs as much again on each side.
            runs.append(done := execute(kernel, plan, self.seed, Budget(self.steps_left // 4)))
            self.steps_left -= done.steps + STEPS // 200
            if done.run.fault or done.run.skipped or not done.run.written:
                reason = done.run.fault or done.run.skipped or "it writes nothing"
                self.obstacle = self.obstacle or re.sub(
                    r"it runs past .*--max-steps", "it runs too long", reason
                )
                return None
        self.last_cost = sum(run.steps for run in runs)
        return runs


def _candidates(kernel: Kernel) -> Iterator[Launch]:
    target = target_of(kernel)
    used = set(names_in(operand for each in kernel.ptx for operand in each.operands))
    variables = [each for each in kernel.reachable if isinstance(each, Variable)]
    variables += kernel.function.variables.values() if kernel.function else ()
    shared = [each.size for each in variables if each.space == "shared"]
    sizes: list[str] = []
    args = [_roomy(draft.argument(n, each), n, sizes) for n, each in enumerate(target.parameters)]
    grid: list[Expression] = [
        "blocks",
        "blocks" if "%ctaid.y" in used else 1,
        1 + ("%ctaid.z" in used),
    ]
    while grid[-1] == 1:
        grid.pop()
    for block, distinct in itertools.product(_blocks(kernel, used, shared), (True, False)):
        if not distinct and len(sizes) < 2:
            continue
        # A lone size may be that of a row which one block covers; several multiply, so stay small.
        is_flat = len(block) == 1 and len(grid) == 1
        round_size = block[0] if is_flat and len(sizes) < 3 else 32
        ragged = round_size * 25 // 32
        yield Launch(
            kernel=target.name,
            grid=grid,
            block=[*block],
            shared_bytes=_DYNAMIC_SHARED * (0 in shared),
            args=args,
            globals=_globals(kernel, target),
            check=[
                {"blocks": 2, **dict.fromkeys(sizes, round_size)},
                {"blocks": 3, **_ragged(sizes, ragged, distinct)},
            ],
        )


def _roomy(argument: Argument, index: int, sizes: list[str]) -> Argument:
    """Every buffer is large and filled, and every integer a size of its own, added to `sizes`."""
    if argument.fields is not None:
        return replace(
            argument, fields=[_roomy(f, n, sizes) for n, f in enumerate(argument.fields)]
        )
    if argument.shape is not None:
        argument = replace(argument, shape=[ROOMY], output=False)
        return (
            replace(argument, fill="integers", high=16)
            if "int" in str(argument.dtype)
            else argument
        )
    if argument.value == "n":
        sizes.append(argument.name)
        return replace(argument, value=argument.name)
    return (
        replace(argument, value=0.5 + 0.25 * index)
        if isinstance(argument.value, float)
        else argument
    )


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
    counts = [bound] * (bound < 1024) + [n for n in tiles if n % 32 == 0 and n > 32]
    counts += [32 * n for n in tiles if n in (4, 8, 16)]  # one for a warp
    shapes: list[tuple[int, ...]] = [(n,) for n in (*counts, 128, 256, 32, 1024)]
    # A kernel that reads all three axes is more likely ranking its threads than using them.
    if "%tid.y" in used and ("%tid.z" not in used or "%ctaid.y" in used):
        squares = [(side, side) for side in map(math.isqrt, tiles) if side in (8, 16, 32)]
        shapes = [*squares, (16, 16), (32, 8), (8, 8)]
    return [shape for shape in dict.fromkeys(shapes) if math.prod(shape) <= bound]


def _globals(kernel: Kernel, target: Target) -> dict[str, Argument]:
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


def _fitted(launch: Launch, runs: list[Execution]) -> Launch:
    args = []
    for argument in launch.args:
        if argument.shape is not None:
            extents = [run.extents.get(argument.name, 0) for run in runs]
            shape = _product_for(extents, launch) or argument.shape
            if extents[0] == extents[1] and argument.name in runs[0].run.written:
                shape = [extents[0]]
            is_output = not any(argument.name in run.run.read for run in runs)
            is_output = is_output and argument.name in runs[0].run.written
            argument = replace(argument, shape=shape)
            if is_output:
                argument = replace(argument, output=True, fill=None, high=None)
        args.append(argument)
    return replace(launch, args=args)


def _product_for(extents: list[int], launch: Launch) -> list[Expression] | None:
    """The fewest sizes, and a constant, whose product is the extent at both shapes."""
    shapes = launch.check_shapes
    for count in (1, 2, 3):
        for factors in itertools.combinations(list(shapes[0])[:8], count):
            products = [math.prod(shape[name] for name in factors) for shape in shapes]
            ratios = {extent / product for extent, product in zip(extents, products, strict=True)}
            if len(ratios) == 1 and (ratio := ratios.pop()).is_integer() and ratio:
                return [*factors, *[int(ratio)] * (ratio > 1)]
    return None


def _one_thread_each(launch: Launch) -> Launch | None:
    """Where a size bounds the threads, the grid should follow from it, and span several blocks."""
    shapes = [each.shape for each in launch.args if isinstance(each.shape, list)]
    if (
        launch.grid != ["blocks"]
        or not isinstance(launch.block, list)
        or len(launch.check_shapes[0]) != 2
    ):
        return None
    size = list(launch.check_shapes[0])[1]
    if any("blocks" in shape for shape in shapes) or not any(size in shape for shape in shapes):
        return None
    threads = int(launch.block[0])
    check: list[Shape] = [{size: 4 * threads}, {size: 4 * threads - 23}]
    return replace(launch, grid=[f"cdiv({size}, {threads})"], check=check)
