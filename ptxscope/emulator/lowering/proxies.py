"""Proxy fences, and the tensor maps that a kernel makes for itself."""

import struct
from collections.abc import Sequence

from ptxscope.emulator.lowering import accesses, warps
from ptxscope.emulator.lowering.modifiers import Modifiers
from ptxscope.emulator.lowering.operands import Address, Operands, Rule
from ptxscope.emulator.lowering.program import WARP
from ptxscope.launch import tensor_maps
from ptxscope.ptx.model import Operand
from ptxscope.support.core_interface import CORE

_TO_ASYNC = {
    "shared": CORE.kSharedToAsync,
    "global": CORE.kGlobalToAsync,
    None: CORE.kSharedToAsync | CORE.kGlobalToAsync,
}
_TO_TENSOR_MAP = "tensormap::generic"


def _fence(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("proxy")
    proxy, address = op.need("async", "async::generic", _TO_TENSOR_MAP), code.uniform(0)
    if proxy == "async":
        mode = _TO_ASYNC[op.opcode.space]
    elif proxy == "async::generic":
        op.ignore("sync_restrict::")
        mode = CORE.kSharedToAsync
    elif op.opcode.order == "acquire":
        mode, address = CORE.kAcquiresMap, code.generic(code.address(operands[0], None))
    else:
        mode = CORE.kReleasesMap
    code.emit("proxy_fence", (), [address], mode=mode)


def _replace(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    op.need("replace")
    op.need("tile")
    offset, letter, count = tensor_maps.FIELDS[op.need(*tensor_maps.FIELDS)]
    size, place = struct.calcsize(letter), int(str(operands[1])) if count > 1 else 0
    if not 0 <= place < count or op.types[0] != "b1024":
        raise op.unknown()
    value = code.read(operands[-1], op.types[1])
    address = code.address(operands[0], op.opcode.space)
    field = Address(code.generic(address), offset + place * size, address.space)
    accesses.store(
        code, field, 8 * size, [code.widened(value) if size == 8 else code.narrowed(value)]
    )


def _copy_and_release(code: Operands, op: Modifiers, operands: Sequence[Operand]) -> None:
    """Copies a tensor map, a word in each lane, and then releases it."""
    op.ignore("cp_fenceproxy", _TO_TENSOR_MAP, "sync", "aligned")
    warps.converge(code, mode=CORE.kImpliesOrder)
    code.emit("require_whole")
    within = code.widened(code.by_lane(range(0, tensor_maps.SIZE, tensor_maps.SIZE // WARP)))
    target, source = (
        Address(code.bitwise("add", code.generic(code.address(operand, space)), within), 0, space)
        for operand, space in zip(operands, ("global", "shared"), strict=False)
    )
    accesses.store(code, target, 32, accesses.load(code, source, 32, 1))
    warps.converge(code, mode=CORE.kImpliesOrder)
    code.emit("proxy_fence", (), [code.uniform(0)], mode=CORE.kReleasesMap)


TABLE: dict[str, Rule] = {
    **dict.fromkeys(("fence.proxy", "membar.proxy"), _fence),
    "tensormap.replace": _replace,
    "tensormap.cp_fenceproxy": _copy_and_release,
}
