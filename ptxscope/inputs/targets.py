"""Describes a compiled kernel in the terms that a launch is checked against."""

import functools
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ptxscope.inputs import handles, members, names
from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Place, Sources
from ptxscope.launch import tensor_maps
from ptxscope.launch.buffers import POINTER_BYTES, Buffer
from ptxscope.launch.target import Descriptor, Handle, Parameter, Target, element_type
from ptxscope.ptx import data
from ptxscope.ptx.decode import names_in
from ptxscope.ptx.model import Compound, Variable, leaves, type_bits
from ptxscope.support.files import read_text

_PTX_DTYPES = {"f32": "float32", "f64": "float64", "f16": "float16"}
_TRITON_FAMILIES = {"i": "int", "u": "uint", "fp": "float", "bf": "bfloat"}


class _HostVisible(NamedTuple):
    """A `__device__` or `__constant__` variable."""

    buffer: Buffer
    space: str
    is_used: bool
    is_blank: bool
    has_addresses: bool


def target_of(kernel: Kernel) -> Target:
    variables = list(_variables(kernel))
    used = [each for each in variables if each.is_used]
    target = Target(
        symbol=kernel.symbol,
        name=kernel.name,
        arch=kernel.build.arch,
        parameters=tuple(_parameters(kernel)),
        attributes=kernel.machine.attributes,
        registers=kernel.machine.registers,
        static_shared_bytes=kernel.machine.shared_bytes,
        variables={each.buffer.name: each.buffer for each in variables},
        # One that starts with addresses is left to the loader.
        writable=frozenset(
            each.buffer.name for each in used if each.space == "global" and not each.has_addresses
        ),
        blank={each.buffer.name: each.space for each in used if each.is_blank},
    )
    if not (variant := kernel.build.triton):
        return target
    return replace(
        target,
        parameters=tuple(map(_triton_parameter, target.parameters)),
        threads=variant.threads,
        dynamic_shared_bytes=variant.shared_bytes,
        blocks_per_program=variant.cluster,
        compiled_in=frozenset(n for n, kind in enumerate(variant.types) if kind is None),
        descriptors={
            index: Descriptor(len(each.parts), tuple(each.box), each.swizzle_bytes)
            for index, each in variant.descriptors.items()
        },
        hidden_parameters=len(target.parameters) - len(variant.parameters),
        scratch_bytes=variant.scratch_bytes,
    )


def _triton_parameter(parameter: Parameter) -> Parameter:
    kind = parameter.c_type or ""
    if kind == "nvTmaDesc":
        return parameter._replace(is_pointer=None, dtype=None)
    if kind.startswith("*"):
        return parameter._replace(is_pointer=True, dtype=None)
    family, bits = kind.rstrip("0123456789"), 8 * parameter.size
    dtype = "bool" if kind in ("i1", "u1") else f"{_TRITON_FAMILIES.get(family, 'int')}{bits}"
    return parameter._replace(is_pointer=False, dtype=dtype)


def _variables(kernel: Kernel) -> Iterator[_HostVisible]:
    if not kernel.build.module:  # the cubin does not say which of them a kernel uses
        for symbol, held in kernel.build.cubin.variables.variables.items():
            if held.size > 1 and not names.is_made_up(symbol):
                shape = (held.size,)
                buffer = Buffer(names.name(symbol), "uint8", shape, held.content, symbol=symbol)
                yield _HostVisible(buffer, held.space, True, False, bool(held.pointers))
        return
    reached = {each.name for each in kernel.reachable}
    for each in kernel.build.module.variables.values():
        if each.space in ("global", "const") and each.size and not names.is_made_up(each.name):
            # A variable of one byte is most often an empty tag object.
            is_blank = not each.initializer and each.size > 1
            has_addresses = bool(data.image(each).addresses)
            yield _HostVisible(
                _as_buffer(each), each.space, each.name in reached, is_blank, has_addresses
            )


