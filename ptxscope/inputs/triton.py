"""Triton files, compiled for each shape of their launch as the JIT would."""

import ast
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ptxscope.errors import PtxscopeError
from ptxscope.hardware.architectures import WARP_SIZE, capability
from ptxscope.inputs.build import Build, Kernel, Settings, Specialised
from ptxscope.inputs.sources import Sources
from ptxscope.launch import spec
from ptxscope.launch.dtypes import dtype_name
from ptxscope.launch.expressions import Shape, evaluate, whole
from ptxscope.launch.spec import Argument, Launch
from ptxscope.ptx.parser import parse_ptx
from ptxscope.sass.cubin import Cubin
from ptxscope.support.files import decode, read_bytes, utf16_form
from ptxscope.support.words import suggestion
from ptxscope.toolchain import triton
from ptxscope.toolchain.nvcc import unescape_path

_TUNER = re.compile(r"[\w.]*(autotune|heuristics)\b")
_LIBRARY = re.compile(r"/(site-packages|dist-packages|lib/python[\d.]+)/(?!ptxscope/)")


class Request(NamedTuple):
    """A launch, and the file that holds it."""

    launch: Launch
    path: Path


def functions(path: Path) -> dict[str, ast.FunctionDef]:
    """The file's @triton.jit functions, found without running it."""
    content = read_bytes(path)
    if utf16_form(content):
        raise PtxscopeError(f"{path}: is UTF-16, which Python cannot read; save it as UTF-8")
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError, RecursionError) as error:
        place = f"{path}:{getattr(error, 'lineno', None) or 1}"
        raise PtxscopeError(
            f"{place}: {getattr(error, 'msg', error)}; correct the Python"
        ) from None
    return {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        and any(re.search(r"jit\b", ast.unparse(each)) for each in node.decorator_list)
    }


def entry_points(path: Path) -> list[str]:
    """Those that no other of them refers to."""
    found = functions(path)
    used = {n.id for each in found.values() for n in ast.walk(each) if isinstance(n, ast.Name)}
    if not found:
        raise PtxscopeError(f"{path}: no kernels; a Triton file needs a @triton.jit function")
    return [name for name in found if name not in used] or list(found)


def load(
    path: Path, chosen: str | None, arch: str, settings: Settings, calls: Sequence[Request]
) -> list[Kernel]:
    entries, defined = entry_points(path), functions(path)
    if chosen and chosen not in defined:
        raise PtxscopeError(f"{path}: has no kernel `{chosen}`; {suggestion(chosen, defined)}")
    if not calls:
        raise PtxscopeError(
            f"{path}: a Triton kernel needs a launch file, which gives its argument types; "
            f"draft one with `{spec.init_command(path)}`"
        )
    only = chosen or (entries[0] if len(entries) == 1 else None)
    wanted = {call.launch.kernel: call for call in calls if call.launch.kernel in defined}
    if only and only not in wanted and len(calls) == 1:  # unnamed, or renamed on this side
        wanted = {only: calls[0]}
    if chosen:
        wanted = {name: call for name, call in wanted.items() if name == chosen}
    if not wanted:
        raise PtxscopeError(
            f'{calls[0].path}: no launch for {path}; set `kernel = "NAME"` to '
            f"{' or '.join([chosen] if chosen else entries)}"
        )
    kernels = [_compile(path, defined[str(n)], call, arch, settings) for n, call in wanted.items()]
    if left_out := [name for name in entries if name not in wanted and not chosen]:
        kernels[0].notes.append(f"not compared, having no launch: {', '.join(left_out)}")
    helpers = "".join(ast.unparse(node) for name, node in defined.items() if name not in entries)
    for name in left_out:
        text = ast.unparse(defined[name]) + helpers
        kernels[0].uncompiled[f"`{name}`, which has no launch"] = text
    return kernels


