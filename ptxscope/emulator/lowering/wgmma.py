"""`wgmma`: products that four warps make together, while they go on with other work."""

from collections.abc import Iterable, Sequence

from ptxscope.emulator.lowering import products, summations
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands
from ptxscope.emulator.lowering.products import element_bits, element_number, gather_warp
from ptxscope.emulator.lowering.program import WARP
from ptxscope.emulator.lowering.warps import meet_warpgroup
from ptxscope.ptx.decode import names_in, reads, writes
from ptxscope.ptx.model import Compound, Instruction, Operand

_ROWS, _THREADS = 64, 4 * WARP
_DEPTH_BITS = 256


def _fragments(operands: Sequence[Operand]) -> list[Operand]:
    """The accumulator, and A if it is in registers."""
    return [each for each in operands[:2] if isinstance(each, Compound)]


def _numbers(code: Operands, names: Iterable[str]) -> list[int]:
    """Returns the numbers by which core/instructions/wgmma.cpp knows these registers."""
    return [
        code.register(name, declared)[0] // 2
        for name in names
        if (declared := code.declaration(name)) and declared.lanes == 1
    ]


def _awaited_by_ptxas(blocks: Iterable[Sequence[Instruction]]) -> dict[int, set[str]]:
    """Maps an instruction's `id` to the accumulators that it may read without waiting.

    Triton adds up an FP8 product's partial sums between the product and its commit, and ptxas puts
    a wait before those additions.
    """
    found: dict[int, set[str]] = {}
    for block in blocks:
        accumulators: set[str] = set()
        between: dict[int, set[str]] = {}
        for each in block:
            if each.opcode.startswith("wgmma.mma_async"):
                accumulators = accumulators | set(names_in(each.operands[:1]))
            elif each.opcode.startswith("wgmma.commit_group"):
                found |= between
                accumulators, between = set(), {}
            elif accumulators and each.name != "mov":
                between[id(each)] = accumulators
    return found


class RegisterWatch:
    """Tells the core of each use of a register that a product in flight may hold."""

    def __init__(self, code: Operands, blocks: Iterable[Sequence[Instruction]]) -> None:
        self.code, self.awaited = code, _awaited_by_ptxas(blocks)
        instructions = code.function.instructions
        self.names = {
            name
            for each in instructions
            if each.name == "wgmma"
            for name in names_in(_fragments(each.operands))
        }
        moves = [
            (set(names_in(each.operands[1:])), set(names_in(each.operands[:1])))
            for each in (instructions if self.names else ())
            if each.name == "mov"
        ]
        while more := {n for old, new in moves if old & self.names for n in new} - self.names:
            self.names |= more

    def before(self, instruction: Instruction) -> None:
        if not self.names or instruction.name == "wgmma":
            return
        code = self.code
        awaited = self.awaited.get(id(instruction))
        unawaited = self.names - awaited if awaited else self.names
        read, written = (
            _numbers(code, (name for name in uses(instruction, code.function) if name in watched))
            for uses, watched in ((reads, unawaited), (writes, self.names))
        )
        if read or written:
            is_move = instruction.name == "mov"
            code.emit("touch_registers", table=read + written, immediate=len(read), mode=is_move)


def _multiply(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    m, n, k = products.shape_of(op)
    result, left, right = op.types
    sums = products.sum_type(op, result, left, right)
    sparsity = products.sparsity(code, op, operands := list(operands), at=3)
    stored = k // 2 if sparsity else k
    accumulator, a, b, adds, *immediates = operands
    is_in_registers = isinstance(a, Compound)
    # Integers have no signs. Only 16-bit types can be transposed, and A not if it is in registers.
    signs, transposes = immediates[:2] or [1, 1], [0, 0, *immediates[2:]][-2:]
    totals = [code.read(each, "b32") for each in code.items(accumulator)]
    fragment = [code.read(each, "b32" if is_in_registers else "b64") for each in code.items(a)]
    if (
        (m, len(fragment)) != (_ROWS, 4 if is_in_registers else 1)
        or {stored * element_bits(op, each) for each in (left, right)} != {_DEPTH_BITS}
        or len(totals) * 64 != n * element_bits(op, result)
        or not all(isinstance(each, int) for each in (*signs, *transposes))
    ):
        raise op.unknown()
    gather_warp(code, op, orders_memory=True)
    fields = [n, *map(element_number, (left, right, sums))]
    fields += [*(each != 1 for each in signs), *(each != 0 for each in transposes)]
    fields += [bool(sparsity), sparsity.selector if sparsity else 0]
    fields += summations.summation(code, op, left).encoded()
    code.emit(
        "wgmma",
        results := [code.temporary() for _ in totals],
        [
            products.noise_seed(code),
            code.read(adds, "pred"),
            code.read(b, "b64"),
            sparsity.metadata if sparsity else code.uniform(0),
            *totals,
            *fragment,
        ],
        table=fields + _numbers(code, names_in(_fragments(operands))),
        remedy="wait for it with wgmma.wait_group",
    )
    code.write_all(accumulator, results, "b32")
    code.flops = (products.flops_type(left), 2 * m * n * stored // _THREADS)


def _fence(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    gather_warp(code, op)
    code.emit("fence_products")


def _commit(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    gather_warp(code, op)
    code.emit("commit_products")


def _wait(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    (pending,) = operands
    if not isinstance(pending, int):
        raise op.unknown()
    gather_warp(code, op)
    meet_warpgroup(code)
    code.emit("wait_for_products", immediate=pending)


TABLE = products.by_second_word(
    "wgmma",
    {
        "mma_async": _multiply,
        "fence": _fence,
        "commit_group": _commit,
        "wait_group": _wait,
    },
)
