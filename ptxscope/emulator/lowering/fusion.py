"""Which `mul` and `add` ptxas makes one `fma` of, so that the sum takes the product unrounded.

- Neither names a rounding, both or neither have `.ftz`, and the `mul` has no guard and no `.sat`.
  An approximate division by a constant counts as a `mul`.
- Every use of the product is such a sum in its own basic block, which takes it once, and is reached
  through `mov` and `neg` alone.
- Sums are fused in order. In f32 and f64, those of a product with one use go first.

A cubin that does not record ptxas's options is taken to fuse. ptxas also fuses an approximate
division by a variable with a sum, where we round the quotient first.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxscope.emulator.lowering import floats
from ptxscope.emulator.lowering.emitter import bits_type
from ptxscope.emulator.lowering.formats import FLOATS
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands, bits_of
from ptxscope.emulator.lowering.program import Register
from ptxscope.ptx.decode import decode, reads, writes
from ptxscope.ptx.flow import Flow
from ptxscope.ptx.model import Float, Instruction, Operand

# The modifiers that each may have, besides `.ftz`.
_MODIFIERS = {
    **dict.fromkeys(("mul", "neg"), ()),
    **dict.fromkeys(("add", "sub"), ("sat",)),
    "div": ("approx", "full"),
}
_LARGEST_DIVISOR = 2.0**126  # whose reciprocal is normal


class _Form(NamedTuple):
    """What a product and its uses must have in common."""

    kind: str
    flushes: bool


@dataclass(eq=False)
class _Product:
    at: int  # in its block
    form: _Form
    factors: tuple[Operand, ...]
    uses: int = 0
    may_fuse: bool = True
    is_fused: bool = False  # into some sum
    outlives_factors: bool = False  # one is overwritten before a use
    registers: Sequence[Register] = ()  # the factors, once it is lowered


class _Term(NamedTuple):
    product: _Product
    is_negated: bool


@functools.cache
def _form(opcode: str) -> _Form | None:
    """Returns an opcode's form, or None if it can take no part in a fusion."""
    op = decode(opcode)
    if op.name not in _MODIFIERS or len(op.types) != 1 or op.types[0] not in floats.TYPES:
        return None
    if {*op.modifiers} - {"ftz", *_MODIFIERS[op.name]}:
        return None
    return _Form(op.types[0], "ftz" in op.modifiers)


