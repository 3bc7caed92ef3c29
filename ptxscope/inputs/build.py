"""What every input becomes: builds, each one cubin with its PTX, and the kernels in them."""

import fnmatch
import functools
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ptxscope.inputs import names
from ptxscope.inputs.sources import Place, Sources, Where
from ptxscope.launch.expressions import Shape
from ptxscope.launch.spec import LaunchSpec
from ptxscope.ptx import counts
from ptxscope.ptx.model import Function, Instruction, Location, Module, Variable
from ptxscope.sass.cubin import Cubin, MachineKernel
from ptxscope.sass.listing import SassInstruction, disassemble
from ptxscope.toolchain.triton import TritonKernel


@dataclass(frozen=True)
class BuildSettings:
    """How one side is compiled."""

    flags: tuple[str, ...] = ()
    nvcc: str | None = None
    use_cache: bool = True
    triton_python: str | None = None
    stand_in: tuple[str, str] | None = None  # a repository, and the copy of it to import from


@dataclass(eq=False)
class Build:
    path: Path
    arch: str
    compiler: str
    cubin: Cubin
    module: Module | None  # None when there is no PTX for the cubin's own target
    sources: Sources
    use_cache: bool = True
    triton: TritonKernel | None = None
    dynamic_shared_bytes: int | None = None  # where the compiler settles it
    warnings: Sequence[str] | None = None  # of ptxas, if it was we who ran it
    expected: set[str] = field(default_factory=set)  # functions whose listing will be wanted
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _listings: dict[str, list[SassInstruction]] = field(default_factory=dict)
    _where: dict[Location, Where] = field(default_factory=dict)

    @functools.cached_property
    def kernels(self) -> list["Kernel"]:
        order = {name: n for n, name in enumerate(self.module.functions if self.module else ())}
        machines = sorted(self.cubin.kernels.values(), key=lambda k: order.get(k.symbol, 0))
        return [Kernel(self, machine) for machine in machines]

    def listings(self, functions: Iterable[str]) -> list[list[SassInstruction]]:
        """Disassembles on first use, along with all that is `expected`, in one run of nvdisasm."""
        functions = list(functions)
        with self._lock:
            if missing := {*functions, *self.expected} - self._listings.keys():
                self._listings |= disassemble(self.cubin, missing, self.use_cache)
        return [self._listings[name] for name in functions]

    def where(self, item: Instruction | Function) -> Where:
        if item.location is None or self.module is None:
            is_ptx_input = self.sources.main.lower().endswith(".ptx")
            return ((self.sources.main, item.line),) if is_ptx_input else ()
        if item.location not in self._where:
            chain: list[tuple[str, int]] = []
            location: Location | None = item.location
            while location:
                chain.append((self.module.files.get(location.file, "?"), location.line))
                location = location.caller
            self._where[item.location] = tuple(chain)
        return self._where[item.location]


class Specialised(NamedTuple):
    """What Triton compiled for one shape of a launch."""

    launch: LaunchSpec
    shape: Shape
    kernel: "Kernel"
    configuration: str  # an autotuner's; empty for the launch's own values
    tuned: Shape  # the values of the parameters that are tuned


class Loaded(NamedTuple):
    kernels: list["Kernel"]
    failed: dict[str | None, str]  # why a Triton kernel is missing, by its launch's `kernel`


@dataclass(eq=False)
class Jit:
    """What Triton made of a kernel's launch file. It is empty for any other kernel."""

    variants: list[Specialised] = field(default_factory=list)  # the code for each shape
    launch_name: str | None = None  # the launch's `kernel`
    failures: list[str] = field(default_factory=list)  # of the shapes that have no code
    unrestored: list[str] = field(default_factory=list)  # parameters, after an autotuner's trials
    reload: Callable[[Sequence[Any]], Loaded] | None = None  # its input, for other launches
    general: "Kernel | None" = None  # its code without the specialisations of its integers


