"""How each target's tensor cores sum their products. sums.cpp does the arithmetic.

Those of sm_90 were measured on an H100. The others are from Microsoft's MMA-Sim and from Khattak
and Mikaitis's MATLAB-tensor-core. Which instructions ptxas builds out of others was read from its
machine code. The target is the one that the kernel runs on, which may be newer than its PTX.
"""

from typing import NamedTuple

from ptxscope.emulator.lowering.formats import IEEE_ROUNDINGS
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Operands
from ptxscope.emulator.lowering.products import ELEMENTS
from ptxscope.support.core_interface import CoreEnum, field_names

_WHOLE_DEPTH = 256


class Method(CoreEnum):
    """How products are summed."""


class Summation(NamedTuple):
    method: Method
    block: int = _WHOLE_DEPTH  # products that are summed before each rounding
    kept_bits: int = 0  # below the greatest exponent in a block
    reach: int = 0  # how far that exponent may lie below the result's least normal one
    rounding: int = 0  # of a chain

    def encoded(self) -> list[int]:
        return [getattr(self, name) for name in field_names("EncodedSummation")]


class _TensorCore(NamedTuple):
    block: int  # of 16-bit elements; of other sizes, as many as take the same room
    kept_bits: int
    fp8_kept_bits: int
    reach: int


_CORES = {
    70: _TensorCore(4, 23, 23, 5),
    75: _TensorCore(8, 24, 13, 6),  # up to sm_89, which is the first with FP8
    90: _TensorCore(16, 25, 13, 7),
    100: _TensorCore(16, 25, 25, 7),
}
_WIDENS_FP8_MMA = range(90, 120)
_SCALED_FP4_KEPT_BITS = 35
_LAST_WITH_QUADS = 75


def _core(code: Operands) -> _TensorCore:
    """Returns the target's tensor core.

    One that is not listed is taken for the nearest before it.
    """
    listed = (each for each in _CORES if each <= code.draft.capability)
    return _CORES[max(listed, default=min(_CORES))]


def summation(
    code: Operands, op: Modifiers, kind: str, stored: int = 0, is_scaled_fp4: bool = False
) -> Summation:
    """Says how a product is summed, by the type of its A.

    An `mma` gives how much of its depth A stores.
    """
    core, (bits, family) = _core(code), ELEMENTS[kind]
    if family == "f64":
        return Summation(
            Method.CHAINED, rounding=IEEE_ROUNDINGS.index(op.take(*IEEE_ROUNDINGS) or "rn")
        )
    if family == "int1":
        op.need("popc")
        return Summation(Method.DIFFERING if op.need("and", "xor") == "xor" else Method.CHAINED)
    if family.startswith("int"):
        return Summation(Method.CHAINED)
    if is_scaled_fp4:
        return Summation(Method.GROUPED, _WHOLE_DEPTH, _SCALED_FP4_KEPT_BITS, core.reach)
    if bits > 8:
        # ptxas builds a `wmma` of tf32 out of products that are four deep.
        block = 4 if op.name == "wmma" and kind == "tf32" else core.block * 16 // bits
        return Summation(Method.FUSED, block, core.kept_bits, core.reach)
    if op.name == "mma" and code.draft.capability in _WIDENS_FP8_MMA:
        return Summation(Method.WIDENED, stored // 2, core.kept_bits, core.reach)
    return Summation(Method.FUSED, 2 * core.block, core.fp8_kept_bits, core.reach)


def of_quads(code: Operands, op: Modifiers, result: str) -> Summation:
    """Says how an f16 `mma.m8n8k4` is summed. Later targets run it without their tensor cores."""
    if code.draft.capability <= _LAST_WITH_QUADS:
        return summation(code, op, "f16")
    return Summation(Method.SCALAR, 2 if result == "f16" else 4)
