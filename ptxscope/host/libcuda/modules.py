"""Modules and libraries. One handle serves as both, and one as both a kernel and a function."""

import dataclasses
import functools
import struct
from dataclasses import dataclass, field
from pathlib import Path

from ptxscope.host.cudart.calls import Unsigned, call
from ptxscope.host.device.errors import CudaError, Error, require
from ptxscope.host.device.modules import CudaFunction, CudaModule, FatBinaryWrapper, read_fat_binary
from ptxscope.host.device.process import CudaProcess
from ptxscope.host.device.runtime import Runtime
from ptxscope.host.libcuda import contexts
from ptxscope.inputs import images, source_strings
from ptxscope.inputs.build import Build, BuildSettings
from ptxscope.inputs.sources import Sources

_WRAPPER_MAGIC = b"\xb1\x43\x62\x46"
_SECTIONS_WITH_BYTES = (1, 2, 3)  # the tables of headers come after all the other kinds
_KEPT_BUILDS = 64
_LAZY_LOADING = 2
_INFO_LOG, _ERROR_LOG = 3, 5  # of `CUjit_option`; the next of each is its size

# Shared between processes, so that a program which is run twice has the same kernels.
_build = functools.lru_cache(_KEPT_BUILDS)(images.build)
_rehomed = functools.lru_cache(_KEPT_BUILDS)(source_strings.rehomed)


@dataclass(eq=False)
class _Image(CudaModule):
    functions: dict[str, int] = field(default_factory=dict)  # their handles


class JitOptions:
    """The options of a load.

    Only the logs matter, since the others change how fast a kernel runs.
    """

    def __init__(
        self, process: CudaProcess, count: int = 0, keys: int = 0, values: int = 0
    ) -> None:
        self._process = process
        self._places = {process.load_int(keys + 4 * n): values + 8 * n for n in range(count)}
        self._logs = {
            key: (self._value(key), self._value(key + 1) % 2**32)
            for key in (_INFO_LOG, _ERROR_LOG)
            if {key, key + 1} <= self._places.keys()
        }

    def _value(self, key: int) -> int:
        return self._process.load_words(self._places[key], 1)[0]

    def log(self, errors: str = "") -> None:
        for key, (buffer, room) in self._logs.items():
            if buffer and room:
                text = errors.encode()[: room - 1] if key == _ERROR_LOG else b""
                self._process.write(buffer, text + b"\0")
                self._process.store_words(self._places[key + 1], len(text))


def refusal(runtime: Runtime, options: JitOptions, problem: images.BadImage) -> CudaError:
    """Notes why an image was refused, since a program seldom prints the driver's log."""
    options.log(str(problem))
    runtime.session.note(f"{runtime.callers.current()}: {runtime.call_name} failed: {problem}")
    if isinstance(problem, images.BadPtx):
        is_new = "Unsupported .version" in str(problem)
        return CudaError(Error.UNSUPPORTED_PTX_VERSION if is_new else Error.INVALID_PTX)
    is_other = isinstance(problem, images.OtherGpu)
    return CudaError(Error.NO_BINARY_FOR_GPU if is_other else Error.INVALID_IMAGE)


def _read_image(process: CudaProcess, address: int) -> bytes:
    """Reads an image from the process. No call is told its size, so its headers must give that."""
    magic = process.read(address, 4)
    if magic == _WRAPPER_MAGIC:
        return read_fat_binary(process, process.load(address, FatBinaryWrapper).data)
    if magic == images.FAT_MAGIC:
        return read_fat_binary(process, address)
    if magic != images.ELF_MAGIC:
        return process.load_string(address).encode(errors="surrogateescape")
    segments, sections, *sizes = struct.unpack("<32xQQ6x4H2x", process.read(address, 64))
    table = process.read(address + sections, sizes[2] * sizes[3])
    rows = struct.iter_unpack("<4xI16xQQ24x", table) if sizes[2] == 64 else ()
    ends = [at + size for kind, at, size in rows if kind in _SECTIONS_WITH_BYTES]
    return process.read(address, max(segments + sizes[0] * sizes[1], sections + len(table), *ends))


def read_file(runtime: Runtime, name: int) -> tuple[Path, bytes]:
    path = (runtime.process.folder / runtime.process.load_string(name)).resolve()
    try:
        return path, path.read_bytes()
    except OSError:
        raise CudaError(Error.FILE_NOT_FOUND) from None


def _with_sources(runtime: Runtime, build: Build, file: Path | None, data: bytes) -> Build:
    if build.module and build.module.files:
        found = source_strings.homes(
            build, runtime.callers.sources(), runtime.process.folder.resolve()
        )
        return _rehomed(build, found) if found else build
    if file and file.suffix == ".ptx":  # it is its own source
        text = data.decode(errors="replace")
        return dataclasses.replace(build, sources=Sources({str(file): text}, read=[str(file)]))
    return build


