"""The instructions that findings are about, each with its source lines."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

from ptxscope.inputs.build import Kernel
from ptxscope.inputs.sources import Where
from ptxscope.ptx import counts
from ptxscope.ptx.decode import decode
from ptxscope.ptx.model import Float, Instruction

# Those of the tables below ("widening" is float to double); "local", "library-stack",
# "written-barrier", "warning ..." for each of ptxas's, and "load N" or "store N" for N global
# bytes.
Features = dict[str, list[Where]]

# sinf, cosf and tanf reduce a huge argument with a table, a local array and one double multiply.
_TRIG_TABLE = "__cudart_i2opi"
_TRIG_MULTIPLIER = Float(0x3BF921FB54442D19, 64)

_PTX = {
    "tensor": r"mma\.|wmma\.mma|wgmma\.mma|tcgen05\.mma",
    "barrier": r"(bar|barrier)(\.cta)?\.(sync|red|arrive)|barrier\.cluster\.wait",
    "warp-barrier": r"bar\.warp",
    "shared-store": r"st\.(volatile\.)?shared",
    "widening": r"cvt\.(ftz\.)?f64\.f32",
    "readonly": r"ld\.global.*\.nc\b|ldu\.global",
    "plain-load": r"ld\.global(?!.*\.nc\b)",
}
_SASS = {
    "tensor": r"\w*MMA\b",
    "barrier": r"BAR\b|UCGABAR_WAIT",
    "warp-barrier": r"WARPSYNC",
    "shared-store": r"STS\b",
    "widening": r"F2F\.F64\.F32",
    "readonly": r"LDG.*\.CONSTANT",
    "plain-load": r"LDG\b(?!.*\.CONSTANT)",
    "fp64": r"D(ADD|MUL|FMA)\b",
}
# Each as PTX and as SASS. A library expands one call to any number of these, so calls are counted.
_ASYNCHRONOUS = {
    "mbarrier-wait": r"mbarrier\.(try|test)_wait|SYNCS\.PHASECHK",
    "mbarrier-arrival": r"(cp\.async\.)?mbarrier\.arrive|tcgen05\.commit|SYNCS\.ARRIVE|UTCBAR",
    "copy-wait": r"cp\.async\.(bulk\.)?wait_",
    "async-copy": r"cp\.async\.c[ag]\b|LDGSTS",
    "bulk-copy": r"cp\.(reduce\.)?async\.bulk\.(tensor|shared|global)"
    r"|UTMA(LDG|STG|REDG)|UBLK(CP|RED)",
    "product-wait": r"wgmma\.wait_group|tcgen05\.wait|WARPGROUP\.DEPBAR",
    "async-product": r"wgmma\.mma|tcgen05\.(mma|ld|st)\b|[HIQ]GMMA|UTC\w*MMA",
    "proxy-fence": r"fence\.proxy\.async",
}
_SYNCHRONISING = (
    "barrier",
    "warp-barrier",
    "mbarrier-wait",
    "copy-wait",
    "product-wait",
    "proxy-fence",
)
# In Triton's source: `tl.debug_barrier()`, or one of Gluon's barriers, waits and fences.
_SYNCHRONISING_CALL = re.compile(r"(barrier|wait|fence)\w*\(")


@functools.cache
def _feature(opcode: str) -> str | None:
    table = _SASS if opcode[0].isupper() else _PTX
    return next((name for name, pattern in table.items() if re.match(pattern, opcode)), None)


@functools.cache
def _asynchronous_feature(opcode: str) -> str | None:
    return next((name for name, each in _ASYNCHRONOUS.items() if re.match(each, opcode)), None)


def _add_synchronisation(
    found: Features, kernel: Kernel, instructions: Iterable[tuple[str, Where]]
) -> None:
    sources = kernel.build.sources
    calls: dict[tuple[str, object], Where] = {}
    for number, (name, where) in enumerate(instructions):
        calls.setdefault((name, tuple(sources.places(where)) or number), where)
    for (name, _), where in calls.items():
        found[name].append(where)
    if kernel.build.triton:
        written = {
            tuple(places): where
            for name in _SYNCHRONISING
            for where in found[name]
            if (places := sources.places(where))
            and _SYNCHRONISING_CALL.search(sources.text(places[0]) or "")
        }
        found["written-barrier"] = list(written.values())


def warning_feature(text: str) -> str:
    """A feature name for a ptxas warning, without the function and sizes that it mentions."""
    code = re.match(r"\(C\d+\)", text)
    return "warning " + (code[0] if code else re.sub(r"'.*?'|\b_Z\w+|\d+", "", text))


def _of_compiler(kernel: Kernel) -> Features:
    return defaultdict(list, {warning_feature(each): [()] for each in kernel.warnings})


def of_ptx(kernel: Kernel) -> Features:
    found = _of_compiler(kernel)
    instructions = kernel.ptx
    library = {each.location for each in instructions if _needs_library_stack(each)}
    for each in instructions:
        where, opcode = kernel.build.where(each), each.opcode
        if each.location in library and (counts.is_local_access(opcode) or ".nc" in opcode):
            continue
        if name := _feature(opcode):
            found[name].append(where)
        if counts.is_local_access(opcode):
            found["local"].append(where)
        if opcode.startswith(("ld.global", "st.global")):
            op = decode(opcode)
            found[f"{'load' if op.name == 'ld' else 'store'} {op.access_bytes or 0}"].append(where)
        elif counts.family(opcode) == "fp64" and _TRIG_MULTIPLIER not in each.operands:
            found["fp64"].append(where)
    found["library-stack"] = [()] * len(library)
    named = ((_asynchronous_feature(each.opcode), each) for each in instructions)
    _add_synchronisation(found, kernel, ((n, kernel.build.where(each)) for n, each in named if n))
    return found


def _needs_library_stack(instruction: Instruction) -> bool:
    names = (operand for operand in instruction.operands if isinstance(operand, str))
    return any(name == "vprintf" or name.startswith(_TRIG_TABLE) for name in names)


def of_sass(kernel: Kernel) -> Features:
    found = _of_compiler(kernel)
    instructions = kernel.sass
    # The same reduction, known here by its conversion from a 64-bit integer.
    reductions = sum(each.opcode == "I2F.F64.S64" for each in instructions)
    for each in instructions:
        opcode = each.opcode
        if name := _feature(opcode):
            found[name].append(each.where)
        if opcode.startswith(("LDL", "STL")) and not each.is_spill:
            found["local"].append(each.where)
        elif opcode.startswith(("LDG.", "STG.")):
            bits = re.search(r"\.[US]?(8|16|64|128|256)\b", opcode)
            size = int(bits[1]) // 8 if bits else 4
            found[f"{'load' if opcode[0] == 'L' else 'store'} {size}"].append(each.where)
    if len(found["fp64"]) <= reductions:
        found["library-stack"] = found.pop("fp64")
        if found["library-stack"]:
            found["local"].clear()
    named = ((_asynchronous_feature(each.opcode), each.where) for each in instructions)
    _add_synchronisation(found, kernel, ((name, where) for name, where in named if name))
    return found
