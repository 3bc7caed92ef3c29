"""One input, and the reader for its kind."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability
from ptxscope.inputs import binaries, cuda, triton
from ptxscope.inputs.build import BuildSettings, Kernel, Loaded
from ptxscope.inputs.git import Tree
from ptxscope.launch import spec
from ptxscope.support.files import read_bytes
from ptxscope.toolchain import tools

_READERS = {"source": cuda.build_source, "ptx": cuda.build_ptx, "binary": binaries.builds}


@dataclass(frozen=True)
class Input:
    path: Path
    settings: BuildSettings
    kernel: str | None = None  # from `file.py::name`
    built_for: tuple[str, ...] = ()  # by the project's own build
    tree: Tree | None = None  # the revision that `path` lies in

    @property
    def kind(self) -> Literal["source", "ptx", "triton", "binary"]:
        suffix = self.path.suffix.lower()
        if self.path.is_dir():
            return "binary"  # Triton's cache; any other folder has been split into its files
        if not self.path.is_file():
            read_bytes(self.path)  # says what is wrong with it
        if suffix in cuda.SOURCE_SUFFIXES:
            return "source"
        if suffix == ".ptx":
            return "ptx"
        if suffix == ".py":
            return "triton"
        if binaries.is_binary(self.path):
            return "binary"
        raise PtxscopeError(
            f"{self.path}: not a kind of file that ptxscope reads; "
            "give CUDA source, PTX, a Triton file or a binary"
        )

    @property
    def working_path(self) -> Path:
        """The input's path in the working tree, even if it was taken from a revision."""
        if not self.tree:
            return self.path
        own = self.tree.repository / self.path.relative_to(self.tree.root)
        return own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own

    @property
    def architectures(self) -> list[str]:
        """The architectures that the input itself names."""
        if self.kind == "binary":
            return binaries.architectures(self.path)
        return cuda.ptx_architectures(self.path) if self.kind == "ptx" else list(self.built_for)

    def can_target(self, arch: str) -> bool:
        if self.kind == "triton":
            return True
        if self.kind == "binary":
            return any(arch in (held, held.rstrip("af")) for held in self.architectures)
        if arch.rstrip("af") not in tools.architectures(tools.find_nvcc(self.settings.nvcc)):
            return False
        return all(
            capability(held) <= capability(arch) if held[-1].isdigit() else held == arch
            for held in (self.architectures if self.kind == "ptx" else ())
        )

    def load(self, arch: str, calls: Sequence[triton.CompileRequest] = ()) -> list[Kernel]:
        kernels, failed = self.load_some(arch, calls)
        for failure in (*failed.values(), *(each for k in kernels for each in k.jit.failures)):
            raise PtxscopeError(failure)
        return kernels

    def load_some(self, arch: str, calls: Sequence[triton.CompileRequest] = ()) -> Loaded:
        """Triton compiles each kernel and shape apart, so some may fail where others do not."""
        loaded = self._in_its_tree(arch, calls)
        unoptimised = functools.cache(functools.partial(self._for_debugging, arch))
        for kernel in loaded.kernels:
            kernel.jit.reload = functools.partial(self.load_some, arch)
            if self.kind == "source":
                kernel.unoptimised = unoptimised
        return loaded

    def _for_debugging(self, arch: str) -> Loaded:
        settings = replace(self.settings, flags=(*self.settings.flags, "-G"))
        return replace(self, settings=settings).load_some(arch)

    def _in_its_tree(self, arch: str, calls: Sequence[triton.CompileRequest]) -> Loaded:
        if not (tree := self.tree):
            return self._kernels(arch, calls)

        def shown(message: str) -> str:
            return message.replace(f"{tree.root}/", f"{tree.revision}:")

        try:
            kernels, failed = self._kernels(arch, calls)
        except PtxscopeError as error:
            raise PtxscopeError(shown(str(error))) from None
        compiled = [*kernels, *(each.kernel for kernel in kernels for each in kernel.jit.variants)]
        for build in {each.build for kernel in compiled for each in (kernel, kernel.general)}:
            tree.refuse_strays(build.sources.read)
            build.path = self.working_path
            build.sources.root, build.sources.shown_root = str(tree.root), str(tree.repository)
        for kernel in kernels:
            kernel.jit.failures = list(map(shown, kernel.jit.failures))
        return Loaded(kernels, {name: shown(message) for name, message in failed.items()})

    def _kernels(self, arch: str, calls: Sequence[triton.CompileRequest]) -> Loaded:
        if self.kind == "triton":
            if not calls and triton.entry_points(self.path):
                raise PtxscopeError(
                    f"{self.path}: a Triton kernel needs a launch file, which gives its argument "
                    f"types; draft one with `{spec.init_command(self.working_path)}`"
                )
            return triton.load(self.path, self.kernel, arch, self.settings, calls)
        builds = _READERS[self.kind](self.path, arch, self.settings)
        kernels = [kernel for build in builds for kernel in build.kernels]
        return Loaded([k for k in kernels if not self.kernel or k.matches(self.kernel)], {})
