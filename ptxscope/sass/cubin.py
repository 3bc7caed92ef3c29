"""Each kernel's resources, as ptxas recorded them in the cubin.

Reading them here spares a run of nvdisasm, which takes 0.4 s however small its input. The tests
hold every figure to `ptxas -v` and nvdisasm.
"""

import functools
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ptxscope.errors import PtxscopeError
from ptxscope.sass.data import ModuleData
from ptxscope.sass.elf import Elf

INSTRUCTION_BYTES = 16  # on every architecture from sm_70
_STT_FUNC, _STO_CUDA_ENTRY, _ET_EXEC = 2, 0x10, 2
_NOP, _BRA, _STL, _LDL = 0x918, 0x947, 0x387, 0x983  # opcodes
_ACCESS_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)  # by bits 73 to 75 of a load or store
_RESERVED_SHARED = 1024  # the system's, counted in the kernel's own section from sm_90
_UNKNOWN = 0xFFFFFFFF

# EIATTR codes, as `cuobjdump -elf` names them.
_PARAM_CBANK, _FRAME_SIZE, _MIN_STACK_SIZE, _REGCOUNT = 0x0A, 0x11, 0x12, 0x2F
_KPARAM_INFO, _KPARAM_INFO_V2, _ANNOTATIONS, _API_VERSION = 0x17, 0x45, 0x55, 0x37
_NUM_BARRIERS = 0x4C
_LAUNCH_ATTRIBUTES = {
    0x05: "maxntid",
    0x10: "reqntid",
    0x3D: "reqnctapercluster",
    0x3E: "explicitcluster",
    0x3F: "maxclusterrank",
}
_ADDS_NUMBER = (0x810, 0x835, 0x836)  # IADD3, IADD and VIADD, with an immediate
_EIFMT_SVAL = 4  # an attribute whose value follows its header; the others keep theirs in it
_SPILL_TAG = 1
_FIRST_TAGGING_RELEASE = 128  # older assemblers may spill without saying so


@dataclass(frozen=True)
class MachineKernel:
    symbol: str
    registers: int
    stack_bytes: int | None  # None under recursion
    shared_bytes: int
    barriers: int  # the highest named barrier that it uses, plus one
    spill_store_bytes: int | None
    spill_load_bytes: int | None
    instructions: int
    parameters: tuple[tuple[int, int], ...]  # offset and size
    parameter_base: int  # where they start in constant bank 0
    attributes: dict[str, tuple[int, ...]]
    functions: tuple[str, ...]  # the kernel, then callees that have a section of their own


