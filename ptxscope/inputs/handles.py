"""Finds the parameters that a kernel uses as textures, surfaces or tensor maps.

Their types do not tell: to the compiler, a texture object is an `unsigned long long`.
"""

from collections.abc import Iterable, Iterator

from ptxscope.launch.target import Handle, HandleKind
from ptxscope.ptx.decode import decode, names_in, sources
from ptxscope.ptx.model import Compound, Function, Instruction, Operand, type_bits

_KINDS: dict[str, HandleKind] = {
    **dict.fromkeys(("tex", "tld4"), "texture"),
    **dict.fromkeys(("suld", "sust", "sured"), "surface"),
    "cp": "tensor_map",
}
_FETCHED = {"f32": "float32", "s32": "int32", "u32": "uint32"}


def in_parameters(kernel: Function) -> dict[tuple[str, int], Handle]:
    """The kernel's handles, keyed by parameter symbol and the offset in that parameter."""
    uses = list(_uses(kernel.instructions))
    if not uses:
        return {}
    copies = {
        each.operands[0]: each.operands[1]
        for each in kernel.instructions
        if each.name in ("mov", "cvta") or each.opcode.startswith("ld.param")
    }
    read = set(names_in(part for each in kernel.instructions for part in sources(each)))
    found: dict[tuple[str, int], Handle] = {}
    for instruction, operand in uses:
        for _ in copies:  # at most, since copies may form a loop
            if operand not in copies:
                break
            operand = copies[operand]
        symbol, offset = operand.items[:2] if isinstance(operand, Compound) else (operand, 0)
        if isinstance(offset, int):
            handle, key = _handle(instruction, read), (str(symbol), offset)
            found[key] = max(found.get(key, handle), handle, key=lambda each: each.channels)
    return found


def kinds_used(instructions: Iterable[Instruction]) -> set[HandleKind]:
    return {_KINDS[instruction.name] for instruction, _ in _uses(instructions)}


def _uses(instructions: Iterable[Instruction]) -> Iterator[tuple[Instruction, Operand]]:
    for instruction in (each for each in instructions if each.name in _KINDS):
        for operand in instruction.operands:
            if isinstance(operand, Compound) and operand.kind == "tensor":
                yield instruction, operand.items[0]


def _handle(instruction: Instruction, read: set[str]) -> Handle:
    opcode, kind = decode(instruction.opcode), _KINDS[instruction.name]
    geometry = next((word for word in opcode.modifiers if word.lstrip("a")[1:] == "d"), "2d")
    axes = int(geometry[-2]) if geometry[-2].isdigit() else 2
    handle = Handle(kind, axes, is_layered=geometry.startswith("a"))
    if kind == "surface":
        bits = min(type_bits(opcode.types[0]) or 32, 32) if opcode.types else 32
        channels = min(8 * (opcode.access_bytes or 4) // bits, 4)
        return handle._replace(dtype=f"uint{bits}" if bits < 32 else "float32", channels=channels)
    if instruction.name == "tex" and opcode.types:
        results = list(names_in(instruction.operands[:1]))[:4]
        last = max((n for n, name in enumerate(results) if name in read), default=0)
        dtype = _FETCHED.get(opcode.types[0], "float16")
        may_filter = opcode.types == ("f32", "f32")
        return handle._replace(dtype=dtype, channels=1 << last.bit_length(), may_filter=may_filter)
    return handle
