"""The launches that a kernel's signature, bounds and shared arrays suggest, the likeliest first."""

import keyword
import math
import re
from collections.abc import Iterator

from msgspec.structs import replace

from ptxscope.hardware.architectures import MAX_BLOCK_THREADS, WARP_SIZE
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch import draft
from ptxscope.launch.dtypes import is_float
from ptxscope.launch.expressions import Expression, Shape
from ptxscope.launch.spec import Argument, LaunchSpec
from ptxscope.launch.target import Target
from ptxscope.outputs.guessing.tight_launches import OVERSIZED
from ptxscope.ptx.decode import names_in
from ptxscope.ptx.model import Variable

_DYNAMIC_SHARED = 16384
_RAGGED_SHARE = 25 / 32  # of a round size: it leaves the last warp part full
_SHORT_OF_A_TILE = 7  # so that the last tile is part full
_INDEX_LIMIT = 16  # of the integers in a buffer, which may be indices
_STRIDE = re.compile(r"stride|pitch|^ld", re.IGNORECASE)


def names_used(kernel: Kernel) -> set[str]:
    return set(names_in(operand for each in kernel.ptx for operand in each.operands))


def _shared_arrays(kernel: Kernel) -> list[int]:
    """Returns the size of each shared array in bytes, and 0 for the dynamic one."""
    variables = [each for each in kernel.reachable if isinstance(each, Variable)]
    variables += kernel.function.variables.values() if kernel.function else ()
    return [each.size for each in variables if each.space == "shared"]


def _grid(used: set[str]) -> list[Expression]:
    """Makes a grid with one block along each axis that the kernel ignores.

    More would all do the same work.
    """
    spans: dict[str, Expression] = {"x": "blocks", "y": "blocks", "z": 2}
    grid = [span if f"%ctaid.{axis}" in used else 1 for axis, span in spans.items()]
    while grid[1:] and grid[-1] == 1:
        grid.pop()
    return grid


def candidates(kernel: Kernel, successor: Kernel | None) -> Iterator[LaunchSpec]:
    target, grid = target_of(kernel), _grid(names_used(kernel))
    constants = _constants(kernel, target)
    sizes: list[str] = []
    args = [
        _oversized(draft.argument(n, each), n, sizes) for n, each in enumerate(target.parameters)
    ]
    is_dynamic = any(0 in _shared_arrays(each) for each in (kernel, successor) if each)
    blocks = list(dict.fromkeys(likely_blocks(kernel) + likely_blocks(successor or kernel)))
    few, more = ({"blocks": count} if "blocks" in grid else {} for count in (2, 3))
    for block, round_size, ragged in _extents(blocks, len(grid), len(sizes)):
        for distinct in (True, False) if len(sizes) > 1 else (True,):
            check: list[Shape] = [
                {**few, **dict.fromkeys(sizes, round_size)},
                {**more, **_ragged(sizes, ragged, distinct)},
            ]
            yield LaunchSpec(
                kernel=target.name,
                grid=grid,
                block=[*block],
                shared_bytes=_DYNAMIC_SHARED if is_dynamic else 0,
                args=args,
                globals=constants,
                check=check if check[0] else None,
            )


def _extents(
    blocks: list[tuple[int, ...]], axes: int, sizes: int
) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """Yields each block with a round size and a ragged one."""
    for block in blocks if axes > 1 and sizes else ():
        if len(block) > 1:  # several tiles each way, or a swapped block index would not show
            yield block, 2 * max(block), 3 * max(block) - _SHORT_OF_A_TILE
    for block in blocks:
        # A lone size may be that of a row which one block covers; several multiply, so stay small.
        size = block[0] if len(block) == axes == 1 and sizes < 3 else WARP_SIZE
        yield block, size, int(size * _RAGGED_SHARE)


def _oversized(argument: Argument, index: int, sizes: list[str]) -> Argument:
    """Makes a buffer large and filled, and an integer a size of its own, added to `sizes`."""
    if argument.object_keys:  # the kernel sees its size, so it cannot be cut down afterwards
        return argument
    if argument.fields is not None:
        fields = [_oversized(each, n, sizes) for n, each in enumerate(argument.fields)]
        return replace(argument, fields=fields)
    if argument.shape is not None:
        if "int" in str(argument.dtype):
            argument = replace(argument, fill="integers", high=_INDEX_LIMIT)
        return replace(argument, shape=[OVERSIZED], output=False)
    if argument.value == "n":
        return replace(argument, value=_new_size(argument.name, sizes))
    if isinstance(argument.value, list) and "n" in argument.value:  # a vector, such as uint3
        lanes = "xyzw"[: len(argument.value)]
        return replace(argument, value=[_new_size(f"{argument.name}_{x}", sizes) for x in lanes])
    if isinstance(argument.value, list) and is_float(str(argument.dtype)):
        steps = range(index, index + len(argument.value))
        return replace(argument, value=[_unlike_float(step) for step in steps])
    if isinstance(argument.value, float):
        return replace(argument, value=_unlike_float(index))
    return argument


def _unlike_float(number: int) -> float:
    """Returns a float that is exact in every type. No two are alike, so that a swap shows."""
    return 0.5 + 0.25 * number


def _new_size(name: str, sizes: list[str]) -> str:
    """Adds a size named after a parameter, changed if that name is taken or is no identifier."""
    name = re.sub(r"\W", "_", name)
    while keyword.iskeyword(name) or name in ("blocks", *sizes):
        name += "_"
    sizes.append(name)
    return name


def _ragged(sizes: list[str], largest: int, distinct: bool) -> Shape:
    """Gives the sizes unequal values, so that a swap shows.

    A stride must cover its row, so it stays the largest.
    """
    ranks = {
        name: 0 if _STRIDE.search(name) else len(sizes) - 1 - n for n, name in enumerate(sizes)
    }
    return {name: max(largest - 2 * rank * distinct, 1) for name, rank in ranks.items()}


def likely_blocks(kernel: Kernel) -> list[tuple[int, ...]]:
    """Returns the block shapes that the kernel suggests, the likeliest first."""
    attributes, used, shared = kernel.machine.attributes, names_used(kernel), _shared_arrays(kernel)
    if required := attributes.get("reqntid"):
        return [required]
    bound = math.prod(attributes.get("maxntid", (MAX_BLOCK_THREADS,)))
    tiles = sorted((size // 4 for size in shared if size), reverse=True)  # one float for a thread
    counts = [bound] if bound < MAX_BLOCK_THREADS else []
    counts += [n for n in tiles if n % WARP_SIZE == 0 and n > WARP_SIZE]
    counts += [WARP_SIZE * n for n in tiles if n in (4, 8, 16)]  # one for a warp
    counts += [n // 4 for n in tiles if n % 512 == 0]  # four for a thread
    shapes: list[tuple[int, ...]] = [
        (n,) for n in (*counts, 128, 256, WARP_SIZE, MAX_BLOCK_THREADS)
    ]
    # A kernel that reads all three axes is more likely ranking its threads than using them.
    if "%tid.y" in used and ("%tid.z" not in used or "%ctaid.y" in used):
        squares = [(side, side) for side in map(math.isqrt, tiles) if side in (8, 16, 32)]
        shapes = [*squares, (16, 16), (32, 8), (8, 8)]
    return [shape for shape in dict.fromkeys(shapes) if math.prod(shape) <= bound]


def _constants(kernel: Kernel, target: Target) -> dict[str, Argument]:
    """Fills the blank `__constant__` variables as a host would, since zeros hide most changes."""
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
