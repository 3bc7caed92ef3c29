"""Triton files, compiled for each shape of their launches as the JIT would."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import capability
from ptxscope.hardware.occupancy import occupancy
from ptxscope.inputs import triton_source
from ptxscope.inputs.build import Build, BuildSettings, Kernel, Loaded, Specialised
from ptxscope.inputs.parse_cache import parsed
from ptxscope.inputs.sources import Sources
from ptxscope.inputs.triton_calls import CompileRequest, call_at, check_arguments
from ptxscope.inputs.triton_source import entry_points, functions
from ptxscope.launch.expressions import Shape
from ptxscope.launch.spec import LaunchSpec
from ptxscope.ptx.model import Module
from ptxscope.sass.cubin import Cubin
from ptxscope.support.files import decode, read_bytes
from ptxscope.support.words import plural, show_shape, suggestion
from ptxscope.toolchain import ptxas, triton
from ptxscope.toolchain.nvcc import unescape_path

__all__ = ["CompileRequest", "entry_points", "functions", "load", "module_of"]

_LIBRARY = re.compile(r"/(site-packages|dist-packages|lib/python[\d.]+)/(?!ptxscope/)")
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(r"^[ \t]*\.loc\s.*", re.MULTILINE)


def load(
    path: Path,
    chosen: str | None,
    arch: str,
    settings: BuildSettings,
    requests: Sequence[CompileRequest],
) -> Loaded:
    wanted = _wanted(path, chosen, requests)
    nodes = defaultdict(list)
    for node in triton_source.definitions(path):
        nodes[node.name].append(node)
    for name, own in wanted.items():
        if len(nodes[name]) == 1:  # or only running the file tells which definition holds
            for request in own:
                check_arguments(nodes[name][0], request)
    points = {name: [(r, s) for r in own for s in r.launch.shapes] for name, own in wanted.items()}
    made = triton.compile_file(
        path,
        {name: [call_at(*point) for point in own] for name, own in points.items()},
        {name: own[0].lineno for name, own in nodes.items() if len(own) == 1},
        capability(arch),
        triton.interpreter(settings.triton_python),
        settings.use_cache,
        settings.stand_in,
    )
    compiled = list(_kernels(path, arch, made, settings))
    loaded = Loaded([], {})
    for name, launched in points.items():
        result = made.kernels[name]
        attempts = [
            (request.launch, shape, attempt)
            for (request, shape), tried in zip(launched, result.attempts, strict=True)
            for attempt in _usable(tried, compiled)
        ]
        heading = f"{path}: Triton cannot compile {name} for {arch}"
        if kernel := _assemble(attempts, compiled, heading):
            kernel.caveats.uncompiled |= _uncompiled(nodes[name], result)
            kernel.jit.unrestored = result.unrestored
            loaded.kernels.append(kernel)
        else:
            loaded.failed[wanted[name][0].launch.kernel] = f"{heading}:\n{attempts[0][2].error}"
    if loaded.kernels and not chosen:
        _note_left_out(loaded.kernels[0], path, list(wanted))
    return loaded


def module_of(variant: triton.TritonKernel, path: Path, arch: str, use_cache: bool) -> Module:
    """Parses Triton's PTX. It drops the `.loc` lines in inline assembly, which LLVM gets wrong."""
    text = _INLINE_ASM.sub(lambda block: _LOCATION.sub("", block[0]), variant.ptx)
    return parsed(text, f"{path} (its PTX for {arch})", use_cache)


def _wanted(
    path: Path, chosen: str | None, requests: Sequence[CompileRequest]
) -> dict[str, list[CompileRequest]]:
    """The launches of each kernel that has any."""
    entries, defined = entry_points(path), functions(path)
    if chosen and chosen not in defined:
        raise PtxscopeError(f"{path}: has no kernel `{chosen}`; {suggestion(chosen, defined)}")
    wanted = defaultdict(list)
    for request in requests:
        if request.launch.kernel and request.launch.kernel in defined:
            wanted[request.launch.kernel].append(request)
    only = chosen or (entries[0] if len(entries) == 1 else None)
    if only and only not in wanted and len({each.launch.kernel for each in requests}) == 1:
        return {only: list(requests)}  # unnamed, or renamed on this side
    if found := {name: own for name, own in wanted.items() if name == (chosen or name)}:
        return found
    raise PtxscopeError(
        f'{requests[0].path}: no launch for {path}; set `kernel = "NAME"` to '
        f"{' or '.join([chosen] if chosen else entries)}"
    )


