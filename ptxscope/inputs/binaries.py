"""Code that is already compiled: cubins, whatever holds them, and Triton's cache."""

import functools
import json
import re
from dataclasses import replace
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability
from ptxscope.inputs import cuda
from ptxscope.inputs.build import Build, BuildSettings
from ptxscope.inputs.sources import Sources
from ptxscope.ptx.model import Module
from ptxscope.ptx.parser import parse_ptx
from ptxscope.sass.cubin import Cubin
from ptxscope.support import scratch
from ptxscope.support.files import read_bytes, read_text
from ptxscope.toolchain import tools

SUFFIXES = (".cubin", ".fatbin", ".o", ".a", ".so")
OLDEST = 70  # older machine code has another encoding
_MAGIC = (b"\x7fELF", b"!<arch>\n", b"\x50\xed\x55\xba")
_CUDA_MACHINE = b"\xbe\x00"
_MAX_CUBIN_BYTES = 4 << 30


class NoDeviceCodeError(PtxscopeError):
    """A file that is sound, but holds nothing for a GPU."""


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(20)
    except OSError as error:
        raise PtxscopeError(f"{path}: cannot read it ({error.strerror})") from None


def is_binary(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or _head(path).startswith(_MAGIC)


def has_device_code(path: Path) -> bool:
    try:
        return bool(_contents(path))
    except NoDeviceCodeError:
        return False
    except PtxscopeError:
        return True  # a damaged one is reported when it is read


def has_kernels(path: Path) -> bool:
    """Whether a binary holds a kernel. nvcc gives empty device code even to a file with none."""
    return _has_kernels_as_of(path, path.stat().st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _has_kernels_as_of(path: Path, _changed: int) -> bool:
    try:
        return " Function " in _dump(path, "-res-usage") or ".entry " in _dump(path, "-ptx")
    except NoDeviceCodeError:
        return False


def is_triton_cache(folder: Path) -> bool:
    return any(folder.glob("*/__grp__*.json")) or any(folder.glob("__grp__*.json"))


def _bare_cubins(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted([*path.glob("*.cubin"), *path.glob("*/*.cubin")])
    return [path] if path.suffix.lower() == ".cubin" or _head(path)[18:] == _CUDA_MACHINE else []


def _read(path: Path, name: Path) -> Cubin:
    return Cubin(read_bytes(path, _MAX_CUBIN_BYTES), str(name))


def _dump(path: Path, *words: str, into: Path | None = None) -> str:
    done = tools.run([tools.find_newest("cuobjdump").path, *words, path.absolute()], into)
    if done.returncode:
        said = re.sub(r"cuobjdump \w+\s*: ", "", done.stderr.strip().partition("\n")[0])
        if "does not contain device code" in said:  # its exit status is the same for all
            raise NoDeviceCodeError(
                f"{path}: holds no device code, or is truncated; give a whole file built by nvcc"
            )
        raise PtxscopeError(f"{path}: is truncated or damaged (cuobjdump: {said}); rebuild it")
    return done.stdout


def extract(path: Path, kind: str, part_of_name: str, into: Path) -> None:
    """Writes out images of one kind, "cubin" or "ptx". The part `all` means every one."""
    _dump(path, "-xelf" if kind == "cubin" else "-xptx", part_of_name, into=into)


def _contents(path: Path) -> list[tuple[str, str]]:
    """The architecture and kind, "cubin" or "ptx", of each image."""
    return _contents_as_of(path, path.stat().st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _contents_as_of(path: Path, _changed: int) -> list[tuple[str, str]]:
    if cubins := _bare_cubins(path):
        return [(_read(each, each).arch, "cubin") for each in cubins]
    listed = "" if path.is_dir() else _dump(path, "-lelf", "-lptx")
    if not (found := re.findall(r"\.(sm_\d+[af]?)\.(cubin|ptx)$", listed, re.MULTILINE)):
        raise NoDeviceCodeError(f"{path}: holds no cubin or PTX; build it for a GPU, without -dlto")
    return found


def architectures(path: Path) -> list[str]:
    """The architectures that have machine code; failing that, those that have PTX."""
    found = _contents(path)
    held = {arch for arch, kind in found if kind == "cubin"} or {arch for arch, _ in found}
    return sorted((arch for arch in held if capability(arch) >= OLDEST), key=capability)


def all_architectures(path: Path) -> list[str]:
    """Every architecture in the file, even one that has only PTX or is too old to read."""
    return sorted({arch for arch, _ in _contents(path)}, key=capability)


def builds(path: Path, arch: str, settings: BuildSettings) -> list[Build]:
    contents = _contents(path)
    # sm_90 means sm_90a where that is all there is.
    options = [
        held for held, _ in contents if held == arch or (held[:-1] == arch and held[-1] in "af")
    ]
    if not options or capability(arch) < OLDEST:
        held = ",".join(architectures(path)) or f"one from sm_{OLDEST} on, and rebuild it for that"
        raise PtxscopeError(f"{path}: holds no code for {arch} that can be read; use --arch {held}")
    own = min(options, key=len)
    if cubins := _bare_cubins(path):
        found = [(each, _read(each, each)) for each in cubins]
        return [
            _bare(path, each, cubin, arch, settings) for each, cubin in found if cubin.arch == own
        ]
    with scratch.folder() as temporary:
        for kind in ("cubin", "ptx"):
            if (own, kind) in contents:
                extract(path, kind, f".{own}.{kind}", temporary)
        texts = sorted(temporary.glob("*.ptx"))
        modules = {f: parse_ptx(read_text(f), f"{path} (its PTX for {own})") for f in texts}
        images = [_read(each, path) for each in sorted(temporary.glob("*.cubin"))]
        made = [_build(path, arch, cubin, _claim(cubin, modules), settings) for cubin in images]
        assembled = {symbol for cubin in images for symbol in cubin.kernels}
        for file, module in modules.items():
            # The driver would assemble the PTX that has no cubin, and so do we.
            if any(kernel.name not in assembled for kernel in module.kernels):
                (build,) = cuda.build_ptx(file, arch, settings)
                made.append(replace(build, path=path, sources=Sources()))
    return made


def _claim(cubin: Cubin, modules: dict[Path, Module]) -> Module | None:
    """Takes out the PTX that this cubin was made from. Both keep the binary's order."""
    for file, module in modules.items():
        if cubin.kernels and {kernel.name for kernel in module.kernels} == set(cubin.kernels):
            return modules.pop(file)
    return None


def _bare(path: Path, file: Path, cubin: Cubin, arch: str, settings: BuildSettings) -> Build:
    if not path.is_dir():
        return _build(path, arch, cubin, None, settings)
    text, facts = file.with_suffix(".ptx"), file.with_suffix(".json")
    module = parse_ptx(read_text(text), str(text)) if text.exists() else None
    build = _build(path, arch, cubin, module, settings)
    try:
        build.dynamic_shared_bytes = int(json.loads(read_text(facts))["shared"])
    except (ValueError, LookupError, TypeError):
        raise PtxscopeError(
            f"{facts}: is not Triton's metadata; let Triton compile it again"
        ) from None
    return build


def assembler(cubin: Cubin) -> str:
    release = re.search(r"release ([\d.]+)", cubin.assembler[0]) if cubin.assembler else None
    return f"ptxas {release[1] if release else cubin.cuda_major or '?'}"


def _build(
    path: Path, arch: str, cubin: Cubin, module: Module | None, settings: BuildSettings
) -> Build:
    return Build(path, arch, assembler(cubin), cubin, module, Sources(), settings.use_cache)
