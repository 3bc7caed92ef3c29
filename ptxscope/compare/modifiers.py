"""Says in what way two opcodes differ."""

import re

from ptxscope.compare.align import mnemonic
from ptxscope.compare.graph import Node

_COMPARISON = re.compile(r"\.(?:eq|ne|lt|le|gt|ge|lo|ls|hi|hs|num|nan)u?(?=\.|$)", re.IGNORECASE)
_MODIFIER_MEANINGS = {
    "rounding": r"r[nzmp]i?|rna|approx|full",
    "shuffle mode": r"up|down|bfly|idx",
    "read-only cache": r"nc|constant",
    "flush to zero": r"ftz",
    "saturation": r"sat|satfinite",
    "vector width": r"v\d|64|128",
    "type": r"[bsuf]\d+(x2)?|bf16(x2)?|tf32",
    "memory space": r"global|shared|local|const",
}


def differ_in_sign(old: Node, new: Node) -> bool:
    return re.sub(r"\.[sub](?=\d)", ".", old.op) == re.sub(r"\.[sub](?=\d)", ".", new.op)


def opcode_change(old: Node, new: Node) -> tuple[str, str | None]:
    if mnemonic(old) != mnemonic(new):
        return "opcode", None
    compares = "set" in mnemonic(old).lower()
    if compares and _COMPARISON.findall(old.op) != _COMPARISON.findall(new.op):
        return "comparison", None
    words = {word.lower() for word in set(old.op.split(".")) ^ set(new.op.split("."))}
    if differ_in_sign(old, new):
        return "modifier", "signedness"
    meanings = (
        meaning
        for meaning, pattern in _MODIFIER_MEANINGS.items()
        if any(re.fullmatch(pattern, word) for word in words)
    )
    return "modifier", ", ".join(meanings) or None