@dataclass(eq=False)
class Caveats:
    """What a verdict on a kernel's code leaves out."""

    notes: list[str] = field(default_factory=list)
    uncompiled: dict[str, str] = field(default_factory=dict)  # source beside it, by description


@dataclass(eq=False)
class Kernel:
    """One entry point's compiled code."""

    build: Build
    machine: MachineKernel
    jit: Jit = field(default_factory=Jit)
    caveats: Caveats = field(default_factory=Caveats)
    unoptimised: Callable[[], Loaded] | None = None  # its CUDA source, built to do just as it says

    @property
    def general(self) -> "Kernel":
        return self.jit.general or self

    @property
    def ones(self) -> list[str]:
        """The parameters that only its general code takes."""
        passed = self.parameter_names or []
        return [name for name in self.general.parameter_names or [] if name not in passed]

    @property
    def symbol(self) -> str:
        return self.machine.symbol

    @functools.cached_property
    def name(self) -> str:
        return names.name(self.symbol)

    @property
    def function(self) -> Function | None:
        return self.build.module.functions.get(self.symbol) if self.build.module else None

    @functools.cached_property
    def reachable(self) -> list[Function | Variable]:
        if self.build.module and self.function:
            return counts.reachable(self.build.module, self.function)
        return []

    @property
    def functions(self) -> list[Function]:
        """The kernel's own PTX function, then its callees."""
        return [each for each in self.reachable if isinstance(each, Function)]

    @property
    def ptx(self) -> list[Instruction]:
        return [each for function in self.functions for each in function.instructions]

    @property
    def sass(self) -> list[SassInstruction]:
        return [each for part in self.build.listings(self.machine.functions) for each in part]

    @property
    def warnings(self) -> list[str]:
        """ptxas's warnings that name this kernel, a function that it calls, or no function."""
        functions = {
            *self.build.cubin.kernels,
            *(self.build.module.functions if self.build.module else ()),
        }
        own = {self.symbol, *(each.name for each in self.functions)}
        named = {
            each: functions & set(re.findall(r"[\w$]+", each)) for each in self.build.warnings or ()
        }
        return [text for text, found in named.items() if not found or found & own]

    @functools.cached_property
    def place(self) -> Place | None:
        """Where the source declares it."""
        places = self.build.sources.places(self.build.where(self.function)) if self.function else []
        return places[-1] if places else None

    @functools.cached_property
    def declarations(self) -> list[tuple[str, str]] | None:
        """Each parameter's type and name as the source has them, if they can be read there."""
        if variant := self.build.triton:
            passed = variant.parameters
            hidden = range(len(self.machine.parameters) - len(passed))
            return passed + [("*i8", f"scratch{number}") for number in hidden]
        word = names.identifier(self.symbol)
        found = self.build.sources.declarations(self.place, word) if self.place else []
        if found and not any(kind for kind, _ in found):  # they are Python's
            found = names.flattened(self.symbol, [name for _, name in found]) or found
        distinct = {name for _, name in found if name}
        return found if len(found) == len(distinct) == len(self.machine.parameters) else None

    @property
    def parameter_names(self) -> list[str] | None:
        return None if self.declarations is None else [name for _, name in self.declarations]

    def matches(self, pattern: str) -> bool:
        """Whether a name or glob means this kernel, with or without its scope and template."""
        spellings = (
            self.name,
            names.template_name(self.name),
            names.identifier(self.symbol),
            names.signature(self.symbol).removeprefix("void "),
            self.symbol,
        )
        wanted = pattern.replace(" ", "")
        texts = (text.replace(" ", "") for text in spellings)
        return any(text == wanted or fnmatch.fnmatchcase(text, wanted) for text in texts)

    @property
    def distinct_variants(self) -> list["Kernel"]:
        """The specialisations for the launch's own values; failing that, for the autotuner's."""
        variants = self.jit.variants
        own = [each for each in variants if not each.configuration] or variants
        return list(dict.fromkeys(each.kernel for each in own)) or [self]