class Cubin:
    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        try:
            self.elf = elf = Elf(data)
            self.capability = elf.flags >> 8 & 0xFF if elf.abi_version >= 8 else elf.flags & 0xFF
            self._per_symbol = {
                (code, struct.unpack("<I", value[:4])[0]): struct.unpack("<I", value[4:])[0]
                for code, value in _attributes(elf.content(".nv.info"))
                if len(value) == 8
            }
            self._calls: dict[int, list[int]] = defaultdict(list)
            for caller, callee in struct.iter_unpack("<ii", elf.content(".nv.callgraph")):
                self._calls[caller].append(callee)
            self.kernels = {
                symbol.name: self._kernel(index)
                for index, symbol in enumerate(elf.symbols)
                if symbol.type == _STT_FUNC and symbol.other & _STO_CUDA_ENTRY and symbol.section
            }
        except (ValueError, LookupError, struct.error):
            raise PtxscopeError(f"{name}: its cubin is truncated or damaged; rebuild it") from None

    @property
    def assembler(self) -> tuple[str, str] | None:
        """The release of ptxas and its options; None from releases that do not record them."""
        strings = self.elf.content(".note.nv.tkinfo")[48:].decode("ascii", "replace").split("\0")
        words = [word.strip() for word in strings if word]
        return (words[1], " ".join(words[3:])) if len(words) > 2 else None

    @property
    def allows_fusion(self) -> bool:
        """Whether ptxas's options let it make an `fma` of a `mul` and an `add`."""
        options = f" {self.assembler[1]} " if self.assembler else ""
        return not any(f" {each} " in options for each in ("-fmad false", "-O 0", "-g", "-Ofc max"))

    @property
    def is_linked(self) -> bool:
        return self.elf.type == _ET_EXEC

    @property
    def arch(self) -> str:
        named = re.search(r"-arch (sm_\d+[af]?)", self.assembler[1]) if self.assembler else None
        return named[1] if named else f"sm_{self.capability}"

    @functools.cached_property
    def variables(self) -> ModuleData:
        return ModuleData(self.elf)

    @property
    def cuda_major(self) -> int:
        """The major release of CUDA that built it; 0 if it does not say."""
        return max(map(self._release, self.kernels), default=0) // 10

    def code(self, function: str) -> bytes:
        """A function's instructions, without the padding after them."""
        text = self.elf.content(f".text.{function}")
        end = len(text)
        while end and _opcode(text, end - INSTRUCTION_BYTES) == _NOP:
            end -= INSTRUCTION_BYTES
        if end and _opcode(text, end - INSTRUCTION_BYTES) == _BRA:
            end -= INSTRUCTION_BYTES  # the branch to itself that ends every function
        return text[:end]

    def frames(self, kernel: str) -> tuple[tuple[str, int], ...]:
        """The bytes of stack that each function takes. ptxas names a kernel's own copy after it.

        Under recursion no attribute has them, so they are read from where the stack pointer drops.
        """
        found, texts = [], dict(enumerate(each.data for each in self.elf.sections))
        for symbol in self.elf.symbols:
            name = symbol.name.removeprefix(f"${kernel}$")
            if symbol.type == _STT_FUNC and not (symbol.other & _STO_CUDA_ENTRY or "$" in name):
                text = texts.get(symbol.section, b"")[symbol.value :][: symbol.size]
                text = text[: len(text) & -INSTRUCTION_BYTES]
                drops = (
                    -added
                    for opcode, target, source, added in struct.iter_unpack("<HBBi8x", text)
                    if opcode & 0xFFF in _ADDS_NUMBER and target == source == 1 and added < 0
                )
                found.append((name, next(drops, 0)))
        return tuple(found)

    def literals(self, function: str) -> bytes:
        """The constant bank where ptxas keeps literals too wide for an instruction."""
        return self.elf.content(f".nv.constant2.{function}")

    def _functions(self, index: int) -> tuple[str, ...]:
        queue = [index]
        for caller in queue:
            text = f".text.{self.elf.symbols[caller].name}"
            for callee in [*self._calls[caller], *(r.symbol for r in self.elf.relocations(text))]:
                if callee > 0 and callee not in queue and self.code(self.elf.symbols[callee].name):
                    queue.append(callee)
        return tuple(self.elf.symbols[each].name for each in queue)

    def _kernel(self, index: int) -> MachineKernel:
        name = self.elf.symbols[index].name
        functions = self._functions(index)
        parameters, attributes, base = [], {}, 0
        for code, value in _attributes(self.elf.content(f".nv.info.{name}")):
            if code in (_KPARAM_INFO, _KPARAM_INFO_V2):
                ordinal, offset, word = struct.unpack("<4xHHI", value)
                size = word >> 18 if code == _KPARAM_INFO else word & 0xFFFF
                parameters.append((ordinal, offset, size))
            elif code == _PARAM_CBANK:
                (base,) = struct.unpack("<4xH2x", value)
            elif code in _LAUNCH_ATTRIBUTES:
                attributes[_LAUNCH_ATTRIBUTES[code]] = struct.unpack_from(
                    f"<{len(value) // 4}I", value
                )
        shared = self.elf.by_name.get(f".nv.shared.{name}")
        shared_bytes = shared.size if shared else 0
        if self.capability >= 90 and self.is_linked and shared_bytes >= _RESERVED_SHARED:
            shared_bytes -= _RESERVED_SHARED
        frame = self._per_symbol.get((_FRAME_SIZE, index), 0)
        stack = self._per_symbol.get((_MIN_STACK_SIZE, index), frame)
        spills = self._spills(functions) if stack else {_STL: 0, _LDL: 0}
        return MachineKernel(
            symbol=name,
            registers=self._per_symbol[_REGCOUNT, index],
            stack_bytes=None if stack == _UNKNOWN else stack,
            shared_bytes=shared_bytes,
            barriers=max(map(self._barriers, functions)),
            spill_store_bytes=spills.get(_STL),
            spill_load_bytes=spills.get(_LDL),
            instructions=sum(len(self.code(each)) for each in functions) // INSTRUCTION_BYTES,
            parameters=tuple((offset, size) for _, offset, size in sorted(parameters)),
            parameter_base=base,
            attributes=attributes,
            functions=functions,
        )

    def spill_addresses(self, function: str) -> set[int]:
        attributes = _attributes(self.elf.content(f".nv.info.{function}"))
        tables = (value for code, value in attributes if code == _ANNOTATIONS)
        return {
            at
            for each in tables
            for tag, at in struct.iter_unpack("<II", each)
            if tag == _SPILL_TAG
        }

    def _barriers(self, function: str) -> int:
        """CUDA 13 records them in an attribute; CUDA 12, in the flags of the code's section."""
        attributes = _attributes(self.elf.content(f".nv.info.{function}"))
        flagged = self.elf.by_name[f".text.{function}"].flags >> 20 & 0x1F
        return next((value[0] for code, value in attributes if code == _NUM_BARRIERS), flagged)

    def _release(self, function: str) -> int:
        """The CUDA release that built a function, as in 128 for 12.8; 0 if it is not recorded."""
        attributes = _attributes(self.elf.content(f".nv.info.{function}"))
        return next((value[0] for code, value in attributes if code == _API_VERSION), 0)

    def _spills(self, functions: tuple[str, ...]) -> dict[int, int]:
        """Bytes moved by tagged instructions, by opcode; empty when ptxas may not have tagged."""
        moved = {_STL: 0, _LDL: 0}
        for function in functions:
            text = self.code(function)
            for at in self.spill_addresses(function):
                if _opcode(text, at) in moved:
                    moved[_opcode(text, at)] += _ACCESS_BYTES[text[at + 9] >> 1 & 7]
        is_tagged = any(moved.values()) or self._release(functions[0]) >= _FIRST_TAGGING_RELEASE
        return moved if is_tagged else {}


def _opcode(text: bytes, at: int) -> int:
    return int.from_bytes(text[at : at + 2], "little") & 0xFFF


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        form, code, size = struct.unpack_from("<BBH", data, at)
        end = at + 4 + size if form == _EIFMT_SVAL else at + 4
        yield code, data[at + 4 : end] if form == _EIFMT_SVAL else data[at + 2 : end]
        at = end