def _kernels(
    path: Path, arch: str, made: triton.CompiledFile, settings: BuildSettings
) -> Iterator[Kernel]:
    files = list(made.dependencies.contents)
    own = [files[0], *(name for name in files[1:] if not _LIBRARY.search(name))]
    sources = Sources({name: decode(read_bytes(Path(name))) for name in own}, read=files)
    for variant in made.variants:
        module = module_of(variant, path, arch, settings.use_cache)
        sources.aliases |= {n: os.path.realpath(unescape_path(n)) for n in module.files.values()}
        cubin = Cubin(variant.cubin, str(path))
        compiler = f"Triton {made.version}"
        build = Build(path, arch, compiler, cubin, module, sources, settings.use_cache, variant)
        build.warnings = ptxas.warnings_in(variant.ptxas_log)
        yield build.kernels[0]


def _usable(attempts: list[triton.Attempt], compiled: list[Kernel]) -> list[triton.Attempt]:
    """Drops the configurations that the autotuner would skip, unless that leaves none."""

    def fits(kernel: Kernel) -> bool:
        assert kernel.build.triton
        variant, machine = kernel.build.triton, kernel.machine
        shared = variant.shared_bytes + machine.shared_bytes
        resident = occupancy(kernel.build.arch, variant.threads, machine.registers, shared)
        return not resident or resident.blocks > 0

    def is_usable(each: triton.Attempt) -> bool:
        return not each.is_passed_over if each.variant is None else fits(compiled[each.variant])

    tuned = [each for each in attempts if each.key]
    return [each for each in attempts if not each.key] + ([*filter(is_usable, tuned)] or tuned)


def _assemble(
    attempts: list[tuple[LaunchSpec, Shape, triton.Attempt]], compiled: list[Kernel], heading: str
) -> Kernel | None:
    """Makes one kernel of the attempts: the first that compiled, which holds the others."""
    variants = [
        Specialised(launch, shape, compiled[attempt.variant], attempt.key, attempt.values)
        for launch, shape, attempt in attempts
        if attempt.variant is not None
    ]
    if not variants:
        return None
    for _, _, attempt in attempts:
        if attempt.variant is not None and attempt.general is not None:
            compiled[attempt.variant].jit.general = compiled[attempt.general]
    first = variants[0].kernel
    first.jit.variants, first.jit.launch_name = variants, variants[0].launch.kernel
    places = defaultdict(list)
    for _, shape, attempt in attempts:
        if attempt.error:
            places[attempt.error].append(show_shape(shape | attempt.values))
    for error, (place, *more) in places.items():
        others = f" and {plural(len(more), 'other')}" if more else ""
        first.jit.failures.append(f"{heading} at {place or 'one launch'}{others}:\n{error}")
    return first


def _uncompiled(nodes: list[ast.FunctionDef], result: triton.Attempted) -> dict[str, str]:
    """Source that belongs to a kernel, but had no part in its code."""
    node = next((each for each in nodes if each.lineno >= result.line), nodes[-1])
    tuners = "".join(map(ast.unparse, triton_source.tuners(node)))
    others = "".join(ast.unparse(each) for each in nodes if each is not node)
    return {
        "heuristics or pruning that need real tensors": tuners if result.has_unevaluated else "",
        "the autotuner's hooks": triton_source.hooks(node),
        f"`{node.name}` under a condition that does not hold here": others,
    }


def _note_left_out(kernel: Kernel, path: Path, launched: list[str]) -> None:
    entries, nodes = entry_points(path), triton_source.definitions(path)
    if left_out := [name for name in entries if name not in launched]:
        kernel.caveats.notes.append(f"not compared, having no launch: {', '.join(left_out)}")
    for name in left_out:
        own = (node for node in nodes if node.name == name or node.name not in entries)
        kernel.caveats.uncompiled[f"`{name}`, which has no launch"] = "".join(map(ast.unparse, own))
