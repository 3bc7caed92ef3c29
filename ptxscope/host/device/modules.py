"""The kernels and variables that a program registers. Their code is read when it is first used."""

import ctypes
import functools
import itertools
import os
from ctypes import c_uint, c_uint64
from dataclasses import dataclass, field
from pathlib import Path

from ptxscope.emulator.device import Allocation
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.errors import PtxscopeError
from ptxscope.host.device.callers import is_the_users
from ptxscope.host.device.errors import CudaError, Error
from ptxscope.host.device.memory import CudaMemory, MemoryKind
from ptxscope.host.device.process import CudaProcess
from ptxscope.host.originals import Originals
from ptxscope.host.session import Session
from ptxscope.inputs import fat_binaries, names, provenance
from ptxscope.inputs.build import Build, BuildSettings, Kernel
from ptxscope.inputs.fat_binaries import FatBinary
from ptxscope.support.words import first_few

_LINKED_VERSION = 2
_KEPT_BUILDS = 64


class FatBinaryWrapper(ctypes.Structure):
    """What a program registers.

    In version 2, `units` lists the fat binaries that were linked into `data`.
    """

    _fields_ = (("magic", c_uint), ("version", c_uint), ("data", c_uint64), ("units", c_uint64))


class FatBinaryHeader(ctypes.Structure):
    _fields_ = (("magic", c_uint), ("version", c_uint), ("content_bytes", c_uint64))


def read_fat_binary(process: CudaProcess, address: int) -> bytes:
    header = process.load(address, FatBinaryHeader)
    return process.read(address, ctypes.sizeof(header) + header.content_bytes)


@functools.lru_cache(_KEPT_BUILDS)
def _build(binary: FatBinary, arch: str, settings: BuildSettings, originals: Originals) -> Build:
    """Builds a fat binary once for all processes, so a program run twice has the same kernels."""
    build = fat_binaries.build(binary, arch, settings)
    originals.replace_copies(build.sources)
    if build.module and build.module.kernels:
        kernels = (names.identifier(each.name) for each in build.module.kernels)
        build.sources.read = [*build.sources.read, *originals.holding_inline(kernels)]
    return build


@dataclass(eq=False)
class CudaModule:
    wrapper: int
    memory: CudaMemory
    session: Session
    managed: dict[str, int] = field(default_factory=dict)  # where the host keeps each's address
    _loaded: LoadedModule | None = None

    @functools.cached_property
    def build(self) -> Build:
        process = self.memory.process
        wrapper = process.load(self.wrapper, FatBinaryWrapper)
        units: tuple[bytes, ...] = ()
        if wrapper.version == _LINKED_VERSION:
            listed = (process.load_words(at, 1)[0] for at in itertools.count(wrapper.units, 8))
            units = tuple(map(self._fat_binary, itertools.takewhile(bool, listed)))
        binary = FatBinary(process.program, self._fat_binary(wrapper.data), units)
        settings = BuildSettings(use_cache=self.session.options.compiling.cache)
        build = _build(binary, self.session.arch, settings, self.session.originals)
        if build.module and not build.module.files:
            self.session.note(
                f"{process.program.name} has no source lines; for those, build it again under "
                "`ptxscope run`, or with `nvcc -lineinfo -g`"
            )
        self._trace(binary, build)
        return build

    def _trace(self, binary: FatBinary, build: Build) -> None:
        """Notes stale device code.

        A Makefile that forgets a header would make an edit look like none.
        """
        self.session.binaries.update(
            map(Path, filter(is_the_users, self.memory.process.binaries()))
        )
        file = self.memory.process.file_at(self.wrapper)
        if file.is_relative_to(self.session.folder):  # ptxscope has just built it
            return
        self.session.device_code.append(found := provenance.trace(binary, build.sources, file))
        if paths := [os.path.relpath(each) for each in found.stale]:
            self.session.note(
                f"{first_few(paths, 3)}: is newer than {file.name}'s device code, which was "
                "built from it; build that afresh, as with `make -B`"
            )

    def _fat_binary(self, address: int) -> bytes:
        return read_fat_binary(self.memory.process, address)

    @functools.cached_property
    def kernels(self) -> dict[str, Kernel]:
        return {each.symbol: each for each in self.build.kernels if each.function}

    def load(self) -> LoadedModule:
        if not self._loaded:
            assert self.build.module
            self._loaded = LoadedModule(self.memory.device, self.build.module)
            for symbol, pointer in self.managed.items():
                if symbol in self.build.module.variables:
                    self._share(self._loaded, symbol, pointer)
        return self._loaded

    def _share(self, loaded: LoadedModule, symbol: str, pointer: int) -> None:
        """Moves a `__managed__` variable to where the host can reach it."""
        private = loaded.variable(symbol)
        shared = self.memory.allocate(
            MemoryKind.MANAGED, private.data.size, private.name
        ).allocation
        shared.data[:] = private.data
        self.memory.device.remove(private)
        loaded.variables[symbol] = shared
        self.memory.process.store_wanted({pointer: shared.address})

    def unload(self) -> None:
        for each in self._loaded.variables.values() if self._loaded else ():
            if block := self.memory.holder(each.address):
                self.memory.release(block)
            else:
                self.memory.device.remove(each)
        self._loaded = None


