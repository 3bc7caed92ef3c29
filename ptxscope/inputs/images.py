"""Device code that a program hands to the driver as it runs: PTX, a cubin or a fat binary."""

import re
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability, closest
from ptxscope.inputs import debug_ptx, fat_binaries
from ptxscope.inputs.build import Build, BuildSettings
from ptxscope.inputs.parse_cache import parsed
from ptxscope.ptx.model import Module
from ptxscope.ptx.parser import parse_ptx
from ptxscope.sass.cubin import Cubin
from ptxscope.toolchain.nvcc import CompileError

ELF_MAGIC, FAT_MAGIC = b"\x7fELF", b"\x50\xed\x55\xba"
_GRID_BARRIER = Path(__file__).with_name("grid_barrier.ptx")
_TARGET = re.compile(r"^\s*\.target\s+(sm_\w+)", re.MULTILINE)


class BadImage(PtxscopeError):
    """A driver would refuse it too."""


class BadPtx(BadImage):
    """ptxas rejected the image. The message is what it said."""


class OtherGpu(BadImage):
    """The image's machine code is for another architecture."""


def target_of(text: str, arch: str) -> str:
    """What a GPU of this architecture assembles it for: `sm_90a` on an `sm_90`, if it says so."""
    if not (".version" in text and (target := _TARGET.search(text))):
        raise BadImage("it is not PTX, a cubin or a fat binary")
    return target[1] if capability(target[1]) == capability(arch) else arch


def build(data: bytes, program: Path, arch: str, settings: BuildSettings) -> Build:
    if data.startswith(FAT_MAGIC):
        return fat_binaries.build(fat_binaries.FatBinary(program, data), arch, settings)
    name = f"{program} (PTX that it loads)"
    if data.startswith(ELF_MAGIC):
        cubin = _cubin(data, program, arch)
        if not (held := debug_ptx.held_by(cubin)):
            raise PtxscopeError(
                f"{program}: loads a cubin that holds no PTX, which is what the emulator runs; "
                "build it under `ptxscope run`, or with -lineinfo"
            )
        module = debug_ptx.parsed(held, name, settings.use_cache)
    else:
        text = data.rstrip(b"\0").decode(errors="replace")
        target = target_of(text, arch)
        try:
            cubin = Cubin(fat_binaries.assembled(text, target, settings), str(program))
        except CompileError as error:
            raise BadPtx(error.log) from None
        module = parsed(text, name, settings.use_cache)
    _add_grid_barrier(module)
    return fat_binaries.build_of(module, cubin, program, arch, settings)


def _add_grid_barrier(module: Module) -> None:
    wanted = [name for name, each in module.functions.items() if each.body is None]
    if any(name.startswith("cudaCG") for name in wanted):
        own = parse_ptx(_GRID_BARRIER.read_text(), _GRID_BARRIER.name).functions
        module.functions |= {name: own[name] for name in wanted if name in own}


def _cubin(data: bytes, program: Path, arch: str) -> Cubin:
    try:
        cubin = Cubin(data, str(program))
    except PtxscopeError:
        raise BadImage("its cubin is truncated or damaged") from None
    if not closest([cubin.arch], arch):
        raise OtherGpu(f"its cubin is for {cubin.arch}; give --arch {cubin.arch}")
    return cubin
