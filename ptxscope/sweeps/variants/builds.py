"""Compiles one variant of a source, and binds its launch."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ptxscope.compare import metrics
from ptxscope.errors import PtxscopeError
from ptxscope.inputs.arguments import Named, Opener
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.triton import CompileRequest
from ptxscope.launch import spec
from ptxscope.launch.expressions import Shape
from ptxscope.launch.spec import LaunchPair, LaunchSpec
from ptxscope.options import Options
from ptxscope.outputs import calls
from ptxscope.outputs.calls import CallPair
from ptxscope.results import Metrics
from ptxscope.sweeps.variants.listing import Parameters
from ptxscope.sweeps.variants.vocabulary import BLOCK_NAMES, PROBLEM_NAMES, TRITON_NAMES

_GRID_NAMES = ("grid_size_x", "grid_size_y", "grid_size_z")
_UNROLL_FACTOR = "loop_unroll_factor"
_CONSTANTS_HEADER = Path(__file__).with_name("ptxscope_constants.h")


class Tunable(NamedTuple):
    """What all of a sweep's variants share."""

    source: Path
    kernel: str | None  # a name or glob
    launch: LaunchSpec  # whose expressions may name the parameters
    launch_path: Path
    is_kernel_tuners: bool
    booleans: frozenset[str]  # the parameters to define as True or False
    problem_size: tuple[int, ...]  # that the times were recorded for, if it is known

    @property
    def name(self) -> str:
        return self.source.name + (f"::{self.kernel}" if self.kernel else "")

    @property
    def problem(self) -> Shape:
        """The one shape to estimate: the first that has the recorded sizes, or else the first."""
        shapes = self.launch.time_shapes or self.launch.shapes
        recorded = (each for each in shapes if set(self.problem_size) <= {1, *each.values()})
        return next(recorded, shapes[0]) | dict(zip(PROBLEM_NAMES, self.problem_size, strict=False))

    def shape(self, parameters: Parameters) -> Shape:
        numbers = {name: value for name, value in parameters.items() if not isinstance(value, str)}
        return self.problem | numbers


class Built(NamedTuple):
    call: CallPair  # with the variant on both sides
    metrics: Metrics


def build(tunable: Tunable, parameters: Parameters, options: Options) -> Built:
    launch = _launch(tunable, parameters)
    if tunable.source.suffix.lower() != ".py":
        # Kernel Tuner spells a boolean as Python does, and that is the code that it timed.
        spelt = {name: str(bool(parameters[name])) for name in tunable.booleans}
        options = _with_macros(options, _implied(tunable, launch) | parameters | spelt)
    with contextlib.closing(Opener(options.compiling)) as opener:
        source = opener.input(Named(tunable.source), "new")
        kernels = source.load(options.arch[0], [CompileRequest(launch, tunable.launch_path)])
    kernel = _chosen(kernels, tunable)
    call = next(calls.paired(kernel, kernel, [LaunchPair(tunable.launch_path, launch, launch)]))
    return Built(call, metrics.measure(call.new.kernel, call.new.geometry))


def _launch(tunable: Tunable, parameters: Parameters) -> LaunchSpec:
    """What the file leaves open is taken from the parameters that tuners keep for it."""
    launch, shape = tunable.launch, tunable.shape(parameters)
    if launch.block is None and shape.keys() & BLOCK_NAMES:
        launch = replace(launch, block=[shape.get(name, 1) for name in BLOCK_NAMES])
    unset = {n: shape[n] for n in TRITON_NAMES if n in shape and getattr(launch, n) is None}
    return replace(launch, kernel=tunable.kernel, check=[], time=[shape], **unset)


def _implied(tunable: Tunable, launch: LaunchSpec) -> Parameters:
    """The macros that Kernel Tuner defines for every kernel."""
    if not tunable.is_kernel_tuners:
        return {}
    where = launch, launch.time[0], str(tunable.launch_path)
    sizes = (*spec.grid_of(*where), *spec.block_of(*where))
    return {"kernel_tuner": 1, **dict(zip((*_GRID_NAMES, *BLOCK_NAMES), sizes, strict=True))}


def _with_macros(options: Options, parameters: Parameters) -> Options:
    """An unroll factor is a constant, as in Kernel Tuner. nvcc ignores a pragma with 0."""
    # Sorted, so that files which order their parameters differently share the cache.
    texts = {name: f"{name}={value}" for name, value in sorted(parameters.items())}
    constants = [texts.pop(name) for name in list(texts) if _UNROLL_FACTOR in name]
    given = options.compiling
    options = options.replace(define=(*given.define, *texts.values()))
    if not constants:
        return options
    return options.replace(
        define=(*options.compiling.define, f"PTXSCOPE_CONSTANTS={','.join(constants)}"),
        include=(*given.include, str(_CONSTANTS_HEADER.parent)),
        flags=(*given.flags, "-include", _CONSTANTS_HEADER.name),
    )


def _chosen(kernels: list[Kernel], tunable: Tunable) -> Kernel:
    meant = [each for each in kernels if each.matches(tunable.kernel or "*")]
    if len(meant) == 1:
        return meant[0]
    problem = "several kernels" if meant else f"no kernel `{tunable.kernel or '*'}`"
    names = ", ".join(each.name for each in (meant or kernels)[:10]) or "its kernels"
    raise PtxscopeError(f"{tunable.source}: has {problem}; name one of {names} with --kernel")
