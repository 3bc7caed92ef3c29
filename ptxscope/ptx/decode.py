"""An opcode split into its parts, and the registers that an instruction reads and writes."""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, cast, get_args

from ptxscope.ptx.model import Compound, Function, Instruction, Operand, leaves, type_bits

Order = Literal["weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"]
Scope = Literal["cta", "cluster", "gpu", "sys"]
Role = Literal["read", "written", "updated"]  # "updated" is both read and written


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These compute their result from their operands alone.
ARITHMETIC = words("""abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos createpolicy
    cvt cvta div dp2a dp4a ex2 fma fns isspacep lg2 lop3 mad mad24 madc mapa max min mov mul mul24
    neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl shr sin slct sqrt sub subc szext
    tanh testp xor""")
# These also take in the operands of the warp's other lanes.
WARP_WIDE = words("activemask match mma movmatrix redux shfl vote")

_HAS_DESTINATION = (
    ARITHMETIC
    | WARP_WIDE
    | words("""alloca atom call elect getctarank istypep ld ldmatrix ldu mbarrier stacksave suld suq
    tex tld4 txq wmma vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2
    vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4""")
)
_HAS_NO_DESTINATION = words("bra brx nanosleep pmevent red setmaxnreg st stackrestore stmatrix")
# For these, one modifier says that there is a destination.
_DESTINATION_WITH = {"bar": "red", "barrier": "red", "tcgen05": "ld", "multimem": "ld_reduce"}

_PARTS = {
    "type": r"pred|(?:[bsuf]|bf|tf|u?e\dm|s2f)\d+(?:x\d+)?(?:_p\d+)?",
    "space": r"(?:global|local|shared|const|param)(?:::\w+)?",
    "vector": r"v\d\d?",
    "order": "|".join(get_args(Order)),
    "scope": "|".join((*get_args(Scope), "gl")),
}
_PART = re.compile("|".join(f"(?P<{part}>{pattern})" for part, pattern in _PARTS.items()))

# The order and scope of an instruction that names none, by how its opcode starts.
_DEFAULTS: dict[str, tuple[Order | None, Scope | None]] = {
    "ld.": ("weak", None),
    "ldu.": ("weak", None),
    "st.": ("weak", None),
    "atom.": ("relaxed", "gpu"),
    "red.": ("relaxed", "gpu"),
    "fence.proxy.": (None, None),
    "fence.": ("acq_rel", None),
    "membar.proxy.": (None, None),
    "membar.": ("sc", None),
    "barrier.cluster.arrive.": ("release", None),
    "barrier.cluster.wait.": ("acquire", None),
    "mbarrier.arrive.": ("release", "cta"),
    "mbarrier.arrive_drop.": ("release", "cta"),
    "mbarrier.test_wait.": ("acquire", "cta"),
    "mbarrier.try_wait.": ("acquire", "cta"),
    "mbarrier.expect_tx.": ("relaxed", "cta"),
    "mbarrier.complete_tx.": ("relaxed", "cta"),
}


@dataclass(frozen=True, slots=True)
class Opcode:
    """Every word of the opcode lands in one field, so that none can be overlooked."""

    text: str  # `ld.relaxed.gpu.global.L2::128B.v4.f32`
    name: str  # `ld`
    types: tuple[str, ...]  # as written, so a conversion's destination comes first
    spaces: tuple[str, ...]  # as written, so a copy's destination comes first; none if generic
    subspaces: tuple[str, ...]  # one for each space: `cluster` for `shared::cluster`, or ""
    vector: int  # 4 for `.v4`
    order: Order | None  # None for what takes no part in the memory model
    scope: Scope | None  # `membar.gl` is at `gpu`, and a volatile access at `sys`
    modifiers: tuple[str, ...]  # the rest, as written
    first: Role  # of the first operand, unless that is an address

    @property
    def space(self) -> str | None:
        return self.spaces[0] if self.spaces else None

    @property
    def access_bytes(self) -> int | None:
        """What one thread's load, store or atomic moves."""
        bits = next(filter(None, map(type_bits, self.types)), None)
        return bits and self.vector * bits // 8

    @property
    def is_wide(self) -> bool:
        """Whether its result has 64 bits."""
        return "wide" in self.modifiers or any(each.endswith("64") for each in self.types[:1])

    @property
    def reads_carry(self) -> bool:
        return self.name in ("addc", "subc", "madc")

    @property
    def writes_carry(self) -> bool:
        return "cc" in self.modifiers


