"""Whether two kernels' code is the same, from their PTX or, without it, their machine code."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from ptxscope.compare import program
from ptxscope.compare.change_list import launch_attributes
from ptxscope.compare.program import Translation
from ptxscope.compare.ptx_steps import PtxTranslator
from ptxscope.inputs import names
from ptxscope.inputs.build import Kernel
from ptxscope.results import CodeVerdict
from ptxscope.sass.cubin import INSTRUCTION_BYTES, Cubin
from ptxscope.sass.data import USER_BANK
from ptxscope.toolchain.cache import digest

PTX_COUNTS = ("ptx_instructions", "ptx_registers", "ptx_local_accesses", "ptx_local_bytes")
SASS_COUNTS = ("sass_instructions", "registers", "stack_bytes")


class Likeness(NamedTuple):
    same_form: bool
    same_machine_code: bool
    programs: tuple[Translation, Translation] | None  # None when the bytes alone settled it


def kind_of_change(delta: Mapping[str, int | float], use_ptx: bool) -> CodeVerdict:
    counts = PTX_COUNTS if use_ptx else SASS_COUNTS
    return "structural" if any(delta.get(name) for name in counts) else "semantic"


def uses_ptx(old: Kernel, new: Kernel) -> bool:
    return bool(old.function and new.function)


def _resources(kernel: Kernel) -> tuple[object, ...]:
    machine = kernel.machine
    dynamic = kernel.build.dynamic_shared_bytes
    return (
        machine.registers,
        machine.stack_bytes,
        machine.shared_bytes,
        dynamic,
        machine.instructions,
    )


def _image(kernel: Kernel) -> list[tuple[bytes, bytes]]:
    cubin = kernel.build.cubin
    return [(cubin.code(name), cubin.literals(name)) for name in kernel.machine.functions]


def _links(kernel: Kernel) -> list[tuple[object, ...]]:
    elf = kernel.build.cubin.elf
    return [
        (each.offset, each.type, each.addend, names.signature(elf.symbols[each.symbol].name))
        for function in kernel.machine.functions
        for each in elf.relocations(f".text.{function}")
    ]


@functools.lru_cache(maxsize=64)
def _all_data(cubin: Cubin) -> tuple[object, ...]:
    """A value that is equal for two cubins only if all their data is.

    It skips the libraries' empty tag objects.
    """
    data = cubin.variables
    tags = {
        symbol
        for symbol, each in data.variables.items()
        if each.size == 1
        and not each.content
        and names.name(symbol).startswith(("cuda::", "thrust::"))
    }
    variables = sorted((names.name(s), each) for s, each in data.variables.items() if s not in tags)
    slots = {at: names.name(symbol) for at, symbol in data.addresses.items() if symbol not in tags}
    return variables, slots, cubin.elf.content(USER_BANK)


def same_bytes(old: Kernel, new: Kernel) -> bool:
    """Whether the machine code and data are equal, which needs no disassembly."""
    return (
        _image(old) == _image(new)
        and old.machine.parameters == new.machine.parameters
        and _links(old) == _links(new)
        and _all_data(old.build.cubin) == _all_data(new.build.cubin)
    )


def compare(old: Kernel, new: Kernel) -> Likeness:
    use_ptx = uses_ptx(old, new)
    same_resources = _resources(old) == _resources(new)
    if not use_ptx and same_bytes(old, new):
        return Likeness(True, same_resources, None)
    translate = program.from_ptx if use_ptx else program.from_sass
    programs = translate(old), translate(new)
    if not use_ptx and old.machine.instructions != new.machine.instructions:
        return Likeness(False, False, programs)
    on_both_sides = program.variable_names(old) & program.variable_names(new)
    first, second = (each.canonical(on_both_sides.__contains__) for each in programs)
    if first != second:
        return Likeness(False, False, programs)
    if use_ptx:
        is_same = _image(old) == _image(new) or _differ_only_in_places(*programs)
    else:
        is_same = _without_places(programs[0]) == _without_places(programs[1])
    return Likeness(True, same_resources and is_same, programs)


def _differ_only_in_places(old: Translation, new: Translation) -> bool:
    """Whether other bytes come only of moved data or asserts, given the same input to ptxas."""
    may_have_moved = old.has_assert or _layout(old.kernel) != _layout(new.kernel)
    return may_have_moved and _assembly(old) == _assembly(new)


def _layout(kernel: Kernel) -> object:
    assert kernel.build.module is not None
    declared = list(kernel.build.module.variables.values())
    declared += (each for function in kernel.functions for each in function.variables.values())
    unplaced = [(names.name(v.name), v.size) for v in declared if v.space in ("shared", "local")]
    return unplaced, _all_data(kernel.build.cubin)


def _hints(kernel: Kernel) -> object:
    """What guides ptxas without being an instruction."""
    assert kernel.build.module is not None
    return kernel.build.module.pragmas, [
        (each.pragmas, each.directives, [p.qualifiers for p in each.parameters])
        for each in kernel.functions
    ]


def _assembly(of: Translation) -> object:
    """What decides the machine code of a canonical form.

    One assembler, given the same instructions, order and hints, can differ only in the data
    offsets and assert locations that it encodes. Where there are none, the bytes must agree.
    """
    encodes_places = of.has_assert or any(each.space != "param" for each in of.data.values())
    assembler = of.kernel.build.cubin.assembler
    if encodes_places and assembler:
        return assembler, of.schedule(), _hints(of.kernel)
    return _image(of.kernel)


def _without_places(of: Translation) -> list[object]:
    """The bytes, but for instructions that hold a data offset, which count by their meaning."""
    parts: list[object] = []
    for function in of.kernel.machine.functions:
        code = of.kernel.build.cubin.code(function)
        placed = of.placed[function]
        starts = range(0, len(code), INSTRUCTION_BYTES)
        parts += (placed.get(at) or code[at : at + INSTRUCTION_BYTES] for at in starts)
    return parts


def fingerprints(kernel: Kernel, translate: type[PtxTranslator] = PtxTranslator) -> tuple[str, str]:
    """Digests of the canonical form, and of what else `identical` needs. Baselines store them."""
    own = program.from_ptx(kernel, translate) if kernel.function else program.from_sass(kernel)
    machine = _assembly(own) if kernel.function else _without_places(own)
    attributes = sorted(launch_attributes(kernel).items())
    return digest(own.canonical(lambda _: True)), digest(machine, _resources(kernel), attributes)
