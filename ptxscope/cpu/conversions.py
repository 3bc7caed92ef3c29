"""`cvt`, by the PTX ISA."""

from collections.abc import Callable

import numpy as np

from ptxscope.cpu.floats import Compute, clamped
from ptxscope.cpu.formats import (
    FLOATS,
    TO_INTEGER,
    Array,
    dtype_of,
    flush,
    halves,
    pack,
    rounded,
    two_sum,
    wide,
)
from ptxscope.cpu.opcodes import Opcode, Rule, moving

_WHOLE = ("rni", "rzi", "rmi", "rpi")


def _integer_to_integer(op: Opcode, target: str, source: str) -> Rule:
    to, of = np.iinfo(dtype_of(target)), np.iinfo(dtype_of(source))
    if op.take("sat"):
        low, high = max(to.min, of.min), min(to.max, of.max)
        return Rule(lambda a: np.clip(a, low, high).astype(to.dtype), [source], [target])
    return moving(Rule(lambda a: a.astype(to.dtype), [source], [target]), 1)


def _float_to_integer(op: Opcode, target: str, source: str) -> Compute:
    whole = TO_INTEGER[op.need(*_WHOLE)[:2]]
    limits = np.iinfo(dtype_of(target))
    op.take("sat")  # it saturates either way
    # NaN gives 0, but the top bit alone where 64 bits are involved.
    top = np.array(1 << limits.bits - 1).astype(limits.dtype)
    for_nan = top if source == "f64" or limits.bits == 64 else limits.dtype.type(0)

    def compute(a: Array) -> Array:
        value = np.maximum(whole(wide(a)), float(limits.min))
        result = np.where(
            value >= float(limits.max), limits.dtype.type(limits.max), value.astype(limits.dtype)
        )
        return np.where(np.isnan(value), for_nan, result)

    return compute


def _integer_to_float(op: Opcode, target: str) -> Compute:
    mode = op.take(*TO_INTEGER) or "rn"

    def compute(a: Array) -> Array:
        if a.itemsize < 8:
            return rounded(wide(a), target, mode)
        value, error = two_sum(wide(a >> 32) * 2.0**32, wide(a & 0xFFFFFFFF))
        return rounded(value, target, mode, error)

    return compute


def _float_to_float(op: Opcode, target: str) -> Compute:
    if whole := op.take(*_WHOLE):
        return lambda a: rounded(TO_INTEGER[whole[:2]](wide(a)), target)
    mode = op.take(*TO_INTEGER) or "rn"
    limit = FLOATS[target].largest if op.take("satfinite") else np.inf
    return lambda a: rounded(np.clip(wide(a), -limit, limit), target, mode)


def _scalar(op: Opcode, target: str, source: str) -> Compute:
    flushes = op.take("ftz")
    if target not in FLOATS:
        inner = _float_to_integer(op, target, source)
    elif source in FLOATS:
        inner = clamped(op, _float_to_float(op, target))
    else:
        inner = clamped(op, _integer_to_float(op, target))

    def flushing(a: Array) -> Array:
        result = inner(flush(a, source) if source == "f32" else a)
        return flush(result, target) if target == "f32" else result

    return flushing if flushes else inner


def _convert(op: Opcode) -> Rule:
    if len(op.types) != 2 or "pred" in op.types:
        raise op.unknown()
    target, source = op.types
    to, of = target.removesuffix("x2"), source.removesuffix("x2")
    if to not in FLOATS and of not in FLOATS:
        return _integer_to_integer(op, target, source)
    one = _scalar(op, to, of)
    if of != source:
        return Rule(lambda a: pack(*map(one, halves(a, of))), [source], [target])
    if to != target:  # the first source goes in the upper half
        return Rule(lambda a, b: pack(one(b), one(a)), [source] * 2, [target])
    return Rule(one, [source], [target])


TABLE: dict[str, Callable[[Opcode], Rule]] = {"cvt": _convert}
