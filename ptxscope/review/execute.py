"""`ptxscope.execute`: one kernel, run on the caller's own NumPy arrays."""

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ptxscope.emulator import checking, residency
from ptxscope.emulator.device import Array
from ptxscope.emulator.faults import Fault
from ptxscope.emulator.loaded_modules import LoadedModule
from ptxscope.emulator.lowering.modifiers import Unsupported
from ptxscope.emulator.runs import Launch
from ptxscope.errors import PtxscopeError
from ptxscope.inputs import triton
from ptxscope.inputs.arguments import Opener, Source
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.targets import target_of
from ptxscope.launch import spec
from ptxscope.launch.plan import bind
from ptxscope.launch.target import Target
from ptxscope.options import Options
from ptxscope.outputs import execution
from ptxscope.outputs.engines import emulator
from ptxscope.outputs.work import work_of
from ptxscope.results import FaultKind, Located, Work
from ptxscope.review import subjects
from ptxscope.review.arguments import Arguments, described
from ptxscope.support import scratch
from ptxscope.support.words import suggestion

_CALL = Path("execute")  # stands where a launch file's name would, in a message


class KernelFault(Located, frozen=True, kw_only=True):
    kind: FaultKind
    message: str
    thread: tuple[int, int, int]
    block: tuple[int, int, int]
    calls: tuple[Located, ...] = ()  # through which its line was inlined, innermost first


class KernelOutcome(Struct, frozen=True, kw_only=True):
    faults: tuple[KernelFault, ...]  # the first of each sort, the likeliest cause first
    counts: Work
    notes: tuple[str, ...]
    printed: str


def execute(
    source: Source,
    kernel: str | None,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Any],
    *,
    shared_bytes: int = 0,
    globals: Mapping[str, Any] | None = None,
    blocks: Sequence[int] | None = None,
    **options: Any,
) -> KernelOutcome:
    """Runs a kernel in place, with every check on. See docs/reference/api.md."""
    chosen = Options.of(options)
    geometry = spec.LaunchSpec(grid=_sizes(grid), block=_sizes(block), shared_bytes=shared_bytes)
    with _as_file(source) as path, contextlib.closing(Opener(chosen.compiling)) as opener:
        found = _load(opener, path, kernel, geometry, args, chosen)
    target = target_of(found)
    plan = bind(geometry, _without_parameters(target), {}, _CALL)
    if blocks is not None and not all(0 <= each < math.prod(plan.grid) for each in blocks):
        raise PtxscopeError(f"{_CALL}: blocks must be numbers within the grid, from 0")
    try:
        program = execution.lowered(found)
    except Unsupported as error:
        raise PtxscopeError(f"{found.name}: {error}") from None
    given = Arguments(target, args, _CALL, math.prod(plan.grid))
    module = LoadedModule(given.device, program.layout.module)
    variables = {
        name: _variable(module, target, name, value) for name, value in (globals or {}).items()
    }
    launch = Launch(
        module,
        program,
        plan.grid,
        plan.block,
        given.packed,
        plan.shared_bytes,
        sample=blocks,
        residency=residency.of(found, plan.block, plan.shared_bytes, chosen.device),
        budget=emulator.budget(chosen.running),
    )
    outcome = checking.check(launch)
    if outcome.obstacle and not outcome.faults:
        raise PtxscopeError(f"{found.name}: {execution.obstacle_in_words(found, outcome.obstacle)}")
    for name, content in variables.items():
        array = (globals or {})[name]
        if array.flags.writeable:
            array[...] = content.view(array.dtype).reshape(array.shape)
    return KernelOutcome(
        faults=tuple(_shown(found, each) for each in outcome.faults),
        counts=work_of(found, outcome, {}),
        notes=tuple(execution.notes_on(found, outcome)),
        printed=outcome.printed,
    )


def _sizes(given: int | Sequence[int]) -> list[int | float | str]:
    sizes = np.atleast_1d(given)
    if sizes.dtype.kind not in "iu" or sizes.ndim != 1 or not 1 <= sizes.size <= 3:
        raise PtxscopeError(
            f"{_CALL}: a grid or block is one to three whole numbers, not {given!r}"
        )
    return sizes.tolist()


def _without_parameters(target: Target) -> Target:
    """`bind` then checks the geometry alone."""
    return dataclasses.replace(target, parameters=(), hidden_parameters=0, writable=frozenset())


@contextlib.contextmanager
def _as_file(source: Source) -> Iterator[Source]:
    """A string with a brace in it is the source itself, as CUDA or PTX."""
    if not (isinstance(source, str) and "{" in source and not os.path.exists(source)):
        yield source
        return
    with scratch.folder() as folder:
        is_ptx = re.search(r"^\s*\.version\s", source, re.MULTILINE)
        path = Path(folder, "source.ptx" if is_ptx else "source.cu")
        path.write_text(source, encoding="utf-8")
        yield path


def _load(
    opener: Opener,
    path: Source,
    name: str | None,
    geometry: spec.LaunchSpec,
    args: Sequence[Any],
    options: Options,
) -> Kernel:
    source = opener.input(opener.named(path), "new")
    requests = []
    if source.kind == "triton":
        requests = [
            triton.CompileRequest(
                replace(geometry, kernel=name, args=list(map(described, args))), _CALL
            )
        ]
    kernels = source.load(subjects.architectures([source], options, [])[0], requests)
    wanted = [each for each in kernels if not name or each.matches(name)]
    if len(wanted) != 1:
        hint = suggestion(name or "", [each.name for each in wanted or kernels])
        raise PtxscopeError(f"{source.path}: {len(wanted) or 'no'} kernels match {name!r}; {hint}")
    return wanted[0].jit.variants[0].kernel if wanted[0].jit.variants else wanted[0]


def _variable(module: LoadedModule, target: Target, name: str, value: Any) -> Array:
    """Fills a `__device__` or `__constant__` variable, and gives those bytes."""
    place = f"{_CALL}: globals[{name!r}]"
    if name not in target.variables:
        raise PtxscopeError(
            f"{place}: the module has no such variable; {suggestion(name, target.variables)}"
        )
    data = module.variable(target.variables[name].symbol or name).data
    if not isinstance(value, np.ndarray) or value.nbytes > data.size:
        raise PtxscopeError(f"{place}: give a NumPy array of at most {data.size} bytes")
    data[: value.nbytes] = np.frombuffer(value.tobytes(), np.uint8)
    return data[: value.nbytes]


def _shown(kernel: Kernel, fault: Fault) -> KernelFault:
    return KernelFault(
        kind=fault.kind,
        message=execution.described(kernel, fault),
        thread=fault.thread,
        block=fault.block,
        **execution.whereabouts(kernel, fault),
    )