@functools.cache
def decode(opcode: str) -> Opcode:
    name, *rest = opcode.split(".")
    found: dict[str | None, list[str]] = {part: [] for part in (*_PARTS, None)}
    for word in rest:
        part = match.lastgroup if (match := _PART.fullmatch(word)) else None
        is_repeat = part in ("vector", "order", "scope") and found[part]
        found[None if is_repeat else part].append(word)
    defaults = (pair for start, pair in _DEFAULTS.items() if f"{opcode}.".startswith(start))
    order, scope = next(defaults, (None, None))
    if found["order"]:
        order = cast(Order, found["order"][0])
    if found["scope"]:
        scope = cast(Scope, found["scope"][0].replace("gl", "gpu"))
    elif order == "volatile":
        scope = "sys"
    return Opcode(
        text=opcode,
        name=name,
        types=tuple(found["type"]),
        spaces=tuple(space.partition("::")[0] for space in found["space"]),
        subspaces=tuple(space.partition("::")[2] for space in found["space"]),
        vector=int(found["vector"][0][1:]) if found["vector"] else 1,
        order=order,
        scope=scope,
        modifiers=tuple(found[None]),
        first=_role_of_first(name, found[None]),
    )


def _role_of_first(name: str, modifiers: list[str]) -> Role:
    if name in _DESTINATION_WITH:
        return "written" if _DESTINATION_WITH[name] in modifiers else "read"
    if name in _HAS_DESTINATION:
        return "written"
    # `wgmma` accumulates into its first operand, and what is unknown may.
    return "read" if name in _HAS_NO_DESTINATION else "updated"


def can_be_destination(name: str, first: Operand) -> bool:
    """Whether a first operand has the shape of a destination, for an instruction of this name."""
    kind = first.kind if isinstance(first, Compound) else "name" if isinstance(first, str) else ""
    return kind == "group" if name == "call" else kind in ("name", "vector", "pair")


def destination(instruction: Instruction) -> Operand | None:
    opcode, operands = decode(instruction.opcode), instruction.operands
    if operands and opcode.first != "read" and can_be_destination(opcode.name, operands[0]):
        return operands[0]
    return None


def sources(instruction: Instruction) -> tuple[Operand, ...]:
    """The operands that are read. The guard is not among them."""
    is_set = destination(instruction) is not None and decode(instruction.opcode).first == "written"
    return instruction.operands[1:] if is_set else instruction.operands


def writes(instruction: Instruction, function: Function) -> list[str]:
    """The registers that it may change. Threads that its guard turns off keep what they had."""
    return _registers(_destination_names(instruction), function)


def reads(instruction: Instruction, function: Function) -> list[str]:
    """The registers that it needs, with its guard and any of which it sets only a part."""
    names = list(names_in(sources(instruction)))
    names += (name for name in _destination_names(instruction) if "." in name)
    if instruction.guard is not None:
        names += names_in([instruction.guard])
    if instruction.name == "ret":
        names += (each.name for each in function.returns)
    return _registers(names, function)


def _destination_names(instruction: Instruction) -> Iterator[str]:
    operand = destination(instruction)
    return names_in([] if operand is None else [operand])


def _registers(names: Iterable[str], function: Function) -> list[str]:
    whole = dict.fromkeys(name.partition(".")[0] for name in names)  # `v.x` is part of `v`
    return [name for name in whole if function.register(name)]


def names_in(operands: Iterable[Operand]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, str):
            yield operand
        else:
            yield from (leaf for leaf in leaves(operand) if isinstance(leaf, str))


def callee_of(call: Instruction) -> str | None:
    return next((operand for operand in call.operands if isinstance(operand, str)), None)
