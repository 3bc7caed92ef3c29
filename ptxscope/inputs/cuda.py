"""CUDA source and PTX files, built with nvcc."""

import os
import re
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import DEFAULT_ARCH, capability, normalise
from ptxscope.inputs.build import Build, BuildSettings
from ptxscope.inputs.parse_cache import parsed
from ptxscope.inputs.sources import Sources
from ptxscope.sass.cubin import Cubin
from ptxscope.support.files import read_text
from ptxscope.toolchain import pytorch, tools, triton
from ptxscope.toolchain.nvcc import Compiled, MissingHeader, PtxTooNew, compile_file

SOURCE_SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".h", ".hpp")
_OLDEST_FOR_NVCC = 75


def build_source(path: Path, arch: str, settings: BuildSettings) -> list[Build]:
    made = _compile_source(path, arch, settings)
    module = parsed(made.ptx, f"{path} (its PTX for {arch})", settings.use_cache)
    cubin = Cubin(made.cubin, str(path))
    sources = Sources(made.sources, made.aliases, made.read)
    cached = settings.use_cache
    return [
        Build(path, arch, made.compiler, cubin, module, sources, cached, warnings=made.warnings)
    ]


def _compile_source(path: Path, arch: str, settings: BuildSettings) -> Compiled:
    """PyTorch's flags change what code means, so only a file that needs its headers gets them."""
    nvcc = tools.find_nvcc(settings.nvcc)
    try:
        return compile_file(path, arch, settings.flags, nvcc, settings.use_cache, settings.stand_in)
    except MissingHeader as error:
        if not pytorch.provides(error.header):
            raise
        python = triton.interpreter(settings.triton_python)
        if not (flags := pytorch.extension_flags(python, settings.flags)):
            raise PtxscopeError(
                f"{path}: includes {error.header}, and PyTorch is not installed for {python}; "
                "run `pip install torch`, name another interpreter with --triton-python, "
                "or name the header's folder with -I"
            ) from None
    return compile_file(path, arch, flags, nvcc, settings.use_cache, settings.stand_in)


def ptx_architectures(path: Path) -> list[str]:
    """The file's own target, or the default where nvcc has dropped so old a one."""
    match = re.search(r"^\s*\.target\s+(sm_\d\d\d?[af]?)\b", read_text(path), re.MULTILINE)
    if not match:
        return []
    arch = normalise(match[1])
    return [arch if capability(arch) >= _OLDEST_FOR_NVCC else DEFAULT_ARCH]


def build_ptx(path: Path, arch: str, settings: BuildSettings) -> list[Build]:
    module = parsed(read_text(path), str(path), settings.use_cache)
    try:
        made = assemble(path, arch, settings.flags, settings)
    except PtxscopeError:
        if all(function.body is not None for function in module.functions.values()):
            raise
        # It may call a function of another file, which relocatable code leaves to a linker.
        made = assemble(path, arch, (*settings.flags, "-rdc=true"), settings)
    sources = Sources(dict(made.sources), made.aliases, made.read)
    # PTX does not say which of its files are the user's; the one that declares a kernel is.
    for kernel in module.kernels:
        named = module.files.get(kernel.location.file, "") if kernel.location else ""
        if os.path.isfile(real := made.aliases.get(named, named)):
            sources.texts[real] = read_text(Path(real))
    cubin = Cubin(made.cubin, str(path))
    cached = settings.use_cache
    return [
        Build(path, arch, made.compiler, cubin, module, sources, cached, warnings=made.warnings)
    ]


def assemble(path: Path, arch: str, flags: tuple[str, ...], settings: BuildSettings) -> Compiled:
    nvcc = tools.find_nvcc(settings.nvcc)
    try:
        return compile_file(path, arch, flags, nvcc, settings.use_cache)
    except PtxTooNew:
        newest = tools.find_newest("nvcc")
        if settings.nvcc or newest == nvcc:
            raise
        return compile_file(path, arch, flags, newest, settings.use_cache)