class Fusion:
    """Fuses one function's sums.

    `enter` each block, then offer each of its instructions to `lower`.
    """

    def __init__(self, code: Operands, flow: Flow[Instruction]) -> None:
        self._code, self._flow = code, flow
        self._products: dict[int, _Product] = {}
        self._sums: dict[int, list[_Term | None]] = {}  # each with a term for each source
        self._fused: dict[int, tuple[int, _Term]] = {}  # the source that each takes unrounded

    def enter(self, block: int) -> None:
        self._products, self._sums, self._fused = {}, {}, {}
        if not self._code.variant.fuses:
            return
        for name, term in self._follow_products(self._flow.blocks[block]).items():
            if term.product.may_fuse and name in self._live_after[block]:
                term.product.may_fuse = False
        # Products with one use go first, but not among halves.
        for at in self._sums:
            self._choose(at, lambda product: product.uses == 1 and "16" not in product.form.kind)
        for at in self._sums:
            if at not in self._fused:
                self._choose(at, lambda product: True)

    def lower(self, at: int, instruction: Instruction) -> bool:
        """Lowers the instruction if it is a fused sum, and says whether it was."""
        if at in self._fused:
            self._lower_sum(instruction, *self._fused[at])
        elif (product := self._products.get(at)) and product.is_fused:
            self._keep_factors(product)
        return at in self._fused

    def _choose(self, at: int, is_due: Callable[[_Product], bool]) -> None:
        """Fuses a sum with its less used product, or the left one. The other then fuses no more."""
        terms = [(side, x) for side, x in enumerate(self._sums[at]) if x and x.product.may_fuse]
        terms.sort(key=lambda each: each[1].product.uses)
        if terms and is_due(terms[0][1].product):
            _, winner = self._fused[at] = terms[0]
            winner.product.is_fused = True
            for _, loser in terms[1:]:
                loser.product.may_fuse = False

    def _follow_products(self, block: Sequence[Instruction]) -> dict[str, _Term]:
        """Finds the products and their uses. Gives the registers that hold one at the end."""
        held: dict[str, _Term] = {}
        written_at: dict[str, int] = {}
        for at, each in enumerate(block):
            factors = self._factors(each)
            if not (held or factors):
                continue
            result = self._note_uses(at, each, held)
            for term in filter(None, self._sums.get(at, ())):
                since = (written_at.get(str(name), -1) for name in term.product.factors)
                term.product.outlives_factors |= max(since) >= term.product.at
            for name in writes(each, self._code.function):
                written_at[name] = at
                if (old := held.pop(name, None)) and each.guard is not None:
                    old.product.may_fuse = False
            if factors and (form := _form(each.opcode)):
                self._products[at] = _Product(at, form, factors)
                result = _Term(self._products[at], False)
            if result:
                held[str(each.operands[0])] = result
        return held

    def _factors(self, each: Instruction) -> tuple[Operand, ...]:
        """Returns a product's factors. An approximate division by a constant is a product too."""
        if each.name not in ("mul", "div") or len(each.operands) != 3:
            return ()
        if not (_form(each.opcode) and self._sets_register(each)):
            return ()
        if each.name == "mul":
            return each.operands[1:]
        divisor = self._code.constant(each.operands[2], "f32")
        if not (divisor and 1 / _LARGEST_DIVISOR <= abs(divisor) <= _LARGEST_DIVISOR):
            return ()
        return each.operands[1], Float.of(1 / divisor)

    def _sets_register(self, each: Instruction) -> bool:
        """Whether the instruction sets one whole register, in every thread."""
        return each.guard is None and writes(each, self._code.function) == [*each.operands[:1]]

    def _note_uses(self, at: int, each: Instruction, held: dict[str, _Term]) -> _Term | None:
        """Notes an instruction's uses of products.

        Returns the term that it passes on to its result, if any.
        """
        used = [held[name].product for name in reads(each, self._code.function) if name in held]
        if not used:
            return None
        terms = [held.get(str(source)) for source in each.operands[1:]]
        if len(terms) == 1 and terms[0] and self._sets_register(each):
            product, is_negated = terms[0]
            if each.name == "mov":
                return terms[0]
            # ptxas negates a bf16x2 with an `fma` of its own.
            if each.name == "neg" and _form(each.opcode) == product.form != ("bf16x2", False):
                return _Term(product, not is_negated)
        added: list[_Product] = []
        if each.name in ("add", "sub") and len(terms) == 2:
            self._sums[at] = terms
            added = [term.product for term in terms if term]
        for product in used:
            product.uses += 1
            product.may_fuse &= added.count(product) == 1 and _form(each.opcode) == product.form
        return None

    @functools.cached_property
    def _live_after(self) -> list[set[str]]:
        """For each block, the registers whose values at its end may be read later."""
        flow, function = self._flow, self._code.function
        wanted: list[tuple[int, str]] = []  # at the start of that block
        replaced: list[set[str]] = [set() for _ in flow.blocks]
        for number, block in enumerate(flow.blocks):
            for each in block:
                wanted += ((number, x) for x in reads(each, function) if x not in replaced[number])
                if each.guard is None:
                    replaced[number].update(writes(each, function))
        live = [{x.name for x in function.returns if not after} for after in flow.successors]
        wanted += ((n, name) for n, names in enumerate(live) for name in names - replaced[n])
        while wanted:
            number, name = wanted.pop()
            for before in flow.predecessors[number]:
                if name not in live[before]:
                    live[before].add(name)
                    wanted += [] if name in replaced[before] else [(before, name)]
        return live

    def _keep_factors(self, product: _Product) -> None:
        code = self._code
        product.registers = [code.read(each, product.form.kind) for each in product.factors]
        if product.outlives_factors:
            product.registers = [code.pure(f"mov.{bits_type(x)}", x) for x in product.registers]

    def _lower_sum(self, instruction: Instruction, side: int, term: _Term) -> None:
        code, packed = self._code, term.product.form.kind
        kind = packed.removesuffix("x2")
        bits = FLOATS[kind].bits
        signs = sum(1 << end - 1 for end in range(bits, bits_of(packed) + 1, bits))
        (a, b), c = term.product.registers, code.read(instruction.operands[2 - side], packed)
        subtracts = instruction.name == "sub"
        if term.is_negated != (subtracts and side == 1):
            a = code.with_constant("xor", a, signs)
        if subtracts and side == 0:
            c = code.with_constant("xor", c, signs)
        op = Modifiers("fma" + instruction.opcode.removeprefix(instruction.name))
        floats.compute_into(code, op, instruction.operands[0], [a, b, c])
        op.finish()
        code.flops = (kind, bits_of(packed) // bits)  # the product has counted its own
