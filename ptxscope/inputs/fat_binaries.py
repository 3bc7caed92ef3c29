"""The device code that a running program holds, taken as a GPU of one architecture would."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability, closest
from ptxscope.inputs import binaries, cuda, debug_ptx, linker
from ptxscope.inputs.build import Build, BuildSettings
from ptxscope.inputs.sources import Sources
from ptxscope.ptx.model import Module
from ptxscope.sass.cubin import Cubin
from ptxscope.support import scratch
from ptxscope.support.files import read_text
from ptxscope.toolchain import cache, tools
from ptxscope.toolchain.nvcc import identity, is_library_file, unescape_path


class FatBinary(NamedTuple):
    program: Path
    data: bytes
    units: Sequence[bytes] = ()  # with separate compilation, those that were linked into `data`


def build(binary: FatBinary, arch: str, settings: BuildSettings) -> Build:
    """Builds from the newest PTX that the GPU could take. The machine code gives the resources."""
    units = [_images(data, "ptx") for data in binary.units or [binary.data]]
    targets = [_newest(images, arch) for images in units]
    texts = [
        images[target].decode(errors="replace").rstrip("\0")
        for images, target in zip(units, targets, strict=True)
        if target
    ]
    cubins, name = _images(binary.data, "cubin"), f"{binary.program} (its PTX)"
    newest = None if binary.units else _newest(cubins, arch)
    inner = debug_ptx.held_by(Cubin(cubins[newest], str(binary.program))) if newest else None
    # A GPU takes machine code of its own before older PTX, and the source may differ by target.
    if inner and inner.target not in units[0] and (closest(cubins, arch) or not texts):
        texts, module = inner.texts, debug_ptx.parsed(inner, name, settings.use_cache)
    elif texts:
        module = linker.linked(texts, name)
    else:
        held = {target for images in units for target in images}
        raise _no_ptx(binary.program, arch, held if newest or binary.units else {*held, *cubins})
    # Linked PTX cannot be assembled piece by piece, so its own target's code stands in.
    if own := closest(cubins, arch) or (_newest(cubins, arch) if binary.units else None):
        data = cubins[own]
    elif not binary.units:
        data = assembled(texts[0], arch, settings)
    else:
        raise _no_ptx(binary.program, arch, set())
    return build_of(module, Cubin(data, str(binary.program)), binary.program, arch, settings)


def build_of(
    module: Module, cubin: Cubin, program: Path, arch: str, settings: BuildSettings
) -> Build:
    sources = _sources(module)
    path = Path(sources.main) if sources.main else program
    return Build(path, arch, binaries.assembler(cubin), cubin, module, sources, settings.use_cache)


def _images(data: bytes, kind: str) -> dict[str, bytes]:
    """Extracts the images of one kind, by architecture."""
    with scratch.folder() as temporary:
        (file := temporary / "module.fatbin").write_bytes(data)
        binaries.extract(file, kind, "all", file.parent)
        found = sorted(file.parent.glob(f"*.sm_*.{kind}"))
        return {each.suffixes[-2][1:]: each.read_bytes() for each in found}


def _newest(images: dict[str, bytes], arch: str) -> str | None:
    general = [
        each for each in images if each[-1].isdigit() and capability(each) <= capability(arch)
    ]
    return closest(images, arch) or max(general, key=capability, default=None)


def _no_ptx(program: Path, arch: str, held: set[str]) -> PtxscopeError:
    rebuild = f"rebuild it with `nvcc -arch={arch}`, which keeps the PTX (in CMake, "
    rebuild += f"CMAKE_CUDA_ARCHITECTURES={arch.removeprefix('sm_')})"
    if not held:
        return PtxscopeError(
            f"{program}: holds no PTX, which is what the emulator runs; "
            f"build it under `ptxscope run`, or {rebuild}"
        )
    oldest = min(held, key=capability)
    return PtxscopeError(
        f"{program}: its code is for {oldest}, and the emulated GPU is {arch}; "
        f"give --arch {oldest}, or {rebuild}"
    )


def assembled(text: str, arch: str, settings: BuildSettings) -> bytes:
    """Assembles PTX, as the driver does when a program has no machine code for its GPU."""
    key = cache.digest("assembled", text, arch, identity(tools.find_nvcc(settings.nvcc)))
    if settings.use_cache and (data := cache.load(key, bytes)):
        return data
    with scratch.folder() as temporary:
        (file := temporary / "module.ptx").write_text(text)
        data = cuda.assemble(
            file, arch, (), BuildSettings(nvcc=settings.nvcc, use_cache=False)
        ).cubin
    if settings.use_cache:
        cache.store(key, data)
    return data


def _sources(module: Module) -> Sources:
    """The user's files that the line information names, as they are now."""
    aliases = {name: os.path.realpath(unescape_path(name)) for name in module.files.values()}
    own = [path for path in aliases.values() if os.path.isfile(path) and not is_library_file(path)]
    # Numba writes much of a kernel itself, in Python.
    own = [path for path in own if not (path.endswith(".py") and "-packages/" in path)] or own
    declaring = {
        aliases.get(module.files.get(k.location.file, "")) for k in module.kernels if k.location
    }
    own.sort(key=lambda path: (not path.endswith(".cu"), path not in declaring))
    texts = {path: read_text(Path(path)) for path in own}
    return Sources(texts, aliases, list(aliases.values()))