def _compile(
    path: Path, node: ast.FunctionDef, call: Request, arch: str, settings: Settings
) -> Kernel:
    _check_arguments(node, call)
    requests = [_request(call, shape) for shape in call.launch.shapes]
    python = triton.interpreter(settings.triton_python)
    made = triton.compile_kernel(
        path, node.name, requests, capability(arch), python, settings.use_cache, settings.stand_in
    )
    files = list(made.dependencies.contents)
    own = [files[0], *(name for name in files[1:] if not _LIBRARY.search(name))]
    sources = Sources({name: decode(read_bytes(Path(name))) for name in own}, read=files)
    variants = []
    for variant in made.variants:
        module = parse_ptx(variant.ptx, f"{path} (its PTX for {arch})")
        sources.aliases |= {n: os.path.realpath(unescape_path(n)) for n in module.files.values()}
        cubin = Cubin(variant.cubin, str(path))
        compiler = f"Triton {made.version}"
        build = Build(path, arch, compiler, cubin, module, sources, settings.use_cache, variant)
        variants.append(build.kernels[0])
    first = variants[made.chosen[0]]
    first.variants = [
        Specialised(call.launch, shape, variants[number])
        for shape, number in zip(call.launch.shapes, made.chosen, strict=True)
    ]
    first.launch_name = call.launch.kernel
    tuners = [text for text in map(ast.unparse, node.decorator_list) if _TUNER.match(text)]
    first.uncompiled["autotuning or heuristics, which the launch file overrides"] = "".join(tuners)
    return first


def _check_arguments(node: ast.FunctionDef, call: Request) -> None:
    names, given = [each.arg for each in node.args.args], [each.name for each in call.launch.args]
    if not len(names) - len(node.args.defaults) <= len(given) <= len(names):
        raise PtxscopeError(
            f"{call.path}: args has {len(given)} ({', '.join(given)}), but {node.name} takes "
            f"{len(names)} ({', '.join(names)}); list one for each, constexprs too"
        )
    for index, (parameter, argument) in enumerate(
        zip(node.args.args, call.launch.args, strict=False)
    ):
        annotation = ast.unparse(parameter.annotation) if parameter.annotation else ""
        if argument.constexpr and "constexpr" not in annotation and argument.value != "None":
            raise PtxscopeError(
                f"{call.path}: args[{index}] ({argument.name}): is constexpr, but "
                f"`{parameter.arg}` of {node.name} is not; check the order of args"
            )


def _request(call: Request, shape: Shape) -> dict[str, Any]:
    launch = call.launch
    options = {}
    if launch.block is not None or launch.num_warps is not None:
        options["num_warps"] = max(spec.block_of(launch, shape, str(call.path))[0] // WARP_SIZE, 1)
    if launch.num_stages is not None:
        with spec.naming(f"{call.path}: num_stages"):
            options["num_stages"] = whole(launch.num_stages, shape, 0)
    values = []
    for index, argument in enumerate(launch.args):
        with spec.naming(f"{call.path}: args[{index}] ({argument.name})"):
            values.append(_value(argument, shape))
    return {"args": values, "options": options}


def _value(argument: Argument, shape: Shape) -> dict[str, Any]:
    """The Python value that a caller would pass."""
    value = argument.value
    dtype = dtype_name(argument.dtype) if argument.dtype or argument.shape is not None else None
    if argument.shape is not None:
        return {"pointer": dtype}
    if value is None or isinstance(value, list):
        raise ValueError("needs a `shape` (a buffer) or one `value`; Triton takes no structs")
    if isinstance(value, str):
        if value == "None" or re.fullmatch(r"'[^']*'", value):
            return {"value": None if value == "None" else value[1:-1]}
        if value.startswith("tl."):
            return {"tl": value.removeprefix("tl.")}
    number = evaluate(value, shape)
    if dtype and "int" in dtype:
        return {"value": whole(number, shape, None)}
    return {"value": bool(number) if dtype == "bool" else float(number) if dtype else number}
