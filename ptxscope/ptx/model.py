"""The typed form of a PTX module. Names follow the PTX ISA."""

import functools
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

_TYPE = re.compile(r"(?:[bsuf]|bf|tf)(8|16|32|64|128)(x2)?")


@functools.lru_cache(256)
def type_bits(name: str) -> int | None:
    """The width of a type such as `f32` or `bf16x2`; None for any other word."""
    match = _TYPE.fullmatch(name)
    return int(match[1]) * (2 if match[2] else 1) if match else None


@dataclass(frozen=True, slots=True)
class Float:
    """A floating-point literal, kept as its bits so that NaNs and signed zeros compare exactly."""

    bits: int
    width: int

    @classmethod
    def of(cls, value: float) -> "Float":
        return cls(int.from_bytes(struct.pack("<d", value), "little"), 64)

    @property
    def value(self) -> float:
        data = self.bits.to_bytes(self.width // 8, "little")
        return float(struct.unpack("<f" if self.width == 32 else "<d", data)[0])

    def __str__(self) -> str:
        return f"0f{self.bits:08X}" if self.width == 32 else f"0d{self.bits:016X}"


@dataclass(frozen=True, slots=True)
class Compound:
    """An operand made of others.

    | kind      | written         | items                   |
    |-----------|-----------------|-------------------------|
    | `address` | `[a+4]`         | base, offset            |
    | `tensor`  | `[a, {x, y}]`   | as written              |
    | `vector`  | `{a, b}`        | as written              |
    | `group`   | `(a, b)`        | as written              |
    | `pair`    | `a|p`           | both destinations       |
    | `not`     | `!p`            | the predicate           |
    | `minus`   | `-a`            | the register            |
    | `offset`  | `g+4`           | symbol, bytes           |
    | `element` | `g[2]`          | symbol, index           |
    | `generic` | `generic(g)`    | the symbol              |
    | `mask`    | `0xFF(g)`       | mask, address           |
    """

    kind: str
    items: tuple["Operand", ...]

    def __str__(self) -> str:
        items = [str(item) for item in self.items]
        return _SPELLINGS[self.kind].format(*items, all=", ".join(items))


_SPELLINGS = {
    "address": "[{0}+{1}]",
    "tensor": "[{all}]",
    "vector": "{{{all}}}",
    "group": "({all})",
    "pair": "{0}|{1}",
    "not": "!{0}",
    "minus": "-{0}",
    "offset": "{0}+{1}",
    "element": "{0}[{1}]",
    "generic": "generic({0})",
    "mask": "{0}({1})",
}

# A str is a name: a register, variable, function or label. Integers are signed, of 64 bits.
Operand: TypeAlias = str | int | Float | Compound


def leaves(operand: Operand) -> Iterator[str | int | Float]:
    if isinstance(operand, Compound):
        for item in operand.items:
            yield from leaves(item)
    else:
        yield operand


class Location(NamedTuple):
    """A `.loc`. `caller` is the place that this one was inlined at."""

    file: int
    line: int
    column: int
    function: str | None = None
    caller: "Location | None" = None


class Instruction(NamedTuple):
    opcode: str  # with its modifiers: `ld.global.nc.f32`
    operands: tuple[Operand, ...]
    guard: Operand | None  # a predicate, or `not` of one
    location: Location | None
    line: int  # in the PTX text

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    def __str__(self) -> str:
        guard = "" if self.guard is None else f"@{self.guard} "
        return f"{guard}{self.opcode} {', '.join(map(str, self.operands))}".rstrip() + ";"


class Label(NamedTuple):
    name: str


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    space: str
    type: str
    lanes: int = 1  # 4 for `.v4`
    align: int | None = None
    dimensions: tuple[int | None, ...] = ()
    count: int | None = None  # 9 for `%r<9>`
    initializer: tuple[Operand, ...] | None = None  # flat; what is left off the end is zero
    linkage: str | None = None
    qualifiers: tuple[str, ...] = ()  # the rest, as in `.ptr .global .align 1`

    @property
    def element_bytes(self) -> int:
        return (type_bits(self.type) or 64) // 8  # opaque handles take 64 bits

    @property
    def size(self) -> int:
        """The size in bytes; 0 for an array whose size is set at launch."""
        return self.element_bytes * self.lanes * math.prod(n or 0 for n in self.dimensions)

    @property
    def alignment(self) -> int:
        return self.align or self.element_bytes * self.lanes


@dataclass(slots=True)
class Function:
    """A kernel or a device function.

    The body is flat. A name declared in a nested `{}` gets a `#n` suffix that makes it unique.
    """

    name: str
    is_kernel: bool
    linkage: str | None
    returns: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    directives: dict[str, tuple[int | str, ...]]  # {"maxntid": (128, 1, 1)}
    body: list[Instruction | Label] | None = None  # None when only declared
    variables: dict[str, Variable] = field(default_factory=dict)
    registers: dict[str, Variable] = field(default_factory=dict)  # `%r<9>` is under `%r<>`
    targets: dict[str, tuple[str, ...]] = field(default_factory=dict)  # branch and call lists
    pragmas: list[tuple[int, tuple[str, ...]]] = field(default_factory=list)  # by place in `body`
    location: Location | None = None
    line: int = 0

    @property
    def instructions(self) -> list[Instruction]:
        return [item for item in self.body or () if isinstance(item, Instruction)]

    def register(self, name: str) -> Variable | None:
        """The declaration of a register; None if the name is anything else."""
        return declared(self.registers, name)


def declared(table: dict[str, Variable], name: str) -> Variable | None:
    """Looks a name up, whether it was declared alone or in a range such as `%r<9>`."""
    if found := table.get(name):
        return found
    for key, number in _ranges_of(name):
        if (found := table.get(key)) and number < (found.count or 0):
            return found
    return None


@functools.lru_cache(1 << 14)
def _ranges_of(name: str) -> list[tuple[str, int]]:
    """Each range that a name could lie in, and its number there."""
    plain, mark, scope = name.partition("#")
    cuts = range(max(len(plain.rstrip("0123456789")), len(plain) - 19), len(plain))
    return [(f"{plain[:cut]}<>{mark}{scope}", int(plain[cut:])) for cut in cuts]


@dataclass(slots=True)
class Module:
    version: str
    target: tuple[str, ...]
    address_size: int = 64
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    sections: dict[str, str] = field(default_factory=dict)
    pragmas: list[str] = field(default_factory=list)

    @property
    def kernels(self) -> list[Function]:
        return [f for f in self.functions.values() if f.is_kernel and f.body is not None]

    def symbol(self, name: str, scope: Function | None = None) -> Function | Variable | None:
        if scope and name in scope.variables:
            return scope.variables[name]
        return self.variables.get(name) or self.functions.get(self.aliases.get(name, name))