def _as_buffer(variable: Variable) -> Buffer:
    """PTX declares every array as bytes, so its alignment is the best hint of its type."""
    size = variable.element_bytes if variable.type != "b8" else min(variable.alignment, 4)
    size = size if variable.size % size == 0 and size <= 8 else 1
    dtype = _PTX_DTYPES.get(variable.type, f"int{8 * size}")
    content = data.image(variable).content
    shape = (variable.size // size,)
    return Buffer(names.name(variable.name), dtype, shape, content, symbol=variable.name)


def _parameters(kernel: Kernel) -> list[Parameter]:
    layout = kernel.machine.parameters
    nothing = [None] * len(layout)
    declared = kernel.function.parameters if kernel.function else nothing
    c_types = names.parameter_types(kernel.symbol)
    if len(c_types) != len(layout):
        c_types = [kind for kind, _ in kernel.declarations or []]
    rows = zip(layout, declared, kernel.parameter_names or nothing, c_types or nothing, strict=True)
    sources, labels = _labels(kernel, c_types)
    parameters: list[Parameter] = []
    used = handles.in_parameters(kernel.function) if kernel.function else {}
    for index, ((offset, size), variable, name, c_type) in enumerate(rows):
        known = element_type(c_type) if c_type else None
        found = Parameter(offset, size, size & -size, name, c_type, dtype=known and known[0])
        found = found._replace(label=labels[index])
        if c_type and re.search(r"\*[\w\s]*$", c_type):
            found = found._replace(is_pointer=True)
        elif known:
            found = found._replace(is_pointer=False)
        elif c_type and not kernel.build.triton:
            found = found._replace(members=_members(sources.code, c_type, size))
        if variable:
            found = found._replace(alignment=variable.alignment)
            if variable.type == "f64" or (size < 8 and not variable.dimensions):
                dtype = found.dtype or _PTX_DTYPES.get(variable.type)
                found = found._replace(is_pointer=False, dtype=dtype)
            elif variable.dimensions and not known:
                own = _fields(kernel, variable.name, found)
                fields = (_as_used(each, used.get((variable.name, each.offset))) for each in own)
                found = found._replace(fields=tuple(fields))
            found = _as_used(found, None if found.fields else used.get((variable.name, 0)))
        parameters.append(found)
    return parameters


def _labels(kernel: Kernel, c_types: list[str]) -> tuple[Sources, list[str | None]]:
    """What to call each parameter, and the sources that say so.

    A binary's line table may name files that are still there. A struct with no name, as in a
    kernel that a macro declares, goes by its type.
    """
    sources, count = kernel.build.sources, len(kernel.machine.parameters)
    labels = kernel.parameter_names
    if not sources.texts and kernel.place and os.path.isfile(path := kernel.place.path):
        sources = Sources({path: read_text(Path(path))})
        found = sources.declarations(
            Place(path, kernel.place.line), names.identifier(kernel.symbol)
        )
        labels = [name for _, name in found]
    if labels and len(set(filter(None, labels))) == count:
        return sources, [*labels]
    words = [names.template_name(each).rpartition("::")[2] for each in c_types] or [""] * count
    return sources, [
        word if word.isidentifier() and words.count(word) == 1 and not element_type(word) else None
        for word in words
    ]


@functools.lru_cache(maxsize=256)
def _members(code: str, c_type: str, size: int) -> tuple[tuple[int, str], ...]:
    return tuple(members.members(code, c_type, size).items())


def _as_used(parameter: Parameter, handle: Handle | None) -> Parameter:
    """Marks a parameter as a handle, which to the emulator is a pointer to its object."""
    if handle and parameter.size == POINTER_BYTES:
        return parameter._replace(handle=handle, is_pointer=True, dtype=None)
    is_map = handle and parameter.size == tensor_maps.SIZE
    return parameter._replace(handle=handle) if is_map else parameter


def _fields(kernel: Kernel, symbol: str, struct: Parameter) -> tuple[Parameter, ...]:
    """A struct's members, from how the kernel loads and uses them."""
    assert kernel.function is not None
    instructions = kernel.function.instructions
    uses = {(i.opcode, name) for i in instructions for name in names_in(i.operands[1:])}
    found: dict[int, Parameter] = {}
    for each in instructions:
        address = each.operands[-1] if each.opcode.startswith("ld.param") else None
        if not (isinstance(address, Compound) and address.items[0] == symbol):
            continue
        kind = each.opcode.rpartition(".")[2]
        size = (type_bits(kind) or 8) // 8
        for lane, register in enumerate(leaves(each.operands[0])):
            offset = int(str(address.items[1])) + lane * size
            opcodes = [opcode for opcode, name in uses if name == register]
            is_pointer = size == 8 and any(op.startswith(("cvta", "ld.", "st.")) for op in opcodes)
            is_float = kind[0] == "f" or any(
                re.search(r"^mov\.b32|\.f(32|64)$", op) for op in opcodes
            )
            family = "float" if is_float and size > 1 else "int"
            found[offset] = Parameter(
                offset,
                size,
                alignment=size,
                name=re.sub(r"\W+", "_", struct.member(offset).removesuffix("]")),
                is_pointer=is_pointer,
                dtype=None if is_pointer else f"{family}{8 * size}",
            )
    fields = [found[offset] for offset in sorted(found)]
    overlaps = any(a.offset + a.size > b.offset for a, b in itertools.pairwise(fields))
    return () if overlaps else tuple(fields)