@dataclass(eq=False)
class CudaFunction:
    module: CudaModule
    symbol: str
    attributes: dict[int, int] = field(default_factory=dict)  # that the program has set
    accepted: object = None  # the shape and attributes of the last launch that was not refused

    @functools.cached_property
    def kernel(self) -> Kernel:
        if self.symbol not in self.module.kernels:
            raise PtxscopeError(
                f"{self.module.build.path}: holds no PTX for {names.name(self.symbol)}; "
                f"rebuild every file with `nvcc -arch={self.module.session.arch}`"
            )
        return self.module.kernels[self.symbol]


class Modules:
    """A module, function or variable is known by its address in the process."""

    def __init__(self, memory: CudaMemory, session: Session) -> None:
        self.memory, self.session = memory, session
        self.functions: dict[int, CudaFunction] = {}
        self.variables: dict[int, tuple[CudaModule, str]] = {}
        self.has_used_heap = False  # after which its size is settled
        self._modules: dict[int, CudaModule] = {}

    def at(self, wrapper: int) -> CudaModule:
        if wrapper not in self._modules:
            self._modules[wrapper] = CudaModule(wrapper, self.memory, self.session)
        return self._modules[wrapper]

    def add(self, module: CudaModule) -> None:
        """Adds a module that the driver has loaded, whose handle stands for an address."""
        self._modules[module.wrapper] = module

    def get(self, handle: int) -> CudaModule | None:
        return self._modules.get(handle)

    def forget(self, wrapper: int) -> None:
        if gone := self._modules.pop(wrapper, None):
            gone.unload()
            self.functions = {at: f for at, f in self.functions.items() if f.module is not gone}
            self.variables = {at: v for at, v in self.variables.items() if v[0] is not gone}

    def unload(self) -> None:
        self.has_used_heap = False
        for module in self._modules.values():
            module.unload()
        for function in self.functions.values():
            function.attributes.clear()

    def function(self, address: int) -> CudaFunction:
        if address not in self.functions:
            raise CudaError(Error.INVALID_DEVICE_FUNCTION)
        return self.functions[address]

    def variable(self, address: int) -> Allocation:
        if address in self.variables:
            module, symbol = self.variables[address]
            if symbol in (loaded := module.load()).module.variables:
                return loaded.variable(symbol)
        # The host names a managed variable by the variable itself.
        block = self.memory.holder(address)
        if block and block.kind == MemoryKind.MANAGED and block.address == address:
            return block.allocation
        raise CudaError(Error.INVALID_SYMBOL)
