"""Triton's driver for the emulated GPU. Triton's own JIT specialises and compiles every kernel."""

import base64
import dataclasses
import importlib.util
import math
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from . import definitions, general_kernels, kernel_cache, tuning
from .arguments import TritonArgument, constant, flatten
from .callers import log_lines
from .connection import GPU, ask, handles, refuse

_WARP_SIZE = 32


class _Binary(NamedTuple):
    """What Triton holds as a loaded function's handle."""

    ptx: str
    cubin: str  # in base 64
    warps: int  # that were asked for; warp specialisation adds more


class _Kernel(NamedTuple):
    source: Any
    metadata: Any
    binary: _Binary
    arguments: Sequence[TritonArgument]

    @property
    def hash(self) -> tuple[str, int]:
        return self.metadata.hash, id(self.source.fn.fn.__code__)

    def number(self) -> int:
        """Returns the number that ptxscope knows it by, and defines it the first time."""
        if self.hash in handles:
            return handles[self.hash]
        reply = ask(definition := self.definition())
        number = handles[self.hash] = int(reply["kernel"])
        # An autotuner's other configurations use their strides as the one that wins does.
        is_wanted = reply["wants_general"] and not tuning.state.is_runner_up
        given = self.source.fn, self.arguments, definition["variant"]
        if is_wanted and (variant := general_kernels.general(*given)):
            ask({"type": "Generalise", "kernel": number, "variant": variant})
        return number

    def definition(self) -> dict[str, Any]:
        metadata = self.metadata
        variant = {
            "ptx": self.binary.ptx,
            "cubin": self.binary.cubin,
            "names": [each.name for each in self.arguments],
            "types": [each.type for each in self.arguments],
            "threads": _WARP_SIZE * metadata.num_warps,
            "shared_bytes": metadata.shared,
            "scratch_bytes": getattr(metadata, "global_scratch_size", 0),
            "cluster": getattr(metadata, "cluster_dims", (metadata.num_ctas, 1, 1)),
        }
        constants = {each.name: constant(each.value) for each in self.arguments if not each.type}
        options = {"num_warps": self.binary.warps, "num_stages": metadata.num_stages}
        return {
            "type": "Define",
            "variant": variant,
            "version": triton.__version__,
            "files": definitions.source_files(self.source.fn),
            "constants": constants | options,
            "is_cooperative": bool(getattr(metadata, "launch_cooperative_grid", False)),
            "is_programmatic": bool(getattr(metadata, "launch_pdl", False)),
        }


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, binary: _Binary, *rest: Any) -> None:
        _, launch_metadata, enter_hook, exit_hook, *values = rest
        if not ("torch" in sys.modules or importlib.util.find_spec("torch")):
            refuse("Triton's kernels run on PyTorch's tensors; install torch for this Python")
        if not hasattr(self.source, "fn"):
            refuse("a kernel that was compiled from Triton's IR cannot be run; use @triton.jit")
        from .launches import launch

        grid = [int(x), int(y), int(z)]
        given = list(flatten(self.source, self.metadata, values))
        kernel = _Kernel(self.source, self.metadata, binary, given)
        log_lines(self.source.fn.__name__)
        if enter_hook:
            enter_hook(launch_metadata)
        if programs := math.prod(grid):
            arguments = [*kernel.arguments, *self._scratch(programs, stream)]
            launch(
                kernel,
                arguments,
                {"grid": grid, "stream": stream or 0, "configuration": tuning.state.configuration},
            )
        if exit_hook:
            exit_hook(launch_metadata)

    def _scratch(self, programs: int, stream: int) -> list[TritonArgument]:
        """Allocates scratch memory from the program's own allocator, as on a GPU."""
        metadata = self.metadata
        if not (size := getattr(metadata, "global_scratch_size", 0)):
            return []
        allocator = triton.runtime._allocation._allocator
        allocate = allocator.get() if hasattr(allocator, "get") else allocator
        memory = allocate(
            programs * metadata.num_ctas * size, metadata.global_scratch_align, stream
        )
        return [TritonArgument("scratch", "*i8", memory)]


class Utilities:
    def __init__(self) -> None:
        # By cubin, which is all that `load_binary` is given.
        self._binaries: dict[bytes, _Binary] = {}
        load = CompiledKernel._init_handles
        self._takes_most_threads = "n_max_threads" in load.__code__.co_names

        def load_with_ptx(compiled: Any) -> None:
            if compiled.module is not None:  # Triton calls this at each launch
                return
            asked = re.search(r'[.]num-warps" = (\d+)', compiled.asm.get("ttgir", ""))
            self._binaries[compiled.kernel] = _Binary(
                compiled.asm["ptx"],
                base64.b64encode(compiled.kernel).decode(),
                int(asked[1]) if asked else compiled.metadata.num_warps,
            )
            load(compiled)

        CompiledKernel._init_handles = load_with_ptx

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[Any, ...]:
        binary = self._binaries[cubin]
        used = ask({"type": "Measure", "cubin": binary.cubin, "name": name})
        loaded = binary, binary, used["registers"], used["stack_bytes"] // 4
        return (*loaded, used["most_threads"]) if self._takes_most_threads else loaded

    def unload_module(self, module: _Binary) -> None: ...

    def set_printf_fifo_size(self, size: int) -> None: ...

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": GPU.block_shared_bytes,
            "max_num_regs": GPU.registers,
            "multiprocessor_count": GPU.multiprocessors,
            "warpSize": _WARP_SIZE,
            "sm_clock_rate": GPU.kilohertz,
            # A bus at the core's clock, with the device's bandwidth at two transfers a cycle.
            "mem_clock_rate": GPU.kilohertz,
            "mem_bus_width": round(GPU.bytes_per_cycle * 8 / 2),
        }


class Driver:
    launcher_cls = Launcher

    def __init__(self) -> None:
        self.utils = Utilities()

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", GPU.capability, _WARP_SIZE)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(GPU.capability, 10)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None: ...

    def get_current_stream(self, device: int | None = None) -> int:
        torch = sys.modules.get("torch")
        return torch._C._cuda_getCurrentRawStream(0) if torch else 0

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return importlib.import_module("torch").cuda

    def get_benchmarker(self) -> Any:
        return tuning.run_once


def install() -> None:
    backends = triton.backends.backends  # where torch.compile looks for a driver
    backends["nvidia"] = dataclasses.replace(backends["nvidia"], driver=Driver)
    triton.runtime.driver.set_active(Driver())
    kernel_cache.install()
    tuning.install()
    general_kernels.install()
