"""What a launch must fit: a compiled kernel's parameters, bounds and variables."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ptxscope.launch.buffers import Buffer

_C_TYPES = {
    "float": "float32",
    "double": "float64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "__nv_bfloat": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "bool": "bool",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "longlong": "int64",
}


def element_type(c_type: str) -> tuple[str, int] | None:
    """The dtype and lanes of a C++ type or of what it points to: `float4 const*` is float32, 4."""
    text = re.sub(r"\b(const|volatile|restrict|signed)\b|\s", "", c_type).removesuffix("*")
    match = re.fullmatch(rf"(unsigned|u)?({'|'.join(_C_TYPES)})([1-4])?(?:_\d+a)?", text)
    if not match:
        return None
    return ("u" if match[1] else "") + _C_TYPES[match[2]], int(match[3] or 1)


HandleKind = Literal["tensor_map", "texture", "surface"]


class Handle(NamedTuple):
    """What a kernel's code says of a texture, a surface or a tensor map that it is given."""

    kind: HandleKind
    axes: int
    is_layered: bool = False
    dtype: str = "float32"  # one that would do
    channels: int = 1
    may_filter: bool = False  # it fetches floats, at coordinates that are floats


class Descriptor(NamedTuple):
    """One of Triton's `TensorDescriptor` arguments, as it was compiled."""

    parameters: int  # how many of the kernel's it became
    box: tuple[int, ...]  # empty on a GPU with no TMA, where it is passed as a pointer
    swizzle_bytes: int


class Parameter(NamedTuple):
    offset: int
    size: int
    alignment: int = 1
    name: str | None = None
    c_type: str | None = None
    is_pointer: bool | None = None  # None when neither the symbol nor the PTX says
    dtype: str | None = None  # of the value, or of what it points to

    fields: tuple["Parameter", ...] = ()  # of a struct: those that the kernel reads
    handle: Handle | None = None
    label: str | None = None  # for a reader, where the build itself gives no name
    members: tuple[tuple[int, str], ...] = ()  # of a struct: the source's names, by offset

    def member(self, offset: int) -> str:
        return dict(self.members).get(offset, f"at_{offset}")

    def __str__(self) -> str:
        return f"{self.c_type or self.dtype or f'{self.size} bytes'} {self.name or ''}".strip()


@dataclass(frozen=True)
class Target:
    symbol: str
    name: str
    arch: str
    parameters: tuple[Parameter, ...]
    attributes: dict[str, tuple[int, ...]]
    registers: int
    static_shared_bytes: int
    variables: dict[str, Buffer] = field(default_factory=dict)  # as the module starts them
    writable: frozenset[str] = frozenset()  # the variables that this kernel could write
    blank: dict[str, str] = field(default_factory=dict)  # the space of those it uses with no value
    # Triton settles these when it compiles.
    threads: int | None = None
    dynamic_shared_bytes: int = 0
    blocks_per_program: tuple[int, int, int] = (1, 1, 1)
    compiled_in: frozenset[int] = frozenset()  # indices of the `args` that are not passed
    descriptors: dict[int, Descriptor] = field(default_factory=dict)  # by index in `args`
    hidden_parameters: int = 0  # trailing pointers to scratch memory
    scratch_bytes: int = 0  # for each block, behind the first of those; the rest are null

    def parameters_of(self, index: int) -> tuple[Parameter, ...]:
        """The kernel parameters that `args[index]` is passed in."""
        first = sum(map(self.parameter_count, range(index)))
        return self.parameters[first : first + self.parameter_count(index)]

    def parameter_count(self, index: int) -> int:
        if index in self.compiled_in:
            return 0
        return self.descriptors[index].parameters if index in self.descriptors else 1