def _load(
    runtime: Runtime, result: int, data: bytes, options: JitOptions, file: Path | None = None
) -> None:
    if runtime.call_name.startswith("cuModule"):  # a library belongs to no context
        contexts.current(runtime)
    session = runtime.session
    settings = BuildSettings(use_cache=session.options.compiling.cache)
    try:
        build = _build(data, file or runtime.process.program, session.arch, settings)
    except images.BadImage as problem:
        raise refusal(runtime, options, problem) from None
    options.log()
    module = _Image(runtime.new_handle(), runtime.memory, session)
    module.build = _with_sources(runtime, build, file, data)
    assert build.module
    variables = build.module.variables.items()
    module.managed = {name: 0 for name, each in variables if ".managed" in each.qualifiers}
    for symbol in build.cubin.kernels:
        module.functions[symbol] = handle = runtime.new_handle()
        runtime.modules.functions[handle] = CudaFunction(module, symbol)
    runtime.modules.add(module)
    runtime.process.store_words(result, module.wrapper)


@call("cuModuleLoadData", "cuModuleLoadFatBinary")
def load(runtime: Runtime, result: int, image: int) -> None:
    load_with_options(runtime, result, image, 0, 0, 0)


@call("cuModuleLoadDataEx")
def load_with_options(
    runtime: Runtime, result: int, image: int, count: Unsigned, keys: int, values: int
) -> None:
    options = JitOptions(runtime.process, count, keys, values)
    _load(runtime, result, _read_image(runtime.process, image), options)


@call("cuModuleLoad")
def load_file(runtime: Runtime, result: int, name: int) -> None:
    load_library_file(runtime, result, name, 0, 0, 0)


@call("cuLibraryLoadData", "cudaLibraryLoadData")
def load_library(
    runtime: Runtime, result: int, image: int, keys: int, values: int, count: Unsigned
) -> None:
    load_with_options(runtime, result, image, count, keys, values)


@call("cuLibraryLoadFromFile", "cudaLibraryLoadFromFile")
def load_library_file(
    runtime: Runtime, result: int, name: int, keys: int, values: int, count: Unsigned
) -> None:
    path, data = read_file(runtime, name)
    _load(runtime, result, data, JitOptions(runtime.process, count, keys, values), path)


def _find(runtime: Runtime, handle: int) -> _Image:
    if not isinstance(module := runtime.modules.get(handle), _Image):
        raise CudaError(Error.INVALID_RESOURCE_HANDLE)
    return module


@call("cuModuleUnload", "cuLibraryUnload", "cudaLibraryUnload")
def unload(runtime: Runtime, handle: int) -> None:
    runtime.modules.forget(_find(runtime, handle).wrapper)


@call("cuModuleGetLoadingMode", needs_context=False)
def loading_mode(runtime: Runtime, result: int) -> None:
    runtime.process.store_int(result, _LAZY_LOADING)


@call("cuModuleGetFunction", "cuLibraryGetKernel", "cudaLibraryGetKernel")
def function(runtime: Runtime, result: int, handle: int, name: int) -> None:
    found = _find(runtime, handle).functions.get(runtime.process.load_string(name), 0)
    require(found, Error.NOT_FOUND)
    runtime.process.store_words(result, found)


@call("cuModuleGetFunctionCount", "cuLibraryGetKernelCount", "cudaLibraryGetKernelCount")
def function_count(runtime: Runtime, result: int, handle: int) -> None:
    runtime.process.store_int(result, len(_find(runtime, handle).functions))


@call("cuModuleEnumerateFunctions", "cuLibraryEnumerateKernels", "cudaLibraryEnumerateKernels")
def functions(runtime: Runtime, result: int, most: Unsigned, handle: int) -> None:
    runtime.process.store_words(result, *[*_find(runtime, handle).functions.values()][:most])


@call("cuModuleGetGlobal_v2", "cuLibraryGetGlobal", "cudaLibraryGetGlobal")
@call("cuLibraryGetManaged", "cudaLibraryGetManaged")
def variable(runtime: Runtime, address: int, size: int, handle: int, name: int) -> None:
    loaded, symbol = _find(runtime, handle).load(), runtime.process.load_string(name)
    declared = loaded.module.variables.get(symbol)
    require(declared and declared.space in ("global", "const"), Error.NOT_FOUND)
    found = loaded.variable(symbol)
    runtime.process.store_wanted({address: found.address, size: found.data.size})


@call("cuLibraryGetModule")
def module_of_library(runtime: Runtime, result: int, handle: int) -> None:
    runtime.process.store_words(result, _find(runtime, handle).wrapper)


@call("cuFuncGetModule", "cuKernelGetLibrary")
def module_of(runtime: Runtime, result: int, handle: int) -> None:
    runtime.process.store_words(result, runtime.modules.function(handle).module.wrapper)
